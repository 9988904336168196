"""Length classes, and the summary of a length column that lets a plan be made without reading the index."""

import msgspec
import numpy as np
from numpy.typing import NDArray

# Lengths are rounded up to six significant bits: exact up to 64, and at most 3.1% too long after that.
_BITS = 6
_HALF = 1 << _BITS - 1

EXACT_UP_TO = 1 << _BITS


class Lengths(msgspec.Struct, frozen=True, gc=False):
    """The sum and the largest of a shard's lengths, and how many fall in each class from `first` on."""

    total: int
    longest: int
    first: int
    counts: list[int]

    @classmethod
    def of(cls, lengths: NDArray[np.int64]) -> "Lengths":
        classes = length_class(lengths)
        first = int(classes.min()) if len(lengths) else 0
        return cls(int(lengths.sum()), int(lengths.max(initial=0)), first, np.bincount(classes - first).tolist())


def length_class(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    shift = np.maximum(np.frexp(lengths - 1)[1].astype(np.int64) - _BITS, 0)
    return shift * _HALF + ((lengths - 1) >> shift) + 1


def longest_in(classes: NDArray[np.int64]) -> NDArray[np.int64]:
    shift = np.maximum((classes - 1) // _HALF - 1, 0)
    return (classes - shift * _HALF) << shift
