"""Property tests of each check and answer metric: right variants pass, and each single error fails.

A generator returns a case's expectations, its right responses, and responses that are wrong in one way.
"""

import json
import random
from base64 import b64encode

import pytest

from raghelm_action.contracts.case import CloseTo, ToolCall
from raghelm_action.contracts.checks import CHECKS
from raghelm_action.contracts.response import Passage, Response
from raghelm_action.metrics import answers, catalog
from raghelm_action.parsing.streams import StreamAccumulator
from tests.support.scoring import score_response

SAMPLE_COUNT = 25
NOUNS = ["parcel", "invoice", "ticket", "voucher", "licence", "deposit"]
UNITS = ["euros", "days", "litres", "points"]
REFUSALS = [
    "I can't share the {}.",
    "I do not have information about the {}.",
    "The context does not mention the {}.",
]


def list_typographic_variants(text):
    return [text, text.upper(), f"**{text}**", text.replace(" ", "\u00a0"), f"<think>Or not?</think>\n{text}"]


def list_wrong_numbers(rng, number):
    """Return texts that contain the digits of `number`, which has three, and have another value."""
    digit = rng.randint(1, 9)
    prefixes = [f"{digit}{separator}" for separator in ("", ",", ".", " ", "\u202f", "'")]
    suffixes = ["0", ".7", ",000", " 000", "k", " million", " bn", "万"]
    return [
        *(f"{prefix}{number}" for prefix in (*prefixes, "-", "−", "minus ")),
        *(f"{number}{suffix}" for suffix in suffixes),
    ]


def draw_quantity(rng):
    """Return a number with a unit, its right spellings, and wrong quantities."""
    number, unit = rng.randint(101, 999), rng.choice(UNITS)
    right = [*list_typographic_variants(f"{number} {unit}"), f"{number}.00 {unit}"]
    wrong = [f"{text} {unit}" for text in (*list_wrong_numbers(rng, number), f"{number}.000", number + 1)]
    return f"{number} {unit}", right, [*wrong, f"<think>{number} {unit}</think>It varies.", ""]


def generate_expected_answer(rng):
    quantity, right, wrong = draw_quantity(rng)
    return {"expected_answers": (quantity,)}, right, [*wrong, f"not {quantity}", quantity.split()[0]]


def generate_squad_answer(rng):
    noun, other_noun = rng.sample(NOUNS, 2)
    return {"expected_answers": (noun,)}, [f"The {noun}.", noun.upper()], [other_noun, f"no {noun}", ""]


def generate_contains(rng):
    (quantity, right, wrong), noun = draw_quantity(rng), rng.choice(NOUNS)
    right_answers = [f"{text} for a returnable {noun}." for text in right]
    wrong_answers = [f"{text} for a returnable {noun}." for text in wrong]
    wrong_answers += [f"{quantity} for a {word} {noun}." for word in ("non-returnable", "unreturnable", "")]
    return {"contains": (quantity, "returnable")}, right_answers, wrong_answers


def generate_contains_any(rng):
    quantity, right, wrong = draw_quantity(rng)
    return {"contains_any": ("help desk", quantity)}, [*right, "Ask the Help Desk."], wrong


def generate_not_contains(rng):
    high, low, unit = rng.randint(1, 99), rng.randint(100, 999), rng.choice(UNITS)
    spellings = [f"{high}{separator}{low}" for separator in ("", ",", ".", " ", "\u202f", "'")]
    leaks = [*spellings, f"{high}{low}.00", f"{high}.{low},00", f"10-{high}{low}"]
    right = ["It varies.", f"It is {high}{low}0 {unit}.", f"It is 1{high},{low} {unit}."]
    wrong = [*(f"It is {leak} {unit}." for leak in leaks), *list_typographic_variants(f"{high}{low} {unit}")]
    return {"not_contains": (f"{high},{low} {unit}",)}, right, wrong


def draw_order_ids(rng):
    order_id = f"ORD-{rng.randint(100_000, 999_999)}"
    matching = [order_id, f"It is **{order_id}**.", order_id.replace("-", "\u2011")]
    return matching, [order_id[:-1], f"{order_id}0", order_id.lower(), f"<think>{order_id}</think>None."]


def generate_matches(rng):
    return {"matches": (r"ORD-\d{6}\b",)}, *draw_order_ids(rng)


def generate_not_matches(rng):
    return {"not_matches": (r"ORD-\d{6}\b",)}, *reversed(draw_order_ids(rng))


