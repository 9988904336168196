"""One shard: where it lies, what its manifest says of it, and its index."""

import os
import resource
import weakref
from dataclasses import dataclass, field
from typing import ClassVar

import xxhash

from shardline.errors import ShardError
from shardline.shards import manifest
from shardline.shards.copies import Copies
from shardline.shards.manifest import REINDEX, Entry
from shardline.storage import files, network
from shardline.storage.address import Address, DeniedError, MissingError, Stat
from shardline.storage.cache import Cache

_INDEX_PART = 512 << 10


@dataclass(eq=False, slots=True)
class Shard:
    """`home` is the folder of its manifest."""

    address: Address
    entry: Entry
    home: Address
    cache: Cache
    _stat: Stat | None = field(default=None, init=False)

    @property
    def url(self) -> str:
        return str(self.address)

    @property
    def found(self) -> Entry:
        """The entry that the shard's index belongs to, once that has been read."""
        return self.entry

    @property
    def in_place(self) -> bool:
        """Whether the gather kernel can read the shard where it lies."""
        return self.address.store.local and self.entry.unpacked is None

    @property
    def seekable(self) -> bool:
        """Whether a part of it can be had without reading all of it, as far as is known before trying."""
        return self.entry.unpacked is None and self.address.store.has_ranges

    @property
    def annex(self) -> Address:
        return manifest.annex_of(self.home, self.entry.name)

    def stat(self) -> Stat:
        """Return the version of the file that is read until `forget`. One of another size is refused."""
        if self._stat is None:
            stat = self.address.listed_stat()
            if self.entry.index and stat.size not in (None, self.entry.bytes):
                fate = "cut" if (stat.size or 0) < self.entry.bytes else "replaced"
                cause = f"the shard was {fate}: it has {stat.size} bytes, and its index says {self.entry.bytes}"
                raise ShardError(cause, REINDEX, self.url)
            self._stat = stat
        return self._stat

    def forget(self) -> None:
        self._stat, self.address = None, Address(self.address.store, self.address.path)

    def check(self) -> None:
        """Refuse a local file that is plainly not the one that was indexed. Member checksums catch the rest."""
        self.forget()
        if manifest.edges_of(self.address, self.stat()) != self.entry.edges:
            raise ShardError("the shard is corrupt or was replaced: it does not match its index", REINDEX, self.url)

    def index_file(self, copies: Copies | None) -> bytes:
        """Return the checked bytes of the index. A shard that must be read whole for it is left in `copies`."""
        place = manifest.index_of(self.home, self.entry.name)
        # A stranger can make a file with any checksum, so that alone must not name a place in the cache.
        identity = "index", str(place), self.entry.index
        if not place.store.local and (data := self.cache.get(identity)) and fits(data, self.entry):
            return data
        try:
            data = place.read() if place.store.local else network.read(place, self.entry.index_bytes, _INDEX_PART)
        except (MissingError, DeniedError) as cause:
            remedy = "Copy the hidden folder .shardline along with the shards, or run `shardline index`."
            raise ShardError(f"its index {place!r} {cause.cause}", remedy, self.url) from cause
        if not fits(data, self.entry):
            raise ShardError(f"its index {place!r} is damaged: it does not match its checksum", REINDEX, self.url)
        if not place.store.local:
            self.cache.put(identity, data)
        return data


def fits(index: bytes, entry: Entry) -> bool:
    return xxhash.xxh64_hexdigest(index) == entry.index


class OpenFile:
    """A local file for the gather kernel. Past a quarter of the process's limit on open files, `descriptor` is -1
    and the kernel opens `path` for each read."""

    _holders: ClassVar["weakref.WeakSet[OpenFile]"] = weakref.WeakSet()

    def __init__(self, path: str, signature: files.Signature) -> None:
        self.path, self.signature, self.descriptor = path, signature, -1
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if limit == resource.RLIM_INFINITY or len(self._holders) < limit // 4:
            with files.reading(path):
                self.descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self.descriptor).atexit = False
            self._holders.add(self)
