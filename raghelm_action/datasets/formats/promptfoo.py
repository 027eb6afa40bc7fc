"""Read the output of `promptfoo eval -o FILE.json`, format versions 2 and 3."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from raghelm_action.contracts.case import derive_case_id
from raghelm_action.contracts.errors import InputError
from raghelm_action.datasets.cells import to_cell
from raghelm_action.datasets.fields import (
    KEY_ALIASES,
    get_column_names,
    get_known_failure,
    match_columns,
    normalize_column_name,
)
from raghelm_action.datasets.records import Record
from raghelm_action.datasets.table import ReadOptions, Table
from raghelm_action.files.json_document import JsonDocument
from raghelm_action.files.source import SourceFile

Result = tuple[int | None, dict[str, Any]]

_FAILED_WITH_ERROR = 2
# Variables such as `rubric` or `history` are inputs to promptfoo's prompt or grader, not case fields.
_CASE_COLUMNS = get_column_names(
    *("id", "query", "expected_answer", "relevant_ids", "contains", "not_contains", "case_sensitive"),
    *("expected_tools", "forbidden_tools", "tags", "known_failure"),
) - {"messages"}


def derive_distinct_ids(identities: Sequence[Sequence[object]]) -> list[str | None]:
    """Derive an id for each of `identities`, because promptfoo tests have none.

    The id is None if the query, which is the first part of an identity, is sufficient. Otherwise it is
    derived from the shortest prefix of the identity that is unique.
    """
    query_counts = Counter(parts[0] for parts in identities)
    keys = [
        [json.dumps(part, sort_keys=True) for part in (parts if query_counts[parts[0]] > 1 else parts[:1])]
        for parts in identities
    ]
    variants = {tuple(parts) for parts in keys}
    prefix_counts = Counter(parts[:depth] for parts in variants for depth in range(1, len(parts) + 1))
    ids: list[str | None] = []
    for parts in keys:
        depth = next(depth for depth in range(1, len(parts) + 1) if prefix_counts[tuple(parts[:depth])] == 1)
        ids.append(derive_case_id(" ".join(parts[:depth])) if depth > 1 else None)
    return ids


def read_table(file: SourceFile, document: JsonDocument, options: ReadOptions) -> Table:
    summary = document.value["results"] if "evalId" in document.value else document.value
    if summary.get("version") not in (2, 3):
        raise file.build_error(
            None, "the output is not of version 2 or 3", "Write it with a current promptfoo."
        )
    results: list[Result] = list(zip(document.iter_item_lines("results"), summary["results"], strict=False))
    results = _filter_results(file, results, "provider", options.provider, _get_provider_name)
    results = _filter_results(file, results, "prompt", options.prompt, _get_prompt_name)
    if len(prompt_indexes := {result.get("promptIdx") for _, result in results}) > 1:
        message = f"{len(prompt_indexes)} providers or prompts have the same name"
        raise file.build_error(None, message, "Give each a `label` in promptfoo's config.")
    cases = [_extract_case(result, options) for _, result in results]
    ids = derive_distinct_ids([identity for _, identity in cases])
    trial_counts: Counter[object] = Counter()
    rows: list[Record] = []
    for (line, result), (case, identity), distinct_id in zip(results, cases, ids, strict=True):
        trial_counts[test_key := (distinct_id, identity[0])] += 1
        rows.append(
            (line, {"id": distinct_id, **case, **_extract_outcome(result), "pass": trial_counts[test_key]})
        )
    return Table("promptfoo", rows, has_explicit_scores=True)


def _get_provider_name(result: dict[str, Any]) -> str:
    return str(result["provider"].get("label") or result["provider"]["id"])


def _get_prompt_name(result: dict[str, Any]) -> str:
    return str(result["prompt"].get("label") or result["prompt"].get("display") or result.get("promptId"))


def _filter_results(
    file: SourceFile,
    results: list[Result],
    key: str,
    requested_name: str | None,
    get_name: Callable[[Any], str],
) -> list[Result]:
    """Return the `results` of one provider or prompt, selected by its full name or by a unique substring."""
    names = list(dict.fromkeys(get_name(result) for _, result in results))
    matches = (
        [requested_name]
        if requested_name in names
        else [name for name in names if (requested_name or "") in name]
    )
    if names and len(matches) != 1:
        message = f"the output has {len(names)} {key}s"
        if requested_name:
            message = f"`{key}` matches {len(matches)} of the output's {key}s"
        hint = f"Set `target.results.{key}` to one name, or to a part of it."
        # Names go in `detail`: a prompt's name is often its text, and a provider's may be a URL with an API
        # key.
        detail = "\n".join(f"  {name!r:.200}" for name in names)
        raise InputError(message, hint, where=file.name, detail=detail)
    return [(line, result) for line, result in results if get_name(result) in matches]


def _extract_case(result: dict[str, Any], options: ReadOptions) -> tuple[dict[str, Any], list[object]]:
    """Return the variables of `result` that are case fields, and the identity of its test."""
    test = result.get("testCase") or {}
    raw_variables = test.get("vars") or result.get("vars") or {}
    variables = {
        normalize_column_name(name): value
        for name, value in raw_variables.items()
        if not name.startswith("_")
    }
    mapped_columns = set().union(*options.columns.values())
    case = {
        name: to_cell(value)
        for name, value in variables.items()
        if name in _CASE_COLUMNS or name in mapped_columns
    }
    if mark := get_known_failure(test.get("metadata")):
        case["known_failure"] = mark
    variables.pop("known_failure", None)
    query_columns = match_columns(case, {"query": KEY_ALIASES["query"]}, options.columns).get("query")
    if not query_columns:
        single_value = next(iter(variables.values())) if len(variables) == 1 else None
        case["query"] = (
            single_value if isinstance(single_value, str) else json.dumps(variables, sort_keys=True)
        )
    query = str(case[query_columns[0] if query_columns else "query"])
    return case, [query, variables, test.get("assert"), test.get("description")]


def _extract_outcome(result: dict[str, Any]) -> dict[str, Any]:
    response, grading = result.get("response") or {}, result.get("gradingResult") or {}
    # `error` also holds the reason for a failed assertion, which is a score and not an error.
    has_error = result.get("failureReason") == _FAILED_WITH_ERROR or (result.get("error") and not grading)
    if has_error or response.get("error"):
        return {"error": response.get("error") or result.get("error") or "the provider failed"}
    output, usage = response.get("output"), response.get("tokenUsage") or {}
    text = output if isinstance(output, str | None) else json.dumps(output, ensure_ascii=False)
    fields: dict[str, Any] = {"answer": text}
    if isinstance(output, list) and all(isinstance(item, str | int) for item in output):
        fields["retrieved"] = output
    elif isinstance(output, dict):
        fields |= {
            key: output[key] for key in ("answer", "retrieved", "contexts", "citations") if key in output
        }
    return fields | {
        "input_tokens": usage.get("prompt"),
        "output_tokens": usage.get("completion"),
        # The cost and latency of a cached response do not measure the provider.
        "cost_usd": None if response.get("cached") else result.get("cost"),
        "latency_ms": None if response.get("cached") else result.get("latencyMs"),
        "scores": _extract_scores(result, grading),
    }


def _iter_components(grading: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for component in grading.get("componentResults") or []:
        yield from _iter_components(component)
    yield grading


def _iter_assertions(grading: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the assertions of `grading`, skipping the component copies that promptfoo lists after each."""
    pending_copies: list[dict[str, Any]] = []
    for assertion in grading.get("componentResults") or []:
        if pending_copies and pending_copies.pop(0) | {"assertion": None} == assertion | {"assertion": None}:
            continue
        pending_copies = list(assertion.get("componentResults") or [])
        yield assertion


