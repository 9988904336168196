"""Threads that carry tasks out ahead of the caller, and hand the results over in order."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
_END = object()

# With no depth given, small batches queue up to this many bytes or batches, so that threads seldom have to be woken.
_SMALL_BYTES = 16 << 20
_SMALL_COUNT = 32


class Prefetcher(Generic[_Task, _Result]):
    """Iterates over `make(task)` for each task. An error comes at its task's turn, after all earlier results.

    A task begins when fewer than `depth` are ahead of the caller and their costs with its own fit in `memory`, or
    when none is.
    """

    def __init__(
        self,
        tasks: Iterator[_Task],
        make: Callable[[_Task], _Result],
        cost: Callable[[_Task], int],
        workers: int,
        depth: int | None,
        memory: int,
    ) -> None:
        self._tasks, self._make, self._cost, self._memory = tasks, make, cost, memory
        self._depth = depth or max(4, workers + 1)
        self._small_depth = depth or _SMALL_COUNT
        self._turn = threading.Lock()
        self._order: SimpleQueue[tuple[SimpleQueue[Any], int]] = SimpleQueue()
        self._taken: SimpleQueue[int] = SimpleQueue()
        self._ahead = self._bytes = 0
        self._stopped = False
        count = min(workers, self._depth)
        self._threads = [threading.Thread(target=self._work, name="shardline-batch", daemon=True) for _ in range(count)]

    def __iter__(self) -> Iterator[_Result]:
        for thread in self._threads:
            thread.start()
        while True:
            slot, cost = self._order.get()
            result = slot.get()
            if result is _END:
                return
            if isinstance(result, BaseException):
                raise result
            self._taken.put(cost)
            yield result

    def stop(self) -> None:
        """Let no further task begin."""
        self._stopped = True
        self._taken.put(0)

    def join(self) -> None:
        for thread in self._threads:
            if thread.ident is not None and thread is not threading.current_thread():
                thread.join()

    def _work(self) -> None:
        while True:
            slot: SimpleQueue[Any] = SimpleQueue()
            with self._turn:
                try:
                    task = self._admit()
                except BaseException as error:
                    self._stopped = True
                    slot.put(_END if isinstance(error, StopIteration) else error)
                    self._order.put((slot, 0))
                    return
                self._order.put((slot, task[1]))
            try:
                slot.put(self._make(task[0]))
            except BaseException as error:
                slot.put(error)

    def _admit(self) -> tuple[_Task, int]:
        if self._stopped:
            raise StopIteration
        task = next(self._tasks)
        while not self._stopped:
            cost = self._cost(task)
            total = self._bytes + cost
            depth = max(self._depth, self._small_depth) if total <= _SMALL_BYTES else self._depth
            if not self._ahead or (self._ahead < depth and total <= self._memory):
                self._ahead, self._bytes = self._ahead + 1, total
                return task, cost
            self._bytes -= self._taken.get()
            self._ahead -= 1
        raise StopIteration


def one_ahead(lists: Iterator[list[_Task]], pool: ThreadPoolExecutor) -> Iterator[_Task]:
    """Yield the items of each list while the pool makes the next one."""
    items = next(lists, None)
    while items is not None:
        coming = pool.submit(next, lists, None)
        yield from items
        items = coming.result()
