"""The index rows of many samples in one table, with their shards open. Batches pick their rows from it."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.shards import index
from shardline.shards.catalog import Catalog, Checked, Wanted, groups, join
from shardline.shards.homes import Homes
from shardline.shards.lookups import all_checked
from shardline.shards.mapping import Mapping, Mappings
from shardline.shards.native import Array, Bytes, Ints
from shardline.shards.shard import OpenFile

_T = TypeVar("_T")
_MANY_ROWS = 1 << 18


class Files(NamedTuple):
    held: list[OpenFile]
    descriptors: Array
    paths: Bytes
    maps: Ints
    checked: Checked
    mapped: list[Mapping]
    """Keeps `maps` valid."""
    passed: set[str]
    """The members that had been checked in all rows when the files were opened."""


class Sheet:
    """The samples `ordinals` of the shards `numbers`, in that order. There is at least one.

    With `keep`, the shards' indexes stay in the catalog for other sheets.
    """

    def __init__(self, catalog: Catalog, numbers: Ints, ordinals: Ints, wanted: Wanted, keep: bool = True) -> None:
        self.catalog = catalog
        self.flags = catalog.starts[numbers] + ordinals
        """Each sample's number among all of the catalog's."""
        self.slots = np.empty(len(numbers), np.int32)
        """Each sample's shard, as a position in `shards`."""
        self.shards: list[int] = []
        wanted = dataclasses.replace(wanted, columns=wanted.columns | {index.KEY})
        tables, orders = [], dict(groups(numbers))
        for (number, at), table in zip(
            orders.items(), catalog.each(lambda number: catalog.table(number, wanted, keep), orders), strict=True
        ):
            self.slots[at] = len(self.shards)
            self.shards.append(number)
            own = ordinals[at]
            tables.append(table if len(own) == len(table) and (np.diff(own) > 0).all() else table.take(own))
        self.table = _joined(tables)
        if (np.diff(numbers) < 0).any():
            places = np.empty(len(numbers), np.int64)
            places[np.concatenate(list(orders.values()))] = np.arange(len(numbers))
            self.table = self.table.take(places)
        self.members = index.members_of(self.table.column_names)
        self.stored = index.members_of(self.table.column_names, annexes=True)
        self.addresses = np.zeros((len(self.stored), 0 if catalog.in_place else len(numbers)), np.int64)
        """Where in memory each of `stored` lies for each row, once a hauler has it there."""
        self.memory: Bytes | None = None
        """What they point into, if that lasts as long as the sheet."""
        keys = self.table[index.KEY].chunk(0)
        self.key_cuts = np.frombuffer(keys.buffers()[1], np.int32)[keys.offset :]
        self.key_text = np.frombuffer(keys.buffers()[2], np.uint8)
        self.homes = Homes()
        self._mappings: Mappings | None = None
        self._members: dict[str, Member] = {}
        self.open()

    @functools.cached_property
    def sizes(self) -> Ints:
        """The bytes of each sample's members."""
        sizes = [self.member(name).sizes for name in self.members]
        return functools.reduce(np.add, sizes) if sizes else np.zeros(len(self.flags), np.int64)

    def member(self, names: str) -> "Member":
        """Return a member of all these samples. Of the alternatives in `a;b`, each sample gives the first it has."""
        if names not in self._members:
            self._members[names] = Member(self.table, names)
        return self._members[names]

    def open(self, mappings: Mappings | None = None) -> None:
        """Take the shards' files as they are now, with the record of what has been checked in them.

        Once given `mappings`, it keeps them.
        """
        self._mappings = mappings or self._mappings
        if not self.catalog.in_place:
            return
        checked = self.catalog.checked
        annexes = (False, True) if len(self.stored) > len(self.members) else (False,)
        held = [self.catalog.file(number, annex) for annex in annexes for number in self.shards]
        paths = np.array([os.fsencode(file.path) + b"\0" for file in held]).view(np.uint8).reshape(len(held), -1)
        if checked is not self.catalog.checked:
            # A shard changed meanwhile, and there is no telling which record goes with these files.
            checked = Checked(checked.samples)
        mapped = list(map(self._mappings.of, held)) if self._mappings else []
        places = np.array([mapping.place for mapping in mapped], np.int64).reshape(-1, 2)
        passed = {name for name, bits in list(checked.items()) if all_checked(bits, self.flags)}
        descriptors = np.array([file.descriptor for file in held], np.int32)
        self.files = Files(held, descriptors, paths, places, checked, mapped, passed)


def _joined(tables: list[pa.Table]) -> pa.Table:
    """Make a table of one chunk, and empty the list. A large one goes column by column, so as not to be held twice."""
    table = join(tables)
    tables.clear()
    for at in range(table.num_columns if len(table) > _MANY_ROWS else 0):
        table = table.set_column(at, table.field(at), table.select([at]).combine_chunks().column(0))
        pa.default_memory_pool().release_unused()
    return table.combine_chunks()


class Member:
    """Where one member of each of a sheet's samples lies, and what the index knows of it."""

    def __init__(self, table: pa.Table, names: str) -> None:
        self.names, self.in_annex, self._table = names, False, table
        self._stored = stored = index.members_of(table.column_names, annexes=True)
        self.alternatives = [names] if names in stored else [name for name in names.split(";") if name in stored]
        self._choice = np.full(len(table), -1, np.int16)
        for at, name in reversed(list(enumerate(self.alternatives))):
            self._choice[table[f"{name}.offset"].is_valid().to_numpy()] = at
        self._locate()

    @functools.cached_property
    def annex(self) -> "Member | None":
        """The seek tables of these files as a member of their own, or None if there are none."""
        offsets = self.column(index.ANNEX + ".offset")
        if offsets is None:
            return None
        annex = copy.copy(self)
        annex.names, annex.in_annex = self.names + index.ANNEX, True
        annex.alternatives = [name + index.ANNEX for name in self.alternatives]
        annex._choice = np.where(offsets.is_valid().to_numpy(False), self._choice, -1)
        annex._locate()
        return annex

    def name(self, row: int) -> str:
        return self.alternatives[self._choice[row]] if self.present[row] else self.names

    def planes(self, at: Ints) -> Array | int:
        """Return, for some rows, which of the sheet's `stored` this member is."""
        return int(self._planes[0]) if len(self.alternatives) == 1 else self._planes[self._choice[at]]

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
        """Return `make(self, *settings)`, worked out once for all batches that share the sheet."""
        if (make, settings) not in self._derived:
            self._derived[make, settings] = make(self, *settings)
        return self._derived[make, settings]

    def _locate(self) -> None:
        self.present: Array = self._choice >= 0
        self.complete = bool(self.present.all())
        self.offsets, self.sizes, self.checksums = map(self._numbers, (".offset", ".bytes", ".checksum"))
        self._derived: dict[Any, Any] = {}
        planes = [self._stored.index(name) if name in self._stored else 0 for name in self.alternatives]
        self._planes = np.array([*planes, 0], np.int16)

    def _numbers(self, suffix: str) -> Ints:
        column = self.column(suffix)
        column = pa.nulls(len(self._table), pa.int64()) if column is None else column
        return (column.fill_null(0) if column.null_count else column).to_numpy().view(np.int64)
