"""What every kind of batching has in common."""

from dataclasses import dataclass
from typing import Protocol

from shardline.pipelines.plans.order import Window, shuffled
from shardline.pipelines.plans.population import Population
from shardline.pipelines.plans.rule import Rule
from shardline.shards.native import Ints


@dataclass(frozen=True, slots=True)
class Setting:
    """All that an epoch's order depends on. `lanes` is the number of ranks on which the epoch began."""

    population: Population
    epoch: int
    window: Window
    lanes: int

    def key(self, purpose: str) -> int:
        return self.population.key(purpose, self.epoch)

    def shuffle(self, positions: Ints, class_starts: Ints) -> Ints:
        if self.population.seed is None:
            return positions
        return shuffled(positions, class_starts, self.key("order"), *self.window, self.lanes)


@dataclass(frozen=True, slots=True)
class Spans:
    """What some units hold: the samples at `positions` of the dataset, `counts` of them for each unit (None for
    one), and where only a part of each is meant, its `starts` and `stops` along the first axis."""

    positions: Ints
    counts: Ints | None = None
    starts: Ints | None = None
    stops: Ints | None = None


class Units(Protocol):
    """One epoch's units: how many each class has, how they form batches, and what the unit at a position holds."""

    counts: Ints
    rule: Rule

    def spans(self, positions: Ints) -> Spans: ...


class Batching(Protocol):
    """A frozen dataclass of settings. Its name and values go into the fingerprint of saved states."""

    def units(self, setting: Setting) -> Units: ...
