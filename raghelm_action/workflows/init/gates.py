"""Selects the gates that `init` writes, for recognized metrics only, with a reason for each threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, floor, log10
from statistics import fmean
from typing import Any

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.checks import CASE_CHECKS, CHECKS
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.manifest import ScoreScale
from raghelm_action.contracts.ports import Recording
from raghelm_action.contracts.response import Response
from raghelm_action.datasets.score_names import infer_direction, is_overlap, is_time_or_cost
from raghelm_action.metrics import catalog
from raghelm_action.metrics.formatting import format_count
from raghelm_action.metrics.scorer import Scorer
from raghelm_action.scanning.redaction import is_publishable

_QUALITY_METRICS = ("f1", "ndcg@10", "recall@10", "text_recall@10", "tool_f1")
_CHECK_METRICS = tuple(name for name in CASE_CHECKS if name not in catalog.JUDGED_METRICS)
# A single failure of these checks is harmful, so their thresholds are never fitted to the file.
_ZERO_TOLERANCE_METRICS = tuple(name for name, check in CHECKS.items() if check.is_zero_tolerance)
_RETRIEVAL_CHECKS = tuple(name for name, check in CHECKS.items() if check.is_retrieval_only)
# The distance from the observed value to the threshold, as a fraction of the scale's width.
_THRESHOLD_MARGIN = 0.05
_INITIAL_MIN_THRESHOLD = 0.8
# These formats declare the direction of each score. If a row lacks a score, its test did not request it.
PER_TEST_SCORE_FORMATS = ("deepeval", "promptfoo")


@dataclass
class GateSelection:
    gates: list[dict[str, Any]] = field(default_factory=list)
    # The config's `scores`.
    scales: dict[str, dict[str, Any]] = field(default_factory=dict)
    # `reasons` has one line per gate, and `omissions` has one per metric or set of cases that has no gate.
    reasons: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    ungated: list[str] = field(default_factory=list)

    def add_gate(
        self, metric: str, reason: str, max_regression: str | None = "auto", /, **threshold: float
    ) -> None:
        self.gates.append(
            {"metric": metric, **threshold, **({"max_regression": max_regression} if max_regression else {})}
        )
        bounds = [f"at {'least' if key == 'min' else 'most'} {value:g}" for key, value in threshold.items()]
        regression_text = (
            "no worse than before"
            if max_regression == "auto"
            else f"at most {max_regression} worse than before"
        )
        self.reasons.append(f"{metric}: {next(iter(bounds), regression_text)} ({reason})")

    def add_zero_tolerance_gate(self, metric: str) -> None:
        definition = catalog.define_metric(metric, AgentConfig(), {})
        threshold = {"max": 0} if definition.better == "lower" else {"min": 1}
        self.add_gate(metric, "no case may fail it", None, **threshold)

    def add_length_and_latency_gates(self, max_characters: int = 2000) -> None:
        self.add_gate(
            "answer_length",
            "in characters, so that pasted documents are no answer",
            "50%",
            max=max_characters,
        )
        self.add_gate("latency_p95_ms", "initial threshold", None, max=10_000)
        self.add_gate("latency_p50_ms", "the median is steady enough to compare", "50%")

    def add_reference_free_gates(self, has_judge_model: bool, has_passages: bool = True) -> None:
        for metric in ["faithfulness"] * has_passages + ["answer_relevance"] * has_judge_model:
            self.add_gate(metric, "it needs no label", min=_INITIAL_MIN_THRESHOLD)

    def add_correctness_gate(self) -> None:
        """Add the gate that replaces `f1`, which would block a correct answer in other words."""
        self.add_gate("correctness", "the judge accepts any wording", min=_INITIAL_MIN_THRESHOLD)

    def ensure_judged_gate(self) -> None:
        if not any(gate["metric"] in catalog.JUDGED_METRICS for gate in self.gates):
            self.add_reference_free_gates(has_judge_model=True, has_passages=False)

    def mark_ungated_cases(self, cases: Sequence[Case]) -> None:
        self.ungated += (
            case_ids := [
                case.id for case in cases if not any(turn.get_expectations() for turn in _get_turns(case))
            ]
        )
        if case_ids:
            self.omissions.append(
                f"{format_count(len(case_ids), 'case')} with no expectation, listed under `ungated`"
            )


def _get_turns(case: Case) -> Sequence[Case]:
    return case.turns or (case,)


def _list_applicable_metrics(cases: Sequence[Case]) -> list[str]:
    turns = [turn for case in cases for turn in _get_turns(case)]
    metrics = {name: catalog.get_computed_metric(name) for name in (*_QUALITY_METRICS, *_CHECK_METRICS)}
    return [name for name, metric in metrics.items() if metric and any(map(metric.family.covers_case, turns))]


def _has_rubric(cases: Sequence[Case]) -> bool:
    return any(turn.rubric for case in cases for turn in _get_turns(case))


def select_starter_gates(is_sample: bool, has_judge_model: bool) -> GateSelection:
    """Return the gates of the starter project.

    With `is_sample` they are stricter, because the sample target returns the expected answers verbatim.
    """
    selection = GateSelection()
    if has_judge_model:
        selection.add_correctness_gate()
    else:
        selection.add_gate("f1", "the words of the expected answer", **({"min": 0.95} if is_sample else {}))
    selection.add_gate("contains", "the phrases that an answer must hold", min=0.9)
    selection.add_gate("ndcg@10", "the right document comes first", min=0.9)
    selection.add_length_and_latency_gates(100 if is_sample else 2000)
    return selection


def select_generated_suite_gates() -> GateSelection:
    """Return the gates for the cases that `raghelm generate` writes."""
    selection = GateSelection()
    for metric in ("text_recall@10", "correctness", "faithfulness", "declines"):
        selection.add_gate(metric, "initial threshold", min=_INITIAL_MIN_THRESHOLD)
    selection.add_gate("text_recall@1", "the order of the passages")
    selection.add_gate("f1", "it needs no judge")
    selection.add_length_and_latency_gates()
    return selection


def select_suite_gates(cases: Sequence[Case], has_judge_model: bool) -> GateSelection:
    """Return a gate for each metric that applies to `cases`, or reference-free gates if none does."""
    selection, applicable_metrics = (
        GateSelection(),
        _list_applicable_metrics(cases) + ["rubric"] * _has_rubric(cases),
    )
    for metric in applicable_metrics:
        if metric in _ZERO_TOLERANCE_METRICS:
            selection.add_zero_tolerance_gate(metric)
        elif metric == "f1" and has_judge_model:
            selection.add_correctness_gate()
        else:
            selection.add_gate(metric, "initial threshold", min=_INITIAL_MIN_THRESHOLD)
    if applicable_metrics:
        selection.mark_ungated_cases(cases)
    else:
        selection.add_reference_free_gates(has_judge_model)
    # A retrieval-only target returns no answer to measure.
    if not applicable_metrics or any(
        "@" not in metric and metric not in _RETRIEVAL_CHECKS for metric in applicable_metrics
    ):
        if has_judge_model:
            selection.ensure_judged_gate()
        selection.add_length_and_latency_gates()
    return selection


@dataclass
class ResultStatistics:
    """Statistics of a results file. `row_count` counts each case in each trial, answered or not."""

    row_count: int = 0
    answered_count: int = 0
    with_passages_count: int = 0
    computed_scores: dict[str, list[float | None]] = field(default_factory=dict)
    provided_scores: dict[str, list[float | None]] = field(default_factory=dict)
    measurements: dict[str, list[float]] = field(default_factory=dict)

    def add_response(self, scorer: Scorer, case: Case, response: Response) -> None:
        self.answered_count += 1
        self.with_passages_count += bool(response.answer and response.contexts)
        for turn, turn_response in zip(_get_turns(case), response.turns or [response], strict=False):
            for name, value in scorer.score_case(turn, turn_response)[0].items():
                if not catalog.is_custom_score(name):
                    self.computed_scores.setdefault(name, []).append(value)
        for name, value in response.scores.items():
            if is_publishable((response.written_names or {}).get(name, name)):
                self.provided_scores.setdefault(name, []).append(value)
        length = None if response.answer is None else len(response.answer)
        measurements = {
            "answer_length": length,
            "latency_p95_ms": response.latency_ms,
            "cost_usd": response.cost_usd,
        }
        for name, measurement in measurements.items():
            self.measurements.setdefault(name, []).extend([] if measurement is None else [measurement])


def collect_statistics(recording: Recording, cases: Sequence[Case]) -> ResultStatistics:
    scorer, stats = Scorer(_list_applicable_metrics(cases), AgentConfig(), {}), ResultStatistics()
    for case, trial_number, outcome in recording.replay(cases):
        stats.row_count = max(stats.row_count, trial_number * len(cases))
        if not isinstance(outcome, CallError):
            stats.add_response(scorer, case, outcome)
    return stats


def select_results_gates(
    recording: Recording,
    cases: Sequence[Case],
    stats: ResultStatistics,
    directions: Mapping[str, str],
    has_judge_model: bool,
) -> GateSelection:
    """Return gates with thresholds fitted to `stats`. `directions` has the user's `--better` values."""
    selection = GateSelection()
    for name in sorted(stats.provided_scores):
        _infer_score_gate(selection, name, recording, stats, directions.get(name))
    covers_all_cases = _has_quality_gate(selection)
    for metric, values in stats.computed_scores.items():
        if values.count(None) == len(values):
            selection.omissions.append(f"{metric}, since the file lacks what it would score")
            selection.ungated += [metric] * (metric in _CHECK_METRICS)
        elif metric in _ZERO_TOLERANCE_METRICS:
            selection.add_zero_tolerance_gate(metric)
        elif metric == "f1" and has_judge_model:
            selection.add_correctness_gate()
        else:
            # A missing value counts as the worst score, as it does in the gate.
            normalized_mean = sum(filter(None, values)) / (
                len(values) + stats.row_count - stats.answered_count
            )
            selection.add_gate(
                metric,
                _format_threshold_reason(normalized_mean, normalized_mean > 0),
                min=_compute_min_threshold(normalized_mean) if normalized_mean else _INITIAL_MIN_THRESHOLD,
            )
    if _has_rubric(cases):
        selection.add_gate("rubric", "initial threshold", min=_INITIAL_MIN_THRESHOLD)
    if not _has_quality_gate(selection):
        selection.add_reference_free_gates(has_judge_model, has_passages=stats.with_passages_count > 0)
        covers_all_cases = True
    if not _has_quality_gate(selection):
        return GateSelection(omissions=selection.omissions)
    if has_judge_model and stats.measurements["answer_length"]:
        selection.ensure_judged_gate()
    if not covers_all_cases:
        selection.mark_ungated_cases(cases)
    _add_measurement_gates(selection, recording, stats)
    return selection


