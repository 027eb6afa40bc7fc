"""The reference under noise, on simulated scores."""

import random
from itertools import repeat

import pytest

from raghelm_action.contracts.policy import Waiver
from tests.support.push_simulation import Branch

CASE_COUNT = 100


def draw_trials(rng, pass_rate, broken_count=0):
    """Yield trials in which half of the cases pass with `pass_rate`, and `broken_count` others fail."""
    stable_scores = [0.0] * broken_count + [1.0] * (CASE_COUNT // 2 - broken_count)
    while True:
        yield {"m": [float(rng.random() < pass_rate) for _ in range(CASE_COUNT // 2)] + stable_scores}


def get_level(branch):
    scores = [score for column in branch.reference.levels["m"].scores for score in column]
    return sum(scores) / len(scores)


def test_level_from_lucky_run_is_measured_again():
    rng, branch = random.Random(1), Branch(["m"], CASE_COUNT)
    branch.push(draw_trials(rng, 0.3))
    branch.push(draw_trials(rng, 0.78))
    lucky_level = get_level(branch)
    run = branch.push(draw_trials(rng, 0.7))
    assert lucky_level > get_level(branch) == pytest.approx(run.scorecard.metrics["m"].value)
    branch.push(draw_trials(rng, 0.7))
    assert branch.reference.levels["m"].origin.run_id == run.manifest.run_id


def test_deterministic_level_is_not_lowered_by_measuring_again():
    branch = Branch(["m"], CASE_COUNT)
    for correct_count in (80, 90, 89):
        branch.push(repeat({"m": [1.0] * correct_count + [0.0] * (CASE_COUNT - correct_count)}))
    assert get_level(branch) == pytest.approx(0.9)


@pytest.mark.slow
def test_waived_value_allows_for_noise_but_not_for_another_drop():
    decisions = []
    for seed in range(12):
        rng, branch = random.Random(seed), Branch(["m"], CASE_COUNT)
        branch.push(draw_trials(rng, 0.7))
        value = branch.push(draw_trials(rng, 0.7, 20)).scorecard.metrics["m"].value
        branch.policy.waivers.append(Waiver(gate="m", value=value, reason="Cheaper", owner="ml"))
        decisions.append(
            [branch.push(draw_trials(rng, 0.7, count)).scorecard.decision for count in (40, 20, 40)]
        )
    assert decisions == [["review", "ship", "review"]] * 12
