"""The Markdown section of `reports.show_answers`. It contains user text."""

from collections.abc import Iterator, Sequence

from raghelm_action.reports.escaping import format_code_block, format_code_span, sanitize_line, sanitize_text
from raghelm_action.reports.explanation import Explanation, truncate_text

_MAX_TEXT_LENGTH = 1000


def render_answers(explanations: Sequence[Explanation]) -> str:
    """Return the query and answers of each of `explanations` that has text, or "" if none has."""
    blocks = [block for explanation in explanations for block in _iter_blocks(explanation)]
    return "\n\n".join(["\n### Worst answers", *blocks]) + "\n" if blocks else ""


def _iter_blocks(explanation: Explanation) -> Iterator[str]:
    current = explanation.current
    if current.log_entry is None:
        return
    yield f"#### {format_code_span(sanitize_line(current.displayed_trace.case_id))}"
    texts = {"Query": current.log_entry.query}
    for run in (explanation.baseline, current):
        if run and run.log_entry and run.log_entry.response and run.log_entry.response.answer is not None:
            texts[run.title] = run.log_entry.response.answer
    for title, text in texts.items():
        # A code block can neither format text, load an image nor mention a user.
        yield f"{title}\n{format_code_block(sanitize_text(truncate_text(text, _MAX_TEXT_LENGTH)))}"
