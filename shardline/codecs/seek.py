"""JPEG seek tables, with which a crop is decoded without the rest of its file.

A table holds the decoder's state at every few MCUs. From those, `splice` cuts the MCUs under a crop out of the scan
and joins them into a smaller JPEG. Its blocks have the same coefficients, so libjpeg-turbo gives the same pixels.

A table is big-endian words of 64 bits. The first has the version (8 bits), the stride (24) and the file's size (32).
Word `k` has the state after `k * stride` MCUs: the position (31 bits), and each predictor plus 1024 (11 bits each).
"""

from typing import Any

import numpy as np
from numpy import uint64

from shardline.codecs import huffman, jpeg
from shardline.codecs.huffman import BOOK, SLACK, peek, restart, walk
from shardline.codecs.jpeg import COMPONENTS, DATA, HEIGHT, SCAN, TALL, WIDE, WIDTH, put_pair
from shardline.codecs.vectors import move, next_ff, put_word, word
from shardline.shards.native import Array, Bytes, Ints, inner, int64, kernel

VERSION = 1
# Below this many bytes of scan, a splice costs about what it saves.
SMALLEST = 8 * 1024

_LARGEST = 1 << 28
_FILE_PER_TABLE = 22
# More words than this in a row of MCUs would save next to nothing.
_WORDS_ACROSS = 24
_BIAS, _CATEGORIES = 1024, 12
_ADDED = 1024


def table(data: bytes | memoryview) -> bytes | None:
    """Return the seek table of an image file, or None where none applies or pays.

    Only a scan that is sound from end to end gets one, so a table never hides what a full decode would report.
    """
    if not SMALLEST <= len(data) < _LARGEST:
        return None
    file = jpeg.as_array(data)
    header = jpeg.row_of(file)
    return _build(file, header).tobytes() or None if header[jpeg.PLAIN] else None


def room(size: int) -> int:
    """Return the bytes of scratch memory that `splice` needs for a file of this size."""
    return 7 * (size + _ADDED)


