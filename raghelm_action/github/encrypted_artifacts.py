"""Artifacts that hold private text. Each has one file: a zip archive, encrypted in the age format.

The passphrase is `RAGHELM_ENCRYPTION_KEY`, so `age --decrypt` opens the file too. The format is
authenticated: a file that decrypts was written by someone who has the key.
"""

import tempfile
import zipfile
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

from raghelm_action.contracts.errors import InputError
from raghelm_action.github.artifacts import extract_archive

_ENCRYPTED_FILE = "private.zip.age"


def encrypt_files(files: Mapping[str, Path], key: str, output_directory: Path) -> None:
    """Write the contents of an artifact to `output_directory`. `files` maps archive names to paths."""
    from pyrage import passphrase

    archive = BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_file:
        for name, path in files.items():
            zip_file.write(path, name)
    (output_directory / _ENCRYPTED_FILE).write_bytes(passphrase.encrypt(archive.getvalue(), key))


def decrypt_files(artifact_directory: Path, key: str, temp_directory: Path) -> Path:
    """Return a new directory in `temp_directory` with the files of a downloaded artifact.

    Raise InputError if `key` is wrong or the artifact is damaged.
    """
    from pyrage import DecryptError, passphrase

    try:
        content = passphrase.decrypt((artifact_directory / _ENCRYPTED_FILE).read_bytes(), key)
    except (DecryptError, OSError) as error:
        message = "the artifact was encrypted with another RAGHELM_ENCRYPTION_KEY, or is damaged"
        raise InputError(message, "Use the key that the workflow had.", detail=str(error)) from None
    archive = Path(tempfile.mkdtemp(dir=temp_directory), "private.zip")
    archive.write_bytes(content)
    return extract_archive(archive)
