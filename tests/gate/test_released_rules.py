"""A released rule gives the results that it gave when it was released.

Never regenerate a snapshot: a mismatch means that stored bundles would fail verification. When a new rule is
released, add the lines that `summarize_run` gives for it.
"""

from pathlib import Path

import pytest

from tests.gate.random_runs import summarize_run

SNAPSHOT_PATHS = sorted(Path(__file__).with_name("snapshots").glob("*.txt"))


@pytest.mark.slow
@pytest.mark.parametrize("snapshot_path", SNAPSHOT_PATHS, ids=lambda path: path.stem)
def test_released_rule_matches_its_snapshot(snapshot_path):
    expected_lines = snapshot_path.read_text().splitlines()
    assert [summarize_run(snapshot_path.stem, seed) for seed in range(len(expected_lines))] == expected_lines
