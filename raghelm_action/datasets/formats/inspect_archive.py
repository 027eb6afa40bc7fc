"""Read an Inspect `.eval` archive into the structure of its `.json` log."""

import zipfile
import zlib
from compression.zstd import ZstdError
from typing import Any

from raghelm_action.files.archive import BoundedZipFile
from raghelm_action.files.json_document import parse_json
from raghelm_action.files.limits import MAX_ARCHIVE_BYTES, MAX_JSON_BYTES, MIB
from raghelm_action.files.source import SourceFile

_UNMODIFIED_FILE_HINT = "Use the file exactly as Inspect wrote it."


def read_archive(file: SourceFile) -> dict[str, Any]:
    file.validate_file()
    try:
        with BoundedZipFile(file.path) as archive:
            # A retried sample is stored again under the same name, and the last entry wins.
            members = {member.filename: member for member in archive.infolist()}
            sample_members = [
                member for name, member in members.items() if name.startswith("samples/") and member.file_size
            ]
            if "header.json" not in members:
                raise file.build_error(
                    None, "the log's run did not finish", "Run `inspect eval-retry` on it."
                )
            _check_limits(file, [members["header.json"], *sample_members])
            log = _read_member(file, archive, members["header.json"])
            return log | {"samples": [_read_member(file, archive, member) for member in sample_members]}
    except zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError, ValueError:
        raise file.build_error(None, "the file is not a valid .eval archive", _UNMODIFIED_FILE_HINT) from None


def _check_limits(file: SourceFile, members: list[zipfile.ZipInfo]) -> None:
    sizes = [member.file_size for member in members]
    if sum(sizes) > MAX_ARCHIVE_BYTES or max(sizes) > MAX_JSON_BYTES:
        limits = f"{MAX_ARCHIVE_BYTES // MIB} MiB in total, or {MAX_JSON_BYTES // MIB} MiB for one sample"
        raise file.build_error(
            None, f"the archive's uncompressed size exceeds the limit of {limits}", "Split the evaluation."
        )


def _read_member(file: SourceFile, archive: BoundedZipFile, member: zipfile.ZipInfo) -> dict[str, Any]:
    value = parse_json(file, archive.read(member).decode())
    if not isinstance(value, dict):
        raise ValueError(member.filename)
    # Drop the transcript, which is most of a sample's size and is not used.
    return {key: field_value for key, field_value in value.items() if not key.startswith("events")}
