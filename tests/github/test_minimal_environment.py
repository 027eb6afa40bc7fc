"""The verdict, summary and outputs are produced with few runner variables and no working API."""

import json
import time

import pytest

from tests.support.fake_github_runner import read_outputs
from tests.support.server import Reply

FAULTS = {
    "down": Reply(status=0),
    "403": Reply({}, 403),
    "404": Reply({}, 404),
    "500": Reply({}, 500),
    "empty object": {},
    "empty list": [],
    "sparse": {"artifacts": [{"id": 1, "name": "x", "expired": False, "workflow_run": {}}, {"id": 2}]},
    "web page": Reply(b"<html>"),
}


@pytest.fixture
def minimal_payload(project):
    """The minimal event payload for a harmless pull request."""
    project.write_default_files().write_policy({"metric": "exact_match", "min": 0.8})
    base = project.commit_all()
    return {"pull_request": {"base": {"sha": base}, "head": {"sha": project.commit_all("Harmless")}}}


@pytest.fixture
def run_action(project, tmp_path_factory):
    def run_step(event_name=None, payload=None, **variables):
        directory = tmp_path_factory.mktemp("runner")
        env = {"GITHUB_OUTPUT": str(directory / "output"), "GITHUB_STEP_SUMMARY": str(directory / "summary")}
        if payload is not None:
            (directory / "event.json").write_text(json.dumps(payload))
            env["GITHUB_EVENT_PATH"] = str(directory / "event.json")
        result = project.run_cli("action", env=env | {"GITHUB_EVENT_NAME": event_name} | variables)
        assert "bug in raghelm" not in result.output
        result.outputs = read_outputs(directory / "output") if (directory / "output").exists() else {}
        result.summary = (directory / "summary").read_text()
        return result

    return run_step


@pytest.mark.slow
def test_payload_with_only_two_shas_applies_base_rules(project, minimal_payload, run_action):
    assert run_action("pull_request", minimal_payload).outputs["decision"] == "ship"
    project.write_policy({"metric": "exact_match", "min": 0.1})
    minimal_payload["pull_request"]["head"]["sha"] = project.commit_all()
    for event_name in ("pull_request", None):
        job = run_action(event_name, minimal_payload)
        assert (job.exit_code, job.outputs["decision"]) == (3, "review")
        assert "alters its own rules" in job.summary
        assert "]()" not in job.summary


@pytest.mark.slow
@pytest.mark.parametrize("event_name", ["push", None])
def test_missing_payload_applies_absolute_gates(project, minimal_payload, run_action, event_name):
    project.write_app(wrong=range(5))
    project.commit_all()
    job = run_action(event_name, INPUT_CONFIG="raghelm.yaml")
    assert (job.exit_code, job.outputs["decision"]) == (1, "block")
    assert ("no GitHub event" in job.output) == (event_name is None)


@pytest.mark.parametrize("payload", [None, [], {"pull_request": None}, {"pull_request": {"head": {}}}])
def test_pull_request_with_unknown_base_is_an_error(minimal_payload, run_action, payload):
    job = run_action("pull_request", payload)
    assert (job.exit_code, job.outputs["decision"]) == (2, "error")
    assert "event file" in job.summary


def test_pull_request_of_unknown_origin_is_treated_as_fork(minimal_payload, run_action):
    assert "a fork's code is not run" in run_action("pull_request_target", minimal_payload).summary


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_api_failure_does_not_change_verdict_that_needs_no_api(
    minimal_payload, run_action, start_server, monkeypatch, fault
):
    sleep_durations = []
    monkeypatch.setattr(time, "sleep", sleep_durations.append)
    api = start_server(lambda request: FAULTS[fault])
    minimal_payload["pull_request"] |= {"number": 1}
    minimal_payload["pull_request"]["base"]["ref"] = "main"
    job = run_action(
        "pull_request", minimal_payload, GITHUB_API_URL=api.url, GITHUB_REPOSITORY="o/r", INPUT_TOKEN="ghs_x"
    )
    assert (job.exit_code, job.outputs["decision"]) == (0, "ship")
    assert "raghelm: ship" in job.summary
    # During an outage only the first request backs off and retries.
    assert len([duration for duration in sleep_durations if duration >= 1]) <= 2


def test_unwritable_output_file_does_not_change_verdict(project, minimal_payload, run_action):
    job = run_action("pull_request", minimal_payload, GITHUB_OUTPUT=str(project.path / "absent" / "output"))
    assert job.exit_code == 0
    assert "Could not write to GITHUB_OUTPUT" in job.output
    assert "raghelm: ship" in job.summary
