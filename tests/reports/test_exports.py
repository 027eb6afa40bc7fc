import base64
import json
import re
from xml.etree import ElementTree

import pytest
from google.protobuf.json_format import ParseDict
from junitparser import Failure, JUnitXml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

FORMATS = ["text", "markdown", "html", "junit", "otlp", "badge", "shields"]
MARKER_APP = """
def answer(query):
    if query.endswith("2"):
        raise ValueError("MARKER error")
    return {
        "answer": "MARKER answer",
        "retrieved": [{"id": "d1", "text": "MARKER chunk"}, {"id": "d2", "text": "MARKER"}],
        "usage": {"input_tokens": 7, "output_tokens": 0},
        "cost_usd": 0.5,
    }
"""


@pytest.fixture
def marker_run(project):
    """The result of a run in which all user text contains MARKER."""
    project.write_default_files().write_file("app.py", MARKER_APP)
    case = {"expected_answer": "MARKER expected", "relevant_ids": ["d2"], "tags": ["billing"]}
    project.write_file("cases.jsonl", [case | {"id": f"c{n}", "query": f"MARKER {n}"} for n in (1, 2)])
    return project.run_suite("--passes", 1)


def parse_otlp(text):
    """Parse OTLP JSON, converting its hexadecimal ids to the base64 that protobuf expects."""
    request = json.loads(text)
    for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            assert re.fullmatch("[0-9a-f]{32}" if name == "traceId" else "[0-9a-f]{16}", span[name])
            span[name] = base64.b64encode(bytes.fromhex(span[name])).decode()
        assert isinstance(span["kind"], int)
    return ParseDict(request, ExportTraceServiceRequest()).resource_spans[0]


def get_attributes(message):
    return {
        attribute.key: getattr(attribute.value, attribute.value.WhichOneof("value"))
        for attribute in message.attributes
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_fail", "expires", "exit_code", "failure_type"),
    [("block", None, 1, "block"), ("review", None, 3, "review"), ("block", "2999-01-01", 0, None)],
)
def test_junit_has_failure_exactly_when_gate_fails(project, on_fail, expires, exit_code, failure_type):
    project.write_default_files().write_app(wrong=[3])
    waivers = [{"gate": "f1", "reason": "<&\x01>", "owner": "search", "expires": expires}] if expires else []
    project.write_policy(
        {"metric": "f1", "min": 1, "on_fail": on_fail}, {"metric": "mrr", "min": 0}, waivers=waivers
    )
    result = project.run_suite("--passes", 1)
    assert result.exit_code == exit_code
    project.run_cli("report", result.bundle, "--format", "junit", "--out", "junit.xml")
    [suite] = JUnitXml.fromfile(str(project.path / "junit.xml"))
    tests = {test.name: test for test in suite}
    assert list(tests) == [check["id"] for check in result.scorecard["checks"]]
    assert (suite.tests, suite.failures, suite.skipped) == (len(tests), bool(failure_type), not failure_type)
    assert tests["mrr"].is_passed
    assert not tests["f1"].is_passed
    assert "local evidence" in {entry.name: entry.value for entry in suite.properties()}["labels"]
    if failure_type:
        [failure] = tests["f1"].result
        assert (type(failure), failure.type) == (Failure, failure_type)
        assert "c3 cases.jsonl:4" in failure.text


def test_otlp_has_one_trace_per_call(project, marker_run):
    exported = parse_otlp(project.run_cli("report", marker_run.bundle, "--format", "otlp").stdout)
    assert get_attributes(exported.resource)["service.name"] == "bot"
    spans = exported.scope_spans[0].spans
    assert len({span.span_id for span in spans}) == len(spans) == 4
    assert all(1e18 < span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)
    spans_by_name = {get_attributes(span).get("raghelm.case_id", span.name): span for span in spans}
    assert get_attributes(spans_by_name["verdict"])["raghelm.decision"] == "block"
    expected = {
        "openinference.span.kind": "CHAIN",
        "llm.token_count.prompt": 7,
        "llm.token_count.completion": 0,
        "llm.cost.total": 0.5,
        "raghelm.scores.mrr": 0.5,
    }
    assert {name: get_attributes(spans_by_name["c1"])[name] for name in expected} == expected
    retrieval = spans_by_name["retrieve"]
    assert (retrieval.trace_id, retrieval.parent_span_id) == (
        spans_by_name["c1"].trace_id,
        spans_by_name["c1"].span_id,
    )
    assert get_attributes(retrieval)["retrieval.documents.1.document.id"] == "d2"
    assert (spans_by_name["c2"].status.code, spans_by_name["c2"].status.message) == (2, "target_error")


