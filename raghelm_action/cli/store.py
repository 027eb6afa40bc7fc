"""`raghelm store`, `history` and `serve`: the commands of the evidence store."""

from pathlib import Path

import click

from raghelm_action.cli.options import BUNDLE, MODE, PATH, json_option


@click.group()
def store() -> None:
    """Move bundles into and out of the evidence store.

    RAGHELM_OBSERVABILITY_DB is its path or PostgreSQL URL; the default is .raghelm/observability.sqlite3.

    \b
    Example:
      raghelm store add .raghelm/runs/*
    """


@store.command()
@click.argument("bundles", type=BUNDLE, nargs=-1, required=True)
def add(bundles: tuple[Path, ...]) -> None:
    """Verify bundles and import them, whatever their decision.

    A refused bundle does not stop the others, and makes the exit code 1.

    \b
    Example:
      raghelm store add evidence/
    """
    from raghelm_action.contracts.errors import InputError, RefusalError
    from raghelm_action.reports.escaping import sanitize_line
    from raghelm_action.workflows.failures import format_error
    from raghelm_action.workflows.store import add_bundle, open_store

    exit_code = 0
    with open_store() as evidence_store:
        for path in bundles:
            try:
                click.echo(sanitize_line(add_bundle(evidence_store, path)))
            except (InputError, RefusalError) as error:
                click.echo(format_error(error), err=True)
                exit_code = RefusalError.exit_code
    raise click.exceptions.Exit(exit_code)


@store.command()
@click.argument("run_id")
@click.option("--out", type=PATH, metavar="DIR", required=True, help="A new or empty directory.")
def export(run_id: str, out: Path) -> None:
    """Verify a stored run and write its bundle, byte for byte.

    \b
    Example:
      raghelm store export 20270104T151316Z-41e7ce9e --out evidence/
    """
    from raghelm_action.workflows.store import export_bundle

    export_bundle(run_id, out)
    click.echo(f"Evidence: {out}")


@store.command()
@click.argument("target")
@click.argument("config")
def retire(target: str, config: str) -> None:
    """Stop counting a moved or deleted config in a target's status and badge.

    CONFIG is the path that it had, from the repository's root. Its runs are kept, and a new run counts again.

    \b
    Example:
      raghelm store retire support-bot evals/raghelm.yaml
    """
    from raghelm_action.workflows.store import retire_config

    retire_config(target, config)
    click.echo("Retired. Its runs so far no longer count towards the target's status.")


@click.command()
@click.argument("target", required=False)
@click.option("--case", "case_id", metavar="ID", help="Show this case's scores, and when they last changed.")
@click.option("--suite", metavar="NAME", help="Only runs of this suite.")
@click.option("--config", type=PATH, help="Only runs of this config.")
@click.option("--mode", type=MODE, multiple=True, help="Only runs in this mode. May be repeated.")
@click.option("--release-candidate", metavar="NAME", help="Only runs of this candidate.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    default=20,
    show_default=True,
    help="The maximum number of runs.",
)
@json_option
def history(
    target: str | None,
    case_id: str | None,
    suite: str | None,
    config: Path | None,
    mode: tuple[str, ...],
    release_candidate: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Show each target's standing, its newest runs, and how each gated metric has moved.

    \b
    Example:
      raghelm history support-bot --mode production
    """
    from raghelm_action.cli.history_tables import print_history_tables, print_runs_json
    from raghelm_action.observability.runs import RunFilter
    from raghelm_action.workflows.history import list_runs_with_status, load_history, resolve_config_path

    run_filter = RunFilter(
        target_name=target,
        suite=suite,
        config_path=resolve_config_path(config) if config else None,
        modes=mode,
        release_candidate=release_candidate,
    )
    if case_id is not None:
        from raghelm_action.cli.case_tables import print_case_json, print_case_tables
        from raghelm_action.workflows.case_history import load_case_history

        all_series = load_case_history(run_filter, case_id, limit, config or Path("raghelm.yaml"))
        if as_json:
            print_case_json(all_series)
        else:
            print_case_tables(case_id, all_series)
    elif as_json:
        print_runs_json(list_runs_with_status(run_filter, limit))
    else:
        print_history_tables(load_history(run_filter, limit))


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 selects a free port."
)
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="Also accept this Host header. Needs a token."
)
@click.option("--public-badge", is_flag=True, help="Serve the badge, and nothing else, without the token.")
def serve(host: str, port: int, allow_host: tuple[str, ...], public_badge: bool) -> None:
    """Serve the store's dashboard, metrics API and badge.

    RAGHELM_READ_TOKEN guards reading. RAGHELM_ADMIN_TOKEN also allows changing and invoking applications.

    \b
    Example:
      raghelm serve --port 8000
    """
    from raghelm_action.server.access import AccessControl
    from raghelm_action.server.app import run_server

    run_server(AccessControl.from_environment(host, allow_host, public_badge), port, click.echo)