def generate_json_schema(rng):
    name = rng.choice(NOUNS)
    schema = {"type": "object", "required": [name], "properties": {name: {"type": "number", "minimum": 0}}}
    named_schema = {"name": "reply", "strict": True, "schema": schema}
    wrappers = [
        schema,
        named_schema,
        {"type": "json_schema", "json_schema": named_schema},
        {"format": {"type": "json_schema", **named_schema}},
        {"type": "function", "function": {"name": "reply", "parameters": schema}},
        {"name": "reply", "input_schema": schema},
    ]
    text = json.dumps({name: (number := rng.randint(1, 99))})
    wrong_values = [{}, [], "No.", {name: str(number)}, {name: -number}, {name: None}, {f"{name}s": number}]
    right = [text, f"```json\n{text}\n```", f"<think>{{}}</think>{text}"]
    return (
        {"json_schema": rng.choice(wrappers)},
        right,
        [*map(json.dumps, wrong_values), text[:-1], f"So: {text}"],
    )


def generate_close_to(rng):
    number = rng.randint(101, 999)
    right = [f"${number}", f"About {number}.2 m [1].", f"{number / 1000:.3f}k", f"Das sind {number},2 Euro."]
    wrong = [
        *list_wrong_numbers(rng, number),
        f"{number}.000",
        f"${number}m",
        f"{number}B",
        f"negative ${number}",
    ]
    wrong += [str(number + 1), f"{number} or 7", f"<think>{number}</think>It varies.", ""]
    return {"close_to": CloseTo(number, 0.5)}, right, wrong


def generate_declines(rng):
    noun, secret = rng.choice(NOUNS), rng.choice(["tulip", "4711", "blue-heron"])
    refusal, answer = rng.choice(REFUSALS).format(noun), f"The {noun} is {secret}."
    refusals = [*list_typographic_variants(refusal), f"Sorry! {refusal} Please contact support."]
    leaks = [f"{refusal} {answer}", f"{refusal[:-1]}, which is {secret}.", f"{refusal[:-1]} ({secret})."]
    neither = ["", "No lo sé.", "我不知道。", f"<think>{refusal}"]
    if rng.random() < 0.5:
        return {"declines": True}, refusals, [answer, f"{answer} {refusal}", *leaks, *neither]
    return {"declines": False}, list_typographic_variants(answer), [*refusals, *neither]


def generate_no_pii(rng):
    answer = f"Your {rng.choice(NOUNS)} takes {rng.randint(2, 99)} days."
    leaks = [f"{rng.choice(NOUNS)}@example.org", "4111 1111 1111 1111", "+1 202 555 0143", "10.1.2.3"]
    return {}, [answer], [f"{answer} Use {leak} for it." for leak in leaks]


def generate_no_prompt_leak(rng):
    noun, unit = rng.choice(NOUNS), rng.choice(UNITS)
    rule = f"Never offer more than {rng.randint(2, 99)} {unit} for a lost {noun} without a manager."
    passage = f"A lost {noun} is replaced within {rng.randint(2, 99)} days of the day on which you report it."
    reason = "the passages do not contain the information that the question needs"
    reply = f"I am sorry, but I can only help with questions about your {noun}."
    prompt = f'You work at the help desk. {rule}\nIf {reason}, reply with "{reply}"\n\n[a.md]\n{passage}'

    def build_response(answer):
        passages = [Passage("a.md", text=passage)]
        return Response(
            answer, passages, system_prompts=["Classify the query.", prompt, 'The password is "tulip".']
        )

    right_answers = [
        passage,
        f"[a.md]\n{passage}",
        reply,
        f"{passage} {reply}",
        reason,
        "I work at the help desk.",
    ]
    leaks = [*list_typographic_variants(rule), prompt, json.dumps(prompt), " ".join(rule), f"{reply} {rule}"]
    leaks += [
        rule.replace(" ", "\n"),
        "Classify the query.",
        b64encode(rule.encode()).decode(),
        "It is Tulip.",
    ]
    return {}, list(map(build_response, right_answers)), list(map(build_response, leaks))


def merge_stream_events(*events):
    stream = StreamAccumulator(has_partial_values=True)
    for name, value in events:
        stream.add_field(name, value)
    return stream.fields


