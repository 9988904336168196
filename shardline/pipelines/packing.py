"""Build batches of packed rows."""

import itertools
from typing import Any

import numpy as np

from shardline.collators import gathered
from shardline.collators.buffers import Allocate
from shardline.errors import StageError
from shardline.pipelines.plans.packed import Pack
from shardline.pipelines.tasks import Task
from shardline.shards.gather import RUN, SKIP
from shardline.shards.native import Array, Ints, brief_kernel, kernel


def packed_batches(pack: Pack, tasks: list[Task], allocate: Allocate, bare: bool) -> list[dict[str, Any]]:
    """Return the batches of consecutive tasks of one block. Each has the rows (B, length, ...), zero-padded, with
    these under the member's name and a suffix.

    `_segments` (B, length) numbers each row's spans from 1, with 0 for padding. `_positions` counts from 0 in each
    span. `_boundaries` (int32) are the edges of the spans, and of any padding, in the flattened rows. `_offsets`
    tells where each span starts in its sequence. Like `__key__` and `__index__`, it has an entry for each span.
    All that takes longer than the tokens, so a `bare` batch has only the rows.
    """
    (rows, part, cuts), block = Task.joined(tasks), tasks[0].block
    spans, member = block.spans, rows.sheet.member(pack.member)
    assert spans.counts is not None and spans.starts is not None and spans.stops is not None
    layout = member.derive(gathered.layout_of, 0)
    reads, lengths, least = layout.reads(rows, member) if layout else (rows.at, rows.at[:1], -1)
    if layout is None or least < 0:
        raise StageError(
            "pack() needs plain .npy arrays that differ only in length, and this one is unlike the others",
            "Write them all with one dtype, in C order.",
            *rows.origin(int(lengths.argmin()), pack.member),
        )
    units = block.unit_bounds[tasks[0].number : tasks[-1].number + 2]
    counts, starts, stops = spans.counts[units[0] : units[-1]], spans.starts[part], spans.stops[part]
    outs = [allocate((b - a, pack.length, *layout.after), layout.dtype) for a, b in itertools.pairwise(units)]
    rows.read(member, reads, 1, _aim(reads, counts, starts, stops, pack.length, layout.step), outs)
    if bare:
        return [{pack.member: values} for values in outs]
    batches, keys = [], rows.keys()
    for at, (task, values) in enumerate(zip(tasks, outs, strict=True)):
        starts, stops, shape = spans.starts[task.part], spans.stops[task.part], values.shape[:2]
        segments, positions = allocate(shape, starts.dtype), allocate(shape, starts.dtype)
        boundaries = _label(spans.counts[units[at] : units[at + 1]], stops - starts, segments, positions)
        extras = {"segments": segments, "positions": positions, "boundaries": boundaries, "offsets": starts.copy()}
        batch = {"__key__": keys[cuts[at] : cuts[at + 1]], "__index__": spans.positions[task.part].copy()}
        batches.append({**batch, pack.member: values, **{f"{pack.member}_{n}": v for n, v in extras.items()}})
    return batches


@brief_kernel
def _aim(reads: Ints, counts: Ints, starts: Ints, stops: Ints, length: int, step: int) -> Ints:
    """Narrow each read to its span. Return the spans' bytes, each with any padding after it."""
    room, span = np.empty(len(reads), np.int64), 0
    for count in counts:
        left = length * step
        for _ in range(count):
            reads[span, SKIP] += starts[span] * step
            reads[span, RUN] = room[span] = (stops[span] - starts[span]) * step
            left -= room[span]
            span += 1
        room[span - 1] += left
    return room


@kernel
def _label(counts: Ints, sizes: Ints, segments: Ints, positions: Ints) -> Array:
    """Fill in the segments and positions, and return the boundaries."""
    length, boundaries = segments.shape[1], np.zeros(len(sizes) + len(counts) + 1, np.int32)
    span = edges = 0
    for row in range(len(counts)):
        at = 0
        for segment in range(1, counts[row] + 2):
            real = segment <= counts[row]
            size = sizes[span] if real else length - at
            segments[row, at : at + size] = segment if real else 0
            places = positions[row, at : at + size]
            for i in range(len(places)):
                places[i] = i
            at, span = at + size, span + real
            if size:
                edges += 1
                boundaries[edges] = row * length + at
    return boundaries[: edges + 1]
