"""`Writer`: samples in, a dataset out."""

import weakref
from collections.abc import Mapping
from types import TracebackType
from typing import Any

from shardline.errors import WriteError
from shardline.shards import manifest
from shardline.shards.manifest import Entry
from shardline.storage import files, sources
from shardline.storage.cores import usable_cores
from shardline.writers.encoding import ENOUGH, Encoder
from shardline.writers.shard_writer import ShardWriter
from shardline.writers.staging import Staging

SHARD_SIZE = "256MB"


class Writer:
    """Write samples to tar shards of about `shard_size` in a folder or a bucket prefix, with an index and a manifest.

    Equal samples give equal shards, byte for byte. The dataset appears when the `with` block ends or `close` is
    called, and not at all if the block raises. `metadata` is a dict of JSON values that may be filled until then.
    A dataset that is there already is replaced only with `overwrite`, and stays readable until the new one is whole.
    """

    def __init__(
        self,
        location: sources.Location,
        shard_size: int | str = SHARD_SIZE,
        *,
        metadata: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        seek_tables: bool = True,
        storage_options: sources.StorageOptions = None,
    ) -> None:
        self.metadata = dict(metadata or {})
        manifest.encode_metadata(self.metadata)
        self._limit = files.byte_count("shard_size", shard_size)
        self._entries: list[Entry] = []
        self._shard: ShardWriter | None = None
        self._staging = staging = Staging(location, overwrite, storage_options)
        self._seek_threads = usable_cores() if seek_tables else 0
        entries = self._entries
        self._encoder = Encoder(lambda: staging.slot(len(entries)).url)
        self._release = weakref.finalize(self, self._staging.release)
        self._due = 0
        """How much the encoder may hold before there is anything to do."""
        self._open, self._published = True, False

    def write(self, key: str, members: Mapping[str, Any], /, **columns: Any) -> None:
        """Add a sample. Each member is encoded by its extension, and `columns` go into the index.

        A sample that is refused leaves no trace, so the caller may catch the error and go on.
        """
        if not self._open:
            raise WriteError("the writer is closed", "Write inside the `with` block.", key=str(key))
        if self._encoder.add(key, members, columns) > self._due:
            try:
                self._store()
            except BaseException:
                self.abort()
                raise

    def close(self) -> None:
        """Publish the dataset."""
        if self._published:
            return
        if not self._open:
            raise WriteError(f"writing to {self._staging.home!r} failed, so nothing was published", "Write it again.")
        try:
            self._encoder.keys.finish()
            # An interrupt may have kept `write` from finding a shard for the last sample.
            if len(self._encoder):
                self._store()
            if self._shard and len(self._encoder):
                self._shard.add(self._encoder.take())
            self._finish_shard()
            self._staging.publish(self._entries, self.metadata)
            self._published = True
        finally:
            self.abort()

    def abort(self) -> None:
        """Throw away what has not been published."""
        self._open = False
        if self._shard:
            self._shard.close()
        self._release()

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self.abort()

    def _store(self) -> None:
        """Pass on the samples that the encoder holds. The last of them begins a new shard if it does not fit."""
        alone = len(self._encoder) == 1
        if not self._shard or (self._shard.size + self._encoder.size > self._limit and (self._shard.keys or not alone)):
            if self._shard and not alone:
                self._shard.add(self._encoder.take(leave_last=True))
            self._finish_shard()
            self._shard = ShardWriter(self._staging.slot(len(self._entries)), self._limit, self._seek_threads)
        if self._encoder.size > ENOUGH:
            self._shard.add(self._encoder.take())
        self._due = min(self._limit - self._shard.size, ENOUGH)

    def _finish_shard(self) -> None:
        if self._shard:
            self._entries.append(self._shard.finish())
            self._shard = None
