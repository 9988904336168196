"""A shard's index: one Parquet file with a row for each sample."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from shardline.errors import ShardError
from shardline.shards.lengths import Lengths
from shardline.shards.manifest import REINDEX, Entry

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


def load(data: bytes, entry: Entry, shard: str, pick: Callable[[list[str]], list[str]]) -> pa.Table:
    """Read the columns that `pick` chooses from the index that `entry` vouches for."""
    with _opened(data, shard) as file:
        if file.metadata.num_rows != entry.samples:
            raise ValueError(f"it has {file.metadata.num_rows} rows for {entry.samples} samples")
        return file.read(pick(file.schema_arrow.names), use_threads=False).combine_chunks()


def names(data: bytes, shard: str) -> list[str]:
    with _opened(data, shard) as file:
        return file.schema_arrow.names


@contextlib.contextmanager
def _opened(data: bytes, shard: str) -> Iterator[pq.ParquetFile]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        if (file.schema_arrow.metadata or {}).get(_VERSION_KEY) != VERSION:
            raise ShardError("its index has an unknown format version", "Upgrade shardline.", shard)
        yield file
    except (ValueError, OSError, pa.ArrowException) as cause:
        raise ShardError(f"its index is damaged ({cause})", REINDEX, shard) from cause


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
