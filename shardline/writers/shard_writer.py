"""Write one shard and its index."""

import contextlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardline.errors import WriteError
from shardline.shards import tar_write, xxh64
from shardline.shards.manifest import Edges, Entry
from shardline.storage import network
from shardline.writers.pools import seek_pool
from shardline.writers.scanning import indexed
from shardline.writers.staging import Slot
from shardline.writers.tabulating import Tabulator

_FLUSH_AT = 8 << 20


class ShardWriter(contextlib.ExitStack):
    """Takes encoded samples and fills a slot. They are laid out many at a time, and other threads store them meanwhile.

    Seek tables are built on `seek_threads`, and not at all with 0. Closing gives an unfinished shard up.
    """

    def __init__(self, slot: Slot, size: int, seek_threads: int) -> None:
        super().__init__()
        self._slot, self.name = slot, slot.tar.name
        self.size = len(tar_write.END)
        """The shard's size if it ended now, not counting the extended headers of long names."""
        self.keys: list[str] = []
        self._flushed: list[pa.Array] = []
        self._counts: list[int] = []
        self._columns: dict[str, list[Any]] = {}
        self._members: list[str] = []
        self._contents: list[bytes] = []
        self._flushed_keys = self._flushed_size = self._sent = 0
        self._tabulator = Tabulator(slot.url, self.enter_context(seek_pool(seek_threads)))
        self._checksum, self._edges = xxhash.xxh64(), Edges()
        self._upload = self.enter_context(contextlib.closing(slot.tar.writable.upload(slot.tar.path, size)))
        self._sender = self.enter_context(network.pool("tar", 1))
        self._sending: Future[None] | None = None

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
        self._send(lambda: tar_write.END)
        samples = np.repeat(np.arange(len(self.keys)), np.fromiter(self._counts, np.int64))
        keys = pa.chunked_array(self._flushed, pa.string()).combine_chunks()
        table = self._tabulator.table(keys, samples, self._tabulator.members, np.arange(len(samples)))
        for name, values in self._columns.items():
            if name in table.column_names:
                raise WriteError(f"the column {name!r} is filled from a member", "Rename the column.", self._slot.url)
            try:
                table = table.append_column(name, pa.array(values + [None] * (len(keys) - len(values))))
            except (pa.ArrowException, UnicodeError) as cause:
                remedy = "Give it values of one type."
                raise WriteError(f"the column {name!r} cannot be stored ({cause})", remedy, self._slot.url) from cause
        self._await_sending()
        entry = Entry(self.name, self._edges.size, 0, self._checksum.hexdigest(), self._edges.digest())
        entry, index, annex = indexed(entry, table, bytes(self._tabulator.annex))
        self._slot.confirm()
        self._slot.index.write(index)
        if annex:
            self._slot.annex.write(annex)
        self._upload.finish()
        self.close()
        return entry

    def _flush(self) -> None:
        if not self._members:
            return
        first, members, contents = self._flushed_keys, pa.array(self._members, pa.string()), self._contents
        self._flushed.append(keys := pa.array(self.keys[first:], pa.string()))
        owners = keys.take(np.repeat(np.arange(len(keys)), self._counts[first:]))
        files = tar_write.Files(pc.binary_join_element_wise(owners, members, ""), contents)
        self._send(files.blocks)
        shifts, checksums = (
            self._sent + files.places - files.starts,
            xxh64.of_each(files.data, files.starts, files.sizes),
        )
        self._tabulator.add(members, files.data, shifts, files.starts, files.sizes, checksums)
        self._sent += files.size
        self._members, self._contents = [], []
        self._flushed_keys, self._flushed_size = len(self.keys), self.size

    def _send(self, make: Callable[[], bytes | memoryview]) -> None:
        """Have a stretch of the tar made and stored, once the one before it is on its way."""

        def send() -> None:
            self._checksum.update(data := make())
            self._edges.write(data)
            self._upload.write(data)

        self._await_sending()
        self._sending = self._sender.submit(send)

    def _await_sending(self) -> None:
        if self._sending:
            self._sending.result()
