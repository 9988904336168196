"""A loop's life: errors, skips, breaks, interrupts, held batches and statistics."""

import gc
import itertools
import os
import signal
import threading

import numpy as np
import pytest

import shardline as sl
from shardline.pipelines import stats
from tests.oracles import write_samples
from tests.support import python, write_tokens

pytestmark = pytest.mark.usefixtures("no_threads_left")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return sl.open(write_tokens(tmp_path_factory.mktemp("tokens"), 200))


def spoilt(folder, count, bad):
    members = [{"npy": np.full(1 + n % 3, n), "cls": n, "json": "{" if n in bad else n} for n in range(count)]
    return write_samples(folder, members)


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("shardline")]


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("stage", ["map", "collate", "map_batch"])
def test_an_error_comes_at_its_turn_and_the_next_loop_retries_from_there(stage, workers, dataset):
    faults = [ZeroDivisionError("mine")]

    def flaky(value):
        if faults and "'000050'" in repr(value):
            raise faults[0]
        return {}

    loader, seen = getattr(dataset.batch(10), stage)(flaky).prefetch(workers=workers), []
    with pytest.raises(sl.StageError, match=rf"key '000050'.*{stage}\(\) raised ZeroDivisionError: mine") as caught:
        for batch in loader:
            seen += batch["__index__"].tolist()
    assert caught.value.__cause__ is faults.pop() and seen == list(range(50)) and not loader_threads()
    assert [index for batch in loader for index in batch["__index__"].tolist()] == list(range(50, 200))


@pytest.mark.parametrize("error", [StopIteration, SystemExit])
def test_no_exception_in_a_worker_passes_for_the_end_of_the_data(error, dataset):
    def failing(sample):
        if sample["__index__"] == 150:
            raise error
        return sample

    with pytest.raises(sl.StageError if error is StopIteration else error):
        list(dataset.batch(10).map(failing).prefetch(workers=2))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("by_sample", [False, True])
def test_skipping_drops_just_the_bad_samples_and_keeps_the_steps(workers, by_sample, tmp_path, caplog):
    bad = {0, 5, 8, 9, 10, 11, 39}
    batches = spoilt(tmp_path, 40, bad).batch(4).decode()
    with pytest.raises(sl.DecodeError, match="key 'k0', member 'json'"):
        list(batches.pad().prefetch(workers=workers))
    loader = (batches.map(dict) if by_sample else batches).pad().prefetch(workers=workers, on_error="skip")
    found = list(loader)
    for batch in found:
        numbers = batch["__index__"].tolist()
        assert batch["json"].tolist() == batch["cls"].tolist() == batch["npy"][:, 0].tolist() == numbers
        assert batch["__key__"] == [f"k{n}" for n in numbers]
        assert batch["npy_lengths"].tolist() == [1 + n % 3 for n in numbers]
    assert len(found) == len(loader) == 10 and found[2]["__valid__"].tolist() == [False]
    assert [n for b in found for n in b["__index__"][b["__valid__"]].tolist()] == sorted(set(range(40)) - bad)
    assert [message.split("'")[3] for message in caplog.messages] == [f"k{n}" for n in sorted(bad)]
    assert loader.stats().items() >= {"batches": 10, "samples": 33, "skipped": 7}.items()


@pytest.mark.parametrize("bad", [range(400), set(range(400)) - set(range(0, 400, 4))], ids=["all", "most"])
def test_a_run_in_which_most_samples_fail_stops(bad, tmp_path):
    with pytest.raises(sl.DecodeError, match="most samples fail"):
        list(spoilt(tmp_path, 400, bad).batch(8).decode().pad().prefetch(on_error="skip"))


def test_skipping_does_not_hide_the_callers_own_errors(dataset):
    with pytest.raises(sl.StageError, match="KeyError"):
        list(dataset.batch(8).map(lambda sample: sample["nope"]).prefetch(on_error="skip"))


