"""Kernels over the blocks of a grid-octree. All but `link` take only trees that `link` passed or `split` made."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import uint64

from shardline.shards.native import Array, Ints, kernel

_NODES = 585
_SPLITTABLE = 73
_LEAST_VARIATION = 1e-9


def _cubes() -> Ints:
    """Return each node's first voxel (depth, height, width) in its block, and its side."""
    cubes = [(0, 0, 0, 8)]
    for node in range(_SPLITTABLE):
        d, h, w, side = cubes[node]
        half = side // 2
        cubes += [(d + (k >> 2) * half, h + (k >> 1 & 1) * half, w + (k & 1) * half, half) for k in range(8)]
    return np.array(cubes)


_CUBES = _cubes()
# For the nodes 1 to 8 that are split, the nodes 9 to 72 that exist.
_CHILDREN = np.array([sum(255 << 8 * k for k in range(8) if split >> k & 1) for split in range(256)], np.uint64)


@intrinsic
def _ones(context: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@kernel
def link(trees: Array, prefixes: Array, leaves: Ints) -> int:
    """Check the blocks of octrees that lie end to end and have `leaves`, and make `prefixes` count across them all.

    Return the first block that is damaged, or -1.
    """
    blocks, before = len(trees) // len(leaves), 0
    for sample in range(len(leaves)):
        count = 0
        for block in range(sample * blocks, (sample + 1) * blocks):
            low = uint64(np.uint32(trees[block, 0])) | uint64(np.uint32(trees[block, 1])) << uint64(32)
            high = uint64(np.uint32(trees[block, 2])) | uint64(np.uint32(trees[block, 3])) << uint64(32)
            halves, quarters = low >> uint64(1) & uint64(255), low >> uint64(9) | high << uint64(55)
            orphans = high >> uint64(9) | quarters & ~_CHILDREN[halves] | (uint64(0) if low & uint64(1) else halves)
            if orphans or prefixes[block] != count:
                return block
            prefixes[block] = before + count
            count += 1 + 7 * (_ones(low) + _ones(high))
        if count != leaves[sample]:
            return (sample + 1) * blocks - 1
        before += count
    return -1


@kernel
def _leaves(trees: Array, block: int, nodes: Ints) -> int:
    """List a block's leaves in their stored order, and return how many they are."""
    count = 0
    for parent in range(-1, _SPLITTABLE if trees[block, 0] else 0):
        if parent < 0 or trees[block, parent >> 5] >> (parent & 31) & 1:
            for node in range(max(0, 8 * parent + 1), 8 * parent + 9):
                nodes[count] = node
                count += node >= _SPLITTABLE or not trees[block, node >> 5] >> (node & 31) & 1
    return count


@kernel
def _corner(block: int, dense: Array) -> tuple[int, int, int, int]:
    block, w = divmod(block, dense.shape[4] // 8)
    block, h = divmod(block, dense.shape[3] // 8)
    sample, d = divmod(block, dense.shape[2] // 8)
    return sample, 8 * d, 8 * h, 8 * w


@kernel
def expand(trees: Array, prefixes: Array, data: Array, dense: Array) -> None:
    # Most of a volume is empty. Clearing a slab at once is much faster than filling its cubes.
    nodes, bits = np.empty(_NODES, np.int64), data.view(np.int32)
    for block in range(len(trees)):
        sample, d0, h0, w0 = _corner(block, dense)
        count = _leaves(trees, block, nodes)
        for channel in range(dense.shape[1]):
            if not h0 and not w0:
                dense[sample, channel, d0 : d0 + 8].reshape(-1)[:] = 0
            for leaf in range(count):
                if bits[prefixes[block] + leaf, channel]:
                    node, value = nodes[leaf], data[prefixes[block] + leaf, channel]
                    d1, h1, w1, side = d0 + _CUBES[node, 0], h0 + _CUBES[node, 1], w0 + _CUBES[node, 2], _CUBES[node, 3]
                    for d in range(d1, d1 + side):
                        for h in range(h1, h1 + side):
                            for w in range(w1, w1 + side):
                                dense[sample, channel, d, h, w] = value


@kernel
def split(dense: Array, occupied: Array, by_variation: bool) -> tuple[Array, Array, int]:
    """Return the trees of `dense`, their prefixes and their number of leaves."""
    blocks = occupied.size // 512
    trees, prefixes, count = np.zeros((blocks, 4), np.int32), np.empty(blocks, np.int32), 0
    for block in range(blocks):
        sample, d, h, w = _corner(block, dense)
        prefixes[block] = count
        count += 1
        for node in range(_SPLITTABLE):
            parent = (node - 1) // 8
            if not node or trees[block, 0] >> parent & 1:
                at, side = (sample, d + _CUBES[node, 0], h + _CUBES[node, 1], w + _CUBES[node, 2]), _CUBES[node, 3]
                if _differs(dense, at, side, True) if by_variation else _differs(occupied, at, side, False):
                    trees[block, node >> 5] |= 1 << (node & 31)
                    count += 7
    return trees, prefixes, count


@kernel
def _differs(dense: Array, at: tuple[int, int, int, int], side: int, from_first: bool) -> bool:
    """Tell whether any voxel of a cube differs from its first, or else from 0."""
    sample, d0, h0, w0 = at
    for channel in range(dense.shape[1]):
        first = np.float64(dense[sample, channel, d0, h0, w0]) if from_first else 0.0
        for d in range(d0, d0 + side):
            for h in range(h0, h0 + side):
                for w in range(w0, w0 + side):
                    value = np.float64(dense[sample, channel, d, h, w])
                    if value != first and not abs(value - first) < _LEAST_VARIATION:
                        return True
    return False


@kernel
def average(trees: Array, prefixes: Array, dense: Array, data: Array) -> None:
    nodes = np.empty(_NODES, np.int64)
    for block in range(len(trees)):
        sample, d0, h0, w0 = _corner(block, dense)
        for leaf in range(_leaves(trees, block, nodes)):
            node = nodes[leaf]
            d1, h1, w1, side = d0 + _CUBES[node, 0], h0 + _CUBES[node, 1], w0 + _CUBES[node, 2], _CUBES[node, 3]
            for channel in range(dense.shape[1]):
                # In 64 bits, the mean of equal values is that value exactly.
                total = -0.0
                for d in range(d1, d1 + side):
                    for h in range(h1, h1 + side):
                        for w in range(w1, w1 + side):
                            total += dense[sample, channel, d, h, w]
                data[prefixes[block] + leaf, channel] = total / side**3
