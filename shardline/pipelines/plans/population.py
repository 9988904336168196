"""The samples that an epoch is made of, as pieces of shards."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardline.pipelines.plans.order import WHOLE_DATASET_ROWS, Window
from shardline.pipelines.plans.selection import Selection
from shardline.shards import chance
from shardline.shards.catalog import groups
from shardline.shards.lengths import Lengths
from shardline.shards.native import Ints

Piece = tuple[int, Ints | None]
"""A shard, and which of its selected samples (None for all)."""


class Draw(NamedTuple):
    """Each epoch takes the next `size` samples of the shards `first` to `stop`, going round pass after pass."""

    first: int
    stop: int
    size: int


@dataclass(frozen=True, slots=True)
class Population:
    """A dataset as plans see it. With no `draws`, each epoch holds every selected sample once."""

    selection: Selection
    seed: int | None = None
    window: int | None = None
    draws: tuple[Draw, ...] = ()
    endless: bool = False

    def __len__(self) -> int:
        return sum(draw.size for draw in self.draws) if self.draws else len(self.selection)

    def key(self, purpose: str, *parts: int) -> int:
        return chance.key_of(purpose, self.seed or 0, *parts)

    def default_window(self) -> Window:
        return Window.default(self.selection.catalog, self.window)

    def drawn(self, draw: Draw, epoch: int) -> Iterator[Piece]:
        counts = self.selection.counts[draw.first : draw.stop]
        starts = np.concatenate([[0], np.cumsum(counts)])
        total, begin, end = int(starts[-1]), epoch * draw.size, (epoch + 1) * draw.size
        for turn in range(begin // total, -(-end // total)):
            low, high = max(begin - turn * total, 0), min(end - turn * total, total)
            key = self.key("pass", draw.first, turn)
            if self.seed is not None and draw.size <= WHOLE_DATASET_ROWS and high - low < total:
                positions = np.sort(chance.permuted(key, np.arange(low, high), total))
                for number, at in groups(np.searchsorted(starts, positions, "right") - 1):
                    yield draw.first + number, positions[at] - starts[number]
                continue
            # Whole shards can be planned from the manifest, so a large draw takes as few partial ones as it can.
            numbers = np.arange(len(counts)) if self.seed is None else chance.permutation(key, len(counts))
            sizes = counts[numbers]
            firsts, stops = (np.clip(edge - np.cumsum(sizes) + sizes, 0, sizes) for edge in (low, high))
            for number, first, stop, size in np.stack([numbers, firsts, stops, sizes], 1)[stops > firsts].tolist():
                yield draw.first + number, None if stop - first == size else np.arange(first, stop)


class Pieces:
    """One epoch's pieces, none empty, in that epoch's order. A shard may give several."""

    def __init__(self, population: Population, epoch: int) -> None:
        self.selection = population.selection
        self.numbers = np.flatnonzero(self.selection.counts)
        parts: list[Piece] = [piece for draw in population.draws for piece in population.drawn(draw, epoch)]
        if parts:
            self.numbers = np.array([number for number, _ in parts])
        order = np.arange(len(self.numbers))
        if population.seed is not None:
            order = chance.permutation(population.key("shards", epoch), len(order))
        self.numbers = self.numbers[order]
        self.counts = self.selection.counts[self.numbers]
        self._subsets: dict[int, Ints] = {}
        for piece, part in enumerate(order.tolist() if parts else ()):
            if (subset := parts[part][1]) is not None:
                self._subsets[piece], self.counts[piece] = subset, len(subset)

    def __len__(self) -> int:
        return len(self.numbers)

    def positions(self, pieces: Ints, within: Ints) -> Ints:
        """Return the positions in the dataset of the samples `within` the `pieces`."""
        if self._subsets:
            within = within.copy()
            for piece, at in groups(pieces):
                if piece in self._subsets:
                    within[at] = self._subsets[piece][within[at]]
        return self.selection.starts[self.numbers[pieces]] + within

    def lengths(self, piece: int, column: str) -> Ints:
        return self.selection.lengths(int(self.numbers[piece]), column)[self._subsets.get(piece, slice(None))]

    def summary(self, piece: int, column: str) -> Lengths:
        if piece in self._subsets:
            return Lengths.of(self.lengths(piece, column))
        return self.selection.summary(int(self.numbers[piece]), column)

    def cache_slots(self) -> int:
        """Return how many pieces' worth of numbers, one for each sample, a plan should keep at hand."""
        return max(8, 4 * WHOLE_DATASET_ROWS * len(self) // int(self.counts.sum()))
