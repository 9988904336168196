"""Mosaic streaming, with neither compression nor hashes."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from streaming import LocalDataset, MDSWriter, StreamingDataLoader, StreamingDataset
from streaming.base.util import clean_stale_shared_memory

from benchmarks.batching import Collate, from_records, raw, torch_loader
from benchmarks.workload import Batch, Remote, Sample

DISTRIBUTION = "mosaicml-streaming"
# From a bucket, small shards bring its first batch sooner.
_SHARD_BYTES = 8_000_000 if "S3_ENDPOINT_URL" in os.environ else 1 << 26


def write(folder: Path, samples: Iterable[Sample], member: str, count: int) -> None:
    with MDSWriter(out=str(folder), columns={"data": "bytes", "cls": "int"}, size_limit=_SHARD_BYTES) as out:
        for _, value, label in samples:
            out.write({"data": raw(value), "cls": label})


def load(
    folder: Path | Remote, batch_size: int, collate: Collate, workers: int, dataset: str = "local"
) -> Iterable[Batch]:
    """`LocalDataset` reads the same shards as `StreamingDataset`, without the bookkeeping of a download cache."""
    if isinstance(folder, Remote):
        # It would take the state of its shards from the shared memory of an earlier dataset.
        clean_stale_shared_memory()
        stream = StreamingDataset(remote=folder.url, local=str(folder.cache), shuffle=True, batch_size=batch_size)
        if workers:  # Forked workers would all use the connection that fetched the index.
            stream.streams[0]._downloader.clean_up()
        options = {"num_workers": workers, "persistent_workers": workers > 0, "batch_size": batch_size}
        return StreamingDataLoader(stream, collate_fn=partial(from_records, collate), **options)
    local = dataset == "local"
    records = (
        LocalDataset(str(folder)) if local else StreamingDataset(local=str(folder), shuffle=True, batch_size=batch_size)
    )
    return torch_loader(
        records, workers, batch_size=batch_size, shuffle=local, collate_fn=partial(from_records, collate)
    )
