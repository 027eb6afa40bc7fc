"""`raghelm waive`."""

from pathlib import Path

import click

from raghelm_action.cli.options import bundle_argument, config_option


@click.command()
@bundle_argument
@click.option("--reason", required=True, help="Why the drop is acceptable.")
@click.option("--owner", help="Who is responsible. The default is git's user.name.")
@config_option
def waive(bundle: Path, reason: str, owner: str | None, config: Path) -> None:
    """Accept a run's failing gates, down to the values that it measured.

    Adds a waiver for each to the policy file. BUNDLE is the latest run unless given.

    \b
    Example:
      raghelm waive --reason "The cheaper model is worth it"
    """
    from raghelm_action.reports.escaping import sanitize_line
    from raghelm_action.reports.waivers import format_waiver_lines
    from raghelm_action.workflows.waive import add_waivers

    file, waivers = add_waivers(bundle, config, reason, owner)
    click.echo("\n".join(format_waiver_lines(waivers)))
    click.echo(f"\nAdded to {sanitize_line(file.name)}. Commit it; its pull request will need an approval.")