def _count_summands(grading: dict[str, Any], metric: str) -> int:
    """Return the number of assertions that were summed into the named score `metric`.

    Releases that write `namedScoreWeights` already average them, so the count is then 1.
    """
    if "namedScoreWeights" in grading:
        return 1
    summand_count = 0
    for assertion in _iter_assertions(grading):
        set_metric = (assertion.get("metadata") or {}).get("assertSetMetric")
        if metric in ((assertion.get("assertion") or {}).get("metric"), set_metric):
            summand_count += 1
        elif metric in (assertion.get("namedScores") or {}):
            summand_count += _count_summands(assertion, metric)
    return summand_count or 1


def _extract_scores(result: dict[str, Any], grading: dict[str, Any]) -> dict[str, Any]:
    components = list(_iter_components(grading))
    named_scores: dict[str, Any] = {}
    for component in [*components, result]:
        named_scores.update(component.get("namedScores") or component.get("named_scores") or {})
    scores = {
        normalize_column_name(name): value / _count_summands(grading, name)
        if isinstance(value, int | float)
        else value
        for name, value in named_scores.items()
    }
    scores.update(score=result.get("score"), success=result["success"])
    for component in components:
        if (component.get("metadata") or {}).get("graderError"):
            metric = (component.get("assertion") or {}).get("metric") or "score"
            scores.update(dict.fromkeys(("score", "success", normalize_column_name(metric))))
    return scores
