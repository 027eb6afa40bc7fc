"""The `comment` task, under workflow_run: posts the comment that a fork's run has no permission to post.

This task has a write token and the artifact is untrusted. So it runs no code from the fork, looks up the pull
request through the API, renders the comment itself, and sets no commit status.
"""

import re

from raghelm_action.contracts.errors import EvidenceError, InputError, RaghelmError
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.github import artifacts
from raghelm_action.github.artifacts import WorkflowArtifact
from raghelm_action.github.pulls import find_pull_for_run, upsert_comment
from raghelm_action.github.runs import Run
from raghelm_action.reports.markdown import MAX_COMMENT_BYTES
from raghelm_action.workflows.action.previous_runs import rerun_outdated_runs
from raghelm_action.workflows.action.publish import render_failure, render_verdict
from raghelm_action.workflows.action.step import Step, log_message, warn_on_failure

_MAX_COMMENTS = 10
_FOOTER = "As reported by the fork's own run"


def run_comment_task(step: Step) -> int:
    raw_run = step.event.payload.get("workflow_run")
    if not raw_run:
        raise InputError("`task: comment` needs the workflow_run event", "Run it in a separate workflow.")
    run = Run.from_json(raw_run)
    pull = (
        find_pull_for_run(step.client, run) if run.event in ("pull_request", "pull_request_review") else None
    )
    if pull is None or not pull.is_fork:
        log_message("That run is not of the head of a fork's open pull request, so there is nothing to post.")
        return 0
    pattern = re.compile(rf"raghelm-pr-([A-Za-z0-9]+(?:-[A-Za-z0-9]+){{1,31}})-{pull.head_sha}")
    run_artifacts = artifacts.get_run_artifacts(step.client, run.id).items()
    artifacts_by_slug = {
        match[1]: artifact for name, artifact in run_artifacts if (match := pattern.fullmatch(name))
    }
    for slug in list(artifacts_by_slug)[:_MAX_COMMENTS] or [step.slug]:
        with warn_on_failure("post the comment"):
            upsert_comment(
                step.client, pull.number, slug, _render_comment(step, run, artifacts_by_slug.get(slug))
            )
    if raw_run.get("run_attempt", 1) == 1 and run.conclusion in ("success", "failure"):
        with warn_on_failure("re-run this commit's outdated runs"):
            rerun_outdated_runs(step, run, run.conclusion == "success")
    return 0


def _render_comment(step: Step, run: Run, artifact: WorkflowArtifact | None) -> str:
    url = step.event.get_run_url(run.id)
    try:
        if artifact is None:
            raise InputError("the run uploaded no evidence", "Its log says why. A fork gets no secrets.")
        bundle = open_bundle(artifacts.fetch_artifact(step.client, artifact, step.temp_directory))
        if bundle.manifest.source_control.head_sha != run.head_sha:
            raise InputError("the evidence is of another commit", "Run the gate again.")
    except EvidenceError as error:
        log_message(str(error))
        return render_failure(InputError("the evidence fails verification", error.remedy), _FOOTER, url)
    except RaghelmError as error:
        return render_failure(error, _FOOTER, url)
    advice = ["Someone with write access must approve this commit."] * (bundle.scorecard.decision == "review")
    return render_verdict(bundle, advice, _FOOTER, url, MAX_COMMENT_BYTES)
