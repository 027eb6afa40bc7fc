"""The artifacts that a job uploads without an upload step in the workflow."""

import io
import os
import time
import zipfile

import pytest
import yaml

from raghelm_action.github import uploads
from tests.support.server import Reply

# Target code that sends SIGINT to raghelm, as cancelling a job does.
CANCELLING_CODE = """
import signal, time

whole = answer

def answer(query):
    if query == "q6" and os.environ.get("CANCEL"):
        time.sleep(0.3)
        os.kill(int(os.environ["CANCEL"]), signal.SIGINT)
        time.sleep(5)
    return whole(query)
"""


def list_artifact_kinds(scenario):
    return sorted(artifact["name"].split("-")[1] for artifact in scenario.github.artifacts)


@pytest.mark.slow
def test_multi_block_upload_retries_transient_errors_and_overwrites_artifact(
    regression_scenario, monkeypatch
):
    scenario = regression_scenario
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    monkeypatch.setattr(uploads, "BLOCK_BYTES", 500)
    trigger = scenario.create_push_trigger()
    scenario.run_job(trigger, upload_step=True)
    scenario.github.faults = {
        name: [Reply({}, 503)] for name in ("CreateArtifact", "block", "FinalizeArtifact")
    }
    second_job = scenario.run_job(trigger)
    assert (second_job.warnings, list_artifact_kinds(scenario)) == ("", ["baseline"])
    assert scenario.open_pull()[1].manifest["baseline"]["run_id"] == second_job.manifest["run_id"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "expected_text"),
    [
        (None, "artifact storage quota is full. Delete"),
        (Reply({"code": "invalid_argument", "msg": "name is reserved"}, 400), "400: name is reserved"),
        (Reply(b"<html>", 403), "answered 403"),
        (Reply({"ok": False}), "malformed"),
        (Reply(b"<html>"), "malformed"),
    ],
)
def test_failed_upload_keeps_verdict_and_names_cause(scenario, fault, expected_text):
    scenario.github.results.is_quota_exhausted = True
    scenario.github.faults["CreateArtifact"] = [fault] * bool(fault)
    job = scenario.run_job(scenario.create_push_trigger(), env={"RAGHELM_CONTAINER": "1"})
    assert (job.exit_code, list_artifact_kinds(scenario)) == (0, [])
    assert expected_text in job.warnings
    # github.com fails a job that uses upload-artifact@v3.
    assert "upload-artifact" not in job.warnings


@pytest.mark.slow
@pytest.mark.parametrize("is_enterprise_server", [False, True])
def test_runner_without_results_service_gets_working_upload_step(regression_scenario, is_enterprise_server):
    scenario = regression_scenario
    scenario.github.enterprise_server = is_enterprise_server
    env = {"RAGHELM_CONTAINER": "1", "ACTIONS_RESULTS_URL": ""}
    job = scenario.run_job(scenario.create_push_trigger(), env=env)
    assert (job.exit_code, list_artifact_kinds(scenario)) == (0, [])
    (step,) = yaml.safe_load(job.warnings[job.warnings.index("- if:") :])
    assert (step["uses"] == "actions/upload-artifact@v3") == is_enterprise_server
    assert step["with"]["path"] == "${{ steps.gate.outputs.bundle }}"
    pull, job = scenario.open_pull()
    assert job.exit_code == 3
    assert "cannot upload its evidence" in pull.comment

    scenario.run_job(scenario.create_push_trigger(), upload_step=True)
    assert scenario.push_to_pull(pull).exit_code == 0


def test_composite_action_gets_upload_outputs_and_verify_uploads_nothing(scenario):
    trigger, composite_env = scenario.create_push_trigger(), {"ACTIONS_RESULTS_URL": ""}
    job = scenario.run_job(trigger, env=composite_env)
    assert (job.warnings, list_artifact_kinds(scenario)) == ("", [])
    assert job.outputs["upload-evidence"] == job.outputs["bundle"]
    assert job.outputs["upload-evidence-name"] == job.outputs["artifact-name"]
    assert job.outputs["upload-warning"].startswith("::warning ")
    assert "upload-artifact" not in job.outputs["upload-warning"]
    for env in (composite_env, {}):
        verify_job = scenario.run_job(
            trigger, inputs={"task": "verify", "mode": "staging", "bundle": job.bundle}, env=env
        )
        assert (
            verify_job.exit_code,
            "upload-evidence" in verify_job.outputs,
            list_artifact_kinds(scenario),
        ) == (0, False, [])


