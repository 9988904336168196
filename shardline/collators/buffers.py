"""Memory for batches, reused only once nothing refers to it."""

import collections
import contextlib
import ctypes
import math
import mmap
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from shardline.shards.native import Array, Bytes

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Array]

_SMALLEST = 64 * 1024
_MAPPED = 512 * 1024
_ALIGNMENT = 64
_SPARE_BYTES = 512 << 20
_ALWAYS_SPARE = 4
_ALIKE = 8


def _ordinary(size: int) -> Bytes:
    if size >= _MAPPED:
        # malloc would keep freed blocks in the arena of each thread that ever took one, and grow for hours.
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            pages.madvise(getattr(mmap, "MADV_HUGEPAGE"))  # noqa: B009
        return np.frombuffer(pages, np.uint8)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size]


def trim() -> None:
    """Have glibc return the freed memory that it keeps for threads, which grows with each loader made and dropped."""
    if function := getattr(ctypes.CDLL(None), "malloc_trim", None):
        function(0)


class Buffers:
    """Hands out uninitialised arrays. Fresh memory costs a page fault for each page, which is as slow as filling it.

    Every view of an array, and every tensor made from it, keeps that array alive, so its death frees the memory.
    At most `spare` blocks wait for reuse, in `_SPARE_BYTES` or the room of a few of the largest.
    """

    def __init__(self, spare: int, fresh: Callable[[int], Bytes] = _ordinary) -> None:
        self._fresh = fresh
        self._free: collections.deque[memoryview] = collections.deque(maxlen=spare)
        self._lent: dict[int, tuple[weakref.ref[Array], memoryview]] = {}
        self._largest = [0]
        self._give_back = self._returner(self._lent, self._free, self._largest)

    def __call__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST or dtype.hasobject:
            return np.empty(shape, dtype)
        memory = self._reuse(size)
        if memory is None:
            # Some slack lets batches of similar size share blocks.
            step = 1 << size.bit_length() - 3
            memory = self._fresh(-(-size // step) * step).data
            self._largest[0] = max(self._largest[0], len(memory))
        # With a memoryview in between, NumPy makes later views refer to this array and not to the block.
        array = np.frombuffer(memory, dtype, size // dtype.itemsize)
        watch = weakref.ref(array, self._give_back)
        self._lent[id(watch)] = watch, memory
        return array.reshape(shape)

    def release(self) -> None:
        self._free.clear()
        self._lent.clear()

    def _reuse(self, size: int) -> memoryview | None:
        """Take the block that came back last among those that fit, as it is the likeliest to be in the cache."""
        misfits = []
        try:
            while not size <= len(memory := self._free.pop()) <= 3 * size:
                misfits.append(memory)
            return memory
        except IndexError:
            # An outgrown block makes way for the new one. Much smaller ones serve the batch's other tensors.
            outgrown = [at for at, memory in enumerate(misfits) if size // _ALIKE <= len(memory) < size]
            if outgrown:
                del misfits[outgrown[-1]]
            return None
        finally:
            self._free.extend(reversed(misfits))

    @staticmethod
    def _returner(
        lent: dict[int, Any], free: collections.deque[memoryview], largest: list[int]
    ) -> Callable[[Any], None]:
        def give_back(watch: Any) -> None:
            if loan := lent.pop(id(watch), None):
                free.append(loan[1])
                if len(free) * largest[0] <= _SPARE_BYTES:
                    return
                # Other threads may take blocks meanwhile.
                with contextlib.suppress(IndexError):
                    while (held := sum(sizes := list(map(len, free)))) > _SPARE_BYTES:
                        if held <= _ALWAYS_SPARE * max(sizes):
                            break
                        free.popleft()

        return give_back
