import numpy as np
import pytest

import shardline as sl
from shardline.shards.hauling import Hauler
from tests.cloud.data import CROPS, assert_same, keys, like, padded, samples, size_of
from tests.support import python, write_tar

PLANS = {
    "plain": lambda ds: ds.batch(32).decode().pad(),
    "shuffled": lambda ds: ds.shuffle(3).batch(32).decode().pad(),
    "raw": lambda ds: ds.shuffle(3).batch(50),
    "filtered": lambda ds: ds.where(lambda c: c["speaker"] == 2).shuffle(1).batch(16).decode({"npy": None}).pad(),
    "bucketed": lambda ds: ds.shuffle(3).bucket("npy.length", budget=2000).decode().pad(),
    "packed": lambda ds: ds.shuffle(3).pack("npy", 256, 8),
    "balanced": lambda ds: ds.shuffle(3).balanced("cls", 4, 8).decode().pad(),
    "mixed": lambda ds: sl.mix([ds.take(200), ds], [1, 2], size=900).batch(32).decode().pad(),
    "mapped": lambda ds: ds.shuffle(3).batch(64).decode().map(lambda s: {"sum": int(s["npy"].sum())}),
}


@pytest.mark.parametrize("plan", PLANS)
def test_every_plan_gives_the_tensors_that_it_gives_from_disk(bucket, tokens, plan):
    url = bucket.upload(tokens)
    for rank, world_size, workers in ((0, 1, 2), (1, 3, 0)):
        remote, local = (
            PLANS[plan](sl.open(source)).prefetch(to="numpy", workers=workers, rank=rank, world_size=world_size)
            for source in (url, tokens)
        )
        like(remote, local)
        for _ in range(2):
            assert_same(remote, local)


def test_a_dataset_within_one_window_is_shuffled_as_on_disk(bucket, tokens):
    assert_same(padded(sl.open(bucket.upload(tokens)).shuffle(5)), padded(sl.open(tokens).shuffle(5)))


def test_crops_equal_those_from_disk_and_only_crops_fetch_seek_tables(bucket, proxy, photos):
    url = bucket.upload(photos)
    remote, local = (
        sl.open(s, cache=False).shuffle(0).batch(32).decode(CROPS).prefetch(to="numpy") for s in (url, photos)
    )
    assert_same(remote, local)
    assert any(".seek" in request.path for request in proxy.requests)
    proxy.reset()
    assert len(keys(sl.open(url, cache=False).batch(32).decode({"jpg": bytes}).prefetch(to="numpy"))) == 400
    assert not any(".seek" in request.path for request in proxy.requests)


@pytest.mark.parametrize(
    ("form", "shards"),
    [
        ("{}/", range(8)),
        ("{}/shardline.json", range(8)),
        ("{}/shard-00000", range(8)),
        ("{}/shard-000003.tar", [3]),
        ("{}/shard-{{000002..000004}}.tar", [2, 3, 4]),
        ("{}/*.tar", range(8)),
        ("{}/**/shard-00000[15].tar", [1, 5]),
        ("{0}/shard-000007.tar::{0}/shard-00000?.tar", [7, *range(8)]),
    ],
)
def test_source_forms(bucket, tokens, form, shards):
    dataset = sl.open(form.format(bucket.upload(tokens)))
    expected = sl.open([tokens / f"shard-{number:06d}.tar" for number in shards])
    assert dataset.columns["__key__"].tolist() == expected.columns["__key__"].tolist()


def test_raw_samples_positions_and_columns(bucket, tokens):
    remote, local = sl.open(bucket.upload(tokens)), sl.open(tokens)
    assert samples(remote) == samples(local)
    assert remote[-5]["npy"] == local[-5]["npy"]
    assert remote[0]["__url__"] == f"{bucket.url}/shard-000000.tar"
    assert list(remote.columns) == list(local.columns)


def test_local_and_remote_shards_join(bucket, tokens):
    joined = sl.concat([sl.open(tokens), sl.open(bucket.upload(tokens))])
    assert_same(padded(joined), padded(sl.concat([sl.open(tokens)] * 2)))


def test_empty_members_and_empty_shards(bucket, tmp_path):
    (folder := tmp_path / "odd").mkdir()
    write_tar(folder / "0.tar", [("a.txt", b""), ("b.txt", b"")])
    write_tar(folder / "1.tar", [])
    write_tar(folder / "2.tar", [("c.txt", b"c"), ("d.bin", b"")])
    sl.index_shards(folder)
    assert samples(sl.open(bucket.upload(folder))) == samples(sl.open(folder))


