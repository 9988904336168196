"""Carry tasks out from end to end: build each batch, finish it and send it."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from shardline.codecs.image import Image
from shardline.errors import DecodeError, ShardlineError, StageError, explain
from shardline.pipelines.building import Building, Workshop
from shardline.pipelines.delivery import Delivery
from shardline.pipelines.gathering import Gathering
from shardline.pipelines.packing import packed_batches
from shardline.pipelines.plans.epoch import Block
from shardline.pipelines.plans.packed import Pack
from shardline.pipelines.plans.units import Spans
from shardline.pipelines.recipe import Function
from shardline.pipelines.stats import LOAD, PROCESS, TRANSFER, Clock
from shardline.pipelines.tasks import Task, Tasks

_STAND_INS = 100
_MOST_JOINED = 2 << 20


@dataclass(slots=True)
class Made:
    batch: Any
    samples: int
    skipped: Sequence[DecodeError]
    clock: Clock | None
    """Batches that were built together have one clock, which the last of them carries."""


class Maker:
    """Makes the batches of one epoch. With `marks`, each has `__valid__`."""

    def __init__(self, shop: Workshop, tasks: Tasks, pack: Pack | None, delivery: Delivery, marks: bool) -> None:
        self._shop, self._tasks, self._pack, self._delivery = shop, tasks, pack, delivery
        recipe = shop.recipe
        self._marks = marks or any(isinstance(step, tuple) and "__valid__" in step for step in recipe.finish)
        images = [getattr(field, "decoder", None) for field in (recipe.fields or {}).values()]
        self._pixel_bytes = sum(int(np.prod(i.shape())) * i.levels.itemsize for i in images if isinstance(i, Image))
        self._growth = 1.0
        self._bare = pack is not None and recipe.finish[:1] == ((pack.member,),)
        self._counted = pack.member if pack else "__key__"
        self.joins = False
        """Whether the last batch was small and needed no Python for each sample, so that the next may be joined."""

    def cost(self, task: Task) -> int:
        """Estimate a batch's bytes before it is built, from its images' size and from earlier batches."""
        return len(task.rows) * self._pixel_bytes + int(task.stored * self._growth)

    def __call__(self, tasks: list[Task]) -> Iterator[Made]:
        """Yield the batches of consecutive tasks. An error comes at its task's turn."""
        for _, block in itertools.groupby(tasks, lambda task: id(task.block)):
            alike, clock = list(block), Clock()
            batches = self._together(alike) if len(alike) > 1 and self.joins else None
            if batches is None:
                yield from map(self.one, alike)
                continue
            clock.lap(LOAD)
            for task, batch in zip(alike, batches, strict=True):
                try:
                    count, real = len(batch[self._counted]), bool(task.block.real[task.number])
                    batch = self._finish(batch, count, real, task, clock)
                except Exception as cause:
                    _blame(task, cause)
                yield Made(batch, count * real, (), clock if task is alike[-1] else None)

    def one(self, task: Task) -> Made:
        try:
            return self._alone(task)
        except Exception as cause:
            _blame(task, cause)

    def _together(self, tasks: list[Task]) -> list[dict[str, Any]] | None:
        """Return None if the batches must be built one by one, as they must to tell which of them is at fault."""
        shop, batches = self._shop, None
        with contextlib.suppress(Exception):
            if self._pack:
                batches = packed_batches(self._pack, tasks, shop.allocate, self._bare)
            elif (gathering := Gathering(shop.recipe, tasks, shop.allocate)).complete:
                batches = gathering.batches
        if batches:
            self._weigh(batches[0], len(batches[0][self._counted]), tasks[0])
        return batches

    def _alone(self, task: Task) -> Made:
        clock, recipe = Clock(), self._shop.recipe
        building, real = Building(self._shop, task, clock), bool(task.block.real[task.number])
        if self._pack:
            batch: Any = packed_batches(self._pack, [task], self._shop.allocate, self._bare)[0]
            count = len(batch[self._counted])
            clock.lap(LOAD)
        else:
            batch = building.run()
            count = len(building.kept)
        skipped = [building.failures[row] for row in sorted(building.failures)] if building.failures and real else []
        if not count:
            (batch, building), count, real = self._stand_in(building), 1, False
        self._weigh(batch, count, task)
        self.joins = not (building.slow or recipe.assembly or recipe.by_sample) and self.cost(task) <= _MOST_JOINED
        return Made(self._finish(batch, count, real, task, clock, building), count * real, skipped, clock)

    def _weigh(self, batch: Any, count: int, task: Task) -> None:
        if isinstance(batch, dict):
            size = sum([value.nbytes for value in batch.values() if type(value) is np.ndarray])
            self._growth = max(0.9 * self._growth, (size - count * self._pixel_bytes) / max(task.stored, 1), 1.0)

    def _finish(
        self, batch: Any, count: int, real: bool, task: Task, clock: Clock, building: Building | None = None
    ) -> Any:
        recipe = self._shop.recipe
        if self._marks and isinstance(batch, dict):
            batch["__valid__"] = np.full(count, real)
        sent = False
        for at, step in enumerate(recipe.finish):
            if isinstance(step, Function):
                made = (building or Building(self._shop, task, clock)).call((step,), batch)
                both = isinstance(batch, Mapping) and isinstance(made, Mapping)
                kept = {name: batch[name] for name in ("__key__", "__index__", "__valid__") if both and name in batch}
                batch = {**kept, **made} if both else made
                continue
            chosen = _chosen(batch, step)
            if at == len(recipe.finish) - 1:
                # Delivery finds images by their names, which the tuple drops.
                batch, sent = self._send({name: batch[name] for name in chosen}, clock), True
            batch = tuple([batch[name] for name in chosen])
        return batch if sent else self._send(batch, clock)

    def _send(self, batch: Any, clock: Clock) -> Any:
        clock.lap(PROCESS)
        batch = self._delivery.send(batch)
        clock.lap(TRANSFER)
        return batch

    def _stand_in(self, failed: Building) -> tuple[Any, Building]:
        """Make a batch of one sound sample in place of one with none, so that this rank keeps in step."""
        for position in self._tasks.stand_ins(_STAND_INS):
            block = Block(Spans(np.array([position])), [0, 1], [0, 1], np.array([False]), np.zeros(1, np.int64))
            building = Building(self._shop, self._tasks(block)[0], failed.clock)
            batch = building.run()
            if building.kept:
                return batch, building
        raise mostly_bad(failed.failures[0])


def _blame(task: Task, cause: Exception) -> NoReturn:
    if isinstance(cause, ShardlineError | MemoryError):
        raise cause
    problem = f"the batch that begins with this sample cannot be made ({explain(cause)})"
    raise StageError(problem, "The traceback above shows where.", *task.rows.origin(0)) from cause


def mostly_bad(example: DecodeError) -> DecodeError:
    cause = f"most samples fail, too many to skip. This one's member {example.cause}"
    return DecodeError(cause, "Check the members and decoders in decode().", example.shard, example.key, example.member)


def _chosen(batch: Any, names: tuple[str, ...]) -> Sequence[str]:
    if type(batch) is dict and all(map(batch.__contains__, names)):
        return names
    if not isinstance(batch, Mapping):
        raise StageError(f"to_tuple() needs a dict, and the batch is a {type(batch).__name__}", "Drop it.")
    chosen = []
    for name in names:
        chosen.append(next((option for option in (name, *name.split(";")) if option in batch), ""))
        if not chosen[-1]:
            raise StageError(f"to_tuple() names {name!r}, which the batch lacks", f"Choose from {', '.join(batch)}.")
    return chosen
