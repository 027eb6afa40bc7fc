"""Render one case for the terminal: its query, its expectations and each run's answer side by side.

The output contains user text, so unlike the other reports it must not be published.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from io import StringIO

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from raghelm_action.contracts.log_entry import LogEntry
from raghelm_action.contracts.response import Response
from raghelm_action.contracts.scorecard import CaseNote
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.metrics.formatting import format_metric_value, format_truncated_list
from raghelm_action.metrics.retrieval import list_ranked_names
from raghelm_action.metrics.trace_values import get_trace_values
from raghelm_action.reports.diagnosis import format_location
from raghelm_action.reports.escaping import sanitize_line, sanitize_text

_DEFAULT_WIDTH = 110
_MAX_DOCUMENTS = 10
_MAX_PASSAGES, _MAX_PASSAGE_LENGTH = 3, 300
_MAX_TEXT_LENGTH = 700
_DIFF_STYLES = (("red strike", "[-{}-]"), ("green underline", "{{+{}+}}"))
_MIN_SIMILARITY, _CONTEXT_WORDS = 0.3, 6
# The word diff takes time quadratic in the word count.
_MAX_DIFF_WORDS = 3000
_EMPTY_ENTRY = LogEntry(query="", expected={})


@dataclass(frozen=True)
class CaseRun:
    """One case's traces and private text in one run, either the baseline or the current run."""

    title: str
    traces: Sequence[TraceRecord]
    # The trace of the trial to display.
    displayed_trace: TraceRecord
    # That trial's entry, or None if the private log is not on this machine.
    log_entry: LogEntry | None


@dataclass(frozen=True)
class Explanation:
    current: CaseRun
    baseline: CaseRun | None
    note: CaseNote | None
    # The metrics whose scores are displayed.
    metrics: Sequence[str]


def render_explanation(explanation: Explanation, *, width: int | None = None, full: bool = False) -> str:
    """Render `explanation` in colour for a terminal of `width` columns, or as plain text if it is None.

    Unless `full` is set, long text is truncated to fit a screen.
    """
    runs = [explanation.baseline, explanation.current] if explanation.baseline else [explanation.current]
    trace, max_length = explanation.current.displayed_trace, sys.maxsize if full else _MAX_TEXT_LENGTH
    output = StringIO()
    console = Console(file=output, width=width or _DEFAULT_WIDTH, force_terminal=width is not None)
    heading = " · ".join(
        filter(None, (trace.case_id, format_location(trace.file, trace.line), ", ".join(trace.tags)))
    )
    console.print(Text(sanitize_line(heading), "bold"))

    def to_cell(text: str) -> Text:
        return Text(sanitize_text(truncate_text(text, max_length)))

    console.print(
        _build_table(
            ["", ""],
            [(name, [to_cell(text)]) for name, text in _iter_case_fields(explanation)],
            show_header=False,
        )
    )
    columns = [_collect_response_fields(run, explanation.metrics) for run in runs]
    rows = {name: [to_cell(column.get(name, "")) for column in columns] for name in columns[-1]}
    if explanation.baseline and all(run.log_entry and run.log_entry.response for run in runs):
        baseline_answer, current_answer = (sanitize_text(column["Answer"]) for column in columns)
        rows["Answer"] = (
            highlight_word_diff(baseline_answer, current_answer, max_length, coloured=width is not None)
            or rows["Answer"]
        )
    console.print(_build_table(["", *map(_format_title, runs)], rows.items(), show_header=True))
    # Wrapping can move user text to the start of a line, where a CI runner would parse it as a command.
    lines = (line.rstrip() for line in output.getvalue().rstrip().splitlines())
    return "\n".join(lines if width else map(sanitize_text, lines))


def highlight_word_diff(
    baseline_answer: str, current_answer: str, max_length: int, *, coloured: bool
) -> list[Text] | None:
    """Return both answers with the differing words highlighted, each truncated to `max_length`.

    Return None if the answers have the same words, or a similarity below `_MIN_SIMILARITY`.
    """
    baseline_words, current_words = (
        re.findall(r"\S+\s*", text)[:_MAX_DIFF_WORDS] for text in (baseline_answer, current_answer)
    )
    matcher = SequenceMatcher(
        None, list(map(str.strip, baseline_words)), list(map(str.strip, current_words)), autojunk=False
    )
    if not _MIN_SIMILARITY <= matcher.ratio() < 1:
        return None
    texts = [Text(), Text()]
    for opcode, *bounds in matcher.get_opcodes():
        for text, words, (style, template) in zip(
            texts,
            (baseline_words[bounds[0] : bounds[1]], current_words[bounds[2] : bounds[3]]),
            _DIFF_STYLES,
            strict=True,
        ):
            segment = "".join(words)
            if opcode != "equal" and words:
                text.append(segment.strip() if coloured else template.format(segment.strip()), style)
                text.append(" ")
            elif (
                max(len(baseline_answer), len(current_answer)) > max_length
                and len(words) > 3 * _CONTEXT_WORDS
            ):
                text.append(f"{''.join(words[:_CONTEXT_WORDS])}… {''.join(words[-_CONTEXT_WORDS:])}")
            else:
                text.append(segment)
    return [text if len(text) <= max_length else text[:max_length] + "…" for text in texts]


