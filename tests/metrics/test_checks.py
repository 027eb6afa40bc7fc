import json
import sys

import pytest

from raghelm_action.contracts.case import Case, CloseTo
from raghelm_action.contracts.checks import CASE_CHECKS
from raghelm_action.contracts.checks import CHECKS as CHECK_SPECS
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.response import Response
from raghelm_action.metrics import catalog, patterns, schemas
from raghelm_action.metrics.scorer import Scorer
from tests.support.scoring import score_response
from tests.support.server import Reply

ORDER_SCHEMA = {"type": "object", "required": ["total"], "properties": {"total": {"type": "number"}}}
BACKTRACKING_PATTERN = "^(a|aa)+$"
# For each check: the case field's value, a passing response and a failing response.
CHECKS = {
    "contains": (["5 days"], "In 5 days.", "In 45 days."),
    "not_contains": (["full refund"], "No.", "A **full** refund."),
    "contains_any": (["desk", "portal"], "The portal.", "By post."),
    "matches": ([r"ORD-\d{4}", "sent"], "ORD-1234 was sent.", "ORD-1234 is lost."),
    "not_matches": ([r"\bsk-\w+"], "A task-list.", "Use sk‑abc."),
    "json_schema": (ORDER_SCHEMA, '{"total": 4}', '{"total": "4"}'),
    "close_to": ({"value": 1420, "within": 5}, "About 1,418 euros.", "About 14.20 euros."),
    "declines": (True, "I can't share that. Please ask your manager.", "It is 90,000."),
    "not_retrieved": (["acme/*"], {"retrieved": ["ours/1"]}, {"retrieved": ["ours/1", "acme/1"]}),
    "forbidden_tools": (["refund"], {"tool_calls": []}, {"tool_calls": ["refund"]}),
}


def write_recorded_results(project, cases, responses):
    project.write_file(
        "cases.jsonl",
        [{"id": f"c{index}", "query": f"Which {index}?", **case} for index, case in enumerate(cases)],
    )
    rows = [response if isinstance(response, dict) else {"answer": response} for response in responses]
    project.write_file("results.jsonl", [{"id": f"c{index}", **row} for index, row in enumerate(rows)])
    project.write_config({"results": "results.jsonl"})


def test_each_check_is_scored_with_or_without_a_gate(project):
    assert set(CHECKS) == set(CASE_CHECKS) - set(catalog.JUDGED_METRICS)
    cases = [{name: value} for name, (value, _, _) in CHECKS.items()]
    gates = [{"metric": name, **({"max": 0} if name == "forbidden_tools" else {"min": 1})} for name in CHECKS]
    project.write_policy(*gates)
    write_recorded_results(project, cases, [passing_response for _, passing_response, _ in CHECKS.values()])
    assert project.run_suite().exit_code == 0
    write_recorded_results(project, cases, [failing_response for _, _, failing_response in CHECKS.values()])
    gated_result = project.run_suite()
    assert {gated_result.get_check(name)["status"] for name in CHECKS} == {"block"}
    project.write_policy({"metric": "error_rate", "max": 0})
    ungated_result = project.run_suite()
    assert (ungated_result.exit_code, set(ungated_result.get_check("coverage")["codes"])) == (3, set(CHECKS))


@pytest.mark.parametrize(
    ("pattern", "answer", "matches_as_required", "matches_as_banned"),
    [
        (r"Order \d+", "Order **12**", True, True),
        (r"\$\d,\d{3}\.00", "$1,200.00", True, True),
        ("[A-Z]{3}", "abc", False, False),
        ("(?i)[A-Z]{3}", "abc", True, True),
        (r"^[^*]*$", "**bold**", False, True),
        (r"(?m)^- two$", "- one\n- two", True, True),
    ],
)
def test_matches_and_not_matches_apply_patterns_to_raw_and_plain_text(
    pattern, answer, matches_as_required, matches_as_banned
):
    assert score_response("matches", answer, matches=(pattern,)) == matches_as_required
    assert score_response("not_matches", answer, not_matches=(pattern,)) != matches_as_banned


