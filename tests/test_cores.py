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


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/\n", {"memory.max": "4096\n"}, 4096),
        ("0::/\n", {"memory.max": "max\n"}, None),
        ("0::/job/step\n", {"job/memory.max": "8192\n", "job/step/memory.max": "max\n"}, 8192),
        ("4:memory:/docker/a\n2:cpu,cpuacct:/\n0::/\n", {"memory/memory.limit_in_bytes": "12288\n"}, 12288),
        (None, {}, None),
    ],
)
def test_memory_is_the_least_of_the_machines_and_the_groups(monkeypatch, tmp_path, groups, files, limit):
    for name, text in {**files, **({"cgroup": groups} if groups else {})}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(cores, "GROUP_ROOT", tmp_path)
    assert cores.usable_memory() == (limit or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