def _add_measurement_gates(selection: GateSelection, recording: Recording, stats: ResultStatistics) -> None:
    for metric, measurements in stats.measurements.items():
        # promptfoo serves later runs from its cache, and those results have no latency or cost.
        may_be_missing = recording.source.format == "promptfoo" and metric != "answer_length"
        if len(measurements) == stats.answered_count and any(measurements) and not may_be_missing:
            observed = max(measurements) if metric == "latency_p95_ms" else fmean(measurements)
            min_threshold = {"answer_length": 100, "latency_p95_ms": 100}.get(metric, 0)
            selection.add_gate(
                metric, f"the file has {observed:.4g}", None, max=max(_round_up(2 * observed), min_threshold)
            )


def _has_quality_gate(selection: GateSelection) -> bool:
    return not all(is_time_or_cost(gate["metric"].removeprefix("scores.")) for gate in selection.gates)


def _infer_score_gate(
    selection: GateSelection,
    name: str,
    recording: Recording,
    stats: ResultStatistics,
    explicit_direction: str | None,
) -> None:
    metric, values, is_per_test = (
        f"scores.{name}",
        stats.provided_scores[name],
        recording.source.format in PER_TEST_SCORE_FORMATS,
    )
    usable_values, declared_scale = (
        [value for value in values if value is not None],
        recording.scales.get(name),
    )
    score_direction = explicit_direction or (
        declared_scale.better if declared_scale else "higher" if is_per_test else infer_direction(name)
    )
    scale = declared_scale or _infer_scale(name, usable_values, score_direction == "lower", is_per_test)
    if score_direction is None:
        selection.omissions.append(
            f"{metric}, whose direction is unknown (--better {name}=higher, or =lower)"
        )
    elif 2 * len(usable_values) <= stats.answered_count or (
        is_per_test and len(values) < stats.answered_count
    ):
        selection.omissions.append(f"{metric}, which many rows lack")
    elif (
        scale is None
        or min(usable_values) < scale.min - _THRESHOLD_MARGIN
        or max(usable_values) > scale.max + _THRESHOLD_MARGIN
    ):
        selection.omissions.append(
            f"{metric}, whose range is unknown (give it under `scores:` in the config)"
        )
    else:
        scale = scale.model_copy(update={"better": score_direction})
        if scale != (declared_scale or ScoreScale()):
            selection.scales[name] = scale.model_dump()
        _add_score_gate(selection, name, scale, usable_values, stats.row_count)


