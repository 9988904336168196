"""Batches of whole samples: of a fixed size, or bucketed by length."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from shardline.errors import UsageError
from shardline.pipelines.plans.census import Census
from shardline.pipelines.plans.population import Pieces
from shardline.pipelines.plans.rule import Rule
from shardline.pipelines.plans.units import Setting, Spans
from shardline.shards.catalog import groups
from shardline.shards.native import Array, Ints, kernel

# Under a budget, a batch spans lengths about this far apart at most, which keeps padding under 5%.
_REACH = 1.065
_STRIDE = 16


@dataclass(frozen=True, slots=True)
class Fixed:
    size: int
    drop_last: bool = False

    def units(self, setting: Setting) -> "Samples":
        return Samples(setting, Rule.plain(self.size, self.drop_last))


@dataclass(frozen=True, slots=True)
class Bucket:
    by: str
    size: int | None
    budget: int | None
    exact: bool

    def units(self, setting: Setting) -> "BucketedSamples":
        census, selection = Census.of(setting.population, self.by, self.exact), setting.population.selection
        if self.budget is None and self.size and not self.exact and setting.population.seed is not None:
            # In classes that are smaller than a batch, the shuffle could not change which samples meet.
            census = census.merged(self.size + (self.size + 1) // 2, setting.key("classes"))
        caps = np.full(len(census.lengths), self.size or self.budget)
        if self.budget is not None:
            if census.lengths[-1] > self.budget:
                number = int(census.longest.argmax())
                raise UsageError(
                    f"its {self.by} is {census.lengths[-1]}, more than the budget of {self.budget}",
                    "Raise the budget, or leave long samples out with where().",
                    *selection.origin(selection.starts[number] + selection.lengths(number, self.by).argmax()),
                )
            caps = np.clip(self.budget // np.maximum(census.lengths, 1), 1, caps)
        reach = 1 if self.exact else math.inf if self.budget is None else _REACH
        return BucketedSamples(setting, Rule(caps, census.lengths, reach), census, self.by)


class Samples:
    """Units that are samples, piece after piece."""

    def __init__(self, setting: Setting, rule: Rule) -> None:
        self._setting, self._pieces = setting, Pieces(setting.population, setting.epoch)
        self._starts = np.concatenate([[0], np.cumsum(self._pieces.counts)])
        self.rule, self.counts = rule, self._starts[-1:]

    def spans(self, positions: Ints) -> Spans:
        positions = self._setting.shuffle(positions, self._starts[[0, -1]])
        pieces = np.searchsorted(self._starts, positions, "right") - 1
        return Spans(self._pieces.positions(pieces, positions - self._starts[pieces]))


class BucketedSamples:
    """Units that are samples, class after class, and within a class piece after piece. A *cell* is one class of one
    piece. The census tells each cell's size, so only the pieces that a batch touches need their index read."""

    def __init__(self, setting: Setting, rule: Rule, census: Census, by: str) -> None:
        self._setting, self._pieces = setting, (pieces := Pieces(setting.population, setting.epoch))
        self._cells = census.cells[pieces.numbers]
        for piece in pieces.subsets:
            classes = np.searchsorted(rule.lengths, pieces.lengths(piece, by))
            self._cells[piece] = np.bincount(classes, minlength=len(rule.lengths))
        self.rule, self.counts = rule, self._cells.sum(axis=0, dtype=np.int64)
        self._class_starts, self._marks = np.concatenate([[0], np.cumsum(self.counts)]), _mark(self._cells)
        # A closure over self would keep a spent plan's tables alive until the next garbage collection.
        self._by_class = functools.lru_cache(pieces.cache_slots())(functools.partial(_by_class, pieces, by, rule))

    def spans(self, positions: Ints) -> Spans:
        classes, pieces, within = _find(self._cells, self._marks, self._setting.shuffle(positions, self._class_starts))
        for piece, at in groups(pieces):
            order, starts = self._by_class(piece)
            within[at] = order[starts[classes[at]] + within[at]]
        return Spans(self._pieces.positions(pieces, within))


@kernel
def _mark(cells: Array) -> Ints:
    """Return where every `_STRIDE`th cell of each class starts. All cells' starts would take too much memory."""
    marks = np.zeros((cells.shape[1], -(-len(cells) // _STRIDE)), np.int64)
    for piece in range(len(cells)):
        for group in range(cells.shape[1]):
            marks[group, piece // _STRIDE] += np.int64(cells[piece, group])
    flat, total = marks.reshape(-1), 0
    for at in range(len(flat)):
        flat[at], total = total, total + flat[at]
    return flat


@kernel
def _find(cells: Array, marks: Ints, positions: Ints) -> Ints:
    """Return the class and the piece of each position, and its place in that cell."""
    found, marks_of_class = np.empty((3, len(positions)), np.int64), len(marks) // cells.shape[1]
    for i, position in enumerate(positions):
        mark = np.searchsorted(marks, position, "right") - 1
        group, piece, within = mark // marks_of_class, mark % marks_of_class * _STRIDE, position - marks[mark]
        while within >= cells[piece, group]:
            within, piece = within - np.int64(cells[piece, group]), piece + 1
        found[0, i], found[1, i], found[2, i] = group, piece, within
    return found


def _by_class(pieces: Pieces, by: str, rule: Rule, piece: int) -> tuple[Ints, Ints]:
    """Return a piece's samples sorted by class, and where each class starts among them."""
    classes = np.searchsorted(rule.lengths, pieces.lengths(piece, by)).astype(np.min_scalar_type(len(rule.lengths)))
    counts = np.bincount(classes)
    return np.argsort(classes, kind="stable").astype(np.int32), np.cumsum(counts) - counts
