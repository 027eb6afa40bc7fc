"""A YAML parser with line numbers, YAML 1.2 scalars, a limit on alias expansion and no duplicate keys.

PyYAML's own loader reads `off` and `no` as booleans, `010` as 8 and `12:30` as 750, and keeps the last of two
equal keys. Each of those would silently change a policy or a case.
"""

import re
from typing import Any

import yaml
from msgspec import Struct, field

from raghelm_action.contracts.nesting import MAX_NESTING_DEPTH
from raghelm_action.files.limits import MAX_ALIAS_BYTES, MAX_YAML_BYTES, MIB
from raghelm_action.files.source import SourceFile

Location = tuple[str | int, ...]

_KEYWORD_VALUES = {
    spelling: value
    for keyword, value in (("true", True), ("false", False), ("null", None), ("~", None), ("", None))
    for spelling in (keyword, keyword.title(), keyword.upper())
}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?[0-9]+[eE][-+][0-9]{1,2}")
_NO_KEY = object()
_SYNTAX_HINTS = {
    "\t": "Indent with spaces, not tabs.",
    "\u00a0": "Replace the no-break space on or before that line with an ASCII space.",
    "```": "Remove the Markdown fence.",
    "": "Check the indentation, and quote a value that holds `: ` or starts with a symbol.",
}


class FloatWithText(float):
    """A float that keeps its source text, such as `1.10`, for fields whose type is a string."""

    text: str

    def __str__(self) -> str:
        return self.text


class YamlDocument(Struct):
    file: SourceFile
    text: str
    value: Any
    line_numbers: dict[Location, int]

    def get_line_number(self, location: Location) -> int:
        """Return the line number of the key or item at `location`, or of its nearest existing ancestor."""
        while location and location not in self.line_numbers:
            location = location[:-1]
        return self.line_numbers.get(location, 1)


def read_yaml(file: SourceFile) -> YamlDocument:
    return parse_yaml(file, file.read_text(MAX_YAML_BYTES))


def parse_yaml(file: SourceFile, text: str) -> YamlDocument:
    """Parse `text` as one YAML document. Errors are reported as being in `file`."""
    builder = _DocumentBuilder(file)
    try:
        for event in yaml.parse(text, Loader=yaml.CSafeLoader):
            builder.handle_event(event)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else None
        nearby_text = "\n".join(text.split("\n")[max(0, (line_number or 1) - 2) : line_number])
        hint = next(hint for marker, hint in _SYNTAX_HINTS.items() if marker in nearby_text)
        raise file.build_error(line_number, f"this is not valid YAML: {error.problem}", hint) from None
    except yaml.YAMLError:
        raise file.build_error(None, "the file holds control characters", "Save it as UTF-8 text.") from None
    documents = [document for document in builder.documents if document is not None]
    if len(documents) > 1:
        raise file.build_error(
            None, "the file holds several YAML documents", "Remove the `---` between them."
        )
    return YamlDocument(file, text, documents[0] if documents else None, builder.line_numbers)


def _parse_scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if not event.implicit[0]:
        return text
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        number = FloatWithText(text)
        number.text = text
        return number
    return text


class _OpenCollection(Struct):
    """A mapping or sequence whose end event has not been received."""

    value: Any
    location: Location
    anchor: str | None
    size_at_start: int
    key: Any = _NO_KEY


class _DocumentBuilder(Struct):
    file: SourceFile
    documents: list[Any] = field(default_factory=list)
    line_numbers: dict[Location, int] = field(default_factory=dict)
    stack: list[_OpenCollection] = field(default_factory=list)
    anchors: dict[str | None, tuple[Any, int]] = field(default_factory=dict)
    # The approximate size of the document in bytes, with its aliases expanded.
    expanded_size: int = 0

    def handle_event(self, event: Any) -> None:
        line_number = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            self._handle_scalar(event, line_number)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self.stack) >= MAX_NESTING_DEPTH:
                raise self.file.build_error(
                    line_number, f"nesting is over the limit of {MAX_NESTING_DEPTH}", "Flatten it."
                )
            value: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self.stack.append(
                _OpenCollection(
                    value, self._insert_value(value, line_number), event.anchor, self.expanded_size
                )
            )
            self.expanded_size += 8
        elif isinstance(event, yaml.CollectionEndEvent):
            self._close_collection(line_number)
        elif isinstance(event, yaml.AliasEvent):
            self._handle_alias(event.anchor, line_number)

    def _handle_scalar(self, event: yaml.ScalarEvent, line_number: int) -> None:
        size = len(event.value) + 8
        self.expanded_size += size
        parent = self.stack[-1] if self.stack else None
        if parent and isinstance(parent.value, dict) and parent.key is _NO_KEY:
            location = (*parent.location, event.value)
            if event.value in parent.value:
                message = f"the key '{event.value}' is repeated from line {self.line_numbers[location]}"
                raise self.file.build_error(line_number, message, "Keep one of them.")
            parent.key, self.line_numbers[location] = event.value, line_number
            return
        value = _parse_scalar(event)
        self._insert_value(value, line_number)
        self.anchors[event.anchor] = (value, size)

    def _handle_alias(self, anchor: str | None, line_number: int) -> None:
        if anchor not in self.anchors:
            raise self.file.build_error(
                line_number, "an alias has no anchor before it", "Quote a value that starts with *."
            )
        value, size = self.anchors[anchor]
        self.expanded_size += size
        if self.expanded_size > MAX_ALIAS_BYTES:
            raise self.file.build_error(
                line_number,
                f"aliases expand past the limit of {MAX_ALIAS_BYTES // MIB} MiB",
                "Use fewer nested aliases.",
            )
        self._insert_value(value, line_number)

    def _close_collection(self, line_number: int) -> None:
        collection = self.stack.pop()
        if isinstance(collection.value, dict) and "<<" in collection.value:
            merge_sources = collection.value.pop("<<")
            for defaults in merge_sources if isinstance(merge_sources, list) else [merge_sources]:
                if not isinstance(defaults, dict):
                    raise self.file.build_error(
                        line_number, "`<<` does not name a mapping", "Point it at an anchor."
                    )
                collection.value.update(
                    {key: value for key, value in defaults.items() if key not in collection.value}
                )
        self.anchors[collection.anchor] = (collection.value, self.expanded_size - collection.size_at_start)

    def _insert_value(self, value: Any, line_number: int) -> Location:
        """Add `value` to the innermost open collection, or as a new document, and return its location."""
        if not self.stack:
            self.documents.append(value)
            return ()
        parent = self.stack[-1]
        if isinstance(parent.value, list):
            location = (*parent.location, len(parent.value))
            self.line_numbers[location] = line_number
            parent.value.append(value)
            return location
        if parent.key is _NO_KEY:
            raise self.file.build_error(
                line_number, "a key is not plain text", 'Quote a template, as in "{{query}}".'
            )
        key, parent.key = parent.key, _NO_KEY
        parent.value[key] = value
        return (*parent.location, key)
