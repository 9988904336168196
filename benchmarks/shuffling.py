"""How well batches are mixed, how many shards a rank touches, and how much bucketed batches are padded.

Nothing here is timed, so the figures are the same on every machine.
"""

import argparse
import csv
import gzip
import itertools
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from webdataset import filters

import shardline as sl
from benchmarks import simulation
from shardline.pipelines.plans.epoch import Epoch
from shardline.pipelines.plans.window import default_window
from shardline.shards.catalog import groups

CLASSES, SHARDS, SHARD_SAMPLES, SAMPLE_BYTES, BATCH, RANKS = 1000, 1024, 1250, 110_000, 256, 8

Ranks = list[list[np.ndarray]]
"""The positions in each batch of each rank."""


def _planned(batches: sl.Batches, world: int, epoch: int = 0) -> Ranks:
    loader = batches.prefetch(to="numpy", rank=0, world_size=world)
    loader.set_epoch(epoch)
    return [list(simulation.batches(simulation.plan_of(loader), rank)) for rank in range(world)]


def _as_if_fetched(batches: sl.Batches) -> Ranks:
    """Plan with the window that the same shards get in a bucket."""
    local = batches._population.selection.catalog
    remote = SimpleNamespace(starts=local.starts, shards=local.shards, in_place=False, seekable=True, counted=True)
    plan = Epoch(batches._population, batches._batching, 0, default_window(remote, None), (), RANKS)
    return [list(simulation.batches(plan, rank)) for rank in range(RANKS)]


def _cut(order: np.ndarray) -> list[np.ndarray]:
    return np.split(order, range(BATCH, len(order), BATCH))


def _buffered(shards: int) -> Ranks:
    """Run webdataset's own buffer over shuffled shards that are split by rank, with one worker a rank."""
    order = np.random.default_rng(0).permutation(shards).tolist()
    ranks = []
    for rank in range(RANKS):
        stream = (at for n in order[rank::RANKS] for at in range(n * SHARD_SAMPLES, (n + 1) * SHARD_SAMPLES))
        ranks.append(_cut(np.fromiter(filters.shuffle(1000, initial=1000, rng=random.Random(rank))(stream), int)))
    return ranks


def mixing(work: Path, scale: float) -> None:
    shards = max(int(SHARDS * scale), RANKS)
    count = shards * SHARD_SAMPLES
    simulation.write(work / "sorted", [np.ones(SHARD_SAMPLES, int)], shards, SAMPLE_BYTES)
    data = sl.open(work / "sorted")
    orders = {
        "True permutation (NumPy)": list(map(_cut, np.array_split(np.random.default_rng(0).permutation(count), RANKS))),
        "`shuffle()`, local": _planned(data.shuffle().batch(BATCH), RANKS),
        "`shuffle(window=10_000)`, local": _planned(data.shuffle(window=10_000).batch(BATCH), RANKS),
        "`shuffle(window=1000)`, local": _planned(data.shuffle(window=1000).batch(BATCH), RANKS),
        "`shuffle()`, in a bucket": _as_if_fetched(data.shuffle().batch(BATCH)),
        "webdataset, buffer of 1,000": _buffered(shards),
    }

    def row(name: str, ranks: Ranks) -> list[Any]:
        labels = [len(np.unique(batch * CLASSES // count)) for rank in ranks for batch in rank if len(batch) == BATCH]
        touched = (_touched(ranks, SHARD_SAMPLES, steps) for steps in (10, None))
        return [name, f"{np.mean(labels):.1f}", min(labels), *touched]

    print(f"{count:,} samples sorted into {CLASSES:,} classes, {shards:,} shards, {RANKS} ranks, batches of {BATCH}.\n")
    head = ["Order", "Classes in a batch", "Fewest", "Shards a rank, first 10 batches", "Shards a rank, epoch"]
    simulation.table(head, itertools.starmap(row, orders.items()))


def _touched(ranks: Ranks, shard_samples: int, steps: int | None) -> str:
    return f"{np.mean([len(np.unique(np.concatenate(rank[:steps]) // shard_samples)) for rank in ranks]):,.0f}"


def real_lengths(data: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yield each corpus's name, its lengths, and a budget that suits them."""
    with (data / "segmentation" / "lengths.tsv").open() as file:
        videos = list(csv.DictReader(file, delimiter="\t"))
    names, codes = np.unique([video["dataset"] for video in videos], return_inverse=True)
    frames = np.array([int(video["frames"]) for video in videos])
    for code, at in groups(codes):
        yield f"{names[code]}, frames", frames[at], 65_536
    yield "all videos, frames", frames, 65_536
    texts = {
        "Penn Treebank train": gzip.decompress((data / "text" / "ptb" / "ptb.train.txt.gz").read_bytes()),
        "Yelp dev": b"".join(path.read_bytes() for path in sorted(data.glob("text/yelp/sentiment.dev.*"))),
    }
    for name, text in texts.items():
        yield f"{name}, words", np.array([len(line.split()) for line in text.splitlines()]), 4096


def padded_share(lengths: np.ndarray, ranks: Ranks) -> float:
    return 1 - lengths.sum() / sum(len(batch) * lengths[batch].max() for rank in ranks for batch in rank)


def padding(work: Path, data: Path) -> None:
    def rows() -> Iterator[list[Any]]:
        for number, (name, lengths, budget) in enumerate(real_lengths(data)):
            simulation.write(work / str(number), [lengths], 1)
            shuffled = sl.open(work / str(number)).shuffle()
            for world in (1, RANKS):
                ranks, later = (_planned(shuffled.bucket("length", budget=budget), world, epoch) for epoch in (0, 1))
                sets = [{frozenset(batch.tolist()) for rank in epoch for batch in rank} for epoch in (ranks, later)]
                unsorted = _planned(shuffled.batch(-(-len(lengths) // len(sets[0]))), world)
                shares = padded_share(lengths, ranks), padded_share(lengths, unsorted), 1 - _kept(*sets)
                yield [name, f"{len(lengths):,}", f"{budget:,}", world, len(ranks[0]), *(f"{s:.1%}" for s in shares)]

    head = ["Lengths", "Samples", "Budget", "Ranks", "Steps", "Padding", "Without buckets", "New batches next epoch"]
    simulation.table(head, rows())


def _kept(first: set[Any], second: set[Any]) -> float:
    return len(first & second) / len(second)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.shuffling", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of shards")
    parser.add_argument("--data", type=Path, default="../shared/data", help="holds segmentation/lengths.tsv and text/")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        print("## Mixing\n")
        mixing(Path(work), given.scale)
        print("## Padding\n")
        if given.data.is_dir():
            padding(Path(work), given.data)
        else:
            print(f"Not measured: there are no real lengths in {given.data}.")


if __name__ == "__main__":
    main()
