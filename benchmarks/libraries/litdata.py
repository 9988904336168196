"""LitData, uncompressed and read in place."""

from collections.abc import Iterable
from functools import partial
from math import ceil
from pathlib import Path

import torch
from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
from litdata.streaming import Cache, downloader

from benchmarks.batching import SHARDS, Collate, from_records, raw
from benchmarks.workload import Batch, Remote, Sample

DISTRIBUTION = "litdata"

# Its fastest downloader has no public setting for an endpoint without TLS.
downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


def write(folder: Path, samples: Iterable[Sample], member: str, count: int) -> None:
    folder.mkdir(parents=True)
    # This is the writer inside `optimize`, without the seconds that its processes take to start.
    out = Cache(str(folder), chunk_size=ceil(count / SHARDS))
    for index, (_, value, label) in enumerate(samples):
        out[index] = {"data": raw(value), "cls": label}
    out.done()
    out.merge()


def load(
    folder: Path | Remote,
    batch_size: int,
    collate: Collate,
    workers: int,
    backend: str = "process",
    batch_decode: str = "auto",
) -> Iterable[Batch]:
    place = (folder.url, str(folder.cache)) if isinstance(folder, Remote) else (str(folder),)
    loader: Iterable[Batch] = StreamingDataLoader(
        StreamingDataset(*place, shuffle=True, batch_decode=batch_decode),
        batch_size=batch_size,
        collate_fn=partial(from_records, collate),
        num_workers=workers,
        persistent_workers=workers > 0,
        backend=backend,
        # The collate already allocates in shared memory, so coalescing would only add a copy.
        shm_coalesce=False,
    )
    return loader


def write_tokens(folder: Path, samples: Iterable[Sample]) -> None:
    folder.mkdir(parents=True)
    out = Cache(str(folder), chunk_bytes="16MB", item_loader=TokensLoader())
    for index, (_, value, _) in enumerate(samples):
        out[index] = torch.from_numpy(value)
    out.done()
    out.merge()


def load_rows(folder: Path, length: int, batch_size: int, workers: int) -> Iterable[Batch]:
    dataset = StreamingDataset(str(folder), item_loader=TokensLoader(length), shuffle=True)
    return StreamingDataLoader(dataset, batch_size=batch_size, num_workers=workers, persistent_workers=workers > 0)
