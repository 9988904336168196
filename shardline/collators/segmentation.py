"""Action segmentation: frame features, a class for each frame, and a mask."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline.collators import gathered
from shardline.collators.layout import Assembly, Draft, Undecodable
from shardline.collators.padding import Pad
from shardline.errors import UsageError, whole_number
from shardline.shards.native import Array, Ints

FEATURES, LABELS = "features.npy", "labels.npy"
IGNORED = -100

_REPACK = "Pack the videos with `shardline pack segmentation`."
_ZEROS, _IGNORED = Pad(axis=-1), Pad(IGNORED, axis=-1)


@dataclass(frozen=True, slots=True)
class Segmentation:
    """Keep the frames 0, `sample_rate`, 2 * `sample_rate`, ... of B videos, and pad them on the right to the longest,
    T. Give `features` (B, D, T) float32, padded with 0; `targets` (B, T) int64, padded with -100; and `mask` (B, C, T)
    float32, which is 1 at real frames in the rows of all the dataset's C classes."""

    sample_rate: int = 1

    def __post_init__(self) -> None:
        whole_number("sample_rate", self.sample_rate)

    def assembly(self, metadata: Mapping[str, Any], columns: Mapping[str, Array]) -> Assembly:
        if not metadata.get("classes"):
            raise UsageError("Segmentation needs `classes` in the dataset's metadata", _REPACK)
        return Assembly({}, functools.partial(self._finish, len(metadata["classes"])), members=(FEATURES, LABELS))

    def _finish(self, classes: int, draft: Draft) -> dict[str, Array]:
        targets, labelled = self._frames(draft, LABELS, _IGNORED, "(T,)", "i")
        features, lengths = self._frames(draft, FEATURES, _ZEROS, "(D, T)", "biuf")
        if (lengths != labelled).any():
            raise Undecodable(int((lengths != labelled).argmax()), "has not one label for each frame", _REPACK, LABELS)
        mask = draft.allocate((len(targets), classes, targets.shape[1]), np.dtype(np.float32))
        mask[:] = (np.arange(targets.shape[1]) < lengths[:, None, None]).astype(np.float32)
        return {
            "features": features.astype(np.float32, copy=False),
            "targets": targets.astype(np.int64, copy=False),
            "mask": mask,
        }

    def _frames(self, draft: Draft, name: str, pad: Pad, shape: str, kinds: str) -> tuple[Array, Ints]:
        rows, member = draft.rows, draft.rows.sheet.member(name)
        layout = member.derive(gathered.layout_of, -1)
        suits = layout and len(layout.before) == (name == FEATURES) and layout.dtype.kind in kinds
        if suits and (found := gathered.arrays(rows, member, pad, draft.allocate, int(self.sample_rate))):
            return found
        cause = f"is missing, or is not an array {shape} in C order like the other videos'"
        raise Undecodable(gathered.odd_one(rows, member, -1), cause, _REPACK, name)
