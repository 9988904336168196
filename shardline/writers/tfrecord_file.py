"""The framing of a TFRecord file: lengths, checksums and compression."""

import functools
import io
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from shardline.errors import SourceError
from shardline.optional import extra
from shardline.storage import files
from shardline.writers.parts import File

LONGEST_RECORD = 1 << 30

_HEADER = struct.Struct("<QI")
_FOOTER = 4
_PIECE = 1 << 20
_COPY = "Copy the file again."


def frames(file: File) -> Iterator[tuple[str, int, int, bytes | None]]:
    """Yield each record's place, and the offset and length of what `payload` takes.

    The bytes come along only from a compressed file, in which the offset leads nowhere.
    """
    with files.reading(file.path), open(file.path, "rb") as raw:
        head = raw.peek(_HEADER.size)[: _HEADER.size]
        # A plain file can start like a compressed one, so the checksum is asked first.
        packed = _length(head) is None and head[:1] in (b"\x1f", b"\x78")
        stream: BinaryIO = io.BufferedReader(_Inflated(raw), _PIECE) if packed else raw
        number, offset = 1, 0
        while True:
            place, data = f"{file.path}, record {number}", None
            try:
                if not (head := stream.read(_HEADER.size)):
                    return
                length = _length(head)
                if length is None:
                    cause = "its header is cut or fails its checksum"
                    raise SourceError(f"{place}: {cause}", _COPY if number > 1 else "Check that it is a TFRecord file.")
                if length > LONGEST_RECORD:
                    raise SourceError(f"{place}: its {length:,} bytes are over the limit of 1 GiB", "Divide it.")
                offset, length = offset + _HEADER.size, length + _FOOTER
                if len(data := stream.read(length)) < length if packed else stream.seek(offset + length) > file.size:
                    raise SourceError(f"{place}: the file ends inside this record", _COPY)
            except zlib.error as cause:
                raise SourceError(f"{place}: the compressed data is cut or corrupt ({cause})", _COPY) from cause
            yield place, offset, length, data
            number, offset = number + 1, offset + length


def payload(data: bytes) -> memoryview:
    body = memoryview(data)[:-_FOOTER]
    if checksum(body) != int.from_bytes(data[-_FOOTER:], "little"):
        raise SourceError("it fails its checksum", _COPY)
    return body


def checksum(data: bytes | memoryview) -> int:
    crc = _crc32c()(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.cache
def _crc32c() -> Callable[[Any], int]:
    return extra("crc32c").crc32c


def _length(head: bytes) -> int | None:
    if len(head) < _HEADER.size:
        return None
    length, expected = _HEADER.unpack(head)
    return length if checksum(head[:8]) == expected else None


class _Inflated(io.RawIOBase):
    """The content of gzip or zlib streams, one after another. The standard library has a file object for gzip only."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._stream = file, zlib.decompressobj(32 + zlib.MAX_WBITS)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            ended = self._stream.eof
            packed = (self._stream.unused_data if ended else self._stream.unconsumed_tail) or self._file.read(1 << 16)
            if ended:
                if not packed:
                    return 0
                self._stream = zlib.decompressobj(32 + zlib.MAX_WBITS)
            if data := self._stream.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not (packed or self._stream.eof):
                raise zlib.error("it ends early")
