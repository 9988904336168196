"""Undo a file's gzip, bzip2 or xz, however many streams of it were joined."""

import bz2
import functools
import io
import lzma
import re
from collections.abc import Callable
from typing import Any

from isal import igzip

FREE_SIZE = 256 << 20
BEST_RATIO = 10_000
"""Past `FREE_SIZE`, a file may unpack to this many times its size. Gzip cannot exceed 1,032."""

_PIECE = 1 << 16
_XZ_MEMORY = 256 << 20


class BombError(Exception):
    """A file unpacks to more than the limit."""


class _Streams(io.RawIOBase):
    """The standard library's readers take a corrupt later stream for trailing junk, and end without a word."""

    def __init__(self, begin: Callable[[], Any], file: io.BufferedIOBase) -> None:
        self._begin, self._file, self._stream = begin, file, begin()
        self._taken = self._given = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            packed = b""
            if self._stream.eof:
                # Zeros may pad a stream.
                packed = self._stream.unused_data.lstrip(b"\0")
                while not packed and (piece := self._read()):
                    packed = piece.lstrip(b"\0")
                if not packed:
                    return 0
                self._stream = self._begin()
            elif self._stream.needs_input and not (packed := self._read()):
                raise EOFError("it ends before its end marker")
            if data := self._stream.decompress(packed, len(buffer)):
                self._given += len(data)
                if self._given > max(FREE_SIZE, BEST_RATIO * self._taken):
                    raise BombError(f"it unpacks to over {BEST_RATIO:,} times its size, which is the limit")
                buffer[: len(data)] = data
                return len(data)

    def _read(self) -> bytes:
        self._taken += len(piece := self._file.read(_PIECE))
        return piece


def _opener(begin: Callable[[], Any]) -> Callable[[Any], Any]:
    return lambda file: io.BufferedReader(_Streams(begin, file))


_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b\x08": igzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": _opener(bz2.BZ2Decompressor),
    rb"\xfd7zXZ\x00": _opener(functools.partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, _XZ_MEMORY)),
}


def opener_for(head: bytes) -> Callable[[Any], io.BufferedIOBase] | None:
    """Return what unpacks a file that begins with `head`, or None if it is plain."""
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)
