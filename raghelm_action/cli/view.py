"""Commands that display a run's answers in a browser, and import the marks made there."""

import shlex
from contextlib import suppress
from pathlib import Path

import click

from raghelm_action.cli.options import BUNDLE, PATH, config_option
from raghelm_action.cli.output import print_warning, write_output


@click.command()
@click.argument("bundles", type=BUNDLE, nargs=-1, metavar="[BUNDLE]...")
@config_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the page to this file, which works offline, and do not serve it.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free port.")
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
def view(bundles: tuple[Path, ...], config: Path, out: Path | None, port: int, no_browser: bool) -> None:
    """Read and mark a run's answers in a browser, beside the baseline's.

    BUNDLE is the latest run unless given. Several are shown side by side, and compared with the first.
    The page holds the run's text, so do not publish it.

    \b
    Examples:
      raghelm view
      raghelm view --out answers.html
    """
    from tempfile import TemporaryDirectory

    from raghelm_action.server.viewer import ViewerServer
    from raghelm_action.workflows.latest import LATEST, resolve_bundle_path
    from raghelm_action.workflows.view.marks_file import MarksStore
    from raghelm_action.workflows.view.page import Page

    page = Page(bundles or [resolve_bundle_path(LATEST, config)], config, print_warning)
    if out:
        write_output(page.iter_html(), out)
        click.echo(f"Wrote {out}, which holds the run's text.")
        click.echo(f"Apply the marks that come back with: {_format_import_command('FILE', config)}")
        return
    store = MarksStore(config.parent, page.id, page.config_path)
    # A corrupt file must be an error here, not in the browser.
    store.read_marks()
    with (
        ViewerServer(page, store, port) as server,
        TemporaryDirectory() as directory,
        suppress(KeyboardInterrupt),
    ):
        if not no_browser:
            server.open_browser(Path(directory))
        click.echo(f"Serving {server.url}\nPress Ctrl-C to stop.")
        server.serve_forever()
    if store.path.exists():
        click.echo(f"\nApply your marks with: {_format_import_command(str(store.path), config)}")


def _format_import_command(file_name: str, config: Path) -> str:
    config_arguments = [] if config == Path("raghelm.yaml") else ["--config", str(config)]
    return shlex.join(["raghelm", "labels", "import", file_name, *config_arguments])


@click.group()
def labels() -> None:
    """Apply the marks that a person made in `raghelm view`.

    \b
    Example:
      raghelm labels import marks.json
    """


@labels.command("import")
@click.argument("file", type=PATH)
@config_option
@click.option("--dry-run", is_flag=True, help="Show the changes, and write nothing.")
def import_labels(file: Path, config: Path, dry_run: bool) -> None:
    """Apply FILE's edits to the suite, and add its verdicts to the judge's calibration labels.

    Exits with 1 if an edit could not be applied, such as to a field that has changed since the run.

    \b
    Example:
      raghelm labels import marks.json --dry-run
    """
    from raghelm_action.workflows.failures import sanitize_for_terminal
    from raghelm_action.workflows.view.importing import import_marks

    result = import_marks(file, config, dry_run=dry_run)
    click.echo(sanitize_for_terminal(result.to_text()))
    raise click.exceptions.Exit(1 if result.has_unapplied_edits else 0)
