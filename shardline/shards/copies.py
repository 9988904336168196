"""Passing copies of shards that can only be read from front to back."""

import collections
import os
import tempfile
import threading
import weakref

from shardline.storage import files

_IN_MEMORY = 8 << 20
# Copies are dropped, oldest first, while there are more than the fewest and they weigh more than the most. The
# weights also keep them within 256 MiB of memory and 64 open files, unless many large shards are read side by side.
_FEWEST = 8
_SIDE_BY_SIDE = 32
_MOST_WEIGHT = 2 << 30
_MEMORY_WEIGHT = 8
_FILE_WEIGHT = 32 << 20


class Copy:
    """A plain tar, in memory if it is small and else in a file with no name, which no kill can leave behind."""

    def __init__(self) -> None:
        self.size, self._memory, self._descriptor = 0, bytearray(), -1

    @property
    def weight(self) -> int:
        return self.size * _MEMORY_WEIGHT if self._descriptor < 0 else max(self.size, _FILE_WEIGHT)

    def write(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        if self.size <= _IN_MEMORY:
            self._memory += data
            return
        with files.writing(tempfile.gettempdir()):
            if self._descriptor < 0:
                with tempfile.TemporaryFile() as file:
                    self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor).atexit = False
                data, self._memory = memoryview(self._memory + data), bytearray()
            with open(self._descriptor, "wb", closefd=False) as target:
                target.write(data)

    def read_into(self, start: int, out: memoryview) -> None:
        """Fill `out` as far as the copy reaches."""
        if self._descriptor < 0:
            data = memoryview(self._memory)[start : start + len(out)]
            out[: len(data)] = data
        else:
            files.read_into(self._descriptor, start, out)


class Copies:
    """The copies that were used last, by shard."""

    def __init__(self) -> None:
        self._held: collections.OrderedDict[object, Copy] = collections.OrderedDict()
        self._lock, self._most = threading.Lock(), _MOST_WEIGHT

    def get(self, shard: object) -> Copy | None:
        with self._lock:
            if shard in self._held:
                self._held.move_to_end(shard)
            return self._held.get(shard)

    def put(self, shard: object, copy: Copy, side_by_side: bool = False) -> None:
        """A shard that was expected to have ranges is read `side_by_side` with many, which must all stay."""
        with self._lock:
            self._most = max(self._most, side_by_side * _SIDE_BY_SIDE * copy.weight)
            self._held[shard] = copy
            weight = sum(held.weight for held in self._held.values())
            while weight > self._most and len(self._held) > _FEWEST:
                weight -= self._held.popitem(last=False)[1].weight

    def drop(self, shard: object | None = None) -> None:
        """Drop one shard's copy, or all."""
        with self._lock:
            self._held.clear() if shard is None else self._held.pop(shard, None)
