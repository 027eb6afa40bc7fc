"""The form of retrieved ids in evidence. An id is user text, unless the suite has it as a label."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from hashlib import blake2s

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.hash_key import HASHED_ID_PREFIX, KEYED_NAME_PREFIX, HashKey
from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.scanning.redaction import is_publishable

_HASH_BYTES = 6
_HASHED_ID = compile_lazy_pattern(rf"{HASHED_ID_PREFIX}[0-9a-f]{{{2 * _HASH_BYTES}}}")
# The prefixes of hashes that cannot be compared with a label: from an earlier release, or under another key.
_OPAQUE_PREFIXES = ("sha256:", KEYED_NAME_PREFIX)
_NON_PUNCTUATION = compile_lazy_pattern(r"[^!-/:-@\[-^`{-~]+")
_MAX_PATTERN_LENGTH = 60
_MAX_CACHED_IDS = 1 << 15


class RankedIdEncoder:
    """Maps an id to itself if it is a publishable label of `cases`, and otherwise to its hash under `key`.

    `mask` removes the run's secrets.
    """

    def __init__(self, key: HashKey, cases: Iterable[Case] = (), mask: Callable[[str], str] = str) -> None:
        # A secret prefix keys BLAKE2 too, and a short id then takes one compression in place of two.
        self._hasher, self._mask = blake2s(key.secret, digest_size=_HASH_BYTES, person=b"ranking"), mask
        self._cache: dict[str, str] = {}
        self._labels = {
            label for case in cases for turn in (case, *case.turns) for label in turn.relevant_ids or ()
        }

    def encode_ranking(self, ids: Sequence[str]) -> tuple[str, ...]:
        cache = self._cache
        if len(cache) >= _MAX_CACHED_IDS:
            cache.clear()
        if new_ids := [name for name in ids if name not in cache]:
            cache.update(zip(new_ids, self._hash_ids(new_ids), strict=True))
            for label in self._labels.intersection(new_ids):
                if is_publishable(label) and self._mask(label) == label:
                    cache[label] = label
        return tuple(map(cache.__getitem__, ids))

    def decode_ranking(self, ids: Sequence[str], labels: Collection[str]) -> list[str] | None:
        """Return the stored `ids` with the hash of each of `labels` replaced by that label.

        Return None if an id could be one of `labels` and cannot be compared with them.
        """
        if any(name.startswith(_OPAQUE_PREFIXES) for name in ids):
            return None
        labels_by_hash = dict(zip(self._hash_ids(labels), labels, strict=True))
        return [labels_by_hash.get(name, name) for name in ids]

    def _hash_ids(self, ids: Collection[str]) -> Iterator[str]:
        joined_ids, copy_hasher = "\n".join(ids), self._hasher.copy
        for name in ids if self._mask(joined_ids) == joined_ids else map(self._mask, ids):
            (hasher := copy_hasher()).update(name.encode("utf-8", "surrogatepass"))
            yield HASHED_ID_PREFIX + hasher.hexdigest()


def mark_hash_opaque(name: str) -> str:
    """Return the stored id `name` for a bundle with another key, where its hash can match no label."""
    return KEYED_NAME_PREFIX + name.removeprefix(HASHED_ID_PREFIX) if _HASHED_ID.fullmatch(name) else name


def format_id_pattern(name: str, labels: Iterable[str]) -> str:
    """Return `name` with `x` for all but its ASCII punctuation and one of `labels`, as in `/x/leave.md#x`."""
    label = next((label for label in labels if label and label in name), None)
    parts = name.split(label, 1) if label else [name]
    return (label or "").join(_NON_PUNCTUATION.sub("x", part)[:_MAX_PATTERN_LENGTH] for part in parts)
