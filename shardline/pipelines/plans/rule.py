"""Cut a row of units into batches, by arithmetic on counts alone.

Units are samples, packed rows or balanced batches. They lie sorted by class, where a class is a range of lengths.
A *round* gives one batch to each rank.
"""

import math
from dataclasses import dataclass

import numpy as np

from shardline.shards import chance
from shardline.shards.native import Ints

Runs = list[tuple[int, int]]
"""Consecutive batches, as pairs of a size and how many batches have it."""

_MOST_PADDING = 0.045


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

    def cut(self, counts: Ints, world: int, key: int | None) -> Runs:
        """Return whole rounds of batches, equally many for any `key`. A batch is empty only if there are fewer units
        than batches. With `drop_last`, a last round that is not full is there to be left out."""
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
        if key is not None and self.reach > 1:
            runs = self._vary(runs, counts, chance.key_of(key, "ends"))
        return [*runs, (0, missing)]

    def _even(self, total: int, size: int, world: int) -> Runs:
        full, left = divmod(total, size * world)
        if not left:
            return [(size, full * world)]
        # A remainder that would leave some rank with under two samples is shared with the round before it.
        shared = 1 if full and world > 1 and size > 1 and left < 2 * world and not self.drop_last else 0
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

    def _vary(self, runs: Runs, counts: Ints, key: int) -> Runs:
        """Where lengths are sparse, batches end at the edges of classes, and no shuffle changes what they hold. So
        move such ends by one unit at random, if the batch that grows keeps its cap and gets little padding."""
        edges = np.concatenate([[0], np.cumsum(counts)])
        sums = np.concatenate([[0], np.cumsum(counts * self.lengths.astype(float))])

        def fits(start: int, stop: int) -> bool:
            top = np.searchsorted(edges, stop) - 1
            low, high = np.interp([start, stop], edges, sums)
            padded = (stop - start) * self.lengths[top]
            return bool(stop - start <= self.caps[top] and high - low >= (1 - _MOST_PADDING) * padded)

        end = 0
        for at, coin in enumerate(chance.draws(key, np.arange(len(runs) - 1)).tolist()):
            (left, lefts), (right, rights) = runs[at : at + 2]
            end += left * lefts
            if lefts == rights == 1 and coin % 2 and end in edges:
                moves = [1] if right > 1 and fits(end - left, end + 1) else []
                moves += [-1] if left > 1 and fits(end - 1, end + right) else []
                move = moves[coin // 2 % len(moves)] if moves else 0
                runs[at : at + 2], end = [(left + move, 1), (right - move, 1)], end + move
        return runs
