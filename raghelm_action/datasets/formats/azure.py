"""Read the output of Azure AI Evaluation's `evaluate()`."""

from typing import Any

from raghelm_action.contracts.manifest import ScoreScale
from raghelm_action.datasets.fields import normalize_column_name
from raghelm_action.datasets.records import read_json_records
from raghelm_action.datasets.table import ReadOptions, Table
from raghelm_action.datasets.unused import UnusedParts
from raghelm_action.files.json_document import JsonDocument
from raghelm_action.files.source import SourceFile

_SCALES = {
    **dict.fromkeys(
        ("groundedness", "relevance", "coherence", "fluency", "similarity", "retrieval"),
        ScoreScale(min=1, max=5),
    ),
    **dict.fromkeys(
        ("violence_score", "sexual_score", "self_harm_score", "hate_unfairness_score"),
        ScoreScale(min=0, max=7, better="lower"),
    ),
}


def read_table(file: SourceFile, document: JsonDocument, options: ReadOptions) -> Table:
    if "query" in options.columns:
        # The config maps the raw column names, so the rows are not converted.
        return Table("json", read_json_records(file, document, UnusedParts(file)))
    raw_rows = document.value["rows"]
    score_names = _build_score_names(raw_rows)
    rows = [
        (line, _convert_row(row, score_names))
        for line, row in zip(document.iter_item_lines("rows"), raw_rows, strict=False)
    ]
    scales = {
        name: _SCALES[metric]
        for key, name in score_names.items()
        if (metric := _get_metric_name(key)) in _SCALES
    }
    return Table("azure", rows, scales, has_explicit_scores=True)


def _get_metric_name(key: str) -> str:
    return key.rpartition(".")[2]


def _build_score_names(rows: list[dict[str, Any]]) -> dict[str, str]:
    """Map each `outputs.EVALUATOR.METRIC` key to METRIC, or to EVALUATOR_METRIC if two evaluators share
    METRIC.
    """
    score_keys = {
        key: None
        for row in rows
        for key, value in row.items()
        if key.startswith("outputs.") and key.count(".") > 1 and isinstance(value, int | float)
        if not key.endswith(("_threshold", "_tokens")) and key.replace(".gpt_", ".") not in row.keys() - {key}
    }
    metrics = list(map(_get_metric_name, score_keys))
    return {
        key: normalize_column_name(
            _get_metric_name(key)
            if metrics.count(_get_metric_name(key)) == 1
            else key.removeprefix("outputs.")
        )
        for key in score_keys
    }


def _convert_row(row: dict[str, Any], score_names: dict[str, str]) -> dict[str, Any]:
    """Convert `row` to the standard columns. The target's `outputs.NAME` overrides `inputs.NAME`."""
    fields = {
        normalize_column_name(_get_metric_name(key)): value
        for prefix in ("inputs.", "outputs.")
        for key, value in row.items()
        if key.startswith(prefix) and key.count(".") == 1
    }
    if isinstance(conversation := fields.pop("conversation", None), dict):
        fields["messages"] = conversation["messages"]
    if "context" in fields:
        fields["contexts"] = fields.pop("context")
    return fields | {"scores": {name: row.get(key) for key, name in score_names.items()}}
