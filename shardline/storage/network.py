"""What all remote stores share: when to try again, what a refusal means, and reading in parallel ranges."""

import collections
import contextlib
import io
import random
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from shardline.errors import ShardError, ShardlineError, SourceError, UsageError
from shardline.storage.address import Address, DeniedError, MissingError, NoRangesError, Stat, Store

CONNECTIONS = 32
RANGE = 8 << 20

_T = TypeVar("_T")
_Job = TypeVar("_Job")
_RANGES_AHEAD = 8
_LARGEST_IN_PARTS = 1 << 30
_FEWEST_TRIES = 3
_LONGEST_PAUSE = 4.0
_JITTER = random.SystemRandom()  # The global generator is the user's.
_thread = threading.local()


class PassingError(Exception):
    """A failure that may not recur. `wait` is how long the server asks us to stay away."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


@dataclass(frozen=True, slots=True)
class Patience:
    """A request fails after `timeout` seconds of silence, and is tried again for `retry_for` seconds."""

    timeout: float = 10
    retry_for: float = 60

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Patience":
        given = {name: options.pop(name) for name in ("timeout", "retry_for") if name in options}
        for name, value in given.items():
            if not isinstance(value, int | float) or not 0 < value < 1e6:
                raise UsageError(f"the storage option {name} is {value!r}", "Give a number of seconds above 0.")
        return cls(**given)

    def run(self, request: Callable[[], _T], url: str) -> _T:
        deadline, stopped, tries = time.monotonic() + self.retry_for, stop_signal(), 0
        while not stopped.is_set():
            try:
                return request()
            except PassingError as failure:
                cause, asked, tries = str(failure), failure.wait, tries + 1
            left = deadline - time.monotonic()
            if left <= 0 and tries >= _FEWEST_TRIES:
                remedy = "Check the network and the service, then resume. The storage option retry_for waits longer."
                raise SourceError(f"{cause}, {tries} times in {self.retry_for - left:.0f} s", remedy, url)
            pause = _JITTER.uniform(0.5, 1) * min(0.025 * 2 ** min(tries, 10), _LONGEST_PAUSE)
            stopped.wait(min(max(pause, asked), max(left, 0)))
        raise SourceError("reading was stopped", "Run it again.", url)


def refusal(status: int, url: str, code: str = "", wait: float = 0) -> Exception:
    """Return the error for an HTTP status. The reply's text is left out, since services quote credentials in it."""
    answer = f"the server answers {status}{f' {code}' if code else ''}"
    if status in (408, 429) or (status >= 500 and status != 501) or code == "RequestTimeout":
        return PassingError(answer, wait)
    if status in (404, 410):
        return MissingError(f"does not exist ({answer})", "Check the URL, and any range in its pattern.", url)
    if status in (412, 416):
        return replaced(url)
    remedy = "Check that it exists, and your credentials, region and endpoint. A public bucket may need anonymous=True."
    return DeniedError(f"is denied ({answer})", remedy, url)


def replaced(url: str) -> ShardlineError:
    return ShardError(
        "it was replaced or removed while it was being read", "Open the dataset again once it is at rest.", url
    )


def pool(name: str, workers: int = CONNECTIONS, stopped: threading.Event | None = None) -> ThreadPoolExecutor:
    """Return threads whose requests are not tried again once `stopped` is set, or once the caller's are not."""
    return ThreadPoolExecutor(workers, f"shardline-{name}", setattr, (_thread, "stopped", stopped or stop_signal()))


@contextlib.contextmanager
def obeying(stopped: threading.Event) -> Iterator[None]:
    """Do not try this thread's requests again once `stopped` is set."""
    before, _thread.stopped = getattr(_thread, "stopped", None), stopped
    try:
        yield
    finally:
        _thread.stopped = before


def in_order(function: Callable[[_Job], _T], jobs: Iterable[_Job], workers: int = CONNECTIONS) -> Iterator[_T]:
    """Yield `function(job)` for each job, running at most `workers` ahead. Leaving early ends the threads."""
    inherited = getattr(_thread, "stopped", None)
    stopped = inherited or threading.Event()
    threads, running = pool("request", workers, stopped), collections.deque[Future[_T]]()
    try:
        for job in jobs:
            running.append(threads.submit(function, job))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        if not inherited:
            stopped.set()
        threads.shutdown(cancel_futures=True)


def each(function: Callable[[_Job], _T], jobs: Iterable[_Job]) -> list[_T]:
    jobs = list(jobs)
    # Pools take no work once the main thread has ended, which is when a forgotten writer clears up.
    return list(
        in_order(function, jobs) if len(jobs) > 1 and threading.main_thread().is_alive() else map(function, jobs)
    )


def read_into(place: Address, stat: Stat, start: int, out: memoryview, part: int = RANGE) -> None:
    """Do a store's `read_into` with several requests at once, each short enough to be tried again."""
    each(lambda at: place.store.read_into(place.path, stat, start + at, out[at : at + part]), range(0, len(out), part))


def read(place: Address, size: int, part: int) -> bytes:
    """Read a small file whose size is known."""
    if part < size < _LARGEST_IN_PARTS:
        with contextlib.suppress(NoRangesError, ShardError):
            read_into(place, Stat(size, None), 0, out := memoryview(bytearray(size)), max(part, size // CONNECTIONS))
            return bytes(out)
    return place.read()


def streaming(
    store: Store, path: str, stat: Stat, whole: Callable[[], Iterator[Any]]
) -> contextlib.AbstractContextManager[io.BufferedIOBase]:
    """Read a file from front to back: in parallel ranges if the store has them, and else from `whole`."""

    def part(start: int) -> memoryview:
        out = memoryview(bytearray(min(RANGE, (stat.size or 0) - start)))
        store.read_into(path, stat, start, out)
        return out

    def pieces() -> Generator[Any, None, None]:
        done = 0
        with contextlib.suppress(NoRangesError):
            for piece in in_order(part, range(0, stat.size or 0, RANGE), _RANGES_AHEAD):
                done += len(piece)
                yield piece
        for piece in whole() if done != stat.size else ():
            if len(piece) > done:
                yield memoryview(piece)[done:]
            done = max(done - len(piece), 0)

    return reader(pieces())


@contextlib.contextmanager
def reader(pieces: Generator[Any, None, None]) -> Iterator[io.BufferedIOBase]:
    with contextlib.closing(pieces):
        yield io.BufferedReader(_Pieces(pieces))


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[Any]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


def stop_signal() -> threading.Event:
    """Return what is set once this thread should give its requests up."""
    return getattr(_thread, "stopped", None) or threading.Event()


def frozen(options: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    """Return options in a form that can be hashed."""
    for name, value in options.items():
        if not isinstance(value, Mapping | Hashable) or isinstance(value, tuple):
            raise UsageError(f"the storage option {name} is a {type(value).__name__}", "Give one value, or a dict.")
    return tuple(sorted((name, frozen(v) if isinstance(v, Mapping) else v) for name, v in options.items()))


def thawed(options: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    return {name: thawed(value) if isinstance(value, tuple) else value for name, value in options}
