"""Literal orders. If one changes, users' checkpoints resume at the wrong samples: raise `state.VERSION` with it."""

import itertools
import json
from pathlib import Path

import pytest
import xxhash

import shardline as sl
from shardline.pipelines.plans.epoch import extended
from tests.pipelines.plans.kinds import PLANS, SHUFFLES, batches_of, epoch_of, loader_of, planned, positions, shards

FIRST_SAMPLES = {
    "batch": [42, 24, 102, 109, 20, 49, 22, 37, 89, 82, 47, 119],
    "singles": [42, 24, 102, 109, 20, 49, 22, 37, 89, 82, 47, 119],
    "drop_last": [42, 24, 102, 109, 20, 49, 22, 37, 89, 82, 47, 119],
    "where": [71, 70, 15, 77, 16, 24, 68, 96, 62, 40, 22, 99],
    "concat": [5, 12, 20, 49, 22, 37, 112, 105, 47, 66, 38, 81],
    "bucket_size": [6, 48, 69, 27, 55, 110, 37, 71, 113, 58, 120, 99],
    "bucket_budget": [92, 44, 107, 93, 17, 114, 38, 59, 63, 69, 90, 14],
    "bucket_exact": [13, 92, 1, 98, 27, 63, 107, 10, 95, 24, 21, 118],
    "pack": [109, 98, 70, 77, 25, 34, 23, 27, 49, 107, 92, 91],
    "balanced": [21, 35, 38, 3, 59, 87, 54, 12, 25, 11, 28, 98],
    "camera": [117, 119, 120, 120, 90, 91, 65, 63, 5, 3, 84, 86],
    "carry_on": [89, 67, 38, 85, 40, 54, 55, 13, 12, 100, 33, 102],
    "mix": [39, 113, 120, 101, 73, 11, 112, 20, 51, 74, 5, 118],
    "mix_bucket": [31, 26, 62, 80, 15, 28, 64, 82, 35, 112, 112, 112],
    "mix_pack": [55, 77, 105, 104, 45, 89, 91, 119, 120, 12, 1, 113],
}
DIGESTS = {
    "batch": "9fafc947bfa604f5",
    "singles": "e8447f44089d461b",
    "drop_last": "7017fd29e984176c",
    "where": "7b4823189e31c87f",
    "concat": "de3ed8319fb944c9",
    "bucket_size": "2868f87e975a0a75",
    "bucket_budget": "f955b0451c45acd1",
    "bucket_exact": "20b441a024f75b4f",
    "pack": "c2d1d91aefa163cd",
    "balanced": "834ce9b8f01ecde0",
    "camera": "bd8eee22389b9687",
    "carry_on": "0104afb686047762",
    "mix": "19931eeb9f224e66",
    "mix_bucket": "96f49d7205b7b7ff",
    "mix_pack": "96f16916bf9ec181",
}
STATE = {
    "version": 1,
    "data": "55a453f8f555ba44",
    "plan": "1c4f67e3768d9e9b",
    "epoch": 3,
    "done": "4x2",
    "window": "8x64",
    "checksum": "9ff070ca2b8fb4aa",
}


def first_samples(plan):
    batches = positions(batches_of(f"{plan}-shuffled", shards()), world=2, epoch=1)[1]
    return [at for batch in batches for at in batch][:12]


def digest(plan):
    """Hash the spans and the augmentation seeds of all ranks, under every shuffle and through resumes."""
    found = []
    for shuffle in SHUFFLES:
        batches, history = batches_of(f"{plan}-{shuffle}", shards()), ()
        for world in (4, 3, 5):
            epoch = epoch_of(batches, world, history, epoch=2)
            for rank in range(world):
                blocks = epoch.blocks(rank, range(epoch.done, epoch.steps))
                found += [planned(epoch, rank), [seed for block in blocks for seed in block.seeds.tolist()]]
            history = extended(history, world, 1)
    return xxhash.xxh64_hexdigest(json.dumps(found).encode())


def after_many_resumes():
    batches, history = shards((150, 1, 250)).shuffle(7).batch(4), ()
    for world in itertools.islice(itertools.cycle([1, 2]), 45):
        history = extended(history, world, 1)
    return [span[0] for span in planned(epoch_of(batches, 3, history), 2)[0]]


def streamed(cache):
    folder = Path(shards()[0]["__url__"]).parent
    data = sl.open(f"pipe:cat {folder}/{{000..008}}.tar", cache=cache)
    loader = data.shuffle(7).repeat().batch(12).prefetch(to="numpy", rank=1, world_size=2)
    return list(map(int, next(iter(loader))["__key__"]))


@pytest.mark.parametrize("plan", PLANS)
def test_a_plan_keeps_its_order(plan):
    assert first_samples(plan) == FIRST_SAMPLES[plan]
    assert digest(plan) == DIGESTS[plan]


def test_a_chain_too_long_to_list_keeps_its_order():
    assert after_many_resumes() == [142, 283, 36, 258]


def test_uncounted_shards_keep_their_order(tmp_path):
    assert streamed(tmp_path) == [28, 55, 35, 49, 39, 43, 50, 23, 21, 19, 42, 52]


def test_a_saved_state_keeps_its_meaning():
    loader = loader_of("mix_bucket-windowed", shards(), 2, 3, STATE)
    assert loader.state_dict() == STATE
    assert next(iter(loader))["__index__"].tolist() == [18, 120, 36]
