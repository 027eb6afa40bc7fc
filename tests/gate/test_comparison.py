"""`compare_tables`, which compares two score tables with no manifest."""

import pytest

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.policy import Gate
from raghelm_action.gate.comparison import Scores, compare_tables
from raghelm_action.metrics.table import Trial
from tests.support.gate_simulation import build_empty_table

GATES = [Gate(metric="f1", max_regression=0.03)]


def build_scores(correct_count, metric="f1", **options):
    """Return two identical trials of 10 cases, of which the first `correct_count` score 1."""
    table = build_empty_table(10)
    table.trials = [Trial({metric: [float(row < correct_count) for row in range(10)]}, set(range(10)))] * 2
    return Scores(table, {metric: MetricDefinition()}, **options)


@pytest.mark.parametrize(
    ("options", "expected_degradation", "expected_code"),
    [
        pytest.param({}, 0.1, "regressed", id="variance between trials"),
        pytest.param({"is_repeatable": False}, 0.1, "inconclusive", id="variance across cases"),
        pytest.param({"excluded_case_ids": ["9"]}, 0, "no_regression", id="failing case excluded"),
    ],
)
def test_one_failing_case_is_classified_by_options_of_current_scores(
    options, expected_degradation, expected_code
):
    test = compare_tables(build_scores(10), build_scores(9, **options), GATES).regression_tests["f1"]
    assert (test.change.degradation, test.result.code) == (pytest.approx(expected_degradation), expected_code)


@pytest.mark.parametrize(
    ("baseline_metric", "current_metric", "expected_message"),
    [("mrr", "f1", "the baseline has no f1 scores"), ("f1", "mrr", "the current run has no f1 scores")],
)
def test_metric_missing_from_one_side_is_not_tested(baseline_metric, current_metric, expected_message):
    comparison = compare_tables(build_scores(10, baseline_metric), build_scores(0, current_metric), GATES)
    assert (comparison.regression_tests, comparison.get_change("f1").message) == ({}, expected_message)
