"""OctNet's files, joined into one grid-octree for each batch."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_64_intdigest

from benchmarks.batching import WORKERS, empty, in_order
from benchmarks.checks import Tally
from benchmarks.volumes import BATCH, SIDE, Labelled, labelled, shell
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Summary, Workload

GRID = (SIDE // 8,) * 3
BLOCKS = (SIDE // 8) ** 3
_MAGIC, _HEADER = 31193, 7


@cache
def _file(seed: int) -> bytes:
    """Split by occupancy, in NumPy since the baseline's environment has no shardline."""
    # The axes become block, then the halves of each level from the largest, which is the order of the nodes.
    halves = shell(seed).reshape([SIDE // 8, 2, 2, 2] * 3).transpose(np.arange(12).reshape(3, 4).T.ravel())
    voxels = halves.reshape(BLOCKS, 512)
    split = np.hstack([voxels.reshape(BLOCKS, cells, -1).any(2) for cells in (1, 8, 64)])
    exists = np.hstack([np.ones((BLOCKS, 1), bool), split.repeat(8, axis=1)])
    leaves = exists & ~np.pad(split, ((0, 0), (0, 512)))
    trees = np.packbits(np.pad(split, ((0, 0), (0, 128 - 73))), axis=1, bitorder="little")
    data, counts = np.pad(voxels, ((0, 0), (73, 0)))[leaves], leaves.sum(1)
    header, prefixes = np.int32([_MAGIC, 1, *GRID, 1, len(data)]), np.int32(counts.cumsum() - counts)
    return b"".join(part.tobytes() for part in (header, trees, data, prefixes))


def samples(source: Source) -> Iterator[Sample]:
    return ((key, _file(label), label) for key, label in labelled(source))


def summarise(batches: Iterable[Batch]) -> Summary:
    tally, digest = Tally(), 0
    for batch in batches:
        trees, prefixes = (batch[name].view(len(batch["labels"]), -1) for name in ("trees", "prefix_leafs"))
        tally.add({"trees": trees, "cls": batch["labels"]}, "trees", tuple(batch["grid"][1:].tolist()))
        parts = trees, batch["data"].tensor_split(prefixes[1:, 0].tolist()), prefixes - prefixes[:, :1]
        for label, *own in zip(batch["labels"].tolist(), *parts, strict=True):
            digest += xxh3_64_intdigest(b"".join(part.numpy().tobytes() for part in own), label)
    return {**tally.summary(), "digest": digest}


def _collate(values: Sequence[Any], labels: Sequence[int]) -> Batch:
    files = [np.frombuffer(value, np.int32) for value in values]
    leaves, start = np.array([file[_HEADER - 1] for file in files]), _HEADER + 4 * BLOCKS
    trees, prefixes = empty((len(files) * BLOCKS, 4), torch.int32), empty((len(files) * BLOCKS,), torch.int32)
    data = empty((int(leaves.sum()), 1), torch.float32)
    np.concatenate([file[_HEADER:start] for file in files], out=trees.numpy().reshape(-1))
    np.concatenate([file[start:-BLOCKS] for file in files], out=data.numpy().reshape(-1).view(np.int32))
    rows = np.stack([file[-BLOCKS:] for file in files], out=prefixes.numpy().reshape(-1, BLOCKS))
    rows += np.int32(leaves.cumsum() - leaves)[:, None]
    grid = torch.tensor([len(files), *GRID], dtype=torch.int32)
    return {"grid": grid, "trees": trees, "data": data, "prefix_leafs": prefixes, "labels": torch.tensor(labels)}


def _shardline(library: ModuleType, folder: Path, source: Source) -> Job:
    return Labelled(library.shuffled(folder).batch(BATCH).collate(library.sl.collators.Octrees()).prefetch())


def _files(library: ModuleType, folder: Path, source: Source, workers: int) -> Job:
    return Labelled(library.load(folder, BATCH, _collate, workers))


WORKLOAD = Workload(
    describe=lambda source: f"octrees of {SIDE}^3 with about {len(_file(0)) // 4000}k leaves, batches of {BATCH}",
    count=4096,
    target=2,
    member="oc",
    samples=samples,
    reference=lambda source: in_order(samples(source), BATCH, _collate),
    summarise=summarise,
    contestants=(
        Contestant("shardline", _shardline),
        Contestant("files", _files, {"workers": (0, WORKERS[0])}, module="loose", target=2),
    ),
)
