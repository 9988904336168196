"""Some samples with their index rows at hand, and the reading of their members."""

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.errors import ShardError
from shardline.shards import index
from shardline.shards.catalog import Catalog, Wanted, groups, join
from shardline.shards.gather import CHECKSUM, FILE, FLAG, OFFSET, RUN, SIZE, gather, join_keys
from shardline.shards.manifest import REINDEX
from shardline.shards.native import Array, Bytes, Ints

Origin = tuple[str, str, str | None]
"""A shard, a key and a member, in the order that errors take them."""

_T = TypeVar("_T")
_ZERO = np.zeros(1, np.uint8)


class Rows:
    """The samples `ordinals` of the shards `numbers`, in that order. There is at least one."""

    def __init__(self, catalog: Catalog, numbers: Ints, ordinals: Ints, wanted: Wanted) -> None:
        self.catalog, self.numbers = catalog, numbers
        self.flags = catalog.starts[numbers] + ordinals
        self.slots = np.empty(len(numbers), np.int64)
        wanted = Wanted(wanted.columns | {index.KEY}, wanted.members)
        tables, places, done = [], np.empty(len(numbers), np.int64), 0
        self._shards = []
        for slot, (number, at) in enumerate(groups(numbers)):
            tables.append(pc.take(catalog.table(number, wanted), ordinals[at]))
            self._shards.append(number)
            self.slots[at], places[at] = slot, np.arange(done, done + len(at))
            done += len(at)
        self.table = (tables[0] if len(tables) == 1 else join(tables).take(places)).combine_chunks()
        self.members = index.members_of(self.table.column_names)
        keys = self.table[index.KEY].chunk(0)
        self._key_offsets = np.frombuffer(keys.buffers()[1], np.int32)[keys.offset :]
        self._key_text = np.frombuffer(keys.buffers()[2], np.uint8)
        self._members: dict[str, Member] = {}
        self._open()

    def __len__(self) -> int:
        return len(self.numbers)

    def keys(self, start: int, stop: int) -> list[str]:
        return str(join_keys(self._key_text, self._key_offsets, start, stop).data, "utf-8").split("\0")

    def url(self, row: int) -> str:
        return self.catalog.shards[self.numbers[row]].url

    def origin(self, row: int, member: str | None = None) -> Origin:
        return self.url(row), self.keys(row, row + 1)[0], member

    def members_of(self, row: int) -> list[str]:
        """Return all members of one sample, wanted or not."""
        number = int(self.numbers[row])
        table = self.catalog.table(number, Wanted(members=None))
        ordinal = int(self.flags[row] - self.catalog.starts[number])
        return [name for name in index.members_of(table.column_names) if table[f"{name}.offset"][ordinal].is_valid]

    def member(self, names: str) -> "Member":
        """Return a member of all these samples. Of the alternatives in `a;b`, each sample gives the first it has."""
        if names not in self._members:
            self._members[names] = Member(self.table, names, self.slots, self.flags)
        return self._members[names]

    def read(self, member: "Member", reads: Ints, runs: int, room: Ints, out: Bytes, fill: Bytes = _ZERO) -> None:
        """Carry out rows of `member.reads`, or of a changed copy, as `gather` does."""
        checked = self.catalog.checked(member.names)
        for last_try in (False, True):
            held, descriptors, paths = self._files
            failed, unchecked = gather(descriptors, paths, checked, reads, runs, room, fill, out)
            if failed < 0:
                slots = set(reads[:, FILE].tolist()) if unchecked else ()
                if all(self.catalog.file(self._shards[slot]).signature == held[slot].signature for slot in slots):
                    return
            elif not last_try:
                self.catalog.discard_copy(self._shards[reads[failed, FILE]])
            self._open()
        row = int(np.flatnonzero(self.flags == reads[failed, FLAG])[0])
        cause = "the shard keeps changing" if failed < 0 else "the bytes cannot be read or fail their checksum"
        raise ShardError(f"{cause}, so it is corrupt or was replaced", REINDEX, *self.origin(row, member.name(row)))

    def contents(self, member: "Member", start: int, stop: int) -> list[memoryview | None]:
        """Read a member of some samples, into one new buffer. None stands for a sample that lacks it."""
        present = member.present[start:stop]
        reads = member.reads[start:stop] if member.complete else member.reads[start:stop][present]
        sizes = reads[:, SIZE].copy()
        cuts = [0, *itertools.accumulate(sizes.tolist())]
        out = np.empty(cuts[-1], np.uint8)
        self.read(member, reads, 1, sizes, out)
        view = out.data
        views = (view[a:b] for a, b in itertools.pairwise(cuts))
        return [next(views) if has else None for has in present.tolist()]

    def _open(self) -> None:
        held = [self.catalog.file(number) for number in self._shards]
        paths = np.array([os.fsencode(file.path) + b"\0" for file in held]).view(np.uint8).reshape(len(held), -1)
        self._files = held, np.array([file.descriptor for file in held], np.int32), paths


class Member:
    """Where one member of each of some samples lies, and what the index knows of it."""

    def __init__(self, table: pa.Table, names: str, slots: Ints, flags: Ints) -> None:
        self.names, self._table = names, table
        stored = index.members_of(table.column_names)
        self.alternatives = [names] if names in stored else [name for name in names.split(";") if name in stored]
        self._choice = np.full(len(table), -1)
        for at, name in reversed(list(enumerate(self.alternatives))):
            offsets = table[f"{name}.offset"]
            self._choice[offsets.is_valid().to_numpy() if offsets.null_count else slice(None)] = at
        self.present: Array = self._choice >= 0
        self.complete = bool(self.present.all())
        self.reads = np.zeros((len(table), 7), np.int64)
        self.reads[:, FILE], self.reads[:, FLAG] = slots, flags
        for at, part in ((OFFSET, ".offset"), (SIZE, ".bytes"), (CHECKSUM, ".checksum")):
            if (column := self.column(part)) is not None:
                self.reads[:, at] = (column.fill_null(0) if column.null_count else column).to_numpy().view(np.int64)
        self.reads[:, RUN] = self.reads[:, SIZE]
        self._derived: dict[Any, Any] = {}

    def name(self, row: int) -> str:
        return self.alternatives[self._choice[row]] if self.present[row] else self.names

    def column(self, suffix: str) -> pa.Array | None:
        """Return the index column `<member><suffix>`, or None if no sample has it."""
        chosen = [
            (at, self._table[name + suffix].chunk(0))
            for at, name in enumerate(self.alternatives)
            if name + suffix in self._table.column_names
        ]
        if len(self.alternatives) == 1 or not chosen:
            return chosen[0][1] if chosen else None
        return functools.reduce(pc.coalesce, (pc.if_else(self._choice == at, values, None) for at, values in chosen))

    def derive(self, make: Callable[..., _T], *settings: Any) -> _T:
        """Return `make(self, *settings)`, worked out once for all batches that share these rows."""
        if (make, settings) not in self._derived:
            self._derived[make, settings] = make(self, *settings)
        return self._derived[make, settings]
