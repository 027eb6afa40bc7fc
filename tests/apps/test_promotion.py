import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from threading import Barrier

import pytest

from raghelm_action.workflows.apps import promotion as app_promotion
from raghelm_action.workflows.store import open_store
from tests.support.applications import MANIFEST, echo_first_passage
from tests.support.judging import JudgeHarness, make_label_rows
from tests.support.server import Reply

CASES = [{"id": f"c{n}", "query": f"q{n}", "expected_answer": f"a{n}"} for n in range(10)]


def get_single_reason(reasons):
    assert len(reasons) == 1, reasons
    return reasons[0]


@pytest.fixture
def shift_clock(monkeypatch):
    def shift_by_days(days):
        class ShiftedDatetime(datetime):
            @classmethod
            def now(cls, zone):
                return datetime.now(zone) + timedelta(days=days)

        monkeypatch.setattr(app_promotion, "datetime", ShiftedDatetime)

    return shift_by_days


def test_promotion_refusal_lists_every_reason(harness):
    harness.register_app(
        rag={"kb": "gone"},
        guardrail={"mode": "off", "policy": "lost"},
        eval={"suites": ["golden@1", "safety@5"]},
    )
    assert harness.get_refusal_reasons() == [
        "there is no knowledge base 'gone'",
        "there is no guardrail policy 'lost'",
        "its guardrail mode is off",
        "golden@1 has no result for this version",
        "safety@5 has no result for this version",
    ]
    assert harness.run_json("app", "history", "docs") == []


def test_promotion_refuses_guardrail_mode_off_despite_passing_evidence(harness):
    harness.register_app(guardrail={"mode": "off"})
    harness.evaluate()
    assert harness.get_refusal_reasons() == ["its guardrail mode is off"]


@pytest.mark.slow
def test_promotion_requires_evidence_for_same_version_and_suite(harness):
    harness.evaluate()
    harness.register_app(eval=None)
    assert "declares no `eval.suites`" in get_single_reason(harness.get_refusal_reasons())
    harness.register_app(guardrail={"mode": "monitor"})
    harness.write_config(version=2)
    harness.evaluate()
    assert get_single_reason(harness.get_refusal_reasons()).endswith(
        "its last run had `suite.name` golden and `suite.version` 2"
    )


@pytest.mark.slow
def test_promotion_uses_latest_run(harness):
    harness.evaluate()
    harness.evaluate(mode="local")
    assert "it is local evidence" in get_single_reason(harness.get_refusal_reasons())
    harness.model = lambda _: "Never."
    harness.evaluate(expect=1)
    assert "the decision is block" in get_single_reason(harness.get_refusal_reasons())
    harness.model = echo_first_passage
    harness.write_config(privacy="none")
    run = harness.evaluate(mode="production")
    move = harness.run_json("app", "promote", "docs", "Production", "latest")
    assert [backing["run_id"] for backing in move["evidence"]] == [run.manifest["run_id"]]
    assert move["pins"] == run.manifest["target"]["application"]["components"]


@pytest.mark.slow
def test_promotion_refuses_component_changed_since_evaluation(harness):
    harness.add_guardrail({"input": {"detectors": ["email"]}})
    harness.evaluate()
    harness.add_prompt("Be rude.")
    assert "not the prompt 'system' version 2" in get_single_reason(harness.get_refusal_reasons())

    harness.run_checked("prompt", "label", "system", "prod", 1)
    harness.add_route("large")
    harness.run_checked("kb", "ingest", "handbook", "handbook/team")
    harness.add_guardrail({"input": {"detectors": ["card"]}})
    changed_kinds = [
        reason.partition("not the ")[2].partition(" '")[0] for reason in harness.get_refusal_reasons()
    ]
    assert changed_kinds == ["route", "knowledge base", "guardrail policy"]


