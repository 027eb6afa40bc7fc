"""Stores the files of verified bundles byte for byte, so that they can be verified again."""

import hashlib
import io
import shutil
from collections.abc import Iterable
from compression import zstd
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, select

from raghelm_action.contracts.errors import EvidenceError
from raghelm_action.files.limits import MIB
from raghelm_action.observability.tables import bundle_files, file_contents


@dataclass(frozen=True)
class CompressedFile:
    sha256: str
    compressed: bytes

    @classmethod
    def from_path(cls, path: Path) -> CompressedFile:
        digest, compressor, chunks = hashlib.sha256(), zstd.ZstdCompressor(), []
        with path.open("rb") as stream:
            while block := stream.read(MIB):
                digest.update(block)
                chunks.append(compressor.compress(block))
        return cls(digest.hexdigest(), b"".join([*chunks, compressor.flush()]))

    def open(self) -> zstd.ZstdFile:
        return zstd.ZstdFile(io.BytesIO(self.compressed))

    def is_intact(self) -> bool:
        try:
            with self.open() as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256
        except zstd.ZstdError, EOFError:
            return False


def repair_contents(connection: Connection, files: Iterable[CompressedFile]) -> bool:
    """Replace each damaged stored copy of `files`, and return whether there was one."""
    contents = {file.sha256: file.compressed for file in files}
    rows = connection.execute(select(file_contents).where(file_contents.c.sha256.in_(contents))).all()
    damaged_hashes = [
        sha256
        for sha256, compressed in rows
        if compressed != contents[sha256] and not CompressedFile(sha256, compressed).is_intact()
    ]
    for sha256 in damaged_hashes:
        connection.execute(file_contents.update().filter_by(sha256=sha256), {"zstd": contents[sha256]})
    return bool(damaged_hashes)


def insert_files(connection: Connection, run_id: str, files: dict[str, CompressedFile]) -> None:
    contents = {file.sha256: file.compressed for file in files.values()}
    existing_hashes = set(
        connection.scalars(select(file_contents.c.sha256).where(file_contents.c.sha256.in_(contents)))
    )
    for sha256 in contents.keys() - existing_hashes:
        connection.execute(file_contents.insert(), {"sha256": sha256, "zstd": contents[sha256]})
    rows = [{"run_id": run_id, "name": name, "sha256": file.sha256} for name, file in files.items()]
    connection.execute(bundle_files.insert(), rows)


def restore_files(connection: Connection, run_id: str, output_directory: Path) -> None:
    query = select(bundle_files.c.name, *file_contents.c).join(file_contents)
    rows = connection.execute(query.where(bundle_files.c.run_id == run_id)).all()
    if not rows:
        raise EvidenceError(f"run {run_id}", ["the store has no verified bundle of it"])
    for name, sha256, compressed in rows:
        try:
            # Use only the base name, so that another writer to a shared store cannot choose the output path.
            with (
                CompressedFile(sha256, compressed).open() as source,
                (output_directory / Path(name).name).open("xb") as file,
            ):
                shutil.copyfileobj(source, file)
        except zstd.ZstdError, EOFError:
            raise EvidenceError(
                f"run {run_id}",
                [f"the store's copy of {name} is damaged"],
                "Repair it with `raghelm store add` and the original bundle.",
            ) from None
