"""`raghelm route`, `kb`, `prompt` and `guardrail`: manage the components that applications reference."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from raghelm_action.cli.options import PATH, json_option
from raghelm_action.cli.output import print_table, print_warning

if TYPE_CHECKING:
    from raghelm_action.apps.catalog import ComponentKind


def _build_list_command(kind: ComponentKind) -> click.Command:
    @click.command("list", help=f"List every version.\n\n\b\nExample:\n  raghelm {kind} list --json")
    @json_option
    def list_components(as_json: bool) -> None:
        from raghelm_action.workflows.apps.components import list_all_components

        components = list_all_components(kind)
        if as_json:
            click.echo(
                json.dumps(
                    [vars(component) | {"labels": labels} for component, labels in components], indent=2
                )
            )
        else:
            rows = [
                (component.name, component.version, component.sha256[:12], ", ".join(labels))
                for component, labels in components
            ]
            print_table("Versions", ("Name", "Version", "SHA-256", "Labels"), rows)

    return list_components


@click.group(commands=[_build_list_command("route")])
def route() -> None:
    """Name the models that applications call.

    \b
    Example:
      raghelm route add docs-model --base-url http://localhost:4000/v1 --model llama3.2
    """


@route.command("add")
@click.argument("name")
@click.option("--base-url", required=True, metavar="URL", help="An OpenAI-compatible gateway.")
@click.option("--model", required=True, help="The model's name at the gateway.")
@click.option("--temperature", type=float, help="The default is the gateway's.")
@click.option("--max-tokens", type=int, help="The maximum number of tokens in an answer.")
@click.option("--timeout", type=float, default=60, show_default=True, help="Seconds per call.")
def route_add(name: str, **options: Any) -> None:
    """Add a route, or a new version of one. It holds no key.

    \b
    Example:
      raghelm route add docs-model --base-url http://localhost:4000/v1 --model llama3.2
    """
    from raghelm_action.workflows.apps.components import add_route

    click.echo(f"Stored the {add_route(name, **options)}.")


@click.group(commands=[_build_list_command("kb")])
def kb() -> None:
    """Keep the knowledge bases that applications retrieve from.

    \b
    Example:
      raghelm kb ingest handbook docs/
    """


@kb.command()
@click.argument("name")
@click.argument("path", type=PATH)
@click.option("--encoder", metavar="MODEL", help="Embed the passages now, not at their first use.")
def ingest(name: str, path: Path, encoder: str | None) -> None:
    """Store a directory of Markdown, text, HTML and PDF, or a BEIR corpus, as an immutable version.

    \b
    Example:
      raghelm kb ingest handbook docs/ --encoder Xenova/all-MiniLM-L6-v2
    """
    from raghelm_action.metrics.formatting import format_count
    from raghelm_action.workflows.apps.components import ingest_kb

    component = ingest_kb(name, path, encoder, print_warning)
    documents, passages = (
        format_count(component.content[f"{noun}s"], noun) for noun in ("document", "passage")
    )
    click.echo(f"Stored the {component}: {documents} in {passages}.")


@click.group(commands=[_build_list_command("prompt")])
def prompt() -> None:
    """Keep prompts as immutable versions with movable labels.

    \b
    Example:
      raghelm prompt add docs-system prompt.md --label prod
    """


@prompt.command("add")
@click.argument("name")
@click.argument("file", type=PATH)
@click.option("--label", "labels", multiple=True, help="Move this label to it. May be repeated.")
def prompt_add(name: str, file: Path, labels: tuple[str, ...]) -> None:
    """Add a prompt, or a new version of one.

    \b
    Example:
      raghelm prompt add docs-system prompt.md --label prod
    """
    from raghelm_action.workflows.apps.components import add_prompt

    click.echo(f"Stored the {add_prompt(name, file, labels, print_warning)}.")


@prompt.command("label")
@click.argument("name")
@click.argument("label")
@click.argument("version", type=click.IntRange(1, 10**9))
def move_label(name: str, label: str, version: int) -> None:
    """Move a label to a version that exists.

    \b
    Example:
      raghelm prompt label docs-system prod 1
    """
    from raghelm_action.workflows.apps.components import label_prompt

    click.echo(f"'{label}' is now the {label_prompt(name, label, version)}.")


@click.group(commands=[_build_list_command("guardrail")])
def guardrail() -> None:
    """Keep the policies that check an application's input and output.

    \b
    Example:
      raghelm guardrail add strict guardrail.yaml
    """


@guardrail.command("add")
@click.argument("name")
@click.argument("file", type=PATH)
def guardrail_add(name: str, file: Path) -> None:
    """Add a guardrail policy, or a new version of one.

    \b
    Example:
      raghelm guardrail add strict guardrail.yaml
    """
    from raghelm_action.workflows.apps.components import add_guardrail

    click.echo(f"Stored the {add_guardrail(name, file)}.")