def test_no_report_format_contains_user_text(project, marker_run):
    for name in FORMATS:
        report = project.run_cli("report", marker_run.bundle, "--format", name)
        assert (report.exit_code, "MARKER" in report.output) == (0, False)
        assert report.stdout.endswith("\n")
    assert "MARKER" in project.run_cli("explain", marker_run.bundle).stdout


def test_local_evidence_gets_no_green_badge(project):
    bundle = project.write_default_files().run_suite().bundle
    shields = json.loads(project.run_cli("report", bundle, "--format", "shields").stdout)
    badge = ElementTree.fromstring(project.run_cli("report", bundle, "--format", "badge").stdout)
    assert shields["message"] != "ship"
    assert shields["message"] in badge.get("aria-label")


@pytest.mark.slow
def test_report_rejects_tampered_bundle(project, regression_runs):
    scorecard = regression_runs[1].bundle / "scorecard.json"
    scorecard.write_text(scorecard.read_text().replace('"block"', '"ship"'))
    for name in FORMATS:
        report = project.run_cli("report", scorecard.parent, "--format", name, "--out", "report")
        assert (report.exit_code, report.stdout) == (1, "")
        assert "scorecard.json" in report.stderr
    assert not (project.path / "report").exists()


def test_report_rejects_output_path_inside_bundle(project):
    bundle = project.write_default_files().run_suite().bundle
    result = project.run_cli("report", bundle, "--out", bundle / "report.txt")
    assert (result.exit_code, "inside a bundle" in result.stderr) == (2, True)
    assert project.run_cli("verify", bundle).exit_code == 0


@pytest.mark.slow
def test_report_is_utf8_in_any_locale(project, regression_runs):
    process = project.spawn_cli(
        "report", regression_runs[1].bundle, env={"PYTHONIOENCODING": "cp1252"}, text=False
    )
    assert "1.000 → 0.000".encode() in process.communicate()[0]


def test_compare_exit_code_matches_decision(project):
    baseline_bundle = project.write_default_files().run_suite().bundle
    project.write_app(wrong=[1, 2, 3])
    current_result = project.run_suite()
    assert current_result.exit_code == 0
    regressed_result = project.run_cli("compare", baseline_bundle, current_result.bundle, "--json")
    assert (
        regressed_result.exit_code,
        json.loads(regressed_result.stdout)["diagnosis"]["worse"]["total"],
    ) == (1, 3)
    improved_result = project.run_cli(
        "compare", current_result.bundle, baseline_bundle, "--format", "markdown"
    )
    assert (
        improved_result.exit_code,
        "+0.300" in improved_result.stdout,
        "Got better (3)" in improved_result.stdout,
    ) == (0, True, True)
    assert (
        project.run_cli(
            "compare", baseline_bundle, current_result.bundle, "--format", "html", "--out", "c.html"
        ).exit_code
        == 1
    )
    assert "<svg" in (project.path / "c.html").read_text()
    assert (
        project.run_cli(
            "compare", baseline_bundle, current_result.bundle, "--format", "html", "--json"
        ).exit_code
        == 2
    )


@pytest.mark.parametrize(("args", "expected_prefix"), [((), "<!doctype"), (("--format", "text"), "block")])
def test_output_suffix_selects_default_format(project, marker_run, args, expected_prefix):
    project.run_cli("report", marker_run.bundle, *args, "--out", project.path / "r.html")
    assert (project.path / "r.html").read_text().lower().startswith(expected_prefix)
