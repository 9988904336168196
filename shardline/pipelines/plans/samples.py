"""Batches of whole samples: of a fixed size, or bucketed by length."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline.errors import UsageError
from shardline.pipelines.plans.deal import Rule
from shardline.pipelines.plans.population import Pieces
from shardline.pipelines.plans.units import Setting, Spans
from shardline.shards.catalog import groups
from shardline.shards.lengths import length_class, longest_in
from shardline.shards.native import Array, Ints

# Under a budget, a batch spans lengths about this far apart at most, which keeps padding under 5%.
_REACH = 1.065
_MOST_CELLS = 64_000_000


@dataclass(frozen=True, slots=True)
class Fixed:
    size: int
    drop_last: bool = False

    def units(self, setting: Setting) -> "Samples":
        pieces = Pieces(setting.population, setting.epoch)
        return Samples(setting, pieces, pieces.counts[None], Rule.plain(self.size, self.drop_last))


@dataclass(frozen=True, slots=True)
class Bucket:
    by: str
    size: int | None
    budget: int | None
    exact: bool

    def units(self, setting: Setting) -> "Samples":
        pieces = Pieces(setting.population, setting.epoch)
        found: list[tuple[Any, Array]] = []
        longest = 0
        for piece in range(len(pieces)):
            summary = pieces.summary(piece, self.by)
            longest = max(longest, summary.longest)
            if self.budget is not None and longest > self.budget:
                position = pieces.positions(np.array([piece]), pieces.lengths(piece, self.by).argmax(0, keepdims=True))
                raise UsageError(
                    f"its {self.by} is {longest}, more than the budget of {self.budget}",
                    "Raise the budget, or leave long samples out with where().",
                    *pieces.selection.origin(position[0]),
                )
            if self.exact:
                found.append(np.unique(pieces.lengths(piece, self.by), return_counts=True))
            else:
                found.append((summary.first, np.array(summary.counts, np.int32)))

        if self.exact:
            lengths = np.unique(np.concatenate([values for values, _ in found]))
        else:
            lengths = np.minimum(longest_in(np.arange(int(length_class(np.array(longest))) + 1)), longest)
        if self.exact and len(lengths) * len(pieces) > _MOST_CELLS:
            cause = f"{len(lengths):,} different lengths in {len(pieces):,} shards are too many for exact=True"
            raise UsageError(cause, "Bucket without it and pad, or round the lengths when you write them.")
        cells = np.zeros((len(lengths), len(pieces)), np.int32)
        for piece, (where, counts) in enumerate(found):
            cells[np.searchsorted(lengths, where) if self.exact else slice(where, where + len(counts)), piece] = counts

        caps = np.full(len(lengths), self.size or self.budget)
        if self.budget is not None:
            caps = np.clip(self.budget // np.maximum(lengths, 1), 1, caps)
        reach = 1 if self.exact else math.inf if self.budget is None else _REACH
        return Samples(setting, pieces, cells, Rule(caps, lengths, reach), self.by)


class Samples:
    """Units that are samples. `cells[c, p]` counts those of class c in piece p, and the row runs through the cells
    in that order. So only the pieces that a batch touches need their index read."""

    def __init__(self, setting: Setting, pieces: Pieces, cells: Array, rule: Rule, by: str = "") -> None:
        self.rule, self.counts = rule, cells.sum(axis=1, dtype=np.int64)
        self._setting, self._pieces, self._by = setting, pieces, by
        self._class_starts = np.concatenate([[0], np.cumsum(self.counts)])
        self._cell_starts = np.zeros(cells.size + 1, np.int64)
        self._cell_starts[1:] = cells.ravel()
        np.cumsum(self._cell_starts, out=self._cell_starts)
        self._by_class = functools.lru_cache(pieces.cache_slots())(functools.partial(_by_class, pieces, by, rule))

    def spans(self, positions: Ints) -> Spans:
        positions = self._setting.shuffle(positions, self._class_starts)
        cells = np.searchsorted(self._cell_starts, positions, "right") - 1
        within = positions - self._cell_starts[cells]
        classes, pieces = np.divmod(cells, len(self._pieces)) if self._by else (cells, cells)
        for piece, at in groups(pieces) if self._by else ():
            order, starts = self._by_class(piece)
            within[at] = order[starts[classes[at]] + within[at]]
        return Spans(self._pieces.positions(pieces, within))


def _by_class(pieces: Pieces, by: str, rule: Rule, piece: int) -> tuple[Ints, Ints]:
    """Return a piece's samples sorted by class, and where each class starts among them."""
    classes = np.searchsorted(rule.lengths, pieces.lengths(piece, by)).astype(np.min_scalar_type(len(rule.lengths)))
    counts = np.bincount(classes)
    return np.argsort(classes, kind="stable").astype(np.int32), np.cumsum(counts) - counts
