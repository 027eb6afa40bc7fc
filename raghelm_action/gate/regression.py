"""Classify a degradation under a gate's `max_regression`: it passes, needs review or blocks.

A degradation fails its gate if it exceeds the threshold and is statistically significant. The null hypothesis
is no change, and the tests are one-sided. `fixed_sample.py` and `sequential.py` determine significance.

With `max_regression: auto`, the threshold is `AUTO_THRESHOLD_FRACTION` of the baseline value, and a
degradation that is not significant can pass up to `AUTO_REVIEW_FRACTION` of it.
"""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from msgspec import Struct

from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.scorecard import Comparison
from raghelm_action.contracts.types import Status
from raghelm_action.gate.pairing import MetricChange
from raghelm_action.metrics.catalog import PERCENTILES
from raghelm_action.metrics.formatting import format_count, format_distinct_values, format_metric_value
from raghelm_action.metrics.statistics import compute_t_critical

# The family-wise error rate of the tests whose variance is estimated between trials.
ALPHA = 0.01
# The significance level of each paired t-test across cases.
PAIRED_ALPHA = 0.05
AUTO_THRESHOLD_FRACTION = 0.02
AUTO_REVIEW_FRACTION = 0.20
# Lower bound of a relative latency threshold: a fraction of a few milliseconds is below scheduler jitter.
MIN_LATENCY_THRESHOLD_MS = 10.0
# Absolute tolerance for floating-point rounding, so that 0.1 + 0.2 meets a threshold of 0.3.
FLOAT_TOLERANCE = 1e-12
_MAX_SUGGESTED_TRIALS = 100
_MORE_BASELINE_TRIALS_HINT = (
    "run the baseline's commit or version again, in its mode, with `--passes 3`. Then run this again"
)

# The regression gates that can be compared, each with the change of its metric, by gate id.
type GateChanges = Mapping[str, tuple[Gate, MetricChange]]


class ThresholdResult(NamedTuple):
    """The result of checking one threshold of a gate: `min`, `max` or `max_regression`."""

    status: Status
    code: str
    reason: str


def compute_regression_threshold(gate: Gate, change: MetricChange) -> float:
    """Return `gate.max_regression` in the metric's units.

    A percentage or `auto` is relative to `change.baseline`, and is at least `MIN_LATENCY_THRESHOLD_MS` for a
    latency percentile.
    """
    if not isinstance(gate.max_regression, str):
        return gate.max_regression or 0.0
    fraction = (
        AUTO_THRESHOLD_FRACTION if gate.max_regression == "auto" else float(gate.max_regression[:-1]) / 100
    )
    return max(fraction * abs(change.baseline), MIN_LATENCY_THRESHOLD_MS if gate.metric in PERCENTILES else 0)


def build_comparison(change: MetricChange) -> Comparison:
    """Return the scorecard's record of `change`.

    It holds the standard error, the two-sided 95% confidence interval and the unadjusted one-sided p-value,
    all of which are None without a variance estimate.
    """
    estimate, difference = change.variance_estimate, change.current - change.baseline
    standard_error = estimate.compute_standard_error(change.trial_count) if estimate else None
    margin_of_error = (
        compute_t_critical(0.025, estimate.degrees_of_freedom) * standard_error
        if estimate and standard_error
        else standard_error
    )
    return Comparison(
        better=change.better,
        baseline=change.baseline,
        current=change.current,
        change=difference,
        low=None if margin_of_error is None else difference - margin_of_error,
        high=None if margin_of_error is None else difference + margin_of_error,
        method=estimate.method if estimate else "paired_t",
        noise=standard_error,
        p_value=estimate.compute_p_value(change.degradation, change.trial_count) if estimate else None,
        paired=change.paired_count,
        left_out=change.excluded_count,
    )


class SignificanceTest(Struct, frozen=True):
    """The one-sided test of the degradation of one gate's metric."""

    gate: Gate
    change: MetricChange
    is_significant: bool
    # This gate's significance level. Under Holm's correction, it is the strictest level that can apply.
    alpha: float
    # The critical value of Student's t in the final analysis, or 0 without a variance estimate.
    critical_value: float
    # The number of trials at which the rule stops requesting confirmation trials.
    max_trial_count: int
    # False if a significant degradation could still be noise that the test does not model. It must not block.
    is_conclusive: bool = True

    @property
    def final_trial_count(self) -> int:
        """The number of trials after all confirmation trials, which a real regression would trigger."""
        return max(self.change.trial_count, self.max_trial_count)

    @property
    def threshold(self) -> float:
        """The gate's `max_regression`, in the metric's units."""
        return compute_regression_threshold(self.gate, self.change)

    @property
    def exceeds_threshold(self) -> bool:
        """Whether the degradation is greater than `threshold`."""
        return self.change.degradation > self.threshold + FLOAT_TOLERANCE

    @property
    def noise_tolerance(self) -> float:
        """The largest degradation that `classify_regression` passes if it is not statistically significant.

        It is greater than `threshold` only for `max_regression: auto` with a between-trial variance estimate.
        """
        if self.gate.max_regression == "auto" and self.change.trial_variance_estimate:
            return max(self.threshold, AUTO_REVIEW_FRACTION * abs(self.change.baseline))
        return self.threshold

    @property
    def max_passing_regression(self) -> float:
        """The largest degradation that `classify_regression_strictly` passes, if it has sampling error."""
        return self.threshold if self.change.baseline_trial_count == 1 else self.noise_tolerance

    @property
    def final_standard_error(self) -> float:
        """The standard error after `final_trial_count` trials, or 0 without a variance estimate."""
        estimate = self.change.variance_estimate
        return estimate.compute_standard_error(self.final_trial_count) if estimate else 0.0


