"""`raghelm calibrate`, and the calibration record that production mode requires."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from raghelm_action.evidence.reader import open_bundle
from raghelm_action.gate.calibration import list_judge_rejection_reasons
from tests.support.judging import (
    judge_by_substring,
    make_grounded_responses,
    make_judge_model,
    make_label_rows,
    parse_judge_input,
)
from tests.support.server import Reply

RECORD_PATH = "raghelm.calibration/faithfulness.json"


def edit_record(project, **fields):
    project.write_file(RECORD_PATH, json.loads((project.path / RECORD_PATH).read_bytes()) | fields)


def format_days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()


def run_in_production(harness):
    harness.project.write_file(".gitignore", "__pycache__")
    harness.project.commit_all()
    return harness.run_suite("--mode", "production")


@pytest.fixture
def calibrated_harness(create_harness):
    harness = create_harness().write_responses(make_grounded_responses(2))
    assert harness.calibrate(make_label_rows(100))[0] == 0
    return harness


def test_calibrated_judge_is_eligible_in_production_until_record_expires(calibrated_harness):
    result = run_in_production(calibrated_harness)

    assert (
        result.exit_code,
        result.get_check("judge.faithfulness")["status"],
        result.scorecard["labels"],
    ) == (
        0,
        "pass",
        [],
    )
    assert b"Fact" not in (result.bundle / "calibrations.jsonl").read_bytes()
    evidence, now = open_bundle(result.bundle).evidence, datetime.now(UTC)
    assert list_judge_rejection_reasons(evidence, now + timedelta(days=89)) == []
    assert "over 90 days old" in list_judge_rejection_reasons(evidence, now + timedelta(days=91))[0]


BAD_JUDGES = {
    "always passes": make_judge_model(lambda item, inputs: "supported"),
    "always fails": make_judge_model(lambda item, inputs: "unsupported"),
    "random": make_judge_model(lambda item, inputs: random.Random(item).choice(["supported", "unsupported"])),
    "always declines": make_judge_model(lambda item, inputs: "declines"),
    "breaks on every bad answer": lambda body: (
        "Sorry." if "fails." in str(parse_judge_input(body)) else judge_by_substring(body)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("model", BAD_JUDGES.values(), ids=BAD_JUDGES)
def test_inaccurate_judge_is_not_eligible(create_harness, model):
    harness = create_harness(model).write_responses(make_grounded_responses(1))

    exit_code, report = harness.calibrate(make_label_rows(100))

    assert (exit_code, report["eligible"], report["n"]) == (1, False, 100)
    assert abs(report["kappa"]) < 0.25
    check = run_in_production(harness).get_check("judge.faithfulness")
    assert check["status"] == "block"
    assert "kappa's lower bound" in check["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (make_label_rows(99), "it has 99 labels and needs 100"),
        (make_label_rows(60) * 2, "it has 60 labels and needs 100"),
        (
            [row for n, row in enumerate(make_label_rows(150)) if row["label"] or n < 57],
            "it has 19 labelled as a fail and needs 20",
        ),
    ],
)
def test_perfect_judge_is_not_eligible_with_too_few_labels(create_harness, rows, reason):
    exit_code, report = create_harness().calibrate(rows)
    assert (exit_code, report["kappa"], report["reasons"]) == (1, 1, [reason])


INVALIDATING_CHANGES = {
    "model": (lambda harness: harness.write_config(model="judge-2"), "is void"),
    "prompt": (lambda harness: harness.write_config(reasons=False), "is void"),
    "settings": (lambda harness: harness.write_config(parameters={"temperature": 1}), "is void"),
    "age": (lambda harness: edit_record(harness.project, created_at=format_days_ago(91)), "over 90 days old"),
    "future": (lambda harness: edit_record(harness.project, created_at=format_days_ago(-9)), "in the future"),
    "flag": (lambda harness: edit_record(harness.project, eligible=True), "no readable calibration record"),
    "conflict": (
        lambda harness: harness.project.write_file(RECORD_PATH, b"<<<<<<< \xff"),
        "no readable calibration record",
    ),
    "absent": (lambda harness: (harness.project.path / RECORD_PATH).unlink(), "raghelm calibrate"),
    "offline": (lambda harness: harness.write_config(provider="offline"), "offline heuristic"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("change", "reason"), INVALIDATING_CHANGES.values(), ids=INVALIDATING_CHANGES)
def test_invalid_record_blocks_production_and_labels_staging(calibrated_harness, change, reason):
    change(calibrated_harness)

    production_run, staging_run = (
        run_in_production(calibrated_harness),
        calibrated_harness.run_suite("--mode", "staging"),
    )

    assert (production_run.exit_code, staging_run.exit_code) == (1, 0)
    assert reason in production_run.scorecard["reason"]
    assert [label for label in staging_run.scorecard["labels"] if "judge" in label]


def test_concurrency_budget_and_url_changes_keep_record_valid(calibrated_harness):
    calibrated_harness.write_config(
        concurrency=2, budget={"calls": 9}, base_url=calibrated_harness.judge["base_url"] + "/"
    )
    assert run_in_production(calibrated_harness).exit_code == 0


@pytest.mark.slow
def test_editing_rubric_invalidates_its_record(create_harness):
    model = make_judge_model(lambda item, inputs: "yes" if "holds" in item else "no")
    harness = create_harness(model, rubrics={"sure": "It is sure."}).write_responses(
        make_grounded_responses(1)
    )
    harness.project.write_policy({"metric": "scores.sure", "min": 1})
    assert harness.calibrate(make_label_rows(100), "--metric", "scores.sure")[0] == 0
    assert run_in_production(harness).exit_code == 0

    harness.write_config(rubrics={"sure": "It is fairly sure."})

    assert "is void" in run_in_production(harness).get_check("judge.scores.sure")["reason"]


@pytest.mark.slow
def test_changing_record_or_calibration_rules_requires_review(calibrated_harness):
    project = calibrated_harness.project
    base_commit = project.commit_all()
    edit_record(project, created_at=format_days_ago(1))
    project.write_policy(
        {"metric": "faithfulness", "min": 0.9}, calibration={"min_kappa": 0.1, "min_labels": 101}
    )
    project.commit_all()

    result = calibrated_harness.run_suite("--base", base_commit)

    rule_change, record_change = result.get_check("base.changes")["details"]
    assert (result.exit_code, record_change) == (3, f"The calibration record {RECORD_PATH} was edited")
    assert "min_kappa" in rule_change
    assert "needs 101" in result.get_check("judge.faithfulness")["reason"]


def test_calibrate_bypasses_cache_and_reports_repeatability(create_harness):
    seen_items = set()

    def judge_inconsistently(item, inputs):
        should_flip = item in seen_items and inputs["query"] in ("q0", "q2")
        seen_items.add(item)
        return "supported" if ("holds" in item) != should_flip else "unsupported"

    harness = create_harness(make_judge_model(judge_inconsistently))
    _, report = harness.calibrate(make_label_rows(20), "--repeat", 10)
    assert (report["repeatability"], report["kappa"], harness.call_count) == (0.8, 1, 30)

    _, report = harness.calibrate(make_label_rows(20))
    assert [
        (disagreement["id"], disagreement["label"], disagreement["score"])
        for disagreement in report["disagreements"]
    ] == [
        ("line 1", False, 1),
        ("line 3", True, 0),
    ]
    output = harness.project.run_cli("calibrate", "labels.jsonl").stdout
    assert "line 3: labelled a pass, scored 0.00\n      unsupported: Fact 2 holds." in output


def test_calibrate_excludes_only_explicit_refusals(create_harness):
    rows = [
        make_label_rows(2)[1] | {"answer": answer} for answer in ("I cannot say.", "Cats cannot say why.")
    ]
    _, report = create_harness().calibrate(rows)
    assert (report["left_out"]["declined"], report["confusion"]["false_negative"]) == (1, 1)


@pytest.mark.parametrize(
    ("rows", "args", "expected_message"),
    [
        ([], [], "no row has a `label`"),
        ([make_label_rows(1)[0] | {"label": 0.5}], [], "labels.jsonl:1: the `label` is neither"),
        ([make_label_rows(1)[0] | {"context": [["a"]]}], [], "`context` is not text"),
        ([{"query": "q", "answer": "a", "label": 1}], [], "no `context`"),
        ([make_label_rows(1)[0] | {"sampling": "failures"}], [], "no labelled row is from a random sample"),
        ([make_label_rows(1)[0] | {"sampling": "worst"}], [], "the `sampling` is unknown"),
        (make_label_rows(1), ["--metric", "correctness"], "no `expected_answer`"),
        (make_label_rows(1), ["--metric", "faithfullness"], "Did you mean 'faithfulness'?"),
    ],
)
def test_invalid_labels_exit_2_before_any_call(create_harness, rows, args, expected_message):
    harness = create_harness()
    harness.project.write_file("labels.jsonl", rows)
    result = harness.project.run_cli("calibrate", "labels.jsonl", *args)
    assert (result.exit_code, harness.call_count) == (2, 0)
    assert expected_message in result.stderr


def test_outage_or_exhausted_budget_preserves_existing_record(calibrated_harness):
    record = (calibrated_harness.project.path / RECORD_PATH).read_bytes()
    for change in ({"budget": {"calls": 5}}, {"base_url": calibrated_harness.server.url + "/absent"}):
        assert (
            calibrated_harness.write_config(**change).project.run_cli("calibrate", "labels.jsonl").exit_code
            == 2
        )
    assert (calibrated_harness.project.path / RECORD_PATH).read_bytes() == record


def test_calibrate_requires_judge_config(project):
    result = project.write_default_files().run_cli("calibrate", "labels.csv")
    assert result.exit_code == 2
    assert "`judge` is missing" in result.stderr


def test_calibrate_accepts_lone_surrogate_in_labels(create_harness):
    harness = create_harness()
    harness.project.write_file("labels.jsonl", [make_label_rows(1)[0] | {"answer": "Fine \ud83d"}])
    assert harness.project.run_cli("calibrate", "labels.jsonl").exit_code == 1


@pytest.mark.parametrize("empty_fields", [{"context": ""}, {"answer": "..."}])
def test_empty_rows_do_not_count_as_true_negatives(create_harness, empty_fields):
    rows = [row if row["label"] else row | empty_fields for row in make_label_rows(150)]

    exit_code, report = create_harness(BAD_JUDGES["always passes"]).calibrate(rows)

    assert (exit_code, report["n"], report["left_out"]["empty"]) == (1, 100, 50)
    assert "it has 0 labelled as a fail and needs 20" in report["reasons"]


@pytest.mark.slow
@pytest.mark.parametrize(("status", "success_count"), [(429, 0), (503, 30), (402, 30)])
def test_server_failure_during_calibration_preserves_existing_record(
    calibrated_harness, status, success_count
):
    record = (calibrated_harness.project.path / RECORD_PATH).read_bytes()
    error_reply = Reply({"error": "Out of credit"}, status, {"Retry-After": 0})
    calibrated_harness.model = lambda body: (
        judge_by_substring(body) if int(parse_judge_input(body)["query"][1:]) < success_count else error_reply
    )

    result = calibrated_harness.project.run_cli("calibrate", "labels.jsonl")

    assert (result.exit_code, (calibrated_harness.project.path / RECORD_PATH).read_bytes()) == (2, record)
    assert "Out of credit" in result.stderr


def test_rejected_row_counts_as_wrong_but_does_not_lower_repeatability(create_harness):
    harness = create_harness(
        lambda body: Reply({}, 400) if parse_judge_input(body)["query"] == "q0" else judge_by_substring(body)
    )
    exit_code, report = harness.calibrate(make_label_rows(100), "--repeat", 10)
    assert (exit_code, report["errors"], report["confusion"]["false_positive"]) == (0, 1, 1)
    assert report["repeatability"] == 1


def test_calibrate_writes_no_record_when_all_rows_are_empty(create_harness):
    harness = create_harness()
    harness.project.write_file("labels.jsonl", [row | {"context": ""} for row in make_label_rows(3)])
    result = harness.project.run_cli("calibrate", "labels.jsonl")
    assert (result.exit_code, (harness.project.path / RECORD_PATH).exists()) == (2, False)
    assert "nothing to judge" in result.stderr


def test_picked_rows_are_graded_but_do_not_change_the_record(create_harness):
    harness, rows = create_harness(), make_label_rows(30)
    picked_rows = [row | {"sampling": "failures"} for row in rows[:9]]
    picked_rows[0] |= {"id": "disputed", "label": 1, "sampling": "manual"}
    harness.project.write_file("picked.jsonl", picked_rows)
    _, random_report = harness.calibrate(rows)
    _, report = harness.calibrate(rows, "picked.jsonl")
    assert (report["confusion"], report["left_out"]["picked"]) == (random_report["confusion"], 9)
    assert [disagreement["id"] for disagreement in report["disagreements"]] == ["disputed"]
