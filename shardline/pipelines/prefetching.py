"""Threads that carry tasks out ahead of the caller, and hand the results over in order."""

import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from time import perf_counter
from typing import Any, Generic, TypeVar

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
_END = object()

# Waking a thread takes about as long as making a small batch. So a worker takes tasks for this many seconds at a
# time, and with no depth given, small batches queue up to this many bytes or batches.
_GROUP_SECONDS = 0.002
_SMALL_BYTES = 24 << 20
_SMALL_COUNT = 128
# Passing a batch from one core to another costs about half of this, and most work on so brief a batch needs the GIL.
_BRIEF_SECONDS = 110e-6
_BRIEF_BYTES = 512 << 10
_ALLOWANCE_SECONDS = 0.003


class Prefetcher(Generic[_Task, _Result]):
    """Iterates over what `make` yields for groups of tasks: a result for each. An error comes at its task's turn.

    A task begins when fewer than `depth` are ahead of the caller and their costs with its own fit in `memory`, or
    when none is.
    """

    def __init__(
        self,
        tasks: Iterator[_Task],
        make: Callable[[list[_Task]], Iterator[_Result]],
        cost: Callable[[_Task], int],
        workers: int,
        depth: int | None,
        memory: int,
    ) -> None:
        self._tasks, self._make, self._cost, self._memory = tasks, make, cost, memory
        self._depth = depth or max(4, workers + 1)
        self._small_depth = depth or max(self._depth, _SMALL_COUNT)
        self._turn = threading.Lock()
        self._order: SimpleQueue[SimpleQueue[list[tuple[Any, int]]]] = SimpleQueue()
        self._taken: SimpleQueue[tuple[int, int]] = SimpleQueue()
        self._next: _Task | None = None
        self._ahead = self._bytes = 0
        self._stopped = self._exhausted = False
        count = min(workers, self._depth)
        self._threads = [threading.Thread(target=self._work, name="shardline-batch", daemon=True) for _ in range(count)]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def __iter__(self) -> Iterator[_Result]:
        while True:
            results = self._order.get().get()
            results.reverse()
            # Room is given back a group at a time, or workers would be woken for each task.
            room = len(results), sum(cost for _, cost in results)
            while results:
                result = results.pop()[0]
                if result is _END:
                    return
                if isinstance(result, BaseException):
                    raise result
                if not results:
                    self._taken.put(room)
                yield result

    def stop(self) -> None:
        """Let no further task begin."""
        self._stopped = True
        self._taken.put((0, 0))

    def join(self) -> None:
        for thread in self._threads:
            if thread.ident is not None and thread is not threading.current_thread():
                thread.join()

    def _work(self) -> None:
        size = 1
        while not self._exhausted:
            slot: SimpleQueue[list[tuple[Any, int]]] = SimpleQueue()
            group: list[tuple[_Task, int]] = []
            ending: list[tuple[Any, int]] = []
            with self._turn:
                try:
                    while len(group) < size and (admitted := self._admit(wait=not group)):
                        group.append(admitted)
                except BaseException as error:
                    self._exhausted = True
                    ending.append((_END if isinstance(error, StopIteration) else error, 0))
                self._order.put(slot)
            began = perf_counter()
            slot.put(self._results(group) + ending)
            size = min(int(_GROUP_SECONDS * len(group) / (perf_counter() - began + 1e-9)), self._small_depth // 8) or 1

    def _results(self, group: list[tuple[_Task, int]]) -> list[tuple[Any, int]]:
        results: list[tuple[Any, int]] = []
        try:
            for result, (_, cost) in zip(self._make([task for task, _ in group]), group, strict=True):
                results.append((result, cost))
        except BaseException as error:
            results.append((error, 0))
        return results

    def _admit(self, wait: bool) -> tuple[_Task, int] | None:
        while not self._stopped and not self._exhausted:
            task = self._next = next(self._tasks) if self._next is None else self._next
            cost = self._cost(task)
            total = self._bytes + cost
            depth = self._small_depth if total <= _SMALL_BYTES else self._depth
            if not self._ahead or (self._ahead < depth and total <= self._memory):
                self._ahead, self._bytes, self._next = self._ahead + 1, total, None
                return task, cost
            if not wait and self._taken.empty():
                return None
            count, size = self._taken.get()
            self._ahead, self._bytes = self._ahead - count, self._bytes - size
        raise StopIteration


def while_brief(
    lists: Iterator[Iterable[_Task]],
    make: Callable[[_Task], _Result],
    cost: Callable[[_Task], float],
    ready: list[_Result],
) -> Generator[_Result, None, Iterable[_Task]]:
    """Make tasks in the caller's thread for as long as that is quicker. Return the rest of the list at which it is not.

    A few waits for the disk use the allowance up, and threads then hide such waits. One pause of the process does not.
    Results that are `ready` come first. They stay in their list if no task is made.
    """
    allowance = _ALLOWANCE_SECONDS
    for tasks in map(iter, lists):
        for task in tasks:
            if allowance < 0 or cost(task) > _BRIEF_BYTES:
                return itertools.chain([task], tasks)
            while ready:
                yield ready.pop(0)
            began = perf_counter()
            result = make(task)
            taken = min(perf_counter() - began, _ALLOWANCE_SECONDS / 3)
            allowance = min(allowance + _BRIEF_SECONDS, _ALLOWANCE_SECONDS) - taken
            yield result
    return []


def one_ahead(lists: Iterator[_Task], pool: ThreadPoolExecutor) -> Iterator[_Task]:
    """Yield each list while the pool makes the next one."""
    coming = pool.submit(next, lists, None)
    while (items := coming.result()) is not None:
        coming = pool.submit(next, lists, None)
        yield items
