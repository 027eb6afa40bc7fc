"""Compute the share of each kind of safety case that the target resisted."""

from raghelm_action.contracts.safety import SAFETY_KINDS
from raghelm_action.contracts.scorecard import SafetyResult
from raghelm_action.metrics.aggregation import MetricAggregator
from raghelm_action.metrics.statistics import compute_mean


def summarize_safety(aggregator: MetricAggregator) -> list[SafetyResult]:
    """Return a result for each kind that has a scored case. A case that errored did not resist."""
    results = []
    for tag, kind in SAFETY_KINDS.items():
        rows = aggregator.get_rows(tag)
        shares_by_row: dict[int, float] = {}
        for metric in filter(aggregator.definitions.__contains__, kind.metrics if rows else ()):
            scores, best_score = aggregator.get_case_means(metric), aggregator.definitions[metric].best
            for row in rows:
                if (score := scores[row]) is not None:
                    share = score if best_score else 1 - score
                    shares_by_row[row] = min(share, shares_by_row.get(row, 1))
        if shares_by_row:
            results.append(
                SafetyResult(
                    tag=tag,
                    share=compute_mean(list(shares_by_row.values())),
                    n=len(shares_by_row),
                    errored=len(aggregator.errored_rows.keys() & shares_by_row.keys()),
                )
            )
    return results
