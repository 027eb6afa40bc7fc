import sys
from pathlib import Path
from typing import Any

import click

from raghelm_action.cli.options import PATH, config_option

_OPTIONS_ALLOWED_WITHOUT_SOURCE = ("target", "judge_url", "judge_model")


@click.command()
@config_option
@click.option(
    "--from",
    "source",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Infer the config from results, a suite or documents.",
)
@click.option(
    "--as", "kind", type=click.Choice(["suite", "results", "documents"]), help="The type of the --from input."
)
@click.option("--suite", type=PATH, metavar="FILE", help="The cases that the results are for.")
@click.option("--qrels", type=PATH, metavar="FILE", help="TREC or BEIR judgments for the cases.")
@click.option(
    "--column", "columns", multiple=True, metavar="FIELD=NAME", help="Map a field to a column of the file."
)
@click.option("--ignore", multiple=True, metavar="NAME", help="A column or assertion type to leave out.")
@click.option("--provider", metavar="NAME", help="Which of promptfoo's providers to gate.")
@click.option("--prompt", metavar="LABEL", help="Which of promptfoo's prompts to gate.")
@click.option(
    "--better", multiple=True, metavar="SCORE=higher|lower", help="The direction in which a score is better."
)
@click.option("--target", metavar="MODULE:NAME|FILE.ts:NAME|URL", help="Your application.")
@click.option("--judge-url", metavar="URL", help="The OpenAI-compatible server of the judge's model.")
@click.option("--judge-model", metavar="NAME", help="The model that judges answers and generates cases.")
def init(config: Path, **options: Any) -> None:
    """Write a config, a policy, a starter suite and workflows. No file is overwritten.

    \b
    Example:
      raghelm init
      raghelm init --from ragas_results.csv
      raghelm init --from docs --target app:answer --judge-url http://localhost:11434/v1 --judge-model qwen3
    """
    if options["source"] is None and any(
        options[name] for name in options.keys() - _OPTIONS_ALLOWED_WITHOUT_SOURCE
    ):
        raise click.UsageError(
            "All options except --config, --target, --judge-url and --judge-model require --from PATH."
        )
    from raghelm_action.workflows.init.config_inference import AmbiguousFileError, InitOptions
    from raghelm_action.workflows.init.main import initialize_project

    try:
        lines = initialize_project(config, InitOptions(**options))
    except AmbiguousFileError as error:
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            raise
        options["kind"] = click.prompt(f"{error}. Which is it?", type=click.Choice(["suite", "results"]))
        lines = initialize_project(config, InitOptions(**options))
    click.echo("\n".join(lines))
