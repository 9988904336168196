"""How many samples of each length every shard has: all that a plan needs to know before it reads an index."""

import array
from dataclasses import dataclass, replace

import numpy as np

from shardline.errors import ShardError, UsageError
from shardline.pipelines.plans.population import Population
from shardline.shards.lengths import EXACT_UP_TO, length_class, longest_in
from shardline.shards.manifest import REINDEX
from shardline.shards.native import Array, Ints

_MOST_CELLS = 64_000_000


@dataclass(frozen=True, slots=True)
class Census:
    """Shard s has `cells[s, c]` samples of class c, which are longer than `lengths[c - 1]` and at most `lengths[c]`.
    Its lengths add up to `totals[s]` and reach `longest[s]`. A shard that no epoch draws on counts as empty."""

    cells: Array
    lengths: Ints
    totals: Ints
    longest: Ints

    @classmethod
    def of(cls, population: Population, column: str, exact: bool = False) -> "Census":
        """Count once for all epochs. With `exact`, each length is a class of its own."""
        if (column, exact) not in population.memo:
            census = _exact(population, column) if exact else _summarised(population, column)
            population.memo[column, exact] = census
        return population.memo[column, exact]

    def merged(self, size: int, key: int) -> "Census":
        """Join neighbouring classes that are small into ones of about `size` samples, at edges that the key moves."""
        counts = self.cells.sum(axis=0, dtype=np.int64)
        bins = (np.cumsum(counts) - counts + key % size) // size
        firsts = np.flatnonzero(np.diff(bins, prepend=-1))
        cells = np.add.reduceat(self.cells, firsts, axis=1, dtype=self.cells.dtype)
        return replace(self, cells=cells, lengths=np.maximum.reduceat(self.lengths, firsts))


def _used(population: Population) -> list[int]:
    drawn = np.full(len(population.selection.counts), not population.draws)
    for draw in population.draws:
        drawn[draw.first : draw.stop] = True
    return np.flatnonzero(drawn & (population.selection.counts > 0)).tolist()


def _summarised(population: Population, column: str) -> Census:
    selection, used = population.selection, _used(population)
    dtype = np.min_scalar_type(selection.counts.max())
    counts, figures = array.array(dtype.char), array.array("q")

    def damaged(number: int) -> ShardError:
        cause = f"the manifest's summary of {column!r} does not fit the shard"
        return ShardError(cause, REINDEX, selection.catalog.shards[number].url)

    for number in used:
        summary = selection.summary(number, column)
        try:
            counts.fromlist(summary.counts)
            figures.fromlist([summary.total, summary.longest, summary.first, summary.first + len(summary.counts)])
        except OverflowError:
            raise damaged(number) from None
    table = np.zeros((len(selection.counts), 4), np.int64)
    table[used] = np.frombuffer(figures, np.int64).reshape(-1, 4)
    totals, longest, firsts, stops = table.T
    if (wrong := ((table < 0).any(axis=1) | (stops != length_class(longest) + 1))[used]).any():
        raise damaged(used[wrong.argmax()])

    classes, values = np.arange(stops.max()), np.frombuffer(counts, dtype)
    cells = np.zeros((len(table), len(classes)), dtype)
    listed = classes >= firsts[:, None]
    listed &= classes < stops[:, None]
    cells[listed] = values
    if (wrong := (cells.sum(axis=1, dtype=np.int64) != selection.counts)[used]).any():
        raise damaged(used[wrong.argmax()])
    return Census(cells, np.minimum(longest_in(classes), longest.max()), totals, longest)


def _exact(population: Population, column: str) -> Census:
    rough = Census.of(population, column)
    if rough.lengths[-1] <= EXACT_UP_TO:
        return rough
    selection = population.selection
    found = {number: np.unique(selection.lengths(number, column), return_counts=True) for number in _used(population)}
    lengths = np.unique(np.concatenate([values for values, _ in found.values()]))
    if len(lengths) * len(rough.cells) > _MOST_CELLS:
        cause = f"{len(lengths):,} different lengths in {len(rough.cells):,} shards are too many for exact=True"
        raise UsageError(cause, "Bucket without it and pad, or round the lengths when you write them.")
    cells = np.zeros((len(rough.cells), len(lengths)), rough.cells.dtype)
    for number, (values, counts) in found.items():
        cells[number, np.searchsorted(lengths, values)] = counts
    return Census(cells, lengths, rough.totals, rough.longest)
