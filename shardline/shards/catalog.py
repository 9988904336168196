"""The shards of a dataset, with what this process has loaded, opened and checked of them."""

import contextlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from shardline.errors import ShardError
from shardline.shards import index
from shardline.shards.copies import Copies, Copy
from shardline.shards.native import Array, Bytes, Ints
from shardline.shards.shard import OpenFile, Shard
from shardline.storage import files, network
from shardline.storage.address import MissingError, NoRangesError, Stat

INDEX_MEMORY = 384 << 20
UNCOUNTED = -1
"""An entry's `samples` where no index or sidecar file tells them."""
SCANS_AT_ONCE = 4

_T = TypeVar("_T")
_ROOM_FOR_ANY_SHARD = 1 << 32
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


class Checked(dict[str, Bytes]):
    """For each member, a bit for each sample: whether it has passed its checksum in one version of the files."""

    def __init__(self, samples: int) -> None:
        self.samples = samples

    def __missing__(self, member: str) -> Bytes:
        return self.setdefault(member, np.zeros(self.samples // 8 + 1, np.uint8))


class Catalog:
    """Shards by number. Loaded indexes stay within `INDEX_MEMORY`, and a file stays open while it is in use.

    Unless all shards are `counted`, `counts` gives each room for any number of samples.
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards
        self.counts = np.array([shard.entry.samples for shard in shards], np.int64)
        self.counted = bool((self.counts != UNCOUNTED).all())
        if not self.counted:
            self.counts[:] = _ROOM_FOR_ANY_SHARD
        self.starts = np.concatenate([[0], np.cumsum(self.counts)])
        self.in_place = all(shard.in_place for shard in shards)
        self.seekable = self.in_place or all(shard.seekable for shard in shards)
        self._loaded: OrderedDict[tuple[int, Wanted | None], tuple[Any, int]] = OrderedDict()
        self._held = 0
        self._files: weakref.WeakValueDictionary[int, OpenFile] = weakref.WeakValueDictionary()
        self._signatures: dict[int, files.Signature] = {}
        self.checked = Checked(int(self.starts[-1]))
        """Replaced, not cleared, when a shard changes: whoever still reads the old file goes on setting bits."""
        self._begin_process()
        _CATALOGS.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.shards,)

    def table(self, number: int, wanted: Wanted, keep: bool = True) -> pa.Table:
        if (table := self._recall((number, wanted))) is None:
            shard, data = self.shards[number], self.index_file(number)
            table = index.load(data, shard.found, shard.url, wanted.pick)
            if keep:
                self._remember((number, wanted), table, table.nbytes)
        return table

    def index_file(self, number: int) -> bytes:
        shard = self.shards[number]
        with self._turn(number):
            if (data := self._recall((number, None))) is None:
                data = shard.index_file(self.copies)
                if not self.in_place or not shard.cache.size:
                    self._remember((number, None), data, len(data))
            return data

    def each(self, function: Callable[[int], _T], numbers: Iterable[int]) -> Iterator[_T]:
        """Yield `function(number)` for shards whose index it reads: several at once where that means waiting."""
        numbers = list(numbers)
        if self.in_place or sum((number, None) not in self._loaded for number in numbers) < 2:
            return map(function, numbers)
        return network.in_order(function, numbers, network.CONNECTIONS if self.seekable else SCANS_AT_ONCE)

    def file(self, number: int, annex: bool = False) -> OpenFile:
        """Return a local shard or its annex as it is now. If a shard has changed, members are checked afresh."""
        shard = self.shards[number]
        annex = annex and bool(shard.entry.annex)
        path, slot = (shard.annex.path, ~number) if annex else (shard.address.path, number)
        try:
            signature = files.regular(path)
        except MissingError as error:
            if annex:
                error.remedy = "Copy the hidden folder .shardline again, or run `shardline index` for new seek tables."
            raise
        if not annex and self._signatures.get(number) != signature:
            shard.check()
            if number in self._signatures:
                self.checked = Checked(self.checked.samples)
            self._signatures[number] = signature
        file = self._files.get(slot)
        if file is None or file.signature != signature:
            file = self._files[slot] = OpenFile(path, signature)
        return file

    def stat(self, number: int) -> Stat:
        shard = self.shards[number]
        if shard.address.store.local:
            self.file(number)
        with self._turn(number):
            return shard.stat()

    def read_into(self, number: int, annex: bool, start: int, out: memoryview) -> None:
        """Fill `out` from a shard's plain tar or from its annex, wherever that lies. The caller checks the bytes."""
        shard = self.shards[number]
        place, stat = (shard.annex, Stat(shard.entry.annex, None)) if annex else (shard.address, self.stat(number))
        if (annex or shard.found.unpacked is None) and not self.copies.get(place):
            with contextlib.suppress(NoRangesError):
                return network.read_into(place, stat, start, out)
        with self._turn(number):
            if not (copy := self.copies.get(place)):
                copy = Copy()
                with place.store.stream(place.path, stat) as raw, files.unpacked(raw, str(place)) as (stream, _):
                    while copy.size <= (shard.found.unpacked or shard.found.bytes) and (piece := stream.read(1 << 20)):
                        copy.write(piece)
                self.copies.put(place, copy, self.seekable)
        return copy.read_into(start, out)

    def forget(self, number: int) -> None:
        """Take a shard afresh the next time, since reading it has failed."""
        self.shards[number].forget()
        self.copies.drop(self.shards[number].address)

    def _begin_process(self) -> None:
        self.copies, self._lock = Copies(), threading.Lock()
        self._turns: weakref.WeakValueDictionary[int, threading.Semaphore] = weakref.WeakValueDictionary()

    def _turn(self, number: int) -> threading.Semaphore:
        """Return a lock that keeps threads from asking for the same thing at once."""
        with self._lock:
            return self._turns.setdefault(number, threading.Semaphore())

    def _recall(self, name: tuple[int, Wanted | None]) -> Any:
        with self._lock:
            if name not in self._loaded:
                return None
            self._loaded.move_to_end(name)
            return self._loaded[name][0]

    def _remember(self, name: tuple[int, Wanted | None], value: Any, size: int) -> None:
        with self._lock:
            if name not in self._loaded:
                self._loaded[name] = value, size
                self._held += size
            while self._held > INDEX_MEMORY and len(self._loaded) > 1:
                self._held -= self._loaded.popitem(last=False)[1][1]


def join(tables: list[pa.Table]) -> pa.Table:
    """Put indexes one below the other. A column that one lacks is null there."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as cause:
        raise ShardError(f"the shards disagree on a column's type ({cause})", "Open them separately.") from cause


def groups(numbers: Array) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct number, in rising order, with the positions at which it occurs."""
    if len(numbers):
        # NumPy sorts 16-bit numbers in linear time.
        order = np.argsort(numbers.astype(np.min_scalar_type(numbers.max())), kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            yield int(numbers[positions[0]]), positions


_CATALOGS: "weakref.WeakSet[Catalog]" = weakref.WeakSet()


def _unlock_after_fork() -> None:
    for catalog in _CATALOGS:
        catalog._begin_process()


os.register_at_fork(after_in_child=_unlock_after_fork)
