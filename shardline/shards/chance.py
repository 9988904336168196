"""Randomness with no state: every draw is a hash of a key and a position.

Nothing here comes from NumPy's generators, whose streams may change between releases. Checkpoints depend on it.
"""

from typing import Any

import numpy as np
import xxhash
from numpy import uint64

from shardline.shards.native import Array, Ints, kernel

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
    bits = 6
    while 1 << bits < size:
        bits += 1
    while True:
        low = bits // 2
        for turn in range(_ROUNDS):
            high, right = bits - low, position & (1 << low) - 1
            position = right << high | (position >> low ^ draw(key, right * _ROUNDS + turn)) & (1 << high) - 1
            low = high
        if position < size:
            return position


@kernel
def permuted(key: int, positions: Ints, size: int) -> Ints:
    out = np.empty(len(positions), np.int64)
    for i in range(len(positions)):
        out[i] = permute(key, positions[i], size)
    return out


def permutation(key: int, size: int) -> Ints:
    return permuted(key, np.arange(size), size)
