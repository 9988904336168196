"""Write one shard and its index."""

import collections
import os
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardline.errors import WriteError
from shardline.shards import tar_write, xxh64
from shardline.shards.manifest import Entry
from shardline.storage import files
from shardline.storage.cores import usable_cores
from shardline.writers.indexing import describe
from shardline.writers.tabulating import Tabulator

_FLUSH_AT = 8 << 20
_WRITES_AHEAD = 3
_SYNC_EVERY = 16 << 20


class ShardWriter:
    """Takes encoded samples and writes `<path>.part` and `<path>.index.part`, which no reader takes for a dataset.

    Samples are laid out many at a time, and other threads write and sync them meanwhile.
    """

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)
        self.size = len(tar_write.END)
        """The shard's size if it ended now, not counting the extended headers of long names."""
        self.keys: list[str] = []
        self._counts: list[int] = []
        self._columns: dict[str, list[Any]] = {}
        self._members: list[str] = []
        self._contents: list[bytes] = []
        self._flushed_keys = self._flushed_size = self._written = self._synced = 0
        self._seek_pool = ThreadPoolExecutor(usable_cores(), "shardline-seek")
        self._tabulator, self._checksum = Tabulator(self.name, self._seek_pool), xxhash.xxh64()
        with files.writing(path):
            self._file = open(path + ".part", "wb")  # noqa: SIM115
        self._writer, self._syncer = (ThreadPoolExecutor(1, "shardline-write") for _ in range(2))
        self._writes: collections.deque[Future[None]] = collections.deque()
        self._sync: Future[None] | None = None

    def add(self, key: str, members: list[str], contents: list[bytes], size: int, columns: Mapping[str, Any]) -> None:
        """Add a sample that takes `size` bytes of the tar. Each member's name comes with its dot."""
        if columns:
            for name, value in columns.items():
                values = self._columns.setdefault(name, [])
                if len(values) < len(self.keys):
                    values += [None] * (len(self.keys) - len(values))
                values.append(value)
        self.keys.append(key)
        self._counts.append(len(members))
        self._members += members
        self._contents += contents
        self.size += size
        if self.size - self._flushed_size >= _FLUSH_AT:
            self._flush()

    def finish(self) -> Entry:
        self._flush()
        self._send(tar_write.END, last=True)
        samples = np.repeat(np.arange(len(self.keys)), self._counts)
        keys = pa.array(self.keys, pa.string())
        table = self._tabulator.table(keys, samples, self._tabulator.members, np.arange(len(samples)))
        for name, values in self._columns.items():
            try:
                table = table.append_column(name, pa.array(values + [None] * (len(keys) - len(values))))
            except (pa.ArrowException, UnicodeError) as cause:
                remedy = "Give it values of one type."
                raise WriteError(f"the column {name!r} cannot be stored ({cause})", remedy, self.name) from cause
        for write in self._writes:
            self._wait(write)
        entry, data = describe(
            self.path + ".part", self.name, table, self._checksum.hexdigest(), len(self._tabulator.annex)
        )
        if entry.annex:
            files.write(self.path + ".seek.part", bytes(self._tabulator.annex))
        files.write(self.path + ".index.part", data)
        self._wait(self._sync)
        self.close()
        return entry

    def close(self) -> None:
        self._seek_pool.shutdown()
        self._writer.shutdown()
        self._syncer.shutdown()
        with files.writing(self.path):
            self._file.close()

    def _flush(self) -> None:
        if not self._members:
            return
        first, members, contents = self._flushed_keys, pa.array(self._members, pa.string()), self._contents
        keys = pa.array(self.keys[first:], pa.string())
        owners = keys.take(np.repeat(np.arange(len(keys)), self._counts[first:]))
        data, starts, sizes = tar_write.lay_out(pc.binary_join_element_wise(owners, members, ""), contents)
        self._tabulator.add(members, data, self._written, starts, sizes, xxh64.of_each(data, starts, sizes))
        self._send(data.data)
        self._members, self._contents = [], []
        self._flushed_keys, self._flushed_size = len(self.keys), self.size

    def _send(self, data: bytes | memoryview, last: bool = False) -> None:
        if len(self._writes) == _WRITES_AHEAD:
            self._wait(self._writes.popleft())
        self._writes.append(self._writer.submit(self._put, data))
        self._checksum.update(data)
        self._written += len(data)
        # Syncing along the way leaves little for the last sync, which the caller must wait for.
        if last or (self._written - self._synced >= _SYNC_EVERY and (not self._sync or self._sync.done())):
            self._wait(self._sync)
            self._sync, self._synced = self._syncer.submit(self._sync_after, self._writes[-1]), self._written

    def _put(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._file.flush()

    def _sync_after(self, write: Future[None]) -> None:
        write.result()
        os.fsync(self._file.fileno())

    def _wait(self, job: Future[None] | None) -> None:
        if job:
            with files.writing(self.path):
                job.result()
