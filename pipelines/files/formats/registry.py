"""Chooses the reader for a file's format."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from pipelines.common.hiding import quotable
from pipelines.config.files import FileConfig
from pipelines.errors import BadFileError
from pipelines.files.formats.base import TableFile, as_utf8, is_utf8, wrong_encoding
from pipelines.files.formats.json import JsonLinesFile
from pipelines.files.formats.rows.data_rows import HeadedFile, SourceContext
from pipelines.files.formats.text.csv import DelimitedFile
from pipelines.files.formats.text.fixed_width import FixedWidthFile
from pipelines.files.formats.unpacking import (
    DAMAGE,
    OLD_EXCEL,
    ZIP,
    Content,
    chunks_of,
    first_bytes,
    stream_of,
    unpacked,
    zip_members,
)

_PARQUET = b"PAR1"
_WORKBOOK_PARTS = {"xl/workbook.xml", "[Content_Types].xml", "META-INF/manifest.xml"}
# A mainframe ends a line with either of these.
_EBCDIC_NEW_LINE, _EBCDIC_LINE_FEED = b"\x15", b"\x25"
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz|\.zip)?$", re.IGNORECASE)
_JSON = re.compile(r'\s*(\[\s*)?\{\s*("([^"\\\n]|\\.)*"\s*:|\}\s*$)', re.MULTILINE)
# A header such as <TICKER>,<DATE> has no closing tag.
_MARKUP = re.compile(
    r"\s*(<(!doctype|html|\?xml|table)|<[a-z!][^<>]*>[ \r\n]*\s?<.*(</\w|/>)|MIME-Version:)", re.IGNORECASE | re.DOTALL
)
_UNPACK, _EXPORT = "Unpack it, or compress it with gzip", "Export its data as CSV or Parquet"
_NOT_TEXT = {
    rb"7z\xbc\xaf\x27\x1c": ("a 7z archive", _UNPACK),
    rb"Rar!\x1a\x07": ("a RAR archive", _UNPACK),
    rb"\x04\x22\x4d\x18": ("an LZ4 file", _UNPACK),
    rb"\xff\x06\x00\x00sNaPpY": ("a Snappy file", _UNPACK),
    rb"\x1f\x9d": ("a .Z file of Unix compress", _UNPACK),
    rb"%PDF-\d": ("a PDF document", _EXPORT),
    rb"\{\\rtf": ("an RTF document", _EXPORT),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a.[\x00-\x08]": ("an image", _EXPORT),
    rb"PARE(\x15|..\x00\x00)": ("an encrypted Parquet file", "Have it written without encryption"),
    rb"Obj\x01": ("an Avro file", _EXPORT),
    rb"ORC[\x00-\x08\x11]": ("an ORC file", _EXPORT),
    rb"ARROW1\x00": ("an Arrow or Feather file", _EXPORT),
    rb"PGDMP\x01": ("a PostgreSQL dump", _EXPORT),
    rb"\x00\x01\x00\x00Standard (Jet|ACE)": ("an Access database", _EXPORT),
    rb"SQLite format 3\x00": ("a SQLite database", "Read it through a sqlite:/// connection"),
    rb"-----BEGIN PGP MESSAGE": ("a PGP message", "Decrypt it"),
    # These can be read, but only where the reader can seek.
    rb"PAR1\x15": ("a Parquet file", "Unpack it"),
    rb"PK\x03\x04": ("a workbook or a zip", "Unpack it"),
    rb"\xd0\xcf\x11\xe0": ("a workbook", "Unpack it"),
}


@contextmanager
def file_errors(name: str, encoding: str = "utf-8") -> Iterator[None]:
    """Goes around all reading of a file, and puts the file's name into each error."""
    try:
        yield
    except BadFileError as error:
        raise BadFileError(f"{name}: {error}") from None
    except UnicodeError:
        raise wrong_encoding(name, encoding) from None
    except (*DAMAGE, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise BadFileError(f"{name}: It is damaged or cut off: {quotable(str(error).rstrip('.'))}.") from None
    except OSError as error:
        # Arrow and bz2 report damage like this. The errors of a file system have a number or a class of their own.
        if error.errno or type(error) is not OSError:
            raise
        raise BadFileError(f"{name}: It is damaged or cut off: {str(error).strip().rstrip('.')}.") from None


def text_content(stream: IO[bytes], name: str, encoding: str) -> Content:
    """Unpacks a file that should hold text, and names its true kind if it does not."""
    content = unpacked(stream, name)
    subject = f"Its {content.packaging} packaging holds" if content.packaging else "It is"
    for magic, (kind, advice) in _NOT_TEXT.items():
        if re.match(magic, content.start, re.DOTALL):
            raise BadFileError(f"{subject} {kind}. {advice}.")
    if is_utf8(encoding) and _is_binary(content.start):
        raise BadFileError(
            f"{subject} binary data, or text that is not {encoding}. "
            'For text, set "encoding", such as utf-16, or cp037 for EBCDIC.'
        )
    return content


def utf8_text(content: Content, encoding: str) -> IO[bytes]:
    if "\n".encode(encoding) != _EBCDIC_LINE_FEED:
        return as_utf8(content.stream, encoding)
    lines = (chunk.replace(_EBCDIC_NEW_LINE, _EBCDIC_LINE_FEED) for chunk in chunks_of(content.stream))
    return as_utf8(stream_of(lines), encoding)


def _can_seek(content: Content, config: FileConfig) -> bool:
    return not content.packaging and is_utf8(config.encoding)


def _is_binary(start: bytes) -> bool:
    is_utf16 = start.startswith((b"\xff\xfe", b"\xfe\xff"))
    # The last character may be cut in two.
    is_invalid = "\ufffd" in start.decode(errors="replace")[:-1] and "\ufffd".encode() not in start
    return is_invalid and not is_utf16 and len(re.findall(rb"[\x02-\x08\x0e-\x19]", start)) > len(start) // 50


def table_file(
    stream: IO[bytes], name: str, config: FileConfig, known: Collection[str], source: SourceContext | None = None
) -> TableFile:
    """`known` lists the expected columns."""
    file = _reader_for(stream, name, config, known)
    if isinstance(file, HeadedFile):
        file.source = source
    return file


def _reader_for(stream: IO[bytes], name: str, config: FileConfig, known: Collection[str]) -> TableFile:
    """Trusts the content before the name, since many .xls files are text."""
    if config.layout:
        content = text_content(stream, name, config.encoding)
        return FixedWidthFile(utf8_text(content, config.encoding), config, known, seekable=_can_seek(content, config))
    start = first_bytes(stream)
    # The readers of Parquet and Excel are slow to import, so they are imported only when needed.
    looks_like_parquet = config.format is None and re.match(_PARQUET + rb"(\x15|..\x00\x00)", start, re.DOTALL)
    if config.format == "parquet" or looks_like_parquet or name.lower().endswith(".parquet"):
        from pipelines.files.formats.parquet.reader import ParquetFile

        return ParquetFile(stream, known)
    if config.format == "excel" or _is_workbook(stream, start):
        from pipelines.files.formats.workbooks.reader import WorkbookFile

        return WorkbookFile(stream, config, known)
    return _text_file(text_content(stream, name, config.encoding), name, config, known)


def sheets_in(stream: IO[bytes]) -> list[str]:
    """Names the visible sheets that have cells. A file that is no workbook has none."""
    if not _is_workbook(stream, first_bytes(stream)):
        return []
    from pipelines.files.formats.workbooks.reader import filled_sheets

    return filled_sheets(stream)


def _is_workbook(stream: IO[bytes], start: bytes) -> bool:
    is_zipped_workbook = start.startswith(ZIP) and _WORKBOOK_PARTS.intersection(zip_members(stream)[1])
    return bool(is_zipped_workbook or OLD_EXCEL.match(start))


def _text_file(content: Content, name: str, config: FileConfig, known: Collection[str]) -> TableFile:
    start = content.start.decode(config.encoding, "ignore").removeprefix("\ufeff")
    if config.format is None and _MARKUP.match(start):
        raise BadFileError("It is HTML or XML. Save it as .xlsx or as CSV.")
    text = utf8_text(content, config.encoding)
    # With these settings, lines of JSON are wanted as the text of a column.
    is_delimited = config.separator or config.header_row is not None
    has_json_name = _JSON_NAME.search(name) or _JSON_NAME.search(content.name)
    is_json = config.records or has_json_name or (_JSON.match(start) and not is_delimited)
    if config.format == "jsonl" or (config.format is None and is_json):
        return JsonLinesFile(text, config, known)
    return DelimitedFile(text, config, known, seekable=_can_seek(content, config))
