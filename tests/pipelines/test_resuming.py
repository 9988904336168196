"""Epochs, ranks and states as a training script meets them, and what is refused."""

import copy
import itertools
import json
import pickle
import shutil
from pathlib import Path

import pytest

import shardline as sl
from tests.pipelines.plans.kinds import loader_of, plain, shards, with_columns
from tests.support import write_tokens


def indices(loader, count=None):
    return [batch["__index__"].tolist() for batch in itertools.islice(loader, count)]


def fresh(**options):
    return shards().shuffle().batch(16).prefetch(to="numpy", **options)


@pytest.fixture(scope="module")
def epochs():
    loader = fresh()
    return [indices(loader) for _ in range(3)]


def test_a_break_ends_the_epoch_but_its_state_keeps_the_place(epochs):
    loader, resumed = fresh(), fresh()
    assert indices(loader, 3) == epochs[0][:3]
    resumed.load_state_dict(loader.state_dict())
    assert (loader.epoch, indices(loader)) == (1, epochs[1])
    resumed.set_epoch(0)
    assert indices(resumed) == epochs[0][3:]


def test_set_epoch_decides_the_next_loop_even_beside_a_loop_that_was_left_open(epochs):
    loader = fresh()
    for epoch in (2, 2, 0):
        loader.set_epoch(epoch)
        assert indices(loader) == epochs[epoch]
    next(left_open := iter(loader))
    loader.set_epoch(1)
    assert next(left_open)["__index__"].tolist() == epochs[1][1]
    assert indices(loader) == epochs[1]
    with pytest.raises(sl.UsageError, match="one loop at a time"):
        next(left_open)


def test_an_endless_stream_resumes_at_every_step_across_epochs(epochs):
    endless = shards().shuffle().repeat().batch(16)
    loader, expected = endless.prefetch(), [batch for epoch in epochs for batch in epoch]
    for done in range(18):
        (resumed := endless.prefetch(workers=0)).load_state_dict(loader.state_dict())
        assert indices(resumed, 3) == expected[done : done + 3]
        assert indices(loader, 1) == [expected[done]]


def test_a_resume_reads_no_sample_that_was_delivered(tmp_path):
    write_tokens(tmp_path, 60)
    loader = sl.open(tmp_path).shuffle().batch(8).decode().pad().prefetch()
    keys = [key for batch in itertools.islice(loader, 4) for key in batch["__key__"]]
    state, read = loader.state_dict(), []
    resumed = sl.open(tmp_path).shuffle().batch(8).map(lambda s: read.append(s["__key__"]) or s).prefetch()
    resumed.load_state_dict(state)
    indices(resumed)
    assert sorted(keys + read) == [f"{number:06d}" for number in range(60)]


def test_a_state_follows_data_that_was_copied(tmp_path, epochs):
    shutil.copytree(Path(shards()[0]["__url__"]).parent, tmp_path / "copy")
    indices(loader := fresh(), 2)
    (resumed := sl.open(tmp_path / "copy").shuffle().batch(16).prefetch()).load_state_dict(loader.state_dict())
    assert indices(resumed) == epochs[0][2:]


def test_a_loader_resumed_on_other_ranks_at_every_step_keeps_a_small_state():
    batches, state, seen = shards((150, 1, 250)).shuffle(window=16).batch(2), None, []
    for world in itertools.cycle([1, 2, 3]):
        for rank in range(world):
            loader = batches.prefetch(workers=0, to="numpy", rank=rank, world_size=world)
            loader.load_state_dict(state or loader.state_dict())
            for batch in itertools.islice(loader, 1):
                seen += batch["__index__"][batch.get("__valid__", slice(None))].tolist()
        state = loader.state_dict()
        assert len(json.dumps(state)) < 400
        if state["epoch"]:
            break
    assert sorted(seen) == list(range(401))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_copy_runs_on_its_own(clone):
    loader = loader_of("bucket_budget-shuffled", shards())
    assert list(map(plain, clone(loader))) == list(map(plain, loader))


