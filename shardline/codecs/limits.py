"""Limits on what a few bytes may grow into. They are checked before the memory is taken."""

import io

import numpy as np
from isal import igzip

from shardline.codecs.codec import Buffer
from shardline.shards.native import Bytes, brief_kernel

MOST_UNPACKED = 1 << 30
MOST_VALUES = 1 << 24
DEEPEST = 100

_PIECE = 1 << 20
_KEPT = 64 << 20
_BEST_DEFLATE_RATIO = 1032
_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN, _CLOSE = b'"\\,:{}'


def check_unpacked(size: int) -> None:
    if size > MOST_UNPACKED:
        raise ValueError(f"it unpacks to over {MOST_UNPACKED:,} bytes, the limit for one member")


def unzip(data: Buffer) -> bytes:
    """Undo gzip. Its stated size may lie, so a large member is measured first and then unpacked again."""
    if len(data) * _BEST_DEFLATE_RATIO <= _KEPT:
        return igzip.decompress(data)
    reader = igzip.GzipFile(fileobj=io.BytesIO(data))
    pieces, size = [], 0
    while piece := reader.read(_PIECE):
        check_unpacked(size := size + len(piece))
        if size <= _KEPT:
            pieces.append(piece)
    return b"".join(pieces) if size <= _KEPT else igzip.decompress(data)


def checked_json(data: Buffer) -> bytes:
    _check_shape(*_measure_json(np.frombuffer(text := bytes(data), np.uint8)))
    return text


def checked_msgpack(data: Buffer) -> bytes:
    _check_shape(*_measure_msgpack(np.frombuffer(packed := bytes(data), np.uint8)))
    return packed


def _check_shape(depth: int, values: int) -> None:
    if depth > DEEPEST:
        raise ValueError(f"it is nested over {DEEPEST} deep, the limit for one member")
    if values > MOST_VALUES:
        raise ValueError(f"it has over {MOST_VALUES:,} values, the limit for one member")


@brief_kernel
def _measure_json(text: Bytes) -> tuple[int, int]:
    """Return the greatest depth, and about how many values there are."""
    at = depth = deepest = values = 0
    while at < len(text):
        byte = text[at]
        if byte == _QUOTE:
            at += 1
            while at < len(text) and text[at] != _QUOTE:
                at += 2 if text[at] == _BACKSLASH else 1
        # Square brackets differ from braces in this one bit.
        elif byte | 32 == _OPEN:
            depth, values = depth + 1, values + 1
            deepest = max(deepest, depth)
        elif byte | 32 == _CLOSE:
            depth -= 1
        elif byte in (_COMMA, _COLON):
            values += 1
        at += 1
    return deepest, values


def _msgpack_forms() -> Bytes:
    """For each first byte: the width of its count, the count if it has no width, the values that each counted thing
    stands for (0 where bytes are counted), and further bytes to pass."""
    forms = np.zeros((256, 4), np.uint8)
    forms[0x80:0xC0, 1] = *range(16), *range(16), *range(32)
    forms[0xC4:0xCA, 0] = 1, 2, 4, 1, 2, 4
    forms[0xD9:0xE0, 0] = 1, 2, 4, 2, 4, 2, 4
    forms[[*range(0x90, 0xA0), 0xDC, 0xDD], 2] = 1
    forms[[*range(0x80, 0x90), 0xDE, 0xDF], 2] = 2
    forms[0xC7:0xD9, 3] = 1, 1, 1, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17
    return forms


_FORMS = _msgpack_forms()


@brief_kernel
def _measure_msgpack(data: Bytes) -> tuple[int, int]:
    """Return the greatest depth, and how many values the data announces, whether it holds them or not."""
    awaited = np.zeros(DEEPEST + 2, np.int64)
    at = depth = deepest = values = 0
    while at < len(data) and deepest <= DEEPEST and values <= MOST_VALUES:
        form = _FORMS[data[at]]
        count = np.int64(form[1])
        for byte in data[at + 1 : at + 1 + form[0]]:
            count = count << 8 | byte
        at += 1 + form[0] + form[3] + (0 if form[2] else count)
        awaited[depth] -= 1
        if form[2]:
            depth, values = depth + 1, values + count * form[2]
            awaited[depth], deepest = count * form[2], max(deepest, depth)
        while depth and not awaited[depth]:
            depth -= 1
    return deepest, values
