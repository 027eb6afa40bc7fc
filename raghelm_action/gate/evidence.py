"""The inputs of a verdict. A bundle stores exactly this data."""

from collections.abc import Sequence
from copy import replace

from msgspec import Struct, field

from raghelm_action.contracts.base_rules import Approval, BaseRules
from raghelm_action.contracts.calibration import CalibrationRecord
from raghelm_action.contracts.manifest import BaselineRef, RAGRunManifest
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.reference import Reference
from raghelm_action.gate.comparison import Scores
from raghelm_action.metrics.table import ScoreTable


class Baseline(Struct, frozen=True):
    """The manifest and the scores of the run that the current run is compared with."""

    manifest: RAGRunManifest
    table: ScoreTable

    @property
    def scores(self) -> Scores:
        """The baseline's scores, for `compare_tables`."""
        return Scores(self.table, self.manifest.eval.metrics, self.manifest.target.repeatable)


class Evidence(Struct, frozen=True):
    """One run's manifest, policy and scores, with every other input that its verdict depends on."""

    manifest: RAGRunManifest
    policy: Policy
    table: ScoreTable
    baseline: Baseline | None = None
    base: BaseRules | None = None
    calibrations: Sequence[CalibrationRecord] = ()
    approvals: Sequence[Approval] = ()
    reference: Reference | None = None
    # The scores of the base's version of each case that the change edits or removes.
    base_table: ScoreTable = field(default_factory=ScoreTable)

    @property
    def scores(self) -> Scores:
        """The run's scores, for `compare_tables`."""
        return Scores(self.table, self.manifest.eval.metrics, self.manifest.target.repeatable)

    def replace_baseline(
        self, baseline: Baseline, baseline_ref: BaselineRef, reference: Reference | None
    ) -> Evidence:
        """Return a copy with another baseline and reference, and without the previous verdict's approvals."""
        manifest = self.manifest.model_copy(update={"baseline": baseline_ref})
        return replace(self, manifest=manifest, baseline=baseline, reference=reference, approvals=())

    @property
    def replays_baseline(self) -> bool:
        """Whether the run's replayed provider responses are those of `baseline`, and not of another run."""
        activity = self.manifest.providers
        return bool(activity and self.baseline and activity.replayed_from == self.baseline.manifest.run_id)

    @property
    def enforces_regression_gates(self) -> bool:
        """Whether the run requires a baseline. If so, a missing one gives `review`, not `skipped`."""
        if self.manifest.baseline and self.manifest.baseline.role != "drift":
            return True
        return self.base is not None and not self.base.new_config
