import json

import pytest

import shardline as sl
from tests.cli.kinds import make
from tests.support import write_tar, write_tokens
from tests.vision_support import picture


def bench(run, source, *options):
    return json.loads(run("bench", source, "--seconds", 0.3, "--json", *options).stdout)


@pytest.mark.parametrize("kind", ["audio", "detection", "segmentation", "sentences", "reid", "voxels"])
def test_it_runs_the_loader_that_info_suggests(run, tmp_path, kind):
    result, snippet = bench(run, data := make(kind, tmp_path)), run("info", data, "--snippet").stdout
    assert result["steps"] and all(f"    .{step}\n" in snippet for step in result["steps"])
    assert result["samples"] > 0 and result["samples_per_second"] == result["samples"] / result["seconds"]
    assert sum(result["stages"].values()) == pytest.approx(1) and result["advice"]


def test_large_photos_with_no_seek_tables_get_that_advice_until_it_is_followed(run, tmp_path):
    write_tar(tmp_path / "a.tar", [(f"{n}.jpg", picture(n, (1200, 1000))) for n in range(4)])
    shown = run("bench", tmp_path, "--seconds", 1, "--batch-size", 4, "--workers", 1).stdout
    assert "Slowest: decode" in shown and "no seek tables" in shown and "1,200 x 1,000" in shown
    sl.index_shards(tmp_path, force=True)
    assert "seek tables" not in str(bench(run, tmp_path, "--batch-size", 4)["advice"])


def test_a_slow_network_is_blamed_and_no_cache_hides_it(run, bucket, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDLINE_CACHE", str(tmp_path / "cache"))
    bucket.upload(write_tokens(tmp_path / "data", 300, "1MB"))
    proxy.latency = 0.1
    result = bench(run, bucket.url, "--seconds", 1)
    assert result["slowest"] == "wait" and "Downloads" in result["advice"][0] and not (tmp_path / "cache").exists()


def test_compressed_shards_are_pointed_out(run, tmp_path):
    write_tar(tmp_path / "a.tgz", [(f"{n}.txt", b"text") for n in range(100)], mode="w:gz")
    assert "pack shards" in bench(run, tmp_path)["advice"][0]
