"""Index shards that others wrote."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from shardline.errors import ShardError, ShardlineError, SourceError
from shardline.shards import grouping, index, manifest
from shardline.shards.manifest import Entry, Manifest
from shardline.shards.shard import Shard
from shardline.shards.tar_scan import TarScan
from shardline.storage import files, sources
from shardline.storage.cache import Cache
from shardline.storage.cores import usable_cores
from shardline.writers.tabulating import Tabulator

Progress = Callable[[int, int | None], None]
"""Called with the bytes done so far and, if they are known, the bytes in all."""

_T = TypeVar("_T")


def scan(path: str, name: str, seek_pool: Executor | None = None) -> tuple[Entry, bytes, bytes]:
    """Read a whole shard, and return its entry in a manifest, its index file and its annex."""
    before = files.signature(path)
    tabulator = Tabulator(path, seek_pool)
    parts: list[tuple[pa.Array, ...]] = []
    with files.unpacked(path) as (stream, compressed):
        tar = TarScan(stream, path)
        for stretch in tar:
            tabulator.add(stretch.members, stretch.data, stretch.base, stretch.starts, stretch.sizes, stretch.checksums)
            parts.append((stretch.keys, stretch.members, stretch.targets, pa.array(stretch.types)))
    table = pa.table({index.KEY: pa.array([], pa.string())})
    if parts:
        keys, names, targets, types = map(pa.concat_arrays, zip(*parts, strict=True))
        members, holders = tabulator.members, np.arange(len(keys))
        if types.to_numpy().any():
            listed = (column.to_pylist() for column in (keys, names, targets))
            holders = grouping.follow_links(next(listed), next(listed), next(listed), types.to_numpy(), path)
        kept = np.flatnonzero(members >= 0)
        keys, samples = grouping.group(keys.take(kept), members[kept], list(tabulator.names), path)
        table = tabulator.table(keys, samples, members[kept], holders[kept])
    entry, data = describe(
        path, name, table, tar.checksum.hexdigest(), len(tabulator.annex), tar.size if compressed else None
    )
    if files.signature(path) != before:
        raise ShardError("the shard changed while it was being indexed", "Wait until it is written.", path)
    return entry, data, bytes(tabulator.annex)


def describe(
    path: str, name: str, table: pa.Table, checksum: str, annex: int, unpacked: int | None = None
) -> tuple[Entry, bytes]:
    """Return the manifest entry and the index file of the finished shard at `path`."""
    data, size, edges = index.encode(table), files.signature(path)[0], manifest.edges_of(path)
    digest = xxhash.xxh64_hexdigest(data)
    return Entry(name, size, len(table), checksum, edges, digest, annex, unpacked, index.summarise(table)), data


def cached(path: str, cache: Cache) -> Shard:
    """Return a shard that has no index of its own. It is scanned once for all processes that share the cache."""
    place = cache.path("index", os.path.realpath(path), files.signature(path), manifest.VERSION)
    stored, parquet = place + ".json", place + ".parquet"

    def load() -> Shard | None:
        try:
            shard = Shard(path, Manifest.load(stored).shards[0], parquet, cache)
            return shard if xxhash.xxh64_hexdigest(files.read(parquet)) == shard.entry.index else None
        except ShardlineError:
            return None

    if shard := load():
        return shard
    with files.lock(place + ".lock"):
        if shard := load():
            return shard
        entry, data, _ = scan(path, os.path.basename(path))
        files.write(parquet, data)
        files.write(stored, Manifest([entry], {}).encode())
    return Shard(path, entry, parquet, cache)


def index_shards(
    source: sources.Source,
    out: sources.Location | None = None,
    *,
    force: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> list[Entry]:
    """Write an index and a manifest beside the shards of `source`, or into `out`. The shards stay as they are.

    A shard whose index still fits is not read again, unless `force`.
    """
    paths: dict[str, None] = {}
    folders = set()
    for path in sources.expand(source):
        if os.path.isdir(path):
            folders.add(path)
        paths.update(dict.fromkeys(shards_in(path) if path in folders else [path]))
    homes: dict[str, dict[str, str]] = {}
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    for path in paths:
        home = os.path.dirname(path) if out is None else os.path.abspath(sources.local_path(out))
        homes.setdefault(home, {})[os.path.relpath(path, home if out is None else root)] = path

    done, total, indexed = 0, sum(files.signature(path)[0] for path in paths), []
    for home, named in homes.items():
        with files.lock(os.path.join(home, manifest.LOCK)):
            old = _manifest_to_extend(home, force)
            entries = {entry.name: entry for entry in old.shards if home not in folders or entry.name in named}
            jobs = [(home, name, path, entries.get(name), force) for name, path in named.items()]
            for entry in in_threads(_index_one, jobs, workers):
                entries[entry.name] = entry
                indexed.append(entry)
                done += entry.bytes
                if progress:
                    progress(done, total)
            ordered = [entries[name] for name in sorted(entries, key=sources.natural)]
            files.write(os.path.join(home, manifest.NAME), Manifest(ordered, old.metadata).encode())
    return indexed


def shards_in(folder: str) -> list[str]:
    with files.reading(folder):
        names = sources.tars_in(folder)
    if not names:
        raise SourceError(
            f"the folder {folder!r} holds no tar shards",
            "Name shards in subfolders with a pattern such as '**/*.tar', or make some with `shardline pack`.",
        )
    return [os.path.join(folder, name) for name in names]


def in_threads(function: Callable[..., _T], jobs: list[tuple[Any, ...]], workers: int | None = None) -> Iterator[_T]:
    """Yield `function(*job)` for each job, in order. A failure cancels the jobs that have not begun."""
    with ThreadPoolExecutor(workers or usable_cores(), "shardline-index") as pool:
        yield from pool.map(lambda job: function(*job), jobs)


def _manifest_to_extend(home: str, force: bool) -> Manifest:
    try:
        return Manifest.find(home) or Manifest([], {})
    except ShardError as error:
        if force and error.remedy == manifest.REINDEX:
            return Manifest([], {})
        raise


def _index_one(home: str, name: str, path: str, old: Entry | None, force: bool) -> Entry:
    place = manifest.index_path(home, name)
    sound = old is not None and os.path.exists(place) and xxhash.xxh64_hexdigest(files.read(place)) == old.index
    if old and sound and not force and (files.signature(path)[0], manifest.edges_of(path)) == (old.bytes, old.edges):
        return old
    with ThreadPoolExecutor(usable_cores()) as pool:
        entry, data, annex = scan(path, name, pool)
    # The writer's own columns are in no tar, so an index of the very same bytes is worth more than a new one.
    if old and sound and (old.checksum, old.edges, old.bytes) == (entry.checksum, entry.edges, entry.bytes):
        return old
    files.write(place, data)
    if annex:
        files.write(manifest.annex_path(place), annex)
    return entry
