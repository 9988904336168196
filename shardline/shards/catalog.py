"""The shards of a dataset, with what this process has loaded, opened and checked of them."""

import contextlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardline.errors import ShardError
from shardline.shards import index, manifest
from shardline.shards.native import Bytes, Ints
from shardline.shards.shard import Shard, ShardFile
from shardline.storage import files

INDEX_MEMORY = 384 << 20

_READ_WITH = ("offset", "bytes", "checksum", "shape", "dtype")


@dataclass(frozen=True, slots=True)
class Wanted:
    """Which index columns to load: the named `columns`, and those needed to read `members` (None for all)
    and the seek tables of `annexes`."""

    columns: frozenset[str] = frozenset()
    members: frozenset[str] | None = frozenset()
    annexes: frozenset[str] = frozenset()

    def pick(self, names: list[str]) -> list[str]:
        members = [*(index.members_of(names) if self.members is None else self.members)]
        members += (member + index.ANNEX for member in self.annexes)
        wanted = {*self.columns, *members, *(f"{member}.{part}" for member in members for part in _READ_WITH)}
        return [name for name in names if name in wanted]


class Catalog:
    """Shards by number. Loaded indexes stay within `INDEX_MEMORY`, and a file stays open while it is in use."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards
        self.counts = np.array([shard.entry.samples for shard in shards], np.int64)
        self.starts = np.concatenate([[0], np.cumsum(self.counts)])
        self._tables: OrderedDict[tuple[int, Wanted], tuple[pa.Table, int]] = OrderedDict()
        self._held = 0
        self._files: weakref.WeakValueDictionary[int, ShardFile] = weakref.WeakValueDictionary()
        self._signatures: dict[int, files.Signature] = {}
        self._checked: dict[str, Bytes] = {}
        self._lock = threading.Lock()
        _CATALOGS.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.shards,)

    def table(self, number: int, wanted: Wanted, keep: bool = True) -> pa.Table:
        with self._lock:
            if (number, wanted) in self._tables:
                self._tables.move_to_end((number, wanted))
                return self._tables[number, wanted][0]
        shard = self.shards[number]
        table = index.load(shard.index, shard.entry, shard.url, wanted.pick)
        with self._lock:
            if keep and (number, wanted) not in self._tables:
                self._tables[number, wanted] = table, table.nbytes
                self._held += table.nbytes
                while self._held > INDEX_MEMORY and len(self._tables) > 1:
                    self._held -= self._tables.popitem(last=False)[1][1]
        return table

    def file(self, number: int) -> ShardFile:
        """Return the shard's file as it is now. One that has changed is checked afresh, members included."""
        shard = self.shards[number]
        signature = files.signature(shard.url)
        if self._signatures.get(number) != signature:
            shard.check()
            if number in self._signatures:
                for flags in list(self._checked.values()):
                    flags[self.starts[number] // 8 : self.starts[number + 1] // 8 + 1] = 0
            self._signatures[number] = signature
        file = self._files.get(number)
        if file is None or file.signature != signature or (file.descriptor < 0 and shard.entry.unpacked):
            file = self._files[number] = ShardFile(shard.plain_path(), signature)
        return file

    def annex(self, number: int) -> ShardFile:
        """Return the file of the shard's seek tables."""
        path = manifest.annex_path(self.shards[number].index)
        if not self.shards[number].entry.annex:
            return self.file(number)
        signature, file = files.signature(path), self._files.get(~number)
        if file is None or file.signature != signature:
            file = self._files[~number] = ShardFile(path, signature)
        return file

    def discard_copy(self, number: int) -> None:
        """Forget the unpacked copy of a compressed shard, so that a damaged one is made again."""
        file = self._files.pop(number, None)
        if file is not None and file.path != self.shards[number].url:
            with contextlib.suppress(OSError):
                os.unlink(file.path)

    def checked(self, member: str) -> Bytes:
        """Return a bit for each sample: whether this member of it has passed its checksum."""
        if member not in self._checked:
            self._checked.setdefault(member, np.zeros(self.starts[-1] // 8 + 1, np.uint8))
        return self._checked[member]


def join(tables: list[pa.Table]) -> pa.Table:
    """Put indexes one below the other. A column that one lacks is null there."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as cause:
        raise ShardError(f"the shards disagree on a column's type ({cause})", "Open them separately.") from cause


def groups(numbers: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct number, in rising order, with the positions at which it occurs."""
    if len(numbers):
        # NumPy sorts 16-bit numbers in linear time.
        order = np.argsort(numbers.astype(np.min_scalar_type(numbers.max())), kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            yield int(numbers[positions[0]]), positions


_CATALOGS: "weakref.WeakSet[Catalog]" = weakref.WeakSet()


def _unlock_after_fork() -> None:
    for catalog in _CATALOGS:
        catalog._lock = threading.Lock()


os.register_at_fork(after_in_child=_unlock_after_fork)
