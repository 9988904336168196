"""Memory in which small members stay once they are read a second time, so that later epochs make no system call."""

import threading

import numpy as np

from shardline.shards.gather import SMALL
from shardline.shards.native import Bytes, Ints

MOST_BYTES = 256 << 20

NO_HOMES = np.empty(0, np.int64)


class Homes:
    """Shares `room` bytes out among a sheet's members, first come, first served. A page is only taken when filled.

    A member gets room in all samples or in none, so that a large dataset takes no more memory than a small one.
    """

    def __init__(self, room: int = 0) -> None:
        self._room, self._lock = room, threading.Lock()
        self._addresses: dict[str, Ints] = {}
        self._memory: list[Bytes] = []

    def of(self, member: str, sizes: Ints) -> Ints:
        """Return each row's `gather.HOME`, or nothing if no row has one."""
        if member not in self._addresses:
            with self._lock:
                if member not in self._addresses:
                    self._addresses[member] = self._allot(sizes) if self._room else NO_HOMES
        return self._addresses[member]

    def _allot(self, sizes: Ints) -> Ints:
        needs = np.where((sizes >= 0) & (sizes <= SMALL), sizes + 1, 0)
        if (total := int(needs.sum())) > self._room:
            return NO_HOMES
        self._memory.append(memory := np.zeros(total, np.uint8))
        self._room -= total
        return np.where(needs, memory.ctypes.data + np.cumsum(needs) - needs, 0)
