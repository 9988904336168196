"""XXH64 with seed 0 for kernels, which cannot call the `xxhash` package. The two agree bit for bit.

A hash is `finish(absorb(begin(), ...), ...)`. Every piece but the last must be a multiple of 32 bytes.
"""

from typing import Any

import numpy as np
from numpy import uint64

from shardline.shards.native import Array, Bytes, Ints, address_of, inner, kernel, load8, load32, load64

Lanes = tuple[Any, Any, Any, Any]

_P1 = uint64(0x9E3779B185EBCA87)
_P2 = uint64(0xC2B2AE3D27D4EB4F)
_P3 = uint64(0x165667B19E3779F9)
_P4 = uint64(0x85EBCA77C2B2AE63)
_P5 = uint64(0x27D4EB2F165667C5)


@inner
def _rotate(value: Any, bits: int) -> Any:
    return value << uint64(bits) | value >> uint64(64 - bits)


@inner
def _round(lane: Any, word: Any) -> Any:
    return _rotate(lane + word * _P2, 31) * _P1


@inner
def begin() -> Lanes:
    return _P1 + _P2, _P2, uint64(0), uint64(0) - _P1


@inner
def absorb(lanes: Lanes, address: int, size: int) -> Lanes:
    """Take in the whole 32-byte stripes of a piece."""
    a, b, c, d = lanes
    for at in range(address, address + size - 31, 32):
        a, b = _round(a, load64(at)), _round(b, load64(at + 8))
        c, d = _round(c, load64(at + 16)), _round(d, load64(at + 24))
    return a, b, c, d


@inner
def finish(lanes: Lanes, end: int, total: int) -> Any:
    """Return the hash of `total` bytes, whose last piece ends at the address `end`."""
    value = _P5
    if total >= 32:
        value = _rotate(lanes[0], 1) + _rotate(lanes[1], 7) + _rotate(lanes[2], 12) + _rotate(lanes[3], 18)
        for lane in lanes:
            value = (value ^ _round(uint64(0), lane)) * _P1 + _P4
    value += uint64(total)
    at = end - total % 32
    while at + 8 <= end:
        value = _rotate(value ^ _round(uint64(0), load64(at)), 27) * _P1 + _P4
        at += 8
    if at + 4 <= end:
        value = _rotate(value ^ load32(at) * _P1, 23) * _P2 + _P3
        at += 4
    while at < end:
        value = _rotate(value ^ load8(at) * _P5, 11) * _P1
        at += 1
    value = (value ^ value >> uint64(33)) * _P2
    value = (value ^ value >> uint64(29)) * _P3
    return value ^ value >> uint64(32)


@inner
def of(address: int, size: int) -> Any:
    return finish(absorb(begin(), address, size), address + size, size)


@kernel
def of_each(data: Bytes, starts: Ints, sizes: Ints) -> Array:
    """Return the hash of each of these parts of `data`."""
    hashes = np.empty(len(starts), np.uint64)
    for i in range(len(starts)):
        hashes[i] = of(address_of(data) + starts[i], sizes[i])
    return hashes
