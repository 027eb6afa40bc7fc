"""Runs the real gate code on a sequence of pushes with given scores, without files or git."""

from copy import replace

from raghelm_action.contracts.manifest import MetricDefinition, SourceControl
from raghelm_action.contracts.policy import Gate, Policy
from raghelm_action.gate.baselines.acceptance import DecidedRun
from raghelm_action.gate.decision import decide
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.rules import choose_rule, plan_next_trial
from raghelm_action.metrics.table import Trial
from tests.support.gate_simulation import MANIFEST, build_empty_table


class Branch:
    """A main branch whose gates have `max_regression: auto`. Each run passes its reference to the next."""

    def __init__(self, metrics, case_count):
        self.policy = Policy(gates=[Gate(metric=name, min=0, max_regression="auto") for name in metrics])
        self.reference = self._last_accepted = None
        self.case_count, self._run_count, self._commit_count = case_count, 0, 0

    def push(self, trials, *, is_new_commit=True, trial_count=None, approvals=()):
        """Consume as many `trials`, each with a column by metric, as the rule requests. Return the run."""
        baseline = self._last_accepted
        evidence = Evidence(
            self._build_manifest(is_new_commit, trial_count),
            self.policy,
            build_empty_table(self.case_count),
            baseline and baseline.to_baseline(),
            reference=self.reference,
        )
        while plan_next_trial(evidence):
            evidence.table.trials.append(Trial(next(trials), set(range(self.case_count))))
        evidence = replace(evidence, approvals=approvals)
        run = DecidedRun(evidence, decide(evidence)[0])
        self.reference, self._last_accepted = run.next_reference, baseline if run.rejection_reason else run
        return run

    def _build_manifest(self, is_new_commit, trial_count):
        self._run_count += 1
        self._commit_count += is_new_commit
        metrics = dict.fromkeys(self.policy.metrics, MetricDefinition())
        rule = choose_rule(
            self.policy, metrics, trial_count=trial_count, is_shard=False, records_baseline=True
        )
        return MANIFEST.model_copy(
            update={
                "run_id": f"run-{self._run_count}",
                "source_control": SourceControl(git_sha=f"{self._commit_count:040x}", dirty=False),
                "eval": MANIFEST.eval.model_copy(update={"rule": rule, "metrics": metrics}),
                "baseline": self._last_accepted and self._last_accepted.to_baseline_ref("drift"),
            }
        )
