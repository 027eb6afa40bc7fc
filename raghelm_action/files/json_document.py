"""A JSON parser that reports line numbers, rejects duplicate keys and limits the nesting depth."""

import json
import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from msgspec import Struct

from raghelm_action.contracts.nesting import MAX_NESTING_DEPTH, exceeds_max_depth
from raghelm_action.files.limits import MAX_JSON_BYTES
from raghelm_action.files.source import SourceFile

_MAX_DEPTH_ERROR = (f"nesting is over the limit of {MAX_NESTING_DEPTH}", "Flatten it.")
_ITEM_SEPARATOR = re.compile(r"[\s,]*")


class _DuplicateKeyError(Exception):
    pass


def _build_unique_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _DuplicateKeyError(next(key for key, _ in pairs if mapping.pop(key, pairs) is pairs))
    return mapping


_decode_json = json.JSONDecoder(object_pairs_hook=_build_unique_mapping).decode


def parse_json(file: SourceFile, text: str, line_number: int | None = None) -> Any:
    """Parse `text`, which is the content of `file` or, if `line_number` is set, that one line of it."""
    try:
        value = _decode_json(text)
    except json.JSONDecodeError as error:
        hint = (
            "Put one complete JSON object on each line." if line_number else "Correct it, or export it again."
        )
        message = f"this is not valid JSON: {error.msg.removesuffix(' at').lower()} at column {error.colno}"
        raise file.build_error(line_number or error.lineno, message, hint) from None
    except _DuplicateKeyError as error:
        key_description = (
            f"the key '{error}'" if re.fullmatch(r"[\w.-]{1,60}", str(error), re.ASCII) else "a key"
        )
        raise file.build_error(
            line_number, f"{key_description} is repeated in one object", "Keep one of them."
        ) from None
    except RecursionError:
        raise file.build_error(line_number, *_MAX_DEPTH_ERROR) from None
    except ValueError:
        raise file.build_error(line_number, "a number has thousands of digits", "Quote it.") from None
    if text.count("[") + text.count("{") > MAX_NESTING_DEPTH and exceeds_max_depth(value):
        raise file.build_error(line_number, *_MAX_DEPTH_ERROR)
    return value


class JsonDocument(Struct):
    text: str
    value: Any

    def iter_item_lines(self, key: str | None = None) -> Iterator[int | None]:
        """Yield the line number of each item in the first array under `key`, or in the top-level array.

        After the last item, yield None indefinitely.
        """
        text, decode_item = self.text, json.JSONDecoder().raw_decode
        array_start = re.search(rf'(?<!\\)"{re.escape(key)}"\s*:\s*\[' if key else r"\[", text)
        if array_start and "\n" in text.rstrip():
            line_number, start, end = 1, 0, array_start.end()
            while (separator := _ITEM_SEPARATOR.match(text, end)) and text[separator.end()] != "]":
                line_number, start = line_number + text.count("\n", start, separator.end()), separator.end()
                yield line_number
                end = decode_item(text, start)[1]
        yield from repeat(None)


def read_json(file: SourceFile) -> JsonDocument:
    text = file.read_text(MAX_JSON_BYTES)
    return JsonDocument(text, parse_json(file, text) if text.strip() else [])
