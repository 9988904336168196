"""`Voxels`: dense volumes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline.codecs import octrees
from shardline.collators import gathered, volumes
from shardline.collators.layout import Assembly, Draft
from shardline.errors import one_of
from shardline.shards.native import Array
from shardline.shards.sheet import Member


@dataclass(frozen=True, slots=True, kw_only=True)
class Voxels:
    """Give `voxels` (B, channels, depth, height, width) as float32, from dense arrays or from octrees.

    `dtype` may be another float, or None for the stored one. `labels` come from `label`, a member or a `Column`:
    by default `cls` (B,) or else `label.npy` (B, values). A dataset with neither gives none.
    """

    member: str = "npy;oc"
    label: volumes.Label = None
    dtype: str | None = "float32"

    def __post_init__(self) -> None:
        one_of("dtype", self.dtype, ("float16", "float32", "float64", None))

    def assembly(self, metadata: Mapping[str, Any], columns: Mapping[str, Array]) -> Assembly:
        return volumes.assembly(self.member, self.label, columns, self._read)

    def _read(self, draft: Draft, member: Member) -> dict[str, Array]:
        stored = _gathered(draft, member)
        if stored is not None and stored.dtype == (self.dtype or stored.dtype):
            return {"voxels": stored}
        parts = volumes.one_by_one(draft, member, _dense, np.shape) if stored is None else [stored]
        dtype = np.dtype(self.dtype or np.result_type(*{part.dtype for part in parts}))
        return {"voxels": np.concatenate(parts, out=draft.allocate((len(draft.rows), *parts[0].shape[1:]), dtype))}


def _gathered(draft: Draft, member: Member) -> Array | None:
    """Return the batch in its stored dtype, unless its samples need decoding one by one."""
    if arrays := gathered.arrays(draft.rows, member, None, draft.allocate):
        stack, shape = arrays[0], arrays[0].shape[1:]
        if stack.size and stack.dtype.kind != "c" and len(shape) >= 3 and shape[:-4] in ((), (1,)):
            return stack.reshape(len(stack), -1, *shape[-3:])
    elif (batch := volumes.gathered_octrees(draft, member)) and (
        math.prod(octrees.dense_shape(batch)[1:]) <= octrees.MOST_VALUES
    ):
        return octrees.to_dense(batch, draft.allocate)
    return None


def _dense(value: Any) -> Array:
    return octrees.to_dense(octrees.checked(value)) if isinstance(value, dict) else octrees.volumes(value)
