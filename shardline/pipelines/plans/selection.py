"""Which samples of some shards a dataset holds. A sample's position counts the selected samples, in stored order."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardline.errors import ColumnError, UsageError
from shardline.shards import index
from shardline.shards.catalog import Catalog, Wanted, groups, join
from shardline.shards.lengths import Lengths
from shardline.shards.native import Array, Bytes, Ints
from shardline.shards.rows import Rows
from shardline.shards.sheet import Sheet


@dataclass(frozen=True, eq=False)
class Selection:
    """`masks` holds a bit for each sample of the shards that are not selected whole."""

    catalog: Catalog
    masks: Mapping[int, Bytes] = field(default_factory=dict)

    @functools.cached_property
    def counts(self) -> Ints:
        counts = self.catalog.counts.copy()
        for number, mask in self.masks.items():
            counts[number] = np.bitwise_count(mask).sum()
        return counts

    @functools.cached_property
    def starts(self) -> Ints:
        return np.concatenate([[0], np.cumsum(self.counts)])

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the samples' content, which stays the same when the shards are moved or copied."""
        digest = xxhash.xxh64(" ".join(shard.entry.checksum for shard in self.catalog.shards).encode())
        for number, mask in sorted(self.masks.items()):
            digest.update(b"%d:%b" % (number, mask.tobytes()))
        return digest.hexdigest()

    def __len__(self) -> int:
        return int(self.starts[-1])

    @classmethod
    def joined(cls, parts: Sequence["Selection"]) -> "Selection":
        firsts = np.cumsum([0, *(len(part.counts) for part in parts)]).tolist()
        masks = {first + n: mask for first, part in zip(firsts, parts, strict=False) for n, mask in part.masks.items()}
        return cls(Catalog([shard for part in parts for shard in part.catalog.shards]), masks)

    def narrowed(self, kept: Iterator[tuple[int, Array | slice]]) -> "Selection":
        """Keep, of each shard named, only some of its selected samples."""
        masks = dict(self.masks)
        for number, which in kept:
            mask = np.zeros(self.catalog.counts[number], bool)
            mask[self._ordinals(number)[which]] = True
            if not mask.all():
                masks[number] = np.packbits(mask) if mask.any() else np.empty(0, np.uint8)
        return Selection(self.catalog, masks)

    def sheet(self, positions: Ints, wanted: Wanted, keep: bool = True) -> Sheet:
        numbers = np.searchsorted(self.starts, positions, "right") - 1
        ordinals = positions - self.starts[numbers]
        for number, at in groups(numbers) if self.masks else ():
            if number in self.masks:
                ordinals[at] = self._ordinals(number)[ordinals[at]]
        return Sheet(self.catalog, numbers, ordinals, wanted, keep)

    def column(self, name: str, numbers: Sequence[int] | None = None) -> pa.ChunkedArray:
        """Return a column for the selected samples of some shards, or of all. It is null where a shard lacks it."""

        def own(number: int) -> pa.Table:
            table = self.catalog.table(number, Wanted(frozenset([name])), keep=False)
            if not table.num_columns:
                table = pa.table({name: pa.nulls(self.catalog.counts[number])})
            return table.take(self._ordinals(number)) if number in self.masks else table

        numbers = range(len(self.counts)) if numbers is None else numbers
        tables = list(self.catalog.each(own, (number for number in numbers if self.counts[number])))
        column = join(tables)[name] if tables else pa.chunked_array([], pa.null())
        if pa.types.is_null(column.type) and name not in self.column_names:
            raise ColumnError(f"the index has no column {name!r}", f"Choose from {', '.join(self.column_names)}.")
        return column

    @functools.cached_property
    def column_names(self) -> list[str]:
        catalog = self.catalog
        names = catalog.each(
            lambda number: index.names(catalog.index_file(number), catalog.shards[number].url), range(len(self.counts))
        )
        return list(dict.fromkeys(name for own in names for name in own))

    def complete_column(self, name: str, numbers: Sequence[int] | None = None) -> pa.ChunkedArray:
        """Return a column that a plan rests on, so that every sample must have a value in it."""
        column = self.column(name, numbers)
        if column.null_count:
            position = pc.index(column.is_null(), True).as_py() + (self.starts[numbers[0]] if numbers else 0)
            remedy = "Its member may be missing or unreadable. Leave such samples out with where()."
            raise UsageError(f"the sample has no value in the column {name!r}", remedy, *self.origin(position))
        return column

    def lengths(self, number: int, name: str) -> Ints:
        column = self.complete_column(name, [number])
        if not pa.types.is_integer(column.type) or pc.min(column).as_py() < 0:
            remedy = "Name a column of whole numbers from 0 on, such as 'npy.length'."
            raise UsageError(f"the column {name!r} holds no lengths", remedy, self.catalog.shards[number].url)
        return column.to_numpy()

    def summary(self, number: int, name: str) -> Lengths:
        """Summarise a shard's lengths, from the manifest if that can be done."""
        stored = None if number in self.masks else self.catalog.shards[number].entry.summary(name)
        return stored or Lengths.of(self.lengths(number, name))

    def origin(self, position: int) -> tuple[str, str]:
        return Rows(self.sheet(np.array([position]), Wanted()), np.arange(1)).origin(0)[:2]

    def _ordinals(self, number: int) -> Ints:
        if number in self.masks:
            return np.flatnonzero(np.unpackbits(self.masks[number]).view(bool))
        return np.arange(self.catalog.counts[number])
