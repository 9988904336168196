"""One run over some steps of an epoch, with the threads that it needs and no longer."""

import itertools
import math
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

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
from shardline.shards.catalog import Wanted
from shardline.shards.hauling import Hauler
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


class Runner:
    """What a loader keeps from one run to the next (memory and processes), and the threads of the current run."""

    def __init__(self, selection: Selection, pack: Pack | None, recipe: Recipe, options: Options) -> None:
        self._pack, self._options = pack, options
        self._tasks = Tasks(selection, Wanted(members=frozenset([pack.member])) if pack else _wanted(recipe))
        self.delivery = Delivery(recipe, options.to, options.device)
        self._functions = Functions(recipe.chains)
        self._buffers = self.delivery.buffers(spare=64)
        self._pool: ThreadPoolExecutor | None = None
        self._prefetcher: Prefetcher[Task, Made] | None = None
        self._hauler: Hauler | None = None
        self._stopped = threading.Event()

    def run(self, plan: Plan, rank: int, steps: range, inline: bool) -> Iterator[Made]:
        """Make the batches of `steps`. The caller ends the run with `stop`."""
        options = self._options

        def maker(spread: Spread | None) -> Maker:
            workers = options.workers if spread else 1
            shop = Workshop(self.delivery.recipe, self._functions, self._buffers, options.skip, workers, spread)
            return Maker(shop, self._tasks, self._pack, self.delivery, plan.has_fillers or options.skip)

        own = maker(None)
        self._tasks.begin(plan.window)
        self._hauler, self._stopped = self._tasks.hauler(), threading.Event()
        planned = map(self._tasks.planned, plan.blocks(rank, steps))
        if inline or not options.workers:
            yield from map(own.one, self._tasks.fetched(planned, self._hauler, plan.window))
            return
        rest: Iterable[Task] = ()
        if options.adapts and self._tasks.whole and not self.delivery.recipe.chains:
            # Batches that are built together are worth a thread, however brief each is.
            rest = yield from while_brief(planned, own.one, lambda task: math.inf if own.joins else own.cost(task))
            if not rest:
                return
        # One more thread plans, which may mean waiting for an index.
        self._pool = network.pool("worker", options.workers + 1, self._stopped)
        tasks = itertools.chain(rest, self._tasks.fetched(one_ahead(planned, self._pool), self._hauler, plan.window))
        first = list(map(own.one, itertools.islice(tasks, 1))) if self._functions.undecided else []
        self._functions.start(options.workers)
        threaded = maker(self._pool.map)
        self._prefetcher = Prefetcher(tasks, threaded, threaded.cost, options.workers, options.depth, options.memory)
        yield from itertools.chain(first, self._prefetcher)

    def stop(self, finished: bool = False) -> None:
        """End the run's threads. After a run that `finished`, memory and processes stay for the next."""
        pool, crews = self._pool, [crew for crew in (self._prefetcher, self._hauler) if crew]
        self._prefetcher = self._hauler = self._pool = None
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
        self._functions.close()
        self._buffers.release()
        self._tasks.release()
        buffers.trim()


def _wanted(recipe: Recipe) -> Wanted:
    fields = (field for field in (recipe.fields or {}).values() if isinstance(field, Field))
    members = [field.member or "" for field in fields if isinstance(field.decoder, Image) and field.decoder.seeks]
    return replace(recipe.wanted, annexes=frozenset(name for member in members for name in member.split(";")))
