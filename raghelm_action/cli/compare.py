import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from raghelm_action.cli.options import (
    BUNDLE,
    VERDICT_FORMATS,
    build_format_option,
    config_option,
    json_option,
    out_option,
)
from raghelm_action.cli.output import get_terminal_width, print_warning, show_progress_bar, write_output

if TYPE_CHECKING:
    from raghelm_action.contracts.experiment import Experiment
    from raghelm_action.evidence.bundle import Bundle

_MAX_LISTED_CASES = 10


@click.command()
@click.argument("bundles", type=BUNDLE, nargs=-1, required=True, metavar="OLD [NEW]...")
@click.option("--table", is_flag=True, help="Show two bundles side by side too.")
@config_option
@build_format_option(*VERDICT_FORMATS)
@out_option
@json_option
def compare(
    bundles: tuple[Path, ...], table: bool, config: Path, format_name: str, out: Path | None, as_json: bool
) -> None:
    """Decide the bundle NEW with OLD as its baseline, with no call.

    Exits with the decision's code. NEW is the latest run unless given. Three or more bundles are shown
    side by side, as `raghelm experiment` shows variants, and nothing is decided.

    \b
    Example:
      raghelm compare last-release/ evidence/ --format markdown
    """
    from raghelm_action.contracts.types import EXIT_CODES
    from raghelm_action.workflows.compare import compare_bundles, compare_multiple_bundles
    from raghelm_action.workflows.latest import LATEST, resolve_bundle_path
    from raghelm_action.workflows.report import render_verdict

    if as_json and format_name != "text":
        raise click.UsageError("Give --json or --format, not both.")
    paths = [*bundles, resolve_bundle_path(LATEST, config)] if len(bundles) == 1 else bundles
    if table or len(paths) > 2:
        if format_name not in ("text", "html"):
            raise click.UsageError(
                "A side-by-side comparison supports only --format text, --format html and --json."
            )
        _write_experiment(compare_multiple_bundles(paths, config), format_name, out, as_json)
        return
    manifest, scorecard = compare_bundles(paths[0], paths[1], config)
    if as_json:
        write_output([scorecard.model_dump_json(indent=2), "\n"], out)
    else:
        write_output(
            [render_verdict(manifest, scorecard, format_name, None if out else get_terminal_width())], out
        )
    raise click.exceptions.Exit(EXIT_CODES[scorecard.decision])


@click.command()
@click.argument("variants", nargs=-1, metavar="[VARIANT]...")
@config_option
@click.option(
    "--passes",
    type=click.IntRange(1, 100),
    default=1,
    show_default=True,
    help="The number of passes for each variant.",
)
@build_format_option("text", "html")
@out_option
@json_option
def experiment(
    variants: tuple[str, ...], config: Path, passes: int, format_name: str, out: Path | None, as_json: bool
) -> None:
    """Run the config's variants, and show each one's difference from the first.

    Exits 0 whatever the scores. A variant's run is never evidence.

    \b
    Example:
      raghelm experiment --out experiment.html
    """
    from raghelm_action.workflows.compare import run_variants
    from raghelm_action.workflows.run.main import run_evaluation
    from raghelm_action.workflows.run.request import RunRequest

    def run_variant(name: str) -> Bundle:
        with show_progress_bar(f"{name}, pass {{}}") as progress:
            return run_evaluation(
                RunRequest(
                    config,
                    passes=passes,
                    variant=name,
                    no_replay_reason="disabled",
                    progress=progress,
                    warn=print_warning,
                )
            )

    result = run_variants(config, variants, run_variant)
    _write_experiment(result, format_name, out, as_json)
    if out:
        _write_experiment(result, "text", None, as_json=False)
    bundle_paths = shlex.join(os.path.relpath(run.bundle) for run in result.runs)
    click.echo(f"To see the answers: raghelm view {bundle_paths}", err=True)


def _write_experiment(result: Experiment, format_name: str, output_path: Path | None, as_json: bool) -> None:
    from raghelm_action.reports.experiment import build_experiment_sections, render_experiment_html
    from raghelm_action.reports.terminal import render_sections

    if as_json:
        write_output([result.model_dump_json(indent=2), "\n"], output_path)
    elif format_name == "html":
        write_output([render_experiment_html(result)], output_path)
    else:
        sections = build_experiment_sections(result, _MAX_LISTED_CASES)
        write_output(
            [render_sections(sections, None if output_path else get_terminal_width()), "\n"], output_path
        )