class RegressionTest(Struct, frozen=True):
    """A significance test, and what a rule concludes from it for the gate's `max_regression`."""

    significance: SignificanceTest
    result: ThresholdResult
    # None without a variance estimate.
    min_detectable_effect: float | None

    @property
    def gate(self) -> Gate:
        """The gate under test."""
        return self.significance.gate

    @property
    def change(self) -> MetricChange:
        """The change of the gate's metric."""
        return self.significance.change

    def to_comparison(self) -> Comparison:
        """Return the scorecard's record of the change, with the threshold and minimum detectable effect."""
        return build_comparison(self.change).model_copy(
            update={"limit": self.significance.threshold, "detectable": self.min_detectable_effect}
        )


def compute_critical_value(change: MetricChange, alpha: float) -> float:
    """Return the one-sided critical value of Student's t at `alpha`, or 0 without a variance estimate."""
    estimate = change.variance_estimate
    return compute_t_critical(alpha, estimate.degrees_of_freedom) if estimate else 0.0


def classify_regression(test: SignificanceTest) -> ThresholdResult:
    """Return the result for the gate's `max_regression`.

    A degradation within the threshold passes. A larger one has the status `gate.on_fail` if it is
    statistically significant. If it is not, it passes up to `noise_tolerance`, and needs review above that.
    """
    description, threshold_text = describe_change(test)
    if not test.exceeds_threshold:
        is_worse = test.change.degradation > FLOAT_TOLERANCE
        suffix = f", within the threshold of {threshold_text}" if is_worse else ""
        return ThresholdResult("pass", "no_regression", description + suffix)
    exceeds_text = f"{description}, which exceeds the threshold of {threshold_text}"
    if test.is_significant:
        return ThresholdResult(
            test.gate.on_fail, "regressed", f"{exceeds_text} and is statistically significant"
        )
    if test.change.degradation <= test.noise_tolerance + FLOAT_TOLERANCE:
        return ThresholdResult("pass", "noise", f"{description}, which is not statistically significant")
    reason = f"{exceeds_text} but is not statistically significant{_format_p_value(test)}"
    return ThresholdResult("review", "inconclusive", f"{reason}: {_build_inconclusive_hint(test)}")


def classify_regression_strictly(test: SignificanceTest) -> ThresholdResult:
    """Return the result of `classify_regression`, without `noise_tolerance` against a single-trial baseline.

    The variance of such a baseline is unknown, so the test has too little power to justify a pass. The
    tolerance still applies if the sampling error is zero.
    """
    result, change = classify_regression(test), test.change
    has_sampling_error = change.variance_estimate and change.variance_estimate.compute_sampling_error(
        change.trial_count
    )
    if result.code != "noise" or change.baseline_trial_count > 1 or not has_sampling_error:
        return result
    description, threshold_text = describe_change(test)
    reason = (
        f"{description}, which exceeds the threshold of {threshold_text}, "
        "and a baseline of one pass gives no variance estimate"
    )
    return ThresholdResult("review", "one_pass_baseline", f"{reason}: {_MORE_BASELINE_TRIALS_HINT}")


def describe_change(test: SignificanceTest, subject: str = "baseline") -> tuple[str, str]:
    """Return a description of the change, and the threshold with enough digits to differ from the change."""
    change, metric = test.change, test.gate.metric
    change_text, threshold_text = format_distinct_values(metric, abs(change.degradation), test.threshold)
    baseline_text = format_metric_value(metric, change.baseline)
    if change.paired_count < change.covered_count:
        baseline_text += f" (on {change.paired_count:,} of {change.covered_count:,} cases)"
    if abs(change.degradation) <= FLOAT_TOLERANCE:
        return f"unchanged from the {subject}'s {baseline_text}", threshold_text
    direction = "worse" if change.degradation > 0 else "better"
    return f"{direction} than the {subject}'s {baseline_text} by {change_text}", threshold_text


def _format_p_value(test: SignificanceTest) -> str:
    """Return the p-value and significance level in parentheses, or "" without a variance estimate."""
    if test.change.variance_estimate is None:
        return ""
    alpha = test.alpha if test.change.trial_variance_estimate else PAIRED_ALPHA
    return f" (p={build_comparison(test.change).p_value:.3g}, alpha={alpha:.3g})"


def _build_inconclusive_hint(test: SignificanceTest) -> str:
    """Return the hint for an inconclusive test.

    Where a larger sample helps, it gives the approximate number of trials or cases at which the observed
    degradation would be statistically significant.
    """
    change, estimate = test.change, test.change.variance_estimate
    if estimate is None:
        return "one case gives no variance estimate, so add cases, or have a person approve it"
    if estimate.machine_error:
        return "time the baseline and this change on one idle machine, or have a person approve it"
    required_precision = (test.critical_value / change.degradation) ** 2
    required_case_count = max(
        change.paired_count + 1,
        ceil(
            change.paired_count
            * required_precision
            * estimate.compute_standard_error(change.trial_count) ** 2
        ),
    )
    options = f"about {format_count(required_case_count, 'case')}"
    required_trial_count = max(
        change.trial_count + 1, ceil(2 * required_precision * estimate.per_trial_variance)
    )
    if estimate.method == "passes" and required_trial_count <= _MAX_SUGGESTED_TRIALS:
        options = (
            f"about {required_trial_count} passes on each side (`--passes {required_trial_count}`), "
            f"or {format_count(required_case_count, 'case')},"
        )
    return f"{options} would make the test conclusive, or a person can approve it"
