"""From a plan's blocks to tasks: batches whose index rows and bytes are at hand."""

import bisect
import collections
import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardline.collators.buffers import Buffers
from shardline.pipelines.plans.epoch import Block
from shardline.pipelines.plans.order import Window
from shardline.pipelines.plans.selection import Selection
from shardline.pipelines.plans.window import MOST_FETCHED_ROWS
from shardline.shards import chance, homes
from shardline.shards.catalog import Wanted
from shardline.shards.hauling import GAP, Hauler
from shardline.shards.native import Ints
from shardline.shards.paging import Paging
from shardline.shards.resident import Resident
from shardline.shards.rows import Rows
from shardline.shards.sheet import Sheet

_FETCHED_AHEAD = 128 << 20
_LEAST_SEEN_AHEAD = 256 << 20
_HEADERS = 1024


class Task(NamedTuple):
    """Batch `number` of a block, with the block's spans `part`. Its wanted members hold `stored` bytes, and
    fetching them takes about `weight` bytes of memory. `block_rows` are the rows of the whole block."""

    rows: Rows
    block: Block
    number: int
    part: slice
    stored: int
    weight: int
    block_rows: Rows

    @staticmethod
    def joined(tasks: list["Task"]) -> tuple[Rows, slice, list[int]]:
        """Return the rows and spans of consecutive tasks of one block, and where among them each begins and ends."""
        part = slice(tasks[0].part.start, tasks[-1].part.stop)
        return tasks[0].block_rows[part], part, [0, *[task.part.stop - part.start for task in tasks]]


@dataclass(frozen=True, slots=True)
class Planned:
    """The tasks of a block. Each is made when it is due, since a long list of them would wake the garbage collector."""

    rows: Rows
    block: Block
    stored: list[int]
    weights: list[int]

    def __iter__(self) -> Iterator[Task]:
        for n, part in enumerate(itertools.starmap(slice, itertools.pairwise(self.block.bounds))):
            yield Task(self.rows[part], self.block, n, part, self.stored[n], self.weights[n], self.rows)


