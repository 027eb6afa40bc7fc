"""Compare two versions of a case by their field hashes, as `Case.compute_field_hashes` returns them."""

from collections.abc import Mapping

from raghelm_action.contracts.case import QUOTE_KEYWORD

type FieldHashes = Mapping[str, str]


def list_changed_fields(old: FieldHashes, new: FieldHashes) -> set[str]:
    """Return the names of the fields that were added, removed or edited."""
    return {name for name, _ in old.items() ^ new.items() if "." not in name}


def has_only_added_assertions(old: FieldHashes, new: FieldHashes, *, is_quote_update: bool = False) -> bool:
    """Return whether `new` has the input and every expectation of `old`.

    With `is_quote_update`, `relevant_text` may differ if it keeps its keyword, which format 2 lacks.
    """
    has_same_keyword = old.get(QUOTE_KEYWORD) in (None, new.get(QUOTE_KEYWORD))
    ignored_field = (
        "relevant_text" if is_quote_update and has_same_keyword and "relevant_text" in new else None
    )
    return all(
        # `case_sensitive` makes `not_contains` easier to pass.
        _get_item_hashes(old, name) <= _get_item_hashes(new, name) and name != "case_sensitive"
        for name in list_changed_fields(old, new) - {ignored_field}
    ) and bool(old)


def _get_item_hashes(hashes: FieldHashes, name: str) -> set[str]:
    """Return the hash of each assertion in the field `name`, or the field's own hash if it has no items."""
    item_hashes = {value for key, value in hashes.items() if key.startswith(f"{name}.")}
    return item_hashes or ({hashes[name]} if name in hashes else set())