@pytest.mark.parametrize("to", ["numpy", "torch"])
@pytest.mark.parametrize("by_sample", [False, True])
def test_a_held_batch_or_a_view_of_it_is_never_overwritten(to, by_sample, tmp_path):
    batches = write_samples(tmp_path, [{"npy": np.full(20_000 - n, n, np.int32)} for n in range(60)]).batch(2).decode()
    held, addresses = [], []
    with (batches.map(dict) if by_sample else batches).pad().prefetch(workers=2, depth=2, to=to) as loader:
        for step, batch in enumerate(itertools.chain(loader, loader, loader)):
            addresses.append(np.asarray(batch["npy"]).ctypes.data)
            assert not batch["npy"][1, -1]
            if step % 7 == 0:
                held.append((batch["npy"][1:, 5:99].T, int(batch["__index__"][1])))
    del batch, loader
    gc.collect()
    assert all((view == number).all() for view, number in held)
    assert len(set(addresses)) < len(addresses) / 2, "memory must be reused for this test to mean anything"


def test_break_leaves_no_thread_and_the_next_loop_is_the_next_epoch(dataset):
    batches = dataset.shuffle().batch(2)
    loader, other = batches.prefetch(workers=3), batches.prefetch(workers=0)
    for _ in loader:
        assert loader_threads()
        break
    assert not loader_threads()
    other.set_epoch(1)
    assert [batch["__key__"] for batch in loader] == [batch["__key__"] for batch in other]


def test_closing_or_dropping_a_loader_in_mid_epoch_leaves_no_thread_or_file(tmp_path):
    write_tokens(tmp_path, 200)
    gc.collect()
    files = len(os.listdir("/dev/fd"))
    for end in (lambda loader: loader.close(), lambda loader: None):
        loader = sl.open(tmp_path).batch(2).prefetch(workers=2)
        next(running := iter(loader))
        end(loader)
        del loader, running
        assert not loader_threads()
    gc.collect()
    assert len(os.listdir("/dev/fd")) <= files


@pytest.mark.parametrize("where", ["waiting", "training"])
def test_ctrl_c_reaches_the_caller_and_leaves_no_thread(where, dataset):
    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def mapped(sample):
        if where == "waiting" and sample["__index__"] == 100:
            interrupt()
        return sample

    loader = dataset.batch(2).map(mapped).prefetch(workers=2)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            for batch in loader:
                if where == "training" and batch["__index__"][0] == 100:
                    interrupt()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not loader_threads()


def test_a_program_that_ends_in_mid_epoch_exits_quietly(tmp_path):
    script = (
        "import sys, shardline as sl\nrunning = iter(sl.open(sys.argv[1]).repeat().batch(2).prefetch(to='numpy'))\n"
    )
    script += "next(running)\nassert 'torch' not in sys.modules"
    assert python("-c", script, write_tokens(tmp_path, 100), timeout=120).stderr == ""


def test_no_more_than_depth_batches_are_built_ahead(dataset):
    built = []
    loader = dataset.batch(1).map_batch(built.append).prefetch(depth=3, workers=2)
    assert max(len(built) - taken for taken, _ in enumerate(loader, 1)) <= 3 and len(built) == 200


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("slow", ["decode", "process"])
def test_stats_book_time_to_its_stage_and_name_the_slowest(slow, workers, dataset, monkeypatch):
    """Each thread's clock is ours, and moves an hour in the slow stage."""
    local, real = threading.local(), stats.perf_counter
    monkeypatch.setattr(stats, "perf_counter", lambda: real() + getattr(local, "late", 0))

    def stage(name):
        def work(value):
            local.late = getattr(local, "late", 0) + 3600 * (name == slow)
            return value

        return work

    loader = dataset.batch(50).decode({"cls": stage("decode")}).map(stage("process")).prefetch(workers=workers)
    assert loader.stats()["slowest"] is None
    list(loader)
    report = loader.stats()
    assert (report["batches"], report["samples"], report["skipped"], report["slowest"]) == (4, 200, 0, slow)
    for name in ("load", "decode", "process", "transfer", "waited"):
        assert report[name] > 0 and report[name] // 3600 == 200 * (name == slow)
