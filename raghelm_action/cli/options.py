"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path)
MODE = click.Choice(["local", "demo", "staging", "production"])
VERDICT_FORMATS = ("text", "markdown", "html", "junit")
_FORMAT_BY_SUFFIX = {".md": "markdown", ".html": "html", ".xml": "junit", ".svg": "badge"}


class _BundlePath(click.Path):
    """A bundle directory, or `latest` for the newest local run of the command's config."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        from raghelm_action.workflows.latest import resolve_bundle_path

        config = ctx.params.get("config") if ctx else None
        return resolve_bundle_path(Path(value), config if isinstance(config, Path) else Path("raghelm.yaml"))


BUNDLE = _BundlePath()
BUNDLE.name = "bundle"
bundle_argument = click.argument("bundle", type=BUNDLE, default="latest")
config_option = click.option(
    "--config",
    type=PATH,
    default="raghelm.yaml",
    show_default=True,
    # Read first, as `latest` depends on it.
    is_eager=True,
    help="The config.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")
out_option = click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    # Read first, as the default format depends on it.
    is_eager=True,
    help="Write to this file, not standard output.",
)


def build_format_option(*format_names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def get_default_format() -> str:
        output_path = click.get_current_context().params.get("out")
        name = _FORMAT_BY_SUFFIX.get(output_path.suffix.lower(), "") if isinstance(output_path, Path) else ""
        return name if name in format_names else format_names[0]

    help_text = "By default, what --out's suffix implies, or text."
    return click.option(
        "--format", "format_name", type=click.Choice(format_names), default=get_default_format, help=help_text
    )
