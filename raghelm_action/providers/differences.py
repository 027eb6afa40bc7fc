"""Describes where a request differs from the recorded one."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from os.path import commonprefix
from typing import Any

from raghelm_action.providers.recording import Exchange

_MAX_DIFFERENCES = 3
_LEADING_CHARS = 30
_TRAILING_CHARS = 40


def describe_difference(exchange: Exchange, candidates: Sequence[Exchange]) -> str:
    """Return the first differences between the request of `exchange` and the most similar of `candidates`."""
    words = set(exchange.parameters.split())
    recorded = min(
        candidates,
        key=lambda candidate: (
            candidate.url != exchange.url,
            len(words.symmetric_difference(candidate.parameters.split())),
        ),
    )
    header_names = {name for name, _ in recorded.header_hashes.items() ^ exchange.header_hashes.items()}
    differences = [
        *_iter_differences("the URL", recorded.url, exchange.url),
        *(f"the header {name} differs" for name in sorted(header_names)),
        *islice(
            _iter_differences("", _parse_parameters(recorded), _parse_parameters(exchange)),
            _MAX_DIFFERENCES,
        ),
    ]
    return "; ".join(differences) or "it was sent more often, or a secret in it differs"


def _parse_parameters(exchange: Exchange) -> Any:
    try:
        return json.loads(exchange.parameters)
    except ValueError:
        # A masked secret was a number.
        return {"the body": exchange.parameters}


def _iter_differences(path: str, recorded: Any, current: Any) -> Iterator[str]:
    """Yield a description of each differing value under `path`, such as `messages[0].content`."""
    if isinstance(recorded, dict) and isinstance(current, dict):
        for name in recorded | current:
            yield from _iter_differences(f"{path}.{name}".lstrip("."), recorded.get(name), current.get(name))
        if recorded.keys() == current.keys() and list(recorded) != list(current):
            yield f"{path} has its keys in another order"
    elif isinstance(recorded, list) and isinstance(current, list):
        for index, items in enumerate(zip(recorded, current, strict=False)):
            yield from _iter_differences(f"{path}[{index}]", *items)
        if len(recorded) != len(current):
            yield f"the length of {path} was {len(recorded)}, and is {len(current)}"
    elif recorded != current:
        texts = [json.dumps(value, ensure_ascii=False) for value in (recorded, current)]
        offset = len(commonprefix(texts))  # noqa: RUF071
        yield f"{path} was {_extract_excerpt(texts[0], offset)}, and is {_extract_excerpt(texts[1], offset)}"


def _extract_excerpt(text: str, offset: int) -> str:
    start, end = max(0, offset - _LEADING_CHARS), offset + _TRAILING_CHARS
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
