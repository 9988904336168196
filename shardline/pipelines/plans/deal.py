"""Deal the batches of a row of units to ranks. `rule` explains units, classes and rounds."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from shardline.pipelines.plans.rule import Rule
from shardline.shards import chance
from shardline.shards.native import Array, Ints, kernel

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, slots=True)
class Moves:
    """A row that is made of stretches of another row: they end at `ends`, and lie `shifts` further on in the other."""

    ends: Ints
    shifts: Ints

    def __call__(self, positions: Ints) -> Ints:
        return positions + self.shifts[np.searchsorted(self.ends, positions, "right")]


class Deal:
    """The positions that each of `world` ranks gets at each step.

    Equal rounds in a row are one *pattern*, and patterns within one class are one *band*. With a `key`, the bands take
    turns, each spread evenly over the epoch. A rank's share of a class is one stretch of positions, and those
    stretches lie in the order of the ranks, so that each rank stays in its own lane.
    """

    def __init__(self, rule: Rule, counts: Ints, world: int, key: int | None) -> None:
        self.world, self._key = world, key
        self._class_starts = np.concatenate([[0], np.cumsum(counts)])
        sizes, batches = np.array(rule.cut(counts, world, key), np.int64).T
        run_ends = np.cumsum(batches)
        self.steps = int(counts[0] // (rule.caps[0] * world) if rule.drop_last else run_ends[-1] // world)
        self.has_fillers = not rule.drop_last and bool(batches[sizes == 0].any())
        self._firsts = np.unique(np.concatenate([[0], run_ends // world, -(-run_ends // world)]))
        self._rounds = np.diff(self._firsts)
        self._sizes = sizes[np.searchsorted(run_ends, self._firsts[:-1, None] * world + np.arange(world), "right")]
        totals = self._sizes * self._rounds[:, None]
        edges = np.concatenate([[0], np.cumsum(totals.sum(axis=1))])

        low, high = (np.searchsorted(self._class_starts, ends, "right") for ends in (edges[:-1], edges[1:] - 1))
        opens = np.ones(len(totals), bool)
        opens[1:] = low[:-1] != high[1:]
        bands, self._bands = np.cumsum(opens) - 1, np.flatnonzero(opens)
        above = np.cumsum(totals, axis=0) - totals
        shares = np.add.reduceat(totals, self._bands) if len(totals) else totals
        lanes = edges[self._bands, None] + np.cumsum(shares, axis=1) - shares - above[self._bands]
        self._starts = lanes[bands] + above
        # A round that spans two classes gives one to its first seats and the other to its last. Golden steps spread
        # both kinds evenly over the ranks, so that no lane drifts far from its place.
        self._seats = np.arange(world)
        if len(counts) > 1:
            self._seats = np.argsort(np.argsort(self._seats * _GOLDEN % 1, kind="stable"))

    def batches(self, rank: int, steps: Ints) -> tuple[Ints, Ints, Array]:
        """Return the rank's positions over `steps`, each batch's size, and whether it is real and not a filler."""
        return self.spread(*self.locate(self._seats[rank], steps), rank)

    def locate(self, seats: Ints, steps: Ints) -> tuple[Ints, Ints]:
        """Return the starts and sizes of some batches, for `spread`."""
        rounds = steps if self._schedule is None else self._schedule[steps]
        patterns = np.searchsorted(self._firsts, rounds, "right") - 1
        sizes = self._sizes[patterns, seats]
        return self._starts[patterns, seats] + (rounds - self._firsts[patterns]) * sizes, sizes

    def spread(self, starts: Ints, sizes: Ints, rank: int) -> tuple[Ints, Ints, Array]:
        real = sizes > 0
        starts, sizes = np.where(real, starts, rank % self._class_starts[-1]), np.maximum(sizes, 1)
        return self._into_lanes(ranges(starts, sizes)), sizes, real

    def rest(self, steps: int) -> tuple[Ints, Moves]:
        """Return what is left once every rank has taken `steps` batches: each class's count, and the shorter row."""
        if self._schedule is None:
            taken = np.clip(steps - self._firsts[:-1], 0, self._rounds)
        else:
            patterns = np.searchsorted(self._firsts, self._schedule[:steps], "right") - 1
            taken = np.bincount(patterns, minlength=len(self._rounds))
        _, classes, starts, sizes = self._stretches(taken)
        starts = self._into_lanes(starts)
        counts = np.zeros(len(self._class_starts) - 1, np.int64)
        np.add.at(counts, classes, sizes)
        order = np.argsort(starts)
        ends = np.cumsum(sizes[order])
        return counts, Moves(ends, (starts + sizes)[order] - ends)

    @functools.cached_property
    def _schedule(self) -> Ints | None:
        if self._key is None or len(self._bands) < 2:
            return None
        lengths = np.add.reduceat(self._rounds, self._bands)
        times = chance.uniforms(self._key, np.arange(self.steps))
        times += ranges(np.zeros_like(lengths), lengths)
        times /= np.repeat(lengths, lengths)
        return np.argsort(times, kind="stable")

    @functools.cached_property
    def _lanes(self) -> Moves:
        ranks, classes, starts, sizes = self._stretches(np.zeros_like(self._rounds))
        by_lane = np.argsort(classes * self.world + ranks, kind="stable")
        shifts = np.empty_like(starts)
        shifts[by_lane] = np.cumsum(sizes[by_lane]) - (starts + sizes)[by_lane]
        order = np.argsort(starts)
        return Moves((starts + sizes)[order], shifts[order])

    def _into_lanes(self, positions: Ints) -> Ints:
        return self._lanes(positions) if self.world > 1 and len(self._class_starts) > 2 else positions

    def _stretches(self, taken: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """Return the rank, class, start and size of each stretch that is left after `taken` rounds of each pattern."""
        starts, sizes = self._starts[:, self._seats], self._sizes[:, self._seats]
        bounds = ((starts + sizes * rounds[:, None]).ravel() for rounds in (taken, self._rounds))
        owners, classes, lows, highs = split(self._class_starts, *bounds)
        return owners % self.world, classes, self._class_starts[classes] + lows, highs - lows


class Relay:
    """The batches of a deal from number `first` on, counted step by step, handed in turn to any number of ranks.

    One number tells how far that has come, however often the ranks change. In exchange, they leave their lanes.
    """

    def __init__(self, deal: Deal, first: int, world: int, drop_last: bool) -> None:
        self._deal, self._first, self._world = deal, first, world
        self._full, left = divmod(max(deal.steps * deal.world - first, 0), world)
        self.steps, self.has_fillers = self._full, deal.has_fillers
        if left and not drop_last:
            # The last batches are too few to go round, so the largest are cut into parts.
            starts, sizes = self._locate(self._full * world + np.arange(left))
            parts = np.ones(left, np.int64)
            for _ in range(world - left):
                parts[np.argmax(sizes / (parts + 1))] += 1
            numbers, starts, sizes, parts = ranges(0 * parts, parts), *np.repeat([starts, sizes, parts], parts, axis=1)
            lows, highs = sizes * numbers // parts, sizes * (numbers + 1) // parts
            self._last = starts + lows, highs - lows
            self.steps, self.has_fillers = self._full + 1, deal.has_fillers or bool((highs == lows).any())

    def batches(self, rank: int, steps: Ints) -> tuple[Ints, Ints, Array]:
        starts, sizes = self._locate(steps[steps < self._full] * self._world + rank)
        if len(starts) < len(steps):
            starts, sizes = np.append(starts, self._last[0][rank]), np.append(sizes, self._last[1][rank])
        return self._deal.spread(starts, sizes, rank)

    def _locate(self, numbers: Ints) -> tuple[Ints, Ints]:
        steps, seats = np.divmod(self._first + numbers, self._deal.world)
        return self._deal.locate(seats, steps)


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """Join `range(start, start + size)` for each pair."""
    return np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())


@kernel
def split(edges: Ints, starts: Ints, stops: Ints) -> Ints:
    """Cut ranges at `edges`. Return, for each part that is not empty, its range, the interval between edges that it
    lies in, and its start and stop within that interval."""
    firsts, parts = np.zeros(len(starts), np.int64), np.empty((4, 0), np.int64)
    # All searches go step by step together, so that none waits for memory or a branch.
    width = len(edges)
    while width > 1:
        half = width // 2
        for i in range(len(starts)):
            firsts[i] += half * (edges[firsts[i] + half] <= starts[i])
        width -= half
    for counting in (True, False):
        count = 0
        for i in range(len(starts)):
            at, low = firsts[i], starts[i]
            while low < stops[i] and at + 1 < len(edges):
                high = min(stops[i], edges[at + 1])
                if high > low and not counting:
                    parts[0, count], parts[1, count] = i, at
                    parts[2, count], parts[3, count] = low - edges[at], high - edges[at]
                count, at, low = count + (high > low), at + 1, high
        if counting:
            parts = np.empty((4, count), np.int64)
    return parts
