"""`raghelm waive`: adds a waiver to the policy file for each gate that a run failed."""

import codecs
from contextlib import suppress
from pathlib import Path

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.policy import Policy, Waiver
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.files.source import SourceFile
from raghelm_action.files.validation import validate_document
from raghelm_action.files.yaml_document import parse_yaml
from raghelm_action.files.yaml_editing import append_list_items
from raghelm_action.gate.waiver_proposals import propose_waivers
from raghelm_action.project.loading import Project, load_project, resolve_config_directory
from raghelm_action.reports.waivers import dump_waiver, format_waiver_lines

_MAX_OWNER_LENGTH = 200


def add_waivers(
    bundle_path: Path, config: Path, reason: str, owner: str | None
) -> tuple[SourceFile, list[Waiver]]:
    """Add a waiver for each failing gate of the bundle to the policy of `config`. Return the file and them.

    `owner` defaults to git's `user.name`.
    """
    config_directory, repository = resolve_config_directory(config)
    project, bundle = load_project(config_directory, config.name), open_bundle(bundle_path)
    if owner is None and repository:
        owner = repository.run_git("config --get user.name", required=False)
    reason, owner = " ".join(reason.split()), " ".join((owner or "").split())
    if not reason:
        raise InputError("--reason is empty", "Say why the drop is acceptable.")
    if not 0 < len(owner) <= _MAX_OWNER_LENGTH:
        message = f"the waiver needs an owner, of at most {_MAX_OWNER_LENGTH} characters"
        raise InputError(message, "Give --owner, or set git's user.name.")
    waivers = propose_waivers(bundle.manifest, bundle.scorecard, reason, owner)
    _validate_waivers(project, bundle, waivers)
    _write_waivers(project, waivers)
    return project.policy_document.file, waivers


def _validate_waivers(project: Project, bundle: Bundle, waivers: list[Waiver]) -> None:
    """Raise InputError unless there are `waivers`, and they are new and for gates that `project` has."""
    manifest, config_name = bundle.manifest, project.config_document.file.name
    if manifest.eval.config_path != config_name:
        message = f"run {manifest.run_id} is of {manifest.eval.config_path}, not of {config_name}"
        raise InputError(message, "Name its config with --config.")
    if not waivers:
        raise InputError(
            f"run {manifest.run_id} has no failing gate that a waiver can accept: {bundle.scorecard.reason}",
            "A waiver takes its value from a full run with no outage. It does not replace a baseline.",
        )
    run_series, current_series = (
        {gate.name: gate.series for gate in policy.gates}
        for policy in (bundle.evidence.policy, project.policy)
    )
    existing_hashes = {waiver.terms_hash for waiver in project.policy.waivers}
    for waiver in waivers:
        if run_series[waiver.gate] != current_series.get(waiver.gate):
            raise InputError(f"the gate {waiver.gate} has changed since run {manifest.run_id}", "Run again.")
        if waiver.terms_hash in existing_hashes:
            raise InputError(
                f"the policy already has this waiver of {waiver.gate}",
                "Commit it and run again. If it was for an earlier drop, give another --reason.",
            )


def _write_waivers(project: Project, waivers: list[Waiver]) -> None:
    """Append `waivers` to the policy file, if the result is the same policy with only them added."""
    file = project.policy_document.file
    content = file.path.read_bytes()
    text = append_list_items(content.decode("utf-8-sig"), "waivers", list(map(dump_waiver, waivers)))
    expected_policy = project.policy.model_copy(update={"waivers": [*project.policy.waivers, *waivers]})
    with suppress(InputError):
        if validate_document(parse_yaml(file, text), Policy).model_dump() == expected_policy.model_dump():
            file.path.write_bytes(
                text.encode("utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8")
            )
            return
    hint = "Add these by hand:\n" + "\n".join(format_waiver_lines(waivers))
    raise file.build_error(None, "`waivers` is not a plain list, so nothing was added", hint)
