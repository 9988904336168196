"""Dense volumes, stacked."""

from collections.abc import Iterable, Iterator, Sequence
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

SHAPE = (1, SIDE, SIDE, SIDE)


def samples(source: Source) -> Iterator[Sample]:
    return ((key, shell(label), label) for key, label in labelled(source))


def summarise(batches: Iterable[Batch]) -> Summary:
    tally, digest = Tally(), 0
    for batch in batches:
        tally.add({**batch, "cls": batch["labels"]}, "voxels", tuple(batch["voxels"].shape[1:]))
        digest += sum(map(xxh3_64_intdigest, batch["voxels"].numpy(), batch["labels"].tolist()))
    return {**tally.summary(), "digest": digest}


def _collate(values: Sequence[Any], labels: Sequence[int]) -> Batch:
    voxels = empty((len(values), *SHAPE), torch.float32)
    np.stack([np.frombuffer(value, np.float32).reshape(SHAPE) for value in values], out=voxels.numpy())
    return {"voxels": voxels, "labels": torch.tensor(labels)}


def _shardline(library: ModuleType, folder: Path, source: Source) -> Job:
    return Labelled(library.shuffled(folder).batch(BATCH).collate(library.sl.collators.Voxels()).prefetch())


def _files(library: ModuleType, folder: Path, source: Source, **settings: Any) -> Job:
    return Labelled(library.load(folder, BATCH, _collate, **settings))


WORKLOAD = Workload(
    describe=lambda source: f"float32 volumes of {SIDE}^3, batches of {BATCH}",
    count=1024,
    target=2,
    member="npy",
    samples=samples,
    reference=lambda source: in_order(samples(source), BATCH, _collate),
    summarise=summarise,
    contestants=(
        Contestant("shardline", _shardline),
        Contestant("files", _files, {"read": ("map once", "map", "load"), "workers": (0, WORKERS[0])}, target=2),
    ),
)
