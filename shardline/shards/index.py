"""A shard's index: one Parquet file with a row for each sample."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from shardline.errors import ShardError
from shardline.shards import parquet_pages, vetting
from shardline.shards.lengths import Lengths
from shardline.shards.manifest import REINDEX, Entry
from shardline.shards.vetting import ANNEX as ANNEX
from shardline.shards.vetting import KEY as KEY
from shardline.shards.vetting import MOST_MEMBERS as MOST_MEMBERS

VERSION = b"1"
FREE_WEIGHT = 256 << 20
BEST_RATIO = 1000
"""In memory an index may take `FREE_WEIGHT`, and this many times its file's size more."""

_VERSION_KEY = b"shardline.version"


def encode(table: pa.Table, shard: str) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({_VERSION_KEY: VERSION}),
        sink,
        compression="zstd",
        use_dictionary=[name for name in table.column_names if name.endswith(".dtype")],
        write_statistics=False,
    )
    data = sink.getvalue().to_pybytes()
    try:
        vetting.check_schema(table.schema)
        _check_weight(data)
    except ValueError as cause:
        remedy = "Write smaller shards, keep long text in members, and give a codec's columns their documented types."
        raise ShardError(f"it cannot be given an index ({cause})", remedy, shard) from cause
    return data


def load(data: bytes, entry: Entry, shard: str, pick: Callable[[list[str]], list[str]]) -> pa.Table:
    """Read the columns that `pick` chooses from the index that `entry` vouches for."""
    with _opened(data, shard) as file:
        if file.metadata.num_rows != entry.samples:
            raise ValueError(f"it has {file.metadata.num_rows} rows for {entry.samples} samples")
        _check_weight(data)
        table = file.read(pick(file.schema_arrow.names), use_threads=False).combine_chunks()
        vetting.check_values(table, entry)
        return table


def names(data: bytes, shard: str) -> list[str]:
    with _opened(data, shard) as file:
        return file.schema_arrow.names


@contextlib.contextmanager
def _opened(data: bytes, shard: str) -> Iterator[pq.ParquetFile]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        if ((schema := file.schema_arrow).metadata or {}).get(_VERSION_KEY) != VERSION:
            raise ShardError("its index has an unknown format version", "Upgrade shardline.", shard)
        vetting.check_schema(schema)
        yield file
    except (ValueError, OSError, pa.ArrowException) as cause:
        raise ShardError(f"its index is damaged ({cause})", REINDEX, shard) from cause


def _check_weight(data: bytes) -> None:
    if (weight := parquet_pages.weight(data)) > (limit := FREE_WEIGHT + BEST_RATIO * len(data)):
        raise ValueError(f"it would take {weight:,} bytes of memory, and the limit is {limit:,}")


def members_of(columns: Iterable[str], annexes: bool = False) -> list[str]:
    names = (name.removesuffix(".offset") for name in columns if name.endswith(".offset"))
    return [name for name in names if annexes or not name.endswith(ANNEX)]


def summarise(table: pa.Table) -> dict[str, msgspec.Raw]:
    """Summarise, for the manifest, each column named `...length` that gives every sample a length."""
    summaries = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name.endswith("length") and pa.types.is_int64(column.type) and not column.null_count:
            lengths = column.to_numpy()
            if (lengths >= 0).all():
                summaries[name] = msgspec.Raw(msgspec.json.encode(Lengths.of(lengths)))
    return summaries
