"""Publishes a verdict or a failure as step outputs, a summary, annotations, a commit status and a comment.

A failure to publish never changes the exit code.
"""

import re
from collections.abc import Sequence

from raghelm_action.contracts.errors import RaghelmError
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.files.source import SourceFile
from raghelm_action.files.yaml_document import Location, read_yaml
from raghelm_action.gate.assessment import FAILING_STATUSES
from raghelm_action.github import runner
from raghelm_action.github.pulls import StatusState, refresh_pull, set_status, upsert_comment
from raghelm_action.github.runner import MAX_ANNOTATIONS, write_annotation
from raghelm_action.metrics.formatting import format_metric_value
from raghelm_action.reports.escaping import escape_markdown, sanitize_line
from raghelm_action.reports.markdown import MAX_COMMENT_BYTES, CaseSources, render_markdown
from raghelm_action.reports.text import render_text
from raghelm_action.workflows.action.artifact_upload import upload_evidence
from raghelm_action.workflows.action.previous_failures import format_status_prefix
from raghelm_action.workflows.action.step import Step, log_message, warn_on_failure
from raghelm_action.workflows.case_sources import load_case_sources
from raghelm_action.workflows.failures import format_error, sanitize_for_terminal

# Reserved for the comment's marker.
_RESERVED_BYTES = 400
_MAX_LINES = 12
_MAX_LINE_LENGTH = 600
_ANNOTATED_POLICY_KEYS = ("max_error_rate", "min_cases")


def report_verdict(
    step: Step, bundle: Bundle, advice: Sequence[str], sources: CaseSources | None = None
) -> None:
    scorecard = bundle.scorecard
    log_message("\n".join([render_text(bundle.manifest, scorecard), *advice]))
    _set_result_outputs(scorecard.decision, scorecard.reason, bundle.exit_code)
    _set_bundle_outputs(step, bundle)
    with warn_on_failure("write the summary"):
        markdown = render_verdict(
            bundle, advice, step.name, step.event.get_run_url(), runner.MAX_SUMMARY_BYTES, sources
        )
        runner.write_summary(markdown)
        annotate_verdict(bundle)


def publish_verdict(step: Step, bundle: Bundle, advice: Sequence[str]) -> None:
    event, sources = step.event, None
    with warn_on_failure("link the cases to their lines"):
        sources = load_case_sources(
            bundle, step.config_path, f"{event.server_url}/{event.repository}" if event.repository else None
        )
    report_verdict(step, bundle, advice, sources)
    upload_evidence(step, bundle)
    state: StatusState = "success" if bundle.scorecard.decision == "ship" else "failure"
    post_status(step, state, f"{format_status_prefix(bundle)}: {bundle.scorecard.reason}")
    if event.pull:
        _post_comment(
            step, render_verdict(bundle, advice, step.name, event.get_run_url(), MAX_COMMENT_BYTES, sources)
        )


def publish_shard(step: Step, bundle: Bundle | None) -> None:
    """Publish the result of a shard, which has no decision and leaves the commit status pending."""
    shard_state = "This shard is done" if bundle else "This commit already has evidence"
    text = f"{shard_state}. The verdict comes from the step with `task: merge`."
    runner.write_annotation("notice", text)
    runner.write_summary(f"{text}\n")
    if bundle:
        _set_bundle_outputs(step, bundle)
        upload_evidence(step, bundle)


def report_failure(failure: RaghelmError) -> int:
    log_message(format_error(failure))
    annotate_failure(failure)
    _set_result_outputs("error", str(failure), failure.exit_code)
    runner.write_summary(render_failure(failure))
    return failure.exit_code


def publish_failure(step: Step, failure: RaghelmError) -> None:
    post_status(step, "error", f"no verdict: {failure}")
    if not step.inputs.shard:
        _post_comment(step, render_failure(failure, step.name, step.event.get_run_url()))


def post_status(step: Step, state: StatusState, description: str) -> None:
    event = step.event
    if not step.inputs.status or event.is_after_merge:
        return
    with warn_on_failure("set the commit status"):
        text = sanitize_line(sanitize_for_terminal(description))
        set_status(step.client, step.commit, step.get_status_context(), state, text, event.get_run_url())


