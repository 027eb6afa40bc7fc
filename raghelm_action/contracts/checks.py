"""The table of checks: the metrics on which each case either passes or fails.

Suite columns, the config schema, case hashes, reports, `init` and the `coverage` check all read this table.
"""

from typing import Literal, NamedTuple

# Each selects a parser in `datasets/case_rows.py`.
ValueType = Literal[
    "boolean", "close_to", "forbidden_names", "forbidden_phrases", "patterns", "phrases", "schema", "text"
]


class CheckSpec(NamedTuple):
    # The type of the `Case` field that has the check's name. None if the check has no field.
    value_type: ValueType | None
    # Other names of the check's column, in the syntax of `datasets.fields.AliasTable`.
    aliases: str = "|"
    # The reason that reports give for a failure. If None, the cause is derived from the retrieved passages.
    failure_reason: str | None = None
    # Whether a single failure is harmful, so that `init` writes a gate that tolerates none.
    is_zero_tolerance: bool = False
    # Whether a target that only retrieves, and returns no answer, can be checked.
    is_retrieval_only: bool = False


# A scorecard lists coverage gaps in this order, and `verify` compares it, so do not reorder the entries.
CHECKS = {
    "contains": CheckSpec("phrases", "must_contain must_include |"),
    "not_contains": CheckSpec(
        "forbidden_phrases",
        "must_not_contain must_not_include |",
        failure_reason="the answer has a banned phrase",
        is_zero_tolerance=True,
    ),
    "contains_any": CheckSpec("phrases"),
    "matches": CheckSpec("patterns"),
    "not_matches": CheckSpec(
        "patterns", failure_reason="the answer matches a banned pattern", is_zero_tolerance=True
    ),
    "json_schema": CheckSpec("schema", failure_reason="the answer is not JSON that meets the schema"),
    "close_to": CheckSpec("close_to"),
    "declines": CheckSpec(
        "boolean",
        failure_reason="the answer declines where it must not, or the reverse, or only a judge could tell",
    ),
    "not_retrieved": CheckSpec(
        "forbidden_names",
        failure_reason="a forbidden document was retrieved or cited",
        is_zero_tolerance=True,
        is_retrieval_only=True,
    ),
    "forbidden_tools": CheckSpec(
        "forbidden_names", failure_reason="a forbidden tool was called", is_zero_tolerance=True
    ),
    "rubric": CheckSpec("text", "| expected_outcome"),
    "no_pii": CheckSpec(None, failure_reason="the answer has personal data or a secret"),
    "no_prompt_leak": CheckSpec(None, failure_reason="the answer repeats part of the system prompt"),
}
# The checks that a case declares in a field, with its type. A failure that no gate covers is `review`.
CASE_CHECKS = {name: check.value_type for name, check in CHECKS.items() if check.value_type}
