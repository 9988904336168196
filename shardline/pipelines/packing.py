"""Build one batch of packed rows."""

from collections.abc import Collection

import numpy as np

from shardline.collators import gathered
from shardline.collators.buffers import Allocate
from shardline.errors import StageError
from shardline.pipelines.plans.packed import Pack
from shardline.pipelines.tasks import Task
from shardline.shards.gather import RUN, SKIP
from shardline.shards.native import Array, Ints, brief_kernel, kernel


def packed_batch(
    pack: Pack, task: Task, allocate: Allocate, used: Collection[str] | None
) -> dict[str, Array | list[str]]:
    """Return the rows (B, length, ...), zero-padded, with these under the member's name and a suffix.

    `_segments` (B, length) numbers each row's spans from 1, with 0 for padding. `_positions` counts from 0 in each
    span. `_boundaries` (int32) are the edges of the spans, and of any padding, in the flattened rows. `_offsets`
    tells where each span starts in its sequence. Like `__key__` and `__index__`, it has an entry for each span.
    Segments and positions outweigh the tokens, so they stay empty where the names `used` lack them.
    """
    rows, block, number, part, *_ = task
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
    counts = spans.counts[block.unit_bounds[number] : block.unit_bounds[number + 1]]
    shape, offsets = (len(counts), pack.length), spans.starts[part].copy()
    sizes = spans.stops[part] - offsets
    labelled = used is None or any(name.endswith(("_segments", "_positions")) for name in used)
    segments, positions = (allocate((len(counts), pack.length * labelled), sizes.dtype) for _ in range(2))
    room, boundaries = (_label if labelled else _label_briefly)(counts, sizes, pack.length, segments, positions)
    reads[:, SKIP] += offsets * layout.step
    reads[:, RUN] = sizes * layout.step
    values = allocate((*shape, *layout.after), layout.dtype)
    rows.read(member, reads, 1, room * layout.step, values.ravel().view(np.uint8))
    extras = {"segments": segments, "positions": positions, "boundaries": boundaries, "offsets": offsets}
    return {
        "__key__": rows.keys(),
        "__index__": spans.positions[part].copy(),
        pack.member: values,
        **{f"{pack.member}_{name}": value for name, value in extras.items()},
    }


@kernel
def _label(counts: Ints, sizes: Ints, length: int, segments: Ints, positions: Ints) -> tuple[Ints, Array]:
    """Fill in the segments and positions. Return each span's size with the padding after it, and the boundaries."""
    room, boundaries = sizes.copy(), np.zeros(len(sizes) + len(counts) + 1, np.int32)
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
            at += size
            if real:
                span += 1
            else:
                room[span - 1] += size
            if size:
                edges += 1
                boundaries[edges] = row * length + at
    return room, boundaries[: edges + 1]


@brief_kernel
def _label_briefly(counts: Ints, sizes: Ints, length: int, segments: Ints, positions: Ints) -> tuple[Ints, Array]:
    return _label(counts, sizes, length, segments, positions)
