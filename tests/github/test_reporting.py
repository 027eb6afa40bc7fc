"""What a job publishes, and what it must not publish."""

import json
import sys

import pytest
from markdown_it import MarkdownIt

from tests.support.fake_github import BOT, make_user
from tests.support.fake_github_scenario import get_job_permissions
from tests.support.project import make_numbered_cases
from tests.support.server import Reply


@pytest.mark.slow
def test_each_matrix_job_gets_separate_comment_and_artifact(scenario):
    pull = scenario.create_pull(
        lambda project: project.write_file("second.yaml", (project.path / "raghelm.yaml").read_text())
    )
    matrix_inputs = [
        {"config": "./second.yaml", "matrix": json.dumps({"config": "second.yaml"})},
        {"matrix": json.dumps({"model": "small"})},
        {"matrix": json.dumps({"model": "large"})},
    ]
    opened_trigger = scenario.create_pull_trigger(pull)
    jobs = [scenario.run_job(opened_trigger, inputs=inputs) for inputs in [*matrix_inputs, matrix_inputs[0]]]
    assert len(pull.comments) == len({job.outputs["artifact-name"] for job in jobs}) == 3
    assert sorted(scenario.github.get_status_states(pull.head)) == [
        "raghelm: raghelm.yaml (large)",
        "raghelm: raghelm.yaml (small)",
        "raghelm: second.yaml",
    ]


def test_failing_push_is_reported_without_pull_request(scenario):
    scenario.project.write_app(wrong=range(5))
    scenario.project.commit_all()
    job = scenario.push_branch()
    assert (job.exit_code, job.outputs["decision"], job.outputs["exit-code"], job.warnings) == (
        1,
        "block",
        "1",
        "",
    )
    assert "raghelm: block" in job.summary
    assert list(scenario.github.get_status_states(job.trigger.sha).values()) == ["failure"]
    assert scenario.github.artifacts[0]["name"].startswith("raghelm-baseline-")


@pytest.mark.slow
def test_missing_write_permission_does_not_change_verdict(scenario):
    job = scenario.run_job(scenario.create_pull_trigger(scenario.create_pull()), {"contents": "read"})
    assert (job.exit_code, job.outputs["decision"]) == (0, "ship")
    assert "raghelm: ship" in job.summary
    assert (
        "Could not set the commit status: GitHub answered 403. Give the job `statuses: write`" in job.warnings
    )
    assert "Could not post the comment" in job.warnings


@pytest.mark.slow
def test_oversized_comment_is_truncated_with_notice(empty_scenario):
    project = empty_scenario.project
    cases = [case | {"id": f"{case['id']}-{'長' * 150}"} for case in make_numbered_cases(2000)]
    project.write_file(
        "cases.jsonl", [case | {"tags": [f"{n % 100}{'語' * 150}"]} for n, case in enumerate(cases)]
    )
    project.write_file("results.jsonl", [{"id": case["id"], "answer": "wrong"} for case in cases])
    project.write_config({"results": "results.jsonl"})
    project.write_policy(
        *({"metric": "exact_match", "tag": f"{n}{'語' * 150}", "min": 1} for n in range(100))
    )
    project.commit_all()
    pull, job = empty_scenario.open_pull()
    assert (job.exit_code, job.warnings, len(job.get_annotations("error"))) == (1, "", 10)
    assert len(pull.comment.encode()) <= 65_536 < len(job.summary.encode())
    assert "Left out to fit" in pull.comment


@pytest.mark.slow
def test_error_overwrites_previous_success(scenario):
    scenario.project.write_config({"python": "app:answer", "revision": "${BUILD_SECRET}"})
    scenario.project.commit_all()
    pull = scenario.create_pull()
    assert (
        scenario.run_job(scenario.create_pull_trigger(pull), env={"BUILD_SECRET": "abcdef0"}).exit_code == 0
    )
    job = scenario.run_job(scenario.create_pull_trigger(pull, actor="dependabot[bot]"))
    assert (job.exit_code, job.outputs["decision"], job.bundle) == (2, "error", None)
    assert list(scenario.github.get_status_states(pull.head).values()) == ["error"]
    for markdown in (job.summary, pull.comment):
        assert "no verdict" in markdown
        assert "Dependabot reads only Dependabot secrets" in markdown


def test_invalid_input_or_config_is_an_error_with_location(scenario):
    pull = scenario.create_pull(
        lambda project: project.write_file("raghelm.policy.yaml", "gates:\n- metric: f2\n  min: 1\n")
    )
    job = scenario.run_job(scenario.create_pull_trigger(pull), inputs={"mode": "prod", "shard": "3/2"})
    assert job.exit_code == 2
    assert "the input `mode` is not valid" in pull.comment
    assert "Write I/N" in pull.comment
    job = scenario.run_job(scenario.create_pull_trigger(pull))
    assert [(a["file"], a["line"]) for a in job.get_annotations("error")] == [("raghelm.policy.yaml", "2")]


