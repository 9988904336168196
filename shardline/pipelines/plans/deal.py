"""Cut a row of units into batches and deal them to ranks, by arithmetic on counts alone.

Units are samples, packed rows or balanced batches. They lie sorted by class, where a class is a range of lengths.
A *round* gives one batch to each rank.
"""

import math
from dataclasses import dataclass

import numpy as np

from shardline.shards import chance
from shardline.shards.native import Array, Ints

Runs = list[tuple[int, int]]
"""Consecutive batches, as pairs of a size and how many batches have it."""


@dataclass(frozen=True, slots=True)
class Rule:
    """A batch that holds a unit of class c has at most `caps[c]` units. Its classes' `lengths` differ by a factor
    of at most `reach`."""

    caps: Ints
    lengths: Ints
    reach: float = math.inf
    drop_last: bool = False

    @classmethod
    def plain(cls, size: int, drop_last: bool = False) -> "Rule":
        return cls(np.array([size]), np.array([1]), drop_last=drop_last)

    def cut(self, counts: Ints, world: int) -> Runs:
        """Return whole rounds of batches. A batch is empty only if there are fewer units than batches."""
        if len(counts) == 1:
            return self._even(int(counts[0]), int(self.caps[0]), world)
        runs = self._fill(counts)
        missing = -sum(count for _, count in runs) % world
        while missing and (largest := max(size for size, _ in runs)) > 1:
            at = max(at for at, (size, _) in enumerate(runs) if size == largest)
            halved = min(runs[at][1], missing)
            parts = [(largest, runs[at][1] - halved), (largest - largest // 2, halved), (largest // 2, halved)]
            runs[at : at + 1] = [run for run in parts if run[1]]
            missing -= halved
        return [*runs, (0, missing)]

    def _even(self, total: int, size: int, world: int) -> Runs:
        full, left = divmod(total, size * world)
        if self.drop_last or not left:
            return [(size, full * world)]
        # A remainder that would leave some rank with under two samples is shared with the round before it.
        shared = 1 if full and world > 1 and size > 1 and left < 2 * world else 0
        batches = (1 + shared) * world
        small, larger = divmod(left + shared * size * world, batches)
        return [(size, (full - shared) * world), (small + 1, larger), (small, batches - larger)]

    def _fill(self, counts: Ints) -> Runs:
        runs: Runs = []
        held = newest = shortest = previous = 0
        for count, cap, length in zip(counts.tolist(), self.caps.tolist(), self.lengths.tolist(), strict=True):
            if not count:
                continue
            if held and (held >= cap or length > self.reach * max(shortest, 1e-9)):
                # Ending the batch inside a class, not at its edge, lets the shuffle change what the batch holds.
                moved = newest // 2 if length <= self.reach * previous and newest // 2 < cap else 0
                runs.append((held - moved, 1))
                held, shortest = moved, previous
            if not held or held + count >= cap:
                shortest = length
            full, held = divmod(held + count, cap)
            if full:
                runs.append((cap, full))
            newest, previous = min(held, count), length
        return [*runs, (held, 1)] if held else runs


@dataclass(frozen=True, slots=True)
class Rest:
    """The units that some steps left, as a shorter row: its stretches end at `ends` and lay `shifts` further on."""

    counts: Ints
    ends: Ints
    shifts: Ints

    def earlier(self, positions: Ints) -> Ints:
        return positions + self.shifts[np.searchsorted(self.ends, positions, "right")]


class Deal:
    """The positions that each of `world` ranks gets at each step.

    Equal rounds in a row are one *pattern*, and patterns within one class are one *band*. A rank's share of a band
    is one stretch of positions, so that it stays in the rank's lane. With a `key`, the bands take turns, each spread
    evenly over the epoch.
    """

    def __init__(self, rule: Rule, counts: Ints, world: int, key: int | None) -> None:
        self._class_starts = np.concatenate([[0], np.cumsum(counts)])
        sizes, batches = np.array(rule.cut(counts, world), np.int64).T
        run_ends = np.cumsum(batches)
        self.steps = int(run_ends[-1]) // world
        self.has_fillers = bool(batches[sizes == 0].any())
        self._firsts = np.unique(np.concatenate([[0], run_ends // world, -(-run_ends // world)]))
        self._rounds = np.diff(self._firsts)
        self._sizes = sizes[np.searchsorted(run_ends, self._firsts[:-1, None] * world + np.arange(world), "right")]
        totals = self._sizes * self._rounds[:, None]
        edges = np.concatenate([[0], np.cumsum(totals.sum(axis=1))])
        self._dealt = int(edges[-1])

        low, high = (np.searchsorted(self._class_starts, ends, "right") for ends in (edges[:-1], edges[1:] - 1))
        opens = np.ones(len(totals), bool)
        opens[1:] = low[:-1] != high[1:]
        bands, band_firsts = np.cumsum(opens) - 1, np.flatnonzero(opens)
        above = np.cumsum(totals, axis=0) - totals
        shares = np.add.reduceat(totals, band_firsts) if self.steps else totals
        lanes = edges[band_firsts, None] + np.cumsum(shares, axis=1) - shares - above[band_firsts]
        self._starts = lanes[bands] + above

        self._schedule: Ints | None = None
        if key is not None and len(band_firsts) > 1:
            lengths = np.add.reduceat(self._rounds, band_firsts)
            times = np.arange(self.steps) - np.repeat(self._firsts[band_firsts], lengths)
            times = (times + chance.uniforms(key, np.arange(self.steps))) / np.repeat(lengths, lengths)
            self._schedule = np.argsort(times, kind="stable")

    def batches(self, rank: int, steps: range) -> tuple[Ints, Ints, Array]:
        """Return the rank's positions over `steps`, each batch's size, and whether it is real and not a filler."""
        rounds = np.arange(steps.start, steps.stop, steps.step)
        rounds = rounds if self._schedule is None else self._schedule[rounds]
        patterns = np.searchsorted(self._firsts, rounds, "right") - 1
        sizes = self._sizes[patterns, rank]
        real = sizes > 0
        starts = self._starts[patterns, rank] + (rounds - self._firsts[patterns]) * sizes
        starts, sizes = np.where(real, starts, rank % self._dealt), np.maximum(sizes, 1)
        return ranges(starts, sizes), sizes, real

    def rest(self, steps: int) -> Rest:
        """Return what is left once every rank has taken `steps` batches."""
        if self._schedule is None:
            taken = np.clip(steps - self._firsts[:-1], 0, self._rounds)
        else:
            patterns = np.searchsorted(self._firsts, self._schedule[:steps], "right") - 1
            taken = np.bincount(patterns, minlength=len(self._rounds))
        starts = np.append(self._starts + self._sizes * taken[:, None], self._dealt)
        sizes = np.append(self._sizes * (self._rounds - taken)[:, None], self._class_starts[-1] - self._dealt)
        order = np.lexsort((sizes, starts))
        starts, sizes = starts[order], sizes[order]
        ends = np.cumsum(sizes)
        # A class begins, in the shorter row, after all that is left before its old start.
        at = np.maximum(np.searchsorted(starts, self._class_starts, "right") - 1, 0)
        class_starts = ends[at] - sizes[at] + np.clip(self._class_starts - starts[at], 0, sizes[at])
        return Rest(np.diff(class_starts), ends, starts + sizes - ends)


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """Join `range(start, start + size)` for each pair."""
    return np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
