"""Checks the agreement statistics against scikit-learn and simulation."""

import random
from collections import Counter

import pytest
from sklearn.metrics import cohen_kappa_score, recall_score

from raghelm_action.contracts.calibration import ConfusionMatrix
from raghelm_action.metrics.agreement import compute_kappa, compute_kappa_interval
from tests.support.judging import make_judge_model, make_label_rows


def build_confusion(*cells):
    return ConfusionMatrix(**dict(zip(ConfusionMatrix.model_fields, cells, strict=True)))


def test_calibrate_statistics_match_scikit_learn(create_harness):
    rng, rows = random.Random(3), make_label_rows(130)
    prediction_by_query = {row["query"]: row["label"] ^ (rng.random() < 0.2) for row in rows}
    true_labels, predictions = [row["label"] for row in rows], list(prediction_by_query.values())

    _, report = create_harness(
        make_judge_model(lambda _, inputs: "un" * (not prediction_by_query[inputs["query"]]) + "supported")
    ).calibrate(rows)

    assert report["kappa"] == pytest.approx(cohen_kappa_score(true_labels, predictions), abs=1e-12)
    assert report["true_positive_rate"] == recall_score(true_labels, predictions)
    assert report["true_negative_rate"] == recall_score(true_labels, predictions, pos_label=0)


def test_kappa_matches_scikit_learn_and_is_within_its_confidence_interval():
    rng = random.Random(4)
    for _ in range(150):
        cells = [rng.choice([0, rng.randint(1, 9), rng.randint(1, 500)]) for _ in range(4)]
        counts = build_confusion(*cells)
        low, high = compute_kappa_interval(counts)
        assert -1 <= low <= high <= 1
        if counts.total in (cells[0], cells[3]):
            assert compute_kappa(counts) is None
            continue
        expected = cohen_kappa_score([1, 1, 0, 0], [1, 0, 1, 0], sample_weight=cells)
        assert compute_kappa(counts) == pytest.approx(expected, abs=1e-12)
        assert low <= expected <= high or min(counts.positive_count, counts.negative_count) < 20


@pytest.mark.slow
@pytest.mark.parametrize("weights", [(35, 15, 15, 35), (70, 10, 9, 11), (76, 4, 2, 18), (40, 40, 10, 10)])
def test_kappa_confidence_interval_has_95_percent_coverage(weights):
    rng, true_kappa, too_high_count, too_low_count = (
        random.Random(5),
        compute_kappa(build_confusion(*weights)),
        0,
        0,
    )
    for _ in range(2000):
        sample_counts = Counter(rng.choices(range(4), weights, k=100))
        low, high = compute_kappa_interval(build_confusion(*(sample_counts[cell] for cell in range(4))))
        too_high_count, too_low_count = (
            too_high_count + (low > true_kappa),
            too_low_count + (high < true_kappa),
        )
    assert 0.02 < (too_high_count + too_low_count) / 2000 < 0.07
    assert too_high_count / 2000 < 0.04
