"""A walk over the Huffman codes of a plain JPEG's scan, which finds where blocks begin and decodes no pixels.

`bits` is the scan's data without its stuffed zeros and restart markers. A `state` is a position in it, counted in
bits, and then the DC predictor of each component.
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
# length, the first 16 bits that are too large and what to add to a code for the place of its entry. An entry holds
# the bits of a code and its value, and above them a DC code's category or the coefficients that an AC code covers.
_QUICK = 10
_LIMITS = 1 << _QUICK
_BASES = _LIMITS + 17
_ENTRIES = _BASES + 17
BOOK = _ENTRIES + 256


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
def table_at(data: Bytes, header: Ints, component: int, kind: int) -> int:
    """Return where the counts of a component's DC table (`kind` 0) or AC table (1) lie."""
    tables = int64(data[header[jpeg.SCAN] + 6 + 2 * component])
    return header[jpeg.HUFFMAN + (4 + (tables & 3) if kind else tables >> 4)]


@inner
def prepare(data: Bytes, header: Ints, books: Array, owners: Ints) -> int:
    """Fill in each component's two books and the component of each block of an MCU. Return those blocks, or 0."""
    blocks = 0
    for component in range(header[jpeg.COMPONENTS]):
        for kind in range(2):
            if not _fill(books[2 * component + kind], data, table_at(data, header, component, kind), kind):
                return 0
        sampling = int64(data[header[jpeg.FRAME] + 11 + 3 * component])
        for _ in range((sampling >> 4) * (sampling & 15) if header[jpeg.COMPONENTS] > 1 else 1):
            owners[blocks] = component
            blocks += 1
    return blocks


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
            covered = symbol if not kind else (symbol >> 4) + 1 if symbol & 15 or symbol == 0xF0 else 64
            entry = book[_ENTRIES + count] = covered << 8 | length + (symbol & 15)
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
def peek(bits: Bytes, position: int) -> Any:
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
def difference(books: Array, component: int, ahead: Any) -> tuple[int, int]:
    """Return the DC difference that `ahead` begins with, and the bits that it takes, which are 0 for a bad code."""
    entry = _entry(books, 2 * component, ahead)
    size, category = entry & 63, entry >> 8
    mask = (1 << category) - 1
    value = int64(ahead >> uint64(32) >> uint64(32 - size)) & mask
    return value - (mask if value <= mask >> 1 else 0), size


@inner
def walk(bits: Bytes, size: int, books: Array, owners: Ints, repeats: int, state: Ints) -> bool:
    """Move `state` past the blocks of `owners`, `repeats` times. Tell whether all were sound and within `size`."""
    position = state[0]
    for _ in range(repeats):
        for block in range(len(owners)):
            if position > 8 * size:
                return False
            component, ahead = owners[block], peek(bits, position)
            change, taken = difference(books, component, ahead)
            state[1 + component] += change
            covered = 1
            while taken and covered < 64:
                # The next code comes from the word at hand, so that its lookup need not wait for a load.
                position += taken
                entry = _entry(books, 2 * component + 1, ahead << uint64(taken))
                ahead, taken, covered = peek(bits, position), entry & 63, covered + (entry >> 8)
            if not taken:
                return False
            position += taken
    state[0] = position
    return bool(position <= 8 * size)


@inner
def restart(header: Ints, mcu: int, state: Ints) -> int:
    """Do what a restart marker before this MCU does, if there is one. Return the MCU that follows the next marker."""
    interval = header[jpeg.RESTART]
    if not interval:
        return np.iinfo(np.int64).max
    if mcu % interval == 0:
        state[0], state[1], state[2], state[3] = state[0] + 7 & -8, 0, 0, 0
    return mcu - mcu % interval + interval
