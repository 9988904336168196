"""What the voxel layouts share: their labels, and the reading of `npy` and `oc` members."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shardline.codecs import octree_blocks, octrees
from shardline.codecs.extensions import codec_for
from shardline.codecs.octrees import Octree
from shardline.collators.layout import Assembly, Column, Draft, Field, Undecodable, check_member, label_field
from shardline.collators.padding import Misfit
from shardline.errors import explain
from shardline.shards.gather import RUN, SKIP
from shardline.shards.native import LINE, Array, Bytes, Ints, brief_kernel
from shardline.shards.sheet import Member

LABELS = ("cls", "label.npy")

Label = str | Field | Column | None

_HEADER = octrees.HEADER.size
_SKIPPING = "Repack the sample, or pass on_error='skip' to prefetch() to leave such samples out."


def assembly(
    member: str, label: Label, columns: Mapping[str, Array], read: Callable[[Draft, Member], Mapping[str, Any]]
) -> Assembly:
    """Give what `read` makes of `member`, and `labels` from `label`, or else from a usual member."""
    check_member(member)
    label = label or next((name for name in LABELS if f"{name}.bytes" in set(columns)), None)

    def finish(draft: Draft) -> dict[str, Any]:
        made = read(draft, draft.rows.sheet.member(member.lower()))
        return {**made, "labels": draft.batch["labels"]} if label else dict(made)

    return Assembly({"labels": label_field(label, None)} if label else {}, finish, members=(member.lower(),))


def one_by_one(draft: Draft, member: Member, convert: Callable[[Any], Any], shape: Callable[[Any], Any]) -> list[Any]:
    """Decode and `convert` each sample's member. All results must have one `shape`, of five axes."""
    values: list[Any] = []
    for row, data in enumerate(draft.rows.contents(member)):
        name = member.name(draft.rows.at[row])
        if data is None:
            cause = f"is missing (the sample has {', '.join(draft.rows.members_of(row))})"
            raise Undecodable(row, cause, "Name the volume's member with member=.", name)
        try:
            values.append(convert(codec_for(name).decode(data)))
            if (own := shape(values[-1]))[0] != 1:
                raise ValueError(f"it holds {own[0]} volumes, not one")
        except Exception as cause:
            raise Undecodable(row, f"cannot be decoded ({explain(cause)})", _SKIPPING, name) from cause
        if own != shape(values[0]):
            unlike = f"its shape {own[1:]} differs from the batch's {shape(values[0])[1:]}"
            raise Misfit(row, unlike, "Pack volumes of one size, or choose one size with where().", name)
    return values


def _octrees_of(member: Member) -> tuple[Ints, Ints] | None:
    """Return each row's dense shape and leaves. The shape is zeros if the row is anything but one plain octree."""
    shapes = member.column(".shape")
    if shapes is None or not len(shapes.values):
        return None
    cuts = shapes.offsets.to_numpy()
    sides = shapes.values.to_numpy().take(cuts[:-1, None] + np.arange(5), mode="clip")
    # In floats, which do not wrap around.
    leaves = (member.sizes - _HEADER - 20 * (sides[:, 2:] // 8).prod(1, float)) / sides[:, 1].clip(1) / 4
    plain = (np.diff(cuts) == 5) & (sides[:, 0] == 1) & (sides[:, 1] > 0) & (sides[:, 2:] >= 8).all(1)
    plain &= (leaves > 0) & (leaves % 1 == 0)
    if any(codec_for(name) is not octrees.CODEC for name in member.alternatives):
        plain &= [codec_for(member.name(row)) is octrees.CODEC for row in range(len(plain))]
    return sides * plain[:, None], np.where(plain, leaves, 0).astype(np.int64)


def gathered_octrees(draft: Draft, member: Member) -> Octree | None:
    """Read the three stretches of each file straight into a batch. None if the samples need decoding one by one."""
    rows = draft.rows
    if (known := member.derive(_octrees_of)) is None:
        return None
    shapes, leaves = known[0][rows.at], known[1][rows.at]
    if not shapes[0, 0] or (shapes != shapes[0]).any():
        return None
    _, features, *sides = shapes[0].tolist()
    batch, memory = empty_octrees(draft, [side // 8 for side in sides], features, leaves)
    reads, blocks = np.tile(rows.reads(member), (3, 1)), len(batch["trees"]) // len(rows)
    room = _stretches(reads, leaves, features, blocks)
    # A checksum would be a third of the work, and `link` checks the trees each time.
    rows.read(member, reads, 1, room, [memory], again=False)
    return batch if octree_blocks.link(batch["trees"], batch["prefix_leafs"], leaves) < 0 else None


@brief_kernel
def _stretches(reads: Ints, leaves: Ints, features: int, blocks: int) -> Ints:
    """Narrow three reads of each file to its data, trees and prefixes, and return their room in `empty_octrees`.

    The data goes first: a file's first read checks all of it, so the other two take only their own bytes.
    """
    count = len(leaves)
    for i in range(count):
        reads[count + i, SKIP], reads[count + i, RUN] = _HEADER, 16 * blocks
        reads[i, SKIP], reads[i, RUN] = _HEADER + 16 * blocks, 4 * features * leaves[i]
        reads[2 * count + i, SKIP], reads[2 * count + i, RUN] = reads[i, SKIP] + reads[i, RUN], 4 * blocks
    room = reads[:, RUN].copy()
    for end in (count, 2 * count):
        room[end - 1] += -room[:end].sum() % LINE
    return room


def empty_octrees(draft: Draft, sides: list[int], features: int, leaves: Ints) -> tuple[Octree, Bytes]:
    """Return a batch, and the memory in which its data, trees and prefixes follow each other, each aligned."""
    if (total := int(leaves.sum())) > octrees.MOST_VALUES:
        raise Misfit(0, f"its batch has {total:,} leaves, more than 32 bits count", "Make the batches smaller.")
    blocks, size = len(leaves) * math.prod(sides), 4 * total * features
    trees = size + -size % LINE
    prefixes = trees + 16 * blocks + -16 * blocks % LINE
    memory = draft.allocate((prefixes + 4 * blocks,), np.dtype(np.uint8))
    return {
        "grid": np.array([len(leaves), *sides], np.int32),
        "trees": memory[trees : trees + 16 * blocks].view(np.int32).reshape(blocks, 4),
        "data": memory[:size].view(np.float32).reshape(total, features),
        "prefix_leafs": memory[prefixes:].view(np.int32),
    }, memory
