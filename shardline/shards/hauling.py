"""Bring members from shards that cannot be read in place into memory, ahead of the batches that need them.

Members that lie close together in a shard come in one *run*: one request, or one read from the cache. A run is
checked against the index as it arrives, and its memory lives until the last batch that needs it is built.
"""

import collections
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from shardline.errors import ShardError, ShardlineError
from shardline.shards import index, xxh64
from shardline.shards.catalog import Catalog
from shardline.shards.manifest import REINDEX
from shardline.shards.native import Array, Bytes, Ints
from shardline.shards.rows import Rows
from shardline.shards.sheet import Sheet
from shardline.storage import network

GAP = 32 << 10
"""Unwanted bytes between two members are fetched with them if they are no more than this."""

# The rows of a table of members. A FILE is twice a shard's number, and one more for its annex. A SLOT counts the
# members of all sheets.
FILE, OFFSET, SIZE, CHECKSUM, STEP, SLOT = range(6)

# No run begins in one cell of a shard and goes on into the next. The first batch waits for its runs, so they are
# short, yet few enough for all to be on their way at once.
_CELL, _FIRST_CELL = 4 << 20, 2 << 20
_GRAIN = 512
_GRAINS_IN_A_FILE = 1 << 38
_TRIES = 2

_Sheets = list[tuple[int, Sheet]]


class _Run(NamedTuple):
    first: int
    last: int
    """The first and the last step that need it."""
    memory: Bytes
    arrival: Future[None]