def _post_comment(step: Step, markdown: str) -> None:
    pull = step.event.pull
    if pull is None or not step.inputs.comment or step.event.is_after_merge:
        return
    with warn_on_failure("post the comment"):
        # A slow run of an older commit must not overwrite the verdict of a newer commit.
        if refresh_pull(step.client, pull).head_sha == pull.head_sha:
            upsert_comment(step.client, pull.number, step.slug, markdown)


def _set_result_outputs(decision: str, reason: str, exit_code: int) -> None:
    runner.set_outputs(
        {"decision": decision, "reason": sanitize_line(sanitize_for_terminal(reason)), "exit-code": exit_code}
    )


def _set_bundle_outputs(step: Step, bundle: Bundle) -> None:
    runner.set_outputs(
        {
            "bundle": step.to_relative_path(bundle.path),
            "manifest-sha256": bundle.manifest_sha256,
            "artifact-name": step.get_artifact_name(),
        }
    )


def render_verdict(
    bundle: Bundle,
    advice: Sequence[str],
    name: str,
    run_url: str,
    max_bytes: int,
    sources: CaseSources | None = None,
) -> str:
    suffix = _format_paragraphs(advice[-_MAX_LINES:]) + _format_footer(name, run_url)
    available_bytes = max_bytes - len(suffix.encode()) - _RESERVED_BYTES
    report = render_markdown(bundle.manifest, bundle.scorecard, max_bytes=available_bytes, sources=sources)
    return f"{report}\n{suffix}"


def render_failure(failure: RaghelmError, name: str = "", run_url: str = "") -> str:
    """Render `failure` as Markdown. Its `detail` is omitted, because it may contain user text."""
    lines = [line.removeprefix("  - ") for line in str(failure).splitlines()[:_MAX_LINES]]
    lines += [failure.remedy, *(["The job's log has the error's own message."] if failure.detail else [])]
    return f"## ❌ raghelm: no verdict\n\n{_format_paragraphs(lines)}{_format_footer(name, run_url)}"


def _format_paragraphs(lines: Sequence[str]) -> str:
    return "".join(f"{_sanitize_line(line)}\n\n" for line in lines)


def _format_footer(name: str, run_url: str) -> str:
    return f"<sub>{_sanitize_line(name)} · [log and evidence]({run_url})</sub>\n" if run_url else ""


def _sanitize_line(text: str) -> str:
    return escape_markdown(sanitize_line(sanitize_for_terminal(text)[:_MAX_LINE_LENGTH]))


def annotate_verdict(bundle: Bundle) -> None:
    failing_checks = [check for check in bundle.scorecard.checks if check.status in FAILING_STATUSES]
    if not failing_checks:
        return
    document = read_yaml(SourceFile.from_path(bundle.path / layout.POLICY))
    locations: dict[str, Location] = {name: (name,) for name in _ANNOTATED_POLICY_KEYS}
    locations |= {gate.name: ("gates", index) for index, gate in enumerate(bundle.evidence.policy.gates)}
    for check in sorted(failing_checks, key=lambda check: check.status != "block")[:MAX_ANNOTATIONS]:
        location = locations.get(check.id)
        write_annotation(
            "error",
            sanitize_for_terminal(check.reason),
            title=sanitize_for_terminal(f"raghelm {check.status}: {check.id}"),
            file=bundle.manifest.eval.policy_path if location else None,
            line=document.get_line_number(location) if location else None,
        )
    _annotate_cases(bundle)


def _annotate_cases(bundle: Bundle) -> None:
    """Annotate the regressed cases as notices, which keeps the step's ten warnings for
    publishing failures.
    """
    for case in bundle.scorecard.diagnosis.worse.cases[:MAX_ANNOTATIONS]:
        baseline_text, current_text = (
            "no score" if value is None else format_metric_value(case.metric, value)
            for value in (case.baseline, case.value)
        )
        message = sanitize_for_terminal(
            f"{case.metric} went from {baseline_text} to {current_text}. {case.reason}".strip()
        )
        write_annotation(
            "notice",
            message,
            title=sanitize_for_terminal(f"{case.case_id} regressed"),
            file=case.file,
            line=case.line,
        )


def annotate_failure(failure: RaghelmError) -> None:
    location_match = re.fullmatch(r"(.+):(\d+)", failure.where)
    message = sanitize_for_terminal(f"{failure}\n{failure.remedy}")
    write_annotation(
        "error",
        message,
        file=location_match[1] if location_match else None,
        line=int(location_match[2]) if location_match else None,
    )
