"""From a plan's blocks to tasks: batches whose index rows are at hand."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardline.pipelines.plans.epoch import Block
from shardline.shards.gather import SIZE
from shardline.shards.rows import Rows


class Task(NamedTuple):
    """Batch `number` of a block: its rows `start` to `stop`, whose wanted members hold `stored` bytes."""

    rows: Rows
    block: Block
    number: int
    start: int
    stop: int
    stored: int


def tasks_of(block: Block, rows: Rows) -> Iterator[Task]:
    sizes = sum((rows.member(name).reads[:, SIZE] for name in rows.members), np.zeros(len(rows), np.int64))
    stored = np.add.reduceat(sizes, block.bounds[:-1]).tolist()
    for number, (start, stop) in enumerate(itertools.pairwise(block.bounds)):
        yield Task(rows, block, number, start, stop, stored[number])
