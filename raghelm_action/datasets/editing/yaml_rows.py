"""Edits the rows of a YAML file, and keeps its comments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

import yaml

from raghelm_action.datasets.editing.splices import (
    FieldValue,
    RowEdit,
    Splice,
    apply_splices,
    unwrap_single_item,
)
from raghelm_action.datasets.fields import normalize_column_name

_LINE_END = re.compile(r"\r?\n|\Z")


@dataclass(slots=True)
class _Node:
    """A node with its span. Unlike PyYAML's, an alias is a node, and a span has no trailing comment."""

    event: Any
    start: int
    end: int
    # The items of a sequence, or the alternating keys and values of a mapping.
    children: list[_Node] = field(default_factory=list)

    def get_child(self, key: str | int) -> _Node:
        if isinstance(key, int):
            return self.children[key]
        keys = (normalize_column_name(getattr(child.event, "value", "")) for child in self.children[::2])
        return dict(zip(keys, self.children[1::2], strict=True))[key]


def edit_yaml(text: str, edits: Sequence[RowEdit], rows_key: str | None) -> str:
    """`rows_key` is the top-level key that holds the rows, if any."""
    root = _parse_nodes(text)
    rows_node = root if rows_key is None else root.get_child(normalize_column_name(rows_key))
    rows = [row for row in rows_node.children if text[row.start : row.end] != "{}"]
    splices: list[Splice] = []
    # A new key of the last turn and a new key of its case go at one offset, and the turn's must come first.
    for edit in sorted(edits, key=lambda edit: -len(edit.path)):
        mapping = rows[edit.row_index]
        for key in edit.path[:-1]:
            mapping = mapping.get_child(key)
        try:
            node = mapping.get_child(edit.path[-1])
        except KeyError:
            splices.append(
                _append_item(text, mapping, f"{edit.path[-1]}: {_format(unwrap_single_item(edit.value))}")
            )
        else:
            splices += _replace_value(text, node, edit.value)
    return apply_splices(text, splices)


def _parse_nodes(text: str) -> _Node:
    stack = [_Node(None, 0, 0)]
    event: Any
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.CollectionEndEvent):
            node = stack.pop()
            node.end = end if node.event.flow_style else node.children[-1].end
        elif isinstance(event, yaml.NodeEvent):
            stack[-1].children.append(node := _Node(event, start, start + len(text[start:end].rstrip())))
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(node)
    return stack[0].children[0]


def _replace_value(text: str, node: _Node, value: FieldValue) -> Iterator[Splice]:
    """Yield the splices that replace `node`. A block sequence is edited by item, to keep its comments."""
    is_sequence = isinstance(node.event, yaml.SequenceStartEvent)
    if not (is_sequence and isinstance(value, list)) or node.event.flow_style:
        replacement = _format(value if is_sequence else unwrap_single_item(value))
        yield Splice(node.start, node.end, replacement if node.end > node.start else f" {replacement}")
        return
    for child, item in zip(node.children, value, strict=False):
        if getattr(child.event, "value", None) != item:
            yield Splice(child.start, child.end, _format(item))
    for item in value[len(node.children) :]:
        yield _append_item(text, node, _format(item))
    for child in node.children[len(value) :]:
        line_start, line_end = text.rfind("\n", 0, child.start) + 1, _find_line_end(text, child.end)
        has_comment = bool(text[child.end : line_end.start()].strip())
        yield (
            Splice(text.index("-", line_start), child.end, "")
            if has_comment
            else Splice(line_start, line_end.end(), "")
        )


def _append_item(text: str, collection: _Node, item: str) -> Splice:
    first_child, last_child = collection.children[0], collection.children[-1]
    if collection.event.flow_style:
        return Splice(last_child.end, last_child.end, f", {item}")
    prefix = text[text.rfind("\n", 0, first_child.start) + 1 : first_child.start]
    if isinstance(collection.event, yaml.MappingStartEvent):
        prefix = " " * len(prefix)
    offset, newline = _find_line_end(text, collection.end).start(), "\r\n" if "\r\n" in text else "\n"
    return Splice(offset, offset, f"{newline}{prefix}{item}")


def _find_line_end(text: str, offset: int) -> re.Match[str]:
    match = _LINE_END.search(text, offset)
    assert match
    return match


def _format(value: FieldValue) -> str:
    """Return `value` as one line that is valid in both block and flow context."""
    if isinstance(value, list):
        return f"[{', '.join(map(_format, value))}]"
    # Text that starts with a digit is quoted, since PyYAML and the suite reader differ on what a number is.
    is_quoted = isinstance(value, str) and not (value.isprintable() and value[:1].isalpha())
    style = '"' if is_quoted else None
    return yaml.safe_dump(
        [value], default_flow_style=True, default_style=style, allow_unicode=True, width=inf
    )[1:-2]
