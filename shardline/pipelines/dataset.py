"""`Dataset`: which samples, in what order."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardline.errors import EndlessError, PositionError, UsageError, whole_number
from shardline.pipelines.batches import Batches
from shardline.pipelines.columns import Columns, filtered
from shardline.pipelines.opening import find_shards, merge_metadata, settled
from shardline.pipelines.plans.balanced import Balanced
from shardline.pipelines.plans.epoch import Block
from shardline.pipelines.plans.packed import Pack
from shardline.pipelines.plans.population import Draw, Population
from shardline.pipelines.plans.samples import Bucket, Fixed
from shardline.pipelines.plans.selection import Selection
from shardline.pipelines.plans.stream import UNCOUNTED, plan_of
from shardline.pipelines.plans.units import Spans
from shardline.pipelines.samples import RAW, Samples, raw
from shardline.pipelines.tasks import Tasks
from shardline.shards.catalog import Catalog, Wanted
from shardline.storage.cache import Cache
from shardline.storage.sources import Location, Source

_READ_AT_ONCE = 4 << 20
_EVERYTHING = Wanted(members=None)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Samples in tar shards. Every verb returns a new dataset, and none reads a sample."""

    _population: Population
    metadata: Mapping[str, Any]

    @functools.cached_property
    def columns(self) -> Columns:
        """The index's columns by name, as arrays in stored order."""
        return Columns(self._counted.selection)

    def __len__(self) -> int:
        if self._population.endless:
            raise EndlessError("a repeated dataset has no length", "Give its epochs one with take(n).")
        if not self._population.selection.catalog.counted and not self._population.draws:
            raise EndlessError(*UNCOUNTED)
        return len(self._population)

    def __getitem__(self, position: int) -> dict[str, Any]:
        """Return the raw sample at `position` of the stored order, which is what `__index__` counts."""
        count = len(self._counted.selection)
        if not -count <= whole_number("the position", position, None) < count:
            raise PositionError(f"there is no sample {position} among {count}", "Count from 0.")
        block = Block(Spans(np.array([int(position) % count])), [0, 1], [0, 1], np.ones(1, bool), np.zeros(1, np.int64))
        return next(raw(Tasks(self._counted.selection, _EVERYTHING)(block)[0].rows))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield raw samples, as webdataset does, in the order of the first epoch on one rank."""
        population, epoch = self._population, 0
        tasks, window = Tasks(population.selection, _EVERYTHING), population.default_window()
        size = min(max(window.size // 16, 1), 256) if window.size else 256
        # Whole batches would overshoot `take(n)` on a stream.
        size = (
            math.gcd(size, len(population)) if population.draws and not population.selection.catalog.counted else size
        )
        while len(population) and (population.endless or not epoch):
            plan = plan_of(population, Fixed(size), epoch, window, (), 1)
            with contextlib.closing(tasks.ready(plan.blocks(0, range(plan.steps)), window)) as ready:
                for task in ready:
                    step = max(len(task.rows) * _READ_AT_ONCE // max(task.stored, 1), 1)
                    for first in range(0, len(task.rows), step):
                        yield from raw(task.rows[first : first + step])
            epoch += 1

    def __call__(self) -> Iterator[dict[str, Any]]:
        """Begin a pass of a `webdataset.DataPipeline`, which calls its first stage."""
        if not self._population.endless and (self._population.seed is not None or self._population.draws):
            cause = "a dataset counts no epochs, so every pass of this pipeline would have the same order"
            raise UsageError(cause, "Give the pipeline dataset.samples().")
        return iter(self.samples())

    def __repr__(self) -> str:
        population = self._population
        return f"Dataset({population} in {len(population.selection.counts):,} shards, seed={population.seed})"

    def where(self, keep: Callable[[Columns], Any]) -> "Dataset":
        """Keep the samples for which `keep`, given the index's columns as arrays, gives True."""
        self._refuse_draws("where()")
        return self._with(selection=filtered(self._counted.selection, keep))

    def shuffle(self, seed: int = 0, *, window: int | None = None) -> "Dataset":
        """Give each epoch an order of its own. `window` is how many samples a rank shuffles together."""
        return self._with(seed=whole_number("seed", seed, None), window=_optional("window", window))

    def repeat(self) -> "Dataset":
        """Run epoch after epoch in one endless loop."""
        return self._with(endless=True)

    def take(self, count: int) -> "Dataset":
        """Keep `count` samples: the first, or after `shuffle` a random choice that is the same in every epoch.

        After `repeat` or `mix`, make epochs of `count` samples, each going on where the last one stopped.
        """
        population, count = self._population, whole_number("count", count, 0)
        if not population.selection.catalog.counted and not (count and (population.endless or population.draws)):
            population = replace(population, selection=settled(population.selection, count, population.seed), draws=())
        everything = Draw(0, len(population.selection.counts), count)
        if count and len(population) and (population.endless or population.draws):
            count = count if population.endless else min(count, len(population))
            draws = population.draws or (everything,)
            return self._with(draws=_apportion(draws, [draw.size for draw in draws], count), endless=False)
        if count >= len(population):
            return self._with(selection=population.selection, endless=False)
        kept = dict(population.drawn(everything, 0))
        parts = ((number, kept.get(number, slice(0))) for number in range(everything.stop))
        selection = population.selection.narrowed((number, part) for number, part in parts if part is not None)
        return self._with(selection=selection, draws=(), endless=False)

    def batch(self, size: int, drop_last: bool = False) -> Batches:
        """Make batches of `size` on each rank. The last ones shrink, or with `drop_last` are left out."""
        return Batches(self._population, self.metadata, Fixed(whole_number("size", size), bool(drop_last)))

    def samples(
        self, size: int = 64, drop_last: bool = False, *, rank: int | None = None, world_size: int | None = None
    ) -> Samples:
        """Give raw samples to webdataset stages or a `DataLoader`, dealt to ranks and workers as `batch` deals them."""
        batches = replace(self.batch(size, drop_last), _recipe=RAW)
        return Samples(batches.prefetch(workers=0, to="numpy", rank=rank, world_size=world_size))

    def bucket(self, by: str, size: int | None = None, budget: int | None = None, exact: bool = False) -> Batches:
        """Batch samples of similar length, read from the column `by`.

        A batch has at most `size` samples, and its samples times its longest length are at most `budget`. With
        `exact`, all its lengths are equal.
        """
        if size is None and budget is None:
            raise UsageError("bucket() has no limit for a batch", "Give size=, budget= or both.")
        bucket = Bucket(_name("by", by), _optional("size", size), _optional("budget", budget), bool(exact))
        return Batches(self._counted, self.metadata, bucket)

    def balanced(self, by: str, p: int, k: int, *, camera: str | None = None) -> Batches:
        """Make batches of `p` different values of the column `by`, with `k` adjacent samples of each.

        With a `camera` column, each value comes once an epoch, with samples from other cameras than its first's.
        """
        self._refuse_draws("balanced()")
        camera = None if camera is None else _name("camera", camera)
        balanced = Balanced(_name("by", by), whole_number("p", p), whole_number("k", k), camera)
        return Batches(self._counted, self.metadata, balanced)

    def pack(self, member: str, length: int, size: int = 1, drop_last: bool = False) -> Batches:
        """Join the arrays of `member` end to end, and cut them into rows of `length`, `size` rows to a batch."""
        sizes = whole_number("length", length), whole_number("size", size)
        return Batches(self._counted, self.metadata, Pack(_name("member", member).lower(), *sizes, bool(drop_last)))

    @functools.cached_property
    def _counted(self) -> Population:
        """The population, for what needs every shard's count. Where they are unknown, all shards are scanned."""
        population = self._population
        catalog = population.selection.catalog
        return population if catalog.counted else replace(population, selection=settled(population.selection))

    def _with(self, **changes: Any) -> "Dataset":
        return Dataset(replace(self._population, **changes), self.metadata)

    def _refuse_draws(self, verb: str) -> None:
        if self._population.draws:
            raise UsageError(f"{verb} cannot follow mix() or repeat().take()", "Apply it before them.")


