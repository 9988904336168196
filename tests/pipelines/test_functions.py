"""The caller's functions: where they run, and that their random numbers depend on the position alone."""

import collections
import functools
import itertools
import os
import random
import subprocess
import sys
import threading
from random import gauss

import numpy as np
import psutil
import pytest
import torch

import shardline as sl
from shardline.pipelines.drawing import may_draw
from tests.pipelines.plans.kinds import plain, shards
from tests.support import ROOT


def batches():
    return shards().shuffle(3).batch(16).decode(["cls"])


def run(loader, epochs=1):
    with loader:
        return [plain(batch) for _ in range(epochs) for batch in loader]


def test_draws_depend_on_the_position_and_not_on_workers_resumes_or_the_training_loop():
    def draw(sample, rng):
        return {"draws": np.array([random.random(), np.random.rand(), torch.rand(1).item(), rng.random()])}

    expected = run(batches().map(draw).prefetch(workers=0), 2)
    draws = np.concatenate([batch["draws"] for batch in expected])
    assert len(np.unique(draws[:, [0, 1, 3]])) == 3 * len(draws) and abs(draws.mean() - 0.5) < 0.05

    random.seed(1)
    with batches().map(draw).prefetch(workers=2) as loader:
        found = [(plain(batch), loader.state_dict(), random.random()) for _ in range(2) for batch in loader]
        found, states, own = zip(*found, strict=True)
        assert list(found) == expected
        loader.load_state_dict(states[10])
        assert list(map(plain, loader)) == expected[11:]
    untouched = random.Random(1)
    assert list(own) == [untouched.random() for _ in own]


def test_a_function_that_draws_only_now_and_then_is_seeded_too():
    def rarely(sample):
        return {"noise": np.random.rand() if sample["__index__"] > 100 else 0.0}

    first, *others = (run(shards().batch(16).map(rarely).prefetch(workers=n, to="numpy")) for n in (0, 0, 2))
    assert others == [first, first] and not any(first[0]["noise"]) and all(first[-1]["noise"])


def test_draws_that_the_code_hides_are_seen_on_the_first_batch():
    def hidden(sample):
        return {"noise": eval("__import__('random').random()")}

    assert not may_draw(hidden)
    first, second = (run(batches().map(hidden).prefetch(workers=n, to="numpy")) for n in (0, 2))
    assert first == second


class Jitter(torch.nn.Module):
    def forward(self, x):
        return self._jitter(x) if x.sum() > 9 else x

    @staticmethod
    def _jitter(x):
        return x + torch.randn_like(x)


class Chain:
    def __init__(self, *steps):
        self.steps = list(steps)

    def __call__(self, x):
        return [step(x) for step in self.steps]


def imports_late(x):
    import random as late

    return late.choice(x)


def takes_an_alias(x):
    module = np.random
    return module.permutation(x)


def imports_a_name(x):
    from random import choice

    return choice(x)


def closing_over(module):
    return lambda x: [module.randint(0, value) for value in x]


def helper(x, scale):
    return [gauss(value, scale) for value in x]


CHAIN, CALM, OWN = Chain(abs, Jitter()), Chain(abs, torch.nn.ReLU()), np.random.default_rng(0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: random.random(),
        lambda x: np.random.normal(x),
        lambda x: torch.nn.functional.dropout(x),
        lambda x: x.uniform_(),
        lambda x: helper(x, 2),
        lambda x: CHAIN(x),
        functools.partial(helper, scale=2),
        imports_late,
        imports_a_name,
        takes_an_alias,
        closing_over(random),
        CHAIN,
        torch.nn.Sequential(torch.nn.ReLU(), Jitter()),
        functools.partial(map, collections.OrderedDict(jitter=Jitter())),
    ],
)
def test_code_that_can_reach_a_global_generator_is_recognised(function):
    assert may_draw(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rng: rng.random() + rng.normal() + np.sum(x),
        lambda x: random.Random(x).random() + np.random.default_rng(x).random() + OWN.random(),
        lambda x: torch.from_numpy(x).float().flip(0),
        lambda x: CALM(x),
        torch.utils.data.default_collate,
        len,
    ],
)
def test_other_code_is_not(function):
    assert not may_draw(function)


@pytest.mark.parametrize("processes", [None, False, True])
def test_a_calm_function_stays_in_this_process_unless_asked(processes):
    before = set(psutil.Process().children())
    found = run(batches().map(lambda s: {"pid": os.getpid()}, processes=processes).prefetch(workers=2, to="numpy"))
    pids = {pid for batch in found for pid in batch["pid"]}
    assert os.getpid() not in pids if processes else pids == {os.getpid()}
    assert not pids & {child.pid for child in set(psutil.Process().children()) - before}


@pytest.mark.parametrize("processes", [None, True])
def test_a_function_kept_in_this_process_leaves_its_neighbours_seeded(processes):
    mapped = (
        batches()
        .map(lambda s: {"first": random.random()}, processes=processes)
        .map(lambda s: {**s, "pid": os.getpid()}, processes=False)
        .map(lambda s: {**s, "last": random.random()})
    )
    inline, threaded = (run(mapped.prefetch(workers=n, to="numpy")) for n in (0, 1))
    assert inline == threaded and set(threaded[-1]["pid"]) == {os.getpid()}
    assert threaded[0]["first"] != threaded[0]["last"]


def test_two_processes_work_at_the_same_time(tmp_path):
    def meet(sample):
        (tmp_path / str(os.getpid())).touch()
        while len(os.listdir(tmp_path)) < 2:
            os.sched_yield()
        return sample

    assert len(run(batches().map(meet, processes=True).prefetch(workers=2, to="numpy"))) == 8


def test_processes_outlast_an_epoch_whose_loop_stops_at_len():
    with batches().map(lambda s: {"pid": os.getpid()}, processes=True).prefetch(workers=1, to="numpy") as loader:
        pids = {int(batch["pid"][0]) for _ in range(2) for batch in itertools.islice(loader, len(loader))}
    assert len(pids) == 1


@pytest.mark.parametrize(
    ("failure", "message"), [(lambda: 1 / 0, "key '000050'.*ZeroDivisionError"), (lambda: os._exit(1), "its process")]
)
def test_a_failure_in_a_process_reaches_the_loop(failure, message):
    mapped = batches().map(lambda sample: failure() if sample["__index__"] == 50 else sample, processes=True)
    with pytest.raises(sl.StageError, match=message):
        run(mapped.prefetch(workers=1, to="numpy"))


def test_a_function_that_cannot_be_sent_is_refused_only_if_it_draws():
    lock = threading.Lock()

    def locked(sample, draws):
        with lock:
            return {"noise": random.random() if draws else 0.0}

    assert len(run(batches().map(functools.partial(locked, draws=False)).prefetch(workers=1))) == 8
    with pytest.raises(sl.UsageError, match="cannot be sent"):
        run(batches().map(functools.partial(locked, draws=True)).prefetch(workers=1))


def test_processes_end_when_the_training_process_is_killed():
    script = (
        "import os, sys, shardline as sl\n"
        "mapped = sl.open(sys.argv[1]).batch(4).map(lambda s: {'pid': os.getpid()}, processes=True)\n"
        "for batch in mapped.prefetch(workers=1, to='numpy'):\n"
        "    print(batch['pid'][0], flush=True), input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script, shards()[0]["__url__"]], cwd=ROOT, **pipes) as trainer:
        worker = psutil.Process(int(trainer.stdout.readline()))
        trainer.kill()
        # The worker shares this pipe, which therefore ends only when the worker does.
        assert trainer.stdout.read() == b"" and worker.pid != trainer.pid
