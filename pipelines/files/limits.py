"""What a file may be at most. Each is far above what real files bring, and is checked while reading."""

from pipelines.errors import BadFileError

MEBIBYTE = 1024 * 1024
RECORD_BYTES = 32 * MEBIBYTE
COLUMNS = 2000
JSON_DEPTH = 64
# Of what must be in memory at once: a workbook's shared text, a Parquet row group, a page of a service.
PART_BYTES = 1024 * MEBIBYTE
PAGE_BYTES = 128 * MEBIBYTE
FILES = 100_000
_EXPANSION, _FREE_BYTES = 200, 16 * MEBIBYTE


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > max(_FREE_BYTES, packed * _EXPANSION):
        raise BadFileError(
            f"It unpacks to more than {_EXPANSION} times its size, which is the limit. Send it unpacked."
        )


def check_columns(count: int) -> None:
    if count > COLUMNS:
        raise BadFileError(f"It has more than {COLUMNS:,} columns, which is the limit.")


def check_record(size: int, line: int) -> None:
    if size > RECORD_BYTES:
        raise BadFileError(
            f"Line {line:,} goes on for more than {RECORD_BYTES // MEBIBYTE} MiB, which is the limit for a row. "
            "Look for a quote that is not closed, or for missing line ends."
        )
