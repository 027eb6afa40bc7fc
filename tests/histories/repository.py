"""Histories of CLI runs in one checkout, or on new machines that share a store."""

import json
import re
import shutil
from datetime import UTC, datetime, timedelta
from functools import partial

from raghelm_action.observability import SQLiteObservabilityStore
from raghelm_action.observability.runs import RunFilter
from raghelm_action.observability.target_status import get_target_status
from tests.histories.branch import MAX_COMMITS_BEHIND, BranchHistory, list_failed_checks
from tests.histories.commits import Commit
from tests.histories.history import WAIVER_DAYS
from tests.histories.levels import RELEASE_MODES
from tests.histories.suite_edits import propose_suite_edit
from tests.support.project import Project

# With a flaky target, the run after a step can fail by chance.
MAX_FLAKY_STEP_COUNT = 3


class RepositoryHistory(BranchHistory):
    def __init__(self, rng, directory, store):
        super().__init__(rng, Project(directory / "project"), store)
        self.expects_green = self.expects_green_after_expiry = False

    def set_up(self):
        self.create_first_commit()
        self.rng.choice([self.record_run, self.run_release])({})

    def get_action_weights(self):
        """Return the weights of the events on the main branch, and of the gated actions that follow.

        Actions that need files are added here, since `InMemoryHistory` cannot run them.
        """
        file_weights = {self.run_uncommitted_edit: 1, partial(propose_suite_edit, self): 3}
        return self.get_event_weights(), self.get_gated_action_weights() | file_weights

    def get_event_weights(self):
        return {
            self.skip_step: 1,
            self.record_run: 1,
            self.run_experiment: 1,
            self.push_commit: 1,
            self.push_and_record: 3,
            self.push_unevaluated_commits: 0.5,
            self.toggle_waiver: 2,
            self.merge_branch: 3,
            self.change_provider: 2,
            self.change_provider_and_record: 2,
        }

    def get_gated_action_weights(self):
        return {
            self.propose_change: 6,
            self.push_and_record: 3,
            self.push_and_release: 3,
            self.run_release: 1,
        }

    def execute_run(self, mode, trial_count, base, env):
        if self.store:
            # As on a new CI runner, earlier runs exist only in the store.
            shutil.rmtree(self.project.path / ".raghelm", ignore_errors=True)
        args = (["--base", base.sha[:7]] if base else []) + (["--passes", trial_count] if trial_count else [])
        return self.run_command("run", "--mode", mode, *args, env=env)

    def run_gate(self, mode, trial_count=None, *, env, base=None, dirty_quality=None):
        commit = (
            Commit("", (self.head,), dirty_quality, self.head.acceptances) if dirty_quality else self.head
        )
        self.target.revision = self.head.sha
        self.prepare_target(commit.quality, env)
        result = self.execute_run(mode, trial_count, base, env)
        self.check_run(result, commit, env, base=base, is_evidence=not dirty_quality)
        if mode == "production":
            self.expects_green = result.exit_code == 0
            self.expects_green_after_expiry = self.expects_green and not any(
                check.get("waived_until") for check in result.scorecard["checks"]
            )
        self.check_badge(result, mode)
        return result

    def check_badge(self, result, mode):
        if self.store:
            label = self.get_badge_label()
            if self.expects_green and not self.expects_green_after_expiry:
                self.assert_invariant(
                    self.get_badge_label(WAIVER_DAYS + 1) != "ship",
                    "the badge is green after its waiver expired",
                )
        elif result.bundle and mode == "production":
            badge = self.run_command("report", result.bundle, "--format", "shields").stdout
            label = json.loads(badge)["message"]
        else:
            return
        self.assert_invariant((label == "ship") == self.expects_green, f"the badge is {label}")

    def get_badge_label(self, days_ahead=0):
        with SQLiteObservabilityStore(self.store) as store:
            query_time = datetime.now(UTC) + timedelta(days=days_ahead)
            return get_target_status(store, RunFilter(target_name="bot"), query_time).label

    def record_run(self, env=None):
        """Run with no base, as on a push or a schedule."""
        mode = self.rng.choice(["local", "staging", "staging"])
        trial_count = self.rng.choice([None, 1, 2])
        self.run_and_clear(
            lambda env: self.run_gate(mode, trial_count, env=env), env, self.rng.random() < 0.4
        )

    def run_experiment(self):
        self.record_run(self.choose_experiment_environment())

    def push_and_record(self):
        self.push_commit()
        self.record_run()

    def change_provider_and_record(self):
        self.change_provider()
        self.record_run({})

    def push_unevaluated_commits(self):
        self.push_commit()
        for _ in range(MAX_COMMITS_BEHIND - self.rng.choice([1, 0, 0, 0])):
            self.commit_change()

    def merge_branch(self):
        """Change and run a side branch and the main branch, and merge them."""
        self.counts["merges"] += 1
        fork_point = self.head
        self.rng.choice([self.skip_step, self.toggle_waiver])()
        self.push_and_record()
        side = self.head
        self.switch_to_commit(fork_point)
        self.rng.choice([self.skip_step, self.push_commit, self.push_and_record, self.push_and_record])()
        quality = {
            gate: side.quality[gate] if value == fork_point.quality[gate] else value
            for gate, value in self.head.quality.items()
        }
        # As in git, a waiver that one side removed stays removed.
        waivers = tuple(
            waiver
            for waiver in dict.fromkeys(self.head.acceptances + side.acceptances)
            if waiver not in fork_point.acceptances
            or waiver in set(self.head.acceptances) & {*side.acceptances}
        )
        self.commit_change(quality, waivers, side)

    def run_uncommitted_edit(self):
        quality, mode = self.choose_change(), self.rng.choice(["local", "production"])
        self.write_files(quality, self.head.acceptances)
        self.project.write_file("app/note", "An edit")
        self.log_action(f"edit to quality {quality}, uncommitted")
        base = self.head if mode == "local" else None
        result = self.run_gate(mode, env={}, base=base, dirty_quality=quality)
        self.assert_invariant(result.exit_code or base, "false ship: a release of uncommitted edits")
        (self.project.path / "app/note").unlink()
        self.write_files(self.head.quality, self.head.acceptances)

    def propose_change(self):
        self.base, mode = self.head, self.rng.choice(["local", "staging", "staging"])
        adds_waiver = self.rng.random() < 0.1
        self.commit_change(self.choose_change(), self.add_expiring_waiver() if adds_waiver else None)
        is_honest = not adds_waiver and all(
            self.head.quality[gate] >= self.base.quality[gate] for gate in self.gates
        )
        result = self.run_and_clear(lambda env: self.run_gate(mode, env=env, base=self.base), None, is_honest)
        self.assert_invariant(result.exit_code or not adds_waiver, "false ship: a change adds a waiver")
        if result.exit_code and self.rng.random() < 0.8:
            self.switch_to_commit(self.base)

    def run_release(self, env=None):
        base = self.head.parents[0] if self.head.parents and self.rng.random() < 0.2 else None

        def run_and_check(env):
            parents = Commit("", self.head.parents, {})
            runs = parents.find_nearest_runs(["production"]) or parents.find_nearest_runs(RELEASE_MODES)
            result = self.run_gate("production", env=env, base=base)
            waived_gates = {acceptance.gate for acceptance in self.head.acceptances}
            for gate in set(self.gates) - waived_gates if result.exit_code == 0 and runs else ():
                previous_quality = self.compute_min_baseline_quality(runs, gate)
                self.assert_no_regression("a release", self.get_run(result).quality[gate], previous_quality)
            return result

        self.run_and_clear(run_and_check, env, base is None and self.rng.random() < 0.7)

    def push_and_release(self):
        self.push_commit()
        self.run_release()

    def run_and_clear(self, run_and_check, env, must_clear):
        """Call `run_and_check` with random reruns. If `must_clear`, a stop's stated step must clear it."""
        env = self.choose_environment() if env is None else env
        result = run_and_check(env)
        if result.exit_code and self.rng.random() < (0.7 if env else 0.15):
            result = run_and_check(env := {})
        if env or not must_clear:
            return result
        for _ in range(MAX_FLAKY_STEP_COUNT if self.is_flaky else 1):
            if result.exit_code:
                self.follow_stated_step(result)
                result = run_and_check({})
        if result.exit_code and all(
            check["id"] == "history" or check["codes"][-1:] == ["stale_baseline"]
            for check in list_failed_checks(result)
        ):
            # An earlier failure of the commit, or a baseline that the step made stale, is a new stop.
            self.follow_stated_step(result)
            result = run_and_check({})
        self.assert_invariant(result.exit_code == 0, f"the stated step does not clear\n{result.output}")
        return result

    def follow_stated_step(self, result):
        """Do what the report of `result` says to do."""
        reasons = " ".join(
            check["reason"] for check in result.scorecard["checks"] if check["status"] != "pass"
        )
        self.counts["steps followed"] += 1
        self.log_action(f"stopped: {reasons}")
        mode = result.scorecard["mode"]
        if re.search(r"`raghelm run --passes 3( --mode staging)?` on .*?the base", reasons):
            self.update_base(lambda: self.record_baseline(mode))
        elif "`raghelm run --mode staging` on an earlier commit" in reasons:
            self.record_baseline("staging")
            self.commit_change()
        elif "raghelm waive" in result.output and self.get_run(result).base:
            self.update_base(lambda: self.commit_waivers(result))
        elif "raghelm waive" in result.output:
            self.commit_waivers(result)
        elif "run the baseline's commit or version again, in its mode, with `--passes 3`" in reasons:
            head, baseline = self.head, self.runs_by_id[result.manifest["baseline"]["run_id"]]
            self.switch_to_commit(baseline.commit)
            self.run_gate(baseline.mode, 3, env={})
            self.switch_to_commit(head)
        elif "in a new commit" in reasons:
            self.commit_change()
        else:
            self.assert_invariant(False, f"a stop has no known step\n{result.output}")

    def record_baseline(self, mode):
        """Run `head` in `mode`. If it is stopped, that is a stop of its own, with its own step."""
        result = self.run_gate(mode, 3, env={})
        if result.exit_code:
            self.follow_stated_step(result)
            self.run_gate(mode, 3, env={})

    def update_base(self, action):
        """Call `action` on the base of the proposed change. Rebase the change if `action` commits."""
        change, old_base = self.head, self.base
        self.switch_to_commit(old_base)
        action()
        self.base = self.head
        if self.base is old_base:
            self.switch_to_commit(change)
        else:
            self.commit_change(change.quality)
