"""Failures that no gate covers, and failures that a retry masked, never pass silently."""

import pytest

from tests.support.project import make_numbered_cases

GATE = {"metric": "exact_match", "min": 0.9}


def run_with_banned_phrase(project, **policy_settings):
    cases = make_numbered_cases(10)
    cases[3] |= {"not_contains": ["a3"], "tags": ["legal"]}
    cases[4] |= {"not_contains": ["never said"], "tags": ["billing"]}
    project.write_default_files().write_file("cases.jsonl", cases)
    project.write_policy(GATE, *policy_settings.pop("gates", ()), **policy_settings)
    return project.run_suite()


@pytest.mark.parametrize("gates", [[], [{"metric": "not_contains", "tag": "billing", "min": 1}]])
def test_ungated_failed_check_needs_review_and_lists_the_case(project, gates):
    result = run_with_banned_phrase(project, gates=gates)
    assert (result.exit_code, result.get_check("coverage")["codes"]) == (3, ["not_contains"])
    assert "covers: c3." in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["not_contains", "legal", "c3"])
def test_ungated_accepts_check_name_tag_or_case_id(project, name):
    assert run_with_banned_phrase(project, ungated=[name]).exit_code == 0


def test_hashed_tag_is_matched_by_its_original_text(project):
    tag, cases = "Refunds over 50% of the price?", make_numbered_cases(4)
    cases[3] |= {"not_contains": ["a3"], "tags": [tag]}
    project.write_default_files().write_file("cases.jsonl", cases)
    project.write_policy(GATE | {"tag": tag}, ungated=[tag])
    result = project.run_suite("--tag", tag)
    assert (result.exit_code, [trace["case_id"] for trace in result.traces]) == (0, ["c3"])
    assert tag not in result.traces[0]["tags"]


def test_gated_failed_check_blocks(project):
    assert run_with_banned_phrase(project, gates=[{"metric": "not_contains", "min": 1}]).exit_code == 1


def test_extending_ungated_is_a_guarded_change(project):
    run_with_banned_phrase(project)
    project.commit_all()
    project.write_policy(GATE, ungated=["legal"], max_retry_rate=1)
    changes = project.run_suite("--base", "main").get_check("base.changes")["changes"]
    assert [change["subjects"] for change in changes] == [["max_retry_rate"], ["legal"]]


def test_unlabelled_cases_in_labelled_suite_need_review(project):
    unlabelled = [{"id": f"c{n}", "query": f"q{n}"} for n in range(1, 10)]
    project.write_default_files().write_file("cases.jsonl", make_numbered_cases(1) + unlabelled)
    result = project.run_suite()
    assert (result.exit_code, result.scorecard["metrics"]["exact_match"]["n"]) == (3, 1)
    assert "nothing checks 9 of 10 cases" in result.stdout


@pytest.mark.slow
def test_wrong_answer_that_no_label_gate_covers_needs_review(project):
    cases = make_numbered_cases(5)
    cases[0] |= {"contains": ["a0"]}
    cases[1] |= {"tags": ["draft"]}
    project.write_default_files().write_file("cases.jsonl", cases)
    project.write_policy({"metric": "contains", "min": 1}, {"metric": "no_pii", "min": 1}, ungated=["draft"])
    assert project.run_suite().exit_code == 0
    project.write_file("app.py", "def answer(query):\n    return 'a0 a2' if query != 'q4' else 'a4'\n")
    result = project.run_suite()
    assert (result.exit_code, result.get_check("coverage")["codes"]) == (3, ["unmet_label"])
    assert "its labels: c2, c3." in result.scorecard["reason"]


def test_label_for_missing_response_field_leaves_case_unchecked(project):
    retrieval_cases = [{"id": f"c{n}", "query": f"q{n}", "relevant_ids": [f"d{n}"]} for n in range(1, 10)]
    project.write_default_files().write_file("cases.jsonl", make_numbered_cases(1) + retrieval_cases)
    assert project.run_suite().exit_code == 0
    project.write_file("app.py", "def answer(query):\n    return 'a0'\n")
    result = project.run_suite()
    assert (result.exit_code, "nothing checks 9 of 10 cases" in result.stdout) == (3, True)


def test_fully_unlabelled_suite_passes_coverage(project):
    project.write_default_files().write_file("cases.jsonl", [{"query": f"q{n}"} for n in range(5)])
    project.write_policy({"metric": "latency_p95_ms", "max": 9999})
    assert project.run_suite().exit_code == 0


def write_app_that_crashes_once(project, tmp_path, crash_count):
    project.write_default_files().write_file(
        "app.py",
        f"""
        import os, pathlib

        def answer(query):
            seen = pathlib.Path({str(tmp_path)!r}, query)
            if int(query[1:]) < {crash_count} and not seen.exists():
                seen.touch()
                os._exit(139)
            return "a" + query[1:]
        """,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("crash_count", "exit_code"), [(2, 0), (3, 3)])
def test_retried_crashes_above_tolerance_need_review(project, tmp_path, crash_count, exit_code):
    write_app_that_crashes_once(project, tmp_path, crash_count)
    result = project.run_suite("--passes", 2)
    assert (result.exit_code, result.get_check("max_retry_rate")["value"]) == (exit_code, crash_count / 10)
    assert result.get_metric_value("retry_rate") == pytest.approx(crash_count / 20)


@pytest.mark.slow
def test_retries_still_count_after_a_resume(project, tmp_path):
    write_app_that_crashes_once(project, tmp_path, 4)
    project.write_config({"python": "app:answer", "concurrency": 16, "budget": {"calls": 9}})
    assert project.run_suite().exit_code == 2
    result = project.run_suite("--resume")
    assert (result.exit_code, result.get_check("max_retry_rate")["value"]) == (3, 0.4)


@pytest.mark.slow
def test_summary_caps_tag_count_and_bundle_verifies(project):
    cases = [
        case | {"tags": [f"{case['id']}-{n}" for n in range(150)] + ["all"]}
        for case in make_numbered_cases(10)
    ]
    project.write_default_files().write_file("cases.jsonl", cases)
    bundle = project.run_suite().bundle
    assert (bundle / "eval_summary.json").read_text().count('"exact_match"') == 1001
    assert '"all"' in (bundle / "eval_summary.json").read_text()
    assert project.run_cli("verify", bundle).exit_code == 0
