import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from raghelm_action.cli.options import PATH, json_option
from raghelm_action.cli.output import print_table, print_warning

if TYPE_CHECKING:
    from raghelm_action.contracts.application import AliasChange


@click.group()
def app() -> None:
    """Register, promote and invoke versioned applications.

    \b
    Example:
      raghelm app register app.yaml && raghelm app promote docs Staging latest
    """


@app.command()
@click.argument("manifest", type=PATH)
@json_option
def register(manifest: Path, as_json: bool) -> None:
    """Validate, hash and store a manifest, and print its version's id.

    \b
    Example:
      raghelm app register app.yaml
    """
    from raghelm_action.workflows.apps.registry import register_file, summarize_version

    version, is_new = register_file(manifest)
    print_warning(f"{'Registered' if is_new else 'Already registered'}: {version}")
    click.echo(json.dumps(summarize_version(version), indent=2) if as_json else version.version_id)


@app.command("list")
@click.option("--name", help="Only this application.")
@json_option
def list_versions(name: str | None, as_json: bool) -> None:
    """List the versions, each with its aliases.

    \b
    Example:
      raghelm app list --name docs
    """
    from raghelm_action.workflows.apps.registry import list_versions, summarize_version
    from raghelm_action.workflows.store import open_existing_store

    app_versions = list_versions(open_existing_store(), name)
    if as_json:
        click.echo(json.dumps([summarize_version(version) for version in app_versions], indent=2))
    else:
        rows = [
            (version.manifest.name, version.number, version.version_id, ", ".join(version.aliases))
            for version in app_versions
        ]
        print_table("Applications", ("Name", "Version", "Id", "Aliases"), rows)


@app.command()
@click.argument("reference", metavar="NAME[@REF]")
@json_option
def show(reference: str, as_json: bool) -> None:
    """Show a version and what its components resolve to. A name alone is Production, or else the latest.

    \b
    Example:
      raghelm app show docs@Staging
    """
    import yaml

    from raghelm_action.workflows.apps.registry import describe_version, require_store

    with require_store(reference) as store:
        description = describe_version(store, reference)
    click.echo(
        json.dumps(description, indent=2) if as_json else yaml.safe_dump(description, sort_keys=False).strip()
    )


@app.command()
@click.argument("reference", metavar="NAME@REF")
@click.argument("other", metavar="[NAME@REF]", required=False)
@json_option
def diff(reference: str, other: str | None, as_json: bool) -> None:
    """Show what differs from Production, or from the first version to the second, by component.

    A guardrail that checks less is marked as weakened. A name alone is the latest against Production.

    \b
    Example:
      raghelm app diff docs@Staging
    """
    from raghelm_action.workflows.apps.registry import compare_versions, require_store
    from raghelm_action.workflows.failures import sanitize_for_terminal

    name, _, version_ref = reference.partition("@")
    if other is None:
        reference, other = f"{name}@Production", f"{name}@{version_ref or 'latest'}"
    with require_store(name) as store:
        differences = compare_versions(store, reference, other)
    if as_json:
        click.echo(json.dumps(list(map(vars, differences)), indent=2))
        return
    click.echo(
        sanitize_for_terminal(f"From {reference} to {other}{':' if differences else ', nothing differs.'}")
    )
    for difference in differences:
        lines = [
            *difference.changes,
            *(f"WEAKENED: {weakening}" for weakening in difference.weakened),
            *(f"  {line}" for line in difference.content),
        ]
        click.echo(sanitize_for_terminal("\n  ".join([difference.part, *lines])))


@app.command()
@click.argument("name")
@click.argument("alias")
@click.argument("ref")
@json_option
def promote(name: str, alias: str, ref: str, as_json: bool) -> None:
    """Move Staging, Canary or Production to REF: an alias, `latest`, a number or an id.

    Production needs evidence. A refusal lists every reason, and exits with 1.

    \b
    Example:
      raghelm app promote docs Production Staging
    """
    from raghelm_action.contracts.errors import RefusalError
    from raghelm_action.workflows.apps.promotion import promote_version
    from raghelm_action.workflows.apps.registry import get_local_actor, require_store

    try:
        with require_store(name) as store:
            move, notes = promote_version(store, name, alias, ref, get_local_actor())
    except RefusalError as error:
        if as_json:
            click.echo(json.dumps({"refused": True, "reasons": error.reasons}, indent=2))
        raise
    _print_alias_move(name, move, as_json)
    for note in notes:
        print_warning(note)


@app.command()
@click.argument("name")
@click.argument("alias", default="Production")
@json_option
def rollback(name: str, alias: str, as_json: bool) -> None:
    """Return an alias, by default Production, to what it served before its last promotion.

    \b
    Example:
      raghelm app rollback docs Production
    """
    from raghelm_action.workflows.apps import registry

    with registry.require_store(name) as store:
        _print_alias_move(
            name, registry.roll_back_alias(store, name, alias, registry.get_local_actor()), as_json
        )


@app.command()
@click.argument("name")
@json_option
def history(name: str, as_json: bool) -> None:
    """List who moved each alias, when, and on what evidence.

    \b
    Example:
      raghelm app history docs
    """
    from raghelm_action.workflows.apps import registry

    with registry.require_store(name) as store:
        entries = registry.list_history(store, name)
    if as_json:
        moves = [
            entry.move.model_dump(mode="json") | {"number": entry.version_number, "parts": entry.components}
            for entry in entries
        ]
        click.echo(json.dumps(moves, indent=2))
        return
    rows = [
        (
            *(f"{entry.move.at:%Y-%m-%d %H:%M:%S}", entry.move.actor, entry.move.action, entry.move.alias),
            f"{entry.version_number} ({entry.move.version_id[:16]})",
            ", ".join(entry.components),
            ", ".join(
                f"{evidence_ref.suite} (run {evidence_ref.run_id})" for evidence_ref in entry.move.evidence
            ),
        )
        for entry in entries
    ]
    print_table("History", ("When (UTC)", "Who", "Action", "Alias", "Version", "Parts", "Evidence"), rows)


@app.command()
@click.argument("reference", metavar="NAME[@REF]")
@click.option("--message", "-m", required=True, help="What to ask.")
@json_option
def invoke(reference: str, message: str, as_json: bool) -> None:
    """Answer one message, with a real call to the model. A name alone is Production.

    \b
    Example:
      raghelm app invoke docs@Staging --message "How do I get a refund?"
    """
    import asyncio

    from raghelm_action.apps.errors import ApplicationError, RefusedCallError
    from raghelm_action.workflows.apps.invoke import invoke_reference
    from raghelm_action.workflows.apps.registry import require_store
    from raghelm_action.workflows.failures import sanitize_for_terminal

    try:
        with require_store(reference) as store:
            result = asyncio.run(invoke_reference(store, reference, message))
    except (ApplicationError, RefusedCallError) as error:
        if as_json:
            click.echo(
                json.dumps({"error": error.code, "detail": sanitize_for_terminal(str(error))}, indent=2)
            )
        raise
    click.echo(json.dumps(result, indent=2) if as_json else sanitize_for_terminal(result["answer"]))
    for stage, kinds in result["findings"].items():
        print_warning(f"The guardrail, which only monitors, found {', '.join(kinds)} in the {stage}.")
    if result["cut_off"]:
        print_warning("The gateway cut the answer short.")


def _print_alias_move(name: str, move: AliasChange, as_json: bool) -> None:
    click.echo(move.model_dump_json(indent=2) if as_json else f"{name}@{move.alias} is now {move.version_id}")
