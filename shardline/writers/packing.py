"""Pack a source's parts, a shard to a job, on all cores."""

import collections
import contextlib
import importlib.metadata
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, TypedDict

import cloudpickle
import msgspec
import xxhash

from shardline.errors import WriteError
from shardline.shards import index
from shardline.shards.manifest import Entry
from shardline.shards.shard import fits
from shardline.shards.tar_write import END
from shardline.storage import files, sources
from shardline.storage.address import MissingError
from shardline.writers.checks import Keys
from shardline.writers.encoding import ENOUGH, Encoder
from shardline.writers.parts import Part
from shardline.writers.pools import Pool, Progress
from shardline.writers.shard_writer import ShardWriter
from shardline.writers.staging import Slot, Staging
from shardline.writers.writer import SHARD_SIZE

# With this many samples the Python for each outweighs the start of processes, which do not share a GIL.
MANY_SAMPLES = 50_000
# From this size on, a sample's time goes into work that threads share, and each process would cost 200 MB.
_LARGE_SAMPLE = 64 << 10


class Options(TypedDict, total=False):
    """What every packing function passes on to `pack`."""

    shard_size: int | str
    overwrite: bool
    seek_tables: bool
    workers: int | None
    ray: str | bool
    storage_options: sources.StorageOptions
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
    seek_tables: bool = True,
    workers: int | None = None,
    ray: str | bool = False,
    storage_options: sources.StorageOptions = None,
    progress: Progress | None = None,
) -> Packed:
    """Write a dataset of the samples of `parts`, in their order. The bytes do not depend on `workers`.

    Parts are taken only a few shards ahead, and `metadata` is read after the last. `size` is the parts' total, for
    `progress`, if they are not a list. `processes` suits parts whose work is mostly Python. After a failure or a
    kill, the same call keeps the shards that were finished.
    """
    limit, metadata = files.byte_count("shard_size", shard_size), {} if metadata is None else metadata
    size = sum(part.size for part in parts) if isinstance(parts, Sequence) else size
    keys, entries, sizes = Keys(), [], collections.deque[int]()
    with contextlib.ExitStack() as stack:
        staging = Staging(out, overwrite, storage_options)
        stack.callback(staging.release, keep=True)
        pool = stack.enter_context(Pool(workers, processes and (size is None or size > limit), ray))
        meter = _Meter(size, progress, pool.stopped)
        # With fewer shards than cores, the other cores build seek tables.
        threads = seek_tables * (-(-pool.workers // (size // limit + 1)) if size is not None and pool.near else 1)

        def jobs() -> Iterator[tuple[Any, ...]]:
            for number, (job, weight) in enumerate(_jobs(parts, limit)):
                sizes.append(weight)
                yield staging.slot(number), job, limit, threads, meter if pool.near else None

        for entry, written in pool.map(_fill_slot, jobs()):
            keys.add_all(written)
            entries.append(entry)
            meter.advance(sizes.popleft() * (not pool.near))
        keys.finish()
        staging.publish(entries, dict(metadata))
    return Packed(sum(e.samples for e in entries), len(entries), sum(e.bytes for e in entries), metadata)


def many_and_small(count: int, size: int) -> bool:
    """Tell whether `count` samples of `size` bytes in all are worth packing in processes."""
    return count >= MANY_SAMPLES and size < count * _LARGE_SAMPLE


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

    def __init__(self, total: int | None, progress: Progress | None, stopped: threading.Event) -> None:
        self._stopped = stopped
        self._done, self._total, self._progress, self._lock = 0, total, progress, threading.Lock()

    def advance(self, size: int) -> None:
        if self._stopped.is_set():
            raise WriteError("packing was stopped", "Run it again.")
        with self._lock:
            self._done += size
            if self._progress:
                self._progress(self._done, self._total)


class _Receipt(msgspec.Struct):
    """Says that the shard's file, in this version, was made by this job."""

    job: str
    version: str | None
    entry: Entry


def _fill_slot(
    slot: Slot, parts: list[Part], limit: int, threads: int, meter: _Meter | None
) -> tuple[Entry, list[str]]:
    """Return a shard's entry and keys, writing it unless an earlier run has."""
    job = xxhash.xxh3_128()
    cloudpickle.dump((parts, bool(threads), importlib.metadata.version("shardline")), SimpleNamespace(write=job.update))
    with contextlib.suppress(msgspec.DecodeError, MissingError):
        receipt = msgspec.json.decode(slot.receipt.find() or b"", type=_Receipt)
        entry = receipt.entry
        if (job.hexdigest(), slot.tar.stat().version) == (receipt.job, receipt.version) and (
            fits(data := slot.index.read(), entry) and (not entry.annex or slot.annex.stat().size == entry.annex)
        ):
            if meter:
                meter.advance(sum(part.size for part in parts))
            return entry, index.load(data, entry, slot.url, lambda _: [index.KEY])[index.KEY].to_pylist()
    with ShardWriter(slot, limit, threads) as shard:
        encoder = Encoder(lambda: slot.url)
        for part in parts:
            for key, members, columns in part.samples():
                if encoder.add(key, members, dict(columns)) > ENOUGH:
                    shard.add(encoder.take())
            if meter:
                meter.advance(part.size)
        if len(encoder):
            shard.add(encoder.take())
        entry = shard.finish()
    slot.receipt.write(msgspec.json.encode(_Receipt(job.hexdigest(), slot.tar.stat().version, entry)))
    return entry, shard.keys
