"""Crops like those of Market-1501, in batches of 16 people with 4 images each, with the standard augmentation."""

import io
import random
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.batching import WORKERS, empty, in_order
from benchmarks.checks import DisagreementError, Roughly, Tally
from benchmarks.images import MEAN, STD
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Summary, Workload

P, K = 16, 4
SIZE, PADDING = (256, 128), 10
EACH = 16
DISTINCT = 256
_MEAN, _STD = (255 * torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))


@cache
def _crop(seed: int) -> bytes:
    """Smooth noise, which has the size of a real crop: 2 to 3 KB."""
    noise, out = np.random.default_rng(seed).integers(70, 220, (24, 12, 3), np.uint8), io.BytesIO()
    Image.fromarray(noise).resize((64, 128), Image.Resampling.BICUBIC).save(out, "JPEG", quality=75)
    return out.getvalue()


def _people(source: Source) -> tuple[int, int]:
    """Return the people and the images of each, such that an epoch of whole batches holds every image once."""
    return (source.count // EACH // P * P, EACH) if source.count >= P * EACH else (P, K)


def samples(source: Source) -> Iterator[Sample]:
    people, each = _people(source)
    for index in range(people * each):
        yield f"{index // each:04d}_c{index % 6 + 1}s1_{index:06d}_00", _crop(index % DISTINCT), index // each


def write_loose(root: Path, source: Source) -> Path:
    (folder := root / "bounding_box_train").mkdir(parents=True)
    for key, data, _ in samples(source):
        (folder / f"{key}.jpg").write_bytes(data)
    return root


def summarise(batches: Iterable[Batch]) -> Summary:
    tally, sums = Tally(), torch.zeros(4)
    for batch in batches:
        images, groups = batch["images"], batch["targets"].view(P, K)
        if (groups != groups[:, :1]).any() or len(groups.unique()) != P:
            raise DisagreementError(f"a batch does not hold {P} people with {K} images each")
        tally.add({**batch, "cls": batch["targets"]}, "images", tuple(images.shape[1:]))
        erased, black = (images.abs() < 1e-4).all(1), (images < 1e-4 - _MEAN / _STD).all(1)
        sums += len(images) * torch.stack([part.float().mean() for part in (images, images**2, erased, black)])
    mean, square, *shares = (sums / len(tally.labels)).tolist()
    spread = len(tally.labels) ** -0.5
    pixels, shares = Roughly([mean, square], 0.002 + spread), Roughly(shares, 0.002 + spread / 2)
    return {**tally.summary(), "pixel moments": pixels, "erased and padded shares": shares}


class _Balanced:
    """Each pass shuffles every person's images into groups, and deals the groups of shuffled people into batches."""

    def __init__(self, labels: Sequence[int]) -> None:
        self.images = np.argsort(labels, kind="stable").reshape(len(set(labels)), -1)

    def __len__(self) -> int:
        return self.images.size

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng()
        groups = rng.permuted(self.images, axis=1).reshape(len(self.images), -1, K).swapaxes(0, 1)
        return iter(np.ravel([rng.permutation(turn) for turn in groups]).tolist())


def _by_the_rules(values: Sequence[bytes], labels: Sequence[int]) -> Batch:
    """The reference, which runs where there is no torchvision."""
    images = []
    for data in values:
        pixels = np.array(Image.open(io.BytesIO(data)).resize(SIZE[::-1], Image.Resampling.BICUBIC))
        padded = torch.nn.functional.pad(torch.from_numpy(pixels).permute(2, 0, 1), (PADDING,) * 4)
        top, left = (random.randint(0, 2 * PADDING) for _ in SIZE)
        images.append((padded[:, top : top + SIZE[0], left : left + SIZE[1]] - _MEAN) / _STD)
        for _ in range(10 * random.getrandbits(1)):
            area, ratio = random.uniform(0.02, 0.33) * SIZE[0] * SIZE[1], 0.3 * 11 ** random.random()
            tall, wide = round((area * ratio) ** 0.5), round((area / ratio) ** 0.5)
            if tall < SIZE[0] and wide < SIZE[1]:
                top, left = random.randint(0, SIZE[0] - tall), random.randint(0, SIZE[1] - wide)
                images[-1][:, top : top + tall, left : left + wide] = 0
                break
    return {"images": torch.stack(images), "targets": torch.tensor(labels)}


def _reference(source: Source) -> Iterator[Batch]:
    groups = sorted(enumerate(samples(source)), key=lambda pair: pair[0] % _people(source)[1] // K)
    return in_order((sample for _, sample in groups), P * K, _by_the_rules)


def _collate(values: Sequence[bytes], labels: Sequence[int], transform: Any, erase: Any) -> Batch:
    """Convert straight into the batch and go on in place, while each image is in the cache."""
    images = empty((len(values), 3, *SIZE), torch.float32)
    for image, data in zip(images, values, strict=True):
        erase(image.copy_(transform(Image.open(io.BytesIO(data)))).sub_(_MEAN).div_(_STD))
    return {"images": images, "targets": torch.tensor(labels)}


class _Job(Job):
    def epoch(self) -> Iterator[int]:
        return (len(batch["targets"]) for batch in self.loader)


def _torchvision(library: ModuleType, folder: Path, source: Source, workers: int, resize: str) -> Job:
    from torchvision.transforms import v2

    scale = [v2.Resize(SIZE, v2.InterpolationMode.BICUBIC), v2.PILToTensor()]
    steps = [*(scale if resize == "pillow" else scale[::-1]), v2.RandomCrop(SIZE, PADDING), v2.RandomHorizontalFlip()]
    collate = partial(_collate, transform=v2.Compose(steps), erase=v2.RandomErasing(inplace=True))
    return _Job(library.load(folder, P * K, collate, workers, _Balanced))


def _store(library: ModuleType, folder: Path, source: Source) -> None:
    with TemporaryDirectory(dir=folder.parent) as scratch:
        library.sl.pack_reid(write_loose(Path(scratch), source), folder)


def _shardline(library: ModuleType, folder: Path, source: Source) -> Job:
    layout = library.sl.collators.ReId(SIZE, mean=MEAN, std=STD)
    return _Job(library.shuffled(folder).balanced("person", P, K).collate(layout).prefetch())


WORKLOAD = Workload(
    describe=lambda source: (
        f"synthetic JPEGs of 128 x 64, {P} x {K}: bicubic resize to {SIZE[0]} x {SIZE[1]}, pad and crop, flip, erase, "
        "normalise; the baseline is Pillow and torchvision on loose files"
    ),
    count=4096,
    target=3,
    member="jpg",
    samples=samples,
    reference=_reference,
    summarise=summarise,
    contestants=(
        Contestant("shardline", _shardline, store=_store),
        Contestant("files", _torchvision, {"workers": WORKERS, "resize": ("pillow", "torch")}, "loose", target=3),
    ),
)
