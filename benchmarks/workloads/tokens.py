"""Many small arrays, where the cost is the work done for each sample."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from benchmarks import arrays
from benchmarks.batching import WORKERS, empty, in_order
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Workload

BATCH = 256
SHORTEST, LONGEST = 4, 1024


def samples(source: Source) -> Iterator[Sample]:
    rng = np.random.default_rng(0)
    for index in range(source.count):
        length = arrays.draw_length(rng, SHORTEST, LONGEST)
        yield f"{index:09d}", rng.integers(1, 50_000, length, dtype=np.int32), index % 1000


def collate(values: Sequence[bytes], labels: Sequence[int]) -> Batch:
    """Copy through a memoryview, which costs less for each row than making an array of it."""
    sizes = list(map(len, values))
    stride = max(sizes)
    padded = empty((len(values), stride // 4), torch.int32)
    array = padded.numpy()
    array.fill(0)
    target = array.data.cast("B")
    for start, size, value in zip(range(0, len(target), stride), sizes, values, strict=True):
        target[start : start + size] = value
    return {
        "npy": padded,
        "npy_lengths": torch.from_numpy(np.array(sizes) // 4),
        "cls": torch.from_numpy(np.array(labels)),
    }


def shardline(library: ModuleType, folder: Path, source: Source) -> Job:
    return Job(library.shuffled(folder).batch(BATCH).decode().pad().prefetch())


def peer(library: ModuleType, folder: Path, source: Source, **settings: Any) -> Job:
    return Job(library.load(folder, BATCH, collate, **settings))


WORKLOAD = Workload(
    describe=lambda source: f"int32 arrays of {SHORTEST} to {LONGEST:,} with a label, padded, batches of {BATCH}",
    count=100_000,
    target=10,
    member="npy",
    samples=samples,
    reference=lambda source: in_order(samples(source), BATCH, collate),
    summarise=arrays.summarise,
    contestants=(
        Contestant("shardline", shardline),
        Contestant("webdataset", peer, {"workers": WORKERS}),
        Contestant("litdata", peer, {"workers": WORKERS, "batch_decode": ("auto", "all")}),
        Contestant("mosaic", peer, {"workers": WORKERS, "dataset": ("local", "streaming")}),
        Contestant("datasets", peer, {"workers": WORKERS[::-1], "gather": ("take", "index")}),
    ),
)
