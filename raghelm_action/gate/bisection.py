"""Find the commit at which a noisy score fell, with as few trials as possible.

The model has one level before the first bad commit and a lower one from it on, with normal noise between
trials. Each trial updates the posterior probability of every commit, and the next trial is at its median.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import exp, fsum, log, sqrt
from typing import Literal

from raghelm_action.metrics.statistics import compute_mean

# The score of each case in one trial. Higher is better.
type TrialScores = Sequence[float]
type Outcome = Literal["found", "ambiguous", "drift", "no_regression"]

MIN_CONFIDENCE = 0.99
# The endpoints are tested after every trial, so one test needs a stricter level than the usual 1%.
_MIN_Z_SCORE = 3.0
_MAX_ENDPOINT_RUNS = 6
_MAX_RUNS = 40
# The weight, in degrees of freedom, of the assumption that the cases of a trial are independent.
_PRIOR_DEGREES_OF_FREEDOM = 2
# Keeps the likelihood finite, and rounding errors insignificant, for a deterministic target.
_MIN_VARIANCE = 1e-18


@dataclass(frozen=True)
class BisectionResult:
    outcome: Outcome
    # The indexes of the commits that may be the first bad one. There is one if `outcome` is `found`.
    candidates: range
    # The probability that `candidates` includes the first bad commit, or None without candidates.
    confidence: float | None
    # The mean score in this bisection's trials, by commit index.
    values: Mapping[int, float]
    # The good commit's stored score, if its score today is significantly lower.
    value_before_drift: float | None


@dataclass
class Bisection:
    """A search of `commit_count` commits, oldest first, of which the first is good and the last is bad."""

    commit_count: int
    # Runs one or more trials of the commit at an index. It returns none if that commit cannot run.
    run_trials: Callable[[int], Sequence[TrialScores]]
    # The trials of earlier runs, by commit index. They are discarded if today's trials contradict them.
    stored_trials: Mapping[int, Sequence[TrialScores]] = field(default_factory=dict)
    aggregate: Callable[[TrialScores], float] = compute_mean
    # A smaller difference between two commits is never significant.
    min_degradation: float = 0.0
    # Receives the remaining candidates before each run that narrows them.
    report_progress: Callable[[range], None] = lambda candidates: None
    _trials: dict[int, list[TrialScores]] = field(default_factory=dict, init=False)
    _skipped_indexes: set[int] = field(default_factory=set, init=False)
    _value_before_drift: float | None = field(default=None, init=False)
    _variance: float = field(default=_MIN_VARIANCE, init=False)

    def find_first_bad_commit(self) -> BisectionResult:
        """Run the search. `run_trials` must return trials for the first and the last commit."""
        if not self._confirm_degradation():
            return self._build_result("no_regression" if self._value_before_drift is None else "drift")
        for _ in range(_MAX_RUNS):
            probabilities = self._compute_posterior()
            candidates = self._find_candidates(probabilities)
            if (index := self._choose_next_index(probabilities, candidates)) is None:
                break
            self.report_progress(candidates)
            self._run_commit(index)
        probabilities = self._compute_posterior()
        candidates = self._find_candidates(probabilities)
        confidence = min(1.0, fsum(probabilities[index] for index in candidates))
        return self._build_result("found" if len(candidates) == 1 else "ambiguous", candidates, confidence)

    def _confirm_degradation(self) -> bool:
        """Run the endpoints, and return whether the last is significantly worse than the first."""
        endpoints, stored_trials = (0, self.commit_count - 1), self.stored_trials.get(0)
        for _ in range(_MAX_ENDPOINT_RUNS):
            for index in endpoints:
                self._run_commit(index)
            good_trials, bad_trials = (self._trials[index] for index in endpoints)
            has_drifted = stored_trials and self._is_worse(good_trials, stored_trials)
            self._value_before_drift = self._compute_value(stored_trials or ()) if has_drifted else None
            if all(len(self._get_trials(index)) > 1 for index in endpoints):
                if self._is_worse(bad_trials, good_trials):
                    return True
                if self._variance == _MIN_VARIANCE:
                    break
        return False

    def _run_commit(self, index: int) -> None:
        if not (trials := self.run_trials(index)):
            self._skipped_indexes.add(index)
            return
        self._trials.setdefault(index, []).extend(trials)
        self._variance = self._estimate_variance()
        stored_trials, trials = self.stored_trials.get(index), self._trials[index]
        if stored_trials and (self._is_worse(trials, stored_trials) or self._is_worse(stored_trials, trials)):
            self.stored_trials = {}

    def _get_trials(self, index: int) -> list[TrialScores]:
        return [*self.stored_trials.get(index, ()), *self._trials.get(index, ())]

    def _compute_value(self, trials: Iterable[TrialScores]) -> float:
        return compute_mean(list(map(self.aggregate, trials)))

    def _is_worse(self, trials: Sequence[TrialScores], other_trials: Sequence[TrialScores]) -> bool:
        standard_error = sqrt(self._variance * (1 / len(trials) + 1 / len(other_trials)))
        degradation = self._compute_value(other_trials) - self._compute_value(trials)
        return degradation > max(self.min_degradation, _MIN_Z_SCORE * standard_error)

    def _estimate_variance(self) -> float:
        """Return the variance of one trial's value, from the repeated trials of each run of a commit.

        The variances of the cases give a precise estimate, which is too low if a trial's cases share noise.
        The variance of the trials' values includes that noise, but has few degrees of freedom.
        """
        groups = [*self._trials.values(), *self.stored_trials.values()]
        if not (degrees_of_freedom := sum(len(trials) - 1 for trials in groups)):
            return _MIN_VARIANCE
        case_sum = fsum(
            fsum(map(_sum_squared_deviations, zip(*trials, strict=True))) / len(trials[0]) ** 2
            for trials in groups
            if len(trials) > 1
        )
        trial_sum = fsum(_sum_squared_deviations(list(map(self.aggregate, trials))) for trials in groups)
        case_variance = case_sum / degrees_of_freedom
        trial_variance = (_PRIOR_DEGREES_OF_FREEDOM * case_variance + trial_sum) / (
            _PRIOR_DEGREES_OF_FREEDOM + degrees_of_freedom
        )
        return max(case_variance, trial_variance, _MIN_VARIANCE)

    def _compute_posterior(self) -> list[float]:
        """Return each commit's probability of being the first bad one. The two levels are integrated out."""
        indexes = sorted({*self._trials, *self.stored_trials})
        values = [list(map(self.aggregate, self._get_trials(index))) for index in indexes]
        log_likelihoods = [-float("inf")]
        for split, (previous_index, index) in enumerate(pairwise(indexes), start=1):
            before, after = (
                [value for group in side for value in group] for side in (values[:split], values[split:])
            )
            degradation = max(0.0, compute_mean(before) - compute_mean(after))
            weight = len(before) * len(after) / (len(before) + len(after))
            log_likelihood = (weight * degradation**2 / self._variance - log(weight)) / 2
            log_likelihoods += [log_likelihood] * (index - previous_index)
        maximum = max(log_likelihoods)
        likelihoods = [exp(log_likelihood - maximum) for log_likelihood in log_likelihoods]
        total = fsum(likelihoods)
        return [likelihood / total for likelihood in likelihoods]

    def _find_candidates(self, probabilities: Sequence[float]) -> range:
        """Return the range of the most probable commits, with ties, that add up to `MIN_CONFIDENCE`."""
        ranked_probabilities = sorted(probabilities, reverse=True)
        min_probability = next(
            probability
            for probability, total in zip(ranked_probabilities, accumulate(ranked_probabilities), strict=True)
            if total >= MIN_CONFIDENCE
        )
        indexes = [index for index, probability in enumerate(probabilities) if probability >= min_probability]
        return range(indexes[0], indexes[-1] + 1)

    def _choose_next_index(self, probabilities: Sequence[float], candidates: range) -> int | None:
        """Return the commit to run next, or None if no further run can improve the result."""
        skipped_indexes, bad_probabilities = self._skipped_indexes, list(accumulate(probabilities))

        def compute_priority(index: int) -> float:
            # The neighbours of a commit that cannot run are likely to have the same fault.
            distance = min((abs(index - skipped) for skipped in skipped_indexes), default=1)
            balance = min(bad_probabilities[index], 1 - bad_probabilities[index])
            return balance * distance / (distance + len(skipped_indexes))

        if runnable_indexes := [index for index in candidates[:-1] if index not in skipped_indexes]:
            return max(runnable_indexes, key=compute_priority)
        # Repeat the two commits around the drop, so that no outlier or stored run decides alone.
        min_trial_count = 1 if self._variance == _MIN_VARIANCE else 2
        for index in {candidates[0] - 1, candidates[-1]} - skipped_indexes:
            if index not in self._trials or len(self._get_trials(index)) < min_trial_count:
                return index
        return None

    def _build_result(
        self, outcome: Outcome, candidates: range = range(0), confidence: float | None = None
    ) -> BisectionResult:
        values = {index: self._compute_value(trials) for index, trials in self._trials.items()}
        return BisectionResult(outcome, candidates, confidence, values, self._value_before_drift)


def _sum_squared_deviations(values: Sequence[float]) -> float:
    mean = compute_mean(values)
    return fsum([(value - mean) ** 2 for value in values])