def open(
    source: Source,
    *,
    cache: Location | bool | None = None,
    cache_size: int | str | None = None,
    index: Location | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open a folder, a prefix, one tar, a brace pattern, a glob, a `::` list or a list of those, on disk or by URL.

    The folder `cache` (False for none) holds at most `cache_size` of downloads, unpacked shards and the indexes of
    shards that came without one. `index` is a folder that `shardline index --out` wrote.
    """
    shards, metadata = find_shards(source, Cache.at(cache, cache_size), index, storage_options)
    return Dataset(Population(Selection(Catalog(shards))), merge_metadata(metadata))


def concat(datasets: Sequence[Dataset], *, metadata: Mapping[str, Any] | None = None) -> Dataset:
    """Put datasets one after the other. If one was shuffled, the whole is, with the first such seed."""
    parts = _parts(datasets)
    for dataset in datasets:
        dataset._refuse_draws("concat()")
        if dataset._population.endless:
            raise UsageError("concat() cannot follow repeat()", "Repeat the result instead.")
    return _joined(datasets, parts, metadata)


def mix(
    datasets: Sequence[Dataset],
    weights: Sequence[float] | None = None,
    *,
    size: int | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Dataset:
    """Shuffle datasets together, each giving its weight's share of every epoch's samples (by default, equal shares).

    An epoch has `size` samples, by default as many as the datasets together. Each dataset is gone through without
    replacement, pass after pass, and an epoch goes on where the last one stopped.
    """
    parts = _parts(datasets)
    weights = [1.0] * len(parts) if weights is None else list(weights)
    numeric = all(isinstance(weight, int | float | np.number) and 0 <= weight < math.inf for weight in weights)
    if len(weights) != len(parts) or not numeric or not any(weights):
        raise UsageError(f"the weights are {weights}", f"Give {len(parts)} numbers from 0 on, not all of them 0.")
    draws, shares, first = [], [], 0
    for number, (part, weight) in enumerate(zip(parts, weights, strict=True)):
        if weight and not len(part):
            raise UsageError(f"dataset {number} of the mix has no samples", "Check its source and any where().")
        for draw in part.draws or [Draw(0, len(part.selection.counts), len(part))]:
            draws.append(Draw(first + draw.first, first + draw.stop, 0))
            shares.append(float(weight) * draw.size / max(len(part), 1))
        first += len(part.selection.counts)
    joined = _joined(datasets, parts, metadata)
    return joined._with(
        seed=joined._population.seed or 0,
        draws=_apportion(draws, shares, _optional("size", size) or sum(map(len, parts))),
        endless=any(part.endless for part in parts),
    )


def population_of(dataset: Dataset, counted: bool = False) -> Population:
    """Return what a dataset's verbs have made, for the tools that read it without a loader."""
    return dataset._counted if counted else dataset._population


def _parts(datasets: Sequence[Dataset]) -> list[Population]:
    if not isinstance(datasets, Sequence) or not datasets or not all(isinstance(d, Dataset) for d in datasets):
        raise UsageError(f"the datasets are {datasets!r:.80}", "Give a list of results of sl.open(), before batch().")
    return [dataset._counted for dataset in datasets]


def _joined(datasets: Sequence[Dataset], parts: list[Population], metadata: Mapping[str, Any] | None) -> Dataset:
    shuffled = next((part for part in parts if part.seed is not None), parts[0])
    population = Population(Selection.joined([part.selection for part in parts]), shuffled.seed, shuffled.window)
    return Dataset(population, merge_metadata(d.metadata for d in datasets) if metadata is None else dict(metadata))


def _apportion(draws: Sequence[Draw], shares: Sequence[float], total: int) -> tuple[Draw, ...]:
    """Share `total` out by largest remainders. A source with any share must get a sample, or it would never be seen."""
    exact = np.array(shares) * (total / sum(shares))
    sizes = exact.astype(np.int64)
    sizes[np.argsort(sizes - exact, kind="stable")[: total - sizes.sum()]] += 1
    if (starved := np.flatnonzero((sizes == 0) & (exact > 0))).size:
        cause = f"source {starved[0]} of the mix would get no sample in an epoch of {total}"
        raise UsageError(cause, "Raise its weight, or make the epoch longer with size=.")
    return tuple(draw._replace(size=size) for draw, size in zip(draws, sizes.tolist(), strict=True) if size)


def _optional(name: str, value: int | None) -> int | None:
    return None if value is None else whole_number(name, value)


def _name(argument: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise UsageError(f"{argument} is {value!r}", "Give a name from the dataset's `columns`.")
    return value
