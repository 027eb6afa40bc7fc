"""What every kind of history has: a project, a log of actions, and the invariant checks."""

import os
from collections import Counter
from datetime import UTC, datetime, timedelta

from tests.histories.target import CASE_COUNT, MAIN_GATE, MAX_QUALITY, MIN_PASSING_QUALITY

WAIVER_DAYS = 2
ENVIRONMENT = {
    "EXPERIMENT": "0",
    "RAGHELM_ENCRYPTION_KEY": "the key of every simulated history",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_PARAMETERS": "'maintenance.auto=false'",
    "GIT_TEMPLATE_DIR": "",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")},
}


class InvariantViolationError(AssertionError):
    pass


class History:
    """A subclass has `project`, `target`, `set_up` and `get_action_weights`."""

    max_step_count = 3

    def __init__(self, rng, store=None):
        self.rng, self.store, self.log, self.counts = rng, store, [], Counter()
        self.is_flaky, self.max_regression = rng.random() < 0.25, rng.choice(["auto", "auto", 0.1])
        # A degradation of this many cases exceeds the threshold for any outcome of the flaky case.
        self.min_certain_degradation = 4 if self.is_flaky else 2
        # The quality of the main gate that each accepted run observed.
        self.observed_qualities = []
        self.counts[type(self).__name__] += 1
        self.log_action(
            f"{type(self).__name__}: store {bool(store)}, "
            f"flaky {self.is_flaky}, max_regression {self.max_regression}"
        )

    def run_steps(self):
        """Run a few steps. Each takes one random action from each group of `get_action_weights`."""
        self.set_up()
        for _ in range(self.rng.randint(2, self.max_step_count)):
            for weights in self.get_action_weights():
                self.rng.choices(list(weights), list(weights.values()))[0]()

    def stop(self):
        self.target.stop()

    def skip_step(self):
        pass

    def log_action(self, line):
        self.log.append(line)

    def log_result(self, command, result):
        self.counts["commands"] += 1
        self.log_action(f"{command} -> {result.exit_code} {result.output.strip().partition('\n')[0]}")

    def run_command(self, *args, env=None):
        result = self.project.run_cli(*args, env=env)
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        self.log_result(" ".join([*settings, "raghelm", *map(str, args)]), result)
        return result

    def assert_invariant(self, condition, message):
        self.counts["checks"] += 1
        if not condition:
            raise InvariantViolationError("\n".join([message, *self.log]))

    def assert_no_regression(self, subject, quality, baseline_quality):
        self.assert_invariant(
            baseline_quality - quality < self.min_certain_degradation,
            f"false ship: {subject} of {quality} after {baseline_quality}",
        )

    def assert_evaluated(self, result, env):
        self.counts[f"runs that exit {result.exit_code}"] += 1
        self.assert_invariant(
            result.exit_code != 2 or "OUTAGE" in env,
            f"a run without an outage could not be evaluated: {result.output}",
        )

    def choose_environment(self):
        """Return random conditions for one run: usually none, or an experiment or an outage."""
        outage = {"OUTAGE": self.rng.choice(["down", "partial", "blank"])}
        return self.rng.choices([{}, self.choose_experiment_environment(), outage], [8, 1, 1])[0]

    def choose_experiment_environment(self):
        return {"EXPERIMENT": str(self.rng.choice([2, 4, 4]))}

    def choose_next_quality(self, quality):
        """Return a random successor to the `quality` of one gate.

        It is often the last lower quality observed, as after a revert or an adopted experiment, because a
        wrong baseline masks exactly those regressions.
        """
        lower_qualities = [
            observed for observed in self.observed_qualities if MIN_PASSING_QUALITY <= observed < quality
        ]
        if lower_qualities and self.rng.random() < 0.5:
            return lower_qualities[-1]
        step = self.rng.choices([0, 1, 4, -1, -2, -5], [6, 1, 2, 3, 1, 3])[0]
        return min(max(quality + step, 1), MAX_QUALITY)

    def build_gate(self, metric):
        limit = {"min": (MIN_PASSING_QUALITY - 0.5) / CASE_COUNT} if metric == MAIN_GATE else {}
        return {"metric": metric, **limit, "max_regression": self.max_regression}

    def build_expiring_waiver(self, gate, days):
        """Return a waiver with no `value`, as release 1.1.0 had them."""
        self.log_action(f"a waiver of {gate} for {days} days")
        expires = datetime.now(UTC).date() + timedelta(days=days)
        return {"gate": gate, "reason": f"trade-off {len(self.log)}", "owner": "team", "expires": expires}
