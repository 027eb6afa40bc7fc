"""Commands that create cases from documents and from traces."""

from pathlib import Path

import click

from raghelm_action.cli.options import PATH, config_option
from raghelm_action.cli.output import print_warning, show_progress_bar


@click.command()
@click.argument("docs", type=PATH, required=False)
@config_option
@click.option("--safety", is_flag=True, help="Derive safety cases from the suite, with no DOCS and no model.")
@click.option(
    "--out",
    type=PATH,
    help="The JSON Lines file to write. By default the config's suite, or evals/safety.jsonl with --safety.",
)
@click.option(
    "--size",
    type=click.IntRange(1),
    help="The number of cases. By default 100, or as many as before. With --safety, of each kind: 20.",
)
@click.option("--examples", type=PATH, help="A file of real queries, whose style the questions take.")
@click.option("--seed", type=int, default=0, show_default=True, help="The random seed.")
def generate(
    docs: Path | None,
    config: Path,
    safety: bool,
    out: Path | None,
    size: int | None,
    examples: Path | None,
    seed: int,
) -> None:
    """Write cases from Markdown, text, HTML and PDF documents, with the config's `judge` model.

    Run again, it keeps your edits and writes only for documents that changed.

    \b
    Examples:
      raghelm generate docs/ --out evals/generated.jsonl --size 200
      raghelm generate --safety
    """
    from raghelm_action.workflows.failures import sanitize_for_terminal

    if safety and not (docs or examples):
        from raghelm_action.workflows.safety.main import generate_safety_cases

        click.echo(
            sanitize_for_terminal("\n".join(generate_safety_cases(config, out, size, seed, print_warning)))
        )
        return
    if safety or docs is None:
        raise click.UsageError("Give DOCS, or --safety with neither DOCS nor --examples.")
    from raghelm_action.workflows.generate.main import GenerateOptions, generate_cases

    options, lines = GenerateOptions(docs, config, out, size, examples, seed), list[str]()
    try:
        with show_progress_bar("Writing cases") as progress:
            generate_cases(
                options,
                lambda completed, total: progress(1, completed, total) if progress else None,
                lines.append,
            )
    finally:
        for line in lines:
            click.echo(sanitize_for_terminal(line))


@click.command()
@click.argument("traces", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="The JSON Lines file to add the cases to.")
@click.option(
    "--size", type=click.IntRange(1), default=200, show_default=True, help="The maximum number of cases."
)
@click.option(
    "--only",
    type=click.Choice(["feedback", "error", "sample"]),
    multiple=True,
    help="Choose for this reason alone. By default: bad feedback, then errors, then a sample.",
)
@click.option("--feedback", metavar="NAME", help="The score that is feedback. By default, detected by name.")
@click.option(
    "--below", type=float, help="Feedback below this threshold is bad. 0.5 by default, for a scale up to 1."
)
@click.option("--seed", type=int, default=0, show_default=True, help="The random seed for sampling.")
@click.option("--no-mask", is_flag=True, help="Keep personal data and secrets as they were typed.")
def harvest(
    traces: tuple[Path, ...],
    out: Path,
    size: int,
    only: tuple[str, ...],
    feedback: str | None,
    below: float | None,
    seed: int,
    no_mask: bool,
) -> None:
    """Write cases from OTLP JSON traces, or from exports of Langfuse or LangSmith.

    Personal data is masked, and a logged answer is never taken as the right one.

    \b
    Example:
      raghelm harvest traces/ --out evals/harvested.jsonl --only feedback
    """
    from raghelm_action.workflows.failures import sanitize_for_terminal
    from raghelm_action.workflows.harvest import HarvestOptions, harvest_cases

    lines = harvest_cases(traces, out, HarvestOptions(size, only, feedback, below, seed), not no_mask)
    click.echo(sanitize_for_terminal("\n".join(lines)))
