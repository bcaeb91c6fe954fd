"""Asks a server for its binlog, and yields the events with their checksums verified and their compression undone."""

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import pyarrow as pa

from pipelines.engines.mysql.connection import Connection
from pipelines.engines.mysql.rows import LENGTH_BYTES

# The fields are the time, the type, the server id, the size, the offset of the event's end, and flags.
_HEADER = struct.Struct("<IBIIIH")
# One byte of the protocol comes before an event's header.
_BODY_AT = 1 + _HEADER.size
# Another packet of the same event follows one of this size.
_FULL_PACKET = 2**24 - 1
_CHECKSUM_BYTES = 4
# This is the checksum of any bytes that end with their own checksum.
_CRC32_WITH_ITSELF = 0x2144DF1C
_CRC32 = 1
_ARTIFICIAL = 0x20
# An event's header and the request for a binlog both hold an offset in four bytes.
OFFSET_LIMIT = 2**32
_STOP_AT_END = 1
# A server ends an older connection that gave the same server id, unless that id is 0.
_NO_SERVER_ID = 0
_PAYLOAD_COMPRESSION, _PAYLOAD_SIZE = 2, 3
_ZSTD = 0
_LONGEST_PAYLOAD_HEAD = 256
_PAYLOAD_IN_MEMORY = 4 * 1024 * 1024


class EventType(IntEnum):
    QUERY = 2
    ROTATE = 4
    FORMAT_DESCRIPTION = 15
    EXECUTE_LOAD_QUERY = 18
    TABLE_MAP = 19
    INCIDENT = 26
    XA_PREPARE = 38
    TRANSACTION_PAYLOAD = 40
    COMPRESSED_QUERY = 165


# These are MySQL's GTID, anonymous GTID and tagged GTID, and MariaDB's GTID. One of them opens each transaction.
TRANSACTION_STARTS = frozenset({33, 34, 42, 162})
# These change no row themselves: a statement's variables and files (5, 9, 11, 13, 14, 17), a commit (16), heartbeats
# (27, 41), the text beside row events (29, 160), a group's members (36, 37), and a file's own records.
WITHOUT_CHANGES = frozenset({4, 5, 9, 11, 13, 14, 15, 16, 17, 27, 29, 35, 36, 37, 41, 160, 161, 163, 164})


class UnreadableEventError(ValueError):
    """The message completes the sentence "The binlog holds ..."."""


class Place(NamedTuple):
    # This is the number with which the file's name ends.
    file: int
    offset: int

    @classmethod
    def of(cls, name: str, offset: int | str) -> "Place":
        return cls(int(name.rpartition(".")[2]), int(offset))


class Event(NamedTuple):
    type: int
    body: bytes
    # The events within a compressed transaction all have the place of the whole.
    start: Place
    end: Place


def packed_integer(data: bytes, at: int) -> tuple[int, int]:
    """Gives the number, and the offset after it."""
    if size := LENGTH_BYTES.get(data[at]):
        return int.from_bytes(data[at + 1 : at + 1 + size], "little"), at + 1 + size
    return data[at], at + 1


def inflate(data: bytes) -> bytes:
    """Undoes MariaDB's compression. The first byte says how many bytes of length come before the zlib stream."""
    return zlib.decompress(data[1 + (data[0] & 7) :])


def events(connection: Connection, file_name: str, offset: int, end: Place) -> Iterator[Event]:
    """Stops at `end`, or before it where the server has not yet synced its log. It uses the connection up."""
    connection.request_binlog(struct.pack("<IHI", offset, _STOP_AT_END, _NO_SERVER_ID) + file_name.encode())
    place, trailer = Place.of(file_name, offset), 0
    while packet := connection.next_binlog_packet():
        _, kind, _, size, end_offset, flags = _HEADER.unpack_from(packet, 1)
        is_in_file = end_offset != 0 and not flags & _ARTIFICIAL
        if kind == EventType.FORMAT_DESCRIPTION:
            trailer = _CHECKSUM_BYTES if packet[-_CHECKSUM_BYTES - 1] == _CRC32 else 0
        start = place
        if is_in_file:
            # A large transaction can take a file beyond the offsets that a header holds.
            place = Place(place.file, place.offset + (end_offset - place.offset) % OFFSET_LIMIT)
            start = Place(place.file, place.offset - size)
        # The server alters a file's description as it sends it.
        packets = _checked(connection, packet, bool(trailer) and kind != EventType.FORMAT_DESCRIPTION)
        if kind == EventType.TRANSACTION_PAYLOAD:
            yield from (Event(*inner, start, place) for inner in _unpacked(packets, trailer))
        else:
            body = b"".join(packets)[_BODY_AT : -trailer or None]
            if is_in_file or kind not in WITHOUT_CHANGES:
                yield Event(kind, body, start, place)
            if kind == EventType.ROTATE:
                place = Place.of(body[8:].decode(), int.from_bytes(body[:8], "little"))
        if is_in_file and place >= end:
            return


def _checked(connection: Connection, packet: bytes, has_checksum: bool) -> Iterator[bytes]:
    """Yields all the packets of the event that starts with this one."""
    checksum = zlib.crc32(memoryview(packet)[1:])
    yield packet
    while len(packet) == _FULL_PACKET:
        packet = connection.next_packet()
        checksum = zlib.crc32(packet, checksum)
        yield packet
    if has_checksum and checksum != _CRC32_WITH_ITSELF:
        raise UnreadableEventError("an event with a wrong checksum")


def _unpacked(packets: Iterator[bytes], trailer: int) -> Iterator[tuple[int, bytes]]:
    """Streams the types and bodies of the events in one of MySQL's compressed transactions, which is one event."""
    with SpooledTemporaryFile(_PAYLOAD_IN_MEMORY) as file:
        for packet in packets:
            file.write(packet)
        size = file.tell() - trailer
        file.truncate(size)
        file.seek(0)
        head, fields = file.read(_LONGEST_PAYLOAD_HEAD), {}
        field, at = packed_integer(head, _BODY_AT)
        while field:
            length, at = packed_integer(head, at)
            fields[field] = packed_integer(head, at)[0]
            field, at = packed_integer(head, at + length)
        file.seek(at)
        stream, left = pa.PythonFile(file, "r"), size - at
        if fields[_PAYLOAD_COMPRESSION] == _ZSTD:
            stream, left = pa.CompressedInputStream(stream, "zstd"), fields[_PAYLOAD_SIZE]
        while left > 0:
            try:
                _, kind, _, size, _, _ = _HEADER.unpack(stream.read(_HEADER.size))
                body = stream.read(size - _HEADER.size)
            except (OSError, struct.error):
                raise UnreadableEventError("a compressed transaction that cannot be unpacked") from None
            left -= size
            yield kind, body
