"""JPEG seek tables, with which a crop is decoded without the rest of its file.

A table holds the state of a walk over the scan at every few MCUs, so that a decoder can begin there.

A table is big-endian words of 64 bits. The first has the version (8 bits), the stride (24) and the file's size (32).
Word `k` has the state after `k * stride` MCUs: the position (31 bits), and each predictor plus 1024 (11 bits each).
"""

import numpy as np
from numpy import uint64

from shardline.codecs import huffman, jpeg
from shardline.codecs.jpeg import DATA
from shardline.codecs.vectors import put_word, word
from shardline.shards.native import Bytes, Ints, inner, int64, kernel

VERSION = 1
# Below this many bytes of scan, a table would be too coarse to save much.
SMALLEST = 8 * 1024

_LARGEST = 1 << 28
_FILE_PER_TABLE = 22
# More words than this in a row of MCUs would save next to nothing.
_WORDS_ACROSS = 24
_BIAS = 1024


def may_apply(head: bytes | memoryview, size: int) -> bool:
    """Tell from a file's first bytes and its size whether it may get a table."""
    return SMALLEST <= size < _LARGEST and head[:2] == b"\xff\xd8"


def table(data: bytes | memoryview) -> bytes | None:
    """Return the seek table of an image file, or None where none applies or pays.

    Only a scan that is sound from end to end gets one, so a table never hides what a full decode would report.
    """
    if not may_apply(data, len(data)):
        return None
    file = jpeg.as_array(data)
    header = jpeg.row_of(file)
    return _build(file, header).tobytes() or None if header[jpeg.USUAL] else None


@kernel
def _build(data: Bytes, header: Ints) -> Bytes:
    (down, across), coded = jpeg.grid(header), len(data) - header[DATA]
    mcus = down * across
    stride = max(-(-mcus // max(coded // (8 * _FILE_PER_TABLE), 1)), across // _WORDS_ACROSS, 2)
    books, blocks = np.empty(huffman.BOOKS, np.int64), np.empty(huffman.BLOCKS, np.int64)
    blocks = blocks[: huffman.prepare(data, header, books, blocks)]
    out = np.empty(8 * -(-mcus // stride), np.uint8)
    if coded < SMALLEST or stride > across or not len(blocks):
        return out[:0]
    put_word(out, 0, VERSION << 56 | stride << 32 | len(data))
    bits, state = np.empty(len(data) + huffman.SLACK, np.uint8), np.zeros(huffman.STATE, np.int64)
    at, size, mcu, markers = header[DATA], 0, 0, 0
    while mcu < mcus:
        end = min(huffman.restart(header, mcu, state), mcus)
        at, size = huffman.unstuff(data, at, bits, size, len(data))
        while mcu < end:
            count = min(end - mcu, stride - mcu % stride)
            if not huffman.walk(bits, size, books, blocks, count, state, None):
                return out[:0]
            mcu += count
            if mcu % stride == 0 and mcu < mcus:
                packed = state[0]
                for component in range(1, 4):
                    if not -_BIAS <= state[component] < _BIAS:
                        return out[:0]
                    packed = packed << 11 | state[component] + _BIAS
                put_word(out, 8 * (mcu // stride), packed)
        if not huffman.is_at_marker(data, at, size, state, jpeg.EOI if mcu == mcus else jpeg.RST0 + markers % 8):
            return out[:0]
        at, markers = at + 2, markers + 1
    return out


@inner
def stride_of(table: Bytes, size: int, mcus: int) -> int:
    """Return the MCUs between a table's states, or 0 if it does not fit a file of this size and these MCUs."""
    first = int64(word(table, 0)) if len(table) >= 8 else 0
    stride = first >> 32 & 0xFFFFFF
    return (
        stride
        if stride and first == VERSION << 56 | stride << 32 | size and len(table) == 8 * -(-mcus // stride)
        else 0
    )


@inner
def reach(table: Bytes, stride: int, mcu: int) -> int:
    """Return a number of bytes of the scan's bits that holds all before an MCU."""
    beyond = 8 * -(-mcu // stride)
    return int64(word(table, beyond) >> uint64(36)) + 1 if beyond < len(table) else _LARGEST


@inner
def leap(table: Bytes, stride: int, mcu: int, goal: int, state: Ints) -> int:
    """Move `state` from before `mcu` as near to `goal` as the table leads, and return the MCU that it is before."""
    nearest = goal // stride
    if nearest * stride <= mcu:
        return mcu
    packed = word(table, 8 * nearest)
    state[0] = packed >> uint64(33)
    for component in range(3):
        state[3 - component] = (int64(packed) >> 11 * component & 2 * _BIAS - 1) - _BIAS
    return nearest * stride
