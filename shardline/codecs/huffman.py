"""A walk over the Huffman codes of a usual JPEG's scan, which finds where blocks begin and may keep their values.

`bits` is the scan's data without its stuffed zeros and restart markers. A `state` is a position in it, counted in
bits, then the DC predictor of each component, and then the number of MCUs whose values were kept.
"""

from typing import Any

import numpy as np
from numpy import uint64

from shardline.codecs import jpeg
from shardline.codecs.vectors import move, next_ff, word
from shardline.shards.native import Array, Bytes, Ints, inner, int64

# How far a walk may read past the end of its bits: a block of 64 codes of 31 bits, and a word.
SLACK = 264

# A book has an entry for each value of the next _QUICK bits, or 0 if their code is longer. For such codes it has, by
# length, the first 16 bits that are too large and what to add to a code for the place of its entry. An entry holds,
# from its lowest byte up, the bits of a code and its value, the coefficients that it covers, and the value's mask.
_QUICK = 10
_LIMITS = 1 << _QUICK
_BASES = _LIMITS + 17
_ENTRIES = _BASES + 17
BOOKS = 8, _ENTRIES + 256

# Each block of an MCU has a row that names its component, its two books, its strip, its place across the MCU, and the
# number of such places. A strip is a row of blocks, kept in PAIRs of 8 rows of 16 values.
COMPONENT, _DC, _AC, STRIP, _PLACE, _PLACES = range(6)
BLOCKS = jpeg.MOST_BLOCKS, 6
KEPT, STATE = 4, 5
PAIR = 128

_CELLS = sorted(np.ndindex(8, 8), key=lambda cell: (sum(cell), cell[1 - sum(cell) % 2]))
ZIGZAG = np.array([16 * row + column for row, column in _CELLS + _CELLS[-1:] * 64], np.uint8)
"""Where in a pair each value of its first block goes. As in libjpeg, a run past the block's end lands on its last."""


@inner
def unstuff(data: Bytes, at: int, bits: Bytes, size: int, wanted: int) -> tuple[int, int]:
    """Add to the `size` bytes of `bits` up to the next marker, or until there are `wanted`. Return both positions."""
    while size < wanted:
        found = next_ff(data, at, len(data))
        stuffed = found + 1 < len(data) and data[found + 1] == 0
        move(bits, size, data, at, found - at + stuffed)
        size, at = size + found - at + stuffed, found + 2 * stuffed
        if not stuffed:
            break
    return at, size


@inner
def prepare(data: Bytes, header: Ints, books: Array, blocks: Ints) -> int:
    """Fill in the books and the blocks of an MCU. Return the number of those, or 0."""
    count = strip = filled = 0
    for component in range(header[jpeg.COMPONENTS]):
        dc, ac = divmod(int64(data[header[jpeg.SCAN] + 6 + 2 * component]), 16)
        for book in (dc, 4 + ac):
            if not filled >> book & 1 and not _fill(books[book], data, header[jpeg.HUFFMAN + book], book >> 2):
                return 0
            filled |= 1 << book
        tall, wide = jpeg.sampling(data, header, component)
        for i in range(tall * wide):
            block = blocks[count + i]
            block[COMPONENT], block[_DC], block[_AC] = component, dc, 4 + ac
            block[STRIP], block[_PLACE], block[_PLACES] = strip + i // wide, i % wide, wide
        count, strip = count + tall * wide, strip + tall
    return count


@inner
def _fill(book: Array, data: Bytes, at: int, kind: int) -> bool:
    code = count = filled = 0
    for length in range(1, 17):
        book[_BASES + length] = _ENTRIES + count - code
        # No code may be all ones.
        if code + data[at + length - 1] >= 1 << length:
            return False
        for _ in range(data[at + length - 1]):
            symbol = int64(data[at + 16 + count])
            if not kind and symbol > 15:
                return False
            covered = (symbol >> 4) + 1 if symbol & 15 or symbol == 0xF0 else 64
            entry = book[_ENTRIES + count] = (1 << (symbol & 15)) - 1 << 16 | covered << 8 | length + (symbol & 15)
            code, count = code + 1, count + 1
            if length <= _QUICK:
                for place in range(filled, code << _QUICK - length):
                    book[uint64(place)] = entry
                filled = code << _QUICK - length
        book[_LIMITS + length] = code << 16 - length
        code <<= 1
    for place in range(filled, _LIMITS):
        book[uint64(place)] = 0
    return True


@inner
def _peek(bits: Bytes, position: int) -> Any:
    """Return a word that begins with at least 57 bits from `position` on."""
    return word(bits, position >> 3) << uint64(position & 7)


@inner
def _entry(books: Array, book: int, ahead: Any) -> int:
    """Return the entry of the code that `ahead` begins with, or 0."""
    entry = int64(books[uint64(book), ahead >> uint64(64 - _QUICK)])
    if entry:
        return entry
    code = int64(ahead >> uint64(48))
    for length in range(_QUICK + 1, 17):
        if code < books[book, _LIMITS + length]:
            return int64(books[book, books[book, _BASES + length] + (code >> 16 - length)])
    return 0


@inner
def _value(entry: int, ahead: Any) -> int:
    mask = entry >> 16
    value = int64(ahead >> uint64(-entry & 63)) & mask
    return value - (mask if 2 * value < mask else 0)


@inner
def walk(bits: Bytes, size: int, books: Array, blocks: Ints, mcus: int, state: Ints, strips: Array | None) -> bool:
    """Move `state` past some MCUs. Tell whether all were sound and within `size`. `strips` must hold zeros."""
    position = state[0]
    for _ in range(mcus):
        for block in range(len(blocks)):
            if position > 8 * size:
                return False
            ahead, book, predictor = _peek(bits, position), blocks[block, _AC], 1 + blocks[block, COMPONENT]
            entry, last = _entry(books, blocks[block, _DC], ahead), 0
            state[predictor] += _value(entry, ahead)
            if strips is not None:
                place = state[KEPT] * blocks[block, _PLACES] + blocks[block, _PLACE]
                values = strips[blocks[block, STRIP], (place >> 1) * PAIR + (place & 1) * 8 :]
                values[0] = state[predictor]
            while entry and last < 63:
                # The next code comes from the word at hand, so that its lookup need not wait for a load.
                position += entry & 63
                entry = _entry(books, book, ahead << uint64(entry & 63))
                ahead, last = _peek(bits, position), last + (entry >> 8 & 0xFF)
                if strips is not None:
                    values[ZIGZAG[uint64(last)]] = _value(entry, ahead)
            if not entry:
                return False
            position += entry & 63
        state[KEPT] += strips is not None
    state[0] = position
    return bool(position <= 8 * size)


@inner
def is_at_marker(data: Bytes, at: int, size: int, state: Ints, marker: int) -> bool:
    """Tell whether a walk has used all `size` bytes that precede position `at`, and `marker` is there."""
    return bool(state[0] + 7 >> 3 == size and at + 1 < len(data) and data[at + 1] == marker)


@inner
def restart(header: Ints, mcu: int, state: Ints) -> int:
    """Do what a restart marker before this MCU does, if there is one. Return the MCU that follows the next marker."""
    interval = header[jpeg.RESTART]
    if not interval:
        return np.iinfo(np.int64).max
    if mcu % interval == 0:
        state[0], state[1], state[2], state[3] = state[0] + 7 & -8, 0, 0, 0
    return mcu - mcu % interval + interval
