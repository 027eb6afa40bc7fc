"""From a blocked pull request to its answers: the encrypted upload, `raghelm fetch` and `show_answers`."""

import csv
import io
import os
import zipfile

import pytest

from raghelm_action.contracts.errors import InputError
from raghelm_action.github.login import parse_repository, read_token
from tests.support.fake_github import REPOSITORY, make_user, zip_directory
from tests.support.project import Project, make_numbered_cases

KEY = "k" * 32
KEY_ENV = {"RAGHELM_ENCRYPTION_KEY": KEY}
APP = """
def answer(query):
    number = int(query[1:])
    text = {wrong_answer!r} if number in {wrong_numbers} else f"right-answer-{{number}}"
    return {{"answer": text, "retrieved": [{{"id": f"d{{number}}", "text": "private-passage"}}]}}
"""
ALL_TEXT = (b"right-answer", b"wrong-answer", b"private-passage")


def write_app(project, wrong_numbers=(1, 2, 3), wrong_answer="wrong-answer"):
    project.write_file("app.py", APP.format(wrong_numbers=list(wrong_numbers), wrong_answer=wrong_answer))


def write_cases(project, count=10):
    cases = make_numbered_cases(count)
    rows = [case | {"expected_answer": f"right-answer-{number}"} for number, case in enumerate(cases)]
    project.write_file("cases.jsonl", rows)


@pytest.fixture
def scenario(regression_scenario, skip_key_stretching):
    """A repository whose workflow has the key. It has no baseline yet."""
    scenario = regression_scenario
    write_app(scenario.project, ())
    write_cases(scenario.project)
    scenario.project.commit_all()
    scenario.workflow = lambda trigger: scenario.run_job(trigger, env=KEY_ENV)
    return scenario


class Clone(Project):
    """A developer's clone of `main`, which has never run raghelm."""

    def __init__(self, scenario):
        super().__init__(scenario.directory / "clone")
        self.run_git("clone", "-q", scenario.project.path, ".")
        self.run_git("remote", "set-url", "origin", f"{scenario.github.server.url}/{REPOSITORY}.git")
        token = scenario.github.create_token(
            {"actions": "read", "pull-requests": "read"}, make_user("author")
        )
        self.env = KEY_ENV | {"GH_TOKEN": token, "GITHUB_API_URL": scenario.github.api_url}

    def fetch(self, *options, **env):
        return self.run_cli("fetch", *options, env=self.env | env)

    def sample_answers(self, *options):
        result = self.run_cli("sample", "--metric", "correctness", *options)
        assert result.exit_code == 0, result.output
        path = self.path / "labels.csv"
        rows = list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))
        path.unlink()
        return {row["id"]: row["answer"] for row in rows}


def list_text_artifacts(scenario):
    return [artifact for artifact in scenario.github.artifacts if "-text-" in artifact["name"]]


def get_baseline_path(fetch_result):
    return fetch_result.stdout.partition("Baseline: ")[2].split()[0]


def assert_shows_both_answers(result):
    assert (result.exit_code, "missing" in result.stderr) == (0, False), result.output
    answer_line = next(line for line in result.stdout.splitlines() if line.split()[:1] == ["Answer"])
    assert answer_line.split() == ["Answer", "right-answer-1", "wrong-answer"]


@pytest.mark.slow
def test_command_in_blocked_report_shows_answers_and_no_upload_has_clear_text(scenario):
    baseline_job = scenario.push_branch()
    pull, job = scenario.open_pull(write_app)
    command = f"raghelm fetch --run {job.trigger.workflow_run['id']}"
    assert (job.exit_code, "raghelm fetch" in baseline_job.summary) == (1, False)
    assert all(command in text for text in (pull.comment, job.summary, job.output))
    published = [pull.comment.encode(), job.summary.encode(), job.output.encode()]
    for blob in scenario.github.blobs.values():
        with zipfile.ZipFile(io.BytesIO(blob)) as archive:
            published += map(archive.read, archive.namelist())
    assert not any(text in content for text in ALL_TEXT for content in published)

    clone = Clone(scenario)
    assert_shows_both_answers(result := clone.fetch(*command.split()[2:]))

    assert_shows_both_answers(clone.run_cli("explain"))
    assert clone.run_git("status", "--porcelain") == ""
    assert clone.run_cli("view", "--out", "page.html").stderr == ""
    baseline_path = get_baseline_path(result)
    for bundle, expected_answer in (("latest", "wrong-answer"), (baseline_path, "right-answer-1")):
        assert expected_answer in clone.run_cli("explain", bundle, "c1").stdout
        assert "faults that apply" in clone.run_cli("audit", bundle).stdout
        assert clone.sample_answers(bundle)["c1"] == expected_answer
    assert clone.sample_answers("--failures") == dict.fromkeys(("c1", "c2", "c3"), "wrong-answer")


