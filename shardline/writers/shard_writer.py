"""Write one shard and its index."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from shardline.errors import WriteError
from shardline.shards import tar_write
from shardline.shards.manifest import Edges, Entry
from shardline.shards.native import Ints
from shardline.storage import network
from shardline.writers.encoding import Encoded
from shardline.writers.pools import seek_pool
from shardline.writers.scanning import indexed
from shardline.writers.staging import Slot
from shardline.writers.tabulating import Tabulator


class ShardWriter(contextlib.ExitStack):
    """Takes encoded samples and fills a slot. Other threads lay them out and store them meanwhile.

    Seek tables are built on `seek_threads`, and not at all with 0. Closing gives an unfinished shard up.
    """

    def __init__(self, slot: Slot, size: int, seek_threads: int) -> None:
        super().__init__()
        self._slot, self.name = slot, slot.tar.name
        self.size = len(tar_write.END)
        """The shard's size if it ended now, not counting the extended headers of long names."""
        self.keys: list[str] = []
        self._keys: list[pa.Array] = []
        self._samples: list[Ints] = []
        self._columns: dict[str, list[Any]] = {}
        self._sent = 0
        self._tabulator = Tabulator(slot.url, self.enter_context(seek_pool(seek_threads)))
        self._checksum, self._edges = xxhash.xxh64(), Edges()
        self._upload = self.enter_context(contextlib.closing(slot.tar.writable.upload(slot.tar.path, size)))
        self._sender = self.enter_context(network.pool("tar", 1))
        self._sending: Future[None] | None = None

    def add(self, samples: Encoded) -> None:
        keys, members = pa.array(samples.keys, pa.string()), samples.members.flatten()
        owners = samples.members.value_parent_indices().to_numpy()
        files = tar_write.Files(keys, owners, members, samples.contents)
        self._send(files.blocks)
        shifts = self._sent + files.places - files.starts
        self._tabulator.add(members, files.data, shifts, files.starts, files.sizes, files.checksums)
        for at, columns in samples.columns.items():
            for name, value in columns.items():
                values = self._columns.setdefault(name, [])
                if missed := len(self.keys) + at - len(values):
                    values += [None] * missed
                values.append(value)
        self._keys.append(keys)
        self._samples.append(len(self.keys) + owners)
        self.keys += samples.keys
        self.size, self._sent = self.size + samples.size, self._sent + files.size

    def finish(self) -> Entry:
        # This waits for the last stretch, and so for its checksums.
        self._send(lambda: tar_write.END)
        keys, samples = pa.concat_arrays(self._keys), np.concatenate(self._samples)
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