def test_a_member_larger_than_one_request(bucket, proxy, tmp_path):
    array = np.arange(5_000_000, dtype=np.int32)
    with sl.Writer(tmp_path / "big") as out:
        out.write("a", {"npy": array})
    (batch,) = padded(sl.open(bucket.upload(tmp_path / "big")))
    np.testing.assert_array_equal(batch["npy"][0], array)
    assert sum(request.path.endswith(".tar") and request.method == "GET" for request in proxy.requests) == 3


@pytest.mark.parametrize("data", ["tokens", "photos"])
def test_eight_ranks_download_the_dataset_once(bucket, proxy, request, data):
    folder = request.getfixturevalue(data)
    url, seen = bucket.upload(folder), []
    for rank in range(8):
        seen += keys(sl.open(url, cache=False).shuffle(0).batch(8).prefetch(to="numpy", rank=rank, world_size=8))
    assert sorted(seen) == sl.open(folder).columns["__key__"].tolist()
    assert proxy.sent < 1.1 * size_of(folder)


def test_what_is_not_wanted_is_not_downloaded(bucket, proxy, photos):
    dataset, whole = sl.open(bucket.upload(photos), cache=False), size_of(photos)

    def share(batches):
        proxy.reset()
        assert keys(batches)
        return proxy.sent / whole

    assert share(dataset.batch(16).decode({"txt": str, "cls": int}).prefetch(to="numpy")) < 0.1
    assert share(dataset.where(lambda c: c["cls"] == 3).batch(16).prefetch(to="numpy")) < 0.13
    loader = dataset.shuffle(0).batch(16).prefetch(to="numpy")
    state = next(loader.state_dict() for step, _ in enumerate(loader) if step == 19)
    loader.load_state_dict(state)
    assert share(loader) < 0.25


def test_fetched_gaps_count_towards_the_bound_on_memory(bucket, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr("shardline.pipelines.tasks._FETCHED_AHEAD", 1 << 20)
    with sl.Writer(tmp_path / "data") as out:
        for number in range(800):
            out.write(str(number), {"bin": bytes(25_000), "cls": number})
    labels = sl.open(bucket.upload(tmp_path / "data"), cache=False).batch(8).decode({"cls": int})
    ordered, fetch = [], Hauler._start
    monkeypatch.setattr(Hauler, "_start", lambda *given: ordered.append(given[2].sum()) or fetch(*given))
    assert len(keys(labels.prefetch(to="numpy"))) == 800
    assert max(ordered) * 25_000 < 6 << 20


def test_the_first_batch_waits_only_for_its_own_photos(bucket, proxy, photos):
    loader = sl.open(bucket.upload(photos), cache=False).shuffle(0).batch(8).prefetch(to="numpy", workers=0)
    next(iter(loader))
    assert proxy.sent < 0.05 * size_of(photos)


def test_a_listing_of_several_pages(bucket, tmp_path):
    data = write_tar(tmp_path / "one.tar", [("a.txt", b"a")]).read_bytes()[:2048]
    for number in range(1010):
        bucket.put(f"{number}.tar", data)
    assert "1,010 shards" in repr(sl.open(bucket.url))


def test_a_tar_that_the_manifest_lacks_is_refused(bucket, tokens):
    bucket.upload(tokens)
    bucket.put("extra.tar", bytes(1024))
    with pytest.raises(sl.ShardError, match=r"extra\.tar.*does not list"):
        sl.open(bucket.url)


def test_dataloader_workers_read_if_spawned_and_fail_at_once_if_forked(bucket, tokens, tmp_path):
    (script := tmp_path / "job.py").write_text(f"""
import torch.utils.data, shardline as sl
if __name__ == "__main__":
    loader = sl.open({bucket.upload(tokens)!r}, cache=False).batch(500).decode().pad().prefetch()
    for start in ("spawn", "fork"):
        try:
            wrapped = torch.utils.data.DataLoader(loader, batch_size=None, num_workers=1, multiprocessing_context=start)
            print(sum(len(batch["cls"]) for batch in wrapped))
        except Exception as error:
            print("forked process" in str(error))
""")
    assert python(script, timeout=120).stdout.split() == ["3000", "True"]
