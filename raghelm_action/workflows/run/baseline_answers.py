"""Finds the answers that equal those of a baseline of release 1.1.0, which scored them by other methods."""

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.response import Response
from raghelm_action.gate.method_upgrades import list_upgraded_metrics
from raghelm_action.workflows.run.plan import Plan
from raghelm_action.workflows.run.target_caller import CallResult


class BaselineAnswers:
    """Later releases salt the hashes of each run's answers, so theirs never match."""

    def __init__(self, plan: Plan) -> None:
        self._hash_key, self._hashes_by_case = plan.hash_key, dict[str, set[str | None]]()
        baseline = plan.baseline
        if baseline and list_upgraded_metrics(baseline.manifest.eval.metrics, plan.description.eval.metrics):
            for trace in baseline.iter_traces():
                self._hashes_by_case.setdefault(trace.case_id, set()).add(trace.answer_hash)

    def is_repeated(self, result: CallResult) -> bool:
        """Return whether the baseline has the answer of `result` in every trial."""
        hashes, outcome = self._hashes_by_case.get(result.case.id), result.outcome
        # The hash of a conversation covers only its last answer.
        if not hashes or result.case.turns or not isinstance(outcome, Response) or outcome.answer is None:
            return False
        return hashes == {self._hash_key.blind(hash_text(outcome.answer))}
