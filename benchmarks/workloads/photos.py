"""JPEG photos to float32 training crops."""

import io
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks import images
from benchmarks.batching import CORES, WORKERS, in_order
from benchmarks.checks import Roughly, Tally
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Summary, Workload

BATCH = 64
SYNTHETIC = 128


def _files(source: Source) -> list[Path]:
    paths = source.photos.rglob("*") if source.photos else []
    return sorted(path for path in paths if path.suffix.lower() in (".jpg", ".jpeg"))


def _synthesise(seed: int) -> bytes:
    """Noise at several scales, which has about the size and the decoding cost of an ImageNet photo."""
    rng = np.random.default_rng(seed)
    size = (500, 375) if seed % 4 else (375, 500)
    pixels = np.full((size[1], size[0], 3), 115.0)
    for cells, strength in ((4, 40), (16, 20), (64, 14), (256, 12)):
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
        pixels += (np.asarray(noise.resize(size, Image.Resampling.BICUBIC)) - 127.5) * (strength / 64)
    out = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(out, "JPEG", quality=88, subsampling="4:4:4")
    return out.getvalue()


def describe(source: Source) -> str:
    files = _files(source)
    origin = f"{min(len(files), source.count):,} photos" if files else "SYNTHETIC images, as no photos were found"
    return f"JPEGs (from {origin}): random crop to {images.SIDE}, flip, normalise, float32 CHW, batches of {BATCH}"


def samples(source: Source) -> Iterator[Sample]:
    files = _files(source)
    made = [] if files else [_synthesise(seed) for seed in range(min(SYNTHETIC, source.count))]
    for index in range(source.count):
        label = index % len(files or made)
        yield f"{index:09d}", files[label].read_bytes() if files else made[label], label


def summarise(batches: Iterable[Batch]) -> Summary:
    tally, sums = Tally(), torch.zeros(2, 3)
    for batch in batches:
        tally.add(batch, "jpg", tuple(batch["jpg"].shape[1:]))
        for image in batch["jpg"]:
            sums += torch.stack([image.mean((1, 2)), image.square().mean((1, 2))])
    count = len(tally.labels)
    mean, square = sums / count
    # The first term allows for different resampling, the second for different crops.
    tolerance = 0.01 + 2 / count**0.5
    return {
        **tally.summary(),
        "pixel means": Roughly(mean.tolist(), tolerance),
        "pixel deviations": Roughly((square - mean**2).sqrt().tolist(), tolerance),
    }


def _collate(values: Sequence[bytes], labels: Sequence[int], decoder: str) -> Batch:
    return images.normalise(images.crop(values, labels, decoder))


class _NormalisedByCaller:
    """Workers send uint8, a quarter of the bytes."""

    def __init__(self, loader: Iterable[Batch]) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[Batch]:
        return map(images.normalise, self.loader)


def _shardline(library: ModuleType, folder: Path, source: Source) -> Job:
    image = library.sl.Image(images.SIDE, crop="random", flip=True, mean=images.MEAN, std=images.STD)
    return Job(library.shuffled(folder).batch(BATCH).decode({"jpg": image, "cls": int}).prefetch())


def _dali(library: ModuleType, folder: Path, source: Source, **settings: Any) -> Job:
    return Job(library.Photos(folder, BATCH, **settings))


def _peer(library: ModuleType, folder: Path, source: Source, decoder: str, normalise: str, **settings: Any) -> Job:
    # Imported before the workers are forked, or each would spend seconds on it.
    import_module("torchvision")
    if normalise == "worker":
        return Job(library.load(folder, BATCH, partial(_collate, decoder=decoder), **settings))
    return Job(_NormalisedByCaller(library.load(folder, BATCH, partial(images.crop, decoder=decoder), **settings)))


_OPTIONS = {"workers": WORKERS[:2], "decoder": tuple(images.DECODERS), "normalise": ("worker", "caller")}

WORKLOAD = Workload(
    describe=describe,
    count=2048,
    target=1.15,
    member="jpg",
    samples=samples,
    reference=lambda source: in_order(samples(source), BATCH, partial(_collate, decoder="pillow")),
    summarise=summarise,
    contestants=(
        Contestant("shardline", _shardline),
        Contestant("dali", _dali, {"threads": (CORES, CORES * 3 // 2, CORES * 2), "decoder": ("fused", "whole")}),
        Contestant("webdataset", _peer, _OPTIONS),
        Contestant("litdata", _peer, {**_OPTIONS, "backend": ("process", "thread")}),
        Contestant("mosaic", _peer, _OPTIONS),
        Contestant("datasets", _peer, _OPTIONS),
    ),
)
