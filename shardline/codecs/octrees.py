"""OctNet's grid-octrees and their `.oc` files.

A volume is cut into blocks of 8 x 8 x 8 voxels, each a small octree. Node i has the children 8i + 1 to 8i + 8, and is
split if bit i of the block's four words is set. A block's leaves are stored by rising node number.
"""

import itertools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardline.codecs import octree_blocks
from shardline.codecs.arrays import to_array
from shardline.codecs.codec import Buffer, Codec
from shardline.errors import one_of
from shardline.shards.native import Array

Octree = dict[str, Array]
"""`grid` is (samples, blocks deep, high, wide). `trees` (blocks, 4) and `prefix_leafs` (blocks,) are int32 like it.
`data` (leaves, features) is float32, and a block's leaves begin at its row `prefix_leafs`."""

RULES = ("occupancy", "variation")
HEADER = struct.Struct("<7i")
MOST_VALUES = 2**31 - 1
"""Of one dense sample, and of the leaves of a batch, which OctNet counts in 32 bits."""

_MAGIC = 31193


def _header(head: Buffer, size: int) -> tuple[list[int], int, int]:
    """Return the grid, the leaves and the features."""
    if len(head) < HEADER.size or HEADER.unpack_from(head)[0] != _MAGIC:
        raise ValueError(f"it does not begin with the header of an octree, whose first number is {_MAGIC}")
    _, *grid, features, leaves = HEADER.unpack_from(head)
    if min(*grid, features, leaves) < 1:
        raise ValueError(f"its header gives the grid {grid}, {features} features and {leaves} leaves")
    if size != (expected := HEADER.size + 20 * math.prod(grid) + 4 * leaves * features):
        raise ValueError(f"it has {size:,} bytes where its header calls for {expected:,}")
    return grid, leaves, features


def _describe(head: Buffer, size: int) -> tuple[int, tuple[int, ...]] | None:
    """Return the leaves, and the shape when dense."""
    try:
        grid, leaves, features = _header(head, size)
    except ValueError:
        return None
    return leaves, _dense_shape(grid, features)


def _dense_shape(grid: Sequence[int], features: int) -> tuple[int, ...]:
    return grid[0], features, *(8 * blocks for blocks in grid[1:])


def decode(data: Buffer) -> Octree:
    grid, leaves, features = _header(data, len(data))
    words, blocks = np.frombuffer(data, np.int32, offset=HEADER.size).copy(), math.prod(grid)
    trees, values = words[: 4 * blocks].reshape(blocks, 4), words[4 * blocks : -blocks].view(np.float32)
    return checked(
        {"grid": grid, "trees": trees, "data": values.reshape(leaves, features), "prefix_leafs": words[-blocks:]}
    )


def encode(value: Any) -> bytes:
    """Save an octree, or a dense array by the rule of occupancy."""
    octree = checked(value) if isinstance(value, Mapping) else from_dense(value)
    header = HEADER.pack(_MAGIC, *octree["grid"], *octree["data"].shape[::-1])
    return b"".join([header, *(octree[name].data for name in ("trees", "data", "prefix_leafs"))])


def checked(value: Mapping[str, Any]) -> Octree:
    """Return the four arrays of an octree, or of a batch of them, if they agree. The kernels rely on that."""
    grid, trees, prefixes = (_array(value[name], np.int32) for name in ("grid", "trees", "prefix_leafs"))
    data, blocks = _array(value["data"], np.float32), math.prod(grid.ravel().tolist())
    if grid.shape != (4,) or grid.min() < 1 or (trees.shape, prefixes.shape, data.ndim) != ((blocks, 4), (blocks,), 2):
        shapes = f"trees {trees.shape}, prefix_leafs {prefixes.shape} and data {data.shape}"
        raise ValueError(f"the shapes of {shapes} do not fit the grid {grid.tolist()}")
    if (block := octree_blocks.link(trees, prefixes.copy(), np.array([len(data)]))) >= 0:
        raise ValueError(f"at block {block}, its trees disagree with themselves or with the counts of leaves")
    return {"grid": grid, "trees": trees, "data": data, "prefix_leafs": prefixes}


def _array(value: Any, dtype: type) -> Array:
    return np.ascontiguousarray(to_array(value), dtype)


def dense_shape(octree: Octree) -> tuple[int, ...]:
    return _dense_shape(octree["grid"].tolist(), octree["data"].shape[1])


def to_dense(octree: Octree, allocate: Any = np.empty) -> Array:
    """Repeat each leaf's features over its cube, in a float32 array (samples, features, depth, height, width)."""
    if math.prod((shape := dense_shape(octree))[1:]) > MOST_VALUES:
        raise ValueError(f"its dense shape {shape[1:]} has over {MOST_VALUES:,} values")
    out: Array = allocate(shape, np.dtype(np.float32))
    octree_blocks.expand(octree["trees"], octree["prefix_leafs"], octree["data"], out)
    return out


def volumes(value: Any) -> Array:
    """Return numbers of shape ([[samples,] channels,] depth, height, width) with all five axes."""
    array = to_array(value)
    if not 3 <= array.ndim <= 5 or not array.size or array.dtype.kind not in "biuf":
        raise ValueError(f"{array.dtype} of shape {array.shape} is no volume ([channels,] depth, height, width)")
    return array.reshape((1,) * (5 - array.ndim) + array.shape)


def from_dense(value: Any, rule: str = "occupancy", occupied: Any = None) -> Octree:
    """Make an octree of `volumes`, after padding their sides with zeros to multiples of 8.

    By `"occupancy"` a cell is split if any of its voxels is `occupied`, which by default are those with a channel that
    is not 0. By `"variation"` it is split if its voxels differ. A leaf holds the mean of its cube.
    """
    one_of("rule", rule, RULES)
    dense = volumes(value)
    mask = dense.any(1, keepdims=True) if occupied is None else to_array(occupied) != 0
    mask = mask.reshape(len(dense), 1, *dense.shape[2:])
    if any(side % 8 for side in dense.shape[2:]):
        widths = [(0, 0), (0, 0), *((0, -side % 8) for side in dense.shape[2:])]
        dense, mask = np.pad(dense, widths), np.pad(mask, widths)
    dense = _array(dense, np.float32)
    trees, prefixes, leaves = octree_blocks.split(dense, _array(mask, np.bool_), rule == "variation")
    if leaves > MOST_VALUES:
        raise ValueError(f"it would have over {MOST_VALUES:,} leaves")
    data = np.empty((leaves, dense.shape[1]), np.float32)
    octree_blocks.average(trees, prefixes, dense, data)
    grid = np.array([len(dense), *(side // 8 for side in dense.shape[2:])], np.int32)
    return {"grid": grid, "trees": trees, "data": data, "prefix_leafs": prefixes}


def separate(octree: Octree) -> list[Octree]:
    """Return each sample of a batch as an octree of its own."""
    count, *sides = octree["grid"].tolist()
    trees, prefixes = octree["trees"].reshape(count, -1, 4), octree["prefix_leafs"].reshape(count, -1)
    grid, cuts = np.array([1, *sides], np.int32), itertools.pairwise([*prefixes[:, 0], len(octree["data"])])
    return [
        {"grid": grid, "trees": trees[at], "data": octree["data"][start:stop], "prefix_leafs": prefixes[at] - start}
        for at, (start, stop) in enumerate(cuts)
    ]


CODEC = Codec(encode, decode, _describe, (".length", ".shape"), lambda data, starts: HEADER.size)
