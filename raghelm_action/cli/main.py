"""The `raghelm` command. A subcommand imports its workflow only when it runs, to keep start-up short."""

import atexit
import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from raghelm_action.version import __version__

# The command names in each module of this package. Each is also the name of the module attribute.
_COMMANDS_BY_MODULE = {
    "init": ("init",),
    "run": ("run",),
    "bundles": ("verify", "report", "explain", "merge", "prune", "schema"),
    "fetch": ("fetch",),
    "view": ("view", "labels"),
    "waive": ("waive",),
    "compare": ("compare", "experiment"),
    "audit": ("audit",),
    "bisect": ("bisect",),
    "cases": ("generate", "harvest"),
    "health": ("cases",),
    "judging": ("calibrate", "sample"),
    "action": ("action",),
    "store": ("store", "history", "serve"),
    "app": ("app",),
    "components": ("route", "kb", "prompt", "guardrail"),
}
MODULE_BY_COMMAND = {name: module for module, names in _COMMANDS_BY_MODULE.items() for name in names}
INTERRUPTED_EXIT_CODE = 130


class RaghelmGroup(click.Group):
    """The root command group. Imports subcommands lazily and converts exceptions to exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULE_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULE_BY_COMMAND:
            return None
        command: click.Command = getattr(
            import_module(f"{__package__}.{MODULE_BY_COMMAND[cmd_name]}"), cmd_name
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError:
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted. `raghelm run --resume` continues an unfinished run.", err=True)
            ctx.exit(INTERRUPTED_EXIT_CODE)
        except Exception as error:
            if os.environ.get("RAGHELM_DEBUG"):
                raise
            from raghelm_action.workflows.failures import format_error, to_raghelm_error

            failure = to_raghelm_error(error)
            click.echo(format_error(failure), err=True)
            ctx.exit(failure.exit_code)


@click.group(cls=RaghelmGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="raghelm")
def main() -> None:
    """The release gate for RAG and LLM applications.

    Exit codes: 0 ship, 1 block, 2 could not evaluate, 3 review.

    \b
    Example:
      raghelm init && raghelm run
    """


def start() -> None:
    """Configure the process and run the CLI. This is the console script's entry point."""
    # Modules and cases live until exit, so frequent garbage collection only costs time.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)
    # A shell starts a background job with SIGINT ignored, which would disable the SIGTERM handler below.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A cancelled job sends SIGTERM, which should clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows cannot encode every character of a report.
        sys.stdout.reconfigure(errors="replace")
    main(prog_name="raghelm")
