import gzip
import json

import pytest

import shardline as sl
from tests.cloud.data import assert_same, keys, padded, samples, size_of
from tests.support import command, shared

ALL = [f"{number:06d}" for number in range(3000)]


@pytest.fixture
def bare(bucket, tokens):
    """Only the tars of the dataset."""
    return bucket.upload(tokens, "*.tar")


@pytest.fixture
def counts(tokens):
    return {path.name: len(sl.open(path)) for path in sorted(tokens.glob("*.tar"))}


SIDECARS = {
    "open_clip": lambda counts: {"sizes.json": {name: str(count) for name, count in counts.items()}},
    "timm": lambda c: {"_info.json": {"splits": {"train": {"filenames": list(c), "shard_lengths": list(c.values())}}}},
    "wids": lambda c: {"shardindex.json": {"shardlist": [{"url": name, "nsamples": n} for name, n in c.items()]}},
    "energon": lambda counts: {".nv-meta/.info.json": {"shard_counts": counts}},
    "img2dataset": lambda c: {f"{name[:-4]}_stats.json": {"count": n + 9, "successes": n} for name, n in c.items()},
}


@pytest.mark.parametrize("tool", SIDECARS)
def test_sidecar_counts_give_exact_epochs_on_many_ranks(bucket, proxy, bare, counts, tool):
    for name, content in SIDECARS[tool](counts).items():
        bucket.put(name, b"\xef\xbb\xbf" + json.dumps(content).encode())
    loaders = [padded(sl.open(bare).shuffle(0), rank=rank, world_size=3) for rank in range(3)]
    assert [len(loader) for loader in loaders] == [32] * 3
    assert proxy.sent < 50_000
    assert sorted(key for loader in loaders for key in keys(loader)) == ALL


@pytest.mark.parametrize("error", [-1, 1])
def test_a_stale_count_is_an_error(bucket, bare, counts, error):
    bucket.put("sizes.json", json.dumps({**counts, "shard-000004.tar": counts["shard-000004.tar"] + error}).encode())
    with pytest.raises(sl.ShardError, match=r"shard-000004\.tar.*sidecar"):
        list(padded(sl.open(bare)))


def test_a_state_from_before_the_counts_were_known_is_refused(bucket, bare, counts):
    with padded(sl.open(bare).shuffle(0)) as loader:
        next(iter(loader))
        state = loader.state_dict()
    bucket.put("sizes.json", json.dumps(counts).encode())
    with pytest.raises(sl.StateError, match="counts"):
        padded(sl.open(bare).shuffle(0)).load_state_dict(state)


def test_one_rank_streams_without_counts(bucket, proxy, bare, tokens):
    bucket.put("info.json", b'["something else"]')
    loader = padded(sl.open(bare, cache=False))
    assert proxy.sent < 50_000
    with pytest.raises(TypeError, match="shardline index"):
        len(loader)
    without_positions = [{**batch, "__index__": 0} for batch in padded(sl.open(tokens))]
    assert_same([{**batch, "__index__": 0} for batch in loader], without_positions)
    assert proxy.sent < 1.01 * size_of(tokens)
    assert samples(sl.open(bare)) == samples(sl.open(tokens))


def test_a_stream_is_shuffled_anew_each_epoch_and_resumes(bare):
    loader = padded(sl.open(bare).shuffle(0))
    first, second = keys(loader), []
    for batch in loader:
        second += batch["__key__"]
        state = loader.state_dict() if len(second) == 1600 else locals().get("state")
    assert sorted(first) == sorted(second) == ALL
    assert first != second
    resumed = padded(sl.open(bare).shuffle(0))
    resumed.load_state_dict(state)
    assert keys(resumed) == second[1600:]


def test_several_ranks_are_refused_a_finite_epoch_at_once(proxy, bare):
    with pytest.raises(sl.UsageError, match=r"shardline index.*repeat\(\)"):
        padded(sl.open(bare), rank=1, world_size=2)
    assert proxy.sent < 50_000


@pytest.mark.parametrize("world", [2, 11])
def test_repeat_shares_the_shards_out(bare, world):
    dataset, passes = sl.open(bare).repeat(), []
    for rank in range(world):
        seen = []
        for batch in padded(dataset, 64, rank=rank, world_size=world):
            assert len(batch["__key__"]) == 64
            seen += batch["__key__"]
            if seen.count(seen[0]) > 1:
                break
        passes += set(seen)
    assert sorted(passes) == ALL


