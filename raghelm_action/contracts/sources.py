"""The config sections for files of cases and files of recorded results."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from raghelm_action.contracts.case import EXPECTATION_FIELDS
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.types import Model, Name, Text, Texts

# The fields of a case, by their names in a suite file.
CASE_FIELDS = (
    *("id", "query"),
    *("expected_answer" if name == "expected_answers" else name for name in EXPECTATION_FIELDS),
    *("history", "turns", "inject", "tags", "metadata", "known_failure"),
)
if TYPE_CHECKING:
    CaseField = str
else:
    CaseField = Literal[CASE_FIELDS]
ResultField = Literal[
    "id",
    "query",
    "pass",
    "error",
    "answer",
    "retrieved",
    "contexts",
    "citations",
    "tool_calls",
    "steps",
    "input_tokens",
    "output_tokens",
    "cost_usd",
    "latency_ms",
    "ttft_ms",
    "history",
    "turns",
    "scores",
    "revision",
]
_MULTI_COLUMN_FIELDS = ("expected_answer", "contains", "not_contains", "tags", "metadata", "scores")


def _validate_column_counts(columns: dict[CaseField, list[str]] | dict[ResultField, list[str]]) -> None:
    """Raise BadValueError if `columns` maps several columns to a field that accepts only one."""
    for field, column_names in columns.items():
        if len(column_names) > 1 and field not in _MULTI_COLUMN_FIELDS:
            raise BadValueError(f"maps several columns to {field}", "Map exactly one column.")


class SuiteConfig(Model):
    name: Name = Field("default", description="Names the suite in evidence; baselines match on it.")
    version: Name | None = Field(None, description="The suite's version.")
    cases: Texts = Field([], description="A path, a glob or a list of them.")
    qrels: Texts = Field([], description="TREC or BEIR judgments. Alone, they are a suite for `results`.")
    columns: dict[CaseField, Texts] = Field(
        {}, description="Maps a case's field to a column or a JMESPath expression."
    )
    ignore: Texts = Field(
        [],
        description="Columns, sheets, keys or types of promptfoo assertion to leave out.",
    )
    salt: Text | None = Field(
        None,
        description="Random text, or `${NAME}`, that keys the hashes in evidence in place of git history.",
    )

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        if not self.cases and not self.qrels:
            raise BadValueError("has no `cases`", "Set it to a path, a glob or a list of them.")
        _validate_column_counts(self.columns)
        return self


class ResultsConfig(Model):
    path: str = Field(description="The file of recorded responses or scores.")
    columns: dict[ResultField, Texts] = Field(
        {}, description="Maps a row's field to a column or a JMESPath expression."
    )
    provider: Text | None = Field(
        None, description="Selects a promptfoo provider by a substring of its name."
    )
    prompt: Text | None = Field(None, description="Selects a promptfoo prompt by a substring of its label.")

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        _validate_column_counts(self.columns)
        return self
