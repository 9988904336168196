"""Arrays and integers that go from the shards into the batch with no Python for each sample.

The index holds their shapes and dtypes, so a batch's layout is known before anything is read.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.codecs.extensions import INTEGER, NPY, codec_for
from shardline.collators.buffers import Allocate
from shardline.collators.padding import Pad
from shardline.shards.gather import RUN, SIZE, SKIP
from shardline.shards.native import Array, Ints, brief_kernel
from shardline.shards.rows import NOTHING, Rows
from shardline.shards.sheet import Member
from shardline.shards.thinning import thinned

_POLLED = 5


@dataclass(frozen=True, slots=True)
class Layout:
    """Arrays of one dtype and the shapes `(*before, n, *after)`. `lengths` has n for each row of a sheet, or -1 for
    a row whose member is anything else."""

    dtype: np.dtype[Any]
    before: tuple[int, ...]
    after: tuple[int, ...]
    lengths: Ints

    @property
    def step(self) -> int:
        """The bytes from one place on the free axis to the next."""
        return math.prod(self.after) * self.dtype.itemsize

    def reads(self, rows: Rows, member: Member) -> tuple[Ints, Ints, int]:
        """Return reads that leave the arrays' headers out, the arrays' lengths, and the least of those."""
        reads = rows.reads(member)
        return reads, *_narrow(reads, self.lengths, rows.at, self.step, math.prod(self.before))


@brief_kernel
def _narrow(reads: Ints, lengths: Ints, at: Ints, step: int, runs: int) -> tuple[Ints, int]:
    own, least = np.empty(len(at), np.int64), lengths[at[0]]
    for i in range(len(at)):
        own[i] = lengths[at[i]]
        least = min(least, own[i])
        reads[i, RUN] = own[i] * step
        reads[i, SKIP] = reads[i, SIZE] - reads[i, RUN] * runs
    return own, least


def layout_of(member: Member, axis: int) -> Layout | None:
    """Return the layout, with `axis` free, that most of the member's plain arrays have. None if there are none."""
    dtypes, shapes = member.column(".dtype"), member.column(".shape")
    if dtypes is None or shapes is None or dtypes.null_count == len(dtypes):
        return None
    # Another codec may record a shape and a dtype, and yet not end in the array's bytes.
    if others := [name for name in member.alternatives if codec_for(name) is not NPY or name.split(".")[-1] != "npy"]:
        dtypes = pc.if_else([member.name(row) in others for row in range(len(dtypes))], None, dtypes)
    if not len(plain := np.flatnonzero(dtypes.is_valid().to_numpy(False))):
        return None
    model = _usual(plain[:: -(-len(plain) // _POLLED)].tolist(), dtypes, shapes, axis)
    dtype, shape = np.dtype(dtypes[model].as_py()), tuple(shapes[model].as_py())
    if dtype.kind not in "biufc" or not -len(shape) <= axis < len(shape):
        return None
    axis %= len(shape)
    cuts, sides = shapes.offsets.to_numpy(), shapes.values.to_numpy()
    alike = pc.equal(dtypes, dtypes[model]).fill_null(False).to_numpy(False) & (np.diff(cuts) == len(shape))
    for other in set(range(len(shape))) - {axis}:
        alike &= sides.take(cuts[:-1] + other, mode="clip") == shape[other]
    return Layout(
        dtype, shape[:axis], shape[axis + 1 :], np.where(alike, sides.take(cuts[:-1] + axis, mode="clip"), -1)
    )


def _usual(rows: list[int], dtypes: pa.Array, shapes: pa.Array, axis: int) -> int:
    """Return the first of these rows that have the commonest layout, so that one odd array is the one to be blamed."""
    kinds = []
    for row in rows:
        shape = shapes[row].as_py()
        kinds.append((dtypes[row].as_py(), [n for at, n in enumerate(shape) if axis not in (at, at - len(shape))]))
    return rows[kinds.index(max(kinds, key=kinds.count))]


def arrays(
    rows: Rows, member: Member, pad: Pad | None, allocate: Allocate, stride: int = 1
) -> tuple[Array, Ints] | None:
    """Return what `batches` does, for one batch."""
    found = batches(rows, [0, len(rows)], member, pad, allocate, stride)
    return found and (found[0][0], found[1])


def batches(
    rows: Rows, cuts: list[int], member: Member, pad: Pad | None, allocate: Allocate, stride: int = 1
) -> tuple[list[Array], Ints] | None:
    """Return what `pad`, or a plain stack, makes of the arrays between each two `cuts`, and the lengths of them all.
    None if they need decoding one by one. Only every `stride`-th place of the free axis is kept."""
    layout = member.derive(layout_of, pad.axis if pad else 0)
    if layout is None:
        return None
    reads, lengths, least = layout.reads(rows, member)
    if least < 0:
        return None
    edges, step, runs = np.array(cuts), layout.step, math.prod(layout.before)
    extents, ragged = _longest(lengths, edges)
    if ragged and not pad:
        return None
    if stride > 1 and step:
        reads = thinned(reads, step, min(stride, int(extents.max()) + 1))
        lengths, extents = -(-lengths // stride), -(-extents // stride)
    outs = []
    for at, longest in enumerate(extents.tolist()):
        extents[at] = extent = pad.extent(lengths, longest) if pad else longest
        outs.append(allocate((cuts[at + 1] - cuts[at], *layout.before, extent, *layout.after), layout.dtype))
    fill = pad.filler(layout.dtype).view(np.uint8) if pad and pad.value else NOTHING
    rows.read(member, reads, runs, _rooms(extents, edges, step), outs, fill)
    return outs, lengths


@brief_kernel
def _longest(lengths: Ints, edges: Ints) -> tuple[Ints, bool]:
    """Return each batch's greatest length, and whether any batch has two different ones."""
    longest, ragged = np.zeros(len(edges) - 1, np.int64), False
    for at in range(len(longest)):
        for length in lengths[edges[at] : edges[at + 1]]:
            longest[at], ragged = max(longest[at], length), ragged | (length != lengths[edges[at]])
    return longest, ragged


@brief_kernel
def _rooms(extents: Ints, edges: Ints, step: int) -> Ints:
    room = np.empty(edges[-1], np.int64)
    for at, extent in enumerate(extents):
        for i in range(edges[at], edges[at + 1]):
            room[i] = extent * step
    return room


def odd_one(rows: Rows, member: Member, axis: int) -> int:
    """Return the position of a sample that keeps `arrays` from padding these along `axis`."""
    layout = member.derive(layout_of, axis)
    return int(layout.lengths[rows.at].argmin()) if layout else 0


def _integers_of(member: Member) -> tuple[Ints, Array | None] | None:
    values = member.column("")
    if values is None or not pa.types.is_int64(values.type):
        return None
    if any(codec_for(name) is not INTEGER for name in member.alternatives):
        return None
    known = values.is_valid().to_numpy(False) & member.present
    return values.fill_null(0).to_numpy(), None if known.all() else known


def integers(rows: Rows, member: Member) -> Ints | None:
    """Return integer members as the index has them, or None if it lacks some.

    The shard is still read the first time, or one with other labels but the same size would go unnoticed.
    """
    values, known = member.derive(_integers_of) or (None, None)
    if values is None or (known is not None and not known[rows.at].all()):
        return None
    rows.check(member)
    return values[rows.at]
