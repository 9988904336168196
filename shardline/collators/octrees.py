"""`Octrees`: OctNet's batched grid-octree."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline.codecs import octree_blocks, octrees
from shardline.codecs.octrees import Octree
from shardline.collators import volumes
from shardline.collators.layout import Assembly, Draft
from shardline.errors import UsageError, explain, one_of
from shardline.shards.native import Array
from shardline.shards.sheet import Member


@dataclass(frozen=True, slots=True, kw_only=True)
class Octrees:
    """Join B octrees of one grid and F features as OctNet does, with no padding.

    `grid` is (B, blocks deep, high, wide), `trees` (blocks, 4), `prefix_leafs` (blocks,), all int32, and `data` is
    (leaves, F) float32. `labels` are as for `Voxels`. A dense member is made an octree by `rule`.
    """

    member: str = "oc;npy"
    label: volumes.Label = None
    rule: str = "occupancy"

    def __post_init__(self) -> None:
        one_of("rule", self.rule, octrees.RULES)

    @staticmethod
    def to_dense(batch: Mapping[str, Any]) -> Array:
        """Return a batch's volumes as a float32 NumPy array (B, F, depth, height, width)."""
        with _refusing():
            return octrees.to_dense(octrees.checked(batch))

    @staticmethod
    def from_dense(dense: Any, rule: str = "occupancy", occupied: Any = None) -> Octree:
        """Return the octrees of `dense`, ([[B,] F,] depth, height, width), padded with zeros to multiples of 8.

        By `"occupancy"` a cell is split if any of its voxels is `occupied`, which by default are those with a feature
        that is not 0. By `"variation"` it is split if its voxels differ. A leaf holds the mean of its cube.
        """
        one_of("rule", rule, octrees.RULES)
        with _refusing():
            return octrees.from_dense(dense, rule, occupied)

    @staticmethod
    def to_bytes(batch: Mapping[str, Any]) -> bytes:
        """Return a batch as the `.oc` file that OctNet would save."""
        with _refusing():
            return octrees.encode(batch)

    def assembly(self, metadata: Mapping[str, Any], columns: Mapping[str, Array]) -> Assembly:
        return volumes.assembly(self.member, self.label, columns, self._read)

    def _read(self, draft: Draft, member: Member) -> Octree:
        if batch := volumes.gathered_octrees(draft, member):
            return batch
        samples = volumes.one_by_one(draft, member, self._octree, octrees.dense_shape)
        leaves, first = np.array([len(sample["data"]) for sample in samples]), samples[0]
        batch, _ = volumes.empty_octrees(draft, first["grid"][1:].tolist(), first["data"].shape[1], leaves)
        for name in ("trees", "data", "prefix_leafs"):
            np.concatenate([sample[name] for sample in samples], out=batch[name])
        octree_blocks.link(batch["trees"], batch["prefix_leafs"], leaves)
        return batch

    def _octree(self, value: Any) -> Octree:
        return octrees.checked(value) if isinstance(value, dict) else octrees.from_dense(value, self.rule)


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError) as cause:
        remedy = "Give a volume to from_dense, and a dict of grid, trees, data and prefix_leafs to the others."
        raise UsageError(f"this cannot be converted ({explain(cause)})", remedy) from cause
