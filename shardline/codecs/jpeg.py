"""What a JPEG's header says, read without decoding it."""

import struct
from typing import NamedTuple

from shardline.codecs.arrays import Buffer

_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SCAN, _APP1 = 0xDA, 0xE1
_ORIENTATION = 0x0112


class Header(NamedTuple):
    height: int
    width: int
    """The size as stored, before any rotation."""
    components: int
    orientation: int
    baseline_at: int
    """Where the frame's marker is, if the frame is sequential and Huffman-coded. Else 0."""


def header_of(data: Buffer) -> Header | None:
    """Return the header of a well-formed JPEG, and None for anything else."""
    if data[:2] != b"\xff\xd8":
        return None
    at, frame, orientation = 2, 0, 0
    try:
        while True:
            prefix, marker, size = struct.unpack_from(">BBH", data, at)
            if prefix != 0xFF or marker == 0xFF:
                return None
            if marker == _SCAN:
                break
            if marker in _FRAMES:
                frame = frame or at
            elif marker == _APP1 and not orientation and data[at + 4 : at + 10] == b"Exif\0\0":
                orientation = _orientation(data[at + 10 : at + 2 + size])
            at += 2 + size
        marker, height, width, components = struct.unpack_from(">xB3xHHB", data, frame)
    except struct.error:
        return None
    return Header(height, width, components, orientation or 1, frame if marker <= 0xC1 else 0) if frame else None


def _orientation(tiff: Buffer) -> int:
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (start,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, start)
        for at in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, at)
            if tag == _ORIENTATION:
                (value,) = struct.unpack_from(order + ("H" if kind == 3 else "I"), tiff, at + 8)
                return value if value <= 8 else 1
    except struct.error:  # Broken EXIF data is common, and leaves the picture itself sound.
        return 1
    return 1
