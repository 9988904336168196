"""Arrays and integers that go from the shards into the batch with no Python for each sample.

The index holds their shapes and dtypes, so a batch's layout is known before anything is read.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shardline.collators.buffers import Allocate
from shardline.collators.padding import Pad
from shardline.shards.gather import RUN, SIZE, SKIP
from shardline.shards.native import Array, Ints
from shardline.shards.rows import Member, Rows

_NOTHING = np.empty(0, np.uint8)


@dataclass(frozen=True, slots=True)
class Layout:
    """The arrays of one member, which share a dtype and all sides but one: their shapes are `(*before, n, *after)`."""

    dtype: np.dtype[Any]
    before: tuple[int, ...]
    after: tuple[int, ...]
    lengths: Ints
    reads: Ints

    @property
    def step(self) -> int:
        """The bytes from one place on the free axis to the next."""
        return math.prod(self.after) * self.dtype.itemsize


def layout_of(member: Member, axis: int) -> Layout | None:
    """Return the arrays' layout with `axis` free, or None if they are not that alike."""
    dtypes, shapes = member.column(".dtype"), member.column(".shape")
    if dtypes is None or shapes is None or dtypes.null_count or not pc.all(pc.equal(dtypes, dtypes[0])).as_py():
        return None
    dtype, ranks = np.dtype(dtypes[0].as_py()), np.diff(shapes.offsets.to_numpy())
    rank = int(ranks[0])
    if dtype.kind not in "biufc" or (ranks != rank).any() or not -rank <= axis < rank:
        return None
    axis %= rank
    sides = shapes.flatten().to_numpy().reshape(-1, rank)
    if any((sides[:, other] != sides[0, other]).any() for other in range(rank) if other != axis):
        return None
    first = tuple(sides[0].tolist())
    layout = Layout(dtype, first[:axis], first[axis + 1 :], sides[:, axis].copy(), member.reads.copy())
    layout.reads[:, RUN] = layout.lengths * layout.step
    layout.reads[:, SKIP] = layout.reads[:, SIZE] - layout.reads[:, RUN] * math.prod(layout.before)
    return layout


def arrays(
    rows: Rows, member: Member, start: int, stop: int, pad: Pad | None, allocate: Allocate
) -> tuple[Array, Ints] | None:
    """Return what `pad`, or a plain stack, makes of these samples' arrays, or None if they need decoding one by one."""
    layout = member.derive(layout_of, pad.axis if pad else 0)
    if layout is None:
        return None
    lengths = layout.lengths[start:stop].copy()
    extent = pad.extent(lengths) if pad else int(lengths[0])
    if not pad and (lengths != extent).any():
        return None
    out = allocate((len(lengths), *layout.before, extent, *layout.after), layout.dtype)
    room = np.empty(len(lengths), np.int64)
    room.fill(extent * layout.step)
    fill = pad.filler(layout.dtype).view(np.uint8) if pad and pad.value else _NOTHING
    rows.read(member, layout.reads[start:stop], math.prod(layout.before), room, out.ravel().view(np.uint8), fill)
    return out, lengths


def _integers_of(member: Member) -> tuple[Ints, Ints, Ints] | None:
    values = member.column("")
    if values is None or values.null_count:
        return None
    reads = member.reads.copy()
    reads[:, RUN] = 0
    return values.to_numpy(), reads, np.zeros(len(reads), np.int64)


def integers(rows: Rows, member: Member, start: int, stop: int) -> Ints | None:
    """Return integer members as the index has them, or None if it lacks some.

    The shard is still read the first time, or one with other labels but the same size would go unnoticed.
    """
    known = member.derive(_integers_of)
    if known is None:
        return None
    values, reads, room = known
    rows.read(member, reads[start:stop], 1, room[start:stop], _NOTHING)
    return values[start:stop].copy()


def first_unlike(member: Member) -> int:
    """Return a row to blame when the arrays have no layout with their first axis free."""
    dtypes, shapes = member.column(".dtype"), member.column(".shape")
    if dtypes is None or shapes is None:
        return 0
    kinds = [dtype and (dtype, shape[1:]) for dtype, shape in zip(dtypes.to_pylist(), shapes.to_pylist(), strict=True)]
    return next((row for row, kind in enumerate(kinds) if kind is None or kind != kinds[0]), 0)
