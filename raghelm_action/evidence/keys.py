"""The key of the HMACs in evidence. It is never in a bundle, so a bundle cannot confirm a guessed value."""

import os
from pathlib import Path

from raghelm_action.evidence import layout
from raghelm_action.transport.secrets import read_encryption_key

_LOCAL_SECRET_FILE = "hash.key"
_SECRET_BYTES = 32


def load_hmac_key(config_directory: Path) -> bytes:
    """Return `RAGHELM_ENCRYPTION_KEY`, or else the local secret."""
    return os.fsencode(read_encryption_key() or read_local_secret(config_directory))


def read_local_secret(config_directory: Path) -> str:
    """Return a random secret that is created once in the state directory, for its owner only."""
    path = layout.ensure_state_directory(config_directory) / _LOCAL_SECRET_FILE
    if not (path.exists() and path.stat().st_size):
        path.touch(0o600)
        with path.open("a", encoding="ascii") as stream:
            stream.write(os.urandom(_SECRET_BYTES).hex())
    # Concurrent shards may each append a secret, and all use the first.
    return path.read_text(encoding="ascii")[: 2 * _SECRET_BYTES]
