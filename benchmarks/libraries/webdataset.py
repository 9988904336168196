"""webdataset, with the fewest stages that shuffle and batch inside the worker."""

from collections.abc import Iterable
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import webdataset as wds

from benchmarks.batching import SHARDS, Collate, raw, torch_loader
from benchmarks.workload import Batch, Remote, Sample

DISTRIBUTION = "webdataset"


def write(folder: Path, samples: Iterable[Sample], member: str, count: int) -> None:
    folder.mkdir(parents=True)
    # A whole-second time spares each member an extended header, which is slow to write and to parse.
    with wds.ShardWriter(
        str(folder / "%06d.tar"), maxcount=ceil(count / SHARDS), encoder=False, mtime=1, verbose=0
    ) as out:
        for key, value, label in samples:
            out.write({"__key__": key, "data": raw(value), "cls": b"%d" % label})


def _collate(collate: Collate, records: list[dict[str, Any]]) -> Batch:
    return collate([record["data"] for record in records], [int(record["cls"]) for record in records])


def load(folder: Path | Remote, batch_size: int, collate: Collate, workers: int) -> Iterable[Batch]:
    """A bucket is streamed through curl, which starts sooner than any provider's command."""
    if isinstance(folder, Remote):
        shards = [f"{folder.url.replace('s3:/', folder.endpoint)}/{name}" for name in folder.names]
    else:
        shards = sorted(map(str, folder.glob("*.tar")))
    pipeline = wds.DataPipeline(
        wds.SimpleShardList(shards),
        wds.split_by_worker,
        wds.shuffle(len(shards)),
        wds.tarfile_to_samples(),
        wds.shuffle(4 * batch_size),
        wds.batched(batch_size, collation_fn=partial(_collate, collate)),
    )
    return torch_loader(pipeline, workers, batch_size=None)
