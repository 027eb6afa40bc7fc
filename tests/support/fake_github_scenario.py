"""Simulates user actions on the fake GitHub. Each action sends a real event payload through the workflow that
`init` generates.
"""

import copy
from functools import cache

import yaml

from tests.support.fake_github import BOT, REPOSITORY, REPOSITORY_ID, FakeGitHub, Pull, make_user
from tests.support.fake_github_runner import Trigger, run_job
from tests.support.fake_github_spec import load_octokit_fixture
from tests.support.fake_github_workflows import TEMPLATES
from tests.support.project import APP, Project

FORK_ID = 2000
LABEL = "raghelm-approved"
CALL_COUNTING_CODE = """
import os

uncounted = answer

def answer(query):
    with open(os.environ["CALL_LOG"], "a") as log:
        log.write(".")
    return uncounted(query)
"""


@cache
def get_job_permissions(job):
    return yaml.safe_load(TEMPLATES["python"])["jobs"][job]["permissions"]


def deep_merge(base, changes):
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        base[key] = deep_merge(base[key], value) if is_nested else copy.deepcopy(value)
    return base


class CallCountingProject(Project):
    def write_app(self, wrong=()):
        self.write_file("app.py", APP.format(wrong=list(wrong)) + CALL_COUNTING_CODE)

    def write_config(self, target=None, **config):
        super().write_config(target or {"python": "app:answer", "concurrency": 1}, **config)


