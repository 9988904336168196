"""Three real jobs, shared by all checks: one that is killed, and its resumes on the same and on other ranks."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from tests.pipelines.training import jobs
from tests.pipelines.training.jobs import BATCH, COUNT, EPOCHS, SAVED_AT, notes
from tests.support import ROOT

pytestmark = pytest.mark.timeout(900)

STEPS = -(-COUNT // (2 * BATCH))
DONE = SAVED_AT[0] * STEPS + SAVED_AT[1] + 1
EVERY_SAMPLE = list(range(COUNT))


def launch(folder, job, ranks, kill_when=lambda: False):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    place = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    log = folder / f"{job}.log"
    with log.open("w") as output:
        command = [sys.executable, "-m", "torch.distributed.run", *place, jobs.__file__, job, folder]
        launcher = psutil.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT)
    try:
        while launcher.poll() is None and not kill_when():
            time.sleep(0.1)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [launcher, *launcher.children(recursive=True)]:
                process.kill()
    assert launcher.wait() == (-signal.SIGKILL if job == "killed" else 0), log.read_text()[-6000:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    jobs.write(folder := tmp_path_factory.mktemp("jobs"))
    launch(folder, "killed", 2, lambda: len(list(folder.glob("waiting.*"))) == 2)
    launch(folder, "same_ranks", 2)
    launch(folder, "other_ranks", 4)
    return folder


def seen(ranks, epoch):
    return sorted(at for rank in ranks for step in rank if step["epoch"] == epoch for at in step["seen"])


@pytest.mark.parametrize("name", ["unbroken", "accelerate", "lit-ddp"])
def test_each_epoch_holds_each_sample_once_in_len_steps_and_a_new_order(folder, name):
    ranks = notes(folder, name)
    assert [seen(ranks, epoch) for epoch in range(EPOCHS)] == [EVERY_SAMPLE] * EPOCHS
    assert [[step["length"] for step in rank] for rank in ranks] == [[STEPS] * STEPS * EPOCHS] * 2
    assert len({str(step["seen"]) for step in ranks[0][::STEPS]}) == EPOCHS
    assert ranks == notes(folder, "unbroken")


@pytest.mark.parametrize(
    ("name", "whole", "done"),
    [("same", "unbroken", DONE), ("accelerate-resumed", "accelerate", DONE), ("lit-ddp-resumed", "lit-ddp", 14)],
)
def test_a_resume_on_the_same_ranks_ends_with_the_same_weights(folder, name, whole, done):
    assert notes(folder, name) == [rank[done:] for rank in notes(folder, whole)]
    first, second = notes(folder, f"{name}-weights")
    assert [first, second] == notes(folder, f"{whole}-weights") and first == second


def test_the_job_died_in_mid_epoch_after_its_checkpoint(folder):
    assert [len(rank) for rank in notes(folder, "killed")] == [DONE + 3] * 2
    assert not notes(folder, "killed-weights")


@pytest.mark.parametrize(("name", "first", "done"), [("other", "killed", DONE), ("lit-other", "lit-ddp", 14)])
def test_a_resume_on_other_ranks_sees_exactly_the_rest(folder, name, first, done):
    before, after = [rank[:done] for rank in notes(folder, first)], notes(folder, name)
    assert len(after) == 4 and len({len(rank) for rank in after}) == 1
    assert [seen(before + after, epoch) for epoch in range(EPOCHS)] == [EVERY_SAMPLE] * EPOCHS


def test_a_distributed_checkpoint_loads_on_other_ranks(folder):
    rest = [[step["seen"] for step in rank if step["epoch"] == SAVED_AT[0]] for rank in notes(folder, "other")]
    assert [rank[0]["seen"] for rank in notes(folder, "dcp")] == rest


def test_evaluation_counts_each_sample_once(folder):
    assert notes(folder, "evaluation") == [[{"counts": [1] * COUNT}] * 2] * 4
    ranks = notes(folder, "lit-ddp-validation")
    for step in range(STEPS, EPOCHS * STEPS + 1, STEPS):
        assert sorted(at for rank in ranks for b in rank if b["step"] == step for at in b["seen"]) == EVERY_SAMPLE


def test_ranks_of_one_replica_in_a_device_mesh_get_the_same_batches(folder):
    ranks = notes(folder, "mesh")
    assert ranks[0] == ranks[1] and ranks[2] == ranks[3]
    assert sorted(at for step in ranks[0] + ranks[2] for at in step["seen"]) == EVERY_SAMPLE


def test_dataloader_workers_on_several_ranks_share_one_epoch(folder):
    ranks = [rank[0] for rank in notes(folder, "wrapped")]
    assert sorted(at for rank in ranks for batch in rank["seen"] for at in batch) == EVERY_SAMPLE
    assert all(rank["length"] == len(rank["seen"]) for rank in ranks)


def test_every_rank_refuses_to_be_sharded_again_by_accelerate(folder):
    assert ["the loader itself" in rank[0]["error"] for rank in notes(folder, "accelerate-wrapped")] == [True] * 2