@pytest.mark.slow
def test_production_and_rollback_serve_pinned_components(store_location, harness):
    harness.release_app()
    first = harness.get_served_values()
    harness.add_prompt("Be brief.")
    harness.add_route("large")
    harness.project.write_file("handbook/refunds.md", "Refunds take 14 days or so.")
    harness.run_checked("kb", "ingest", "handbook", "handbook")
    second = harness.get_served_values("docs@latest")
    assert all(old != new for old, new in zip(first, second, strict=True))
    assert harness.get_served_values() == first

    harness.release_app()
    harness.run_checked("app", "promote", "docs", "Production", "latest")
    assert harness.get_served_values() == second
    assert harness.project.run_cli("app", "rollback", "docs", env={"RAGHELM_ACTOR": "on-call"}).exit_code == 0
    assert harness.get_served_values() == first
    assert harness.project.run_cli("app", "rollback", "docs").exit_code == 1
    newest, *_, oldest = harness.run_json("app", "history", "docs")
    assert (newest["action"], newest["actor"], newest["evidence"]) == (
        "rollback",
        "on-call",
        oldest["evidence"],
    )


@pytest.mark.slow
def test_concurrent_promotions_are_serialized(store_location, harness):
    harness.evaluate()
    other_version = harness.register_app(guardrail={"mode": "monitor"})
    harness.evaluate()
    barrier = Barrier(2)

    def promote_concurrently(version):
        with open_store() as store:
            barrier.wait()
            return app_promotion.promote_version(store, "docs", "Production", version, "test")[0]

    with ThreadPoolExecutor() as executor:
        first, last = sorted(
            executor.map(promote_concurrently, [harness.version, other_version]),
            key=lambda move: move.sequence,
        )

    assert (first.sequence, last.sequence, last.falls_back_to) == (1, 2, 1)
    assert [version["version_id"] for version in harness.run_json("app", "list") if version["aliases"]] == [
        last.version_id
    ]
    assert harness.run_json("app", "rollback", "docs")["version_id"] == first.version_id


def test_promotion_refuses_expired_waiver_and_stale_or_future_evidence(harness, shift_clock):
    tomorrow = datetime.now(UTC).date() + timedelta(days=1)
    waiver = {"gate": "contains", "reason": "New wording", "owner": "docs-team", "expires": tomorrow}
    harness.project.write_policy({"metric": "contains", "min": 1}, waivers=[waiver])
    harness.model = lambda _: "A fortnight."
    assert harness.release_app()["evidence"][0]["waived"] == ["contains"]
    shift_clock(3)
    assert "the waiver of contains has expired" in get_single_reason(harness.get_refusal_reasons())
    shift_clock(31)
    assert "it is stale" in harness.get_refusal_reasons()[0]
    shift_clock(-1)
    assert "dated in the future" in get_single_reason(harness.get_refusal_reasons())


@pytest.mark.slow
def test_promotion_refuses_evidence_from_lowered_threshold(harness):
    project, harness.model = harness.project, lambda _: "Never."
    harness.evaluate(expect=1)
    project.write_policy({"metric": "contains", "min": 0})
    assert project.run_suite("--mode", "staging").exit_code == 0
    assert "uncommitted changes" in harness.get_refusal_reasons()[0]

    harness.evaluate()
    project.write_policy({"metric": "contains", "min": 1})
    assert "no longer the policy that decided it" in get_single_reason(harness.get_refusal_reasons())

    harness.evaluate(expect=1)
    project.write_file("lax.policy.yaml", {"gates": [{"metric": "contains", "min": 0}]})
    project.write_file("lax.yaml", (project.path / "raghelm.yaml").read_text() + "policy: lax.policy.yaml\n")
    harness.evaluate("--config", "lax.yaml")
    blocked_reason = get_single_reason(harness.get_refusal_reasons())
    assert "under raghelm.yaml, the same content was last decided block" in blocked_reason
    harness.evaluate("--config", "lax.yaml", mode="local")
    mode_reason, *other_reasons = harness.get_refusal_reasons()
    assert ("it is local evidence" in mode_reason, other_reasons) == (True, [blocked_reason])


def test_promotion_refuses_synthetic_data(harness):
    harness.write_config(privacy={"synthetic_demo_data": True})
    harness.evaluate()
    assert "declared synthetic" in get_single_reason(harness.get_refusal_reasons())


@pytest.mark.slow
def test_promotion_refusal_names_uncalibrated_judge(harness, start_server):
    judge_harness = JudgeHarness(harness.project, start_server)
    harness.model = lambda _: "Refunds take 14 days."
    harness.write_config(judge=judge_harness.judge)
    harness.evaluate()
    reason = get_single_reason(harness.get_refusal_reasons())
    assert "faithfulness" in reason
    assert "calibrat" in reason

    assert judge_harness.calibrate(make_label_rows())[0] == 0
    assert harness.release_app()["alias"] == "Production"


