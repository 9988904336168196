"""The plan for shards whose samples nobody has counted. It is made a few shards at a time, as they are scanned."""

import itertools
import sys
from collections.abc import Iterator

import numpy as np

from shardline.errors import StateError, UsageError
from shardline.pipelines.plans.epoch import Block, Epoch, History
from shardline.pipelines.plans.order import Window, shuffled
from shardline.pipelines.plans.population import Population
from shardline.pipelines.plans.samples import Fixed
from shardline.pipelines.plans.units import Batching, Spans
from shardline.shards import chance
from shardline.shards.native import Ints

UNKNOWN = sys.maxsize
UNCOUNTED = "the shards' sample counts are unknown, so there is no length", "Run `shardline index` on them."

_EMPTY_PASSES = 100


class Stream:
    """Each pass deals the shuffled shards to the ranks, which go through them at their own pace.

    That gives equal steps only where the stream has no end, or is cut to a length by `repeat().take(n)`.
    """

    has_fillers = False

    def __init__(
        self, population: Population, batching: Fixed, epoch: int, window: Window, history: History, world: int
    ) -> None:
        self._population, self._batching, self._epoch, self._world = population, batching, epoch, world
        self._repeats = population.endless or bool(population.draws)
        if world > 1 and not self._repeats:
            raise UsageError(
                f"the shards' sample counts are unknown, so {world} ranks cannot be given equal steps",
                "Run `shardline index` on them, with --out if they are read-only, or train on repeat().",
            )
        if any(ranks != world for ranks, _ in history):
            cause = "the state was saved on another number of ranks, from shards whose sample counts are unknown"
            raise StateError(cause, "Resume on as many ranks as before. Indexed shards resume on any number.")
        self.window, self.done = window, sum(steps for _, steps in history)
        cut = population.draws and not population.endless
        self.steps = -(-len(population) // (batching.size * world)) if cut else UNKNOWN

    def blocks(self, rank: int, steps: range) -> Iterator[Block]:
        size = self._batching.size
        step, most = (0 if self.steps == UNKNOWN else -self._epoch * self.steps), max(self.window.size // size, 1)
        held = np.empty((2, 0), np.int64)
        for leg in itertools.chain(self._legs(rank), [None]):
            held = held if leg is None else np.concatenate([held, leg], axis=1)
            count = (held.shape[1] + (size - 1) * (leg is None and not self._batching.drop_last)) // size
            own = np.arange(max(step, steps.start), min(step + count, steps.stop))
            own = own[(own - steps.start) % steps.step == 0] - step
            for first in range(0, len(own), most):
                at = (own[first : first + most, None] * size + np.arange(size)).ravel()
                positions, seeds = held.take(at[at < held.shape[1]], axis=1)
                bounds = [*range(0, len(positions), size), len(positions)]
                yield Block(Spans(positions), bounds, bounds, np.ones(len(bounds) - 1, bool), seeds)
            step, held = step + count, held[:, count * size :]
            if step >= steps.stop:
                return
        if not step:
            raise UsageError("the shards hold too few samples for one batch", "Check the source, and drop_last.")

    def _legs(self, rank: int) -> Iterator[Ints]:
        """Yield, for a few shards at a time, this rank's positions above their seeds."""
        population, catalog = self._population, self._population.selection.catalog
        shards, empty = len(catalog.shards), 0
        for turn in itertools.count(self._epoch * (self.steps == UNKNOWN)) if self._repeats else [self._epoch]:
            numbers = np.arange(shards)
            if population.seed is not None:
                numbers = chance.permutation(population.key("shards", turn), shards)
            # With fewer shards than ranks, those that share one take its samples in turn.
            numbers, share = numbers[rank % shards :: self._world], len(range(rank % shards, self._world, shards))
            empty += 1
            for group in np.split(numbers, range(self.window.tracks, len(numbers), self.window.tracks)):
                list(catalog.each(catalog.index_file, [n for n in group.tolist() if not catalog.shards[n].found.index]))
                counts = [catalog.shards[number].found.samples for number in group.tolist()]
                ordinals = [np.arange(rank // shards, count, share) for count in counts]
                positions = np.concatenate([catalog.starts[n] + own for n, own in zip(group, ordinals, strict=True)])
                if population.seed is not None:
                    key, ends = population.key("order", turn, int(group[0])), np.array([0, len(positions)])
                    positions = positions[shuffled(np.arange(len(positions)), ends, key, *self.window, 1)]
                empty *= not len(positions)
                yield np.stack([positions, chance.draws(population.key("augmentation", turn), positions)])
            if empty > _EMPTY_PASSES:
                raise UsageError(f"rank {rank} gets no samples from its shards", "Use fewer ranks, or more data.")


Plan = Epoch | Stream


def plan_of(
    population: Population, batching: Batching, epoch: int, window: Window, history: History, world: int
) -> Plan:
    if population.selection.catalog.counted:
        return Epoch(population, batching, epoch, window, history, world)
    assert isinstance(batching, Fixed)
    return Stream(population, batching, epoch, window, history, world)