@kernel
def _build(data: Bytes, header: Ints) -> Bytes:
    (down, across), coded = jpeg.grid(header), len(data) - header[DATA]
    mcus = down * across
    stride = max(-(-mcus // max(coded // (8 * _FILE_PER_TABLE), 1)), across // _WORDS_ACROSS, 2)
    books, owners = np.empty((6, BOOK), np.int32), np.empty(jpeg.MOST_BLOCKS, np.int64)
    owners = owners[: huffman.prepare(data, header, books, owners)]
    out = np.empty(8 * -(-mcus // stride), np.uint8)
    if coded < SMALLEST or stride > across or not len(owners):
        return out[:0]
    put_word(out, 0, VERSION << 56 | stride << 32 | len(data))
    bits, state = np.empty(len(data) + SLACK, np.uint8), np.zeros(4, np.int64)
    at, size, mcu, markers = header[DATA], int64(0), int64(0), 0
    while mcu < mcus:
        end = min(restart(header, mcu, state), mcus)
        at, size = huffman.unstuff(data, at, bits, size, len(data))
        while mcu < end:
            count = min(end - mcu, stride - mcu % stride)
            if not walk(bits, size, books, owners, count, state):
                return out[:0]
            mcu += count
            if mcu % stride == 0 and mcu < mcus:
                packed = state[0]
                for component in range(1, 4):
                    if not -_BIAS <= state[component] < _BIAS:
                        return out[:0]
                    packed = packed << 11 | state[component] + _BIAS
                put_word(out, 8 * (mcu // stride), packed)
        expected = jpeg.EOI if mcu == mcus else jpeg.RST0 + markers % 8
        if state[0] + 7 >> 3 != size or at + 1 >= len(data) or data[at + 1] != expected:
            return out[:0]
        at, markers = at + 2, markers + 1
    return out


@kernel
def splice(data: Bytes, header: Ints, table: Bytes, window: Ints, scratch: Bytes) -> tuple[int, int, int]:
    """Write to `scratch` a JPEG that holds the `window` (top, left, bottom, right) of a file's stored pixels.

    Return its size, and the top and left of its pixels in the file's. The size is 0 if the table does not fit the
    file, or if decoding all of it costs no more.
    """
    if not header[jpeg.PLAIN] or len(table) < 8 or len(scratch) < 7 * (len(data) + _ADDED):
        return 0, 0, 0
    (down, across), first = jpeg.grid(header), int64(word(table, 0))
    stride = first >> 32 & 0xFFFFFF
    if not stride or first != VERSION << 56 | stride << 32 | len(data) or len(table) != 8 * -(-down * across // stride):
        return 0, 0, 0
    top, bottom = _cover(window[0], window[2], header[HEIGHT], header[TALL])
    left, right = _cover(window[1], window[3], header[WIDTH], header[WIDE])
    # Walking to both ends of a row costs about as much as decoding half a stride.
    if (bottom - top) * (right - left + stride // 2) > 0.95 * down * across:
        return 0, 0, 0

    share = len(data) + _ADDED
    out, joined, bits = scratch[: 4 * share], scratch[4 * share : 6 * share], scratch[6 * share :]
    books, owners = np.empty((6, BOOK), np.int32), np.empty(jpeg.MOST_BLOCKS, np.int64)
    owners = owners[: huffman.prepare(data, header, books, owners)]
    codes = np.zeros((3, _CATEGORIES), np.int64)
    done = _write_header(data, header, codes, out) if len(owners) else 0
    if not done:
        return 0, 0, 0
    put_pair(out, header[jpeg.FRAME] + 5, min(bottom * header[TALL], header[HEIGHT]) - top * header[TALL])
    put_pair(out, header[jpeg.FRAME] + 7, min(right * header[WIDE], header[WIDTH]) - left * header[WIDE])

    beyond = 8 * -(-((bottom - 1) * across + right) // stride)
    wanted = int64(word(table, beyond) >> uint64(36)) + 1 if beyond < len(table) else len(data)
    at, size = huffman.unstuff(data, header[DATA], bits, int64(0), wanted)
    while size < wanted and at + 1 < len(data) and data[at + 1] & 0xF8 == jpeg.RST0:
        at, size = huffman.unstuff(data, at + 2, bits, size, wanted)

    state, written = np.zeros(4, np.int64), np.zeros(3, np.int64)
    mcu, length = int64(0), int64(0)
    for row in range(top, bottom):
        if not _advance(bits, size, books, owners, header, table, stride, mcu, row * across + left, state):
            return 0, 0, 0
        mcu = row * across + left
        while mcu < row * across + right:
            end = min(restart(header, mcu, state), row * across + right)
            # The copies add up to no more than the scan, so only the new DC codes can fill the room.
            if length - state[0] > 8 * len(data):
                return 0, 0, 0
            length = _recode(bits, size, books, owners, codes, state, written, joined, length)
            start = state[0]
            if length < 0 or not _advance(bits, size, books, owners, header, table, stride, mcu + 1, end, state):
                return 0, 0, 0
            length, mcu = _copy(bits, start, state[0], joined, length), end
            written[0], written[1], written[2] = state[1], state[2], state[3]
    _put(joined, length, ~uint64(0))
    return _stuff(joined, length + 7 >> 3, out, done), top * header[TALL], left * header[WIDE]


@inner
def _cover(start: int, end: int, size: int, unit: int) -> tuple[int, int]:
    """Return the MCUs of `unit` pixels that decode pixels `start` to `end` as the whole image does."""
    if unit > 8:
        # Chroma is upsampled from its neighbours, and by another rule if the image is only a few pixels wide.
        start, end = max(min(start - 2, size - 8), 0), min(end + 2, size)
    return start // unit, -(-end // unit)


@inner
def _write_header(data: Bytes, header: Ints, codes: Ints, out: Bytes) -> int:
    """Copy the header with no restarts, and with DC tables that have all categories. Return its size, or 0.

    `codes` gets each component's code for each category, shifted past 8 bits that hold its length.
    """
    done = header[SCAN]
    move(out, 0, data, 0, done)
    for component in range(header[COMPONENTS]):
        at, code, count = huffman.table_at(data, header, component, int64(0)), 0, 0
        move(out, done + 5, data, at, 16)
        for length in range(1, 17):
            code <<= 1
            for _ in range(data[at + length - 1]):
                category = out[done + 21 + count] = data[at + 16 + count]
                if category < _CATEGORIES:
                    codes[component, category] = code << 8 | length
                code, count = code + 1, count + 1
        # Codes of the greatest length come last, so adding some changes no other.
        for missing in range(_CATEGORIES):
            if not codes[component, missing]:
                codes[component, missing], out[done + 21 + count] = code << 8 | 16, missing
                code, count, out[done + 20] = code + 1, count + 1, out[done + 20] + 1
        if code > 0xFFFF or count > 255:
            return 0
        put_pair(out, done, 0xFF00 | jpeg.DHT)
        put_pair(out, done + 2, 19 + count)
        out[done + 4] = data[header[SCAN] + 6 + 2 * component] >> 4
        done += 21 + count
    done = jpeg.put_restart_interval(out, done, int64(0))
    move(out, done, data, header[SCAN], header[DATA] - header[SCAN])
    return done + header[DATA] - header[SCAN]


@inner
def _advance(
    bits: Bytes,
    size: int,
    books: Array,
    owners: Ints,
    header: Ints,
    table: Bytes,
    stride: int,
    mcu: int,
    goal: int,
    state: Ints,
) -> bool:
    """Move `state` from before `mcu` to before `goal`: by the table as far as it leads, and then by walking."""
    nearest = min(goal // stride, len(table) // 8 - 1)
    if nearest * stride > mcu:
        mcu, packed = nearest * stride, word(table, 8 * nearest)
        if not state[0] <= int64(packed >> uint64(33)) <= 8 * size:
            return False
        state[0] = packed >> uint64(33)
        for component in range(3):
            state[3 - component] = (int64(packed) >> 11 * component & 2 * _BIAS - 1) - _BIAS
    while mcu < goal:
        end = min(restart(header, mcu, state), goal)
        if not walk(bits, size, books, owners, end - mcu, state):
            return False
        mcu = end
    return True


@inner
def _recode(
    bits: Bytes, size: int, books: Array, owners: Ints, codes: Ints, state: Ints, written: Ints, out: Bytes, length: int
) -> int:
    """Copy an MCU with DC differences that follow on from the predictors `written`. Return the new length, or -1."""
    for block in range(len(owners)):
        component, start = owners[block], state[0]
        if not walk(bits, size, books, owners[block : block + 1], int64(1), state):
            return -1
        change, written[component] = state[1 + component] - written[component], state[1 + component]
        category = 0
        while abs(change) >> category:
            category += 1
        if category >= _CATEGORIES:
            return -1
        code, value = codes[component, category], change - (change < 0) & (1 << category) - 1
        taken = (code & 0xFF) + category
        _put(out, length, uint64(code >> 8 << category | value) << uint64(64 - taken))
        start += huffman.difference(books, component, peek(bits, start))[1]
        length = _copy(bits, start, state[0], out, length + taken)
    return length


@inner
def _put(out: Bytes, length: int, ahead: Any) -> None:
    """Write a word after the first `length` bits, less what does not fit into eight bytes."""
    kept = uint64(out[length >> 3] & 0xFF00 >> (length & 7)) << uint64(56)
    put_word(out, length >> 3, kept | ahead >> uint64(length & 7))


@inner
def _copy(bits: Bytes, start: int, end: int, out: Bytes, length: int) -> int:
    _put(out, length, peek(bits, start))
    for done in range(8 - (length & 7), end - start, 56):
        put_word(out, length + done >> 3, peek(bits, start + done))
    return length + end - start


@inner
def _stuff(bits: Bytes, size: int, out: Bytes, done: int) -> int:
    """Append the scan and the end marker to the `done` bytes of `out`. Return the new size, or 0."""
    if done + 2 * size + 2 > len(out):
        return 0
    at = 0
    while at < size:
        end = min(next_ff(bits, at, size) + 1, size)
        move(out, done, bits, at, end - at)
        out[done + end - at] = 0
        at, done = end, done + end - at + (bits[end - 1] == 0xFF)
    put_pair(out, done, 0xFF00 | jpeg.EOI)
    return done + 2
