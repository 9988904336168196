"""`pack_shards`: new shards from existing ones, merged, filtered, split or shuffled.

The indexes tell every sample's size, so each sample's new shard is known before any is read. A shuffle reads the source
once from front to back and deals the samples to one scratch file for each new shard.
"""

import collections
import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from typing_extensions import Unpack

from shardline.errors import UsageError, whole_number
from shardline.pipelines import browsing, splitting
from shardline.pipelines.columns import Columns
from shardline.pipelines.copying import Inventory
from shardline.pipelines.dataset import Dataset, population_of
from shardline.pipelines.dataset import open as open_dataset
from shardline.pipelines.opening import holds_any
from shardline.shards import chance, manifest
from shardline.shards.native import Ints
from shardline.shards.tar_write import END
from shardline.storage import files, sources, urls
from shardline.writers.packing import MANY_SAMPLES, Options, Packed, pack
from shardline.writers.parts import Part, Sample
from shardline.writers.staging import Staging
from shardline.writers.writer import SHARD_SIZE

_HELD_FOR_PILES = 16 << 20
_RECORD = msgspec.msgpack.Decoder(Sample)


@dataclass(frozen=True, slots=True)
class Resharded(Packed):
    """The totals, and what was written for each of the `splits`, if there are any."""

    splits: Mapping[str, Packed] = field(default_factory=dict)


def pack_shards(
    source: sources.Source | Dataset,
    out: sources.Location,
    *,
    where: Callable[[Columns], Any] | None = None,
    shuffle: bool = False,
    seed: int = 0,
    split: Mapping[str, float] | str | None = None,
    together: str | None = None,
    scratch: sources.Location | None = None,
    **options: Unpack[Options],
) -> Resharded:
    """Copy the samples of shards, or of a `Dataset`, to new shards, with their index columns and the metadata.

    `where` is as for `Dataset.where`. `shuffle` stores them in a random order over the whole dataset, and needs as much
    room again in the folder `scratch`. `split` makes a dataset below `out` for each name in a dict of shares, or for
    each value of a column. With shares, samples that have one value in the column `together` stay in one split.
    """
    remote, seed = options.get("storage_options"), whole_number("seed", seed, None)
    dataset = source if isinstance(source, Dataset) else open_dataset(source, storage_options=remote)
    if population_of(dataset).seed is not None:
        raise UsageError("the dataset's shuffle() orders epochs, not shards", "Drop it, and pass shuffle=True.")
    if shuffle and options.get("ray") and scratch is None:
        raise UsageError("a cluster cannot read this machine's scratch files", "Give scratch= a shared folder.")
    selection = browsing.selection_of(dataset if where is None else dataset.where(where), counted=True)
    if not len(selection):
        raise UsageError("there are no samples to pack", "Check the source and the filter.")
    inventory = Inventory(selection)
    parts = splitting.divide(selection, split, together, seed)
    targets = {name: f"{os.fspath(out).rstrip('/')}/{name}" if name else out for name in parts}
    for target in targets.values() if split else ():
        if holds_any(place := urls.locate(target, remote), selection.catalog.shards):
            raise UsageError(f"the split {place!r} would replace shards that others need", "Choose another folder.")
        # A refusal after the first split would leave half of the work published.
        Staging(target, options.get("overwrite", False), remote).release(keep=True)

    job = _Job(inventory, dict(dataset.metadata), shuffle, seed, scratch, options)
    made = {name: job.write(positions, targets[name]) for name, positions in parts.items()}
    totals = (sum(getattr(packed, name) for packed in made.values()) for name in ("samples", "shards", "bytes"))
    return Resharded(next(totals), next(totals), next(totals), job.metadata, [], inventory.notes, made if split else {})


