"""Action segmentation: frame features, frame labels and a mask.

Peers store a video as one array whose last row holds its labels, so that they need neither a second read nor parsing.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from benchmarks import arrays, sequences
from benchmarks.batching import WORKERS, empty, in_order
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Workload

BATCH = 4
CHANNELS, CLASSES = 2048, 48
SHORTEST, LONGEST = 130, 4000

_epochs = partial(sequences.Epochs, size=lambda batch: len(batch["targets"]))


def samples(source: Source) -> Iterator[Sample]:
    rng = np.random.default_rng(0)
    for index in range(source.count):
        video = rng.random((CHANNELS + 1, arrays.draw_length(rng, SHORTEST, LONGEST)), dtype=np.float32)
        video[-1] = np.sort(rng.choice(rng.integers(CLASSES, size=7), video.shape[1]))
        yield f"{index:09d}", video, 0


def write_loose(root: Path, source: Source) -> Path:
    for folder in ("features", "groundTruth"):
        (root / folder).mkdir(parents=True)
    (root / "mapping.txt").write_text("".join(f"{id} action_{id}\n" for id in range(CLASSES)))
    for key, video, _ in samples(source):
        np.save(root / "features" / f"{key}.npy", video[:-1])
        (root / "groundTruth" / f"{key}.txt").write_text("".join(f"action_{id:.0f}\n" for id in video[-1]))
    return root


def _collate(values: Sequence[Any], labels: object = None, copy: str = "numpy") -> Batch:
    """Write each byte of the batch once. torch copies on several threads, NumPy on one."""
    videos = [np.frombuffer(value, np.float32).reshape(CHANNELS + 1, -1) for value in values]
    count, longest = len(videos), max(video.shape[1] for video in videos)
    batch = {
        "features": empty((count, CHANNELS, longest), torch.float32),
        "targets": empty((count, longest), torch.int64),
        "mask": empty((count, CLASSES, longest), torch.float32),
    }
    tensors = batch.values() if copy == "torch" else [tensor.numpy() for tensor in batch.values()]
    for video, *rows in zip(map(torch.from_numpy, videos) if copy == "torch" else videos, *tensors, strict=True):
        for row, real, padding in zip(rows, (video[:-1], video[-1], 1), (0, -100, 0), strict=True):
            row[..., : video.shape[1]] = real
            row[..., video.shape[1] :] = padding
    return batch


def _unpad(batch: Batch) -> list[np.ndarray]:
    pairs = zip(batch["features"].numpy(), batch["targets"].numpy(), strict=True)
    return [np.vstack([video, labels], dtype=np.float32)[:, : (labels != -100).sum()] for video, labels in pairs]


def _shardline(library: ModuleType, folder: Path, source: Source) -> Job:
    return _epochs(library.shuffled(folder).batch(BATCH).collate(library.sl.collators.Segmentation()).prefetch())


def _baseline(library: ModuleType, folder: Path, source: Source) -> Job:
    """The design of MS-TCN's loader: each batch loads its loose files and parses their labels, in the loop itself."""
    ids = {label: int(id) for id, label in map(str.split, (folder / "mapping.txt").read_text().splitlines())}

    def make(names: list[str]) -> Batch:
        videos = [np.load(folder / "features" / f"{name}.npy") for name in names]
        lines = [(folder / "groundTruth" / f"{name}.txt").read_text().splitlines() for name in names]
        longest = max(map(len, lines))
        features, mask = (torch.zeros(len(names), rows, longest) for rows in (CHANNELS, CLASSES))
        targets = torch.full((len(names), longest), -100)
        for at, (video, labels) in enumerate(zip(videos, lines, strict=True)):
            features[at, :, : len(labels)] = torch.from_numpy(video)
            targets[at, : len(labels)] = torch.tensor([ids[label] for label in labels])
            mask[at, :, : len(labels)] = 1
        return {"features": features, "targets": targets, "mask": mask}

    return _epochs(sequences.ListLoader([path.stem for path in (folder / "features").iterdir()], BATCH, make))


def _peer(library: ModuleType, folder: Path, source: Source, copy: str, **settings: Any) -> Job:
    return _epochs(library.load(folder, BATCH, partial(_collate, copy=copy), **settings))


def _pack(library: ModuleType, folder: Path, source: Source) -> None:
    sequences.pack(write_loose, library.sl.pack_segmentation, folder, source)


_OPTIONS = {"workers": (0, WORKERS[0]), "copy": ("torch", "numpy")}

WORKLOAD = Workload(
    describe=lambda source: (
        f"videos of {CHANNELS:,} x ({SHORTEST} to {LONGEST:,}) float32 with frame labels and a mask, batches of {BATCH}"
    ),
    count=96,
    target=2,
    member="npy",
    samples=samples,
    reference=lambda source: in_order(samples(source), BATCH, _collate),
    summarise=partial(sequences.summarise, unpad=_unpad, collate=_collate),
    contestants=(
        Contestant("shardline", _shardline, store=_pack),
        Contestant("baseline", _baseline, module="files", store=lambda _, *where: write_loose(*where), target=3),
        Contestant("files", _peer, {"read": ("map once", "map", "load"), **_OPTIONS}),
        Contestant("webdataset", _peer, _OPTIONS),
        Contestant("litdata", _peer, {**_OPTIONS, "backend": ("process", "thread")}),
        Contestant("mosaic", _peer, _OPTIONS),
        Contestant("datasets", _peer, {"values": ("views",), **_OPTIONS}),
    ),
)
