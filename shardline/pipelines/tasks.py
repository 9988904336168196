"""From a plan's blocks to tasks: batches whose index rows are at hand."""

import itertools
from typing import NamedTuple

import numpy as np

from shardline.pipelines.plans.epoch import Block
from shardline.pipelines.plans.selection import Selection
from shardline.shards.catalog import Wanted
from shardline.shards.native import Ints
from shardline.shards.rows import Rows
from shardline.shards.sheet import Sheet


class Task(NamedTuple):
    """Batch `number` of a block, with the block's spans `part`. Its wanted members hold `stored` bytes."""

    rows: Rows
    block: Block
    number: int
    part: slice
    stored: int


class Tasks:
    """Looks blocks up in the index. Under a true permutation every block would touch every shard's index, so a
    dataset that is shuffled `whole` has one sheet for all its blocks and epochs."""

    def __init__(self, selection: Selection, wanted: Wanted) -> None:
        self.selection, self._wanted = selection, wanted
        self._whole: Sheet | None = None

    def begin(self, whole: bool) -> None:
        """Get ready for a run."""
        if whole and self._whole:
            self._whole.open()
        else:
            self._whole = self.selection.sheet(np.arange(len(self.selection)), self._wanted, False) if whole else None

    def release(self) -> None:
        self._whole = None

    def __call__(self, block: Block) -> list[Task]:
        positions = block.spans.positions
        sheet = self._whole or self.selection.sheet(positions, self._wanted)
        at: Ints = positions if sheet is self._whole else np.arange(len(positions))
        sizes = sum((sheet.member(name).sizes[at] for name in sheet.members), np.zeros(len(at), np.int64))
        stored = np.add.reduceat(sizes, block.bounds[:-1]).tolist()
        parts = itertools.starmap(slice, itertools.pairwise(block.bounds))
        return [Task(Rows(sheet, at[part]), block, number, part, stored[number]) for number, part in enumerate(parts)]
