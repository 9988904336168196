"""A walk over the Huffman codes of a usual JPEG's scan, which finds where blocks begin and may keep their values.

`bits` is the scan's data without its stuffed zeros and restart markers. A `state` is a position in it, counted in
bits, then the DC predictor of each component, and then the number of MCUs whose values were kept.
"""

from typing import Any

import numpy as np
from numpy import uint64

from shardline.codecs import jpeg
from shardline.codecs.vectors import move, next_ff, word
from shardline.shards.native import Array, Bytes, Ints, inner, int64, kernel

# How far a walk may read past the end of its bits: a block of 64 codes of 31 bits, and a word.
SLACK = 264
_NEVER = 1 << 62

# A book has an entry for each value of the next few bits, or 0 if their code is longer. For such codes it has, by
# length, the first 16 bits that are too large and what to add to a code for the place of its entry.
_QUICK_DC, _QUICK_AC = 8, 11
_LIMITS = 1 << _QUICK_AC
_BASES = _LIMITS + 17
_ENTRIES = _BASES + 17
_LONE = 8
BOOKS = _LONE + 1, _ENTRIES + 256

# Each lookup waits for the one before it, so an entry stands for two codes where the few bits hold both. From its
# lowest byte up it has the bits that they take with their values, the coefficients that they cover, and the mask of
# the last value. Then come what the first code covers and takes, and its value. For a lone code those are what it
# covers, its bare length, and 0.
_COVERED, _MASK, _FIRST_COVERED, _FIRST_TAKEN, _FIRST_VALUE = 8, 16, 32, 40, 48

# Each block of an MCU has a row that names its component, its two books, its strip, its place across the MCU, and the
# number of such places. A strip is a row of blocks, kept in PAIRs of 8 rows of 16 values.
_COMPONENT, _DC, _AC, _STRIP, _PLACE, _PLACES = range(6)
BLOCKS = jpeg.MOST_BLOCKS, 6
KEPT, STATE = 4, 5
PAIR = 128

_CELLS = sorted(np.ndindex(8, 8), key=lambda cell: (sum(cell), cell[1 - sum(cell) % 2]))
ZIGZAG = np.array([16 * row + column for row, column in _CELLS + _CELLS[-1:] * 80], np.uint8)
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
            if filled >> book & 1:
                continue
            if not _fill(books[book], data, header[jpeg.HUFFMAN + book], book >> 2):
                return 0
            if book >> 2:
                move(books, _LONE * BOOKS[1], books, book * BOOKS[1], _LIMITS)
                _pair_up(books[book], books[_LONE])
            filled |= 1 << book
        tall, wide = jpeg.sampling(data, header, component)
        for i in range(tall * wide):
            block = blocks[count + i]
            block[_COMPONENT], block[_DC], block[_AC] = component, dc, 4 + ac
            block[_STRIP], block[_PLACE], block[_PLACES] = strip + i // wide, i % wide, wide
        count, strip = count + tall * wide, strip + tall
    return count


@inner
def _fill(book: Array, data: Bytes, at: int, kind: int) -> bool:
    code = count = filled = 0
    quick = _QUICK_AC if kind else _QUICK_DC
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
            entry = length + (symbol & 15) | covered << _COVERED | (1 << (symbol & 15)) - 1 << _MASK
            entry = book[_ENTRIES + count] = entry | covered << _FIRST_COVERED | length << _FIRST_TAKEN
            code, count = code + 1, count + 1
            if length <= quick:
                for place in range(filled, code << quick - length):
                    book[uint64(place)] = entry
                filled = code << quick - length
        book[_LIMITS + length] = code << 16 - length
        code <<= 1
    for place in range(filled, 1 << quick):
        book[uint64(place)] = 0
    return True


