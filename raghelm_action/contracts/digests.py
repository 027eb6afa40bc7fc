"""SHA-256 of text and of canonical JSON."""

import hashlib
from typing import Any


def hash_text(text: str) -> str:
    """Return the hex SHA-256 of `text` encoded as UTF-8. Lone surrogates are allowed."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def to_canonical_json(value: Any) -> bytes:
    """Serialize `value` as RFC 8785 JSON, which does not depend on key order or formatting."""
    import rfc8785

    return rfc8785.dumps(value)


def hash_json(value: Any) -> str:
    """Return the hex SHA-256 of the canonical JSON of `value`."""
    return hashlib.sha256(to_canonical_json(value)).hexdigest()
