"""Writes verdicts, tables and progress to the terminal."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from raghelm_action.contracts import RAGRunManifest, ReadinessScorecard
    from raghelm_action.evidence.bundle import Bundle
    from raghelm_action.reports.section import Section


def write_output(chunks: Iterable[str], output_path: Path | None) -> None:
    """Write `chunks` to `output_path`, or to stdout if it is None, as UTF-8 regardless of the locale."""
    if output_path:
        from raghelm_action.workflows.report import save_report

        save_report(chunks, output_path)
    else:
        sys.stdout.buffer.writelines(chunk.encode() for chunk in chunks)
        sys.stdout.buffer.flush()


def get_terminal_width() -> int | None:
    """Return the terminal width, or None if stdout is not a TTY, NO_COLOR is set or TERM is `dumb`."""
    is_unstyled = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return None if is_unstyled else shutil.get_terminal_size().columns


def print_verdict(manifest: RAGRunManifest, scorecard: ReadinessScorecard, as_json: bool) -> None:
    if as_json:
        click.echo(scorecard.model_dump_json(indent=2))
    else:
        from raghelm_action.reports.text import render_text

        click.echo(render_text(manifest, scorecard, width=get_terminal_width()))


def print_new_bundle(bundle: Bundle, as_json: bool) -> None:
    print_verdict(bundle.manifest, bundle.scorecard, as_json)
    path = min(os.path.relpath(bundle.path), str(bundle.path), key=len)
    if bundle.scorecard.decision != "ship" and bundle.scorecard.diagnosis.worst.total:
        click.echo(f"To see the answers: raghelm explain {shlex.quote(path)}", err=as_json)
    click.echo(f"Evidence: {path}", err=as_json)


def print_sections(sections: Iterable[Section]) -> None:
    from raghelm_action.reports.terminal import render_sections

    write_output([render_sections(sections, get_terminal_width()), "\n"], None)


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from raghelm_action.reports.section import Column, Row, build_section

    if rows:
        columns = [Column(column_title, "name") for column_title in header]
        print_sections([build_section(title, columns, (Row(list(map(str, row))) for row in rows))])
    else:
        click.echo("There are none yet.")


def print_warning(message: str) -> None:
    from raghelm_action.workflows.failures import sanitize_for_terminal

    click.echo(sanitize_for_terminal(message), err=True)


@contextmanager
def show_progress_bar(label: str = "Pass {}") -> Iterator[Callable[[int, int, int], None] | None]:
    """Display a progress bar and yield its update callback, or yield None if stderr is not a TTY."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda trial_number, completed, total: bar.update(
            task, description=label.format(trial_number), completed=completed, total=total
        )