@inner
def _pair_up(book: Ints, lone: Ints) -> None:
    """Write to `book` the entries of `lone` codes, each joined to the code that follows it where that is known."""
    for place in range(_LIMITS):
        first = lone[uint64(place)]
        taken, covered = first & 63, first >> _COVERED & 0xFF
        second = lone[uint64(place << taken & _LIMITS - 1)]
        if first and second and covered < 64 and taken + (second >> _FIRST_TAKEN) <= _QUICK_AC:
            value = _value(first, uint64(place) << uint64(64 - _QUICK_AC))
            first = (second & 0xFFFFFFFF) + (first & 0xFFFF) | covered << _FIRST_COVERED | taken << _FIRST_TAKEN
            first |= value << _FIRST_VALUE
        book[uint64(place)] = first


@inner
def _peek(bits: Bytes, position: int) -> Any:
    """Return a word that begins with at least 57 bits from `position` on."""
    return word(bits, position >> 3) << uint64(position & 7)


@inner
def _entry(book: Ints, quick: int, ahead: Any) -> int:
    """Return the entry of the codes that `ahead` begins with, or 0."""
    entry = int64(book[ahead >> uint64(64 - quick)])
    if entry:
        return entry
    code = int64(ahead >> uint64(48))
    for length in range(quick + 1, 17):
        if code < book[_LIMITS + length]:
            return int64(book[uint64(book[_BASES + length] + (code >> 16 - length))])
    return 0


@inner
def _value(entry: int, ahead: Any) -> int:
    mask = entry >> _MASK & 0xFFFF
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
            row, ahead = blocks[uint64(block)], _peek(bits, position)
            book, predictor = books[uint64(row[_AC])], uint64(1 + row[_COMPONENT])
            entry, first, last = _entry(books[uint64(row[_DC])], _QUICK_DC, ahead), 0, 0
            state[predictor] += _value(entry, ahead)
            if strips is not None:
                place = state[KEPT] * row[_PLACES] + row[_PLACE]
                values, corner = strips[uint64(row[_STRIP])], uint64((place >> 1) * PAIR + (place & 1) * 8)
                values[corner] = state[predictor]
            while entry and last < 63:
                # The next code comes from the word at hand, so that its lookup need not wait for a load.
                position += entry & 63
                entry = _entry(book, _QUICK_AC, ahead << uint64(entry & 63))
                ahead = _peek(bits, position)
                first, last = last + (entry >> _FIRST_COVERED & 0xFF), last + (entry >> _COVERED & 0xFF)
                if strips is not None:
                    values[corner + ZIGZAG[uint64(first)]] = entry >> _FIRST_VALUE
                    values[corner + ZIGZAG[uint64(last)]] = _value(entry, ahead)
            if not entry:
                return False
            if 63 <= first < last:
                # The first code has filled the block, so the bits after it belong to the next.
                if strips is not None:
                    values[corner + ZIGZAG[63]] = entry >> _FIRST_VALUE
                entry >>= _FIRST_TAKEN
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
        return _NEVER
    if mcu % interval == 0:
        state[0], state[1], state[2], state[3] = state[0] + 7 & -8, 0, 0, 0
    return mcu - mcu % interval + interval


@kernel
def lacks_blocks(data: Bytes, header: Ints) -> bool:
    """Tell whether a decoder would have to make up part of a plain file's scan. Spare bytes do no harm."""
    books, blocks = np.empty(BOOKS, np.int64), np.empty(BLOCKS, np.int64)
    blocks = blocks[: prepare(data, header, books, blocks)]
    bits, state = np.empty(len(data) + SLACK, np.uint8), np.zeros(STATE, np.int64)
    (down, across), at = jpeg.grid(header), header[jpeg.DATA]
    interval = header[jpeg.RESTART] or down * across
    for mcu in range(0, down * across, interval):
        if mcu:
            while at + 1 < len(data) and data[at + 1] == 0xFF:
                at += 1
            if at + 1 >= len(data) or data[at + 1] != jpeg.RST0 + (mcu // interval - 1) % 8:
                return True
            at += 2
        (at, size), state[0] = unstuff(data, at, bits, 0, len(data)), 0
        if not walk(bits, size, books, blocks, min(interval, down * across - mcu), state, None):
            return True
    return False
