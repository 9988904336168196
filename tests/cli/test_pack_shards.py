import json

import pytest

import shardline as sl
from tests.support import write_tokens


def test_a_bucket_is_filtered_shuffled_and_split_into_a_bucket(run, bucket, tmp_path):
    bucket.upload(write_tokens(tmp_path / "in", 500))
    options = "--where", "speaker < 4", "--shuffle", "--split", "a=3", "--split", "b=1"
    facts = json.loads(run("pack", "shards", bucket.url, f"{bucket.url}-out", *options, "--json").stdout)
    assert (facts["samples"], facts["splits"]["a"]["samples"]) == (400, 300)
    assert "b: 100 samples in 1 shard" in run("pack", "shards", tmp_path / "in", tmp_path / "out", *options).stdout
    for name in "ab":
        pairs = zip(sl.open(f"{bucket.url}-out/{name}"), sl.open(tmp_path / "out" / name), strict=True)
        assert all((one["__key__"], one["npy"]) == (other["__key__"], other["npy"]) for one, other in pairs)


def test_a_remote_source_is_fetched_once_for_a_shuffle(run, bucket, proxy, tmp_path):
    bucket.upload(write_tokens(tmp_path / "in", 2000, "1MB"))
    facts = json.loads(run("pack", "shards", bucket.url, tmp_path / "out", "--shuffle", "--json").stdout)
    assert facts["samples"] == 2000 and proxy.sent < 1.1 * facts["bytes"] and len(proxy.requests) < 50


@pytest.mark.parametrize("shares", [["a=1"], ["a=1", "a=2", "b=1"], ["a", "b"], ["a=x", "b=1"]], ids=str)
def test_shares_that_cannot_be_meant_are_refused(run, tmp_path, shares):
    with pytest.raises(sl.UsageError, match="Name each split once"):
        run("pack", "shards", tmp_path, tmp_path / "out", *(f"--split={share}" for share in shares))
