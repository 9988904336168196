"""Write the whole samples of damaged shards to a new dataset, with an account of the others."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from shardline.codecs.extensions import codec_for
from shardline.errors import Report, ShardError, ShardlineError, UsageError, WriteError, reporting
from shardline.pipelines.opening import holds_any, listed_shards, merge_metadata
from shardline.pipelines.verifying import noting, place_of, stored_index
from shardline.shards import index as indexes
from shardline.storage import urls
from shardline.storage.address import MissingError
from shardline.storage.cache import Cache
from shardline.storage.sources import Location, Source, StorageOptions
from shardline.writers import checks, salvaging
from shardline.writers.parts import key_for
from shardline.writers.pools import Progress
from shardline.writers.salvaging import Found, PlainTar
from shardline.writers.writer import SHARD_SIZE, Writer


@dataclass(slots=True)
class Rescued:
    """An error in `lost` that has a key stands for that sample. One that has none tells of a file or a stretch.

    `unchecked` of the `samples` come from shards with no usable index, so no checksum vouches for their bytes.
    `renamed` lists each shard, key and new key where the key was taken already, or is one that writers refuse.
    """

    samples: int = 0
    unchecked: int = 0
    lost: list[ShardlineError] = field(default_factory=list)
    renamed: list[tuple[str, str, str]] = field(default_factory=list)


def rescue(
    source: Source,
    out: Location,
    *,
    index: Location | None = None,
    shard_size: int | str = SHARD_SIZE,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    progress: Progress | None = None,
) -> Rescued:
    """Copy the samples of `source` that are whole to `out`, with their columns and metadata. `source` stays as it is.

    A network error is raised, since the samples behind it are not lost.
    """
    account, home, taken = Rescued(), urls.locate(out, storage_options), set[str]()
    report, done = noting(account.lost), 0
    shards, metadata = listed_shards(source, Cache.at(False), index, storage_options, report)
    places = list(map(place_of, shards))
    if holds_any(home, shards):
        raise UsageError(f"{home!r} holds the shards that are to be rescued, or their index", "Choose another folder.")
    options = {"metadata": merge_metadata(metadata), "overwrite": overwrite, "storage_options": storage_options}
    with Writer(out, shard_size, **options) as writer:  # type: ignore[arg-type]
        for shard, place in zip(shards, places, strict=True):
            stored = stored_index(shard, report)
            with reporting(functools.partial(_gone, stored, report), MissingError), PlainTar(place, report) as tar:
                for sample in _whole_samples(tar, stored, report):
                    key = _free_key(sample.key, taken)
                    members = {name: tar.read(where) for name, where in sample.members.items()}
                    try:
                        writer.write(key, members, **sample.columns)
                    except WriteError as error:
                        if error.key is None:
                            raise
                        report(WriteError(error.cause, error.remedy, tar.url, sample.key, error.member))
                        continue
                    taken.add(key)
                    account.samples, account.unchecked = account.samples + 1, account.unchecked + (stored is None)
                    account.renamed += [(tar.url, sample.key, key)] * (key != sample.key)
                    if progress:
                        progress(done := done + sum(map(len, members.values())), None)
        if not account.samples:
            first = f" ({account.lost[0].cause})" if account.lost else ""
            raise ShardError(f"no sample could be rescued{first}", "`shardline verify` lists the faults.")
    return account


def _gone(stored: pa.Table | None, report: Report, error: ShardlineError) -> None:
    for key in [None] if stored is None else stored[indexes.KEY].to_pylist():
        report(MissingError("its shard does not exist", error.remedy, error.shard, key))


def _whole_samples(tar: PlainTar, stored: pa.Table | None, report: Report) -> Iterator[Found]:
    if stored is None:
        return salvaging.by_headers(tar, report)
    members = indexes.members_of(stored.column_names, annexes=True)
    made = {name + part for name in members for part in (".offset", ".bytes", ".checksum", *codec_for(name).columns)}
    return salvaging.by_index(tar, stored, [n for n in stored.column_names if n not in {*made, indexes.KEY}], report)


def _free_key(key: str, taken: set[str]) -> str:
    try:
        checks.check_key(key)
    except WriteError:
        key = key_for(key)
    # Counting on from the number of keys finds a free one at once, however often this key has come.
    return next(
        name
        for name in itertools.chain([key], (f"{key}_{n}" for n in itertools.count(len(taken))))
        if name not in taken
    )