@dataclass(slots=True)
class _Job:
    inventory: Inventory
    metadata: dict[str, Any]
    shuffle: bool
    seed: int
    scratch: sources.Location | None
    options: Options
    done: int = 0

    def write(self, positions: Ints, out: sources.Location) -> Packed:
        order = chance.permutation(chance.key_of("shards", self.seed), len(positions)) if self.shuffle else None
        sizes = self.inventory.sizes[positions if order is None else positions[order]]
        limit = files.byte_count("shard_size", self.options.get("shard_size", SHARD_SIZE))
        cuts, size = _cuts(sizes, limit - len(END)), int(sizes.sum())
        with contextlib.ExitStack() as stack:

            def parts() -> Iterator[Part]:
                if order is None:
                    yield from self.inventory.stretches(positions, cuts)
                else:
                    yield from self._piles(positions, order, cuts, stack.enter_context(self._folder(out)))

            options: Options = {**self.options, "progress": lambda done, _: self._report(done)}
            packed = pack(
                parts(), out, metadata=self.metadata, size=size, processes=len(sizes) >= MANY_SAMPLES, **options
            )
        self.done += size
        return packed

    def _report(self, more: int) -> None:
        if progress := self.options.get("progress"):
            progress(self.done + more, self.inventory.size * (2 if self.shuffle else 1))

    def _folder(self, out: sources.Location) -> tempfile.TemporaryDirectory[str]:
        """The system's temporary folder is often small, or in memory, so a local `out` lends its own disk."""
        beside = tempfile.gettempdir() if urls.is_remote(out) else f"{sources.local_path(out)}/{manifest.INDEX_FOLDER}"
        parent = os.path.abspath(beside if self.scratch is None else sources.local_path(self.scratch))
        with files.writing(parent):
            os.makedirs(parent, exist_ok=True)
            return tempfile.TemporaryDirectory(prefix="shuffle-", dir=parent)

    def _piles(self, positions: Ints, order: Ints, cuts: list[int], folder: str) -> Iterator["_Pile"]:
        paths = [os.path.join(folder, str(number)) for number in range(len(cuts) - 1)]
        places, lengths = np.empty_like(order), np.empty_like(order)
        places[order] = np.arange(len(order))
        numbers = np.searchsorted(cuts, places, "right") - 1
        held, weight = collections.defaultdict[int, bytearray](bytearray), 0
        for start, stop in itertools.pairwise(_cuts(self.inventory.sizes[positions], 1 << 30)):
            (stretch,) = self.inventory.stretches(positions, [start, stop])
            for at, sample in enumerate(stretch.samples(), start):
                held[numbers[at]] += (record := msgspec.msgpack.encode(sample))
                lengths[at] = len(record)
                weight += int(self.inventory.sizes[positions[at]])
                if weight >= _HELD_FOR_PILES or at + 1 == stop:
                    while held:
                        number, data = held.popitem()
                        with files.writing(paths[number]), open(paths[number], "ab") as file:
                            file.write(data)
                    self.done, weight = self.done + weight, 0
                    self._report(0)
        for path, (start, stop) in zip(paths, itertools.pairwise(cuts), strict=True):
            own = order[start:stop]
            dealt, offsets = np.argsort(own), np.empty_like(own)
            offsets[dealt] = np.cumsum(lengths[own[dealt]]) - lengths[own[dealt]]
            yield _Pile(path, offsets, lengths[own], int(self.inventory.sizes[positions[own]].sum()))


@dataclass(frozen=True, slots=True)
class _Pile:
    """A scratch file with the samples of one new shard, and where each lies in it, in their new order."""

    path: str
    offsets: Ints
    lengths: Ints
    size: int

    def samples(self) -> Iterator[Sample]:
        with files.reading(self.path), open(self.path, "rb") as file:
            for offset, length in zip(self.offsets.tolist(), self.lengths.tolist(), strict=True):
                file.seek(offset)
                yield _RECORD.decode(file.read(length))


def _cuts(sizes: Ints, limit: int) -> list[int]:
    """Return the bounds of the longest runs that stay within `limit`. A larger sample is a run of its own."""
    ends, cuts = np.cumsum(sizes), [0]
    while (start := cuts[-1]) < len(sizes):
        cuts.append(max(int(np.searchsorted(ends, ends[start] - sizes[start] + limit, "right")), start + 1))
    return cuts