class GitHubScenario:
    def __init__(self, directory):
        self.directory = directory
        self.project = CallCountingProject(directory / "origin")
        self.project.run_git("init", "-q", "-b", "main")
        self.project.run_git("config", "uploadpack.allowAnySHA1InWant", "true")
        self.project.run_git("config", "uploadpack.allowFilter", "true")
        self.github = FakeGitHub(self.project)
        self.call_log = directory / "calls"
        self.call_log.touch()
        # A workflow is a function that takes a Trigger and returns the required job.
        self.workflow = self.run_gate_job
        self.has_rerun_job = True
        self.triggers_by_run_id = {}

    def pop_call_count(self):
        """Return the number of target calls since the last call of this method, and reset it."""
        count = len(self.call_log.read_bytes())
        self.call_log.write_bytes(b"")
        return count

    def run_job(self, trigger, permissions=None, env=None, **options):
        directory = self.directory / f"job-{next(self.github.ids)}"
        env = {"CALL_LOG": str(self.call_log), **(env or {})}
        return run_job(
            self.github, trigger, directory, permissions or get_job_permissions("raghelm"), env=env, **options
        )

    def run_gate_job(self, trigger):
        return self.run_job(trigger)

    def create_trigger(self, example, changes, sha, ref, *, actor="author", pull=None):
        name = example.split()[0]
        repository = {"id": REPOSITORY_ID, "full_name": REPOSITORY, "default_branch": "main"}
        repository["owner"] = self.github.owner
        payload = copy.deepcopy(load_octokit_fixture("events").get(example, {}))
        deep_merge(payload, {"repository": repository, "sender": make_user(actor), **changes})
        head = pull.raw["head"] if pull else {"sha": sha, "ref": ref.split("/", 2)[2], "repo": repository}
        run = {
            "id": next(self.github.ids),
            "workflow_id": 1,
            "event": name,
            "status": "queued",
            "conclusion": None,
            "run_attempt": 1,
            "head_sha": head["sha"],
            "head_branch": head["ref"],
            "head_repository": {"id": head["repo"]["id"]},
            "actor": make_user(actor),
            "created_at": self.github.advance_clock(seconds=2),
            "updated_at": self.github.advance_clock(),
        }
        self.github.runs[run["id"]], self.github.jobs[run["id"]] = run, {}
        return Trigger(name, payload, sha, ref, run, actor, read_only=head["repo"]["id"] != REPOSITORY_ID)

    def run_workflow(self, trigger, workflow=None):
        """Run `workflow` for `trigger`, then every re-run that it requests. Return the required job."""
        run, workflow = trigger.workflow_run, workflow or self.workflow
        self.triggers_by_run_id[run["id"]] = trigger
        run.update(status="in_progress", conclusion=None)
        job = workflow(trigger)
        if (
            self.has_rerun_job
            and run["run_attempt"] == 1
            and {"review", "label", "changes"} & {*trigger.payload}
        ):
            self.run_job(
                trigger, get_job_permissions("rerun"), job="rerun", inputs={"task": "rerun"}, checkout=None
            )
        run.update(status="completed", conclusion="failure" if job.exit_code else "success")
        run["updated_at"] = self.github.advance_clock(seconds=1)
        self.github.attempts[run["id"], run["run_attempt"]] = dict(run)
        self.github.advance_clock(minutes=5)
        while self.github.reruns:
            self.rerun_workflow(self.triggers_by_run_id[self.github.reruns.pop()], BOT["login"])
        return job

    def rerun_workflow(self, trigger, actor, *, all_jobs=True):
        """Start a new attempt of the run as `actor`. With `all_jobs`, the previous attempt's artifacts are
        deleted first.
        """
        run, github = trigger.workflow_run, self.github
        if all_jobs:
            github.artifacts = [
                artifact for artifact in github.artifacts if artifact["workflow_run"]["id"] != run["id"]
            ]
        run["run_attempt"] += 1
        trigger.triggering_actor = actor
        return self.run_workflow(trigger)

    def can_merge(self, pull):
        """Return whether the required check passed in every run of the head commit of `pull`."""
        runs = [run for run in self.github.runs.values() if run["head_sha"] == pull.head]
        return {run["conclusion"] for run in runs} == {"success"}

    def create_push_trigger(self, branch="main", example="push refs/heads/master"):
        sha, ref = self.project.run_git("rev-parse", branch), f"refs/heads/{branch}"
        return self.create_trigger(example, {"ref": ref, "after": sha}, sha, ref)

    def push_branch(self, branch="main"):
        return self.run_workflow(self.create_push_trigger(branch))

    def create_tag_trigger(self, name):
        self.project.run_git("tag", "-a", "-m", name, name)
        tag_object, commit = self.project.run_git("rev-parse", name, f"{name}^0").split()
        changes = {"ref": f"refs/tags/{name}", "after": tag_object, "deleted": False}
        return self.create_trigger("push refs/tags/simple-tag", changes, commit, changes["ref"])

    def create_pull(self, change=lambda project: None, *, fork=False, branch=None):
        """Create a pull request without starting a run."""
        number = next(self.github.ids)
        base = {
            "ref": "main",
            "sha": self.project.run_git("rev-parse", "main"),
            "repo": {"id": REPOSITORY_ID},
        }
        head = {"ref": branch or f"change-{number}", "repo": {"id": FORK_ID if fork else REPOSITORY_ID}}
        raw = {"number": number, "user": make_user("stranger" if fork else "author"), "base": base}
        raw |= {"head": head | {"sha": base["sha"]}, "merged_at": None}
        pull = self.github.pulls[number] = Pull(raw)
        self.commit_to_pull(pull, change)
        return pull

    def commit_to_pull(self, pull, change):
        self.project.run_git("checkout", "-q", "-B", f"pull-{pull.number}", pull.head)
        change(self.project)
        pull.raw["head"]["sha"] = self.project.commit_all(f"Change {next(self.github.ids)}")
        self.project.run_git("checkout", "-q", "main")

    def create_merge_commit(self, pull):
        base = pull.raw["base"]["ref"]
        tree = self.project.run_git("merge-tree", "--write-tree", base, pull.head)
        return self.project.run_git("commit-tree", tree, "-p", base, "-p", pull.head, "-m", "Merge")

    def create_pull_trigger(self, pull, example="pull_request opened", actor=None, **changes):
        changes = {"pull_request": pull.raw, "number": pull.number, **changes}
        sha, ref = self.create_merge_commit(pull), f"refs/pull/{pull.number}/merge"
        return self.create_trigger(
            example, changes, sha, ref, actor=actor or pull.raw["user"]["login"], pull=pull
        )

    def open_pull(self, change=lambda project: None, **options):
        pull = self.create_pull(change, **options)
        return pull, self.run_workflow(self.create_pull_trigger(pull))

    def push_to_pull(self, pull, change=lambda project: None):
        self.commit_to_pull(pull, change)
        return self.run_workflow(self.create_pull_trigger(pull, "pull_request synchronize"))

    def update_branch(self, pull):
        """Merge main into `pull`. The diff is unchanged, so GitHub moves each review to the new head."""
        self.move_head(pull, self.create_merge_commit(pull))
        return self.run_workflow(self.create_pull_trigger(pull, "pull_request synchronize"))

    def move_head(self, pull, sha, *, force=False):
        """Set the head of `pull` to a commit that has the same diff."""
        pull.raw["head"]["sha"] = sha
        for review in pull.reviews:
            review["commit_id"] = sha
        if force:
            event = {"id": next(self.github.ids), "event": "head_ref_force_pushed"}
            pull.events.append(event | {"created_at": self.github.advance_clock(seconds=1)})

    def add_review(self, pull, reviewer, state="APPROVED", commit=None):
        review = {"user": make_user(reviewer), "state": state, "commit_id": commit or pull.head}
        pull.reviews.append(review | {"submitted_at": self.github.advance_clock(seconds=1)})

    def submit_review(self, pull, reviewer, state="APPROVED"):
        self.add_review(pull, reviewer, state)
        example = f"pull_request_review {'dismissed' if state == 'DISMISSED' else 'submitted'}"
        review = pull.reviews[-1] | {"state": state.lower()}
        return self.run_workflow(self.create_pull_trigger(pull, example, reviewer, review=review))

    def create_label_trigger(self, pull, sender, name=LABEL, action="labeled"):
        event = {
            "id": next(self.github.ids),
            "event": action,
            "actor": make_user(sender),
            "label": {"name": name},
        }
        pull.events.append(event | {"created_at": self.github.advance_clock(seconds=1)})
        return self.create_pull_trigger(pull, f"pull_request {action}", sender, label={"name": name})

    def label_pull(self, pull, sender, **options):
        return self.run_workflow(self.create_label_trigger(pull, sender, **options))

    def create_retarget_trigger(self, pull, branch):
        """Change the base of `pull` to `branch`. GitHub keeps the test merge with the old base until the next
        push.
        """
        stale_merge, changes = (
            self.create_merge_commit(pull),
            {"base": {"ref": {"from": pull.raw["base"]["ref"]}}},
        )
        pull.raw["base"]["ref"] = branch
        event = {"id": next(self.github.ids), "event": "base_ref_changed", "actor": make_user("author")}
        pull.events.append(event | {"created_at": self.github.advance_clock(seconds=1)})
        trigger = self.create_pull_trigger(pull, action="edited", changes=changes)
        trigger.sha = stale_merge
        return trigger

    def enqueue_pull(self, pull):
        sha, base = self.create_merge_commit(pull), self.project.run_git("rev-parse", "main")
        ref = f"refs/heads/gh-readonly-queue/main/pr-{pull.number}-{base}"
        group = {"head_sha": sha, "head_ref": ref, "base_sha": base, "base_ref": "refs/heads/main"}
        return self.run_workflow(
            self.create_trigger("merge_group checks_requested", {"merge_group": group}, sha, ref)
        )

    def merge_pull(self, pull):
        """Merge `pull` and run the push workflow. `merge_commit_sha` is not set, as in API versions from
        2026-03-10.
        """
        merge_sha = self.create_merge_commit(pull)
        pull.commits = self.project.run_git("rev-list", f"main..{merge_sha}").split()
        pull.raw["merged_at"] = self.github.advance_clock(seconds=1)
        event = {"id": next(self.github.ids), "event": "merged", "commit_id": merge_sha}
        pull.events.append(event | {"created_at": pull.raw["merged_at"]})
        self.project.run_git("merge", "-q", "--ff-only", merge_sha)
        return self.push_branch()

    def run_comment_workflow(self, trigger, permissions):
        """Run the documented workflow_run workflow for the completed run of `trigger`."""
        sha = self.project.run_git("rev-parse", "main")
        comment_trigger = self.create_trigger(
            "workflow_run completed", {"workflow_run": trigger.workflow_run}, sha, "refs/heads/main"
        )
        return self.run_workflow(
            comment_trigger, lambda t: self.run_job(t, permissions, inputs={"task": "comment"}, checkout=None)
        )
