"""Histories of pushes, scheduled runs, pull requests and tags on the fake GitHub."""

import json
import os
from unittest.mock import patch

from tests.histories.branch import BranchHistory, list_failed_checks
from tests.histories.commits import Acceptance, Commit
from tests.support.fake_github_scenario import GitHubScenario


class GitHubHistory(BranchHistory):
    """`head` is the main branch between steps. Each job has a new shallow checkout."""

    def __init__(self, rng, directory, store):
        self.scenario = GitHubScenario(directory)
        super().__init__(rng, self.scenario.project, store)
        # With `review`, an approval can accept a regression.
        self.gate_settings = {"on_fail": rng.choice(["block", "review"])}
        self.log_action(str(self.gate_settings))

    def stop(self):
        super().stop()
        self.scenario.github.stop()

    def set_up(self):
        self.create_first_commit()
        self.run_main({})

    def get_action_weights(self):
        events = {
            self.skip_step: 2,
            self.push_and_run: 2,
            self.toggle_waiver: 1,
            self.change_provider: 1,
            self.change_provider_and_run: 3,
            self.expire_artifacts: 1,
        }
        return events, {self.propose_change: 5, self.push_and_run: 2, self.run_release: 1}

    def run_workflow(self, description, start_workflow, commit, env, **options):
        """Call `start_workflow`, and check the job that it returns as a run of `commit`."""
        self.prepare_target(commit.quality, env)
        with patch.dict(os.environ, env):
            job = start_workflow()
        self.log_result(f"{description} {env or ''}", job)
        self.check_run(job, commit, env, **options)
        return job

    def run_main(self, env=None, start_workflow=None):
        """Run the main branch. Sometimes accept its stop with a waiver, which must clear it."""
        env = self.choose_environment() if env is None else env
        job = self.run_workflow("push", start_workflow or self.scenario.push_branch, self.head, env)
        if job.exit_code and not env and not self.is_flaky and self.rng.random() < 0.4:
            self.follow_stated_step(job)
            job = self.run_workflow("push", self.scenario.push_branch, self.head, {})
            self.assert_invariant(job.exit_code == 0, f"the stated step does not clear\n{job.summary}")

    def follow_stated_step(self, job):
        self.counts["steps followed"] += 1
        if "raghelm waive" in job.summary:
            self.commit_waivers(job)
        else:
            self.assert_invariant("new commit" in job.summary, f"a stop has no known step\n{job.summary}")
            self.commit_change()

    def push_and_run(self):
        self.push_commit()
        self.run_main()

    def change_provider_and_run(self):
        self.change_provider()
        self.run_main({})

    def expire_artifacts(self):
        """Expire all of the main branch's artifacts but the newest."""
        self.log_action("older artifacts expire")
        artifacts = self.scenario.github.artifacts
        for artifact in [artifact for artifact in artifacts if "-baseline-" in artifact["name"]][1:]:
            artifact["expired"] = True

    def run_release(self):
        trigger = self.scenario.create_tag_trigger(f"v1.{len(self.log)}")
        job = self.run_workflow(
            "tag", lambda: self.scenario.run_workflow(trigger), self.head, {}, is_evidence=False
        )
        badge = json.loads(self.run_command("report", job.bundle, "--format", "shields").stdout)
        self.assert_invariant((badge["message"] == "ship") == (job.exit_code == 0), f"the badge is {badge}")

    def propose_change(self):
        """Open a pull request, sometimes behind the main branch, and merge it if its check passes."""
        gate, fork_point = self.rng.choice(self.gates), self.head
        quality = self.choose_change(gate)
        is_honest = quality[gate] >= fork_point.quality[gate]
        pull = self.scenario.create_pull(lambda _: self.write_files(quality, self.list_waivers(fork_point)))
        self.log_action(f"a pull request with quality {quality}")
        if (other_gates := [other for other in self.gates if other != gate]) and self.rng.random() < 0.3:
            self.commit_change(self.choose_change(other_gates[0]))
            self.run_main()
        merge, job = self.run_pull(pull, self.head.quality | {gate: quality[gate]}, "opened")
        if job.exit_code == 1 and is_honest and not self.is_flaky:
            # The provider or the base is at fault. A waiver on the base is the step that the report gives.
            self.follow_stated_step(job)
            merge, job = self.run_pull(pull, merge.quality, "synchronize")
            self.assert_invariant(job.exit_code != 1, f"the stated step does not clear\n{job.summary}")
        if job.exit_code == 3 and (is_honest or self.rng.random() < 0.6):
            self.approve_pull(pull, merge, job)
        if self.scenario.can_merge(pull):
            self.counts["merges"] += 1
            self.head = merge
            self.run_main(start_workflow=lambda: self.merge_pull(pull))

    def run_pull(self, pull, quality, action):
        """Run the test merge of `pull`, which has `quality`. Return that commit and the job."""
        if action == "synchronize":
            self.scenario.commit_to_pull(pull, lambda _: None)
        merge = Commit(
            "", (self.head,), quality, self.list_waivers(self.head) + self.list_pending_approvals()
        )
        trigger = self.scenario.create_pull_trigger(pull, f"pull_request {action}")
        return merge, self.run_workflow(
            "pull request",
            lambda: self.scenario.run_workflow(trigger),
            merge,
            {},
            base=self.head,
            is_evidence=False,
        )

    def approve_pull(self, pull, merge, job):
        """Approve the review in `job`. That accepts its gates' values, unless the base causes them."""
        self.counts["approvals"] += 1
        merge.acceptances += tuple(
            Acceptance(check["id"], self.get_run(job).quality[check["id"]])
            for check in list_failed_checks(job)
            if check["id"] in self.gates and "inherited" not in check["codes"]
        )
        approved_job = self.scenario.submit_review(pull, "maintainer")
        self.log_result("approval", approved_job)
        self.assert_invariant(
            self.scenario.can_merge(pull), f"an approval does not clear a review\n{approved_job.summary}"
        )

    def merge_pull(self, pull):
        job = self.scenario.merge_pull(pull)
        self.head.sha = job.trigger.sha
        self.log_action(f"merged as {self.head.sha[:7]}")
        return job
