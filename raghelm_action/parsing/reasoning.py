"""Separates a model's reasoning blocks from its answer, where a server leaves both in one text."""

from __future__ import annotations

import re

# Maps each opening tag to its closing tag.
_THINKING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
    "<|channel>thought": "<channel|>",
}
# These are also common element names of an XML answer, so they open a block only before the answer.
_LEADING_TAGS = {"<reasoning>": "</reasoning>", "<thought>": "</thought>"}
_CLOSING_TAGS = {**_THINKING_TAGS, **_LEADING_TAGS}
_CODE_FENCE = "```"
_TAG_OR_FENCE = re.compile("|".join(map(re.escape, [*_CLOSING_TAGS, *_THINKING_TAGS.values(), _CODE_FENCE])))
_WHITESPACE = re.compile(r"\s*")
_JSON_START = re.compile(r'\{|\[\s*["{]')
# What precedes and follows a tag that a sentence mentions.
_BEFORE_MENTION = re.compile(r"""(?<=[`'"“‘(])|(?<=[\w,:] )""")
_AFTER_MENTION = re.compile(r"""[`'"”’) .,;:]""")


def split_reasoning(text: str) -> tuple[str, str | None]:
    """Return `text` without its reasoning blocks, and those blocks, or None if it has none."""
    spans = _find_reasoning_spans(text)
    if not spans:
        return text, None
    offsets = [0, *(offset for span in spans for offset in span), len(text)]
    parts = (text[offsets[index] : offsets[index + 1]].strip() for index in range(0, len(offsets), 2))
    return "\n".join(filter(None, parts)), "\n".join(text[start:end] for start, end in spans)


def find_answer_offset(text: str) -> int:
    """Return the offset at which the reasoning blocks at the start of `text` end, or 0 if it has none."""
    offset = 0
    for start, end in _find_reasoning_spans(text):
        if _skip_whitespace(text, offset) < start:
            break
        offset = _skip_whitespace(text, end)
    return offset


def _find_reasoning_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end offsets of each reasoning block. One that is not closed ends with `text`.

    Many chat templates put the opening tag in the prompt, so a closing tag alone also ends a block.
    """
    spans: list[tuple[int, int]] = []
    if not ("<" in text or "[/" in text or "[T" in text or "◁" in text):
        return spans
    # The offset at which the text after the last block starts.
    segment_start = _skip_whitespace(text, 0)
    is_json = bool(_JSON_START.match(text, segment_start))
    is_in_fence = was_opening_mentioned = False
    for match in _TAG_OR_FENCE.finditer(text):
        tag, start = match[0], match.start()
        if start < segment_start:
            continue
        # A JSON string cannot contain a line break, so a tag at the start of a line is outside it.
        is_data = is_in_fence or (is_json and text[start - 1] != "\n")
        is_mentioned = is_data or bool(_BEFORE_MENTION.match(text, start))
        if tag == _CODE_FENCE:
            is_in_fence = not is_in_fence
            continue
        if tag in _CLOSING_TAGS:
            if start > segment_start and (is_mentioned or tag in _LEADING_TAGS):
                was_opening_mentioned |= tag in _THINKING_TAGS
                continue
            closing_offset = text.find(_CLOSING_TAGS[tag], start)
            spans.append(
                (start, len(text) if closing_offset < 0 else closing_offset + len(_CLOSING_TAGS[tag]))
            )
        elif is_data or was_opening_mentioned or (is_mentioned and _AFTER_MENTION.match(text, match.end())):
            continue
        else:
            spans.append((segment_start, match.end()))
        segment_start = _skip_whitespace(text, spans[-1][1])
        is_json = bool(_JSON_START.match(text, segment_start))
    return spans


def _skip_whitespace(text: str, offset: int) -> int:
    whitespace = _WHITESPACE.match(text, offset)
    assert whitespace
    return whitespace.end()
