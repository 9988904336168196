"""Pack a source's parts, a shard to a job, on all cores."""

import collections
import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypedDict

from loky import ProcessPoolExecutor

from shardline.errors import WriteError, whole_number
from shardline.shards.manifest import Entry
from shardline.shards.tar_write import END
from shardline.storage import files, sources
from shardline.storage.cores import usable_cores
from shardline.writers.checks import Keys
from shardline.writers.encoding import Encoder
from shardline.writers.indexing import Progress
from shardline.writers.parts import Part
from shardline.writers.shard_writer import ShardWriter
from shardline.writers.staging import Staging
from shardline.writers.writer import SHARD_SIZE

# With this many samples the Python for each outweighs the start of processes, which do not share a GIL.
MANY_SAMPLES = 50_000


class Options(TypedDict, total=False):
    """What every packing function passes on to `pack`."""

    shard_size: int | str
    overwrite: bool
    workers: int | None
    progress: Progress | None


@dataclass(frozen=True, slots=True)
class Packed:
    """What was written. `left_out` lists files that belong to no sample, and `notes` what else the user should know."""

    samples: int
    shards: int
    bytes: int
    metadata: Mapping[str, Any]
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def pack(
    parts: Iterable[Part],
    out: sources.Location,
    *,
    metadata: Mapping[str, Any] | None = None,
    size: int | None = None,
    processes: bool = False,
    shard_size: int | str = SHARD_SIZE,
    overwrite: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Packed:
    """Write a dataset of the samples of `parts`, in their order. The bytes do not depend on `workers`.

    Parts are taken only a few shards ahead, and `metadata` is read after the last. `size` is the parts' total, for
    `progress`, if they are not a list. `processes` suits parts whose work is mostly Python.
    """
    limit, metadata = files.byte_count("shard_size", shard_size), {} if metadata is None else metadata
    workers = usable_cores() if workers is None else whole_number("workers", workers)
    size = sum(part.size for part in parts) if isinstance(parts, Sequence) else size
    processes = processes and workers > 1 and (size is None or size > limit)
    meter, keys, entries = _Meter(size, progress), Keys(), []
    with contextlib.ExitStack() as stack:
        staging = Staging(out, overwrite)
        stack.callback(staging.release)
        pool: Executor = ProcessPoolExecutor(workers) if processes else ThreadPoolExecutor(workers, "shardline-pack")
        stack.callback(pool.shutdown, **{"kill_workers" if processes else "cancel_futures": True})
        stack.callback(meter.stopped.set)
        running: collections.deque[tuple[Future[tuple[Entry, list[str]]], int]] = collections.deque()

        def collect(leaving: int) -> None:
            while len(running) > leaving:
                future, size = running.popleft()
                entry, written = future.result()
                keys.add_all(written)
                entries.append(entry)
                meter.advance(size if processes else 0)

        for number, (job, size) in enumerate(_jobs(parts, limit)):
            running.append((pool.submit(_write_shard, staging.path(number), job, None if processes else meter), size))
            collect(workers)
        collect(0)
        keys.finish()
        staging.publish(entries, dict(metadata))
    return Packed(sum(e.samples for e in entries), len(entries), sum(e.bytes for e in entries), metadata)


def _jobs(parts: Iterable[Part], limit: int) -> Iterator[tuple[list[Part], int]]:
    job: list[Part] = []
    held = 0
    for part in parts:
        if held + (size := part.size) + len(END) > limit and job:
            yield job, held
            job, held = [], 0
        job.append(part)
        held += size
    if job:
        yield job, held


class _Meter:
    """Counts the bytes that threads have packed, and tells them when to give up."""

    def __init__(self, total: int | None, progress: Progress | None) -> None:
        self.stopped = threading.Event()
        self._done, self._total, self._progress, self._lock = 0, total, progress, threading.Lock()

    def advance(self, size: int) -> None:
        if self.stopped.is_set():
            raise WriteError("packing was stopped", "Run it again.")
        with self._lock:
            self._done += size
            if self._progress:
                self._progress(self._done, self._total)


def _write_shard(path: str, parts: list[Part], meter: _Meter | None) -> tuple[Entry, list[str]]:
    with contextlib.closing(ShardWriter(path)) as shard:
        encode = Encoder(lambda: shard.name)
        for part in parts:
            for key, members, given in part.samples():
                columns = dict(given)
                shard.add(key, *encode(key, members, columns), columns)
            if meter:
                meter.advance(part.size)
        return shard.finish(), shard.keys
