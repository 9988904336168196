"""`Loader`: where and when batches are made, and how far the epochs have come."""

import logging
import os
import sys
import weakref
from collections.abc import Iterator, Mapping
from time import perf_counter
from typing import Any

import cloudpickle

from shardline.errors import EndlessError, ShardlineError, StateError, UsageError, one_of, whole_number
from shardline.pipelines import state
from shardline.pipelines.making import Made, mostly_bad
from shardline.pipelines.plans.epoch import Epoch
from shardline.pipelines.plans.packed import Pack
from shardline.pipelines.plans.population import Population
from shardline.pipelines.plans.units import Batching
from shardline.pipelines.ranks import SharedEpoch, dataloader_worker, find_rank
from shardline.pipelines.recipe import Recipe
from shardline.pipelines.running import Options, Runner
from shardline.pipelines.state import Place
from shardline.pipelines.stats import Stats
from shardline.storage.cores import usable_cores
from shardline.storage.files import byte_count

_LOG = logging.getLogger("shardline")
_MOST_WORKERS = 32
_SKIPS_BEFORE_JUDGING = 100


class Loader:
    """Each `for` loop is one epoch of this rank's batches. After a `break`, the next loop starts the next epoch.

    After `load_state_dict`, after an error, and in an endless stream, it goes on from the next undelivered batch.
    """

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
        depth = None if depth is None else whole_number("depth", depth)
        workers = min(usable_cores(), _MOST_WORKERS) if workers is None else whole_number("workers", workers, 0)
        self._options = Options(depth, workers, device, to, on_error == "skip", byte_count("memory", memory))
        self._population, self._batching, self._recipe, self._given = population, batching, recipe, (rank, world_size)
        self._place = Place(0, (), population.default_window())
        self._world, self._delivered = 1, 0
        self._left = False
        """Whether a loop has taken batches of this epoch, so that a new loop starts the next."""
        self._running: object | None = None
        self._shared, self._stats = SharedEpoch(), Stats()
        self._begin_process()
        self._plan(self._place)

    def __iter__(self) -> Iterator[Any]:
        if self._process != os.getpid():
            self._begin_process()
        if worker := dataloader_worker():
            epoch = self._shared.claim(*worker)
            if epoch != self._place.epoch or self._delivered:
                self._move(self._place.at_start_of(epoch), announce=False)
        return self._loop(worker)

    def __len__(self) -> int:
        """Return the steps of the running or the coming epoch, any before a resume included. All ranks agree."""
        if self._population.endless:
            raise EndlessError("an endless loader has no length", "Give its epochs one with repeat().take(n).")
        return self._plan(self._place if self._running else self._coming()).steps

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop run `epoch`. A loaded state of that same epoch keeps its place."""
        if whole_number("epoch", epoch, 0) != self._place.epoch or (self._left and not self._running):
            self._move(self._place.at_start_of(int(epoch)))
        elif not self._running:
            self._shared.announce(self._place.epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch delivered, as a little JSON that is the same on every rank."""
        if self._shared.moved:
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
        self._runner.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Loader({self._batching} of {len(self._population):,} samples, epoch {self._coming().epoch})"

    def __getstate__(self) -> dict[str, Any]:
        # A spawned process has no process group to ask, and plain pickle refuses the lambdas in a recipe.
        own = {"_runner": None, "_planned": None, "_running": None, "_process": None}
        return {**vars(self), **own, "_given": find_rank(*self._given), "_recipe": cloudpickle.dumps(self._recipe)}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values, _recipe=cloudpickle.loads(values["_recipe"]))
        self._begin_process()

    def _begin_process(self) -> None:
        """Make what cannot pass from one process to another."""
        pack = self._batching if isinstance(self._batching, Pack) else None
        self._runner = Runner(self._population.selection, pack, self._recipe, self._options)
        self._process = os.getpid()
        self._running = None
        self._planned: tuple[tuple[Place, int], Epoch] | None = None
        weakref.finalize(self, _close, self._runner, self._process)
        if "torch.utils.data" in sys.modules:
            sys.modules["torch.utils.data"].IterableDataset.register(Loader)

    def _reached(self) -> Place:
        return self._place.after(self._world, self._delivered)

    def _coming(self) -> Place:
        return self._place.at_start_of(self._place.epoch + 1) if self._left else self._reached()

    def _move(self, place: Place, announce: bool = True) -> None:
        self._runner.stop()
        self._place, self._delivered, self._left, self._running = place, 0, False, None
        if announce:
            self._shared.announce(place.epoch)

    def _plan(self, place: Place) -> Epoch:
        # Ranks are looked up late, since a loader is often built before the process group.
        key = place, find_rank(*self._given)[1]
        if self._planned is None or self._planned[0] != key:
            self._planned = None
            self._planned = (
                key,
                Epoch(self._population, self._batching, place.epoch, place.window, place.history, key[1]),
            )
        return self._planned[1]

    def _loop(self, worker: tuple[int, int] | None) -> Iterator[Any]:
        while True:
            self._move(self._coming(), announce=not worker)
            yield from self._epoch(worker)
            if not self._population.endless:
                return

    def _epoch(self, worker: tuple[int, int] | None) -> Iterator[Any]:
        since = perf_counter()
        plan, (rank, self._world) = self._plan(self._place), find_rank(*self._given)
        first, stride = worker or (0, 1)
        self._running = token = object()
        try:
            for made in self._runner.run(plan, rank, range(plan.done + first, plan.steps, stride), bool(worker)):
                self._count(made)
                self._runner.delivery.receive(made.batch)
                if not self._delivered and not self._population.endless:
                    self._left = True
                    if not worker:
                        self._shared.announce(self._place.epoch + 1)
                self._delivered += 1
                self._stats.waited += perf_counter() - since
                yield made.batch
                since = perf_counter()
                if self._running is not token:
                    raise UsageError("the loader was closed, moved or looped over anew", "Run one loop at a time.")
            self._runner.stop(finished=True)
            self._move(self._place.at_start_of(self._place.epoch + 1), announce=not worker)
        except ShardlineError:
            self._left = self._left and self._running is not token
            raise
        finally:
            if self._running is token:
                self._running = None
                self._runner.stop()

    def _count(self, made: Made) -> None:
        stats, skipped = self._stats, self._stats.skipped + len(made.skipped)
        if made.skipped and skipped > max(_SKIPS_BEFORE_JUDGING, stats.samples + made.samples):
            raise mostly_bad(made.skipped[0])
        for error in made.skipped:
            _LOG.warning("Skipped shard %r, key %r, member %r: %s", error.shard, error.key, error.member, error.cause)
        stats.batches, stats.samples, stats.skipped = stats.batches + 1, stats.samples + made.samples, skipped
        stats.clock.add(made.clock)


def _close(runner: Runner, process: int) -> None:
    # A forked copy has none of the threads, and must leave the parent's processes alone.
    if process == os.getpid():
        runner.close()
