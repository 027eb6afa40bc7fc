import json
from dataclasses import asdict
from pathlib import Path

import click

from raghelm_action.cli.options import config_option, json_option
from raghelm_action.cli.output import print_warning, show_progress_bar


@click.command()
@config_option
@click.option("--good", required=True, metavar="REF", help="A commit from before the drop.")
@click.option("--bad", default="HEAD", show_default=True, metavar="REF", help="A commit that has the drop.")
@click.option("--gate", metavar="ID", help="The gate to follow. By default, the one that dropped most.")
@click.option("--case", "case_ids", multiple=True, metavar="ID", help="Run only this case. May be repeated.")
@json_option
def bisect(
    config: Path, good: str, bad: str, gate: str | None, case_ids: tuple[str, ...], as_json: bool
) -> None:
    """Find the commit at which a gate or a case got worse.

    Each commit is built in a temporary worktree with `target.setup`, and runs today's cases.

    \b
    Examples:
      raghelm bisect --good v1.4
      raghelm bisect --good HEAD~20 --case refund-window
    """
    from raghelm_action.workflows.bisect.main import bisect_commits
    from raghelm_action.workflows.bisect.summary import format_report
    from raghelm_action.workflows.run.request import RunRequest
    from raghelm_action.workflows.run.selection import Selection

    with show_progress_bar() as progress:
        request = RunRequest(config, selection=Selection(case_ids), progress=progress, warn=print_warning)
        report = bisect_commits(request, good, bad, gate)
    click.echo(json.dumps(asdict(report), indent=2) if as_json else format_report(report))
