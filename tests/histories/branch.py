"""A history of commits whose target serves the checkout, and the check that no drop ships.

`repository.py` runs it with the CLI, and `github.py` with the Action.
"""

import yaml

from tests.histories.commits import Acceptance, Commit, Run
from tests.histories.false_stops import REFERENCE_CODES, find_false_stop
from tests.histories.history import WAIVER_DAYS, History
from tests.histories.levels import compute_agreed_level, get_tolerance, list_serving_modes
from tests.histories.target import (
    CASE_COUNT,
    MAIN_GATE,
    MAX_QUALITY,
    MIN_PASSING_QUALITY,
    SECOND_GATES,
    SimulatedTarget,
)
from tests.support.project import make_numbered_cases

MAX_COMMITS_BEHIND = 10
PUBLIC_PRIVACY = {"contains_private_customer_data": False, "synthetic_demo_data": False, "public_safe": True}
PRODUCTION_DECLARATIONS = {"models": "none", "retrieval": "none", "privacy": PUBLIC_PRIVACY}


def list_failed_checks(result):
    return [check for check in result.scorecard["checks"] if check["status"] in ("block", "review")]


class BranchHistory(History):
    """`head` is the commit that is checked out, which between steps is the main branch."""

    def __init__(self, rng, project, store=None):
        super().__init__(rng, store)
        self.project = project
        self.target = SimulatedTarget(rng, is_flaky=self.is_flaky, is_caching=rng.random() < 0.2)
        self.gates = [MAIN_GATE, *rng.sample(SECOND_GATES, rng.choice([0, 1, 1]))]
        self.gate_settings, self.reuses_scores = {}, rng.random() < 0.3
        self.head, self.runs_by_id, self.run_count = None, {}, 0
        self.log_action(f"gates {self.gates}, caching {self.target.is_caching}, reuse {self.reuses_scores}")

    def create_first_commit(self):
        self.write_config()
        self.commit_change({gate: self.rng.choice([7, 7, 10, MAX_QUALITY]) for gate in self.gates}, ())

    def write_config(self):
        cases = make_numbered_cases(CASE_COUNT)
        self.project.write_file(
            "cases.jsonl", cases if "mrr" in self.gates else [case | {"relevant_ids": None} for case in cases]
        )
        target = {"http": {"url": self.target.server.url + "/?experiment=${EXPERIMENT}"}, "retries": 0}
        target |= {"concurrency": 1} | ({"paths": ["app/"]} if self.reuses_scores else {})
        self.project.write_config(target, **PRODUCTION_DECLARATIONS)

    def build_policy(self, acceptances):
        return {
            "gates": [self.build_gate(gate) | self.gate_settings for gate in self.gates],
            "waivers": [acceptance.waiver for acceptance in acceptances if acceptance.waiver],
        }

    def write_files(self, quality, acceptances):
        """Write the working tree. Each gate has its own file, so changes to different gates merge."""
        for gate, value in quality.items():
            self.project.write_file(f"app/{gate}", str(value))
        self.project.write_file("raghelm.policy.yaml", self.build_policy(acceptances))

    def write_commit(self, quality, acceptances, merged_commit):
        """Create the git commit, and return its SHA."""
        if merged_commit:
            self.project.run_git("merge", "-q", "-s", "ours", "--no-ff", "--no-commit", merged_commit.sha)
        self.write_files(quality, acceptances)
        return self.project.commit_all(f"Step {len(self.log)}")

    def check_out(self, commit):
        self.project.run_git("switch", "-q", "--detach", commit.sha)

    def write_waivers(self, result, reason):
        """Run `raghelm waive` for `result`, and return the waivers that it adds."""
        waive_result = self.run_command("waive", result.bundle, "--reason", reason, "--owner", "team")
        self.assert_invariant(waive_result.exit_code == 0, f"{waive_result.output}{result.output}")
        policy = yaml.safe_load((self.project.path / "raghelm.policy.yaml").read_text())
        return policy["waivers"][len(self.list_waivers(self.head)) :]

    def commit_change(self, quality=None, acceptances=None, merged_commit=None):
        """Commit on `head`. `quality` and `acceptances` default to its own quality and waivers."""
        quality = quality or self.head.quality
        acceptances = self.list_waivers(self.head) if acceptances is None else acceptances
        acceptances += self.list_pending_approvals()
        sha = self.write_commit(quality, acceptances, merged_commit)
        self.head = Commit(sha, tuple(filter(None, (self.head, merged_commit))), quality, acceptances)
        kind = f"merge of {merged_commit.sha[:7]}" if merged_commit else "commit"
        self.log_action(f"{kind}: {sha[:7]}, quality {quality}")

    def switch_to_commit(self, commit):
        self.check_out(commit)
        self.head = commit
        self.log_action(f"switch to {commit.sha[:7]}")

    @staticmethod
    def list_waivers(commit):
        return tuple(acceptance for acceptance in commit.acceptances if acceptance.waiver)

    def list_pending_approvals(self):
        """Return the approvals of `head` that no accepted run has used yet."""
        acceptances = self.head.acceptances if self.head and not self.head.accepted_runs else ()
        return tuple(acceptance for acceptance in acceptances if not acceptance.waiver)

    def choose_change(self, gate=None):
        """Return the quality of a random change to `head` that affects `gate`, or a random gate."""
        gate = gate or self.rng.choice(self.gates)
        return self.head.quality | {gate: self.choose_next_quality(self.head.quality[gate])}

    def push_commit(self):
        self.commit_change(self.choose_change())

    def change_provider(self):
        """Start a drift of one gate, or end the current drift."""
        has_recovered = self.target.drift and self.rng.random() < 0.7
        self.target.drift = {} if has_recovered else {self.rng.choice(self.gates): self.rng.choice([1, 4, 5])}
        self.counts["recoveries" if has_recovered else "drifts"] += 1
        self.log_action(f"the provider's drift is now {self.target.drift}")

    def add_expiring_waiver(self):
        """Return the waivers of `head` and a new one with no `value`."""
        gate = self.rng.choice(self.gates)
        return (
            *self.list_waivers(self.head),
            Acceptance(gate, None, self.build_expiring_waiver(gate, WAIVER_DAYS)),
        )

    def toggle_waiver(self):
        """Add a waiver or remove all on the main branch, where that counts as approved."""
        if self.list_waivers(self.head):
            self.log_action("the waivers are removed")
            self.commit_change(self.choose_change(), ())
        else:
            self.commit_change(self.choose_change(), self.add_expiring_waiver())

    def commit_waivers(self, result):
        """Commit a waiver with a `value` for each gate that `result` fails."""
        self.counts["waivers written"] += 1
        quality = self.get_run(result).quality
        added_waivers = [
            Acceptance(waiver["gate"], quality[waiver["gate"]], waiver)
            for waiver in self.write_waivers(result, f"reason {len(self.log)}")
        ]
        self.commit_change(acceptances=(*self.list_waivers(self.head), *added_waivers))

    def get_run(self, result):
        return self.runs_by_id[result.scorecard["run_id"]]

    def prepare_target(self, quality, env):
        self.target.quality = quality
        self.target.reset(env.get("OUTAGE"))

    def check_run(self, result, commit, env, *, base=None, is_evidence=True):
        """Check `result`, a run of `commit`, against the ground truth, and record it.

        With `is_evidence` false, the run does not count for later runs.
        """
        self.assert_evaluated(result, env)
        if result.exit_code == 2:
            return
        run = self.runs_by_id[result.scorecard["run_id"]] = self._observe_run(result, commit, env, base)
        if "OUTAGE" not in env:
            for gate, codes in run.failure_codes.items():
                self.counts.update(REFERENCE_CODES.intersection(codes))
                false_stop = None if self.is_flaky else find_false_stop(run, gate)
                self.assert_invariant(not false_stop, f"false stop: {false_stop}\n{result.output}")
        if is_evidence and self.target.call_count and env.get("OUTAGE") in (None, "blank"):
            commit.measured_runs.append(run)
        if result.exit_code == 0:
            self.assert_no_drop(run)
            if is_evidence:
                commit.accepted_runs.append(run)
                self.observed_qualities.append(run.quality[MAIN_GATE])

    def assert_no_drop(self, run):
        """Assert that `run`, which ships, is not clearly below the agreed level, `min`, or its base."""
        base = run.base
        for gate in self.gates:
            # A change is held to its base's level, whichever runs its own commits have had.
            commit = Commit("", (base,), {}, run.commit.acceptances) if base else run.commit
            level = compute_agreed_level(commit, run.mode, gate, self._get_tolerance)
            self.assert_invariant(
                level - run.quality[gate] < self._get_tolerance(run).min_clear_drop,
                f"false ship: {gate} is {run.quality[gate]}, and the agreed level is {level}",
            )
            if any(acceptance.gate == gate for acceptance in run.commit.acceptances):
                continue
            self.assert_invariant(
                gate != MAIN_GATE or run.quality[gate] >= MIN_PASSING_QUALITY - self.is_flaky,
                "false ship: a run below the `min`",
            )
            if base:
                self.assert_no_regression(
                    f"a change's {gate}", run.quality[gate], self._get_baseline_quality(run, base, gate)
                )

    def compute_min_baseline_quality(self, runs, gate):
        """Return the lowest quality of `gate` that a baseline chosen among `runs` may have."""
        qualities = [run.quality[gate] for run in runs]
        # With two gates, no run need be the best under both. One case is within a threshold of 0.1.
        if len(self.gates) > 1:
            return min(qualities)
        return max(min(qualities), max(qualities) - (self.max_regression != "auto"))

    def _observe_run(self, result, commit, env, base):
        drift, is_reused = self.target.drift, not self.target.call_count
        if is_reused:
            self.counts["runs that reuse scores"] += 1
            self.assert_invariant(base, "a run with no base reused scores, and so cannot find drift")
            drift = self.runs_by_id[result.manifest["baseline"]["run_id"]].drift
        elif outage := env.get("OUTAGE"):
            self.assert_invariant(result.exit_code or outage == "blank", "false ship: a run in an outage")
            drift = drift | {MAIN_GATE: MAX_QUALITY}
        self.run_count += 1
        quality = self.target.compute_quality(commit.quality, int(env.get("EXPERIMENT", 0)), drift)
        is_exact = result.scorecard["passes"] > 1 and not (self.is_flaky or self.target.is_caching)
        codes = {
            check["id"]: check["codes"] for check in list_failed_checks(result) if check["id"] in quality
        }
        return Run(self.run_count, commit, base, result.scorecard["mode"], quality, drift, is_exact, codes)

    def _get_tolerance(self, run):
        return get_tolerance(run, self.max_regression, is_flaky=self.is_flaky)

    def _get_baseline_quality(self, run, base, gate):
        """Return a lower bound of the quality of `gate` in a valid baseline for `base`."""
        runs = base.find_nearest_runs(list_serving_modes(run.mode))
        is_stale = all(
            len(base.ancestors - other.commit.ancestors) > MAX_COMMITS_BEHIND for other in runs
        ) and not (runs and self.reuses_scores)
        if is_stale:
            return MAX_QUALITY + self.min_certain_degradation
        return self.compute_min_baseline_quality(runs, gate)