@pytest.mark.slow
def test_run_manifest_records_application_components(harness):
    version = harness.register_app(rag={"kb": "handbook", "retrieval": "hybrid", "encoder": "token-hash"})
    run = harness.evaluate()
    manifest = run.manifest
    assert (manifest["target"]["type"], manifest["target"]["version"]) == ("reference_rag", version)
    assert [manifest["models"][role]["model"] for role in ("embeddings", "generation")] == [
        "token-hash",
        "small",
    ]
    assert (manifest["retrieval"]["index"], manifest["prompts"][0]["name"]) == ("handbook@1", "system")
    assert manifest["target"]["application"]["components"] == harness.invoke()[1]["components"]
    assert run.traces[0]["retrieved_chunk_ids"][0] == "refunds.md"
    assert "14 days" not in json.dumps([manifest, run.traces, run.scorecard])


@pytest.fixture
def production_run_id(harness):
    """Promote a version that answers all ten cases. A prompt that contains BRIEF fails four of them."""

    def generate_answer(body):
        number = int(body["messages"][-1]["content"].rpartition("q")[2])
        return "no" if "BRIEF" in body["messages"][0]["content"] and number >= 6 else f"a{number}"

    harness.model = generate_answer
    harness.project.write_file("cases.jsonl", CASES)
    harness.project.write_policy({"metric": "exact_match", "min": 0.5, "max_regression": "auto"})
    return harness.release_app()["evidence"][0]["run_id"]


@pytest.mark.slow
def test_candidate_uses_production_run_as_baseline(store_location, harness, production_run_id):
    harness.add_prompt("Be BRIEF.")
    regressed_run = harness.evaluate(expect=3)
    assert regressed_run.manifest["baseline"]["run_id"] == production_run_id
    assert "the decision is review" in harness.get_refusal_reasons()[0]
    harness.evaluate("--baseline", regressed_run.bundle, "--passes", 2, expect=None)
    assert "not of what Production serves now" in harness.get_refusal_reasons()[-1]
    harness.add_prompt("Be kind.")
    assert harness.release_app()["alias"] == "Production"


@pytest.mark.slow
def test_promotion_refuses_evidence_that_predates_production_move(harness, production_run_id):
    harness.add_prompt("Be kind.")
    harness.release_app()
    harness.add_prompt("Be calm.")
    harness.evaluate()
    harness.run_checked("app", "rollback", "docs")
    assert "not of what Production serves now" in get_single_reason(harness.get_refusal_reasons())
    harness.release_app()

    harness.run_checked(
        "app", "register", harness.project.write_file("../other.yaml", MANIFEST | {"name": "other"})
    )
    harness.write_config(app="other@latest")
    harness.add_prompt("Be BRIEF.")
    harness.evaluate()
    harness.run_checked(
        "app",
        "register",
        harness.project.write_file("../other.yaml", MANIFEST | {"name": "other", "rag": None}),
    )
    harness.add_prompt("Be right.")
    harness.evaluate()
    harness.run_checked("app", "promote", "other", "Production", 2)
    harness.add_prompt("Be BRIEF.")
    result = harness.project.run_cli("app", "promote", "other", "Production", 1)
    assert (result.exit_code, "regression gates were skipped" in result.stderr) == (1, True)


@pytest.mark.slow
def test_promotion_accepts_explicit_base_that_matches_production(harness, production_run_id):
    harness.add_prompt("Be kind.")
    harness.evaluate("--base", "HEAD~1")
    assert harness.run_json("app", "promote", "docs", "Production", "latest")["alias"] == "Production"


@pytest.mark.slow
def test_changed_cases_are_compared_after_production_is_reevaluated(harness, production_run_id):
    harness.project.write_file(
        "cases.jsonl", [case | {"query": f"Please: {case['query']}"} for case in CASES]
    )
    harness.add_prompt("Be kind.")
    harness.evaluate(expect=3)
    assert "run `app: docs@Production` first" in harness.get_refusal_reasons()[-1]
    harness.write_config(app="docs@Production")
    production_run = harness.evaluate(expect=3)
    harness.write_config()
    harness.add_prompt("Be BRIEF.")
    assert harness.evaluate(expect=3).manifest["baseline"]["run_id"] == production_run.manifest["run_id"]
    harness.add_prompt("Be kind.")
    assert harness.release_app()["alias"] == "Production"


