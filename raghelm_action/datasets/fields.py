"""The standard column names and their aliases, and the matching of a file's columns to fields."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from raghelm_action.contracts.checks import CASE_CHECKS, CHECKS
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.response import normalize_score_name
from raghelm_action.contracts.sources import CASE_FIELDS

# Maps each field to its space-separated aliases. The field's name takes precedence. A file may use one of the
# aliases before `|`; those after `|` are fallbacks.
AliasTable = dict[str, str]

KEY_ALIASES: AliasTable = {
    "id": "case_id query_id question_id qid test_id sample_id |",
    "query": "question user_input input user_query | prompt instruction text messages",
    "history": "chat_history conversation_history |",
    "turns": "|",
}
_OTHER_CASE_ALIASES: AliasTable = {
    "expected_answer": "expected_answers expected_output expected_response expected ground_truth reference "
    "reference_answer gold_answer correct_answer ideal | ground_truths references answers target truth "
    "true_answer golden_answer ideal_answer reference_response reference_responses",
    "relevant_ids": "relevant_id relevant_docs relevant_doc_ids reference_context_ids expected_ids |",
    "expected_tools": "expected_tool_calls reference_tool_calls expected_calls |",
    "relevant_text": "reference_contexts |",
    "tags": "| tag category",
    "metadata": "additional_metadata |",
    "known_failure": "xfail |",
}
CASE_ALIASES: AliasTable = KEY_ALIASES | {
    field: CHECKS[field].aliases if field in CHECKS else _OTHER_CASE_ALIASES.get(field, "|")
    for field in CASE_FIELDS
    if field not in KEY_ALIASES
}
# In a results file, a number in one of these columns is a score, not a check.
SCORED_CHECKS = frozenset({*CASE_CHECKS, "turns"} - {"declines", "forbidden_tools"})
RESULT_ALIASES: AliasTable = KEY_ALIASES | {
    "pass": "trial epoch |",
    "error": "|",
    "answer": "response actual_output actual_answer generated_answer predicted_answer model_answer "
    "model_output prediction | output completion",
    "retrieved": "retrieved_ids retrieved_context_ids retrieved_doc_ids |",
    "contexts": "retrieved_contexts retrieval_context |",
    "citations": "|",
    "tool_calls": "tools_called actual_calls | actual_tools actual_tool_calls called_tools",
    "steps": "|",
    "usage": "|",
    "input_tokens": "prompt_tokens |",
    "output_tokens": "completion_tokens |",
    "cost_usd": "|",
    "latency_ms": "|",
    "ttft_ms": "|",
    "scores": "|",
    "revision": "|",
}


class ColumnName(str):
    """A snake_case column name that retains its original spelling in `raw_name`."""

    raw_name: str


@lru_cache(maxsize=4096)
def normalize_column_name(raw_name: str) -> str:
    """Return `raw_name` in snake_case.

    A leading `__` is preserved, because promptfoo's `__expected` and `expected` are different columns.
    """
    snake_case_name = normalize_score_name(unicodedata.normalize("NFC", raw_name))
    name = ColumnName(f"__{snake_case_name}" if raw_name.lstrip().startswith("__") else snake_case_name)
    name.raw_name = getattr(raw_name, "raw_name", str(raw_name))
    return name


def get_raw_name(name: str) -> str:
    """Return the column `name` as the file or the config spells it."""
    return name.raw_name if isinstance(name, ColumnName) else name


def collect_column_names(*tables: AliasTable) -> frozenset[str]:
    """Return every field name and alias in `tables`."""
    entries = (f"{field} {aliases}" for table in tables for field, aliases in table.items())
    return frozenset(" ".join(entries).split()) - {"|"}


def get_column_names(*fields: str) -> frozenset[str]:
    """Return the names and aliases of `fields`, which are case or result fields."""
    return collect_column_names({field: (CASE_ALIASES | RESULT_ALIASES)[field] for field in fields})


STANDARD_NAMES = collect_column_names(CASE_ALIASES, RESULT_ALIASES)
EXPECTATION_NAMES = get_column_names(
    *CASE_ALIASES.keys() - KEY_ALIASES.keys() - {"inject", "tags", "metadata", "known_failure"}
)
# A column with one of these names always holds a query, unlike the fallback aliases `text` and `prompt`.
QUERY_NAMES = collect_column_names({"query": KEY_ALIASES["query"].partition("|")[0]})
_QUALIFIED_RESPONSE_NAME = re.compile(
    r"(llm|rag|ai|bot|chatbot|model|system|assistant|agent|app|actual|generated|predicted|pred)"
    r"_(answer|response|output|reply|text)"
)
_RESPONSE_NAME = re.compile(f"{_QUALIFIED_RESPONSE_NAME.pattern}|reply|predicted|pred|generated|generation")
_NON_SCORE_COLUMNS = STANDARD_NAMES - {*SCORED_CHECKS, "declines", "pass"} | {"index", "line_number"}


def get_known_failure(metadata: object) -> object:
    """Return the `known_failure` in a test's `metadata`, for tools that have no other custom field."""
    return metadata.get("known_failure") if isinstance(metadata, dict) else None


