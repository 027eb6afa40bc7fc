"""The secret key that makes the hashes in evidence useless for confirming a guess."""

from dataclasses import dataclass, field
from hashlib import blake2b, sha256

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern

KEY_BYTES = 32
KEYED_NAME_PREFIX = "hash:"
# The keyed hash of a retrieved id.
HASHED_ID_PREFIX = "id:"
# The hash of a redacted name, or a case id that the suite loader, `generate` or `harvest` derived from text.
# Their keyed forms do not match, so `HashKey.blind_name` is idempotent.
_UNKEYED_NAME = compile_lazy_pattern(r"sha256:[0-9a-f]{16}|[qgh]-[0-9a-f]{12}")
_KEYED_ID_BYTES = 7


@dataclass(frozen=True, slots=True)
class HashKey:
    """A key for BLAKE2b. An empty `secret` is no key: it leaves digests unchanged, as formats 1 and 2 did."""

    secret: bytes = field(default=b"", repr=False)
    # Names that stay unkeyed. The policy in the bundle spells them out, and `verify` must match them to it.
    public_names: frozenset[str] = frozenset()

    @classmethod
    def derive(cls, source: str) -> HashKey:
        """Return the key that is determined by the secret text `source`."""
        return cls(sha256(f"raghelm hash key\n{source}".encode(errors="surrogatepass")).digest())

    def __bool__(self) -> bool:
        return bool(self.secret)

    @property
    def id(self) -> str:
        """A public identifier of the key."""
        return blake2b(key=self.secret, digest_size=8, person=b"id").hexdigest()

    def hash_text(self, text: str, size: int = KEY_BYTES) -> str:
        """Return the keyed hash of `text`, as `size` bytes in hex."""
        return blake2b(text.encode(errors="surrogatepass"), key=self.secret, digest_size=size).hexdigest()

    def blind(self, digest: str) -> str:
        """Return the keyed form of the unkeyed hex `digest`, with the same length."""
        if not self.secret:
            return digest
        return blake2b(digest.encode(), key=self.secret, digest_size=len(digest) // 2).hexdigest()

    def blind_name(self, name: str) -> str:
        """Return the keyed form of the id or tag `name` if it is an unkeyed hash, and otherwise `name`."""
        if not (self.secret and _UNKEYED_NAME.fullmatch(name)) or name in self.public_names:
            return name
        if name.startswith("sha256:"):
            return KEYED_NAME_PREFIX + self.hash_text(name, 8)
        return name[:2] + self.hash_text(name, _KEYED_ID_BYTES)

    def blind_tags(self, tags: tuple[str, ...]) -> tuple[str, ...]:
        """Apply `blind_name` to each of `tags`. If none changes, return `tags`, which cases share."""
        keyed_tags = tuple(map(self.blind_name, tags))
        return tags if keyed_tags == tags else keyed_tags

    def seal(self, source: str) -> str:
        """Return the key in hex, encrypted with the secret text `source`."""
        return _apply_pad(self.secret, self.id, source).hex()

    @classmethod
    def unseal(cls, sealed: str, key_id: str, source: str) -> HashKey | None:
        """Return the key `key_id` from `sealed`, or None if it was not sealed with `source`."""
        key = cls(_apply_pad(bytes.fromhex(sealed), key_id, source))
        return key if key.id == key_id else None


NO_HASH_KEY = HashKey()


def _apply_pad(value: bytes, key_id: str, source: str) -> bytes:
    """XOR `value` with a one-time pad. `key_id` is the nonce, so no pad encrypts two keys."""
    pad = blake2b(key_id.encode(), key=HashKey.derive(source).secret, digest_size=KEY_BYTES, person=b"seal")
    return (int.from_bytes(value) ^ int.from_bytes(pad.digest())).to_bytes(KEY_BYTES)


def format_commit_secret(sha: str, tree: str, author_time: int, commit_time: int) -> str:
    """Return the secret of a commit: fields that a bundle lacks, and that git and GitHub's API both give."""
    return f"{sha} {tree} {author_time} {commit_time}"
