"""Where jobs run: on this machine's threads or processes, or on a Ray cluster."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from loky import BrokenProcessPool, ProcessPoolExecutor

from shardline.codecs import extensions
from shardline.errors import ShardlineError, UsageError, WriteError, explain, whole_number
from shardline.optional import extra
from shardline.storage import network
from shardline.storage.cores import usable_cores

_T = TypeVar("_T")
_RAY_TRIES = 5

Progress = Callable[[int, int | None], None]
"""Called with the bytes done so far and, if they are known, the bytes in all."""


class Pool(contextlib.ExitStack):
    """Runs jobs a few at a time. `ray` is a cluster's address, or True for the one that Ray finds or starts.

    Threads are `near`: they can share objects with the caller. Leaving the pool ends what is still running.
    """

    def __init__(self, workers: int | None, processes: bool = False, ray: str | bool = False) -> None:
        super().__init__()
        self.stopped = threading.Event()
        cluster = self.enter_context(_Cluster(ray)) if ray else None
        self.workers = whole_number("workers", workers or (cluster.cores if cluster else usable_cores()))
        self.near = not cluster and not (processes and self.workers > 1)
        self._executor: Executor
        if cluster:
            self._executor = cluster
        elif self.near:
            self._executor = network.pool("job", self.workers, self.stopped)
            self.callback(self._executor.shutdown, cancel_futures=True)
        else:
            self._executor = loky = ProcessPoolExecutor(self.workers)
            self.callback(loky.shutdown, kill_workers=True)
        self.callback(self.stopped.set)

    def map(self, function: Callable[..., _T], jobs: Iterable[tuple[Any, ...]]) -> Iterator[_T]:
        """Yield `function(*job)` for each job, in order. Jobs are taken only a little ahead."""
        running: collections.deque[Future[_T | ShardlineError]] = collections.deque()
        codecs = None if self.near else extensions.registered()
        for job in jobs:
            running.append(self._executor.submit(_run, function, job, codecs))
            if len(running) > self.workers:
                yield _result(running.popleft())
        while running:
            yield _result(running.popleft())


def seek_pool(threads: int) -> contextlib.AbstractContextManager[Executor | None]:
    """Return the threads that build a shard's seek tables, or None for no tables."""
    return ThreadPoolExecutor(threads, "shardline-seek") if threads else contextlib.nullcontext()


def _run(function: Callable[..., _T], job: tuple[Any, ...], codecs: Any) -> _T | ShardlineError:
    """Our errors travel as results, which keeps Ray from wrapping them."""
    for extension, codec in (codecs or {}).items():
        extensions.register_codec(extension, codec)
    try:
        return function(*job)
    except ShardlineError as error:
        return error


def _result(future: Future[_T | ShardlineError]) -> _T:
    try:
        result = future.result()
    except BrokenProcessPool as cause:
        raise WriteError(f"a worker died ({explain(cause):.200})", "Check memory, and run it again.") from cause
    if isinstance(result, ShardlineError):
        raise result
    return result


class _Cluster(Executor):
    """Ray runs a job again if its worker or its machine dies. Jobs replace their files whole, so that is safe."""

    def __init__(self, address: str | bool) -> None:
        self._ray = ray = extra("ray")
        self._ours, self._jobs = not ray.is_initialized(), set[Any]()
        try:
            if self._ours:
                ray.init(None if address is True else address, log_to_driver=False)
        except (ConnectionError, ValueError) as cause:
            raise UsageError(f"Ray cannot be reached ({explain(cause)})", "Check the cluster's address.") from cause
        self.cores = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        self._call = ray.remote(max_retries=_RAY_TRIES)(lambda function, *arguments: function(*arguments))

    def submit(self, function: Callable[..., _T], /, *arguments: Any, **_: Any) -> Future[_T]:
        self._jobs.add(job := self._call.remote(function, *arguments))
        future: Future[_T] = Future()

        def finish(done: Future[_T]) -> None:
            self._jobs.discard(job)
            if isinstance(error := done.exception(), self._ray.exceptions.RayError):
                error = WriteError(f"a job failed on the cluster ({explain(error)})", "Run it again to go on.")
            future.set_exception(error) if error else future.set_result(done.result())

        job.future().add_done_callback(finish)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for job in list(self._jobs):
            self._ray.cancel(job, force=True)
        if self._ours:
            self._ray.shutdown()
