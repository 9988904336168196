"""`Loader`: where and when batches are made, and how far the epochs have come."""

import logging
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import cloudpickle

from shardline.errors import EndlessError, ShardlineError, StateError, UsageError, one_of, whole_number
from shardline.pipelines import state
from shardline.pipelines.making import Made, mostly_bad
from shardline.pipelines.plans.packed import Pack
from shardline.pipelines.plans.population import Population
from shardline.pipelines.plans.stream import UNCOUNTED, UNKNOWN, Plan, plan_of
from shardline.pipelines.plans.units import Batching
from shardline.pipelines.ranks import SharedEpoch, Worker, dataloader_worker, find_rank
from shardline.pipelines.recipe import Recipe
from shardline.pipelines.running import Options, Runner
from shardline.pipelines.state import Place
from shardline.pipelines.stats import Stats
from shardline.pipelines.trainers import Follower, calling_loop
from shardline.storage.cores import usable_cores
from shardline.storage.files import byte_count

_LOG = logging.getLogger("shardline")
MOST_WORKERS = 32
_SKIPS_BEFORE_JUDGING = 100


class Loader:
    """Each `for` loop is one epoch of this rank's batches. After a `break`, the next loop starts the next epoch.

    After `load_state_dict`, after an error, and in an endless stream, it goes on from the next undelivered batch.
    """

    batch_sampler = None
    """Lightning reads this of anything that has a `sampler`."""

    def __init__(
        self,
        population: Population,
        batching: Batching,
        recipe: Recipe,
        depth: int | None,
        workers: int | None,
        device: Any,
        to: str,
        rank: int | None,
        world_size: int | None,
        on_error: str,
        memory: int | str,
    ) -> None:
        one_of("on_error", on_error, ("raise", "skip"))
        adapts = depth is None and workers is None and device is None
        depth = None if depth is None else whole_number("depth", depth)
        workers = min(usable_cores(), MOST_WORKERS) if workers is None else whole_number("workers", workers, 0)
        self._options = Options(depth, workers, device, to, on_error == "skip", byte_count("memory", memory), adapts)
        self._population, self._batching, self._recipe, self._given = population, batching, recipe, (rank, world_size)
        self._place = Place(0, (), population.default_window())
        self._world, self._delivered, self._passes = 1, 0, 0
        self._then: int | None = None
        """The epoch that a new loop starts, once a loop has taken batches of this one."""
        self._follower = Follower()
        self._inherited: tuple[int, tuple[int, int]] | None = None
        """The process that unpickled this loader, and the rank and world size of the one that pickled it."""
        self._running: object | None = None
        self._shared, self._stats = SharedEpoch(), Stats()
        self._begin_process()
        self._plan(self._place)

    def __iter__(self) -> Iterator[Any]:
        if worker := dataloader_worker():
            if self._shared.missed_state:
                return _too_late()
            epoch, self._passes = self._shared.claim(worker, self._passes), self._passes + 1
            if epoch != self._place.epoch or self._delivered:
                self._move(self._place.at_start_of(epoch))
        elif self._follower.ahead:
            self._move(self._reached())
            if not calling_loop():
                self._follower.ahead = 0
        return self._loop(worker)

    def __len__(self) -> int:
        """Return the steps of the running or the coming epoch, any before a resume included. All ranks agree."""
        if self._population.endless:
            raise EndlessError("an endless loader has no length", "Give its epochs one with repeat().take(n).")
        if (steps := self._plan(self._current()).steps) == UNKNOWN:
            raise EndlessError(*UNCOUNTED)
        return steps

    @property
    def epoch(self) -> int:
        """The number of the running or the coming epoch."""
        return self._current().epoch

    @property
    def sampler(self) -> Any:
        """Where trainers such as Lightning look for `set_epoch`."""
        return SimpleNamespace(set_epoch=self._follow_trainer)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop run `epoch`. A loaded state of that same epoch keeps its place."""
        epoch = whole_number("epoch", epoch, 0)
        # Accelerate makes this call on every rank, and gives no other sign that it is about to share the batches out.
        if sys._getframe(1).f_globals.get("__name__") == "accelerate.data_loader" and self._rank()[1] > 1:
            cause = "Accelerate would share out batches that are one rank's share already"
            raise UsageError(cause, "Give accelerator.prepare() the loader itself, with no DataLoader around it.")
        spent = self._then is not None or self._shared.claimed is not None
        if epoch != self._place.epoch or (spent and not self._running):
            self._move(self._place.at_start_of(epoch))
        elif spent:
            self._then = epoch

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch delivered, as a little JSON that is the same on every rank."""
        if self._shared.claimed is not None:
            cause = "this loader ran in DataLoader workers, where it cannot tell which batches reached you"
            raise StateError(cause, "Loop over the loader itself: it has workers of its own.")
        return state.save(self._reached(), self._population, self._batching)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from a saved place, on this or any other number of ranks."""
        place = state.load(saved, self._population, self._batching)
        self._plan(place)
        self._move(place)

    def stats(self) -> dict[str, Any]:
        """Return the counts of `batches`, `samples` and `skipped` samples, the seconds that all workers spent in
        `load`, `decode`, `process` and `transfer`, the `slowest` of those, and the seconds that the caller `waited`."""
        return self._stats.report()

    def close(self) -> None:
        """End any loop, and give back threads, processes and memory. A later loop takes them again."""
        self._running = None
        _close(self._runner, self._process)

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Loader({self._batching} of {self._population}, epoch {self.epoch})"

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask, and plain pickle refuses the lambdas in a recipe.
        own = {"_runner": None, "_planned": None, "_running": None, "_process": None}
        return {**vars(self), **own, "_inherited": self._rank(), "_recipe": cloudpickle.dumps(self._recipe)}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values, _recipe=cloudpickle.loads(values["_recipe"]))
        self._inherited = os.getpid(), values["_inherited"]
        self._begin_process()

    def _begin_process(self) -> None:
        """Make what cannot pass from one process to another."""
        pack = self._batching if isinstance(self._batching, Pack) else None
        self._runner = Runner(self._population.selection, pack, self._recipe, self._options)
        self._process = os.getpid()
        self._running = None
        self._planned: tuple[tuple[Place, int], Plan] | None = None
        weakref.finalize(self, _close, self._runner, self._process)
        if "torch.utils.data" in sys.modules:
            sys.modules["torch.utils.data"].IterableDataset.register(Loader)

    def _rank(self) -> tuple[int, int]:
        # Ranks are looked up late, since a loader is often built before the process group.
        if self._inherited and self._inherited[0] == os.getpid() and dataloader_worker():
            return self._inherited[1]
        return find_rank(*self._given)

    def _follow_trainer(self, epoch: int) -> None:
        self._follower.begin_epoch(self, epoch, self._population.endless)

    def _reached(self) -> Place:
        return self._place.after(self._world, max(self._delivered - self._follower.ahead, 0))

    def _coming(self) -> Place:
        claimed = None if dataloader_worker() else self._shared.claimed
        epoch = self._then if claimed is None else claimed
        return self._reached() if epoch is None else self._place.at_start_of(epoch)

    def _current(self) -> Place:
        return self._place if self._running else self._coming()

    def _move(self, place: Place) -> None:
        if self._process != os.getpid():
            self._begin_process()
        self._runner.stop()
        self._place, self._delivered, self._then, self._running = place, 0, None, None
        self._announce(place.epoch, bool(place.history))

    def _announce(self, epoch: int, midway: bool = False) -> None:
        if not dataloader_worker():
            self._shared.announce(epoch, midway)

    def _plan(self, place: Place) -> Plan:
        key = place, self._rank()[1]
        if self._planned is None or self._planned[0] != key:
            self._planned = None
            self._planned = key, self._planner(*key)()
        return self._planned[1]

    def _planner(self, place: Place, world: int) -> Callable[[], Plan]:
        return partial(plan_of, self._population, self._batching, place.epoch, place.window, place.history, world)

    def _loop(self, worker: Worker | None) -> Iterator[Any]:
        first, stride = worker[:2] if worker else (0, 1)
        while True:
            self._move(self._coming())
            plan = self._plan(self._place)
            yield from self._epoch(plan, range(plan.done + first, plan.steps, stride), bool(worker))
            if not self._population.endless:
                return
            # Workers keep their turns across epochs, or one might never get a step.
            first = (plan.done + first - plan.steps) % stride

    def _epoch(self, plan: Plan, steps: range, inline: bool) -> Iterator[Any]:
        since, (rank, self._world), endless = perf_counter(), self._rank(), self._population.endless
        self._running = token = object()
        try:
            for made in self._runner.run((self._place, rank, self._world), plan, rank, steps, inline) if steps else ():
                self._count(made)
                self._runner.delivery.receive(made.batch)
                if not self._delivered and not endless:
                    self._then = self._place.epoch + 1
                    self._announce(self._then)
                self._delivered += 1
                if last := self._delivered == len(steps):
                    # Trainers that know the length never ask for more, so the run cannot wait for that to end.
                    coming = self._place.at_start_of(self._place.epoch + 1)
                    self._runner.finish((coming, rank, self._world), self._planner(coming, self._world), rank)
                self._stats.waited += perf_counter() - since
                yield made.batch
                since = perf_counter()
                if self._running is not token:
                    if last and not endless:
                        return
                    raise UsageError("the loader was closed, moved or looped over anew", "Run one loop at a time.")
                if last:
                    break
            self._move(self._place.at_start_of(self._place.epoch + 1))
        except ShardlineError:
            if self._running is token:
                self._then = None
            raise
        finally:
            if self._running is token:
                self._running = None
                self._runner.stop()

    def _count(self, made: Made) -> None:
        stats, skipped = self._stats, self._stats.skipped + len(made.skipped)
        # A small dataset must not get through an epoch just because it has too few samples to judge by.
        enough = min(_SKIPS_BEFORE_JUDGING, len(self._population.selection) // 2)
        if made.skipped and skipped > max(enough, stats.samples + made.samples):
            raise mostly_bad(made.skipped[0])
        for error in made.skipped:
            _LOG.warning("Skipped shard %r, key %r, member %r: %s", error.shard, error.key, error.member, error.cause)
        stats.batches, stats.samples, stats.skipped = stats.batches + 1, stats.samples + made.samples, skipped
        if made.clock:
            stats.clock.add(made.clock)


def _too_late() -> Iterator[Any]:
    # An error from `iter` itself would end a persistent worker without reaching the caller.
    yield from ()
    cause = "the state was loaded after this persistent DataLoader worker had started, so it cannot reach it"
    raise StateError(cause, "Load it before the first loop, or make a new DataLoader.")


def _close(runner: Runner, process: int) -> None:
    # A forked copy has none of the threads, and must leave the parent's processes alone.
    if process == os.getpid():
        runner.close()
