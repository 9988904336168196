"""Pack samples that lie in files, a shard to a job, on all cores."""

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

from loky import ProcessPoolExecutor

from shardline.errors import ShardlineError, WriteError, whole_number
from shardline.shards.manifest import Entry
from shardline.shards.tar_write import END, stored_size
from shardline.storage import files, sources
from shardline.storage.cores import usable_cores
from shardline.writers.indexing import Progress
from shardline.writers.shard_writer import ShardWriter
from shardline.writers.staging import Staging

# With this many samples the Python for each outweighs the start of processes, which do not share a GIL.
_MANY_SAMPLES = 50_000


class Item(NamedTuple):
    """A sample to pack. A member is its bytes, or the path of a file that holds them."""

    key: str
    members: dict[str, bytes | str]
    size: int
    """What the members take of the tar: the sum of their `stored_size`."""
    columns: dict[str, Any]


def pack_items(
    items: Sequence[Item],
    out: sources.Location,
    *,
    metadata: dict[str, Any],
    shard_size: int | str,
    overwrite: bool,
    workers: int | None,
    progress: Progress | None,
) -> list[Entry]:
    """Write a dataset of `items`, whose keys are valid and distinct. The bytes do not depend on `workers`."""
    limit, size = files.byte_count("shard_size", shard_size), 0
    jobs: list[list[Item]] = []
    for item in items:
        if not jobs or size + item.size > limit:
            jobs.append([])
            size = len(END)
        jobs[-1].append(item)
        size += item.size
    workers = max(1, min(usable_cores() if workers is None else whole_number("workers", workers), len(jobs)))
    meter = _Meter(sum(item.size for item in items), progress)
    in_processes = workers > 1 and len(items) >= _MANY_SAMPLES
    with contextlib.ExitStack() as stack:
        staging = Staging(out, overwrite)
        stack.callback(staging.release)
        pool: Executor = ProcessPoolExecutor(workers) if in_processes else ThreadPoolExecutor(workers, "shardline-pack")
        stack.callback(pool.shutdown, **{"kill_workers" if in_processes else "cancel_futures": True})
        stack.callback(meter.stopped.set)
        futures = [
            pool.submit(_write_shard, staging.path(number), job, None if in_processes else meter)
            for number, job in enumerate(jobs)
        ]
        entries = []
        for future, job in zip(futures, jobs, strict=True):
            entries.append(future.result())
            meter.advance(sum(item.size for item in job) if in_processes else 0)
        staging.publish(entries, metadata)
    return entries


class _Meter:
    """Counts the bytes that threads have packed, and tells them when to give up."""

    def __init__(self, total: int, progress: Progress | None) -> None:
        self.stopped = threading.Event()
        self._done, self._total, self._progress, self._lock = 0, total, progress, threading.Lock()

    def advance(self, size: int) -> None:
        if self.stopped.is_set():
            raise WriteError("packing was stopped", "Run it again.")
        with self._lock:
            self._done += size
            if self._progress:
                self._progress(self._done, self._total)


def _write_shard(path: str, items: list[Item], meter: _Meter | None) -> Entry:
    with contextlib.closing(ShardWriter(path)) as shard:
        for first in range(0, len(items), 32):
            for item in items[first : first + 32]:
                names = sorted(item.members)
                contents = [_content(item, name) for name in names]
                size = sum(stored_size(len(content)) for content in contents)
                shard.add(item.key, ["." + name for name in names], contents, size, item.columns)
            if meter:
                meter.advance(sum(item.size for item in items[first : first + 32]))
        return shard.finish()


def _content(item: Item, member: str) -> bytes:
    content = item.members[member]
    try:
        return content if isinstance(content, bytes) else files.read(content)
    except ShardlineError as error:
        raise WriteError(f"the file {content!r} {error.cause}", error.remedy, key=item.key, member=member) from error
