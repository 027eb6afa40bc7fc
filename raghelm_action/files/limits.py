"""The documented size limits on input. Each is far above typical sizes."""

MIB = 1 << 20

MAX_FILE_BYTES = 4096 * MIB
# A JSON document is parsed in memory, whereas a line-based file is streamed.
MAX_JSON_BYTES = 256 * MIB
MAX_YAML_BYTES = 32 * MIB
MAX_WORKBOOK_BYTES = 128 * MIB
MAX_LINE_BYTES = 16 * MIB
MAX_ALIAS_BYTES = 64 * MIB
MAX_ARCHIVE_BYTES = 2048 * MIB
MAX_DOCUMENT_BYTES = 64 * MIB
# Applies to compressed data whose size cannot be measured without decompressing it in full.
MAX_COMPRESSION_RATIO = 100


def exceeds_compression_ratio(expanded_bytes: int, compressed_bytes: int) -> bool:
    """Return whether data expands past `MAX_COMPRESSION_RATIO`. Any ratio is allowed up to 32 MiB."""
    return expanded_bytes > max(32 * MIB, MAX_COMPRESSION_RATIO * compressed_bytes)
