"""Sequences laid end to end and cut into rows of one length."""

import functools
from dataclasses import dataclass

import numpy as np

from shardline.errors import UsageError
from shardline.pipelines.plans.census import Census
from shardline.pipelines.plans.deal import split
from shardline.pipelines.plans.order import shuffled
from shardline.pipelines.plans.population import Pieces
from shardline.pipelines.plans.rule import Rule
from shardline.pipelines.plans.units import Setting, Spans
from shardline.shards import chance
from shardline.shards.catalog import groups
from shardline.shards.native import Ints

# In a large dataset, sequences change neighbours only within this many, so that a row's bytes lie close together.
_NEIGHBOURS = 1024


@dataclass(frozen=True, slots=True)
class Pack:
    member: str
    length: int
    size: int
    drop_last: bool

    def units(self, setting: Setting) -> "PackedRows":
        return PackedRows(self, setting)


class PackedRows:
    """Units that are rows. Each piece's sequences are shuffled and joined, the pieces are joined, the stream is cut
    into rows, and the rows are shuffled like samples. Only the stream's last row is short."""

    def __init__(self, pack: Pack, setting: Setting) -> None:
        self._setting, self._length = setting, pack.length
        self._pieces = pieces = Pieces(setting.population, setting.epoch)
        column = f"{pack.member}.length"
        totals = Census.of(setting.population, column).totals[pieces.numbers]
        for piece in pieces.subsets:
            totals[piece] = pieces.lengths(piece, column).sum()
        self._edges = np.concatenate([[0], np.cumsum(totals)])
        if not self._edges[-1]:
            raise UsageError(f"every {pack.member!r} is empty, so there is nothing to pack", "Check the member.")
        self.counts = -(-self._edges[-1:] // pack.length)
        self.rule = Rule.plain(pack.size, pack.drop_last)
        self._stream = functools.lru_cache(pieces.cache_slots())(functools.partial(_stream, setting, pieces, column))

    def spans(self, positions: Ints) -> Spans:
        firsts = self._setting.shuffle(positions, np.append(0, self.counts)) * self._length
        rows, pieces, lows, highs = split(self._edges, firsts, np.minimum(firsts + self._length, self._edges[-1]))
        found = []
        for piece, at in groups(pieces):
            order, edges = self._stream(piece)
            parts, sequences, starts, stops = split(edges, lows[at], highs[at])
            found.append(np.stack([at[parts], order[sequences], starts, stops]))
        spans = np.concatenate(found, axis=1)
        parts, within, starts, stops = spans[:, np.argsort(spans[0], kind="stable")]
        return Spans(self._pieces.positions(pieces[parts], within), np.bincount(rows[parts]), starts, stops)


def _stream(setting: Setting, pieces: Pieces, column: str, piece: int) -> tuple[Ints, Ints]:
    """Return the order of a piece's sequences, and the edges between them once they are joined."""
    lengths = pieces.lengths(piece, column)
    order = np.arange(len(lengths))
    if setting.population.seed is not None:
        key = chance.key_of(setting.key("sequences"), piece)
        order = shuffled(order, np.array([0, len(order)]), key, _NEIGHBOURS if setting.window.size else 0, 1, 1)
    return order.astype(np.int32), np.concatenate([[0], np.cumsum(lengths[order])])
