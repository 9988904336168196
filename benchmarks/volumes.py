"""Shapes at the resolution of OctNet's ModelNet example, for the workloads `octrees` and `voxels`."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from benchmarks.workload import Job, Source

SIDE = 64
BATCH = 32
DISTINCT = 64


@cache
def shell(seed: int) -> np.ndarray:
    """The surface of a random ellipsoid, which occupies about as many voxels as a piece of furniture does."""
    axes = np.random.default_rng(seed).uniform(0.35, 0.45, (3, 1, 1, 1)) * SIDE
    radius = np.sqrt((((np.indices((SIDE,) * 3) + 0.5 - SIDE / 2) / axes) ** 2).sum(0))
    return (np.abs(radius - 1) * axes.mean() < 0.75).astype(np.float32)[None]


def labelled(source: Source) -> Iterator[tuple[str, int]]:
    """Yield each sample's key, and its label, which is also the seed of its shape."""
    return ((f"{index:09d}", index % DISTINCT) for index in range(source.count))


class Labelled(Job):
    def epoch(self) -> Iterator[int]:
        return (len(batch["labels"]) for batch in self.loader)
