import os

import pytest

from shardline.storage import cores


@pytest.mark.parametrize(
    ("allowed", "quota", "variables", "share"),
    [
        (128, 128, {}, 128),
        (128, 16, {}, 16),
        (128, 128, {"LOCAL_WORLD_SIZE": "8"}, 16),
        (128, 16, {"LOCAL_WORLD_SIZE": "8"}, 2),
        (12, 128, {"LOCAL_WORLD_SIZE": "8"}, 12),
        (128, 2, {"LOCAL_WORLD_SIZE": "8"}, 1),
        (128, 128, {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 32),
        (128, 128, {"SLURM_STEP_TASKS_PER_NODE": "16(x3),2"}, 8),
        (128, 128, {"SLURM_STEP_TASKS_PER_NODE": "1(x4)", "LOCAL_WORLD_SIZE": "8"}, 16),
        (128, 128, {"LOCAL_WORLD_SIZE": "0"}, 128),
    ],
)
def test_a_rank_takes_its_share_of_128_cores(monkeypatch, allowed, quota, variables, share):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
    monkeypatch.setattr(cores, "cpu_count", lambda: min(allowed, quota))
    for name in cores.RANKS_HERE:
        monkeypatch.setenv(name, variables.get(name, ""))
    assert cores.usable_cores() == share
