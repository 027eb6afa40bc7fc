import os
from pathlib import Path

import click

from raghelm_action.cli.bundles import explain
from raghelm_action.cli.options import config_option
from raghelm_action.cli.output import print_warning


@click.command()
@click.option("--pr", type=click.IntRange(1), metavar="N", help="The newest run of this pull request's head.")
@click.option("--run", type=click.IntRange(1), metavar="ID", help="The workflow run, as in its URL.")
@click.option(
    "--repo", metavar="[HOST/]OWNER/NAME", envvar="GH_REPO", help="By default, the remote `origin`."
)
@click.option("--limit", type=click.IntRange(1), default=3, show_default=True, help="The cases to show.")
@config_option
@click.pass_context
def fetch(
    context: click.Context, pr: int | None, run: int | None, repo: str | None, limit: int, config: Path
) -> None:
    """Download a run from GitHub Actions with its baseline, and show its worst answers.

    Needs the workflow's RAGHELM_ENCRYPTION_KEY, and GH_TOKEN or gh's login. The run becomes `latest`.

    \b
    Example:
      raghelm fetch --pr 42
    """
    from raghelm_action.workflows.fetch import fetch_runs

    if bool(pr) == bool(run):
        raise click.UsageError("Pass either --pr or --run.")
    runs = fetch_runs(
        config, pull_number=pr, workflow_run_id=run, repository_location=repo, warn=print_warning
    )
    context.invoke(explain, bundle=str(runs[-1].bundle.path), limit=limit, config=config)
    for fetched_run in runs:
        for title, bundle in zip(("Evidence", "Baseline"), fetched_run, strict=True):
            if bundle:
                source = bundle.manifest.source_control
                commit = (source.head_sha or source.git_sha or "")[:7]
                click.echo(f"{title}: {os.path.relpath(bundle.path)} ({bundle.scorecard.decision}, {commit})")
    click.echo("`explain`, `view`, `audit` and `sample` now read this run.")
