"""JPEG photos with boxes, from a COCO folder to padded batches."""

import io
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image

from benchmarks import annotated, images
from benchmarks.annotated import SIDE
from benchmarks.batching import CORES, WORKERS
from benchmarks.checks import Roughly, Tally
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Summary, Workload
from benchmarks.workloads import photos

BATCH = 32


def describe(source: Source) -> str:
    origin = photos.origin(source)
    return f"{origin} with made-up boxes: resize to {SIDE} x {SIDE}, flip, normalise, pad boxes, batches of {BATCH}"


def samples(source: Source) -> Iterator[Sample]:
    """Leaves out photos with an EXIF rotation, which not every contestant applies."""
    for sample in photos.samples(source):
        if Image.open(io.BytesIO(sample[1])).getexif().get(ExifTags.Base.Orientation, 1) == 1:
            yield sample


def reference(source: Source) -> Iterator[Batch]:
    numbered = enumerate(samples(source))
    while group := list(itertools.islice(numbered, BATCH)):
        pixels, boxes, labels = [], torch.zeros(len(group), 14, 4), torch.zeros(len(group), 14, 1, dtype=torch.int64)
        for row, (number, (_, data, _)) in enumerate(group):
            image = Image.open(io.BytesIO(data)).convert("RGB")
            pixels.append(np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)).transpose(2, 0, 1))
            for at, (label, (x, y, w, h)) in enumerate(annotated.boxes_of(number, *image.size)):
                left = image.width - x - w if number % 2 else x
                boxes[row, at] = torch.tensor([left, y, left + w, y + h]) * SIDE / torch.tensor(image.size * 2)
                labels[row, at] = label
        scaled = images.normalise({"jpg": torch.from_numpy(np.stack(pixels))})["jpg"]
        yield {"images": scaled, "boxes": boxes, "labels": labels, "counts": (labels > 0).sum((1, 2))}


def summarise(batches: Iterable[Batch]) -> Summary:
    tally, means, found, flips = Tally(), [], [], []
    for batch in batches:
        pixels, boxes, labels = batch["images"], batch["boxes"], batch["labels"]
        marks = 10_000 * batch["counts"] + labels.sum((1, 2))
        tally.add({"images": pixels, "cls": marks}, "images", (*pixels.shape[1:], boxes.shape[2], labels.shape[2]))
        means.append(pixels.mean((2, 3)))
        left, top, right, bottom = boxes[labels[..., 0] > 0].double().T
        # What a flip leaves as it is.
        found.append(torch.stack([top, bottom, right - left, (left + right - SIDE).abs()], 1))
        flips += (boxes[batch["counts"] > 0, :1, 0::2].sum(2) > SIDE).flatten().tolist()
    return {
        **tally.summary(),
        "pixel means": Roughly(torch.cat(means).mean(0).tolist(), 0.01),
        "box means": Roughly(torch.cat(found).mean(0).tolist(), 0.01),
        "share flipped": Roughly([float(np.mean(flips))], 2.5 / len(flips) ** 0.5),
    }


class _Job(Job):
    def epoch(self) -> Iterator[int]:
        return (len(batch["counts"]) for batch in self.loader)


def _loose(library: ModuleType, folder: Path, source: Source) -> None:
    annotated.write_coco(folder, samples(source))


def _packed(library: ModuleType, folder: Path, source: Source) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as loose:
        _loose(library, Path(loose), source)
        library.sl.pack_coco(loose, folder)


def _shardline(library: ModuleType, folder: Path, source: Source) -> Job:
    image = library.sl.Image(SIDE, flip=True, mean=images.MEAN, std=images.STD)
    return _Job(library.shuffled(folder).batch(BATCH).collate(library.sl.collators.Detection(image)).prefetch())


def _peer(library: ModuleType, folder: Path, source: Source, **settings: Any) -> Job:
    return _Job(library.Loader(folder, BATCH, **settings))


_OPTIONS = {"workers": WORKERS[:2], "decoder": ("torchvision", "pillow"), "normalise": ("worker", "caller")}

WORKLOAD = Workload(
    describe=describe,
    count=1024,
    target=1,
    member="jpg",
    samples=samples,
    reference=reference,
    summarise=summarise,
    contestants=(
        Contestant("shardline", _shardline, store=_packed),
        Contestant("torchvision", _peer, _OPTIONS, module="torchvision_coco", store=_loose, target=2),
        Contestant("dali", _peer, {"threads": (CORES, CORES * 3 // 2, CORES * 2)}, module="dali_coco", store=_loose),
    ),
)