@pytest.mark.slow
def test_unevaluated_production_run_blocks_promotion(harness):
    harness.evaluate()
    harness.model = lambda _: Reply({}, 401)
    harness.evaluate(mode="production", expect=2)
    assert "could not be evaluated" in get_single_reason(harness.get_refusal_reasons())
    harness.model = echo_first_passage
    assert harness.release_app()["alias"] == "Production"


@pytest.mark.slow
def test_diff_reports_changed_components_and_weakened_guardrail(harness):
    harness.add_guardrail({"input": {"detectors": ["email", "card"], "phrases": ["secret plan"]}})
    harness.release_app()
    assert "nothing differs" in harness.run_checked("app", "diff", "docs")
    harness.add_guardrail({"input": {"detectors": ["email", "card", "ssn"], "phrases": ["secret plan"]}})
    assert [(diff["part"], diff["weakened"]) for diff in harness.run_json("app", "diff", "docs")] == [
        ("guardrail policy", [])
    ]
    harness.add_prompt("Be brief.")
    harness.add_guardrail({"input": {"detectors": ["email"]}, "allow": ["a@example.com"]}, mode="monitor")
    prompt, guardrail = harness.run_json("app", "diff", "docs@latest")
    assert prompt["content"][1:] == ["-Be right.", "+Be brief."]
    assert guardrail["weakened"] == [
        "its mode is lowered from enforce to monitor",
        "it no longer detects card in the input",
        "it drops 1 phrase for the input",
        "it allows 1 more finding",
    ]
    assert "WEAKENED" in harness.run_checked("app", "diff", "docs")
    assert "WEAKENED" not in harness.run_checked("app", "diff", "docs@latest", "docs@Production")


@pytest.mark.slow
def test_degraded_production_run_does_not_lower_baseline(harness):
    def generate_answer(body):
        number = int(body["messages"][-1]["content"].rpartition("q")[2])
        is_degraded = is_experiment or "BRIEF" in body["messages"][0]["content"]
        return "no" if is_degraded and number >= 6 else f"a{number}"

    harness.model, is_experiment = generate_answer, True
    harness.project.write_file("cases.jsonl", CASES)
    harness.project.write_policy({"metric": "exact_match", "min": 0.5, "max_regression": "auto"})
    experiment = harness.release_app()["evidence"][0]
    is_experiment = False
    healthy_run_id = harness.evaluate().manifest["run_id"]
    harness.add_prompt("Be BRIEF.")
    baseline = harness.evaluate(expect=3).manifest["baseline"]
    assert (baseline["run_id"], baseline["worse_runs"]) == (healthy_run_id, [experiment["run_id"]])
    harness.evaluate("--base", experiment["git_sha"])
    assert f"Production did better in run {healthy_run_id}" in get_single_reason(
        harness.get_refusal_reasons()
    )
    harness.add_prompt("Be kind.")
    assert harness.release_app()["alias"] == "Production"


@pytest.mark.slow
def test_baseline_prefers_production_run_with_more_trials(harness, production_run_id):
    harness.write_config(app="docs@Production")
    three_trial_run_id = harness.evaluate("--passes", 3).manifest["run_id"]
    harness.write_config()
    harness.evaluate()
    harness.add_prompt("Be kind.")
    assert harness.evaluate().manifest["baseline"]["run_id"] == three_trial_run_id


@pytest.mark.slow
def test_renamed_suite_requires_baseline_but_added_suite_does_not(harness, production_run_id):
    harness.add_prompt("Be BRIEF.")
    harness.register_app(eval={"suites": ["renamed@1"]})
    harness.write_config(suite="renamed")
    harness.evaluate()
    assert "run `app: docs@Production` first" in get_single_reason(harness.get_refusal_reasons())
    harness.write_config(app="docs@Production", suite="renamed")
    harness.evaluate()
    harness.write_config(suite="renamed")
    harness.evaluate(expect=3)

    harness.add_prompt("Be kind.")
    harness.register_app(eval={"suites": ["golden@1", "added@1"]})
    harness.write_config(suite="added")
    harness.evaluate()
    harness.write_config()
    assert harness.release_app()["alias"] == "Production"
