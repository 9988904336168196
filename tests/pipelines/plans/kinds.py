"""Every kind of plan, data to run them on, and ways to run them. A new plan joins `PLANS`."""

import functools
import io
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np

import shardline as sl
from shardline.pipelines.plans.epoch import Epoch
from tests.support import tokens_of, write_tar

UNEVEN = (17, 0, 1, 40, 3, 0, 1, 29, 30)
BUDGET = 400
ROW = 50


def mixed(data):
    return sl.mix([data.where(lambda c: c["cls"] != 0), data.where(lambda c: c["cls"] == 0)], [3, 2])


PLANS = {
    "batch": lambda data, shuffle: shuffle(data).batch(4),
    "singles": lambda data, shuffle: shuffle(data).batch(1),
    "drop_last": lambda data, shuffle: shuffle(data).batch(3, drop_last=True),
    "where": lambda data, shuffle: shuffle(data.where(lambda c: c["cls"] != 2)).batch(4),
    "concat": lambda data, shuffle: shuffle(sl.concat([data, data.take(5)])).batch(4),
    "bucket_size": lambda data, shuffle: shuffle(data).bucket("npy.length", size=4),
    "bucket_budget": lambda data, shuffle: shuffle(data).bucket("npy.length", budget=BUDGET),
    "bucket_exact": lambda data, shuffle: shuffle(data).bucket("npy.length", size=3, budget=BUDGET, exact=True),
    "pack": lambda data, shuffle: shuffle(data).pack("npy", ROW, size=3),
    "balanced": lambda data, shuffle: shuffle(data).balanced("cls", p=2, k=2),
    "camera": lambda data, shuffle: shuffle(data).balanced("id", p=2, k=2, camera="cls"),
    "carry_on": lambda data, shuffle: shuffle(data).repeat().take(90).batch(4),
    "mix": lambda data, shuffle: shuffle(mixed(data)).batch(4),
    "mix_bucket": lambda data, shuffle: shuffle(mixed(data)).bucket("npy.length", budget=BUDGET),
    "mix_pack": lambda data, shuffle: shuffle(mixed(data)).pack("npy", ROW, size=3),
}
SHUFFLES = {
    "stored": lambda data: data,
    "shuffled": lambda data: data.shuffle(7),
    "windowed": lambda data: data.shuffle(7, window=8),
}
KINDS = [f"{plan}-{shuffle}" for plan in PLANS for shuffle in SHUFFLES]


def batches_of(kind, data):
    plan, shuffle = kind.split("-")
    return PLANS[plan](data, SHUFFLES[shuffle])


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


@functools.cache
def shards(sizes=UNEVEN):
    """Open tars with these numbers of samples. Sample n holds `tokens_of(n)`, the class n % 7 and the id n // 3."""
    folder, numbers = Path(tempfile.mkdtemp(dir=_folder().name)), itertools.count()
    for shard, size in enumerate(sizes):
        files = [
            (f"{n:06d}.{member}", content)
            for n in itertools.islice(numbers, size)
            for member, content in (("npy", npy(tokens_of(n))), ("cls", b"%d" % (n % 7)), ("id", b"%d" % (n // 3)))
        ]
        write_tar(folder / f"{shard:03d}.tar", files)
    return sl.open(folder)


def with_columns(location, shard_size="256MB", **columns):
    """Open samples that have nothing but these index columns."""
    with sl.Writer(location, shard_size) as out:
        for number, values in enumerate(zip(*(np.asarray(c).tolist() for c in columns.values()), strict=True)):
            out.write(f"{number:07d}", {"txt": ""}, **dict(zip(columns, values, strict=True)))
    return sl.open(location)


def loader_of(kind, data, rank=0, world=1, state=None, workers=0):
    batches = batches_of(kind, data)
    batches = batches if "pack" in kind else batches.decode(["npy"]).pad()
    loader = batches.prefetch(workers=workers, to="numpy", rank=rank, world_size=world)
    if state:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def plain(batch):
    return {name: np.asarray(value).tolist() for name, value in batch.items()}


def epoch_of(batches, world=1, history=(), epoch=0):
    population = batches._population
    return Epoch(population, batches._batching, epoch, population.default_window(), history, world)


def planned(plan, rank, stop=None):
    """Return a rank's remaining batches without reading them: lists of (position, start, stop), empty for fillers."""
    found = []
    for block in plan.blocks(rank, range(plan.done, plan.steps if stop is None else stop)):
        spans = block.spans
        edges = (itertools.repeat(None) if edge is None else edge.tolist() for edge in (spans.starts, spans.stops))
        rows = list(zip(spans.positions.tolist(), *edges, strict=False))
        for (start, end), real in zip(itertools.pairwise(block.bounds), block.real, strict=True):
            assert end > start, "a batch is empty"
            assert real or plan.has_fillers, "a filler is not marked"
            found.append(rows[start:end] if real else [])
    return found


def positions(batches, world=1, epoch=0):
    """Return the positions in each batch of each rank."""
    plan = epoch_of(batches, world, epoch=epoch)
    return [[[span[0] for span in batch] for batch in planned(plan, rank)] for rank in range(world)]