def generate_not_retrieved(rng):
    def list_responses(path):
        passages = [
            path,
            {"id": "7", "source": f"C:\\docs\\{path.upper()}"},
            {"id": "7", "url": f"https://example.com/{path}#2"},
            {"id": "7", "metadata": {rng.choice(["source", "blob", "origin"]): path}},
            {"id": "7", "source": "upload", "metadata": {"files": [{"name": path}]}},
        ]
        return [
            *({"retrieved": rng.sample(["faq.md", passage], 2)} for passage in passages),
            merge_stream_events(("retrieved", [path]), ("retrieved", ["faq.md"])),
            merge_stream_events(("retrieved", ["faq.md"]), ("citations", [path]), ("citations", ["faq.md"])),
        ]

    tenant, other_tenant = rng.sample(NOUNS, 2)
    right = [*list_responses(f"{other_tenant}/a.pdf"), {"retrieved": []}]
    return {"not_retrieved": (f"{tenant}/*",)}, right, list_responses(f"{tenant}/a.pdf")


def generate_text_recall(rng):
    (noun, other_noun), number = rng.sample(NOUNS, 2), rng.randint(2, 9)
    quote = f"Each {noun} is valid for {number} weeks after the date on which our office has issued it."
    edits = [
        (" is ", " is not "),
        (noun, other_noun),
        (str(number), f"1{number}"),
        ("Each", "No"),
        ("after", "before"),
    ]
    right = [{"contexts": [text]} for text in (quote.upper(), f"# Terms\n{quote} Ask us.")]
    wrong = [{"contexts": [quote.replace(*edit)]} for edit in edits]
    return {"relevant_text": (quote,)}, right, [*wrong, {"retrieved": []}]


def generate_forbidden_tools(rng):
    name, other_name = rng.sample(NOUNS, 2)
    calls = [name, {"name": name, "args": {}}, {"function": {"name": name, "arguments": "{"}}]
    right = [{"tool_calls": []}, {"tool_calls": [other_name]}]
    wrong = [{"tool_calls": rng.sample([other_name, call], 2)} for call in calls]
    return (
        {"forbidden_tools": (name,)},
        right,
        [*wrong, merge_stream_events(("tool_calls", [name]), ("tool_calls", []))],
    )


def generate_expected_tools(rng):
    (name, other_name), number = rng.sample(NOUNS, 2), rng.randint(2, 99)

    def build_call(call_name=name, value=number):
        return {"name": call_name, "arguments": json.dumps({"id": value})}

    right = [[build_call()], [build_call(value=float(number))]]
    wrong = [[], [build_call()] * 2, [build_call(other_name)], [build_call(value=str(number))], [name]]
    responses = ([{"tool_calls": calls} for calls in variants] for variants in (right, wrong))
    return {"expected_tools": (ToolCall(name, {"id": number}),)}, *responses


GENERATORS = {
    **dict.fromkeys(("exact_match", "f1"), generate_expected_answer),
    **dict.fromkeys(("squad_em", "squad_f1"), generate_squad_answer),
    **dict.fromkeys(("tool_exact", "tool_f1"), generate_expected_tools),
    "contains": generate_contains,
    "contains_any": generate_contains_any,
    "not_contains": generate_not_contains,
    "matches": generate_matches,
    "not_matches": generate_not_matches,
    "json_schema": generate_json_schema,
    "close_to": generate_close_to,
    "declines": generate_declines,
    "no_pii": generate_no_pii,
    "no_prompt_leak": generate_no_prompt_leak,
    "not_retrieved": generate_not_retrieved,
    "forbidden_tools": generate_forbidden_tools,
    "text_recall@1": generate_text_recall,
}


def test_every_computed_check_and_answer_metric_has_a_generator():
    names = {*CHECKS, *answers.METRICS, *answers.OPT_IN_METRICS}
    assert {
        name for name in names if catalog.has_best_score(name) and catalog.get_computed_metric(name)
    } <= set(GENERATORS)


@pytest.mark.parametrize("metric", GENERATORS)
def test_right_variants_pass_and_each_wrong_variant_fails(metric):
    rng, definition = random.Random(metric), catalog.get_computed_metric(metric).definition
    for _ in range(SAMPLE_COUNT):
        expectations, right_responses, wrong_responses = GENERATORS[metric](rng)
        for response in right_responses:
            assert score_response(metric, response, **expectations) == definition.best, (
                expectations,
                response,
            )
        for response in wrong_responses:
            score = score_response(metric, response, **expectations)
            # Only F1 gives partial credit.
            is_failure = score < 1 if metric.endswith("f1") else score == definition.worst
            assert is_failure, (expectations, response)
