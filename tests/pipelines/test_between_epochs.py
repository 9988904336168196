"""The next epoch's first batch, which is built while the loop works on the last."""

import gc
import os
import threading
import weakref

import numpy as np
import pytest

import shardline as sl
from shardline.pipelines import making, prefetching
from tests.support import python

pytestmark = pytest.mark.usefixtures("no_threads_left")

FIELDS = {"png": sl.Image(8, crop="random", flip=True), "cls": int}


@pytest.fixture
def dataset(tmp_path):
    rng = np.random.default_rng(0)
    with sl.Writer(tmp_path) as out:
        for n in range(24):
            out.write(f"{n}", {"png": rng.integers(0, 256, (20, 20, 3), np.uint8), "cls": n})
    return sl.open(tmp_path).shuffle(0)


@pytest.fixture
def built(monkeypatch):
    """Return a function that counts the batches built so far, once no thread is at work."""
    tasks, one = [], making.Maker.one
    monkeypatch.setattr(making.Maker, "one", lambda self, task: tasks.append(task) or one(self, task))

    def count():
        while ours := [thread for thread in threading.enumerate() if thread.name.startswith("shardline")]:
            ours[0].join()
        return len(tasks)

    return count


def loader_of(dataset, workers=2, size=4, **options):
    return dataset.batch(size).decode(FIELDS).prefetch(to="numpy", workers=workers, **options)


@pytest.mark.parametrize("size", [4, 24])
def test_each_batch_is_built_once_and_the_first_ahead_of_its_epoch(dataset, built, size):
    with loader_of(dataset, size=size) as loader:
        epochs = []
        for epoch in range(1, 4):
            epochs.append(list(loader))
            assert built() == epoch * 24 // size + 1
        assert loader.stats()["samples"] == 72
    plain = loader_of(dataset, 0, size)
    np.testing.assert_equal(epochs, [list(plain) for _ in range(3)])


@pytest.mark.parametrize("move", ["epoch", "state", "ranks", "close"])
def test_a_loop_that_goes_on_elsewhere_does_not_get_that_batch(dataset, monkeypatch, move):
    def run(workers):
        monkeypatch.setenv("WORLD_SIZE", "1")
        monkeypatch.setenv("RANK", "0")
        with loader_of(dataset, workers) as loader:
            states = [loader.state_dict() for _ in loader]
            if move == "epoch":
                loader.set_epoch(5)
            elif move == "state":
                loader.load_state_dict(states[2])
            elif move == "ranks":
                monkeypatch.setenv("WORLD_SIZE", "2")
                monkeypatch.setenv("RANK", "1")
            else:
                loader.close()
            return list(loader)

    np.testing.assert_equal(run(2), run(0))


@pytest.mark.parametrize("window", [None, 8])
def test_a_sample_of_that_batch_that_is_damaged_meanwhile_raises(dataset, built, tmp_path, window):
    dataset = sl.open(tmp_path).shuffle(0, window=window)
    (plain := loader_of(dataset, 0)).set_epoch(1)
    offset = dataset.columns["png.offset"][next(iter(plain))["__index__"][0]]
    with loader_of(dataset) as loader:
        assert len(list(loader)) == 6 and built()
        with (path := tmp_path / "shard-000000.tar").open("r+b") as file:
            file.seek(offset + 100)
            file.write(bytes(8))
        os.utime(path, (1, 1))
        with pytest.raises(sl.ShardError):
            next(iter(loader))


def test_that_batch_is_let_go_like_any_other(dataset):
    with loader_of(dataset) as loader:
        list(loader)
        first = weakref.ref(next(batches := iter(loader))["png"])
        next(batches), next(batches)
        assert first() is None


@pytest.mark.parametrize("stage", ["decode", "map_batch", "layout"])
def test_the_callers_code_sees_what_the_loop_changes_between_epochs(dataset, built, stage):
    now = [0]

    class Layout:
        def assembly(self, metadata, columns):
            return sl.collators.Assembly({}, lambda draft: {"png": np.array(now)})

    batches = {
        "decode": lambda batches: batches.decode({"png": lambda data: now[0]}),
        "map_batch": lambda batches: batches.decode(FIELDS).map_batch(lambda batch: {"png": np.array(now)}),
        "layout": lambda batches: batches.collate(Layout()),
    }[stage](dataset.batch(4))
    with batches.prefetch(to="numpy", workers=2) as loader:
        for now[0] in range(3):
            assert {int(batch["png"][0]) for batch in loader} == {now[0]}
            assert built() == 6 * (now[0] + 1)


def test_a_loader_that_is_collected_by_the_thread_that_builds_that_batch_does_not_hang(dataset, built, monkeypatch):
    dropped, one = threading.Event(), making.Maker.one
    loader = loader_of(dataset, size=24)
    loader.cycle, batches = loader, iter(loader)

    def collecting(self, task):
        if threading.current_thread().name.startswith("shardline-worker") and dropped.wait(60):
            gc.collect()
        return one(self, task)

    monkeypatch.setattr(making.Maker, "one", collecting)
    gc.disable()
    try:
        assert len(list(batches)) == 1
        del loader, batches
        dropped.set()
        assert built() == 2
    finally:
        gc.enable()


def test_a_program_that_ends_with_its_epoch_exits_quietly(dataset, tmp_path):
    script = """if True:
        import sys, shardline as sl
        loader = sl.open(sys.argv[1]).batch(12).decode({"png": sl.Image(2000)}).prefetch(to="numpy", workers=2)
        print(sum(len(batch["png"]) for batch in loader))
    """
    done = python("-c", script, tmp_path)
    assert (done.stdout, done.stderr) == ("24\n", "")


@pytest.mark.parametrize("size", [4, 24])
def test_brief_batches_return_to_the_loops_own_thread_after_a_slow_epoch(dataset, built, monkeypatch, size):
    monkeypatch.setattr(prefetching, "_BRIEF_BYTES", 0)
    with loader_of(dataset, None, size) as loader:
        epochs = [list(loader)]
        assert built() == 24 // size + 1
        monkeypatch.setattr(prefetching, "_BRIEF_BYTES", 1 << 30)
        monkeypatch.setattr(prefetching, "_BRIEF_SECONDS", 1e3)
        epochs.append(list(loader))
        assert built() == 48 // size
    plain = loader_of(dataset, 0, size)
    np.testing.assert_equal(epochs, [list(plain) for _ in range(2)])
