"""Mapped shards, and advice for those that are too large to map."""

import gc
import os
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import shardline as sl
from shardline.shards import paging
from tests.support import check_epoch, python, reads_in_an_epoch, tokens_of, write_tokens

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux maps shards")


@pytest.fixture(autouse=True)
def no_homes(monkeypatch):
    monkeypatch.setattr("shardline.shards.homes.MOST_BYTES", 0)


def loader_of(folder, window=None, **options):
    return sl.open(folder).shuffle(0, window=window).batch(32).decode().pad().prefetch(to="numpy", **options)


def mapped(folder):
    return Path("/proc/self/maps").read_text().count(str(folder))


@pytest.mark.parametrize("window", [None, 100])
def test_small_samples_take_no_read_each_and_their_shards_are_unmapped_at_the_end(tmp_path, window):
    with loader_of(write_tokens(tmp_path, 2000, "1MB"), window) as loader:
        check_epoch(loader)
        assert reads_in_an_epoch(loader) < 100
        assert mapped(tmp_path) == len(list(tmp_path.glob("*.tar")))
    gc.collect()
    assert not mapped(tmp_path)


def test_neither_a_sparse_choice_nor_large_samples_are_mapped(tmp_path):
    with sl.Writer(tmp_path / "large") as out:
        out.write("a", {"bin": bytes(100_000)})
    for dataset in sl.open(tmp_path / "large"), sl.open(write_tokens(tmp_path / "small", 500, "1GB")).take(5):
        loader = dataset.batch(2).prefetch(to="numpy")
        assert list(loader) and not mapped(tmp_path)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kept", [0, 4096, 1_000_001])
def test_a_mapped_shard_that_is_cut_raises(tmp_path, workers, kept):
    loader = loader_of(write_tokens(tmp_path, 2000, "1GB"), workers=workers, depth=2)
    check_epoch(loader)
    batches = iter(loader)
    next(batches)
    assert mapped(tmp_path)
    os.truncate(tmp_path / "shard-000000.tar", kept)
    with pytest.raises(sl.ShardError, match="was cut"):
        check_epoch(batches)


def test_a_mapped_member_that_rots_is_caught_at_its_next_reading(tmp_path):
    loader = loader_of(write_tokens(tmp_path, 500, "1GB"))
    check_epoch(loader)
    before = (path := tmp_path / "shard-000000.tar").stat()
    with path.open("r+b") as file:
        file.seek(file.read().index(tokens_of(250).tobytes()))
        file.write(b"\xff")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(sl.ShardError, match=r"000250.*checksum"):
        check_epoch(loader)


def test_shards_are_read_in_the_usual_way_where_the_system_refuses_to_copy(tmp_path, monkeypatch):
    """An address that is not mapped fails the call, as a sandbox that forbids it does."""
    monkeypatch.setattr("shardline.shards.mapping._map", lambda *_: 4096)
    monkeypatch.setattr("shardline.shards.mapping._unmap", lambda *_: 0)
    assert reads_in_an_epoch(loader_of(write_tokens(tmp_path, 500))) >= 500


def test_nothing_is_mapped_under_a_limit_on_addresses(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (1 << 46, before[1]))
    try:
        check_epoch(loader := loader_of(write_tokens(tmp_path, 100)))
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert loader.epoch == 1 and not mapped(tmp_path)


def test_more_shards_than_descriptors_are_mapped(tmp_path):
    script = """if True:
        import resource, sys, shardline as sl
        from tests.support import check_epoch, reads_in_an_epoch
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        check_epoch(loader := sl.open(sys.argv[1]).shuffle(0).batch(32).decode().pad().prefetch(to="numpy"))
        print(reads_in_an_epoch(loader))
    """
    write_tokens(tmp_path, 1000, "20KB")
    assert len(list(tmp_path.glob("*.tar"))) > 64 and int(python("-c", script, tmp_path).stdout) < 100


@pytest.mark.parametrize(("window", "share"), [(1000, 1), (None, 0)])
def test_windows_of_shards_that_do_not_fit_are_asked_for_ahead(tmp_path, monkeypatch, window, share):
    asked, advise = [], paging._advise

    def watched(descriptor, offsets, advised):
        before = advised.copy()
        advise(descriptor, offsets, advised)
        asked.extend((os.readlink(f"/proc/self/fd/{descriptor}"), at << 17) for at in np.flatnonzero(advised & ~before))

    monkeypatch.setattr(paging, "usable_memory", lambda: 0)
    monkeypatch.setattr(paging, "_advise", watched)
    loader = loader_of(write_tokens(tmp_path, 3000, "1MB"), window)
    cells = [(str(tar), at) for tar in tmp_path.glob("*.tar") for at in range(0, tar.stat().st_size, 1 << 17)]
    for _ in range(2):
        asked.clear()
        check_epoch(loader)
        assert set(asked) == set(cells * share) and len(asked) < 1.2 * len(cells) and not mapped(tmp_path)