@pytest.mark.slow
def test_fetched_run_is_latest_until_next_run_and_is_never_a_baseline_or_resumed(scenario):
    scenario.push_branch()
    pull, _ = scenario.open_pull(write_app)
    clone = Clone(scenario)
    clone.run_suite("--limit", 1)
    for _ in range(2):
        assert_shows_both_answers(clone.fetch("--pr", pull.number))
    assert clone.run_cli("report").stdout.startswith("BLOCK")

    assert len({trace["case_id"] for trace in clone.run_suite("--failed").traces}) == 3
    assert len(clone.sample_answers()) == 10
    result = clone.run_suite("--base", "main", "--resume")
    assert (result.manifest["baseline"], "no unfinished run" in result.stderr) == (None, True)
    assert "wrong-answer" not in clone.run_cli("explain", "c1").stdout

    clone.run_cli("prune", "--days", 0)
    assert list(clone.path.glob(".raghelm/**/fetched/*")) == []


@pytest.mark.slow
def test_text_of_shards_is_found_after_merge_and_later_run_without_calls(scenario):
    def run_sharded_workflow(trigger):
        for index in (1, 2):
            scenario.run_job(trigger, job="shard", inputs={"shard": f"{index}/2"}, env=KEY_ENV)
        return scenario.run_job(trigger, inputs={"task": "merge"})

    scenario.workflow = run_sharded_workflow
    scenario.push_branch()
    pull, _ = scenario.open_pull(write_app)
    label_job = scenario.label_pull(pull, "author", name="bug")
    assert len(list_text_artifacts(scenario)) == 4
    assert f"fetch --run {label_job.trigger.workflow_run['id']}" in pull.comment

    clone = Clone(scenario)
    assert_shows_both_answers(result := clone.fetch("--pr", pull.number))
    assert label_job.manifest["run_id"] in result.stdout
    assert len(clone.sample_answers()) == 10


@pytest.mark.slow
def test_reused_answers_come_from_baseline(scenario):
    scenario.project.write_config({"python": "app:answer", "paths": ["app.py"]})
    scenario.project.commit_all()
    scenario.push_branch()
    clone = Clone(scenario)
    for case_count in (10, 11):
        pull, job = scenario.open_pull(lambda project, count=case_count: write_cases(project, count))
        assert (job.manifest["eval"]["reused_from"] is not None, job.warnings) == (True, "")
        assert "missing" not in clone.fetch("--pr", pull.number).stderr
        assert clone.sample_answers() == {f"c{n}": f"right-answer-{n}" for n in range(case_count)}


@pytest.mark.slow
def test_baseline_measured_on_demand_is_fetched_with_the_run(scenario):
    scenario.project.write_config({"python": "app:answer", "concurrency": 1, "setup": "true"})
    scenario.project.commit_all()
    pull, _ = scenario.open_pull(write_app)
    clone = Clone(scenario)
    assert_shows_both_answers(result := clone.fetch("--pr", pull.number))
    assert clone.sample_answers(get_baseline_path(result))["c1"] == "right-answer-1"


@pytest.mark.slow
def test_runner_action_leaves_only_encrypted_file_for_upload_step(regression_scenario):
    scenario = regression_scenario
    trigger = scenario.create_push_trigger()
    job = scenario.run_job(trigger, env=KEY_ENV | {"ACTIONS_RESULTS_URL": ""})
    (path,) = (job.workspace / job.outputs["upload-text"]).iterdir()
    assert path.read_bytes().startswith(b"age-encryption.org/v1\n-> scrypt")
    for kind in ("evidence", "text"):
        content = zip_directory(job.workspace / job.outputs[f"upload-{kind}"])
        scenario.github.add_artifact(trigger.workflow_run, job.outputs[f"upload-{kind}-name"], content)

    clone = Clone(scenario)
    assert clone.fetch("--run", trigger.workflow_run["id"]).exit_code == 0
    assert "a4" in clone.run_cli("explain", "c4").stdout.split()


@pytest.mark.slow
def test_each_failure_names_its_cause_and_saves_nothing(scenario):
    scenario.push_branch()
    pull, job = scenario.open_pull(write_app)
    other_pull, _ = scenario.open_pull(lambda project: write_app(project, wrong_answer="other"))
    clone = Clone(scenario)
    clone.write_file("other.yaml", "{}")

    def assert_fails(expected_text, *options, **env):
        result = clone.fetch(*(options or ("--pr", pull.number)), **env)
        assert (result.exit_code, expected_text in result.stderr) == (2, True), result.output
        assert [path.name for path in clone.path.glob(".raghelm/**/*.json*")] == []

    assert_fails("either --pr or --run", "--pr", 1, "--run", 1)
    assert_fails("another RAGHELM_ENCRYPTION_KEY", RAGHELM_ENCRYPTION_KEY="x" * 32)
    assert_fails("Export RAGHELM_ENCRYPTION_KEY", RAGHELM_ENCRYPTION_KEY="")
    assert_fails("gh auth login", GH_TOKEN="expired")
    assert_fails("needs read access", GH_TOKEN=scenario.github.create_token({}))
    assert_fails("pass --config raghelm.yaml", "--pr", pull.number, "--config", "other.yaml")
    other_text, text, _ = list_text_artifacts(scenario)
    scenario.github.blobs[text["id"]] = scenario.github.blobs[other_text["id"]]
    assert_fails(f"is not what run {job.manifest['run_id']} hashed")
    scenario.commit_to_pull(other_pull, write_cases)
    assert_fails("Wait for the gate", "--pr", other_pull.number)


