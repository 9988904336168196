"""Randomness with no state: every draw is a hash of a key and a position.

Nothing here comes from NumPy's generators, whose streams may change between releases. Checkpoints depend on it.
"""

from typing import Any

import numpy as np
import xxhash
from numpy import uint64

from shardline.shards.native import Array, Ints, inner, kernel

_ROUNDS = 6


def key_of(*parts: object) -> int:
    """Hash plain values, such as a purpose, a seed and an epoch, into a key."""
    return xxhash.xxh64_intdigest(" ".join(map(str, parts)).encode()) >> 1


@kernel
def draw(key: Any, position: Any) -> Any:
    """Return 63 random bits (the SplitMix64 sequence that starts at `key`)."""
    value = uint64(key) + uint64(position + 1) * uint64(0x9E3779B97F4A7C15)
    value = (value ^ value >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> uint64(27)) * uint64(0x94D049BB133111EB)
    return np.int64((value ^ value >> uint64(31)) >> uint64(1))


@kernel
def uniform(key: Any, position: Any) -> float:
    """Return a number in [0, 1)."""
    return (draw(key, position) >> 10) * 2.0**-53


@kernel
def draws(key: int, positions: Ints) -> Ints:
    out = np.empty(len(positions), np.int64)
    for i in range(len(positions)):
        out[i] = draw(key, positions[i])
    return out


def uniforms(key: int, positions: Ints) -> Array:
    return (draws(key, positions) >> 10) * 2.0**-53


@kernel
def permute(key: int, position: int, size: int) -> int:
    """Return the value at `position` of a random permutation of `range(size)`, without making the rest of it.

    A Feistel network permutes the next power of two, and is applied again until the value falls inside.
    """
    bits = _bits(size)
    position = _feistel(key, position, bits)
    while position >= size:
        position = _feistel(key, position, bits)
    return position


@kernel
def permuted(key: int, positions: Ints, size: int) -> Ints:
    """`permute` all positions side by side, which lets the processor work on several at once."""
    out, outside, count, bits = np.empty(len(positions), np.int64), np.empty(len(positions), np.int64), 0, _bits(size)
    for i in range(len(out)):
        out[i] = _feistel(key, positions[i], bits)
    for i in range(len(out)):
        outside[count], count = i, count + (out[i] >= size)
    while count:
        left, count = count, 0
        for at in range(left):
            i = outside[at]
            out[i] = _feistel(key, out[i], bits)
            outside[count], count = i, count + (out[i] >= size)
    return out


@inner
def _bits(size: int) -> int:
    bits = 6
    while 1 << bits < size:
        bits += 1
    return bits


@inner
def _feistel(key: int, position: int, bits: int) -> int:
    low = bits // 2
    for turn in range(_ROUNDS):
        high, right = bits - low, position & (1 << low) - 1
        position = right << high | (position >> low ^ draw(key, right * _ROUNDS + turn)) & (1 << high) - 1
        low = high
    return position


def permutation(key: int, size: int) -> Ints:
    return permuted(key, np.arange(size), size)
