"""Reads that keep only every so many items of an array, for the gather kernel."""

from typing import Any

import numpy as np
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from shardline.shards.native import Ints, copy, inner, kernel


def thinned(reads: Ints, unit: int, stride: int) -> Ints:
    """Return reads that keep only the items 0, `stride`, 2 * `stride`, ... of each run, an item being `unit` bytes."""
    return np.hstack([reads, np.broadcast_to((unit, unit * stride), (len(reads), 2))])


@inner
def kept_of(size: int, unit: int, period: int) -> int:
    return size // period * unit + min(size % period, unit)


@kernel
def thin(target: int, source: int, phase: int, size: int, unit: int, period: int) -> None:
    """Copy `size` kept bytes from `source`, which lies `phase` bytes into a period. A piece may end inside an item."""
    head = min(max(unit - phase, 0), size)
    copy(target, source, head)
    target, source, size = target + head, source + period - phase, size - head
    whole = size // unit
    if unit == 4:
        words, kept = (
            carray(_pointer(source), whole * period // 4, np.uint32),
            carray(_pointer(target), whole, np.uint32),
        )
        # With a constant step, the usual case becomes vector shuffles.
        if period == 8:
            for i in range(whole):
                kept[i] = words[np.uint64(2 * i)]
        else:
            for i in range(whole):
                kept[i] = words[np.uint64(period // 4 * i)]
    else:
        for i in range(whole):
            copy(target + i * unit, source + i * period, unit)
    copy(target + whole * unit, source + whole * period, size % unit)


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate
