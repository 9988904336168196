"""Mosaic streaming, with neither compression nor hashes."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from streaming import LocalDataset, MDSWriter, StreamingDataLoader, StreamingDataset
from streaming.base.util import clean_stale_shared_memory

from benchmarks.batching import Collate, from_records, raw, torch_loader
from benchmarks.workload import Batch, Remote, Sample

DISTRIBUTION = "mosaicml-streaming"


def write(folder: Path, samples: Iterable[Sample], member: str, count: int) -> None:
    with MDSWriter(out=str(folder), columns={"data": "bytes", "cls": "int"}) as out:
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
        options = {"num_workers": workers, "persistent_workers": workers > 0, "batch_size": batch_size}
        return StreamingDataLoader(stream, collate_fn=partial(from_records, collate), **options)
    local = dataset == "local"
    records = (
        LocalDataset(str(folder)) if local else StreamingDataset(local=str(folder), shuffle=True, batch_size=batch_size)
    )
    return torch_loader(
        records, workers, batch_size=batch_size, shuffle=local, collate_fn=partial(from_records, collate)
    )