def _add_score_gate(
    selection: GateSelection, name: str, scale: ScoreScale, values: list[float], row_count: int
) -> None:
    is_lower_better, width, mean = scale.better == "lower", scale.max - scale.min, fmean(values)
    if is_lower_better and is_time_or_cost(name):
        selection.add_gate(f"scores.{name}", f"the file has {mean:.4g}", None, max=_round_up(1.5 * mean))
        return
    normalized_mean = (
        sum(scale.max - value if is_lower_better else value - scale.min for value in values)
        / width
        / row_count
    )
    # A judge's score in the worse half of its scale is a bad result, so the threshold is not fitted to it.
    is_fitted = normalized_mean > 0 if is_overlap(name) else normalized_mean >= 0.5
    offset_from_worst = (_compute_min_threshold(normalized_mean) if is_fitted else 0.5) * width
    threshold = (
        {"max": round(scale.max - offset_from_worst, 4)}
        if is_lower_better
        else {"min": round(scale.min + offset_from_worst, 4)}
    )
    selection.add_gate(f"scores.{name}", _format_threshold_reason(mean, is_fitted), "auto", **threshold)


def _infer_scale(
    name: str, values: list[float], is_lower_better: bool, is_per_test: bool
) -> ScoreScale | None:
    if not values or min(values) < 0:
        return None
    if is_lower_better and is_time_or_cost(name):
        return ScoreScale(max=10 ** ceil(log10(max(*values, 0.01) * 100)))
    # Azure's older `gpt_` scores range from 1 to 5. On a scale of 0 to 1, the worst score would look perfect.
    scale_max = next((scale_max for scale_max in (1, 5, 10, 100) if max(values) <= scale_max + 1e-6), None)
    scale_max = 5 if scale_max == 1 and name.startswith("gpt_") and min(values) >= 1 else scale_max
    if scale_max is None or (is_per_test and scale_max > 1):
        return None
    return ScoreScale(min=1 if scale_max == 5 and min(values) >= 1 else 0, max=scale_max)


def _compute_min_threshold(normalized_mean: float) -> float:
    return round(max(floor(100 * (normalized_mean - _THRESHOLD_MARGIN) + 1e-9) / 100, normalized_mean / 2), 4)


def _format_threshold_reason(value: float, is_fitted: bool) -> str:
    return f"the file has {value:.3g}" + (
        "" if is_fitted else ", which is too poor for a threshold, and blocks"
    )


def _round_up(amount: float) -> float:
    """Round `amount` up to two significant digits."""
    if amount <= 0:
        return 0
    unit = 10.0 ** (floor(log10(amount)) - 1)
    rounded = float(f"{ceil(amount / unit) * unit:.2g}")
    return int(rounded) if rounded >= 10 else rounded
