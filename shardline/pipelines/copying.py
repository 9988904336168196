"""Existing samples as a writer takes them: with their own columns, and with keys that it accepts."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardline.errors import UsageError
from shardline.pipelines import browsing
from shardline.pipelines.plans.selection import Selection
from shardline.shards import index
from shardline.shards.catalog import Wanted
from shardline.shards.native import Array, Ints
from shardline.shards.tar_write import stored_size
from shardline.writers.checks import INDEX_SUFFIXES
from shardline.writers.parts import Sample, key_for

_LEAVES_THE_FOLDER = r"^/|(^|/)\.\./"
_NUMBERED = r"%~(?P<number>\d{1,18})$"


@dataclass(frozen=True, slots=True)
class Stretch:
    """A part of the samples at `positions`. Those with a suffix other than 0 get it after their key."""

    selection: Selection
    positions: Ints
    suffixes: Ints
    columns: tuple[str, ...]
    size: int

    def samples(self) -> Iterator[Sample]:
        suffixes = iter(self.suffixes.tolist())
        for rows, contents in browsing.read(self.selection, self.positions, Wanted(frozenset(self.columns), None)):
            table = rows.sheet.table
            own = table.select([index.KEY, *(name for name in self.columns if name in table.column_names)])
            own = own.take(rows.at)
            for key, members, columns in zip(_mended(own[index.KEY]), contents, own.to_pylist(), strict=True):
                del columns[index.KEY]
                yield Sample(f"{key}%~{suffix}" if (suffix := next(suffixes)) else key, members, columns)


class Inventory:
    """What the indexes tell of a selection: the room that each sample takes in a tar, and which keys repeat."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self.notes = selection, list[str]()
        self.sizes, hashes = np.zeros(len(selection), np.int64), np.empty(len(selection), np.uint64)
        highest, mended = 1, 0
        for number, table in browsing.tables(selection, _keys_and_sizes):
            own, keys = slice(*selection.starts[number : number + 2]), table[index.KEY]
            for column in table.drop_columns(index.KEY).columns:
                self.sizes[own] += stored_size(column.fill_null(0).to_numpy()) * column.is_valid().to_numpy()
            hashes[own] = [xxhash.xxh3_64_intdigest(key.encode()) for key in _mended(keys)]
            mended += pc.sum(pc.match_substring_regex(keys, _LEAVES_THE_FOLDER)).as_py()
            numbers = pc.struct_field(pc.extract_regex(keys, _NUMBERED), "number").cast(pa.int64())
            highest = max(highest, pc.max(numbers).as_py() or 0)
        self.size, self._columns = int(self.sizes.sum()), self._own_columns()
        # New suffixes lie above all that an earlier packing gave, so a renamed key meets no other.
        self._suffixes = _earlier_equals(hashes)
        self._suffixes[self._suffixes > 0] += highest
        if (repeats := np.flatnonzero(self._suffixes)).size:
            key = selection.origin(int(repeats[0]))[1]
            example = f"{key!r} became {f'{key}%~{self._suffixes[repeats[0]]}'!r}"
            self.notes.append(f"Renamed {len(repeats):,} samples whose keys came before: {example}.")
        if mended:
            self.notes.append(f"Percent-encoded {mended:,} keys that begin with '/' or have a folder '..'.")

    def stretches(self, positions: Ints, cuts: list[int]) -> Iterator[Stretch]:
        """Yield parts of the rising `positions`. Each holds only its own shards, since it is pickled."""
        selection = self._selection
        shards = functools.lru_cache(1)(lambda first, last: browsing.only_shards(selection, range(first, last + 1)))
        for start, stop in itertools.pairwise(cuts):
            own = positions[start:stop]
            first, last = (np.searchsorted(selection.starts, own[[0, -1]], "right") - 1).tolist()
            size = int(self.sizes[own].sum())
            yield Stretch(shards(first, last), own - selection.starts[first], self._suffixes[own], self._columns, size)

    def _own_columns(self) -> tuple[str, ...]:
        catalog, own, derived = self._selection.catalog, dict[str, None](), set[str]()
        for number in np.flatnonzero(self._selection.counts).tolist():
            names = index.names(catalog.index_file(number), catalog.shards[number].url)
            derived |= (made := browsing.derived_columns(names))
            own.update(dict.fromkeys(name for name in names if name not in made))
        for name in derived.intersection(own):
            raise UsageError(f"{name!r} is a member in some shards and a column in others", "Pack them separately.")
        if lost := [name for name in own if "." in name and name.rpartition(".")[2] in INDEX_SUFFIXES]:
            self.notes.append(f"Left out the columns {', '.join(lost)}, whose codec is not registered here.")
        return tuple(name for name in own if name not in lost)


def _keys_and_sizes(names: list[str]) -> list[str]:
    return [index.KEY, *(f"{member}.bytes" for member in index.members_of(names))]


def _mended(keys: pa.ChunkedArray) -> list[str]:
    listed = keys.to_pylist()
    for at in pc.indices_nonzero(pc.match_substring_regex(keys, _LEAVES_THE_FOLDER)).to_pylist():
        listed[at] = key_for(listed[at])
    return listed


def _earlier_equals(values: Array) -> Ints:
    """Return how often each value came before."""
    order = np.argsort(values, kind="stable")
    ordered, counts = values[order], np.arange(len(values))
    firsts = np.where(np.concatenate([[True], ordered[1:] != ordered[:-1]]), counts, 0)
    counts -= np.maximum.accumulate(firsts, out=firsts)
    firsts[order] = counts
    return firsts
