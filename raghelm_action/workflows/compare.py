"""`raghelm compare` and `raghelm experiment`: compares runs with each other."""

from collections.abc import Callable, Iterator, Sequence
from copy import replace
from pathlib import Path

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.experiment import (
    Difference,
    DifferingCase,
    Experiment,
    ExperimentRun,
    Regression,
)
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import Comparison, MetricValue, ReadinessScorecard
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.gate.assessment import FAILING_STATUSES, Assessment
from raghelm_action.gate.baseline_validity import is_quality_metric
from raghelm_action.gate.baselines.reference_update import build_waiver_reference
from raghelm_action.gate.comparison import compare_tables
from raghelm_action.gate.decision import decide
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.regression import FLOAT_TOLERANCE, MIN_LATENCY_THRESHOLD_MS
from raghelm_action.gate.rules import FIXED_RULE
from raghelm_action.gate.variance import MACHINE_RELATIVE_ERROR
from raghelm_action.metrics.aggregation import MetricAggregator
from raghelm_action.metrics.catalog import PERCENTILES
from raghelm_action.metrics.statistics import apply_holm_correction
from raghelm_action.project.loading import apply_variant, load_project, resolve_config_directory
from raghelm_action.workflows.baselines import open_baseline
from raghelm_action.workflows.rekeying import align_hash_keys

_ALPHA = 0.05
_LATENCY_AND_COST_METRICS = ("latency_p50_ms", "latency_p95_ms", "cost_usd")


def compare_bundles(
    baseline_path: Path, current_path: Path, config: Path
) -> tuple[RAGRunManifest, ReadinessScorecard]:
    baseline, bundle = open_baseline(baseline_path), open_bundle(current_path)
    if bundle.manifest.run_id == baseline.manifest.run_id:
        raise InputError(f"run {bundle.manifest.run_id} would be compared with itself", "Name two runs.")
    if bundle.manifest.eval.selection:
        raise InputError(
            f"{current_path} is a selection of cases, which cannot produce a verdict", "Specify a full run."
        )
    return decide_against_baseline(*align_hash_keys([baseline, bundle], config))


def decide_against_baseline(baseline: Bundle, bundle: Bundle) -> tuple[RAGRunManifest, ReadinessScorecard]:
    """Compute the verdict of `bundle` against `baseline`, with the policy and trials of `bundle`.

    Nothing is written, so the result is not evidence.
    """
    evidence = replace_baseline(baseline, bundle)
    scorecard, _ = decide(evidence, FIXED_RULE)
    return evidence.manifest, scorecard


def replace_baseline(baseline: Bundle, bundle: Bundle) -> Evidence:
    return bundle.evidence.replace_baseline(
        baseline.to_baseline(), baseline.to_baseline_ref(), build_waiver_reference(baseline.evidence)
    )


def run_variants(config: Path, names: Sequence[str], run_variant: Callable[[str], Bundle]) -> Experiment:
    """Call `run_variant` for each variant in `names`, or for all configured variants if `names` is empty."""
    project = load_project(resolve_config_directory(config)[0], config.name)
    names = list(dict.fromkeys(names or project.config.variants))
    if len(names) < 2:
        hint = "List them in the config, such as `variants: {today: {}, wide: {env: {TOP_K: 20}}}`."
        raise project.build_config_error(("variants",), "an experiment needs two or more variants", hint)
    # Validate all variants first, so that an error in the last does not waste the calls of the others.
    for name in names:
        apply_variant(project, name)
    return build_experiment([(name, run_variant(name)) for name in names])


def compare_multiple_bundles(paths: Sequence[Path], config: Path) -> Experiment:
    bundles = align_hash_keys(list(map(open_bundle, paths)), config)
    return build_experiment(list(zip(list_run_names(bundles), bundles, strict=True)))


def list_run_names(bundles: Sequence[Bundle]) -> list[str]:
    """Return the variants or releases of `bundles` if they are distinct, or else their directory names."""
    names = [bundle.manifest.eval.variant or bundle.manifest.release_candidate for bundle in bundles]
    if None in names or len(set(names)) < len(names):
        return [bundle.path.name for bundle in bundles]
    return list(map(str, names))


def build_experiment(named_bundles: Sequence[tuple[str, Bundle]]) -> Experiment:
    """Compare each of `named_bundles` with the first, applying the Holm correction per metric."""
    baseline_bundle, bundles = named_bundles[0][1], [bundle for _, bundle in named_bundles]
    definitions = baseline_bundle.manifest.eval.metrics
    gated_metrics = [name for name in baseline_bundle.evidence.policy.metrics if name in definitions]
    quality_metrics = [name for name in gated_metrics if is_quality_metric(name, definitions[name])]
    has_errors = any(bundle.scorecard.cases.errored for bundle in bundles)
    displayed_metrics = dict.fromkeys(
        [*quality_metrics, *gated_metrics, *_LATENCY_AND_COST_METRICS, *["error_rate"] * has_errors]
    )
    evidences = (replace_baseline(baseline_bundle, bundle) for bundle in bundles[1:])
    assessments = [None, *(FIXED_RULE.assess(run, run.policy, run.scores) for run in evidences)]
    runs = [
        ExperimentRun(
            name=name,
            run_id=bundle.manifest.run_id,
            bundle=str(bundle.path),
            commit=bundle.manifest.source_control.short_description,
            decision=bundle.scorecard.decision,
            reasons=[
                f"{check.id} ({check.status}): {check.reason}"
                for check in bundle.scorecard.checks
                if check.status in FAILING_STATUSES
            ],
            metrics=bundle.summary.metrics,
            differences=_compute_paired_differences(baseline_bundle, bundle, assessment)
            if assessment
            else {},
            regressions=list(_iter_regressions(assessment)) if assessment else [],
        )
        for (name, bundle), assessment in zip(named_bundles, assessments, strict=True)
    ]
    for metric in definitions:
        tested_differences = [
            difference
            for run in runs
            if (difference := run.differences.get(metric)) and difference.p_value is not None
        ]
        for difference, significant in zip(
            tested_differences,
            apply_holm_correction([difference.p_value or 0.0 for difference in tested_differences], _ALPHA),
            strict=True,
        ):
            difference.beyond_noise = significant
    # Past a gate's threshold, the gate's own test decides, so that the table agrees with `compare` and `run`.
    for run, assessment in zip(runs, assessments, strict=True):
        for test in assessment.regression_tests.values() if assessment else ():
            if test.significance.exceeds_threshold and not test.gate.tag:
                run.differences[test.gate.metric].beyond_noise = test.result.code == "regressed"
    return Experiment(
        shown={
            name: definitions[name].better
            for name in displayed_metrics
            if name in baseline_bundle.summary.metrics
        },
        runs=runs,
        cases=[
            case
            for _, case in sorted(
                _iter_differing_cases(bundles, quality_metrics), key=lambda pair: (-pair[0], pair[1].case_id)
            )
        ],
    )


