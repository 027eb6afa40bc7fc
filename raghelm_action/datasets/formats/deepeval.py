"""Read a DeepEval test run."""

import re
from collections import Counter
from typing import Any

from raghelm_action.contracts.manifest import ScoreScale
from raghelm_action.datasets.fields import get_known_failure, normalize_column_name
from raghelm_action.datasets.records import Record
from raghelm_action.datasets.table import ReadOptions, Table
from raghelm_action.files.json_document import JsonDocument
from raghelm_action.files.source import SourceFile

# DeepEval names an unnamed test case after its index or its pytest test.
_GENERATED_NAME = re.compile(r"(conversational_)?test_case_\d+|test\w*\[.*", re.DOTALL)
_LEGACY_LOWER_IS_BETTER = ("hallucination", "bias", "toxicity", "misuse")


def read_table(file: SourceFile, document: JsonDocument, options: ReadOptions) -> Table:
    test_run = document.value.get("testRunData", document.value)
    if "testCases" not in test_run:
        hint = "Set DEEPEVAL_RESULTS_FOLDER when you run DeepEval, and use the file that it writes there."
        raise file.build_error(None, "the file holds a link to a test run, and no results", hint)
    cases = [
        line_and_case
        for key in ("testCases", "conversationalTestCases")
        for line_and_case in zip(document.iter_item_lines(key), test_run.get(key) or [], strict=False)
    ]
    name_counts = Counter(case.get("name") for _, case in cases)
    rows: list[Record] = []
    verdicts_by_metric: dict[str, list[dict[str, Any]]] = {}
    for line, case in cases:
        metrics = _collect_metrics(case)
        for metric, metric_data in metrics.items():
            verdicts_by_metric.setdefault(metric, []).append(metric_data)
        name = case.get("name")
        has_explicit_name = name and name_counts[name] == 1 and not _GENERATED_NAME.fullmatch(name)
        rows.append((line, {"id": name if has_explicit_name else None, **_convert_case(case, metrics)}))
    scales = {
        str(name): ScoreScale(better="lower")
        for name in verdicts_by_metric
        if _is_lower_better(name, verdicts_by_metric[name])
    }
    return Table("deepeval", rows, scales, has_explicit_scores=True)


def _collect_metrics(case: dict[str, Any]) -> dict[str, dict[str, Any]]:
    metrics: dict[str, dict[str, Any]] = {}
    name_counts = Counter(["success"])
    for metric_data in [*(case.get("metricsData") or []), *_collect_other_verdicts(case)]:
        name = normalize_column_name(
            re.sub(r" [\[(](Conversational )?(GEval|DAG)[\])]$", "", metric_data["name"])
        )
        name_counts[name] += 1
        metrics[name if name_counts[name] == 1 else f"{name}_{name_counts[name]}"] = metric_data
    return metrics


def _collect_other_verdicts(case: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the expectations and classifications of `case` in the format of `metricsData` entries.

    A classification without an expected label has no verdict, and is omitted.
    """
    verdicts = [
        classification | {"score": classification.get("success")}
        for classification in case.get("classifications") or []
        if classification.get("success") is not None or classification.get("error")
    ]
    if expectations := case.get("expectationsData"):
        score = expectations.get("success") if expectations.get("score") is None else expectations["score"]
        verdicts.append(expectations | {"name": "expectations", "score": score})
    return verdicts


def _convert_case(case: dict[str, Any], metrics: dict[str, dict[str, Any]]) -> dict[str, Any]:
    texts_by_role: dict[str, list[str]] = {}
    for turn in case.get("turns") or []:
        texts_by_role.setdefault(turn["role"], []).append(turn["content"])
    answer = texts_by_role["assistant"][-1] if "assistant" in texts_by_role else case.get("actualOutput")
    scores = {
        name: None if metric_data.get("error") else metric_data.get("score")
        for name, metric_data in metrics.items()
    }
    has_no_output = answer is None and (not scores or None in scores.values())
    duration_seconds = case.get("completionTime")
    return {
        "query": case.get("input") or case.get("scenario") or "\n".join(texts_by_role.get("user", [])),
        "expected_answer": case.get("expectedOutput"),
        "expected_tools": case.get("expectedTools"),
        "tags": case.get("tags"),
        "known_failure": get_known_failure(case.get("metadata") or case.get("additionalMetadata")),
        "error": "the test case has no output" if has_no_output else None,
        "answer": answer,
        "contexts": case.get("retrievalContext"),
        "tool_calls": case.get("toolsCalled"),
        "input_tokens": case.get("inputTokenCount"),
        "output_tokens": case.get("outputTokenCount"),
        "cost_usd": case.get("tokenCost"),
        "latency_ms": None if duration_seconds is None else duration_seconds * 1000,
        # A case that no metric scored does not count as a success, regardless of DeepEval's default.
        "scores": scores | {"success": case.get("success") if scores or case.get("trace") else None},
    }


def _is_lower_better(name: str, verdicts: list[dict[str, Any]]) -> bool:
    """Return whether lower is better for the metric `name`.

    DeepEval reversed some metrics between releases, so the direction is inferred from `verdicts`.
    """
    for metric_data in verdicts:
        score, threshold, success = (
            metric_data.get("score"),
            metric_data.get("threshold"),
            metric_data.get("success"),
        )
        is_comparable = (
            isinstance(score, int | float) and isinstance(threshold, int | float) and score == score
        )
        if is_comparable and success is not None and score != threshold and not metric_data.get("error"):
            return bool(success == (metric_data["score"] < metric_data["threshold"]))
    # A classifier with the same name has no threshold, and scores 1 if it returned the expected label.
    is_metric = "label" not in verdicts[0] and "expectedLabel" not in verdicts[0]
    return name in _LEGACY_LOWER_IS_BETTER and is_metric and verdicts[0].get("threshold") != 1
