"""Build a shard's index from its files. Writing a shard and scanning one both end here."""

from collections.abc import Iterable
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from shardline.codecs import pictures, seek
from shardline.codecs.extensions import Codec, codec_for
from shardline.errors import ShardError
from shardline.shards import index
from shardline.shards.catalog import groups
from shardline.shards.native import Array, Bytes, Ints

# Handing a smaller image to another thread would cost more than any table for it could save.
_SMALLEST_WITH_TABLE = 4096
# The index has a cell for each member name in each sample, whether that has the member or not.
_FREE_CELLS, _MOST_CELLS_A_FILE = 1 << 22, 32
_DOTTED = "A key ends at the first dot of a file's name: pack dotted names with `shardline pack folder`."


class Tabulator:
    """Collects what the index records of each file of a shard, in the order of the tar.

    With a pool to build them on, the images' seek tables are collected in `annex`.
    """

    def __init__(self, shard: str, seek_pool: Executor | None = None) -> None:
        self.shard, self.annex = shard, bytearray()
        self._seek_pool = seek_pool
        self._tables: dict[int, tuple[int, int, int]] = {}
        self.names: dict[str, int] = {}
        self._count = 0
        self._files: list[tuple[Array, ...]] = []
        self._described: dict[Codec, _Descriptions] = {}

    def add(
        self, members: pa.Array, data: Bytes, base: int | Ints, starts: Ints, sizes: Ints, checksums: Array
    ) -> None:
        """Add files that start in `data`, and `base` bytes further on in the tar.

        A member's name comes with its dot, and is empty for a file outside any sample.
        """
        encoded = members.dictionary_encode()
        names, codes = [name.lower() for name in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()
        numbers = np.array([self._number(name[1:]) if name else -1 for name in names])
        self._files.append((numbers[codes], base + starts, sizes, checksums))
        for code, at in groups(codes):
            if (codec := codec_for(names[code][1:])).describe:
                descriptions = self._described.setdefault(codec, _Descriptions(codec))
                descriptions.add(self._count + at, data, starts[at], sizes[at])
            if self._seek_pool and codec.decode is pictures.decode:
                at = at[(sizes[at] >= _SMALLEST_WITH_TABLE) & (starts[at] + sizes[at] <= len(data))]
                self._add_tables(self._seek_pool, self._count + at, data, starts[at], sizes[at])
        self._count += len(codes)

    @property
    def members(self) -> Ints:
        """Each file's position in `names`, or -1."""
        return np.concatenate([files[0] for files in self._files])

    def table(self, keys: pa.Array, samples: Ints, members: Ints, holders: Ints) -> pa.Table:
        """Return the index in which the files `holders` are the `members` of the `samples`."""
        if len(keys) * len(self.names) > max(_FREE_CELLS, _MOST_CELLS_A_FILE * len(samples)):
            cause = f"its {len(keys):,} samples share too few of their {len(self.names)} member names to be indexed"
            raise ShardError(cause, _DOTTED, self.shard)
        columns = {index.KEY: keys}
        _, *places = map(np.concatenate, zip(*self._files, strict=True))
        described = {codec: descriptions.table(self._count) for codec, descriptions in self._described.items()}
        tables = np.zeros((self._count if self._tables else 0, 3), np.uint64)
        tables[list(self._tables)] = np.array(list(self._tables.values()), np.uint64).reshape(-1, 3)
        for name, number in sorted(self.names.items()):
            files, own = np.full(len(keys), -1), members == number
            files[samples[own]] = holders[own]
            columns.update(_placed(name, [values[files] for values in places], files < 0))
            if self._tables and not (lacking := (files < 0) | (tables[files, 1] == 0)).all():
                offsets, sizes, checksums = tables[files].T
                columns.update(_placed(name + index.ANNEX, [offsets.view(int), sizes.view(int), checksums], lacking))
            if (codec := codec_for(name)) in described:
                distinct, rows = described[codec]
                taken = pa.array(rows[files], mask=(files < 0) | (rows[files] < 0))
                found = ((suffix, values.take(taken)) for suffix, values in zip(codec.columns, distinct, strict=True))
                known = ((suffix, values) for suffix, values in found if values.null_count < len(keys))
                columns.update((name + suffix, _typed(suffix, values)) for suffix, values in known)
        return pa.table(columns)

    def _add_tables(self, pool: Executor, files: Ints, data: Bytes, starts: Ints, sizes: Ints) -> None:
        images = (data.data[start:stop] for start, stop in zip(starts.tolist(), (starts + sizes).tolist(), strict=True))
        for file, table in zip(files.tolist(), pool.map(seek.table, images), strict=True):
            if table:
                self._tables[file] = len(self.annex), len(table), xxhash.xxh64_intdigest(table)
                self.annex += table

    def _number(self, name: str) -> int:
        if name not in self.names and len(self.names) == index.MOST_MEMBERS:
            raise ShardError(
                f"the shard has over {index.MOST_MEMBERS} different member names",
                _DOTTED,
                self.shard,
                member=name,
            )
        return self.names.setdefault(name, len(self.names))


def _typed(suffix: str, values: pa.Array) -> pa.Array:
    """Nothing in the shapes of scalars tells their type."""
    return values.cast(pa.list_(pa.int64())) if suffix == ".shape" and values.type == pa.list_(pa.null()) else values


def _placed(name: str, places: list[Array], lacking: Array) -> dict[str, pa.Array]:
    suffixes = ".offset", ".bytes", ".checksum"
    return {name + suffix: pa.array(values, mask=lacking) for suffix, values in zip(suffixes, places, strict=True)}


class _Descriptions:
    """What one codec says of its files. Where a short header tells all, each distinct header is looked at once."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._files: list[Ints] = []
        self._sizes: list[Ints] = []
        self._found: list[Any] = []

    def add(self, files: Ints, data: Bytes, starts: Ints, sizes: Ints) -> None:
        self._files.append(files)
        self._sizes.append(sizes)
        held = np.minimum(sizes, len(data) - starts)
        if self._codec.header_sizes:
            cuts = np.stack([starts, starts + np.minimum(self._codec.header_sizes(data, starts), held)], axis=1)
            buffers = [None, pa.py_buffer(cuts), pa.py_buffer(data)]
            with_gaps = pa.Array.from_buffers(pa.large_binary(), cuts.size - 1, buffers)
            self._found.append(with_gaps.take(np.arange(0, cuts.size, 2)))
        else:
            view = data.data
            heads = (view[start:stop] for start, stop in zip(starts.tolist(), (starts + held).tolist(), strict=True))
            self._found += self._describe(heads, sizes)

    def table(self, count: int) -> tuple[list[pa.Array], Ints]:
        """Return the codec's columns, and the row in them of each of `count` files (-1 for another codec's)."""
        files, sizes, found = np.concatenate(self._files), np.concatenate(self._sizes), self._found
        rows = np.full(count, -1)
        rows[files] = np.arange(len(files))
        if self._codec.header_sizes:
            headers = pa.concat_arrays(found)
            kinds, lengths = (values.dictionary_encode().indices.to_numpy() for values in (headers, pa.array(sizes)))
            pairs = pa.array(kinds.astype(np.int64) << 32 | lengths).dictionary_encode()
            rows[files] = codes = pairs.indices.to_numpy()
            examples = np.empty(len(pairs.dictionary), np.int64)
            examples[codes] = np.arange(len(codes))
            found = self._describe(headers.take(examples).to_pylist(), sizes[examples])
        return list(map(pa.array, zip(*found, strict=True))), rows

    def _describe(self, heads: Iterable[Any], sizes: Ints) -> list[tuple[Any, ...]]:
        assert self._codec.describe
        unknown = (None,) * len(self._codec.columns)
        return [values or unknown for values in map(self._codec.describe, heads, sizes.tolist())]
