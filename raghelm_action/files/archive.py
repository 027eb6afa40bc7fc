"""Opens a ZIP archive so that no member can expand past the size that it declares."""

import zipfile
from pathlib import Path

# zipfile decompresses the other methods with no limit on the output of one read.
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_READ_BYTES = 4096


class BoundedZipFile(zipfile.ZipFile):
    """A read-only archive for which a limit on `ZipInfo.file_size` also limits memory use."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if any(member.compress_type not in _COMPRESSION_METHODS for member in self.infolist()):
            self.close()
            raise zipfile.BadZipFile("unsupported compression method")

    def read(self, name: str | zipfile.ZipInfo, pwd: bytes | None = None) -> bytes:
        """Return the content of `name`.

        `ZipFile.read` decompresses up to 1 GiB before it truncates the output to the declared size.
        """
        with self.open(name) as stream:
            return b"".join(iter(lambda: stream.read(_READ_BYTES), b""))