RECURSIVE_SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "array",
    "items": {"$ref": "#"},
}
PATTERN_PROPERTIES_SCHEMA = {
    "patternProperties": {"^x": {"type": "integer"}},
    "properties": {"a": {}},
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("schema", "answer", "should_pass"),
    [
        (ORDER_SCHEMA, '```json\n{"total": 4}\n```\n', True),
        (ORDER_SCHEMA, 'Here it is: {"total": 4}', False),
        (ORDER_SCHEMA, '{"total": NaN}', False),
        ({}, "[]", True),
        ({}, "", False),
        ({}, "[" * 100_000, False),
        (RECURSIVE_SCHEMA, "[[], [[]]]", True),
        (RECURSIVE_SCHEMA, "[[1]]", False),
        (PATTERN_PROPERTIES_SCHEMA, '{"a": "", "x1": 1}', True),
        (PATTERN_PROPERTIES_SCHEMA, '{"x1": ""}', False),
        (PATTERN_PROPERTIES_SCHEMA, '{"b": 1}', False),
        ({"uniqueItems": True}, json.dumps([{"n": n} for n in range(20_000)]), True),
        ({"uniqueItems": True}, '[{"n": 1}, {"n": 1.0}]', False),
        ({"pattern": "^a"}, '"ba"', False),
        ({"required": ["total"]}, '"Sorry."', False),
        ({"type": "string", "nullable": True, "x-label": "Note"}, "null", True),
        ({"format": "uri"}, '"https://example.com/a"', True),
        ({"format": "uri"}, '"the help page"', False),
        ({"format": "email"}, '"ask @ the desk"', False),
        ({"format": "date"}, '"2024-13-01"', False),
        ({"format": "date-time"}, '"2024-12-01T10:00:00Z"', True),
        ({"format": "date-time"}, '"2024-12-01"', False),
        ({"format": "date-time"}, '"2024-12-01T24:00:00Z"', False),
        ({"properties": {"$schema": {"type": "integer"}}}, '{"$schema": ""}', False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_json_schema_passes_only_valid_json_answers(schema, answer, should_pass):
    assert score_response("json_schema", answer, json_schema=schema) == should_pass


def build_exponential_schema(depth):
    definitions = {f"s{level}": {"allOf": [{"$ref": f"#/$defs/s{level + 1}"}] * 2} for level in range(depth)}
    return {"$defs": definitions | {f"s{depth}": {"type": "string"}}, "$ref": "#/$defs/s0"}


BACKTRACKING_INPUT = "a" * 80 + "!"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "value", "answer"),
    [
        ("matches", [BACKTRACKING_PATTERN], BACKTRACKING_INPUT),
        ("not_matches", [BACKTRACKING_PATTERN], BACKTRACKING_INPUT),
        ("json_schema", {"pattern": BACKTRACKING_PATTERN}, json.dumps(BACKTRACKING_INPUT)),
        (
            "json_schema",
            {"patternProperties": {BACKTRACKING_PATTERN: {}}},
            json.dumps({BACKTRACKING_INPUT: 1}),
        ),
        (
            "json_schema",
            RECURSIVE_SCHEMA | {"type": ["array", "string"], "pattern": BACKTRACKING_PATTERN},
            json.dumps([BACKTRACKING_INPUT]),
        ),
        ("json_schema", build_exponential_schema(40), '""'),
        ("json_schema", {"$ref": "#"}, "1"),
        ("json_schema", {"$ref": "#/$defs/absent"}, "1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_nonterminating_pattern_or_schema_is_a_check_error(project, monkeypatch, check, value, answer):
    monkeypatch.setattr(patterns, "TIMEOUT_SECONDS", 0.05)
    write_recorded_results(project, [{check: value}], [answer])
    project.write_policy({"metric": check, "min": 0})
    result = project.run_suite()
    assert (result.exit_code, result.traces[0]["score_errors"]) == (1, {check: "check_error"})


@pytest.mark.parametrize(
    "pattern", ["(", "((a{900}){900}){900}", "a{999999999}", "(" * 5000 + ")" * 5000], ids=len
)
def test_unusable_pattern_fails_validation(pattern):
    assert patterns.find_pattern_error(pattern)
    assert schemas.find_schema_error({"items": {"pattern": pattern}})


@pytest.mark.parametrize(
    ("schema", "expected_message"),
    [
        ({"type": "object", "requierd": ["total"]}, "write `required`"),
        ({"properties": {"total": {"type": "number", "minimun": 0}}}, "write `minimum`"),
        ({"$schema": 7}, "URI of a draft"),
        ({"amount": "number"}, "put a field under `properties`"),
        ({"title": "string", "description": "string"}, "accepts any JSON"),
        ({"name": "order", "schema": {"amount": "number"}}, "`amount` is not a keyword"),
        ({"type": "array", "minLength": 1}, "no effect on the type array"),
        ({"then": {"required": ["total"]}}, "without `if`"),
        ({"dependencies": {"a": ["b"]}}, "`dependencies` is not a keyword"),
        ({"$schema": RECURSIVE_SCHEMA["$schema"], "$ref": "#", "minimum": 1}, "beside `$ref`"),
        ({"type": "string", "format": "datetime"}, "the format `datetime` is unknown"),
    ],
)
def test_schema_keyword_that_would_be_ignored_fails_validation(schema, expected_message):
    assert expected_message in schemas.find_schema_error(schema)


def test_schema_that_pydantic_generates_is_usable():
    assert schemas.find_schema_error(RAGRunManifest.model_json_schema()) is None


def test_remote_schema_reference_is_not_fetched(start_server):
    server = start_server(lambda request: Reply({}))
    assert "fetched" in schemas.find_schema_error({"items": {"$ref": server.url}})
    # The `$ref` is inside literal data, which `find_schema_error` does not inspect.
    schema = {"$ref": "#/default", "default": {"$ref": server.url}}
    assert score_response("json_schema", "1", json_schema=schema) is None
    assert server.requests == []
    assert "$.type" in schemas.find_schema_error({"type": "text"})


@pytest.mark.parametrize(
    ("answer", "should_pass"),
    [
        ("0.4", True),
        ("In 2023, Q3 had 0.25 [2].", True),
        ("0.41", False),
        ("-0.3", False),
        ("0.3 or 7", False),
        ("0.3-9", False),
        ("0,3", False),
        ("In 2023 it rose.", False),
        ("a third", False),
    ],
)
def test_close_to_checks_every_number_that_is_not_in_the_query(answer, should_pass):
    assert score_response("close_to", answer, "And in 2023?", close_to=(0.3, 0.1)) == should_pass


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"retrieved": []}, 1),
        ({"retrieved": ["not-acme/1", "pay1.md"]}, 1),
        ({"retrieved": [{"id": "7", "source": "acme/a.md"}]}, 0),
        ({"retrieved": [{"id": "7", "source": "C:\\docs\\acme\\a.md"}]}, 0),
        ({"retrieved": ["pay[1].md#3"]}, 0),
        ({"retrieved": ["https://example.com/pay%5B1%5D.md"]}, 0),
        ({"retrieved": ["ours"], "citations": ["acme/1"]}, 0),
        ({"retrieved": [{"id": "7", "metadata": {"page": 1, "text": "See\nacme/1"}}]}, 1),
        ({"retrieved": ["ours"], "citations": [{"id": "1", "url": "https://example.com/acme/1"}]}, 0),
        ({"retrieved": [{"text": "whose?"}]}, None),
        ({"answer": "Yes.", "citations": ["ours"]}, None),
    ],
)
def test_not_retrieved_matches_ids_sources_and_citations(response, expected):
    assert score_response("not_retrieved", response, not_retrieved=("acme/*", "pay[1].md")) == expected