@pytest.mark.parametrize(
    "names",
    [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ],
)
def test_the_rank_comes_from_the_launcher_even_after_the_loader_is_built(monkeypatch, names):
    loader = fresh()
    monkeypatch.setenv(names[0], "2")
    monkeypatch.setenv(names[1], "3")
    assert indices(loader) == indices(fresh(rank=2, world_size=3)) != indices(fresh(rank=0, world_size=1))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: shards((17, 5)).shuffle().batch(16), "other data"),
        (lambda: shards().where(lambda c: c["cls"] > 0).shuffle().batch(16), "other data"),
        (lambda: shards().shuffle(1).batch(16), "other plan settings"),
        (lambda: shards().batch(16), "other plan settings"),
        (lambda: shards().shuffle(window=8).batch(16), "other plan settings"),
        (lambda: shards().shuffle().batch(8), "other plan settings"),
        (lambda: shards().shuffle().batch(16, drop_last=True), "other plan settings"),
        (lambda: shards().shuffle().bucket("npy.length", size=16), "other plan settings"),
        (lambda: shards().shuffle().repeat().take(50).batch(16), "other plan settings"),
    ],
)
def test_every_rank_refuses_a_foreign_state_and_stays_where_it_was(build, cause):
    for rank in range(2):
        loader = build().prefetch(to="numpy", rank=rank, world_size=2)
        before = loader.state_dict()
        with pytest.raises(sl.StateError, match=f"{cause}.*Build the loader as it was"):
            loader.load_state_dict(fresh().state_dict())
        assert loader.state_dict() == before


@pytest.mark.parametrize(
    "verb",
    [
        lambda data: data.balanced("changed", p=2, k=2),
        lambda data: data.balanced("kept", p=2, k=2, camera="changed"),
        lambda data: data.bucket("changed", size=4),
        lambda data: data.bucket("changed", budget=40, exact=True),
    ],
)
def test_a_state_is_refused_once_the_column_of_its_plan_has_changed_beside_the_same_tars(tmp_path, verb):
    first, same, other = (
        with_columns(tmp_path / name, kept=[n % 4 for n in range(40)], changed=[n % period for n in range(40)])
        for name, period in [("first", 5), ("same", 5), ("other", 7)]
    )
    other.batch(4).prefetch().load_state_dict(first.batch(4).prefetch().state_dict())
    verb(same).prefetch().load_state_dict(state := verb(first).prefetch().state_dict())
    with pytest.raises(sl.StateError, match="columns that the plan rests on"):
        verb(other).prefetch().load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: {**state, "epoch": 1}, "damaged"),
        (lambda state: {"loader": state}, "no loader's state"),
        (json.dumps, "no loader's state"),
        (lambda state: None, "no loader's state"),
        (lambda state: {**state, "version": 2}, "Upgrade"),
    ],
)
def test_a_damaged_state_is_refused(change, cause):
    with pytest.raises(sl.StateError, match=cause):
        fresh().load_state_dict(change(fresh().state_dict()))


@pytest.mark.parametrize(("rank", "world"), [(4, 4), (-1, 4), (0, 0), (1, None), (None, 2), (0.0, 2), ("0", "2")])
def test_a_rank_outside_the_world_is_refused(rank, world):
    with pytest.raises(sl.UsageError, match=r"rank|world_size"):
        fresh(rank=rank, world_size=world)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda data: data.where(lambda c: c["cls"] > 9).batch(4), "no samples. Check"),
        (lambda data: data.take(0).repeat().bucket("npy.length", size=4), "no samples. Check"),
        (lambda data: data.take(0).pack("npy", 8), "no samples. Check"),
        (lambda data: data.balanced("cls", p=8, k=2), "7 different values, fewer than p=8. Lower p"),
        (lambda data: data.bucket("npy.length", budget=96), "key '000076': its npy.length is 97, more than the budget"),
        (lambda data: data.bucket("frames", size=4), "no column 'frames'. Choose from"),
        (lambda data: data.bucket("__key__", size=4), "holds no lengths"),
        (lambda data: data.pack("cls", 8), "no column 'cls.length'"),
        (lambda data: data.batch(50, drop_last=True), "too little data"),
        (lambda data: sl.mix([data, data.take(0)]).batch(4), "dataset 1 of the mix has no samples"),
        (lambda data: data.repeat().take(10**12).batch(4), "too often to plan. Make epochs shorter"),
        (lambda data: sl.mix([data, data], [1, 1e-9]).batch(4), "source 1 of the mix would get no sample"),
    ],
)
def test_every_rank_refuses_an_impossible_plan_at_once_and_alike(build, cause):
    messages = set()
    for rank in range(3):
        with pytest.raises(sl.ShardlineError, match=cause) as error:
            build(shards()).prefetch(rank=rank, world_size=3)
        messages.add(str(error.value))
    assert len(messages) == 1


def test_a_sample_over_the_budget_is_refused_before_the_epoch_that_would_draw_it():
    with pytest.raises(sl.UsageError, match="000076"):
        shards().repeat().take(5).bucket("npy.length", budget=96).prefetch()
