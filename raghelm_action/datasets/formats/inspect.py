"""Read an Inspect evaluation log."""

from typing import Any

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.datasets.cells import parse_cell_number, to_cell
from raghelm_action.datasets.fields import get_column_names, get_known_failure
from raghelm_action.datasets.records import Record
from raghelm_action.datasets.table import ReadOptions, Table
from raghelm_action.files.json_document import JsonDocument
from raghelm_action.files.source import SourceFile
from raghelm_action.parsing.usage import get_token_counts

_SCORE_BY_GRADE = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
# A retrieval solver stores these fields in the sample's metadata.
_RETRIEVAL_COLUMNS = get_column_names("retrieved", "contexts", "citations")


def read_table(file: SourceFile, document: JsonDocument, options: ReadOptions) -> Table:
    log = document.value
    samples = log.get("samples") or []
    if log.get("invalidated"):
        raise file.build_error(None, "the log has invalidated samples", "Run `inspect eval-retry` on it.")
    if not samples:
        raise file.build_error(None, "the log holds no samples", "Run Inspect without --no-log-samples.")
    queries = {sample["id"]: _extract_query(sample) for sample in samples}
    # Inspect numbers samples that have no id, and those numbers change when the dataset changes.
    has_generated_ids = all(isinstance(sample_id, int) for sample_id in queries) and len(
        set(queries.values())
    ) == len(queries)
    rows: list[Record] = []
    for line, sample in zip(document.iter_item_lines("samples"), samples, strict=False):
        key_fields = {"id": None if has_generated_ids else sample["id"], "query": queries[sample["id"]]}
        key_fields["known_failure"] = get_known_failure(sample.get("metadata"))
        rows.append((line, key_fields | _convert_sample(sample, log["eval"].get("model"))))
    expected_sample_count = max((log.get("results") or {}).get("total_samples", 0), len(samples))
    suite_error = None
    if log["status"] != "success" or len(samples) < expected_sample_count:
        hint = "Finish it with `inspect eval-retry`, or give a suite."
        suite_error = BadValueError("the log lacks samples of its run", hint)
    return Table("inspect", rows, has_explicit_scores=True, suite_error=suite_error)


def _resolve_text(content: Any, sample: dict[str, Any]) -> str:
    """Return the text of `content`, resolving `attachment://` references to the attachments of `sample`."""
    if not isinstance(content, str):
        return "\n".join(
            _resolve_text(part["text"], sample) for part in content if part.get("type") == "text"
        )
    return str((sample.get("attachments") or {}).get(content.removeprefix("attachment://"), content))


def _extract_query(sample: dict[str, Any]) -> str:
    sample_input = sample["input"]
    if isinstance(sample_input, list):
        sample_input = ([message for message in sample_input if message["role"] == "user"] or sample_input)[
            -1
        ]["content"]
    return _resolve_text(sample_input, sample)


def _convert_sample(sample: dict[str, Any], model: str | None) -> dict[str, Any]:
    output = sample.get("output") or {}
    choices = output.get("choices")
    answer = output.get("completion") or (choices[0]["message"]["content"] if choices else None)
    tool_calls = [
        call for message in sample.get("messages") or [] for call in message.get("tool_calls") or []
    ]
    usage = (sample.get("model_usage") or {}).get(model) or {}
    error, duration_seconds = sample.get("error"), sample.get("total_time")
    return {
        **{
            name: value
            for name, value in (sample.get("metadata") or {}).items()
            if name in _RETRIEVAL_COLUMNS
        },
        "expected_answer": sample.get("target"),
        "epoch": sample.get("epoch", 1),
        "error": (error.get("message") or "the sample failed") if error else output.get("error"),
        "answer": None if answer is None else _resolve_text(answer, sample),
        "tool_calls": [{"name": call["function"], "arguments": call.get("arguments")} for call in tool_calls],
        "input_tokens": get_token_counts(usage)["input_tokens"],
        "output_tokens": usage.get("output_tokens"),
        "cost_usd": usage.get("total_cost"),
        "latency_ms": None if duration_seconds is None else duration_seconds * 1000,
        "scores": _flatten_scores(sample.get("scores") or {}),
    }


def _flatten_scores(scorers: dict[str, Any]) -> dict[str, float | None]:
    values = {}
    for scorer, score in scorers.items():
        if isinstance(value := score.get("value"), dict):
            values.update({f"{scorer}_{part}": part_value for part, part_value in value.items()})
        else:
            values[scorer] = value
    return {name: _parse_score(value) for name, value in values.items()}


def _parse_score(value: object) -> float | None:
    return (
        _SCORE_BY_GRADE[value]
        if isinstance(value, str) and value in _SCORE_BY_GRADE
        else parse_cell_number(to_cell(value))
    )
