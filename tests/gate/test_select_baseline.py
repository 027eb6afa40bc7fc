"""`select_baseline` on in-memory candidates: which it loads, and which it selects."""

from copy import replace
from dataclasses import fields

import pytest

from raghelm_action.contracts.base_rules import BaseRules
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.ports import BaselineCandidate, BaselineKey
from raghelm_action.contracts.run_description import RunDescription
from raghelm_action.gate.baselines.ancestry import LinearAncestry, find_nearest_runs
from raghelm_action.gate.baselines.query import BaselineQuery, Candidates
from raghelm_action.gate.baselines.selection import select_baseline
from tests.support.run_factory import make_run

# Nearest first. The first is the current commit.
COMMITS = [digit * 40 for digit in "01234"]
POLICY = Policy(gates=[{"metric": "f1", "min": 0.5, "max_regression": 0.05}])


@pytest.fixture
def make_commit_run(tmp_path):
    def make_commit_run(commit_index, quality="ship", mode="staging", **options):
        source_control = {"git_sha": COMMITS[commit_index], "dirty": False}
        return make_run(tmp_path, quality, mode=mode, source_control=source_control, **options)

    return make_commit_run


def select_among(current_run, runs, *, has_base=True, has_scorecards=False, **suppliers):
    """Return the selection for `current_run` among `runs`, and the runs that were loaded."""
    loaded_runs, runs_by_candidate = [], {}
    for run in runs:
        candidate = BaselineCandidate(run.manifest.source_control.git_sha, run.manifest.created_at, None)
        if has_scorecards:
            candidate = replace(candidate, peek_scorecard=lambda run=run: run.scorecard)
        runs_by_candidate[candidate] = run

    def load_run(candidate):
        loaded_runs.append(runs_by_candidate[candidate])
        return loaded_runs[-1]

    manifest, base = current_run.manifest, BaseRules(git_sha=COMMITS[1]) if has_base else None
    description = RunDescription(*(getattr(manifest, field.name) for field in fields(RunDescription)))
    selection = select_baseline(
        BaselineQuery(description, POLICY, BaselineKey.from_manifest(manifest), base),
        Candidates([lambda key: runs_by_candidate], load_run, **suppliers),
        LinearAncestry(COMMITS[1:] if has_base else COMMITS),
    )
    return selection, loaded_runs


@pytest.mark.parametrize("has_scorecards", [False, True])
def test_search_loads_nothing_beyond_nearest_accepted_commit(make_commit_run, has_scorecards):
    blocked_run, accepted_run = make_commit_run(1, "block"), make_commit_run(3)
    selection, loaded_runs = select_among(
        make_commit_run(0), [make_commit_run(4), accepted_run, blocked_run], has_scorecards=has_scorecards
    )
    assert (selection.run, selection.ref.behind) == (accepted_run, 2)
    assert loaded_runs == [blocked_run, accepted_run][:: -1 if has_scorecards else 1]
    assert selection.skip_reasons == ["Evidence of 1111111 was skipped: its decision was block"]


def test_explicit_run_replaces_baseline_but_not_reference(make_commit_run):
    explicit_run, ancestor_run = make_commit_run(4, "block"), make_commit_run(1)
    selection, _ = select_among(make_commit_run(0), [ancestor_run], explicit_run=explicit_run)
    assert (selection.run, selection.ref.accepted) == (explicit_run, False)
    assert selection.reference.last_accepted.run_id == ancestor_run.manifest.run_id


def test_releases_are_consumed_only_up_to_first_accepted(make_commit_run):
    blocked_release, accepted_release, older_release = (
        make_commit_run(index, quality, "production") for index, quality in enumerate(["block", 0.8, 0.9], 1)
    )
    releases = iter([blocked_release, accepted_release, older_release])
    selection, _ = select_among(make_commit_run(0, mode="production"), [], has_base=False, releases=releases)
    assert (selection.run, selection.ref.role) == (accepted_release, "release")
    assert list(releases) == [older_release]


def test_run_with_gated_metric_outranks_newer_run_without_it(make_commit_run):
    complete_run = make_commit_run(1, days_ago=1)
    incomplete_run = make_commit_run(1, without=["f1"], gates=[{"metric": "exact_match", "min": 0.5}])
    selection, _ = select_among(make_commit_run(0), [complete_run, incomplete_run])
    assert (selection.run, selection.ref.worse_runs, selection.ref.disputed_by) == (complete_run, [], [])


def test_nearest_runs_cover_each_merged_line_but_not_their_ancestors():
    ancestors = {"left": ["left", "root"], "right": ["right", "root"]}
    runs = {"merge": [], "left": ["left run"], "right": ["right run"], "root": ["root run"]}
    assert find_nearest_runs(runs, runs.get, ancestors.get) == ["left run", "right run"]
