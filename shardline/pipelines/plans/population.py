"""The samples that an epoch is made of, as pieces of shards."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shardline.errors import UsageError
from shardline.pipelines.plans.order import WHOLE_DATASET_ROWS, Window
from shardline.pipelines.plans.selection import Selection
from shardline.pipelines.plans.window import default_window
from shardline.shards import chance
from shardline.shards.catalog import groups
from shardline.shards.native import Ints

Piece = tuple[int, Ints | None]
"""A shard, and which of its selected samples (None for all)."""

_TRACKS = 64
_MOST_PIECES = 10_000_000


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
    memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What plans have worked out that holds for every epoch."""

    def __len__(self) -> int:
        return sum(draw.size for draw in self.draws) if self.draws else len(self.selection)

    def __str__(self) -> str:
        count = f"{len(self):,}" if self.selection.catalog.counted or self.draws else "uncounted"
        return f"{count} samples{', endless' * self.endless}"

    def key(self, purpose: str, *parts: int) -> int:
        return chance.key_of(purpose, self.seed or 0, *parts)

    def default_window(self) -> Window:
        return default_window(self.selection.catalog, self.window)

    def drawn(self, draw: Draw, epoch: int) -> Iterator[Piece]:
        """Yield what a draw takes in an epoch, in the order of its passes."""
        counts = self.selection.counts[draw.first : draw.stop]
        whole: list[Piece] = [(number, None) for number in (draw.first + np.flatnonzero(counts)).tolist()]
        total, begin, end = int(counts.sum()), epoch * draw.size, (epoch + 1) * draw.size
        if (passes := draw.size // total) * len(whole) > _MOST_PIECES:
            cause = f"an epoch would go {passes:,} times through a source of {total:,} samples, too often to plan"
            raise UsageError(cause, "Make epochs shorter with size= or take(), or lower that source's weight.")
        for turn in range(begin // total, -(-end // total)):
            low, high = max(begin - turn * total, 0), min(end - turn * total, total)
            yield from whole if high - low == total else self._part_of_pass(draw, turn, low, high)

    def _part_of_pass(self, draw: Draw, turn: int, low: int, high: int) -> Iterator[Piece]:
        counts, key = self.selection.counts[draw.first : draw.stop], self.key("pass", draw.first, turn)
        starts = np.concatenate([[0], np.cumsum(counts)])
        total, few = int(starts[-1]), self.seed is not None and draw.size <= WHOLE_DATASET_ROWS
        # Scattered samples mix best, but in a large source they would make every epoch read every shard's index.
        # A choice that is made once, with no draws, can afford that.
        if few and (total <= WHOLE_DATASET_ROWS or not self.draws):
            positions = np.sort(chance.permuted(key, np.arange(low, high), total))
            for number, at in groups(np.searchsorted(starts, positions, "right") - 1):
                yield draw.first + number, positions[at] - starts[number]
            return
        numbers = np.arange(len(counts)) if self.seed is None else chance.permutation(key, len(counts))
        sizes, tracks, origin = counts[numbers], _TRACKS if few else 1, 0
        starts = np.cumsum(sizes) - sizes
        for track in range(tracks):
            begin, end, length = ((edge - track + tracks - 1) // tracks for edge in (low, high, total))
            firsts, stops = (np.clip(origin + edge - starts, 0, sizes) for edge in (begin, end))
            origin += length
            at = np.flatnonzero(stops > firsts)
            for number, first, stop, size in np.stack([numbers[at], firsts[at], stops[at], sizes[at]], 1).tolist():
                yield draw.first + number, None if stop - first == size else np.arange(first, stop)


class Pieces:
    """One epoch's pieces, none empty, in that epoch's order. A shard may give several.

    `subsets` lists the samples of the pieces that are not whole shards.
    """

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
        self.subsets: dict[int, Ints] = {}
        for piece, part in enumerate(order.tolist() if parts else ()):
            if (subset := parts[part][1]) is not None:
                self.subsets[piece], self.counts[piece] = subset, len(subset)

    def __len__(self) -> int:
        return len(self.numbers)

    def positions(self, pieces: Ints, within: Ints) -> Ints:
        """Return the positions in the dataset of the samples `within` the `pieces`."""
        if self.subsets:
            within, partial = within.copy(), np.flatnonzero(np.isin(pieces, list(self.subsets)))
            for piece, at in groups(pieces[partial]):
                within[partial[at]] = self.subsets[piece][within[partial[at]]]
        return self.selection.starts[self.numbers[pieces]] + within

    def lengths(self, piece: int, column: str) -> Ints:
        return self.selection.lengths(int(self.numbers[piece]), column)[self.subsets.get(piece, slice(None))]

    def cache_slots(self) -> int:
        """Return how many pieces' worth of numbers, one for each sample, a plan should keep at hand."""
        return max(8, 4 * WHOLE_DATASET_ROWS * len(self) // int(self.counts.sum()))
