"""Few large arrays, where the cost is copying bytes."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from benchmarks import arrays
from benchmarks.batching import WORKERS, empty, in_order
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Workload

BATCH = 4
CHANNELS = 512
SHORTEST, LONGEST = 130, 4000


def samples(source: Source) -> Iterator[Sample]:
    rng = np.random.default_rng(0)
    for index in range(source.count):
        length = arrays.draw_length(rng, SHORTEST, LONGEST)
        yield f"{index:09d}", rng.random((CHANNELS, length), dtype=np.float32), index % 1000


def _collate(values: Sequence[Any], labels: Sequence[int], copy: str) -> Batch:
    """Write each byte of the batch once. torch copies on several threads, NumPy on one."""
    rows = [np.frombuffer(value, np.float32).reshape(CHANNELS, -1) for value in values]
    lengths = [row.shape[1] for row in rows]
    padded = empty((len(rows), CHANNELS, max(lengths)), torch.float32)
    targets, sources = (padded, map(torch.from_numpy, rows)) if copy == "torch" else (padded.numpy(), rows)
    for target, row, length in zip(targets, sources, lengths, strict=True):
        target[:, :length] = row
        target[:, length:] = 0
    return {"npy": padded, "npy_lengths": torch.tensor(lengths), "cls": torch.tensor(labels)}


def _shardline(library: ModuleType, folder: Path, source: Source) -> Job:
    return Job(library.shuffled(folder).batch(BATCH).decode().pad({"npy": library.sl.Pad(axis=-1)}).prefetch())


def _peer(library: ModuleType, folder: Path, source: Source, copy: str, **settings: Any) -> Job:
    return Job(library.load(folder, BATCH, partial(_collate, copy=copy), **settings))


_OPTIONS = {"workers": (0, WORKERS[0]), "copy": ("torch", "numpy")}

WORKLOAD = Workload(
    describe=lambda source: (
        f"float32 arrays of {CHANNELS} x ({SHORTEST} to {LONGEST:,}), padded on the last axis, batches of {BATCH}"
    ),
    count=448,
    target=2.5,
    member="npy",
    samples=samples,
    reference=lambda source: in_order(samples(source), BATCH, partial(_collate, copy="numpy")),
    summarise=arrays.summarise,
    contestants=(
        Contestant("shardline", _shardline),
        Contestant("files", _peer, {"read": ("map once", "map", "load"), **_OPTIONS}),
        Contestant("webdataset", _peer, _OPTIONS),
        Contestant("litdata", _peer, {**_OPTIONS, "backend": ("process", "thread")}),
        Contestant("mosaic", _peer, _OPTIONS),
        Contestant("datasets", _peer, {"values": ("views",), **_OPTIONS}),
    ),
)
