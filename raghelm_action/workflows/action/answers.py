"""Makes a run's answers readable: as an encrypted artifact for `raghelm fetch`, and in the job summary."""

import shlex
from functools import partial

from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.run_text import find_private_runs
from raghelm_action.github import runner
from raghelm_action.project.repository import Repository
from raghelm_action.transport.secrets import read_encryption_key, read_variable
from raghelm_action.workflows.action.artifact_upload import build_artifact_name, upload_encrypted_files
from raghelm_action.workflows.action.step import Step, log_message, log_warning, warn_on_failure
from raghelm_action.workflows.case_sources import is_report_setting_changed, list_committed_files
from raghelm_action.workflows.run_fetcher import RunFetcher, collect_text_files

_MAX_SHOWN_CASES = 5


def upload_text(step: Step, bundle: Bundle) -> None:
    """Upload the private text of the run that wrote `bundle`, if there is a key."""
    # Enterprise Server has no results service.
    if step.event.is_enterprise_server:
        return
    with warn_on_failure("upload the answers"):
        files = collect_text_files(bundle, find_private_runs(bundle, step.config_path))
        upload_encrypted_files(step, "text", build_artifact_name(step, "text"), files)


def list_fetch_advice(step: Step, bundle: Bundle) -> list[str]:
    """Return the line that says how to read the answers, if `bundle` lists cases and did not ship."""
    event, diagnosis = step.event, bundle.scorecard.diagnosis
    can_upload = event.run_id and not event.is_enterprise_server and not (event.pull and event.pull.is_fork)
    if can_upload and bundle.exit_code and (diagnosis.worse.cases or diagnosis.worst.cases):
        with warn_on_failure("read the encryption key"):
            # Only the shards' steps need the key.
            if step.inputs.task != "merge" and not read_encryption_key():
                return [
                    "To read the answers of later runs, give this step the secret `RAGHELM_ENCRYPTION_KEY`."
                ]
            config_path = step.to_relative_path(step.config_path)
            config_option = "" if config_path == "raghelm.yaml" else f" --config {shlex.quote(config_path)}"
            return [f"To read the answers: `raghelm fetch --run {event.run_id}{config_option}`"]
    return []


def write_answers_to_summary(step: Step, bundle: Bundle, *, has_local_text: bool) -> None:
    """Implement `reports.show_answers`. A comment never has answers, because GitHub sends it by email."""
    with warn_on_failure("show the answers"):
        if not step.config_path.is_file() or not step.project.config.reports.show_answers:
            return
        if (step.event.payload.get("repository") or {}).get("private") is not True:
            log_warning("`reports.show_answers` is ignored, because the repository is not private.")
            return
        diagnosis = bundle.scorecard.diagnosis
        notes = [*diagnosis.worse.cases, *diagnosis.worst.cases]
        committed_files = list_committed_files(bundle, Repository.discover(step.config_path.parent), notes)
        case_ids = list(dict.fromkeys(note.case_id for note in notes if note.file in committed_files))
        if case_ids and not is_report_setting_changed(bundle, "show_answers"):
            runner.write_summary(_render_cases(step, bundle, case_ids[:_MAX_SHOWN_CASES], has_local_text))


def _render_cases(step: Step, bundle: Bundle, case_ids: list[str], has_local_text: bool) -> str:
    from raghelm_action.reports.answers import render_answers
    from raghelm_action.workflows.explain import explain_cases

    read_key = partial(read_variable, "RAGHELM_ENCRYPTION_KEY")
    fetcher = RunFetcher(
        step.client, step.slug, step.config_path.parent, step.temp_directory, read_key, log_message
    )
    if not has_local_text:
        fetcher.fetch_text(bundle)
    fetcher.fetch_baseline(bundle)
    return render_answers(explain_cases(bundle, case_ids, step.config_path).cases)
