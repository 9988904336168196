"""Plans for datasets that exist only as a manifest and indexes, so that any size can be tried."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

import shardline as sl
from benchmarks.process import OFFLINE
from shardline.pipelines.plans.epoch import Epoch
from shardline.shards import index, manifest

os.environ.update(OFFLINE)


def write(
    folder: Path, kinds: Sequence[np.ndarray], shards: int, sample_bytes: int = 512, column: str = "length"
) -> None:
    """Make a dataset of hollow shards. Shard n has the samples `kinds[n % len(kinds)]`, given as `column`.

    The shards are sparse files, and those of one kind are hard links, so the manifest is all that takes room.
    """
    (folder / manifest.INDEX_FOLDER).mkdir(parents=True)
    entries: list[manifest.Entry] = []
    for number in range(shards):
        name, lengths = f"{number:06d}.tar", kinds[number % len(kinds)]
        paths = folder / name, _index_of(folder, name)
        if number < len(kinds):
            table = pa.table({index.KEY: np.arange(len(lengths)).astype(str), column: lengths})
            paths[1].write_bytes(data := index.encode(table, name))
            with paths[0].open("wb") as file:
                file.truncate(len(lengths) * sample_bytes)
            known = {"index": xxhash.xxh64_hexdigest(data), "index_bytes": len(data), "lengths": index.summarise(table)}
        else:
            model = entries[number % len(kinds)]
            paths[0].hardlink_to(folder / model.name)
            paths[1].hardlink_to(_index_of(folder, model.name))
            known = {"index": model.index, "index_bytes": model.index_bytes, "lengths": model.lengths}
        sizes = {"bytes": len(lengths) * sample_bytes, "samples": len(lengths)}
        entries.append(manifest.Entry(name=name, checksum=f"{number:016x}", **sizes, **known))
    (folder / manifest.NAME).write_bytes(manifest.Manifest(entries, {}).encode())


def _index_of(folder: Path, name: str) -> Path:
    return folder / manifest.INDEX_FOLDER / f"{name}.parquet"


def plan_of(loader: sl.Loader) -> Epoch:
    """Return the plan that the loader's next loop would carry out."""
    return loader._plan(loader._coming())


def batches(plan: Epoch, rank: int) -> Iterator[np.ndarray]:
    """Yield the positions in each remaining batch of a rank, fillers left out."""
    for block in plan.blocks(rank, range(plan.done, plan.steps)):
        parts = np.split(block.spans.positions, block.bounds[1:-1])
        yield from (part for part, real in zip(parts, block.real, strict=True) if real)


def table(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print("| " + " | ".join(head) + " |\n|---|" + "--:|" * (len(head) - 1))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
