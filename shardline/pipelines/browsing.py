"""Look into a dataset by hand: some of its shards, their index rows, and samples by position or by key."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.codecs.extensions import Decoder, codec_for
from shardline.errors import UsageError
from shardline.pipelines.dataset import Dataset, population_of
from shardline.pipelines.opening import settled
from shardline.pipelines.plans.epoch import Block
from shardline.pipelines.plans.order import Window
from shardline.pipelines.plans.selection import Selection
from shardline.pipelines.plans.units import Spans
from shardline.pipelines.tasks import Tasks
from shardline.shards import index
from shardline.shards.catalog import Catalog, Wanted
from shardline.shards.native import Ints
from shardline.shards.rows import Rows

_READ_AT_ONCE = 4 << 20
_ROWS_AT_ONCE = 4096


def selection_of(dataset: Dataset, counted: bool = False) -> Selection:
    """Return a dataset's samples in stored order. To have them `counted`, shards with no index are scanned."""
    if (population := population_of(dataset)).draws or population.endless:
        raise UsageError("mix() and repeat() have no stored order", "Give the dataset as it was before them.")
    return population_of(dataset, counted).selection


def only_shards(selection: Selection, numbers: Sequence[int]) -> Selection:
    masks = {new: selection.masks[old] for new, old in enumerate(numbers) if old in selection.masks}
    return Selection(Catalog([selection.catalog.shards[number] for number in numbers]), masks)


def spread(dataset: Dataset, most: int, most_scanned: int) -> Dataset:
    """Keep at most `most` shards, evenly spaced among those that hold samples, or `most_scanned` if they must be read
    whole to be indexed. That is done now."""
    selection = selection_of(dataset)
    indexed = all(shard.entry.index for shard in selection.catalog.shards)
    numbers, most = np.flatnonzero(selection.counts).tolist(), most if indexed else most_scanned
    if len(numbers) > most:
        selection = only_shards(selection, [numbers[at * len(numbers) // most] for at in range(most)])
    selection = selection if selection.catalog.counted else settled(selection)
    return Dataset(replace(population_of(dataset), selection=selection), dataset.metadata)


def tables(selection: Selection, pick: Callable[[list[str]], list[str]]) -> Iterator[tuple[int, pa.Table]]:
    """Yield each shard's number and the columns that `pick` chooses, for its selected samples.

    Indexes are read only a few ahead, so stopping early leaves the other shards alone.
    """
    catalog = selection.catalog

    def own(number: int) -> tuple[int, pa.Table]:
        shard, data = catalog.shards[number], catalog.index_file(number)
        table = index.load(data, shard.found, shard.url, pick)
        mask = selection.masks.get(number)
        return number, table if mask is None else table.filter(np.unpackbits(mask, count=len(table)).view(bool))

    return catalog.each(own, np.flatnonzero(selection.counts).tolist())


def places(names: Iterable[str]) -> set[str]:
    """Return the columns among `names` that say where members and seek tables lie."""
    return {
        name + part for name in index.members_of(names, annexes=True) for part in (".offset", ".bytes", ".checksum")
    }


def derived_columns(names: Sequence[str]) -> set[str]:
    """Return the columns that indexing makes of the keys and members among `names`. The rest are the writer's."""
    described = (name + suffix for name in index.members_of(names) for suffix in codec_for(name).columns)
    return {index.KEY, *places(names), *described}


def read(selection: Selection, positions: Ints, wanted: Wanted) -> Iterator[tuple[Rows, list[dict[str, bytes]]]]:
    """Yield the samples at `positions`, a few megabytes at a time: their index rows, and the members of each."""
    starts = range(0, len(positions), _ROWS_AT_ONCE)
    blocks = (_block(selection, positions[start : start + _ROWS_AT_ONCE], wanted) for start in starts)
    with contextlib.closing(Tasks(selection, wanted).ready(blocks, Window(1, 1))) as ready:
        for task in ready:
            rows = task.rows
            contents = {name: rows.contents(rows.sheet.member(name)) for name in rows.sheet.members}
            each = (((name, found[at]) for name, found in contents.items()) for at in range(len(rows)))
            yield rows, [{name: bytes(data) for name, data in pairs if data is not None} for pairs in each]


def some_values(
    dataset: Dataset, member: str, largest: int, shards: int, most: int, decoder: Decoder | None = None
) -> list[Any]:
    """Return what `decoded` gives for a member of at most `most` samples, evenly spaced in a few `shards`.

    Few enough are taken that members of the `largest` size make a quick read.
    """
    selection = selection_of(spread(dataset, shards, 1))
    count = min(max(4 * _READ_AT_ONCE // max(largest, 1), 1), most, len(selection))
    found = read(selection, np.arange(count) * len(selection) // max(count, 1), Wanted(members=frozenset([member])))
    return [decoded(member, sample[member], decoder) for _, samples in found for sample in samples if sample]


def decoded(member: str, data: bytes, decoder: Decoder | None = None) -> Any:
    """Return a member's value, by `decoder` or else by its extension, or the exception that decoding it raised."""
    try:
        return (decoder or codec_for(member).decode)(data)
    except Exception as cause:  # Decoders raise many kinds, and finding broken samples is one reason to look.
        return cause


def _block(selection: Selection, positions: Ints, wanted: Wanted) -> Block:
    sheet = selection.sheet(positions, wanted)
    sizes = sum((sheet.member(name).sizes for name in sheet.members), np.zeros(len(positions), np.int64))
    steps = (np.cumsum(sizes) - sizes) // _READ_AT_ONCE
    bounds = [*np.flatnonzero(np.diff(steps, prepend=-1)).tolist(), len(positions)]
    return Block(Spans(positions), bounds, bounds, np.ones(len(bounds) - 1, bool), np.zeros(len(positions), np.int64))


def find(selection: Selection, keys: Sequence[str]) -> Iterator[tuple[int, list[int]]]:
    """Yield each shard's number with the positions of its samples that have one of `keys`."""
    for number, table in tables(selection, lambda _: [index.KEY]):
        found = np.flatnonzero(pc.is_in(table[index.KEY], pa.array(keys)))
        yield number, (selection.starts[number] + found).tolist()