@pytest.mark.slow
def test_missing_text_is_a_warning_and_key_may_be_in_env_file(scenario):
    scenario.run_job(scenario.create_push_trigger(), env={"RAGHELM_ENCRYPTION_KEY": "x" * 32})
    pull, _ = scenario.open_pull(write_app)
    clone = Clone(scenario)
    clone.write_file(".env", f"RAGHELM_ENCRYPTION_KEY={KEY}")
    result = clone.fetch("--pr", pull.number, RAGHELM_ENCRYPTION_KEY="")
    assert (result.exit_code, "wrong-answer" in result.stdout) == (0, True)
    assert "baseline's answers are missing: the artifact was encrypted with another" in result.stderr

    scenario.workflow = scenario.run_gate_job
    scenario.push_to_pull(pull)
    assert (len(list_text_artifacts(scenario)), "fetch" in pull.comment) == (2, False)
    assert "give this step the secret" in pull.comment
    result = clone.fetch("--pr", pull.number)
    assert (result.exit_code, "has expired or was not uploaded" in result.stderr) == (0, True)


@pytest.mark.slow
def test_each_gate_of_one_config_is_fetched(scenario):
    trigger = scenario.create_pull_trigger(pull := scenario.create_pull(write_app))
    jobs = [scenario.run_job(trigger, inputs={"name": name}, env=KEY_ENV) for name in ("eu", "us")]
    result = Clone(scenario).fetch("--pr", pull.number)
    assert all(job.manifest["run_id"] in result.stdout for job in jobs)
    assert "missing" not in result.stderr


@pytest.mark.slow
def test_answers_are_shown_only_in_summary_of_private_repository_once_merged(scenario):
    markup = "```\n@octocat ![](https://example.com/a.png) wrong-answer"

    def run_pull(change, is_private=True):
        trigger = scenario.create_pull_trigger(pull := scenario.create_pull(change))
        trigger.payload["repository"]["private"] = is_private
        job = scenario.run_workflow(trigger)
        assert "wrong-answer" not in pull.comment + job.output
        return pull, job

    def enable_setting(project):
        project.write_config(reports={"show_answers": True})

    scenario.push_branch()
    _, job = run_pull(lambda project: (enable_setting(project), write_app(project)))
    assert (job.get_check("base.changes")["status"], "wrong-answer" in job.summary) == ("review", False)

    enable_setting(scenario.project)
    scenario.project.commit_all()
    scenario.push_branch()
    _, job = run_pull(write_app, is_private=False)
    assert ("wrong-answer" in job.summary, "is not private" in job.warnings) == (False, True)

    pull, job = run_pull(lambda project: write_app(project, range(1, 8), markup))
    label_trigger = scenario.create_label_trigger(pull, "author", "bug")
    label_trigger.payload["repository"]["private"] = True
    # GitHub keeps the test merge until the head or the base moves.
    label_trigger.sha = job.trigger.sha
    for summary in (job.summary, scenario.run_workflow(label_trigger).summary):
        assert summary.count(f"This run\n``````\n{markup}\n``````") == 5
        assert "Baseline\n```\nright-answer-1\n```" in summary


@pytest.mark.parametrize(
    ("location", "expected_api_url"),
    [
        ("o/r.js", "https://api.github.com"),
        ("https://user:password@GitHub.com/o/r.js.git/", "https://api.github.com"),
        ("git@github.com:o/r.js.git", "https://api.github.com"),
        ("ssh://git@ssh.github.com:443/o/r.js", "https://api.github.com"),
        ("acme.ghe.com/o/r.js", "https://api.acme.ghe.com"),
        ("https://git.example:8443/o/r.js", "https://git.example:8443/api/v3"),
        ("ssh://git@git.example:2222/o/r.js", "https://git.example/api/v3"),
    ],
)
def test_remote_gives_repository_and_api(location, expected_api_url):
    repository = parse_repository(location)
    assert (repository.name, repository.api_url) == ("o/r.js", expected_api_url)


@pytest.mark.parametrize("location", ["", "/srv/git/r.git", "../o/r", "https://u:password@host/a/b/c"])
def test_other_remote_is_rejected_without_quoting_it(location):
    with pytest.raises(InputError) as error:
        parse_repository(location)
    assert "password" not in str(error.value)


def test_token_comes_from_environment_then_gh_and_is_for_one_host(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.path), prepend=os.pathsep)
    project.write_file("gh", '#!/bin/sh\ntest "$*" = "auth token --hostname github.com" && echo saved').chmod(
        0o755
    )
    assert read_token("github.com") == "saved"
    monkeypatch.setenv("GH_TOKEN", "exported")
    assert read_token("github.com") == "exported"
    with pytest.raises(InputError, match=r"no token for git\.example"):
        read_token("git.example")
