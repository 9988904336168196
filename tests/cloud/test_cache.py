import errno
import os
import random
import subprocess
import sys
import threading

import pytest

import shardline as sl
from shardline.storage.cache import Cache
from tests.cloud.data import assert_same, keys, padded, size_of
from tests.support import ROOT, write_tokens


def used(folder):
    total = 0
    for path in folder.glob("data/*"):
        try:
            total += path.stat().st_blocks * 512
        except FileNotFoundError:
            continue
    return total


def shard_requests(proxy):
    return [request for request in proxy.requests if request.method == "GET" and "/shard-" in request.path]


def test_a_later_epoch_in_another_order_downloads_nothing(bucket, proxy, tokens):
    url = bucket.upload(tokens)
    assert keys(padded(sl.open(url).shuffle(0, window=100)))
    proxy.reset()
    assert_same(padded(sl.open(url).shuffle(1)), padded(sl.open(tokens).shuffle(1)))
    assert not shard_requests(proxy)


def test_equal_names_in_two_folders_do_not_meet(bucket, tmp_path):
    for name, count in (("train", 40), ("val", 30)):
        write_tokens(tmp_path / "both" / name, count)
    url = bucket.upload(tmp_path / "both", "*/*.tar")
    assert [len(list(sl.open(f"{url}/{name}/shard-000000.tar"))) for name in ("train", "val")] == [
        len(sl.open(tmp_path / "both" / name / "shard-000000.tar")) for name in ("train", "val")
    ]


def test_no_cache_writes_nothing(bucket, tokens, tmp_path):
    for options in ({"cache": False}, {"cache_size": 0}):
        assert_same(padded(sl.open(bucket.upload(tokens), **options)), padded(sl.open(tokens)))
    assert not (tmp_path / "cache").exists()


def test_ranks_stream_through_a_small_shared_cache_within_its_bound(bucket, photos, tmp_path):
    job = f"""
import sys, shardline as sl
dataset = sl.open({bucket.upload(photos)!r}, cache_size="3MB").shuffle(0, window=32)
loader = dataset.batch(8).prefetch(to="numpy", rank=int(sys.argv[1]), world_size=3)
print(*(key for _ in range(2) for batch in loader for key in batch["__key__"]))
"""
    ranks = [subprocess.Popen([sys.executable, "-c", job, str(r)], stdout=subprocess.PIPE, cwd=ROOT) for r in range(3)]
    cache, most = Cache.at(), 0
    while any(rank.poll() is None for rank in ranks):
        # Files come and go while the folder is walked, so it is measured with writers held up.
        with cache._locked("ledger", 2):
            most = max(most, used(tmp_path / "cache"))
        threading.Event().wait(0.01)
    seen = [key.decode() for rank in ranks for key in rank.communicate()[0].split()]
    assert sorted(seen) == sorted(sl.open(photos).columns["__key__"].tolist() * 2)
    assert 1_000_000 < most <= 3_000_000 < size_of(photos) / 5


def test_what_the_cache_lacks_reads_as_zeros(tmp_path):
    cache, out = Cache.at(tmp_path), bytearray(b"abcdef")
    cache.store("file", 0, memoryview(b"abc"))
    assert cache.load("file", 0, memoryview(out))
    assert out == b"abc\0\0\0"


def test_damage_to_the_cache_is_mended(bucket, proxy, tokens, tmp_path):
    url, rng = bucket.upload(tokens), random.Random(0)
    expected = list(padded(sl.open(tokens)))
    for _ in range(6):
        assert_same(padded(sl.open(url)), expected)
        for path in sorted(filter(os.path.isfile, (tmp_path / "cache").glob("*/*"))):
            data = bytearray(path.read_bytes())
            for _ in range(20 if data else 0):
                data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
            path.write_bytes(data[: rng.choice([None, rng.randrange(len(data) + 1)])])
    assert_same(padded(sl.open(url)), expected)
    proxy.reset()
    assert_same(padded(sl.open(url)), expected)
    assert not shard_requests(proxy)


@pytest.mark.parametrize("written", [0, 0.5])
def test_a_full_disk_only_costs_the_shortcut(bucket, tokens, monkeypatch, written):
    def full(descriptor, data, offset, write=os.pwrite):
        if len(data) > 8:
            write(descriptor, data[: int(len(data) * written)], offset)
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data, offset)

    url = bucket.upload(tokens)
    monkeypatch.setattr(os, "pwrite", full)
    for _ in range(2):
        assert_same(padded(sl.open(url)), padded(sl.open(tokens)))


def test_a_cache_folder_that_cannot_be_made(bucket, tokens, tmp_path):
    (tmp_path / "file").touch()
    assert_same(padded(sl.open(bucket.upload(tokens), cache=tmp_path / "file" / "cache")), padded(sl.open(tokens)))


def test_the_files_used_longest_ago_go_first(tmp_path):
    cache = Cache.at(tmp_path, "1MB")
    for number in range(4):
        cache.put(number, bytes(200_000))
        os.utime(cache._path(number), (number, number))
    assert cache.get(0)
    cache.put(4, bytes(200_000))
    assert [number for number in range(5) if cache.get(number)] == [0, 2, 3, 4]