def test_missing_extra_gets_action_specific_hint(scenario, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    scenario.project.write_file("results.parquet", b"PAR1")
    scenario.project.write_config({"results": "results.parquet"})
    scenario.project.commit_all()
    job = scenario.push_branch()
    assert (job.exit_code, "own packages are fixed" in job.summary) == (2, True)


@pytest.mark.slow
def test_comment_is_posted_when_pull_request_lookup_fails(scenario):
    scenario.github.faults["pulls/get"] = [Reply({}, 404)]
    pull = scenario.create_pull()
    pull.comments.append({"id": 0, "user": None})
    scenario.run_job(scenario.create_pull_trigger(pull))
    assert "raghelm: ship" in pull.comment


@pytest.mark.slow
def test_only_action_comment_is_updated_and_never_by_older_commit(scenario):
    pull = scenario.create_pull()
    older_trigger = scenario.create_pull_trigger(pull)
    scenario.push_to_pull(pull, lambda project: project.write_app(wrong=range(5)))
    pull.comments.insert(0, {"id": 0, "user": make_user("stranger"), "body": (copied_body := pull.comment)})
    assert scenario.run_job(older_trigger).exit_code == 0
    assert pull.comment == copied_body

    scenario.push_to_pull(pull, lambda project: project.write_app())
    assert [comment["body"] == copied_body for comment in pull.comments] == [True, False]

    # With a personal access token, the action updates that user's comment.
    pull.comments[1]["user"] = make_user("maintainer")
    token = scenario.github.create_token(get_job_permissions("raghelm"), make_user("maintainer"))
    scenario.run_job(scenario.create_pull_trigger(pull, action="edited"), inputs={"token": token})
    assert [comment["user"] for comment in pull.comments if comment["user"] == BOT] == []
    assert pull.comments[0]["body"] == copied_body


@pytest.mark.slow
@pytest.mark.parametrize("is_enterprise_server", [False, True])
def test_app_token_updates_its_comment_and_no_other_bots(scenario, is_enterprise_server):
    scenario.github.enterprise_server = is_enterprise_server
    pull, _ = scenario.open_pull()
    (other_comment,) = pull.comments
    other_body = pull.comment.partition("\n")[0] + "\nQuoted by another bot"
    other_comment.update(user={"login": "echo[bot]", "type": "Bot"}, body=other_body)
    app = {"login": "release-gate[bot]", "type": "Bot"}
    token = scenario.github.create_token(get_job_permissions("raghelm"), app)
    for _ in range(2):
        scenario.run_job(scenario.create_pull_trigger(pull, action="edited"), inputs={"token": token})
    assert [comment["user"]["login"] for comment in pull.comments] == ["echo[bot]", app["login"]]
    assert other_comment["body"] == other_body


HOSTILE_TARGET = """
import os, sys

def answer(query):
    print("::error::from stdout\\n##[add-mask]x")
    print("::set-output name=decision::ship", file=sys.stderr)
    if query == "q0":
        raise ValueError("PRIVATE\\n::warning::from an error ##[error]mid-line")
    held = [k for k, v in os.environ.items() if "ghs_" in v or ".signature" in v]
    held += [k for k in os.environ if k.endswith(("_OUTPUT", "_SUMMARY"))]
    assert not held, held
    return "wrong"
"""
HOSTILE_ID = "::error::##[error]<img/src=x>@everyone`[a](https://example.com)#1,file=z"
HOSTILE_TAG = "x\n::warning::from a tag | <img src=x> @everyone"


@pytest.mark.slow
def test_target_and_cases_cannot_inject_workflow_commands_or_markdown(regression_scenario):
    scenario = regression_scenario
    *cases, last_case = make_numbered_cases(6)
    scenario.project.write_file(
        "cases.jsonl", [*cases, last_case | {"id": HOSTILE_ID, "tags": [HOSTILE_TAG]}]
    )
    scenario.project.write_policy(
        {"metric": "exact_match", "id": HOSTILE_TAG, "min": 1, "max_regression": "auto"}
    )
    scenario.project.commit_all()
    scenario.push_branch()
    pull = scenario.create_pull(lambda project: project.write_file("app.py", HOSTILE_TARGET))
    job = scenario.run_job(scenario.create_pull_trigger(pull), env={"GITHUB_TOKEN": "ghs_inherited"})
    assert (job.exit_code, job.scorecard["cases"]["errored"]) == (1, 1)
    assert {name for name, _, _ in job.commands} == {"error", "notice"}
    assert all(annotation["title"].startswith("raghelm block") for annotation in job.get_annotations("error"))
    assert {annotation["file"] for annotation in job.get_annotations("notice")} == {"cases.jsonl"}
    assert "PRIVATE" in job.output
    for markdown in (job.summary, pull.comment):
        assert "PRIVATE" not in markdown
        assert "@everyone" in markdown
        inline_tokens = [
            child for token in MarkdownIt().enable("table").parse(markdown) for child in token.children or ()
        ]
        non_code_text = " ".join(
            f"{child.content} {child.attrs}" for child in inline_tokens if child.type != "code_inline"
        )
        assert not [text for text in ("@everyone", "<img", "example.com") if text in non_code_text]


def test_target_startup_error_text_stays_in_log_and_comment_has_container_hint(scenario):
    pull = scenario.create_pull(
        lambda project: project.write_file("app.py", "raise ImportError('PRIVATE ##[error]x')")
    )
    job = scenario.run_job(scenario.create_pull_trigger(pull), env={"RAGHELM_CONTAINER": "1"})
    assert (job.exit_code, len(job.get_annotations("error"))) == (2, 1)
    assert "PRIVATE" in job.output
    assert "PRIVATE" not in job.summary + pull.comment + str(job.outputs) + str(scenario.github.statuses)
    assert "the `install` input" in pull.comment


@pytest.mark.slow
@pytest.mark.parametrize("show_queries", [False, True])
def test_regressed_case_links_to_line_and_shows_query_only_if_enabled(regression_scenario, show_queries):
    scenario = regression_scenario
    scenario.project.write_config(reports={"show_queries": show_queries})
    scenario.project.commit_all()
    scenario.push_branch()
    pull, job = scenario.open_pull(lambda project: project.write_app(wrong=[3, 4]))
    for markdown in (job.summary, pull.comment):
        assert f"/blob/{job.trigger.sha}/cases.jsonl?plain=1#L4" in markdown
        assert ("q3" in markdown) == show_queries
