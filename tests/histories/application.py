"""Histories of a registered application: prompts, evaluations, promotions and rollbacks."""

import shutil

from tests.histories.history import WAIVER_DAYS, History
from tests.histories.target import CASE_COUNT, MAIN_GATE, MAX_QUALITY, MIN_PASSING_QUALITY, SimulatedTarget
from tests.support.chat_server import make_completion
from tests.support.project import Project, make_numbered_cases


def parse_request(request):
    """Return the quality in the system prompt of `request`, and the index of its case."""
    system, *_, user = (message["content"] for message in request.json["messages"])
    return int(system), int(user[1:])


class SimulatedModel(SimulatedTarget):
    def build_reply(self, request):
        quality, case_index = parse_request(request)
        if self.is_unavailable(case_index):
            return None
        return make_completion(self.get_answer(case_index, quality - self.drift.get(MAIN_GATE, 0)))


class ApplicationHistory(History):
    """A registered application whose system prompt determines its quality."""

    def __init__(self, rng, directory, store):
        super().__init__(rng, store)
        self.project = Project(directory / "project")
        self.target = SimulatedModel(rng, is_flaky=self.is_flaky)
        self.commit_count, self.waived = 0, False

    def set_up(self):
        self.project.write_file(
            "cases.jsonl", [{**case, "relevant_ids": None} for case in make_numbered_cases(CASE_COUNT)]
        )
        self.write_policy()
        self.run_command("route", "add", "model", "--base-url", self.target.server.url, "--model", "small")
        # The qualities that the accepted runs of each prompt observed, and the prompts promoted to
        # Production.
        self.accepted_by_prompt, self.promoted_qualities = {}, []
        self.add_prompt(self.rng.choice([7, 10, MAX_QUALITY]))
        manifest = {
            "name": "docs",
            "route": {"model": "model"},
            "prompt": {"name": "system", "label": "live"},
        }
        rules = {"guardrail": {"mode": "monitor"}, "eval": {"suites": ["golden@1"]}}
        self.run_command("app", "register", self.project.write_file("../app.yaml", manifest | rules))
        self.configure_target("docs@latest")
        self.evaluate_and_promote()

    def write_policy(self, waiver_days=None):
        waivers = [] if waiver_days is None else [self.build_expiring_waiver(MAIN_GATE, waiver_days)]
        self.project.write_policy(self.build_gate(MAIN_GATE), waivers=waivers)
        self.waived = (waiver_days or 0) > 0

    def commit_change(self):
        self.commit_count += 1
        self.project.write_file("quality", str(self.quality))
        self.log_action(f"commit {self.project.commit_all()[:7]}, quality {self.quality}")

    def run_gate(self, *args, env):
        # As on a new CI runner, earlier runs exist only in the store.
        shutil.rmtree(self.project.path / ".raghelm", ignore_errors=True)
        self.target.reset(env.get("OUTAGE"))
        self.target.drift = {MAIN_GATE: int(env.get("EXPERIMENT", 0))}
        result = self.run_command("run", *args, env=env)
        self.target.reset()
        self.assert_evaluated(result, env)
        self.assert_invariant(
            result.exit_code or self.waived or "OUTAGE" not in env, "false ship: a run in an outage"
        )
        return result

    def record_accepted_run(self, quality, env):
        """Record and return the quality that a run of `quality` observes under `env`."""
        self.observed_qualities.append(
            0 if "OUTAGE" in env else max(quality - int(env.get("EXPERIMENT", 0)), 0)
        )
        return self.observed_qualities[-1]

    def configure_target(self, reference):
        suite = {"name": "golden", "version": 1, "cases": "cases.jsonl"}
        self.project.write_config({"app": reference, "retries": 0}, suite=suite, privacy="none")
        self.commit_change()

    def add_prompt(self, quality):
        self.quality = quality
        self.log_action(f"a prompt of quality {quality}")
        self.run_command(
            "prompt", "add", "system", self.project.write_file("../prompt", str(quality)), "--label", "live"
        )

    def get_production_quality(self):
        """Return the highest quality that an accepted run observed for the prompt in Production, or 0."""
        return (
            max(self.accepted_by_prompt[self.promoted_qualities[-1]], default=0)
            if self.promoted_qualities
            else 0
        )

    def evaluate_candidate(self, env=None, mode=None, allow_base=True):
        env = self.choose_environment() if env is None else env
        mode = mode or self.rng.choices(["staging", "production", "local"], [6, 2, 1])[0]
        uses_base = allow_base and self.commit_count > 1 and self.rng.random() < 0.3
        result = self.run_gate("--mode", mode, *(("--base", "HEAD~1") if uses_base else ()), env=env)
        if result.exit_code == 0:
            if (
                not uses_base
                and not self.waived
                and self.promoted_qualities
                and self.promoted_qualities[-1] != self.quality
            ):
                self.assert_no_regression("a candidate", self.quality, self.get_production_quality())
            self.accepted_by_prompt.setdefault(self.quality, []).append(
                self.record_accepted_run(self.quality, env)
            )
        return result

    def promote_candidate(self):
        result = self.run_command("app", "promote", "docs", "Production", "latest")
        self.counts[f"promotions that exit {result.exit_code}"] += 1
        if result.exit_code == 0:
            self.assert_invariant(
                self.accepted_by_prompt.get(self.quality), "false ship: a promotion with no accepted run"
            )
            if not self.waived and self.promoted_qualities[-1:] != [self.quality]:
                self.assert_no_regression("a promotion", self.quality, self.get_production_quality())
            self.promoted_qualities += (
                [] if self.promoted_qualities[-1:] == [self.quality] else [self.quality]
            )
        return result

    def evaluate_and_promote(self):
        self.evaluate_candidate()
        result = self.promote_candidate()
        if (
            result.exit_code == 0
            or self.quality < max([MIN_PASSING_QUALITY, *self.promoted_qualities[-1:]])
            or self.is_flaky
        ):
            return
        self.counts["steps followed"] += 1
        self.assert_invariant(
            "commit, and run `raghelm run --mode staging`" in result.output, f"no hint\n{result.output}"
        )
        self.commit_change()
        run_result, result = (
            self.evaluate_candidate({}, "staging", allow_base=False),
            self.promote_candidate(),
        )
        self.assert_invariant(
            result.exit_code == 0, f"a valid promotion was rejected\n{run_result.output}{result.output}"
        )

    def propose_change(self):
        self.add_prompt(self.choose_next_quality(self.quality))
        if self.rng.random() < 0.7:
            self.commit_change()
        self.rng.choices(
            [self.evaluate_and_promote, self.evaluate_candidate, self.promote_candidate], [6, 1, 1]
        )[0]()

    def run_experiment(self):
        self.commit_change()
        self.evaluate_candidate(self.choose_experiment_environment())

    def toggle_waiver(self):
        self.write_policy(None if self.waived else self.rng.choice([WAIVER_DAYS, WAIVER_DAYS, -1]))
        self.commit_change()

    def roll_back(self):
        result = self.run_command("app", "rollback", "docs")
        self.assert_invariant(
            (result.exit_code == 0) == (len(self.promoted_qualities) > 1),
            "rollback must succeed exactly if there is a previous promotion",
        )
        del self.promoted_qualities[len(self.promoted_qualities) - (result.exit_code == 0) :]

    def invoke_application(self):
        self.target.server.requests.clear()
        self.run_command("app", "invoke", "docs", "--message", "q0")
        served_qualities = [parse_request(request)[0] for request in self.target.server.requests]
        self.assert_invariant(
            served_qualities == self.promoted_qualities[-1:],
            f"Production serves {served_qualities}, which was not promoted",
        )

    def get_action_weights(self):
        events = {
            self.skip_step: 2,
            self.evaluate_candidate: 3,
            self.run_experiment: 2,
            self.promote_candidate: 1,
            self.toggle_waiver: 1,
        }
        return events | {self.roll_back: 1, self.invoke_application: 1}, {
            self.propose_change: 5,
            self.evaluate_and_promote: 1,
        }