@pytest.fixture
def cancelled_trigger(regression_scenario):
    """The trigger of a pull request run that was cancelled after six cases."""
    scenario = regression_scenario
    scenario.project.write_file("app.py", (scenario.project.path / "app.py").read_text() + CANCELLING_CODE)
    scenario.project.commit_all()
    scenario.push_branch()
    trigger = scenario.create_pull_trigger(scenario.create_pull())
    scenario.pop_call_count()
    job = scenario.run_workflow(trigger, lambda t: scenario.run_job(t, env={"CANCEL": str(os.getpid())}))
    assert (job.exit_code, scenario.pop_call_count(), list_artifact_kinds(scenario)) == (
        130,
        6,
        ["baseline", "resume"],
    )
    return trigger


@pytest.mark.slow
def test_cancelled_job_uploads_no_text_and_next_attempt_resumes(regression_scenario, cancelled_trigger):
    scenario = regression_scenario
    with zipfile.ZipFile(io.BytesIO(scenario.github.blobs[scenario.github.artifacts[0]["id"]])) as archive:
        assert sorted(archive.namelist()) == ["base_traces.jsonl", "faults.jsonl", "run.json", "traces.jsonl"]
        assert not [
            name
            for name in archive.namelist()
            if b'"q3"' in archive.read(name) or b'"a3"' in archive.read(name)
        ]
    job = scenario.rerun_workflow(cancelled_trigger, "author", all_jobs=False)
    assert (job.exit_code, scenario.pop_call_count(), job.manifest["eval"]["resumed"]) == (0, 4, True)
    assert (
        scenario.rerun_workflow(cancelled_trigger, "author", all_jobs=False).exit_code,
        scenario.pop_call_count(),
    ) == (0, 10)


@pytest.mark.slow
def test_crashes_before_cancellation_count_in_resumed_attempt(regression_scenario):
    scenario = regression_scenario
    crash_code = '    if query in ("q1", "q2", "q3") and os.environ.get("CANCEL"):\n        os._exit(139)\n'
    code = CANCELLING_CODE.replace("def answer(query):\n", f"def answer(query):\n{crash_code}")
    scenario.project.write_file("app.py", (scenario.project.path / "app.py").read_text() + code)
    scenario.project.commit_all()
    scenario.push_branch()
    trigger = scenario.create_pull_trigger(scenario.create_pull())
    assert (
        scenario.run_workflow(
            trigger, lambda t: scenario.run_job(t, env={"CANCEL": str(os.getpid())})
        ).exit_code
        == 130
    )
    job = scenario.rerun_workflow(trigger, "author", all_jobs=False)
    assert (job.outputs["decision"], job.manifest["eval"]["resumed"]) == ("review", True)
    assert "3 of 10 cases crashed" in job.summary


@pytest.mark.slow
def test_cancelled_job_restarts_when_baseline_changed(regression_scenario, cancelled_trigger):
    scenario = regression_scenario
    scenario.push_branch()
    scenario.pop_call_count()
    assert (
        scenario.rerun_workflow(cancelled_trigger, "author", all_jobs=False).exit_code,
        scenario.pop_call_count(),
    ) == (0, 10)


@pytest.mark.slow
def test_restarted_tag_run_is_still_compared_with_last_release(regression_scenario):
    scenario = regression_scenario
    scenario.project.write_file("app.py", (scenario.project.path / "app.py").read_text() + CANCELLING_CODE)
    scenario.project.write_config(models="none", retrieval="none", privacy="none")
    scenario.project.commit_all()
    first_job = scenario.run_workflow(scenario.create_tag_trigger("v1"))
    scenario.project.commit_all("Next")
    second_job = scenario.run_workflow(
        scenario.create_tag_trigger("v2"), lambda t: scenario.run_job(t, env={"CANCEL": str(os.getpid())})
    )
    rerun_job = scenario.rerun_workflow(first_job.trigger, "author")
    job = scenario.rerun_workflow(second_job.trigger, "author", all_jobs=False)
    assert "Starting a new run" in job.output
    assert job.manifest["baseline"]["run_id"] == rerun_job.manifest["run_id"]