def is_response_name(name: str) -> bool:
    """Return whether the column `name` states that it holds a model's answer, as `agent_answer` does."""
    return bool(_QUALIFIED_RESPONSE_NAME.fullmatch(name))


def match_columns(
    columns: Collection[str], alias_table: AliasTable, column_map: Mapping[str, Sequence[str]]
) -> dict[str, Sequence[str]]:
    """Map each field of `alias_table` that is present in `columns` to its columns.

    Entries of `column_map` override the aliases. Raise BadValueError if two columns could hold one field.
    """
    matched_columns = {
        field: [column for column in mapped_columns if column in columns]
        for field, mapped_columns in column_map.items()
    }
    unmapped_columns = set(columns).difference(*column_map.values())
    for field, aliases in alias_table.items():
        if field in column_map:
            continue
        alias_columns, fallback_columns = (
            [name for name in part.split() if name in unmapped_columns] for part in aliases.split("|")
        )
        matched_columns[field] = (
            [field] if field in unmapped_columns else alias_columns or fallback_columns[:1]
        )
        if field == "answer" and field in unmapped_columns:
            # Next to a column such as `prediction`, `answer` is often the expected answer, which would then
            # be compared with itself.
            matched_columns[field] = [
                *alias_columns,
                *fallback_columns,
                *_find_response_columns(unmapped_columns),
                field,
            ]
        elif field == "answer" and not matched_columns[field]:
            response_columns = list(filter(is_response_name, unmapped_columns))
            matched_columns[field] = response_columns if len(response_columns) == 1 else []
        if len(matched_columns[field]) > 1:
            first_column, second_column = matched_columns[field][:2]
            message = f"both `{first_column}` and `{second_column}` could be the {field}"
            raise BadValueError(message, f"Choose with `columns: {{{field}: {first_column}}}` in the config.")
    is_deepeval_golden = {"name", "input"} <= unmapped_columns and not unmapped_columns.isdisjoint(
        ("expected_output", "actual_output")
    )
    is_deepeval_golden |= {"name", "scenario"} <= unmapped_columns
    if is_deepeval_golden and "id" not in column_map and not matched_columns.get("id"):
        # `name` is an id only in DeepEval goldens. Elsewhere it may be a person's name.
        matched_columns["id"] = ["name"]
    return {field: field_columns for field, field_columns in matched_columns.items() if field_columns}


def match_result_columns(
    columns: Collection[str], column_map: Mapping[str, Sequence[str]], has_explicit_scores: bool
) -> tuple[dict[str, str], list[str]]:
    """Return the column of each result field in `columns`, and the columns whose numbers are scores."""
    matched_columns = match_columns(columns, RESULT_ALIASES, column_map)
    score_columns = [name for name in matched_columns.pop("scores", ()) if name != "scores"]
    column_by_field = {field: names[0] for field, names in matched_columns.items()}
    if not has_explicit_scores and "scores" not in column_map:
        used_columns = set(column_by_field.values()) - {"pass", "turns"}
        score_columns = [
            name for name in columns if name not in used_columns and name not in _NON_SCORE_COLUMNS
        ]
    if "scores" in columns:
        column_by_field["scores"] = "scores"
    return column_by_field, [name for name in score_columns if "metadata" not in name]


def _find_response_columns(columns: set[str]) -> list[str]:
    """Return the non-standard `columns` that appear to hold a response, such as `llm_answer`.

    Return none if the expected answer has a separate column, because `answer` is then the response.
    """
    if not columns.isdisjoint(get_column_names("expected_answer")):
        return []
    return sorted(name for name in columns - STANDARD_NAMES if _RESPONSE_NAME.fullmatch(name))
