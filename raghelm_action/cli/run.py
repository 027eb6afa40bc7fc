import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from raghelm_action.cli.options import BUNDLE, MODE, PATH, config_option, json_option
from raghelm_action.cli.output import get_terminal_width, print_new_bundle, print_warning, show_progress_bar

if TYPE_CHECKING:
    from raghelm_action.evidence.bundle import Bundle
    from raghelm_action.workflows.run.estimate import Estimate, Range

PRUNE_WARNING_BYTES = 500_000_000


@click.command()
@config_option
@click.option("--mode", type=MODE, default="local", show_default=True, help="What the evidence is for.")
@click.option("--release-candidate", metavar="NAME", help="The name or version to record.")
@click.option("--base", metavar="REF", help="Also decide under this commit's rules, and find its baseline.")
@click.option("--baseline", type=BUNDLE, help="Compare with this bundle.")
@click.option("--passes", type=click.IntRange(1, 100), help="Run the suite this many times, no more.")
@click.option("--shard", metavar="I/N", help="Run one shard, for `raghelm merge`.")
@click.option("--resume", is_flag=True, help="Continue the last run if it did not finish.")
@click.option("--out", type=PATH, metavar="DIR", help="Write the bundle here, not in .raghelm/runs.")
@click.option("--case", "ids", multiple=True, metavar="ID", help="Select this case. May be repeated.")
@click.option("--tag", "tags", multiple=True, help="Select the cases with this tag. May be repeated.")
@click.option("--failed", is_flag=True, help="Select the cases that failed last time.")
@click.option("--limit", type=click.IntRange(1), help="Select at most this many cases, in suite order.")
@click.option(
    "--no-replay", "no_replay_reason", flag_value="disabled", help="Send every request to its provider."
)
@click.option("--dry-run", is_flag=True, help="Say how many calls the run would make, and make none.")
@json_option
def run(shard: str | None, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Evaluate the target and write a bundle of evidence.

    A selection of cases is for a quick look. It prints each failing case, and is never evidence.

    \b
    Examples:
      raghelm run --base origin/main
      raghelm run --failed
    """
    from raghelm_action.contracts.manifest import Shard
    from raghelm_action.workflows.run import main
    from raghelm_action.workflows.run.request import RunRequest
    from raghelm_action.workflows.run.selection import Selection

    shard_spec = None if shard is None else Shard.parse(shard)
    selection = Selection(*map(options.pop, ("ids", "tags", "failed", "limit")))
    options.update(shard=shard_spec, selection=selection, warn=print_warning)
    if dry_run:
        from raghelm_action.workflows.run import estimate

        _print_estimate(estimate.estimate_run(RunRequest(**options)), as_json)
        return
    with show_progress_bar() as progress:
        bundle = main.run_evaluation(RunRequest(**options, progress=progress))
    if shard_spec:
        click.echo(
            f"Shard {shard_spec.index} of {shard_spec.count} is in {bundle.path}. "
            "`raghelm merge` gives the verdict.",
            err=as_json,
        )
        return
    if selection and not as_json:
        _print_failing_cases(bundle, options["config"])
    print_new_bundle(bundle, as_json)
    _warn_if_prune_needed(options["config"])
    raise click.exceptions.Exit(bundle.exit_code)


def _print_failing_cases(bundle: Bundle, config: Path) -> None:
    from raghelm_action.gate.diagnosis import list_failing_cases

    if failing_ids := list_failing_cases(bundle.evidence):
        from raghelm_action.reports.explanation import render_explanation
        from raghelm_action.workflows.explain import explain_cases

        for explanation in explain_cases(bundle, failing_ids, config).cases:
            click.echo(render_explanation(explanation, width=get_terminal_width()) + "\n")


def _warn_if_prune_needed(config: Path) -> None:
    from raghelm_action.evidence.layout import STATE_DIRECTORY
    from raghelm_action.evidence.local import compute_runs_size

    if (size := compute_runs_size(config.parent)) > PRUNE_WARNING_BYTES:
        print_warning(f"{STATE_DIRECTORY} holds {size / 1e6:,.0f} MB of old runs; `raghelm prune` frees it.")


def _print_estimate(estimate: Estimate, as_json: bool) -> None:
    from raghelm_action.metrics.formatting import format_count, format_metric_value

    def format_range(value_range: Range, format_value: Any = "{:,}".format) -> str:
        return " to ".join(dict.fromkeys(map(format_value, (value_range.least, value_range.most))))

    def format_cost(cost_range: Range | None) -> str:
        return (
            f", about {format_range(cost_range, lambda usd: format_metric_value('cost_usd', usd))}"
            if cost_range
            else ""
        )

    reused_clause = f", of which {estimate.reused_cases:,} are reused" if estimate.reused_cases else ""
    base_clause = (
        f", and {format_range(estimate.base_passes)} of the base" if estimate.base_passes.most else ""
    )
    lines = [
        f"Nothing was called. The run has {format_count(estimate.cases, 'case')}{reused_clause}.",
        f"Passes: {format_range(estimate.passes)}{base_clause}",
        f"Target calls: {format_range(estimate.target_calls)}{format_cost(estimate.target_cost_usd)}",
        f"Judge calls: {format_range(estimate.judge_calls)}{format_cost(estimate.judge_cost_usd)}",
    ]
    click.echo(json.dumps(asdict(estimate), indent=2) if as_json else "\n".join(lines))
