"""What the image workloads share: their contestants, and the check of their output."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from benchmarks import images
from benchmarks.batching import CORES, WORKERS, in_order
from benchmarks.checks import Roughly, Tally
from benchmarks.images import Recipe
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Summary, Workload

_PORTRAITS = 16


def workload(
    recipe: Recipe,
    origin: Callable[[Source], str],
    samples: Callable[[Source], Iterable[Sample]],
    count: int,
    target: float,
    decoders: Iterable[str] = images.EXACT,
) -> Workload:
    """`origin` describes the `samples`, whose label must tell which picture each one is."""
    peer = partial(_peer, recipe)
    options = {"workers": WORKERS[:2], "decoder": tuple(decoders), "normalise": ("worker", "caller")}
    dali = {
        "threads": (CORES, CORES * 3 // 2, CORES * 2),
        "decoder": ("fused", "whole") if recipe.crop else ("whole",),
        "read": ("map", "load"),
    }
    return Workload(
        describe=lambda source: f"{origin(source)}: {recipe}",
        count=count,
        target=target,
        member="jpg",
        samples=samples,
        reference=lambda source: in_order(samples(source), recipe.batch, partial(_collate, recipe, "pillow")),
        summarise=partial(_summarise, recipe),
        contestants=(
            Contestant("shardline", partial(_shardline, recipe)),
            Contestant("dali", partial(_dali, recipe), dali),
            Contestant("webdataset", peer, options),
            Contestant("litdata", peer, {**options, "backend": ("process", "thread")}),
            Contestant("mosaic", peer, options),
            Contestant("datasets", peer, options),
        ),
    )


def _summarise(recipe: Recipe, batches: Iterable[Batch]) -> Summary:
    tally, sums, portraits = Tally(), torch.zeros(2, 3, dtype=torch.float64), torch.zeros(_PORTRAITS, 3, 3, 3)
    for batch in batches:
        pixels, labels = batch["jpg"], batch["cls"]
        tally.add(batch, "jpg", tuple(pixels.shape[1:]))
        sums += torch.stack([pixels.mean((2, 3)).sum(0), pixels.square().mean((2, 3)).sum(0)])
        shown = labels < _PORTRAITS
        coarse = torch.nn.functional.adaptive_avg_pool2d(pixels[shown], 3)
        portraits[labels[shown]] = (coarse + coarse.flip(3)) / 2 if recipe.flip else coarse
    count, random = len(tally.labels), recipe.crop == "random"
    mean, square = sums / count
    # The first term allows for different resampling, the second for different crops.
    tolerance = 0.01 + random * 2 / count**0.5
    return {
        **tally.summary(),
        "pixel means": Roughly(mean.tolist(), tolerance),
        "pixel deviations": Roughly((square - mean**2).sqrt().tolist(), tolerance),
        # Where chance decides no more than the flip, each picture must show in its place under its own label.
        "coarse pictures": None if random else Roughly(portraits.flatten().tolist(), 0.05),
    }


def _collate(recipe: Recipe, decoder: str, values: Sequence[bytes], labels: Sequence[int]) -> Batch:
    return images.normalise(images.crop(values, labels, recipe, decoder))


class _NormalisedByCaller:
    """Workers send uint8, a quarter of the bytes."""

    def __init__(self, loader: Iterable[Batch]) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def __iter__(self) -> Iterator[Batch]:
        return map(images.normalise, self.loader)


def _shardline(recipe: Recipe, library: ModuleType, folder: Path, source: Source) -> Job:
    image = library.sl.Image(
        recipe.size, recipe.crop, resize=recipe.resize, flip=recipe.flip, mean=images.MEAN, std=images.STD
    )
    return Job(library.shuffled(folder).batch(recipe.batch).decode({"jpg": image, "cls": int}).prefetch())


def _dali(recipe: Recipe, library: ModuleType, folder: Path, source: Source, **settings: Any) -> Job:
    return Job(library.Photos(folder, recipe, **settings))


def _peer(
    recipe: Recipe, library: ModuleType, folder: Path, source: Source, decoder: str, normalise: str, **settings: Any
) -> Job:
    # Imported before the workers are forked, or each would spend seconds on it.
    import_module("torchvision")
    if normalise == "worker":
        return Job(library.load(folder, recipe.batch, partial(_collate, recipe, decoder), **settings))
    collate = partial(images.crop, recipe=recipe, decoder=decoder)
    return Job(_NormalisedByCaller(library.load(folder, recipe.batch, collate, **settings)))
