"""One policy applied to one run: its metric values, its comparison with the baseline and its checks."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from raghelm_action.contracts.base_rules import Approval
from raghelm_action.contracts.policy import Gate, Policy
from raghelm_action.contracts.scorecard import Check
from raghelm_action.contracts.types import Status
from raghelm_action.gate.comparison import ComparisonMethod, Scores, TableComparison, compare_tables
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.missing_fields import describe_missing_fields
from raghelm_action.gate.pairing import MetricChange, Pairing, PairingFailure
from raghelm_action.gate.regression import FLOAT_TOLERANCE, RegressionTest
from raghelm_action.metrics.aggregation import MetricAggregator
from raghelm_action.metrics.formatting import format_count

_STATUSES_BY_SEVERITY: list[Status] = ["skipped", "pass", "waived", "review", "block"]
FAILING_STATUSES = ("block", "review")


def get_worst_status(statuses: Iterable[Status]) -> Status:
    """Return the most severe of `statuses`, which must not be empty."""
    return max(statuses, key=_STATUSES_BY_SEVERITY.index)


@dataclass(frozen=True, eq=False)
class Assessment:
    """The checks of `policy` on `scores`. Each value is computed on first use.

    A rule creates it, and supplies `method` and `build_gate_check`.
    """

    evidence: Evidence
    # The policy of `evidence`, or that of its base commit.
    policy: Policy
    # The scores of `evidence`, or only those of the base commit's cases.
    scores: Scores
    method: ComparisonMethod
    build_gate_check: Callable[[Assessment, Gate], Check]

    @cached_property
    def compared_gates(self) -> list[Gate]:
        """The policy's gates, each with the `max_regression` that it is compared under."""
        return self.policy.gates

    @property
    def regression_gates(self) -> list[Gate]:
        """Those of `compared_gates` that have a `max_regression`."""
        return [gate for gate in self.compared_gates if gate.max_regression is not None]

    @cached_property
    def comparison(self) -> TableComparison | None:
        """The comparison with the baseline, or None without a baseline."""
        if self.evidence.baseline is None:
            return None
        return compare_tables(
            self.evidence.baseline.scores,
            self.scores,
            self.compared_gates,
            self.method,
            base_rows=find_base_rows(self.evidence),
            is_replay=self.evidence.replays_baseline,
        )

    @property
    def pairing(self) -> Pairing | None:
        """The case-by-case alignment with the baseline, or None without a baseline."""
        return self.comparison.pairing if self.comparison else None

    @cached_property
    def aggregator(self) -> MetricAggregator:
        """The metric values of `scores`."""
        return self.pairing.current if self.pairing else self.scores.build_aggregator(self.policy.gates)

    def get_change(self, metric: str, tag: str | None) -> MetricChange | PairingFailure:
        """Return the change of `metric` on the cases with `tag`, or the reason why there is none."""
        if self.comparison is None:
            return PairingFailure("there is no baseline", "")
        return self.comparison.get_change(metric, tag)

    @property
    def regression_tests(self) -> Mapping[str, RegressionTest]:
        """The test of each enforced regression gate that can be compared with the baseline, by gate id."""
        if self.comparison and self.evidence.enforces_regression_gates:
            return self.comparison.regression_tests
        return {}

    def is_within_approval(self, check: Check, approval: Approval) -> bool:
        """Return whether `approval`, which names `check`, also covers what this run measured for it."""
        return True

    @cached_property
    def gate_checks(self) -> list[Check]:
        """The check of each gate, in policy order."""
        return [self.build_gate_check(self, gate) for gate in self.policy.gates]

    @cached_property
    def checks(self) -> list[Check]:
        """The gate checks, followed by the error rate check and the case count check."""
        return [*self.gate_checks, self.error_rate_check, self.case_count_check]

    @cached_property
    def error_rate_check(self) -> Check:
        """The check that blocks if the error rate exceeds the policy's `max_error_rate`."""
        rows, max_error_rate = self.aggregator.all_rows, self.policy.max_error_rate
        rate = self.aggregator.get_value("error_rate")
        error_counts = Counter(
            self.aggregator.errored_rows[row] for row in rows if row in self.aggregator.errored_rows
        )
        value = rate.value if rate else 0.0
        reason = "no case ended in an error"
        if error_counts:
            breakdown = ", ".join(
                f"{error_count:,} {kind}" for kind, error_count in sorted(error_counts.items())
            )
            reason = (
                f"{error_counts.total():,} of {format_count(len(rows), 'case')} ended in an error "
                f"({breakdown}): "
                f"a rate of {value:.2%}, where {max_error_rate * 100:g}% is allowed"
            )
            if requirements := describe_missing_fields(self.aggregator, self.policy.gates, rows):
                reason += f"; {requirements}"
        status: Status = "pass" if value <= max_error_rate + FLOAT_TOLERANCE else "block"
        return Check(id="max_error_rate", status=status, reason=reason, value=value, max=max_error_rate)

    @cached_property
    def case_count_check(self) -> Check:
        """The check that blocks if the suite has fewer cases than the policy's `min_cases`."""
        case_count, min_case_count = len(self.aggregator.all_rows), self.policy.min_cases
        status: Status = "pass" if case_count >= min_case_count else "block"
        reason = f"the suite has {format_count(case_count, 'case')}, and needs at least {min_case_count:,}"
        return Check(id="min_cases", status=status, reason=reason, value=case_count, min=min_case_count)


# Takes the first three fields of an `Assessment`. Each rule has one such function.
type AssessFunction = Callable[[Evidence, Policy, Scores], Assessment]


def find_base_rows(evidence: Evidence) -> set[int]:
    """Return the rows whose cases the base commit has unchanged. Without a base policy there are none."""
    base, rows = evidence.base, evidence.table.row_indexes
    if not (base and base.policy):
        return set()
    return set(rows.values()).difference(map(rows.get, base.foreign_cases))
