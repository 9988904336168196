"""A shard's index: one Parquet file with a row for each sample."""

from collections.abc import Callable, Iterable

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from shardline.errors import ShardError, SourceError
from shardline.shards.lengths import Lengths
from shardline.shards.manifest import REINDEX, Entry
from shardline.storage import files

KEY = "__key__"
VERSION = b"1"
MOST_MEMBERS = 1024
ANNEX = "/seek"
"""Follows a member's name in the columns that place its seek table in the shard's annex. No member has a slash."""

_VERSION_KEY = b"shardline.version"


def encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({_VERSION_KEY: VERSION}),
        sink,
        compression="zstd",
        use_dictionary=[name for name in table.column_names if name.endswith(".dtype")],
        write_statistics=False,
    )
    return sink.getvalue().to_pybytes()


def load(path: str, entry: Entry, shard: str, pick: Callable[[list[str]], list[str]]) -> pa.Table:
    """Read the columns that `pick` chooses from the index that `entry` vouches for."""
    try:
        data = files.read(path)
    except SourceError as cause:
        remedy = "Copy the hidden folder .shardline along with the shards, or run `shardline index`."
        raise ShardError(f"its index {path!r} {cause.cause}", remedy, shard) from cause
    try:
        if xxhash.xxh64_hexdigest(data) != entry.index:
            raise ValueError("it does not match its checksum")
        file = pq.ParquetFile(pa.BufferReader(data))
        schema = file.schema_arrow
        if (schema.metadata or {}).get(_VERSION_KEY) != VERSION:
            raise ShardError(f"its index {path!r} has an unknown format version", "Upgrade shardline.", shard)
        if file.metadata.num_rows != entry.samples:
            raise ValueError(f"it has {file.metadata.num_rows} rows for {entry.samples} samples")
        return file.read(pick(schema.names), use_threads=False).combine_chunks()
    except (ValueError, OSError, pa.ArrowException) as cause:
        raise ShardError(f"its index {path!r} is damaged ({cause})", REINDEX, shard) from cause


def members_of(columns: Iterable[str]) -> list[str]:
    return [name.removesuffix(".offset") for name in columns if name.endswith(".offset") and "/" not in name]


def summarise(table: pa.Table) -> dict[str, msgspec.Raw]:
    """Summarise, for the manifest, each column named `...length` that gives every sample a length."""
    summaries = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name.endswith("length") and pa.types.is_int64(column.type) and not column.null_count:
            lengths = column.to_numpy()
            if (lengths >= 0).all():
                summaries[name] = msgspec.Raw(msgspec.json.encode(Lengths.of(lengths)))
    return summaries
