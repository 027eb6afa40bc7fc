"""Keeps apart the units that differ only in letter case, as mW and MW or Mb and MB do."""

import re
from collections.abc import Iterable

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern

# A spelling that is no valid symbol, such as `mw` or `MG`, is not matched, and so equals either unit.
_UNIT = compile_lazy_pattern(
    r"(?<=[0-9])[\s*_-]{0,3}+(?P<symbol>[mMpP](?:Wh?|J|V|Ah?|Hz|Pa|N|Sv|Gy|[\u03a9\u2126gL])"
    r"|[kKMGT]i?[bB](?:ps)?|m[mM])(?![^\W_])"
)


def mark_other_units(text: str, expected_texts: Iterable[str]) -> str:
    """Return `text` with a prefix on each unit that only case folding makes one of `expected_texts`."""
    expected_units = {_get_unit(match) for expected in expected_texts for match in _UNIT.finditer(expected)}
    if not expected_units:
        return text
    folded_units = set(map(str.lower, expected_units))

    def mark_unit(match: re.Match[str]) -> str:
        is_other = (unit := _get_unit(match)) not in expected_units and unit.lower() in folded_units
        return match[0].replace(match["symbol"], "x" + match["symbol"]) if is_other else match[0]

    return _UNIT.sub(mark_unit, text)


def _get_unit(match: re.Match[str]) -> str:
    return match["symbol"].replace("K", "k").replace("\u2126", "\u03a9")