class Tasks:
    """Looks blocks up in the index. Under a true permutation every block would touch every shard's index, so a local
    dataset that is shuffled whole has one sheet, `whole`, for all its blocks and epochs. So has a resident one."""

    def __init__(self, selection: Selection, wanted: Wanted) -> None:
        self.selection, self._wanted = selection, wanted
        self.whole: Sheet | None = None
        self._resident = Resident(selection.catalog, len(selection))
        self._paging: Paging | None = None
        self._buffers = Buffers(spare=96)

    def begin(self, window: Window) -> None:
        """Get ready for a run."""
        self._paging = self._paging or Paging(self.selection.catalog, self.selection.counts)
        self._paging.begin()
        if not self.selection.catalog.in_place:
            if not self.whole and (sheet := self._resident.complete(self._sheet_of_all)):
                self.whole = sheet
                self._buffers.release()
        elif window.size:
            self.whole = None
        elif self.whole:
            self.whole.open()
        else:
            self.whole = self._sheet_of_all()
            self._paging.prepare(self.whole, whole=True)
            self.whole.homes = homes.Homes(homes.MOST_BYTES)

    def release(self) -> None:
        self.whole = self._paging = None
        self._resident = Resident(self.selection.catalog, len(self.selection))
        self._buffers.release()
        self.selection.catalog.copies.drop()

    def stand_ins(self, most: int) -> Ints:
        """Return the positions of some samples from all over the dataset, as far as it has been counted."""
        catalog, starts = self.selection.catalog, self.selection.starts
        counts = self.selection.counts if catalog.counted else [max(s.found.samples, 0) for s in catalog.shards]
        ends = np.cumsum(counts)
        picks = chance.permuted(0, np.arange(min(ends[-1], most)), int(ends[-1]))
        numbers = np.searchsorted(ends, picks, "right")
        return starts[numbers] + picks - (ends - counts)[numbers]

    def hauler(self) -> Hauler | None:
        """Return what `fetched` needs, if there is anything to fetch."""
        return None if self.whole or self.selection.catalog.in_place else Hauler(self.selection.catalog, self._buffers)

    def fetched(self, planned: Iterator[Planned], hauler: Hauler | None, window: Window) -> Iterator[Task]:
        """Yield tasks once their bytes have come."""
        if hauler is None:
            yield from itertools.chain.from_iterable(planned)
            return
        for task in _hauled(planned, hauler, window):
            self._resident.note(task.rows, task.block.spans.positions[task.part], task.stored)
            yield task

    def __call__(self, block: Block) -> list[Task]:
        """Return a block's tasks, ready to be built."""
        return list(self.ready(iter([block]), Window(1, 1)))

    def ready(self, blocks: Iterator[Block], window: Window) -> Generator[Task, None, None]:
        """Yield the tasks of blocks, ready to be built, with threads that end when this generator does."""
        hauler = self.hauler()
        try:
            yield from self.fetched(map(self.planned, blocks), hauler, window)
        finally:
            if hauler:
                hauler.stop()
                hauler.join()

    def planned(self, block: Block) -> Planned:
        at = block.spans.positions
        if self.whole:
            sheet = self.whole
        elif self.selection.catalog.in_place:
            # Rows come out of the indexes several times quicker in their own order.
            positions, at = np.unique(at, return_inverse=True)
            sheet = self.selection.sheet(positions, self._wanted)
            if self._paging:
                self._paging.prepare(sheet, whole=False)
        else:
            sheet, at = self.selection.sheet(at, self._wanted), np.arange(len(at))
        stored = np.add.reduceat(sheet.sizes[at], block.bounds[:-1]).tolist()
        at_hand = sheet.catalog.in_place or sheet is self.whole
        weights = stored if at_hand else self._weights(sheet, np.array(stored), np.diff(block.bounds))
        return Planned(Rows(sheet, at), block, stored, weights)

    def _sheet_of_all(self) -> Sheet:
        return self.selection.sheet(np.arange(len(self.selection)), self._wanted, False)

    def _weights(self, sheet: Sheet, stored: Ints, rows: Ints) -> list[int]:
        """The short gaps between wanted members are fetched too, and may far outweigh them."""
        entries = [sheet.catalog.shards[number].found for number in sheet.shards]
        selected = np.minimum(self.selection.counts[sheet.shards], [entry.samples for entry in entries])
        spacing = sum(entry.tar_bytes for entry in entries) // int(selected.sum())
        with_gaps = np.minimum(spacing * rows, stored + GAP * rows)
        return list(np.maximum(stored + _HEADERS * rows, with_gaps).tolist())


def _hauled(planned: Iterator[Planned], hauler: Hauler, window: Window) -> Iterator[Task]:
    """Have the tasks' bytes fetched, and yield each task once they have come.

    Bytes are ordered for the next `_FETCHED_AHEAD`. The plan is looked at for a shuffle `window` beyond that, so that
    a stretch of a shard is fetched in one piece though its samples are spread over many batches.
    """
    width = window.size or MOST_FETCHED_ROWS
    waiting: collections.deque[Task] = collections.deque()
    # Running totals before each step from `base` on.
    weights, units, base = [0], [0], 0

    def reaching(step: int, weight: int, count: float = np.inf) -> int:
        """Return the first step that lies `weight` bytes or `count` units past `step`, or the end."""
        goals = weights[step - base] + weight, units[step - base] + count
        while weights[-1] < goals[0] and units[-1] < goals[1] and (tasks := next(planned, None)):
            block, first = tasks.block, base + len(weights) - 1
            hauler.expect(tasks.rows.sheet, np.repeat(first + np.arange(len(tasks.stored)), np.diff(block.bounds)))
            waiting.extend(tasks)
            weights.extend(itertools.accumulate(tasks.weights, initial=weights.pop()))
            units.extend((units[-1] + np.array(block.unit_bounds[1:])).tolist())
        return base + min(bisect.bisect_left(weights, goals[0]), len(weights) - 1)

    due = 0
    for step in itertools.count():
        if weights[due - base] - weights[step - base] < _FETCHED_AHEAD // 2:
            del weights[: step - base], units[: step - base]
            base, before = step, due
            due = reaching(step, _FETCHED_AHEAD if step else 1)
            if due > before:
                reaching(due, max(_LEAST_SEEN_AHEAD, width * GAP), width)
                hauler.order(due, hurry=not step)
        if not waiting:
            return
        task = waiting.popleft()
        task.rows.memory = hauler.await_step(step)
        yield task
