"""Commands that calibrate a judge against human labels."""

import json
from pathlib import Path

import click

from raghelm_action.cli.options import BUNDLE, PATH, config_option, json_option
from raghelm_action.cli.output import show_progress_bar


@click.command()
@click.argument("bundle", type=BUNDLE, required=False)
@config_option
@click.option(
    "--size", type=click.IntRange(1), default=150, show_default=True, help="The maximum number of rows."
)
@click.option("--metric", default="faithfulness", show_default=True, help="What the rows are labelled for.")
@click.option("--out", type=PATH, default="labels.csv", show_default=True, help="The file to write.")
@click.option("--failures", is_flag=True, help="Take only failing cases, each at its worst pass.")
def sample(bundle: Path | None, config: Path, size: int, metric: str, out: Path, failures: bool) -> None:
    """Export answers of a run as CSV, for people to label.

    Takes the latest run, or the one that wrote BUNDLE. `raghelm calibrate` reads the labelled file.

    \b
    Example:
      raghelm sample --size 200 --out labels.csv
    """
    from raghelm_action.workflows.judging.sample import export_sample

    click.echo(export_sample(bundle, config, size, metric, out, only_failures=failures))


@click.command()
@click.argument("labels", type=PATH, nargs=-1, required=True)
@config_option
@click.option("--metric", default="faithfulness", show_default=True, help="A judged metric or scores.NAME.")
@click.option(
    "--repeat",
    type=click.IntRange(0),
    default=50,
    show_default=True,
    help="Rows to judge a second time, for repeatability.",
)
@json_option
def calibrate(labels: tuple[Path, ...], config: Path, metric: str, repeat: int, as_json: bool) -> None:
    """Measure how well a judge or a scorer agrees with people, and write a record to commit.

    Each file in LABELS has rows of query, context, answer and label (1 or 0). Exits with 1 if the judge is
    not eligible.

    \b
    Example:
      raghelm calibrate labels.csv --metric faithfulness
    """
    from raghelm_action.workflows.failures import sanitize_for_terminal
    from raghelm_action.workflows.judging.calibrate import calibrate_judge

    with show_progress_bar() as progress:
        result = calibrate_judge(labels, config, metric, repeat, progress)
    click.echo(json.dumps(result.to_json(), indent=2) if as_json else sanitize_for_terminal(result.to_text()))
    raise click.exceptions.Exit(1 if result.reasons else 0)
