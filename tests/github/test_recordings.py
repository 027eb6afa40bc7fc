"""Recordings travel between jobs as encrypted artifacts."""

import io
import zipfile

import pytest

from tests.support.replay import NoisyModel, ReplayHarness, get_live_reasons, get_unchanged_count

pytestmark = pytest.mark.slow

KEY = "k" * 32


@pytest.fixture
def harness(empty_scenario, start_server, skip_key_stretching):
    harness = ReplayHarness(empty_scenario.project, start_server, model=NoisyModel(4))
    harness.write_app(
        "assert 'RAGHELM_ENCRYPTION_KEY' not in os.environ\ntext = complete(query + ' Confidential.')",
        "import os",
    )
    empty_scenario.project.commit_all()
    return harness


def set_key(scenario, key):
    scenario.workflow = lambda trigger: scenario.run_job(trigger, env={"RAGHELM_ENCRYPTION_KEY": key})


def list_recordings(scenario):
    return [artifact for artifact in scenario.github.artifacts if "-recording-" in artifact["name"]]


def test_recording_is_encrypted_and_replayed_except_on_a_schedule(empty_scenario, harness):
    scenario = empty_scenario
    set_key(scenario, KEY)
    assert scenario.push_branch().exit_code == 0
    (recording,) = list_recordings(scenario)
    with zipfile.ZipFile(io.BytesIO(scenario.github.blobs[recording["id"]])) as archive:
        (content,) = map(archive.read, archive.namelist())
    assert content.startswith(b"age-encryption.org/v1\n")

    harness.pop_call_count()
    pull, job = scenario.open_pull()
    assert (job.exit_code, harness.pop_call_count(), len(list_recordings(scenario))) == (0, 1, 1)
    assert "10 of 10 cases unchanged" in job.summary
    push = scenario.merge_pull(pull)
    assert (push.exit_code, get_unchanged_count(push), harness.pop_call_count()) == (0, 10, 1)

    harness.provider.model = lambda body: "wrong"
    scheduled = scenario.run_workflow(scenario.create_push_trigger(example="schedule"))
    assert (scheduled.exit_code != 0, set(get_live_reasons(scheduled))) == (True, {"scheduled"})
    # A change that alters no request is not blamed for the drift, and does not turn the branch green.
    pull, job = scenario.open_pull()
    assert (job.exit_code, get_unchanged_count(job)) == (0, 10)
    assert scenario.merge_pull(pull).exit_code != 0


def test_unusable_recording_means_live_calls(empty_scenario, harness):
    scenario = empty_scenario
    set_key(scenario, KEY)
    scenario.push_branch()
    harness.provider.model = lambda body: "wrong"

    def open_live_pull(expected_reason):
        job = scenario.open_pull()[1]
        assert (job.exit_code, set(get_live_reasons(job))) == (1, {expected_reason})
        return job

    set_key(scenario, None)
    assert "To keep one and save calls, set the secret" in open_live_pull("no_key").summary
    set_key(scenario, "x" * 32)
    open_live_pull("unreadable")
    set_key(scenario, KEY)
    list_recordings(scenario)[0]["workflow_run"] |= {"head_repository_id": 2000}
    open_live_pull("no_recording")


def test_nothing_is_uploaded_without_a_key(empty_scenario, harness):
    assert (empty_scenario.push_branch().exit_code, list_recordings(empty_scenario)) == (0, [])
