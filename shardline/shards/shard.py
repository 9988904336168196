"""One indexed shard, and the open file that its bytes are read from."""

import os
import resource
import weakref
from dataclasses import dataclass
from typing import BinaryIO, ClassVar

from shardline.errors import ShardError
from shardline.shards.manifest import REINDEX, Entry, edges_of
from shardline.storage import files
from shardline.storage.cache import Cache


@dataclass(frozen=True, slots=True)
class Shard:
    url: str
    entry: Entry
    index: str
    cache: Cache

    def check_size(self) -> None:
        size, expected = files.signature(self.url)[0], self.entry.bytes
        if size != expected:
            fate = "cut" if size < expected else "replaced"
            raise ShardError(
                f"the shard was {fate}: it has {size} bytes, and its index says {expected}", REINDEX, self.url
            )

    def check(self) -> None:
        """Refuse a file that is plainly not the one that was indexed. Member checksums catch the rest."""
        self.check_size()
        if edges_of(self.url) != self.entry.edges:
            raise ShardError("the shard is corrupt or was replaced: it does not match its index", REINDEX, self.url)

    def plain_path(self) -> str:
        """Return the path of the plain tar. A compressed shard allows no seeking, so it is unpacked into the cache."""
        if self.entry.unpacked is None:
            return self.url
        return self.cache.data((self.url, self.entry.checksum), self.entry.unpacked, self._unpack)

    def _unpack(self, target: BinaryIO) -> None:
        with files.unpacked(self.url) as (stream, _):
            while piece := stream.read(1 << 20):
                with files.writing(self.cache.folder):
                    target.write(piece)


class ShardFile:
    """A plain tar for the gather kernel. Past a quarter of the process's limit on open files, `descriptor` is -1
    and the kernel opens `path` for each read."""

    _holders: ClassVar["weakref.WeakSet[ShardFile]"] = weakref.WeakSet()

    def __init__(self, path: str, signature: files.Signature) -> None:
        self.path, self.signature, self.descriptor = path, signature, -1
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if limit == resource.RLIM_INFINITY or len(self._holders) < limit // 4:
            with files.reading(path):
                self.descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self.descriptor).atexit = False
            self._holders.add(self)
