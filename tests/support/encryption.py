"""Fast encryption for tests that write many encrypted files."""

from collections import defaultdict
from unittest.mock import patch

import pyrage


def patch_key_stretching():
    """Return a context manager that encrypts to one age identity per passphrase.

    scrypt takes over a second for each file.
    """
    identities = defaultdict(pyrage.x25519.Identity.generate)
    return patch.multiple(
        pyrage.passphrase,
        encrypt=lambda data, key: pyrage.encrypt(data, [identities[key].to_public()]),
        decrypt=lambda data, key: pyrage.decrypt(data, [identities[key]]),
    )
