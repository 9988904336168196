"""One run over some steps of an epoch, with the threads that it needs."""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardline.codecs.image import Image
from shardline.collators import buffers
from shardline.collators.layout import Field
from shardline.pipelines.building import Spread, Workshop
from shardline.pipelines.delivery import Delivery
from shardline.pipelines.functions import Functions
from shardline.pipelines.making import Made, Maker
from shardline.pipelines.plans.packed import Pack
from shardline.pipelines.plans.selection import Selection
from shardline.pipelines.plans.stream import Plan
from shardline.pipelines.prefetching import Prefetcher, one_ahead, while_brief
from shardline.pipelines.recipe import Recipe
from shardline.pipelines.tasks import Task, Tasks
from shardline.shards.catalog import Checked, Wanted
from shardline.shards.hauling import Hauler
from shardline.shards.sheet import Sheet
from shardline.storage import network


@dataclass(frozen=True, slots=True)
class Options:
    depth: int | None
    workers: int
    device: Any
    to: str
    skip: bool
    memory: int
    adapts: bool
    """Whether the loader may do without threads, since the caller chose no number of them."""


class _Early(NamedTuple):
    """The first batch of the run `name`, begun while `checked` was the catalog's record."""

    name: object
    checked: Checked
    pool: ThreadPoolExecutor
    batch: Future[tuple[Sheet, Made]]


class Runner:
    """What a loader keeps from one run to the next (memory and processes), and the threads of the current run."""

    def __init__(self, selection: Selection, pack: Pack | None, recipe: Recipe, options: Options) -> None:
        self._pack, self._options = pack, options
        self._tasks = Tasks(selection, Wanted(members=frozenset([pack.member])) if pack else _wanted(recipe))
        self.delivery = Delivery(recipe, options.to, options.device)
        self._functions = Functions(recipe.chains)
        self._buffers = self.delivery.buffers(spare=160)
        self._pool: ThreadPoolExecutor | None = None
        self._prefetcher: Prefetcher[Task, Made] | None = None
        self._hauler: Hauler | None = None
        self._stopped = threading.Event()
        self._threaded: Maker | None = None
        self._early: _Early | None = None

    def run(self, name: object, plan: Plan, rank: int, steps: range, inline: bool) -> Iterator[Made]:
        """Make the batches of `steps`. `name` is as in `finish`. The caller ends the run with that or with `stop`."""
        options, own = self._options, self._maker(plan, None)
        self._tasks.begin(plan.window)
        first = self._take_early(name)
        self._hauler, self._stopped = self._tasks.hauler(), threading.Event()
        planned = map(self._tasks.planned, plan.blocks(rank, steps[len(first) :]))
        if inline or not options.workers:
            yield from map(own.one, self._tasks.fetched(planned, self._hauler, plan.window))
            return
        rest: Iterable[Task] = ()
        if options.adapts and self._tasks.whole and not self.delivery.recipe.chains:
            # Batches that are built together are worth a thread, however brief each is.
            rest = yield from while_brief(
                planned, own.one, lambda task: math.inf if own.joins else own.cost(task), first
            )
            if not rest:
                yield from first
                return
        self._pool = self._new_pool(self._stopped)
        tasks = itertools.chain(rest, self._tasks.fetched(one_ahead(planned, self._pool), self._hauler, plan.window))
        if self._functions.undecided:
            first += map(own.one, itertools.islice(tasks, 1))
        self._functions.start(options.workers)
        self._threaded = threaded = self._maker(plan, self._pool.map)
        self._prefetcher = ahead = Prefetcher(
            tasks, threaded, threaded.cost, options.workers, options.depth, options.memory
        )
        ahead.start()
        while first:
            yield first.pop(0)
        yield from ahead

    def finish(self, name: object, plan: Callable[[], Plan], rank: int) -> None:
        """End a run whose last batch is in hand, and begin the first batch of the run that is likely to follow.

        That is only worth it for slow batches, and is left if the caller's code, which may change by then, has a part.
        """
        catalog, slow = self._tasks.selection.catalog, self._threaded and not self._threaded.joins
        self.stop(finished=True)
        if slow and catalog.in_place and self.delivery.recipe.self_contained:
            pool = self._new_pool(threading.Event())
            future = pool.submit(self._first_batch, plan, rank, pool.map)
            future.add_done_callback(lambda _: pool.shutdown(wait=False))
            self._early = _Early(name, catalog.checked, pool, future)

    def stop(self, finished: bool = False) -> None:
        """End the run's threads. After a run that `finished`, memory and processes stay for the next."""
        pool, crews = self._pool, [crew for crew in (self._prefetcher, self._hauler) if crew]
        self._prefetcher = self._hauler = self._pool = self._threaded = None
        self._stopped.set()
        for crew in crews:
            crew.stop()
        if pool:
            pool.shutdown(wait=False, cancel_futures=True)
            if not finished:
                self._functions.close()
        for crew in crews:
            crew.join()
        if pool:
            pool.shutdown()

    def close(self) -> None:
        self.stop()
        self._take_early(None)
        self._functions.close()
        self._buffers.release()
        self._tasks.release()
        buffers.trim()

    def _maker(self, plan: Plan, spread: Spread | None) -> Maker:
        options = self._options
        workers = options.workers if spread else 1
        shop = Workshop(self.delivery.recipe, self._functions, self._buffers, options.skip, workers, spread)
        return Maker(shop, self._tasks, self._pack, self.delivery, plan.has_fillers or options.skip)

    def _new_pool(self, stopped: threading.Event) -> ThreadPoolExecutor:
        # One more thread plans, which may mean waiting for an index.
        return network.pool("worker", self._options.workers + 1, stopped)

    def _first_batch(self, plan: Callable[[], Plan], rank: int, spread: Spread) -> tuple[Sheet, Made]:
        (task,) = self._tasks.planned(next((coming := plan()).blocks(rank, range(1))))
        return task.rows.sheet, self._maker(coming, spread).one(task)

    def _take_early(self, name: object) -> list[Made]:
        """Wait for the batch that `finish` began. Return it if it is of this run, and no shard has changed since."""
        early, self._early = self._early, None
        # The garbage collector may close a loader from any thread, even the one that would be waited for.
        if early is None or (name is None and threading.current_thread().name.startswith("shardline")):
            return []
        failed = early.batch.exception()
        early.pool.shutdown()
        if failed or early.name != name:
            return []
        sheet, made = early.batch.result()
        sheet.open()
        return [made] if early.checked is sheet.catalog.checked else []


def _wanted(recipe: Recipe) -> Wanted:
    fields = (field for field in (recipe.fields or {}).values() if isinstance(field, Field))
    members = [field.member or "" for field in fields if isinstance(field.decoder, Image) and field.decoder.seeks]
    return replace(recipe.wanted, annexes=frozenset(name for member in members for name in member.split(";")))
