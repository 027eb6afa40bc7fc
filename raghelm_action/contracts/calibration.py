"""The measured and the required agreement of a judge or scorer with human labels."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from raghelm_action.contracts.manifest import ModelRef
from raghelm_action.contracts.types import Model, Name, Sha256

Count = Annotated[int, Field(ge=0, le=10**9)]


class ConfusionMatrix(Model):
    """The positive class is a pass. A row with no verdict from the judge counts as misclassified."""

    true_positive: Count
    false_negative: Count
    false_positive: Count
    true_negative: Count

    @property
    def positive_count(self) -> int:
        return self.true_positive + self.false_negative

    @property
    def negative_count(self) -> int:
        return self.false_positive + self.true_negative

    @property
    def total(self) -> int:
        return self.positive_count + self.negative_count


class CalibrationRecord(Model):
    """Stores only counts. Kappa and eligibility are computed from them when needed."""

    schema_version: Literal[1] = 1
    metric: Name
    method: Sha256 = Field(description="The hash of the judge's provider, model, prompt and settings.")
    judge: ModelRef
    created_at: AwareDatetime
    labels_sha256: Sha256
    confusion: ConfusionMatrix
    errors: Count = Field(0, description="Rows with no usable verdict.")
    declined: Count = Field(0, description="Rows excluded because the answer is a clear refusal.")
    refused: list[Name] = Field([], description="Parameters omitted because the server rejected them.")
    repeated: Count = Field(0, description="Rows that were judged a second time.")
    repeated_alike: Count = Field(0, description="Repeated rows that got the same verdict.")


class CalibrationRules(Model):
    min_labels: int = Field(100, ge=2, description="The minimum number of labelled rows.")
    min_per_class: int = Field(
        20, ge=1, description="The minimum number of rows labelled pass, and of rows labelled fail."
    )
    min_kappa: float = Field(
        0.4, gt=0, le=1, description="The minimum lower bound of kappa's confidence interval."
    )
    max_age_days: int = Field(90, ge=1, le=3650, description="The number of days that a record is valid.")

    def list_loosened_rules(self, base_rules: CalibrationRules) -> list[str]:
        """Return the names of the rules that are less strict than in `base_rules`."""
        minimum_names = ("min_labels", "min_per_class", "min_kappa")
        lowered_names = [name for name in minimum_names if getattr(self, name) < getattr(base_rules, name)]
        return lowered_names + ["max_age_days"] * (self.max_age_days > base_rules.max_age_days)


def get_grader_hash(method: str) -> str:
    """Return the part of a metric's `method` that identifies its grader, and that a record stores."""
    return method.partition(" ")[0]


def list_refused_parameters(sent_parameters: Mapping[str, object] | None) -> list[str]:
    """Return the names that are None in `sent_parameters`: the parameters that the judge's server rejected.

    `sent_parameters` is in the form that the evidence records.
    """
    return sorted(name for name, value in (sent_parameters or {}).items() if value is None)
