"""Appends items to a list in a YAML file, and leaves every other character of the file as it is."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

import yaml

_LIST_INDENT = "  "


def format_flow_mapping(item: Mapping[str, Any]) -> str:
    """Return `item` as one line of YAML, unless one of its strings has a line break."""
    return yaml.safe_dump(
        item, default_flow_style=True, sort_keys=False, allow_unicode=True, width=inf
    ).strip()


def append_list_items(text: str, key: str, items: Sequence[Mapping[str, Any]]) -> str:
    """Return `text` with `items` at the end of the list under the top-level `key`, which is added if absent.

    `text` must be a valid YAML mapping. The caller must check the result, which is wrong if `key` gets its
    value from an alias or a merge key.
    """
    entries, newline = list(map(format_flow_mapping, items)), "\r\n" if "\r\n" in text else "\n"
    events: list[Any] = list(yaml.parse(text, Loader=yaml.SafeLoader))
    root_index = next(
        index for index, event in enumerate(events) if isinstance(event, yaml.MappingStartEvent)
    )
    root_events = _take_node(events[root_index:])
    list_events = _find_list_events(root_events, key)
    parent_events = list_events or root_events
    # The end event of a block collection is empty, and comes after any comments that follow the collection.
    offset = max(
        event.end_mark.index for event in parent_events[:-1] if event.end_mark.index > event.start_mark.index
    )
    if parent_events[0].flow_style:
        addition = ", ".join(entries) if list_events else f"{key}: [{', '.join(entries)}]"
        return f"{text[:offset]}{', ' if len(parent_events) > 2 else ''}{addition}{text[offset:]}"
    if list_events:
        dash_offset = text.index("-", list_events[0].end_mark.index - 1)
        indent, lines = text[text.rfind("\n", 0, dash_offset) + 1 : dash_offset], []
    else:
        root_indent = " " * root_events[1].start_mark.column
        indent, lines = root_indent + _LIST_INDENT, [f"{root_indent}{key}:"]
    lines += [f"{indent}- {entry}" for entry in entries]
    if "\n" not in text[offset - 1 :]:
        text += newline
    offset = text.index("\n", offset - 1) + 1
    return text[:offset] + "".join(line + newline for line in lines) + text[offset:]


def _take_node(events: list[Any]) -> list[Any]:
    """Return the events of the node that starts at `events[0]`."""
    depth = 0
    for index, event in enumerate(events):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth == 0:
            return events[: index + 1]
    return events


def _find_list_events(mapping_events: list[Any], key: str) -> list[Any]:
    """Return the events of the list under `key` in the mapping of `mapping_events`, or [] if it has none."""
    events = mapping_events[1:-1]
    while events:
        value_events = _take_node(events[1:])
        if getattr(events[0], "value", None) == key and isinstance(value_events[0], yaml.SequenceStartEvent):
            return value_events
        events = events[1 + len(value_events) :]
    return []