def _iter_regressions(assessment: Assessment) -> Iterator[Regression]:
    """Yield the failed test of each regression gate, with the cases that got worse and better."""
    for name, test in assessment.regression_tests.items():
        if test.result.status == "pass" or not (pairing := assessment.pairing):
            continue
        sign = 1 if test.change.better == "higher" else -1
        score_pairs = pairing.list_score_pairs(test.gate.metric, pairing.current.get_rows(test.gate.tag))
        changes = sorted(
            (sign * (current_score - baseline_score), pairing.current.table.cases[row].id)
            for row, baseline_score, current_score in score_pairs
        )
        yield Regression(
            gate=name,
            **test.result._asdict(),
            worse=[case_id for change, case_id in changes if change < -FLOAT_TOLERANCE],
            better=[case_id for change, case_id in reversed(changes) if change > FLOAT_TOLERANCE],
        )


def _compute_paired_differences(
    baseline_bundle: Bundle, bundle: Bundle, assessment: Assessment
) -> dict[str, Difference]:
    """Return the difference of `bundle` from `baseline_bundle` for each metric, by the paired t-test."""
    assert assessment.evidence.baseline
    table_comparison = compare_tables(
        assessment.evidence.baseline.scores,
        assessment.scores,
        assessment.policy.gates,
        replace(assessment.method, estimate_variance=None),
    )
    comparisons = table_comparison.build_comparisons(bundle.summary.metrics)
    baseline_metrics, current_metrics = baseline_bundle.summary.metrics, bundle.summary.metrics
    return {
        metric: _compute_latency_difference(comparison, baseline_metrics[metric], current_metrics[metric])
        if metric in PERCENTILES
        else _compute_difference(comparison)
        for metric, comparison in comparisons.items()
    }


def _compute_latency_difference(
    comparison: Comparison, baseline_value: MetricValue, current_value: MetricValue
) -> Difference:
    """Return the difference of a latency percentile, which has no paired test.

    Machine load makes two runs of the same code differ, so the difference is significant only if the
    confidence intervals are disjoint and the change is large.
    """
    intervals_are_disjoint = (baseline_value.high or 0) < (current_value.low or 0) or (
        current_value.high or 0
    ) < (baseline_value.low or 0)
    is_large = abs(comparison.change) > max(
        MIN_LATENCY_THRESHOLD_MS, 2 * MACHINE_RELATIVE_ERROR * comparison.baseline
    )
    empty_test_fields = dict.fromkeys(("low", "high", "p_value"))
    return Difference(
        change=comparison.change,
        paired=comparison.paired,
        beyond_noise=intervals_are_disjoint and is_large,
        **empty_test_fields,
    )


def _compute_difference(comparison: Comparison) -> Difference:
    p_value = comparison.p_value
    if p_value is not None:
        p_value = 1.0 if abs(comparison.change) <= FLOAT_TOLERANCE else 2 * min(p_value, 1 - p_value)
    return Difference(
        change=comparison.change,
        low=comparison.low,
        high=comparison.high,
        p_value=p_value,
        paired=comparison.paired,
        beyond_noise=False,
    )


def _iter_differing_cases(
    bundles: Sequence[Bundle], metrics: Sequence[str]
) -> Iterator[tuple[float, DifferingCase]]:
    """Yield each case whose scores differ across `bundles`, with its largest spread as a fraction of the
    metric's range.
    """
    definitions = bundles[0].manifest.eval.metrics
    aggregators = [
        MetricAggregator(bundle.evidence.table, bundle.manifest.eval.metrics) for bundle in bundles
    ]
    for case_id in aggregators[0].table.row_indexes:
        max_spread_entry: tuple[float, DifferingCase] | None = None
        for metric in metrics:
            scores = [_get_case_score(aggregator, metric, case_id) for aggregator in aggregators]
            present_scores, scale = [score for score in scores if score is not None], definitions[metric]
            spread = (
                (max(present_scores) - min(present_scores)) / ((scale.max or 1) - scale.min)
                if present_scores
                else 0
            )
            if spread > (max_spread_entry[0] if max_spread_entry else FLOAT_TOLERANCE):
                max_spread_entry = spread, DifferingCase(case_id=case_id, metric=metric, scores=scores)
        if max_spread_entry:
            yield max_spread_entry


def _get_case_score(aggregator: MetricAggregator, metric: str, case_id: str) -> float | None:
    row = aggregator.table.row_indexes.get(case_id)
    return (
        None
        if row is None or metric not in aggregator.definitions
        else aggregator.get_case_means(metric)[row]
    )
