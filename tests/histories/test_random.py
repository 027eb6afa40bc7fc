"""A small sample of the random histories that `python -m benchmarks.histories` simulates."""

import pytest

from tests.histories.model import simulate_history


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2, 8])
def test_random_history_satisfies_invariants(seed, tmp_path):
    assert simulate_history(seed, tmp_path)["checks"]


@pytest.mark.slow
def test_in_memory_histories_satisfy_invariants(tmp_path):
    assert all(simulate_history(seed, tmp_path, in_memory=True)["checks"] for seed in range(20))
