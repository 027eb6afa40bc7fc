"""A model's reasoning block is no part of its answer, wherever the answer comes from."""

import json
import random

import pytest

from raghelm_action.parsing.reasoning import split_reasoning
from tests.support.server import Reply

REASONING_FORMS = [
    "<think>{}</think>",
    "<think>\n{}\n</think>\n\n",
    "{}\n</think>\n\n",
    "{}</think>",
    "\n<reasoning>{}</reasoning> <thinking>Once more.</thinking>\n",
    "[THINK]{}[/THINK]",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
]
REASONING_TEXTS = ["Is it two weeks?", 'I could say "two weeks"', "Use `two weeks`,\nor {not}."]
ANSWERS_WITH_TAGS = [
    "Wrap it in `<think>` and `</think>`.",
    "The model emits <think>its reasoning</think> first.",
    "Cut the text at </think> and keep the rest.",
    "Like this:\n```\n<think>\nHm.\n</think>\n```",
    '{"tag": "</think>", "block": "<think>a</think>"}',
    "<result><reasoning>It is stated.</reasoning><days>5</days></result>",
    "If a < b, see [T1].",
]


def test_reasoning_is_removed_and_the_answer_is_unchanged():
    rng = random.Random(29)
    for _ in range(400):
        answer = rng.choice(["Ten days.", "- a\n- b", *ANSWERS_WITH_TAGS])
        reasoning = rng.choice(REASONING_TEXTS)
        actual_answer, actual_reasoning = split_reasoning(
            rng.choice(REASONING_FORMS).format(reasoning) + answer
        )
        assert (actual_answer, reasoning in actual_reasoning) == (answer, True)


@pytest.mark.parametrize("answer", ANSWERS_WITH_TAGS)
def test_tag_that_an_answer_mentions_is_not_reasoning(answer):
    assert split_reasoning(answer) == (answer, None)


@pytest.mark.parametrize(
    ("text", "expected_answer"),
    [
        ("<think>It may be two weeks", ""),
        ("<think>a</think>I will search.<think>b</think>Ten days.", "I will search.\nTen days."),
        ("Ten days.\n<think>Or two weeks", "Ten days."),
        ('{"days": 14}\n</think>\n{"days": 10}', '{"days": 10}'),
    ],
)
def test_unclosed_and_repeated_blocks_are_removed(text, expected_answer):
    assert split_reasoning(text)[0] == expected_answer


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["results", "python", "http"])
def test_checks_read_only_the_answer_from_every_kind_of_target(project, start_server, kind):
    text = "<think>It was two weeks.</think>Ten days."
    if kind == "http":
        events = [json.dumps({"choices": [{"delta": {"content": character}}]}) for character in text]
        body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode()
        server = start_server(lambda _: Reply(body, headers={"Content-Type": "text/event-stream"}))
        project.write_config({"http": {"url": server.url, "api": "openai", "model": "m"}})
    elif kind == "python":
        project.write_file("app.py", f"def answer(query):\n    yield from {text!r}\n")
        project.write_config({"python": "app:answer"})
    else:
        project.write_file("results.jsonl", [{"id": "c", "answer": text}])
        project.write_config({"results": "results.jsonl"})
    case = {"id": "c", "query": "How long?", "contains": ["two weeks"], "expected_answer": "ten days"}
    project.write_file("cases.jsonl", [case])
    project.write_policy({"metric": "contains", "min": 1})
    result = project.run_suite()
    assert (result.get_metric_value("contains"), result.get_metric_value("exact_match")) == (0, 1)