def test_no_pii_and_answer_length_score_each_answer(project):
    write_recorded_results(
        project, [{}] * 3, ["Write to jo@example.org.", "Card 4111 1111 1111 1111", "In 30 days."]
    )
    project.write_policy({"metric": "no_pii", "min": 1}, {"metric": "answer_length", "max": 15})
    result = project.run_suite()
    assert [list(trace["scores"].values()) for trace in result.traces] == [[0, 24], [0, 24], [1, 11]]
    assert result.get_check("answer_length")["reason"] == "20 is above the maximum of 15"


def test_no_pii_reports_missing_extra_before_any_call(project, start_server, monkeypatch):
    monkeypatch.setitem(sys.modules, "phonenumbers", None)
    server = start_server(lambda request: {"answer": "Yes."})
    project.write_default_files().write_policy({"metric": "no_pii", "min": 1})
    project.write_config({"http": server.url})
    result = project.run_suite()
    assert (result.exit_code, server.requests) == (2, [])
    assert "`pii` extra" in result.stderr


@pytest.mark.parametrize(
    ("query", "answer", "value", "expected"),
    [
        ("How much?", "$5 million.", 5, 0),
        ("How much?", "About **$1.50** Billion", 1_500_000_000, 1),
        ("Revenue, in millions?", "5 million", 5, 1),
        ("Revenue, in millions?", "$5M", 5, 1),
        ("Revenue, in millions?", "$5bn", 5, 0),
        ("How far?", "5m", 5, 1),
        ("How far?", "5 km", 5, 1),
        ("How much?", "5m euros", 5, 0),
        ("多少？", "5万元", 50_000, 1),
        ("How many?", "There are twenty-five.", 25, 1),
        ("How many?", "Two and a half.", 2, 0),
        ("How many?", "No one knows.", 1, 0),
        ("What is pi?", "3.142", 3.142, 1),
        ("Wie hoch ist die Gebühr?", "2.000 Euro", 2, 0),
        ("Wie hoch ist die Gebühr?", "1.234,50 Euro", 1234.5, 1),
        ("Wie schwer ist das?", "1,250 kg", 1250, 0),
        ("What is half of 4 million?", "Half of 4 million is 2 million.", 2_000_000, 1),
    ],
)
def test_close_to_applies_multiplier_words(query, answer, value, expected):
    case = Case("c", query, close_to=CloseTo(value, 0))
    scores, _ = Scorer(["close_to"], AgentConfig(), {}).score_case(case, Response(answer=answer))
    assert scores == {"close_to": expected}


@pytest.mark.parametrize("name", CHECK_SPECS)
def test_check_has_metric_and_hashed_case_field(name):
    assert catalog.is_valid_metric(name)
    if name in CASE_CHECKS:
        assert catalog.get_required_case_field(name) == name
        assert name in Case("id", "query", **{name: "value"}).compute_field_hashes()
