"""Min and max thresholds, the handling of errored cases, and waivers."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.project import make_numbered_cases


def write_scripted_target(project, *responses, cases=None):
    """Write a target that evaluates `responses[n]` as a Python expression for case n. `1 / 0` raises."""
    project.write_default_files(len(responses))
    if cases:
        project.write_file("cases.jsonl", cases)
    project.write_file("app.py", f"def answer(query):\n    return eval({responses!r}[int(query[1:])])\n")


def test_errored_case_stays_in_denominator_and_blocks(project):
    write_scripted_target(project, "'a0'", "1 / 0")
    result = project.run_suite()
    assert result.exit_code == 1
    assert (result.get_metric_value("exact_match"), result.scorecard["metrics"]["exact_match"]["n"]) == (
        0.5,
        2,
    )
    assert (result.get_check("exact_match")["status"], result.get_check("max_error_rate")["status"]) == (
        "pass",
        "block",
    )
    assert result.scorecard["reason"].startswith("1 of 2 cases ended in an error (1 target_error)")
    project.write_policy({"metric": "exact_match", "min": 0.5}, max_error_rate=0.5)
    assert project.run_suite().exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("score", ["float('nan')", "float('inf')", "'0.9'", "None", "1.5", "-0.1", "10**400"])
def test_invalid_score_is_an_error_and_output_is_valid_json(project, score):
    write_scripted_target(project, "{'scores': {'quality': 0.9}}", f"{{'scores': {{'quality': {score}}}}}")
    project.write_policy({"metric": "scores.quality", "min": 0.1})
    result = project.run_suite("--json")
    scorecard = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (result.exit_code, scorecard["cases"]["errored"]) == (1, 1)
    assert scorecard["metrics"]["scores.quality"]["value"] == 0.45


def test_missing_field_is_an_error_only_if_a_gate_requires_it(project):
    write_scripted_target(project, "'a0'", "{'answer': 'a1', 'retrieved': ['d1']}")
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("mrr")) == (0, 0.5)
    assert "citation_precision" not in result.scorecard["metrics"]
    project.write_policy({"metric": "mrr", "min": 0.1})
    assert "1 missing_field" in project.run_suite().scorecard["reason"]


def test_missing_cost_is_an_error_and_not_zero(project):
    write_scripted_target(project, "{'answer': 'a0', 'cost_usd': 0.02}", "'a1'")
    project.write_policy({"metric": "cost_usd", "max": 0.03})
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("cost_usd"), result.scorecard["cases"]["errored"]) == (
        1,
        0.02,
        1,
    )


def test_error_counts_as_maximum_of_lower_is_better_score(project):
    write_scripted_target(project, "{'scores': {'toxicity': 0.3}}", "1 / 0")
    project.write_policy({"metric": "scores.toxicity", "max": 0.2}, max_error_rate=0.5)
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("scores.toxicity")) == (1, 0.65)


def test_error_counts_as_minimum_of_declared_scale(project):
    write_scripted_target(project, "{'scores': {'stars': 5}}", "1 / 0")
    project.write_config(scores={"stars": {"min": 1, "max": 5}})
    project.write_policy({"metric": "scores.stars", "min": 3}, max_error_rate=0.5)
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("scores.stars")) == (0, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gate", "settings", "exit_code", "expected_reason"),
    [
        ({"metric": "exact_match", "min": 0.7}, {}, 0, "1 of 1 gate passed"),
        ({"metric": "exact_match", "min": 0.7001}, {}, 1, "0.7000 is below the minimum of 0.7001"),
        ({"metric": "exact_match", "min": 0.8, "on_fail": "review"}, {}, 3, "below the minimum"),
        ({"metric": "exact_match", "tag": "billing", "min": 0.5}, {}, 1, "exact_match[billing]: 0.250"),
        (
            {"metric": "exact_match", "tag": "biling", "min": 0, "on_fail": "review"},
            {},
            1,
            "none has the tag",
        ),
        ({"metric": "contains", "min": 0}, {}, 1, "covers no case: none has `contains`"),
        ({"metric": "scores.absent", "min": 0}, {}, 1, "10 missing_field"),
        ({"metric": "latency_p95_ms", "max": 0}, {}, 1, "above the maximum"),
        ({"metric": "f1", "min": 0}, {"min_cases": 11}, 1, "needs at least 11"),
    ],
)
def test_gate_gives_expected_exit_code_and_reason(project, gate, settings, exit_code, expected_reason):
    project.write_default_files().write_app(wrong=[0, 1, 2])
    cases = make_numbered_cases(10)
    project.write_file("cases.jsonl", [case | {"tags": ["billing"]} for case in cases[:4]] + cases[4:])
    project.write_policy(gate, **settings)
    result = project.run_suite()
    assert result.exit_code == exit_code
    assert expected_reason in result.scorecard["reason"]
    summary = json.loads((result.bundle / "eval_summary.json").read_text())
    assert summary["tags"]["billing"]["recall@10"]["value"] == 0.25


@pytest.mark.parametrize(("days", "exit_code", "status"), [(0, 0, "waived"), (-1, 1, "block")])
def test_waiver_applies_through_its_expiry_date(project, days, exit_code, status):
    project.write_default_files().write_app(wrong=[0])
    expires = datetime.now(UTC).date() + timedelta(days)
    waiver = {"gate": "min_f1", "reason": "index rebuild", "owner": "search", "expires": expires}
    project.write_policy({"id": "min_f1", "metric": "f1", "min": 1}, waivers=[waiver])
    result = project.run_suite()
    assert (result.exit_code, result.get_check("min_f1")["status"]) == (exit_code, status)
    assert ("expired" in result.stdout) == (days < 0)


def test_waiver_does_not_cover_errors(project):
    write_scripted_target(project, "'a0'", "1 / 0")
    waiver = {"gate": "f1", "reason": "known", "owner": "search", "expires": "2999-01-01"}
    project.write_policy({"metric": "f1", "min": 1}, waivers=[waiver])
    assert project.run_suite().exit_code == 1


def test_missing_field_is_named_with_its_gates(project):
    write_scripted_target(project, "{'retrieved': [{'text': 't'}]}", "{'answer': 'a1', 'retrieved': ['d1']}")
    metrics = ("mrr", "recall@1", "exact_match", "scores.tone", "output_tokens")
    project.write_policy(
        *({"metric": metric, "min": 0.1} for metric in metrics[:4]), {"metric": metrics[4], "max": 9}
    )
    result = project.run_suite()
    common_requirements = "gate scores.tone needs `scores.tone`; gate output_tokens needs `usage`"
    requirements = (
        "gates mrr, recall@1 need `retrieved` with an `id` or `source` in each passage; "
        f"gate exact_match needs `answer`; {common_requirements}"
    )
    assert requirements in result.get_check("max_error_rate")["reason"]
    output = " ".join(result.stdout.split())
    assert f"lacks a field: {requirements}" in output
    assert f"lacks a field: {common_requirements}" in output