class Hauler:
    """Steps count the batches of one loop from 0. They are shown to `expect`, then `order`ed, then `await_step`ed."""

    def __init__(self, catalog: Catalog, allocate: Callable[[tuple[int], np.dtype[np.uint8]], Bytes]) -> None:
        self._catalog, self._allocate = catalog, allocate
        self.stopped = threading.Event()
        self._pool = network.pool("fetch", stopped=self.stopped)
        self._members = [np.empty((6, 0), np.int64)]
        self._sheets: _Sheets = []
        self._slots = self._expiry = 0
        self._coming: collections.deque[_Run] = collections.deque()
        self._live: tuple[_Run, ...] = ()

    def expect(self, sheet: Sheet, steps: Ints) -> None:
        """Note that each row of a sheet is needed at its step."""
        self._sheets.append((self._slots, sheet))
        numbers = np.array(sheet.shards)[sheet.slots]
        limits = np.array(
            [(s.unpacked or s.bytes, s.annex) for s in (self._catalog.shards[n].found for n in sheet.shards)]
        )
        for name in sheet.stored:
            member, annex = sheet.member(name), int(name.endswith(index.ANNEX))
            offsets, sizes, slots = member.offsets, member.sizes, self._slots + np.arange(len(steps))
            for row in np.flatnonzero((offsets < 0) | (sizes < 0) | (sizes > limits[sheet.slots, annex] - offsets))[:1]:
                raise _unsound("the index places it outside the shard", self._sheets, slots[row])
            members = np.stack([2 * numbers + annex, offsets, sizes, member.checksums, steps, slots])
            self._members.append(members if sizes.all() else members[:, sizes > 0])
            self._slots += len(steps)

    def order(self, due: int, hurry: bool) -> None:
        """Begin to fetch what the steps before `due` need, with the expected members that lie beside it.

        In a `hurry`, those that are large enough for a request of their own are left for later.
        """
        members = np.concatenate(self._members, axis=1)
        left = members[:, :0]
        if hurry and (later := (members[STEP] >= due) & (members[SIZE] > GAP)).any():
            left, members = members[:, later], members[:, ~later]
        places = members[FILE] * _GRAINS_IN_A_FILE + members[OFFSET] // _GRAIN
        members = members.take(by_place := np.argsort(places), axis=1)
        places = places[by_place]
        reach = np.maximum.accumulate(places + members[SIZE] // _GRAIN)
        opens = np.diff(places // ((_FIRST_CELL if hurry else _CELL) // _GRAIN), prepend=-1) != 0
        opens[1:] |= places[1:] - reach[:-1] > GAP // _GRAIN
        counts = np.diff(np.flatnonzero(opens), append=len(places))
        taken = np.minimum.reduceat(members[STEP], np.flatnonzero(opens)) < due
        chosen = np.repeat(taken, counts)
        self._members = [left, members.compress(~chosen, axis=1)]
        self._start(members.compress(chosen, axis=1), counts[taken])
        waiting = min(int(members[SLOT].min(initial=self._slots)) for members in self._members)
        self._sheets = [(first, sheet) for first, sheet in self._sheets if first + sheet.addresses.size > waiting]

    def await_step(self, step: int) -> object:
        """Wait until a step's members are in memory. They stay there for as long as the result is held."""
        arrived = []
        while self._coming and self._coming[0].first <= step:
            arrived.append(self._coming.popleft())
            arrived[-1].arrival.result()
        if arrived or step > self._expiry:
            self._live = (*(run for run in self._live if run.last >= step), *arrived)
            self._expiry = min((run.last for run in self._live), default=step)
        return self._live

    def stop(self) -> None:
        """Let no request begin. `join` then waits for those under way."""
        self.stopped.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def join(self) -> None:
        self._pool.shutdown()

    def _start(self, members: Ints, counts: Ints) -> None:
        firsts = np.cumsum(counts) - counts
        starts = np.minimum.reduceat(members[OFFSET], firsts)
        sizes = np.maximum.reduceat(members[OFFSET] + members[SIZE], firsts) - starts
        steps = np.stack([extreme.reduceat(members[STEP], firsts) for extreme in (np.minimum, np.maximum)], axis=1)
        origins = np.empty(len(counts), np.int64)
        for run in np.argsort(steps[:, 0], kind="stable").tolist():
            memory = self._allocate((int(sizes[run]),), np.dtype(np.uint8))
            origins[run] = memory.ctypes.data - starts[run]
            own = members[:, firsts[run] : firsts[run] + counts[run]]
            arrival = self._pool.submit(self._fetch, own, int(starts[run]), memory, self._sheets)
            self._coming.append(_Run(int(steps[run, 0]), int(steps[run, 1]), memory, arrival))
        addresses = np.repeat(origins, counts) + members[OFFSET]
        for first, sheet in self._sheets:
            own = (members[SLOT] >= first) & (members[SLOT] < first + sheet.addresses.size)
            sheet.addresses.reshape(-1)[members[SLOT][own] - first] = addresses[own]

    def _fetch(self, members: Ints, start: int, memory: Bytes, sheets: _Sheets) -> None:
        catalog, (number, annex) = self._catalog, divmod(int(members[FILE, 0]), 2)
        shard, view = catalog.shards[number], memory.data
        # Packed rows ask for one long sequence many times over.
        members = members.compress(np.diff(members[[OFFSET, SIZE, CHECKSUM]], prepend=-1).any(axis=0), axis=1)
        try:
            identity = shard.url, catalog.stat(number).version, shard.found.checksum, annex
            cached = not shard.in_place and shard.cache.load(identity, start, view)
            lacking = _failing(members, start, memory) if cached else members
            for _ in range(_TRIES if lacking.size else 0):
                first, stop = int(lacking[OFFSET].min()), int((lacking[OFFSET] + lacking[SIZE]).max())
                part = view[first - start : stop - start]
                catalog.read_into(number, bool(annex), first, part)
                if not (failing := _failing(members, start, memory)).size:
                    return None if shard.in_place else shard.cache.store(identity, first, part)
                lacking = np.concatenate([lacking, failing], axis=1)
            if lacking.size:
                cause = "the bytes fail their checksum, so the shard is corrupt or was replaced"
                raise _unsound(cause, sheets, failing[SLOT, 0])
        except ShardlineError:
            catalog.forget(number)
            raise
        return None


def _failing(members: Ints, start: int, memory: Bytes) -> Array:
    found = xxh64.of_each(memory, members[OFFSET] - start, members[SIZE].copy())
    return members.compress(found.view(np.int64) != members[CHECKSUM], axis=1)


def _unsound(cause: str, sheets: _Sheets, slot: int) -> ShardError:
    first, sheet = next(pair for pair in reversed(sheets) if pair[0] <= slot)
    member, row = divmod(int(slot) - first, len(sheet.flags))
    return ShardError(cause, REINDEX, *Rows(sheet, np.array([row])).origin(0, sheet.stored[member]))
