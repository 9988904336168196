"""What an index must be before anything trusts it. A checksum shows only that it is as its maker, a stranger, left it.

Kernels take addresses and sizes from its numbers, so a fault here is a ValueError now and not a crash later.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.shards.lengths import Lengths
from shardline.shards.manifest import Entry
from shardline.shards.native import Array

KEY = "__key__"
ANNEX = "/seek"
"""Follows a member's name in the columns that place its seek table in the shard's annex. No member has a slash."""
RESERVED = frozenset([KEY, "__url__", "__local_path__", "__index__", "__valid__"])
MOST_MEMBERS = 1024
MOST_AXES = 32
MOST_EMPTY_PLACES = 1 << 26

_PLACES = {"offset": pa.int64(), "bytes": pa.int64(), "checksum": pa.uint64()}
_TYPES = {
    **_PLACES,
    **dict.fromkeys(("length", "last_length", "width", "height"), pa.int64()),
    "shape": pa.list_(pa.int64()),
    "dtype": pa.string(),
}
_PLAIN_TYPES = {pa.null(), pa.bool_(), pa.string(), pa.binary()}
_ITEM_SIZES = {np.dtype(code).str: np.dtype(code).itemsize for code in "?bBhHiIlLqQefdgFDG"}
_DTYPES, _SIZES = pa.array(list(_ITEM_SIZES)), np.array([*_ITEM_SIZES.values(), 0])


def check_schema(schema: pa.Schema) -> None:
    types = dict(zip(schema.names, schema.types, strict=True))
    if len(types) < len(schema) or types.get(KEY) != pa.string():
        raise ValueError("it repeats a column or has no keys")
    members = 0
    for name, kind in types.items():
        stem, dot, suffix = name.rpartition(".")
        fixed = _TYPES.get(suffix) if dot else None
        if not (kind == fixed if fixed else _is_plain(kind)):
            raise ValueError(f"the column {name!r:.80} has the type {kind!s:.80}")
        if dot and suffix == "offset":
            members += not stem.endswith(ANNEX)
            if stem in RESERVED or any(f"{stem}.{part}" not in types for part in _PLACES):
                raise ValueError(f"the member {stem!r:.80} has a reserved name or lacks a column")
    if members > MOST_MEMBERS:
        raise ValueError(f"it has over {MOST_MEMBERS} members")


def _is_plain(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind):
        return _is_plain(kind.value_type)
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in _PLAIN_TYPES


def check_values(table: pa.Table, entry: Entry) -> None:
    """Check some columns of the index of `entry`. Those that are read together are checked against each other."""
    table.validate(full=True)
    if table.num_columns and len(table) != entry.samples:
        raise ValueError(f"it has {len(table)} rows for {entry.samples} samples")
    if any(column.num_chunks > 1 for column in table.columns):
        raise ValueError("a column holds over 2 GiB of text")
    columns = dict(zip(table.column_names, table.columns, strict=True)) if len(table) else {}
    columns = {name: column.chunk(0) for name, column in columns.items()}
    if KEY in columns and (columns[KEY].null_count or not np.frombuffer(_text(columns[KEY]), np.uint8).all()):
        raise ValueError("a key is missing or holds a NUL")
    for name, column in columns.items():
        stem, dot, suffix = name.rpartition(".")
        if dot and suffix == "offset" and all(f"{stem}.{part}" in columns for part in _PLACES):
            room = entry.annex if stem.endswith(ANNEX) else entry.tar_bytes
            _check_places(stem, column, columns[f"{stem}.bytes"], columns[f"{stem}.checksum"], room)
        elif dot and suffix == "shape":
            _check_shapes(stem, column, columns.get(f"{stem}.dtype"), columns.get(f"{stem}.bytes"))
        if name in entry.lengths and not _fits(column, entry.summary(name)):
            raise ValueError(f"its column {name!r:.80} does not fit the manifest's summary")


def _text(strings: pa.Array) -> pa.Buffer:
    return strings.buffers()[2][: np.frombuffer(strings.buffers()[1], np.int32)[len(strings)]]


def _numbers(column: pa.Array) -> Array:
    return (column.fill_null(0) if column.null_count else column).to_numpy()


def _check_places(member: str, offsets: pa.Array, sizes: pa.Array, checksums: pa.Array, room: int) -> None:
    if offsets.null_count or sizes.null_count or checksums.null_count:
        present = offsets.is_valid()
        if present != sizes.is_valid() or present != checksums.is_valid():
            raise ValueError(f"it has only part of the place of a member {member!r:.80}")
    starts, counts = _numbers(offsets), _numbers(sizes)
    if starts.min() < 0 or counts.min() < 0 or (counts > room - starts).any():
        raise ValueError(f"it places a member {member!r:.80} outside the shard")


def _check_shapes(member: str, shapes: pa.Array, dtypes: pa.Array | None, sizes: pa.Array | None) -> None:
    cuts = shapes.offsets.to_numpy()
    axes = np.diff(cuts)
    if shapes.values.null_count or (sides := shapes.values.to_numpy()).min(initial=0) < 0 or axes.max() > MOST_AXES:
        raise ValueError(f"a shape of {member!r:.80} is negative or has too many axes")
    if dtypes is None or sizes is None or member.rpartition(".")[2] != "npy":
        return
    # Nearly always, all arrays have one dtype and one number of axes, and that is several times quicker to check.
    if not dtypes.null_count and pc.all(pc.equal(dtypes, dtypes[0])).as_py():
        dtypes = dtypes[:1]
    kinds, rank = pc.index_in(dtypes, _DTYPES), axes.max()
    if kinds.null_count != dtypes.null_count or (shapes.null_count and (_valid(dtypes) > _valid(shapes)).any()):
        raise ValueError(f"a dtype of {member!r:.80} is no type of number, or comes without a shape")
    if axes.min() == rank:
        grid = sides[cuts[0] : cuts[-1]].reshape(len(axes), rank)
    else:
        grid = np.where(np.arange(rank) < axes[:, None], sides.take(cuts[:-1, None] + np.arange(rank), mode="clip"), 1)
    # In floats, which do not wrap around.
    with np.errstate(over="ignore", invalid="ignore"):
        needed = np.broadcast_to(_SIZES[kinds.fill_null(-1).to_numpy()], len(axes)).astype(float)
        for side in grid.T:
            needed *= side
        empty = grid[:0] if grid.all() else grid[~grid.all(axis=1)]
        if (needed > _numbers(sizes)).any() or (np.maximum(empty, 1).prod(1, float) > MOST_EMPTY_PLACES).any():
            raise ValueError(f"an array {member!r:.80} is larger than its member")


def _valid(column: pa.Array) -> Array:
    return column.is_valid().to_numpy(False)


def _fits(column: pa.Array, summary: Lengths | None) -> bool:
    if column.type != pa.int64() or column.null_count or column.to_numpy().min() < 0:
        return False
    return Lengths.of(column.to_numpy()) == summary
