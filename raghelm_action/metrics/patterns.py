"""Evaluation of users' regular expressions, with a timeout."""

import re
from functools import lru_cache
from typing import Any

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.metrics.metric import CheckError
from raghelm_action.metrics.text import to_plain_text

# CPU time for one pattern or schema on one answer, so that machine load does not change a score.
TIMEOUT_SECONDS = 1.0
# Compilation expands each counted repeat, and the timeout does not apply to compilation.
_MAX_EXPANDED_SIZE = 200_000

_ANCHORED = compile_lazy_pattern(r"(?:\(\?[a-z]+\))?(?:\^|\\A)")
_REPEAT_OR_GROUP = compile_lazy_pattern(r"\\.|\[(?>(?:\\.|[^\]\\])*)\]|\{(\d{1,12})(?:,\d*)?\}|[()]", re.S)


def find_pattern_error(pattern: str) -> str | None:
    """Return the reason why `pattern` is not a usable regular expression, or None if it is usable."""
    try:
        compile_pattern(pattern)
    except CheckError as error:
        return str(error)
    return None


def matches_pattern(pattern: str, answer: str, *, is_banned: bool = False) -> bool:
    """Return whether `pattern` matches `answer`, either unmodified or converted to plain text.

    Unless `is_banned`, a pattern anchored with `^` is tested only against the unmodified answer.
    """
    if search_with_timeout(pattern, answer, TIMEOUT_SECONDS):
        return True
    if _ANCHORED.match(pattern) and not is_banned:
        return False
    return (plain_answer := to_plain_text(answer)) != answer and search_with_timeout(
        pattern, plain_answer, TIMEOUT_SECONDS
    )


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    import regex

    if _estimate_expanded_size(pattern) > _MAX_EXPANDED_SIZE:
        raise CheckError(f"its counted repeats multiply to more than {_MAX_EXPANDED_SIZE:,}")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        raise CheckError(str(error)) from None


def _estimate_expanded_size(pattern: str) -> int:
    """Return the approximate number of items in `pattern` after each `{n}` is expanded to n copies."""
    group_sizes, last_item_size, end = [1], 1, 0
    for token in _REPEAT_OR_GROUP.finditer(pattern):
        last_item_size, end = (last_item_size if token.start() == end else 1), token.end()
        if token[1]:
            group_sizes[-1] += last_item_size * int(token[1])
        elif token[0] == "(":
            group_sizes.append(1)
        else:
            last_item_size = group_sizes.pop() if token[0] == ")" and len(group_sizes) > 1 else 1
            group_sizes[-1] += last_item_size
    return sum(group_sizes)


def search_with_timeout(pattern: str, text: str, timeout: float) -> bool:
    try:
        return compile_pattern(pattern).search(text, timeout=timeout) is not None
    except TimeoutError, MemoryError:
        raise CheckError("the pattern timed out") from None