def test_take_cuts_a_stream_into_equal_epochs_that_carry_on(bare):
    dataset = sl.open(bare).shuffle(0).repeat().take(640)
    loaders = [padded(dataset, rank=rank, world_size=2) for rank in range(2)]
    assert [len(loader) for loader in loaders] == [10, 10]
    seen = [key for _ in range(3) for loader in loaders for key in keys(loader)]
    assert len(set(seen)) == len(seen) == 3 * 640


def test_take_reads_only_the_shards_that_it_needs(proxy, bare, tokens):
    assert [sample["__key__"] for sample in sl.open(bare).take(5)] == ALL[:5]
    assert proxy.sent < size_of(tokens) / 6


def test_verbs_that_need_every_count_scan_the_shards(bare, tokens):
    remote, local = sl.open(bare), sl.open(tokens)
    assert remote[2999]["npy"] == local[2999]["npy"]
    assert len(remote.where(lambda c: c["cls"] == 1)) == len(local.where(lambda c: c["cls"] == 1))
    assert_same(*(ds.bucket("npy.length", size=64).decode().pad().prefetch(to="numpy") for ds in (remote, local)))


def test_an_index_elsewhere_serves_a_read_only_bucket(bucket, proxy, bare, tokens, tmp_path):
    before = bucket.names()
    assert "3,000 samples in 8 shards" in command("index", bare, "--out", tmp_path / "index").stdout
    assert bucket.names() == before
    for source in (bare, f"{bare}/shard-{{000000..000007}}.tar"):
        assert_same(padded(sl.open(source, index=tmp_path / "index").shuffle(0)), padded(sl.open(tokens).shuffle(0)))


def test_indexing_a_bucket_twice_reads_it_once(bucket, proxy, bare, tokens):
    sl.index_shards(bare)
    proxy.reset()
    sl.index_shards(bare)
    assert proxy.sent < size_of(tokens) / 10
    assert len(sl.open(bare)) == 3000
    assert ".shardline/lock" not in bucket.names()


def test_compressed_shards(bucket, tokens):
    for path in tokens.glob("*.tar"):
        bucket.put(path.name + ".gz", gzip.compress(path.read_bytes(), 1))
    assert samples(sl.open(bucket.url)) == samples(sl.open(tokens))
    sl.index_shards(bucket.url)
    assert_same(padded(sl.open(bucket.url, cache=False).shuffle(0)), padded(sl.open(tokens).shuffle(0)))


def test_real_shards_read_as_from_disk(bucket):
    folder = shared("wds")
    bucket.upload(folder, "*.t*")
    assert samples(sl.open(bucket.url)) == samples(sl.open(folder))


def test_a_pipe_streams_and_can_be_indexed(tokens, tmp_path):
    source = f"pipe:cat {tokens}/shard-{{000000..000007}}.tar"
    assert samples(sl.open(source)) == samples(sl.open(tokens))
    sl.index_shards(source, tmp_path / "index")
    ranks = [padded(sl.open(source, index=tmp_path / "index").shuffle(0), rank=r, world_size=2) for r in range(2)]
    assert sorted(keys(ranks[0]) + keys(ranks[1])) == ALL


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cat {}; exit 7", "status 7"),
        ("head -c 5120 {}; false", "status 1"),
        ("false | cat {}", "status 1"),
        ("head -c 5120 {} || true", "is cut"),
        ("head -c 5120 {}; sleep 1000", "silent for 1 s"),
    ],
)
def test_a_failing_pipe_is_an_error(tokens, line, words):
    with pytest.raises(sl.ShardlineError, match=f"pipe:shard-000000.tar.*{words}"):
        list(sl.open("pipe:" + line.format(tokens / "shard-000000.tar"), storage_options={"retry_for": 1}))


def test_a_pipe_is_never_answered_from_an_earlier_run(tokens, tmp_path):
    for number in range(2):
        (tmp_path / "now.tar").write_bytes((tokens / f"shard-00000{number}.tar").read_bytes())
        assert samples(sl.open(f"pipe:cat {tmp_path}/now.tar")) == samples(sl.open(tmp_path / "now.tar"))
