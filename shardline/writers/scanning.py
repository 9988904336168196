"""Read a shard that others wrote from front to back, and make its index."""

import io
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from shardline.codecs import extensions, seek
from shardline.errors import ShardError
from shardline.shards import grouping, index, manifest
from shardline.shards.catalog import UNCOUNTED
from shardline.shards.copies import Copies, Copy
from shardline.shards.manifest import Edges, Entry
from shardline.shards.shard import Shard, fits
from shardline.shards.tar_scan import TarScan
from shardline.storage import files
from shardline.storage.address import Address, Stat
from shardline.storage.cache import Cache
from shardline.writers.tabulating import Tabulator


class Indexed(NamedTuple):
    entry: Entry
    table: bytes
    """The index file."""
    annex: bytes

    def with_columns_of(self, older: bytes, entry: Entry) -> "Indexed":
        """Take over the columns that a writer gave an older index of the same shard. They are in no tar."""
        table, old = (index.load(*own, entry.name, list) for own in ((self.table, self.entry), (older, entry)))
        for name in old.column_names:
            if name not in table.column_names and index.ANNEX + "." not in name:
                table = table.append_column(name, old[name])
        return indexed(self.entry, table, self.annex)


def indexed(entry: Entry, table: pa.Table, annex: bytes) -> Indexed:
    """Return a shard's index file, with an entry that vouches for it."""
    data = index.encode(table, entry.name)
    own = {"index": xxhash.xxh64_hexdigest(data), "index_bytes": len(data), "lengths": index.summarise(table)}
    return Indexed(msgspec.structs.replace(entry, samples=len(table), annex=len(annex), **own), data, annex)


def scan(
    place: Address,
    stat: Stat,
    name: str,
    seek_pool: Executor | None = None,
    copy: Copy | None = None,
    progress: Callable[[int], None] | None = None,
) -> Indexed:
    """Index a shard, with seek tables if there is a pool to build them on. The plain tar is written to any `copy`,
    and `progress` is told of each further count of bytes read."""
    url, edges = str(place), Edges()
    tabulator = Tabulator(url, seek_pool)
    parts: list[tuple[pa.Array, ...]] = []
    told = 0

    def tell() -> None:
        nonlocal told
        if progress:
            progress(edges.size - told)
        told = edges.size

    with place.store.stream(place.path, stat) as raw, files.unpacked(_tapped(raw, edges), url) as (stream, compressed):
        tar = TarScan(
            stream if copy is None else _tapped(stream, copy), url, wanted=seek.may_apply if seek_pool else None
        )
        for stretch in tar:
            tabulator.add(stretch.members, stretch.data, stretch.base, stretch.starts, stretch.sizes, stretch.checksums)
            parts.append((stretch.keys, stretch.members, stretch.targets, pa.array(stretch.types)))
            tell()
    tell()
    table = pa.table({index.KEY: pa.array([], pa.string())})
    if parts:
        keys, names, targets, types = map(pa.concat_arrays, zip(*parts, strict=True))
        members, holders = tabulator.members, np.arange(len(keys))
        if types.to_numpy().any():
            listed = (column.to_pylist() for column in (keys, names, targets))
            holders = grouping.follow_links(next(listed), next(listed), next(listed), types.to_numpy(), url)
        kept = np.flatnonzero(members >= 0)
        keys, samples = grouping.group(keys.take(kept), members[kept], list(tabulator.names), url)
        table = tabulator.table(keys, samples, members[kept], holders[kept])
    entry = Entry(
        name, edges.size, 0, tar.checksum.hexdigest(), edges.digest(), unpacked=tar.size if compressed else None
    )
    return indexed(entry, table, bytes(tabulator.annex))


@dataclass(eq=False, slots=True)
class Unindexed(Shard):
    """A shard that came with no index. It is scanned when one is first needed, once for all who share the cache.

    Until it is `settled`, its `entry` has only a name, a stand-in for a checksum, and any count from a sidecar file.
    """

    _found: Entry | None = field(default=None, init=False)

    @classmethod
    def at(cls, place: Address, cache: Cache, count: int = UNCOUNTED) -> "Unindexed":
        size, version = place.listed or (None, None)
        known_by = xxhash.xxh64_hexdigest(ascii((place.name, size, version or place.path)).encode())
        return cls(place, Entry(place.name, size or 0, count, known_by), place.parent, cache)

    @property
    def found(self) -> Entry:
        return self._found or self.entry

    @property
    def seekable(self) -> bool:
        return self.in_place

    def settled(self) -> "Unindexed":
        """Return the shard with all that a manifest would tell. It must have been scanned."""
        settled = Unindexed(self.address, self.found, self.home, self.cache)
        settled._found = self._found
        return settled

    def index_file(self, copies: Copies | None) -> bytes:
        stat = self.stat()
        # What has no version may differ the next time, so only this process may trust what it saw.
        version = stat.version or self.found.checksum * bool(self._found)
        if not (found := self._stored(version)):
            with self.cache.turn(self.url):
                found = self._stored(version) or self._scan(stat, None if self.entry.index else copies)
        entry, data = found
        if self._found and (entry.checksum, entry.samples) != (self._found.checksum, self._found.samples):
            raise ShardError("the shard was replaced after it was opened", "Open the dataset again.", self.url)
        if self.entry.samples not in (UNCOUNTED, entry.samples):
            cause = f"it has {entry.samples} samples, and the sidecar file beside it says {self.entry.samples}"
            raise ShardError(cause, "Mend or remove that file, or run `shardline index`.", self.url)
        self._found = entry
        return data

    def _identity(self, version: str) -> object:
        return "scan", self.url, version, manifest.VERSION, extensions.indexed_columns()

    def _stored(self, version: str) -> tuple[Entry, bytes] | None:
        stored = self.cache.get(self._identity(version)) if version else None
        digest, listed, data = (stored or b"").split(b"\n", 2) if stored and stored.count(b"\n") > 1 else (b"",) * 3
        if xxhash.xxh64_hexdigest(listed).encode() != digest:
            return None
        return (entry, data) if fits(data, entry := msgspec.json.decode(listed, type=Entry)) else None

    def _scan(self, stat: Stat, copies: Copies | None) -> tuple[Entry, bytes]:
        copy = None if copies is None else Copy()
        entry, data, _ = scan(self.address, stat, self.entry.name, copy=copy)
        if copies and copy:
            copies.put(self.address, copy)
        listed = msgspec.json.encode(entry)
        stored = b"\n".join([xxhash.xxh64_hexdigest(listed).encode(), listed, data])
        self.cache.put(self._identity(stat.version or entry.checksum), stored)
        return entry, data


class _Tap(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase, sink: Edges | Copy) -> None:
        self._stream, self._sink = stream, sink

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._sink.write(memoryview(buffer)[:count])
        return count


def _tapped(stream: io.BufferedIOBase, sink: Edges | Copy) -> io.BufferedIOBase:
    """Return a stream that also writes to `sink` all that is read from it."""
    return io.BufferedReader(_Tap(stream, sink))
