"""The search of `raghelm bisect`, on simulated commits."""

import random

import pytest

from raghelm_action.gate.bisection import Bisection


def run_bisection(levels, *, noise=0.0, seed=0, **options):
    """Search commits whose mean scores are `levels`, where None cannot run. Also return the indexes run."""
    rng, indexes = random.Random(seed), []

    def run_trials(index):
        indexes.append(index)
        if levels[index] is None:
            return []
        # All cases of a trial share this noise, which the variance of independent cases underestimates.
        offset = rng.gauss(0, noise)
        return [[levels[index] + offset + rng.gauss(0, 3 * noise) for _ in range(10)]]

    return Bisection(len(levels), run_trials, **options).find_first_bad_commit(), indexes


def test_deterministic_search_is_binary():
    for first_bad_index in range(1, 33):
        result, indexes = run_bisection([0.9] * first_bad_index + [0.8] * (33 - first_bad_index))
        assert (result.outcome, [*result.candidates], result.confidence) == ("found", [first_bad_index], 1)
        assert len(indexes) <= 4 + 5


def test_noisy_search_names_the_right_commit():
    results = [run_bisection([0.9] * 11 + [0.8] * 22, noise=0.015, seed=seed)[0] for seed in range(60)]
    assert sum([*result.candidates] == [11] for result in results) >= 57


def test_noise_alone_blames_no_commit():
    outcomes = [run_bisection([0.9] * 20, noise=0.015, seed=seed)[0].outcome for seed in range(60)]
    assert outcomes.count("found") <= 1


def test_several_drops_name_a_commit_that_has_one():
    rng = random.Random(1)
    for _ in range(50):
        drop_indexes = rng.sample(range(1, 40), 3)
        levels = [1 - 0.1 * sum(index >= drop for drop in drop_indexes) for index in range(40)]
        [index] = run_bisection(levels)[0].candidates
        assert index in drop_indexes


@pytest.mark.parametrize(
    ("levels", "outcome", "candidates"),
    [
        ([1, 1, None, None, None, 1, 0, None, 0], "found", [6]),
        ([1, 1, None, None, 0, 0], "ambiguous", [2, 3, 4]),
        ([0, 1, 1], "no_regression", []),
    ],
)
def test_outcome(levels, outcome, candidates):
    result, _ = run_bisection(levels)
    assert (result.outcome, [*result.candidates]) == (outcome, candidates)


@pytest.mark.parametrize(
    ("levels", "stored_levels", "expected"),
    [
        ([1] * 20 + [0] * 20, {0: 1, 19: 1, 20: 0, 39: 0}, ("found", [20], None)),
        # The stored run of commit 10 had an outage of the provider.
        ([1] * 20 + [0] * 20, {0: 1, 9: 1, 10: 0}, ("found", [20], None)),
        ([0.5] * 40, {0: 1, 19: 1, 20: 0.5}, ("drift", [], 1)),
        ([0.5] * 30 + [0.25] * 10, {0: 1, 19: 1, 20: 0.5}, ("found", [30], 1)),
    ],
)
def test_stored_runs_count_unless_contradicted(levels, stored_levels, expected):
    stored_trials = {index: [[level] * 10] * 2 for index, level in stored_levels.items()}
    result, indexes = run_bisection(levels, stored_trials=stored_trials)
    assert (result.outcome, [*result.candidates], result.value_before_drift) == expected
    if all(levels[index] == level for index, level in stored_levels.items()):
        assert sorted(indexes) == [0, 19, 20, 39]
