"""The histories of `repository.py` with no files, git or sockets, so that many more of them fit in a minute.

They run the real baseline selection, rules and waiver proposals. They have no store, reuse or failed calls.
"""

from copy import replace
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha1

from raghelm_action.contracts.base_rules import BaseRules
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.manifest import Models, PrivacySummary, Retrieval, SourceControl
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.ports import BaselineCandidate, BaselineKey
from raghelm_action.gate.baselines.acceptance import DecidedRun
from raghelm_action.gate.baselines.query import BaselineQuery, Candidates
from raghelm_action.gate.baselines.selection import select_baseline
from raghelm_action.gate.decision import decide
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.rules import choose_rule, plan_next_trial
from raghelm_action.gate.waiver_proposals import propose_waivers
from raghelm_action.metrics.catalog import define_metric
from raghelm_action.metrics.table import MEASURED_FIELDS, Trial
from tests.histories.branch import PUBLIC_PRIVACY
from tests.histories.repository import RepositoryHistory
from tests.histories.target import CASE_COUNT
from tests.support.gate_simulation import MANIFEST, build_empty_table

EXIT_CODES = {"ship": 0, "block": 1, "review": 3}
DECLARATIONS = {
    "models": Models(generation={"model": "none"}),
    "retrieval": Retrieval(index="none"),
    "privacy": PrivacySummary(**PUBLIC_PRIVACY),
}


@dataclass
class InMemoryResult:
    """The attributes of a `CliResult` that the model reads."""

    run: DecidedRun

    @property
    def exit_code(self):
        return EXIT_CODES[self.run.scorecard.decision]

    @cached_property
    def scorecard(self):
        return self.run.scorecard.model_dump(include={"run_id", "mode", "passes", "checks"})

    @property
    def manifest(self):
        return self.run.manifest.model_dump()

    @property
    def output(self):
        return self.run.scorecard.reason + ("\nraghelm waive" if self.propose_waivers("reason") else "")

    def propose_waivers(self, reason):
        return propose_waivers(self.run.manifest, self.run.scorecard, reason, "team")


class ModelAncestry:
    """Implements `Ancestry` with the model's commits. Every base is an ancestor of `head`."""

    def __init__(self, head):
        self._commits = {commit.sha: commit for commit in head.ancestors} | {"HEAD": head}

    def list_ancestors(self, commit):
        ancestors = sorted(self._commits[commit].ancestors, key=lambda item: (-len(item.ancestors), item.sha))
        return [ancestor.sha for ancestor in ancestors]

    list_merge_base_ancestors = list_ancestors

    def count_commits_between(self, ancestor, descendant):
        return len(self._commits[descendant].ancestors - self._commits[ancestor].ancestors)

    def is_truncated(self):
        return False


class InMemoryHistory(RepositoryHistory):
    max_step_count = 6

    def __init__(self, rng, directory, store):
        super().__init__(rng, directory, store)
        self.reuses_scores, self.runs_by_candidate = False, {}
        self.definitions = {
            name: define_metric(name, AgentConfig(), {}) for name in (*self.gates, "error_rate")
        }

    def get_action_weights(self):
        return self.get_event_weights(), self.get_gated_action_weights()

    def choose_environment(self):
        env = super().choose_environment()
        return {"OUTAGE": "blank"} if "OUTAGE" in env else env

    def write_config(self):
        pass

    def check_out(self, commit):
        pass

    def check_badge(self, result, mode):
        pass

    def write_commit(self, quality, acceptances, merged_commit):
        return sha1(str(len(self.log)).encode()).hexdigest()

    def write_waivers(self, result, reason):
        return [waiver.model_dump(exclude_none=True) for waiver in result.propose_waivers(reason)]

    def execute_run(self, mode, trial_count, base, env):
        evidence = self._prepare_evidence(mode, trial_count, base)
        while plan_next_trial(evidence):
            evidence.table.trials.append(self._run_trial(int(env.get("EXPERIMENT", 0))))
        evaluation = evidence.manifest.eval.model_copy(update={"passes": len(evidence.table.trials)})
        evidence = replace(evidence, manifest=evidence.manifest.model_copy(update={"eval": evaluation}))
        run = DecidedRun(evidence, decide(evidence)[0])
        candidate = BaselineCandidate(self.head.sha, run.manifest.created_at, None, lambda: run.scorecard)
        self.runs_by_candidate[candidate] = run
        result = InMemoryResult(run)
        self.log_result(f"{env or ''} run {mode}, passes {trial_count}, base {base and base.sha[:7]}", result)
        return result

    def _prepare_evidence(self, mode, trial_count, base):
        policy = Policy(**self.build_policy(self.head.acceptances))
        rule = choose_rule(
            policy, self.definitions, trial_count=trial_count, is_shard=False, records_baseline=False
        )
        manifest = MANIFEST.model_copy(
            update={
                "run_id": f"run-{len(self.log)}",
                "created_at": datetime.now(UTC),
                "mode": mode,
                "source_control": SourceControl(git_sha=self.head.sha, dirty=False),
                "eval": MANIFEST.eval.model_copy(update={"rule": rule, "metrics": self.definitions}),
                **DECLARATIONS,
            }
        )
        base_rules = base and BaseRules(
            git_sha=base.sha, policy=Policy(**self.build_policy(base.acceptances))
        )
        selection = select_baseline(
            BaselineQuery(manifest, policy, BaselineKey.from_manifest(manifest), base_rules, trial_count),
            Candidates([lambda _: self.runs_by_candidate], self.runs_by_candidate.get),
            ModelAncestry(self.head),
        )
        return Evidence(
            manifest.model_copy(update={"baseline": selection.ref, "history": selection.history}),
            policy,
            build_empty_table(CASE_COUNT),
            selection.run and selection.run.to_baseline(),
            base_rules,
            reference=selection.reference,
        )

    def _run_trial(self, experiment):
        replies = [self.target.answer_case(index, experiment) for index in range(CASE_COUNT)]
        columns = {name: [reply.get(name) for reply in replies] for name in MEASURED_FIELDS} | {
            "exact_match": [float(reply["answer"] != "wrong") for reply in replies],
            "mrr": [float(reply["retrieved"] != ["other"]) for reply in replies],
        }
        cache_hits = {row: 0 for row, reply in enumerate(replies) if reply["cost_usd"] == 0}
        return Trial(columns, set(range(CASE_COUNT)), cache_hits=cache_hits)