def _build_table(
    titles: Sequence[str], rows: Iterable[tuple[str, Sequence[Text]]], *, show_header: bool
) -> Table:
    label_column = Column(style="dim", no_wrap=True)
    columns = [Column(Text(sanitize_line(title)), overflow="fold", ratio=1) for title in titles[1:]]
    box_style = box.SIMPLE_HEAD if show_header else None
    table = Table(label_column, *columns, box=box_style, show_header=show_header, expand=True, padding=(0, 1))
    for name, cells in rows:
        if any(cells):
            table.add_row(Text(sanitize_line(name)), *cells)
    return table


def _format_title(run: CaseRun) -> str:
    trial_suffix = (
        f", pass {run.displayed_trace.pass_number} of {len(run.traces)}" if len(run.traces) > 1 else ""
    )
    return run.title + trial_suffix


def _iter_case_fields(explanation: Explanation) -> Iterator[tuple[str, str]]:
    """Yield (label, text) for the case's history, query, expectations, cause and edit status."""
    current, baseline = explanation.current, explanation.baseline
    is_edited = (
        baseline is not None and baseline.displayed_trace.case_hash != current.displayed_trace.case_hash
    )
    entry = current.log_entry or (baseline.log_entry if baseline and not is_edited else None) or _EMPTY_ENTRY
    for message in entry.history:
        yield message["role"].capitalize(), message["content"]
    yield "Query", entry.query
    for name, value in entry.expected.items():
        if name == "relevant_ids":
            value = ", ".join(document for document, grade in value.items() if grade > 0)
        yield name.replace("_", " ").capitalize(), _format_value(value)
    if explanation.note and explanation.note.reason:
        yield "Cause", f"{explanation.note.metric}: {explanation.note.reason}"
    if is_edited:
        yield "Edited", "the case has changed since the baseline, so the two are not compared"


def _collect_response_fields(run: CaseRun, metrics: Sequence[str]) -> dict[str, str]:
    """Return the text of each table row for `run`, by label.

    Ids and scores come from the bundle. The other fields require the private log.
    """
    trace, entry = run.displayed_trace, run.log_entry or _EMPTY_ENTRY
    response = entry.response or Response()
    retrieved = list_ranked_names(response) or trace.retrieved_chunk_ids
    passages = [
        truncate_text(text, _MAX_PASSAGE_LENGTH) for text in (response.contexts or [])[:_MAX_PASSAGES]
    ]
    calls = [f"{call.name} {_format_value(call.arguments or '')}" for call in response.tool_calls or ()]
    errors = [f"{name}: {kind}" for name, kind in (trace.score_errors or {}).items()]
    ranks = (trace.relevant_ranks or {}).items()
    return {
        "Answer": (response.answer or "") if run.log_entry else "(the text is not on this machine)",
        "Error": entry.error or trace.error or "\n".join(errors),
        "Citations": ", ".join(response.citations or ()),
        "Tool calls": "\n".join(calls),
        "Retrieved": format_truncated_list(list(retrieved), _MAX_DOCUMENTS),
        "Relevant": ", ".join(
            f"{name} {f'at rank {rank}' if rank else 'not retrieved'}" for name, rank in ranks
        ),
        "Passages": "\n".join(f"{rank}. {text}" for rank, text in enumerate(passages, 1)),
        "Injected": response.injected or "",
        **{metric: _format_scores(run, metric) for metric in metrics},
        "Judge's notes": "\n".join(f"{name}: {note}" for name, note in entry.notes.items()),
    }


def _format_scores(run: CaseRun, metric: str) -> str:
    """Return the score of `metric` in each trial, or a single score if all are formatted the same."""
    trial_values = (get_trace_values(trace) for trace in run.traces)
    scores = [values[metric] for values in trial_values if metric in values]
    score_texts = ["error" if score is None else format_metric_value(metric, score) for score in scores]
    return ", ".join(score_texts if len(set(score_texts)) > 1 else score_texts[:1])


def _format_value(value: object) -> str:
    if isinstance(value, list) and value:
        return "\n".join(map(_format_value, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def truncate_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length` characters and `max_length // 50` lines, noting the omitted count."""
    prefix = "\n".join(text[:max_length].split("\n")[: max(1, max_length // 50)])
    return text if prefix == text else f"{prefix}… ({len(text) - len(prefix):,} more characters)"
