"""The plan of one epoch, on the ranks that run it now, after any stretches that ran on other numbers of ranks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardline.errors import StateError, UsageError
from shardline.pipelines.plans.deal import Deal, Moves, Relay, ranges
from shardline.pipelines.plans.order import Window
from shardline.pipelines.plans.population import Population
from shardline.pipelines.plans.units import Batching, Setting, Spans
from shardline.shards import chance
from shardline.shards.native import Array, Ints

History = tuple[tuple[int, int], ...]
"""The stretches of an epoch so far: a number of ranks, and the steps that each of them took.

So that a state stays small, all stretches after the first `_MOST_STRETCHES` are summed into one more pair: the batches
of all ranks together, and the steps.
"""

_MOST_STRETCHES = 40

# The first block is one batch, so that it comes soon. Later ones grow, in spans, to share the cost of planning.
_SECOND_BLOCK = 1 << 11
_LARGEST_BLOCK = 1 << 15


def extended(history: History, world: int, steps: int) -> History:
    """Return the history after `steps` more steps on `world` ranks."""
    if not steps:
        return history
    if len(history) > _MOST_STRETCHES:
        return (*history[:-1], (history[-1][0] + world * steps, history[-1][1] + steps))
    if history and history[-1][0] == world:
        return (*history[:-1], (world, history[-1][1] + steps))
    return (*history, (world * steps if len(history) == _MOST_STRETCHES else world, steps))


@dataclass(frozen=True, slots=True)
class Block:
    """Some consecutive batches of one rank. Batch i has the spans from `bounds[i]` to `bounds[i + 1]`, and the
    units from `unit_bounds[i]` on. It is a filler unless `real[i]`. Each span has a seed for its augmentation."""

    spans: Spans
    bounds: list[int]
    unit_bounds: list[int]
    real: Array
    seeds: Ints


class Epoch:
    """`steps` counts the whole epoch, the `done` ones included. All ranks work out the same on their own."""

    def __init__(
        self, population: Population, batching: Batching, epoch: int, window: Window, history: History, world: int
    ) -> None:
        if not (population.selection.catalog.shards or population.endless):
            # Only a writer that was given nothing makes a dataset of no shards. Any other emptiness is likely a slip.
            self.window, self.done, self.steps, self.has_fillers = window, 0, 0, False
            return
        if not len(population):
            raise UsageError("the dataset has no samples", "Check the source, and any where() or take().")
        self._setting = Setting(population, epoch, window, history[0][0] if history else world)
        self._units = batching.units(self._setting)
        self.window = window
        self._rests: list[Moves] = []
        self.done = sum(steps for _, steps in history)
        # One more step shows which stretch these ranks belong to.
        stretches, counts, rule = extended(history, world, 1), self._units.counts, self._units.rule
        for number, (ranks, steps) in enumerate(stretches[:_MOST_STRETCHES]):
            key = None if population.seed is None else population.key("steps", epoch, number)
            deal, last = Deal(rule, counts, ranks, key), number == len(stretches) - 1
            if steps - last > deal.steps:
                raise StateError("the state counts more steps than its epoch has", "Load a state that was not edited.")
            if not last and number < _MOST_STRETCHES - 1:
                counts, rest = deal.rest(steps)
                self._rests.append(rest)
        self._deal: Deal | Relay = deal
        self._earlier = self.done - (stretches[-1][1] - 1)
        if len(stretches) > _MOST_STRETCHES:
            first = ranks * steps + stretches[-1][0] - world
            self._deal, self._earlier = Relay(deal, first, world, rule.drop_last), self.done
        self.steps, self.has_fillers = self._earlier + self._deal.steps, self._deal.has_fillers
        if not self.steps:
            cause = f"there is too little data ({counts.sum()}) for one full batch on each of {world} ranks"
            raise UsageError(cause, "Use smaller batches, or drop_last=False.")

    def blocks(self, rank: int, steps: range) -> Iterator[Block]:
        """Plan `steps` of one rank, a few at a time. Shards that are fetched are planned no more than a window on."""
        steps = range(steps.start - self._earlier, steps.stop - self._earlier, steps.step)
        in_place = self._setting.population.selection.catalog.in_place
        largest = _LARGEST_BLOCK if in_place else min(self.window.size or _LARGEST_BLOCK, _LARGEST_BLOCK)
        count, target = 1, min(_SECOND_BLOCK, largest)
        while steps:
            block = self._block(rank, steps[:count])
            yield block
            steps, count = steps[count:], max(count * target // block.bounds[-1], 1)
            target = min(4 * target, largest)

    def _block(self, rank: int, steps: range) -> Block:
        positions, sizes, real = self._deal.batches(rank, np.arange(steps.start, steps.stop, steps.step))
        for rest in reversed(self._rests):
            positions = rest(positions)
        spans = self._units.spans(positions)
        seeds = chance.draws(self._setting.key("augmentation"), positions)
        bounds = unit_bounds = np.concatenate([[0], np.cumsum(sizes)])
        if spans.counts is not None:
            bounds = np.concatenate([[0], np.cumsum(spans.counts)])[unit_bounds]
            seeds = chance.draws(0, ranges(seeds >> 1, spans.counts))
        return Block(spans, bounds.tolist(), unit_bounds.tolist(), real, seeds)
