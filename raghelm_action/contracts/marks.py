"""The file that a reviewer saves from `raghelm view`. It contains user text, so it is never evidence."""

from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.types import Model

# The expectations that are lists of texts, by their names in `Case`.
type TextField = Literal["expected_answers", "contains", "contains_any", "not_contains"]
# It becomes a file name.
type MetricName = Annotated[str, Field(pattern=r"^[^/\\:\x00]{1,200}$")]


class AnswerMark(Model):
    """A reviewer's verdict on one answer."""

    case_id: str
    turn: int | None = Field(None, ge=1, description="The turn of a conversation.")
    verdict: Literal["right", "wrong", "unsure"] | None = None
    comment: str = ""
    labels: dict[MetricName, bool | None] = Field(
        {}, description="For each judged metric that applies to the answer; null if it was not labelled."
    )
    inputs: dict[str, Any] = Field(description="The text that was labelled, as columns of a labels file.")
    is_failing: bool | None = Field(description="Whether the case failed in the answer's run, if known.")
    sample_index: int | None = Field(None, ge=0, description="The answer's index in the random sample.")
    is_blind: bool = Field(False, description="It was marked in the random sample, which hides scores.")


class CaseEdit(Model):
    """A new value for one field of a case."""

    case_id: str
    query: str = Field(description="The query of the case or turn, in case its id has changed.")
    turn: int | None = Field(None, ge=1, description="The turn of a conversation.")
    field: TextField | Literal["known_failure"]
    old: list[str] | bool = Field(description="The value in the run.")
    new: list[str] | bool | str

    @model_validator(mode="after")
    def _validate_types(self) -> Self:
        if {isinstance(self.old, list), isinstance(self.new, list)} != {self.field != "known_failure"}:
            raise BadValueError(f"has a value of the wrong type for {self.field}", "Save the file again.")
        return self


class MarksFile(Model):
    """A withdrawn mark keeps its key, so that a second import replaces what the first one added."""

    raghelm_marks: Literal[1] = Field(description="The version of this format.")
    config_path: str | None = Field(description="As in the run's manifest.")
    review_id: str = Field(description="Identifies one reviewer's work on one page.")
    saved_at: AwareDatetime
    marks: dict[str, AnswerMark] = {}
    edits: dict[str, CaseEdit] = {}
