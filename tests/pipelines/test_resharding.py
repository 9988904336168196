import tracemalloc

import numpy as np
import pytest

import shardline as sl
from shardline.pipelines import resharding
from tests.support import shared, write_tar, write_tokens


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_tokens(tmp_path_factory.mktemp("source"), 1000, "200KB", metadata={"classes": list("abcdefg")})


def samples(source):
    return [{n: v for n, v in sample.items() if n not in ("__url__", "__local_path__")} for sample in sl.open(source)]


def numbers(source):
    return sl.open(source).columns["__key__"].astype(int)


def files(folder):
    return [path.read_bytes() for path in sorted(folder.glob("*.tar"))]


def test_resharding_gives_what_a_writer_of_that_size_gives(source, tmp_path):
    for size in ("50KB", "10MB"):
        packed = sl.pack_shards(source, tmp_path / size, shard_size=size)
        assert files(tmp_path / size) == files(write_tokens(tmp_path / f"direct{size}", 1000, size))
        copy = sl.open(tmp_path / size)
        assert packed.samples == 1000 and copy.metadata == sl.open(source).metadata and not packed.notes
        assert list(copy.columns) == list(sl.open(source).columns)
        assert copy.columns["speaker"].tolist() == [n % 5 for n in range(1000)]


def test_a_shuffle_is_global_seeded_and_keeps_samples_whole(source, tmp_path, monkeypatch):
    calls = []
    sl.pack_shards(source, tmp_path / "a", shuffle=True, shard_size="200KB", progress=lambda *c: calls.append(c))
    order, everything = numbers(tmp_path / "a"), samples(source)
    assert sorted(order) == list(range(1000)) and samples(tmp_path / "a") == [everything[n] for n in order]
    assert (sl.open(tmp_path / "a").columns["speaker"] == order % 5).all()
    assert abs(np.corrcoef(order, np.arange(1000))[0, 1]) < 0.1 and len(set(order[:60] // 100)) == 10
    assert max(map(len, files(tmp_path / "a"))) <= 200_000 and not list(tmp_path.rglob("shuffle-*"))
    assert calls == sorted(calls) and calls[-1][0] == calls[-1][1]
    monkeypatch.setattr(resharding, "_HELD_FOR_PILES", 10_000)
    monkeypatch.setattr(resharding, "MANY_SAMPLES", 1)
    sl.pack_shards(source, tmp_path / "b", shuffle=True, shard_size="900KB", workers=2, scratch=tmp_path / "scratch")
    sl.pack_shards(source, tmp_path / "c", shuffle=True, seed=1, workers=1)
    assert (numbers(tmp_path / "b") == order).all() and (numbers(tmp_path / "c") != order).any()


@pytest.mark.parametrize("shuffle", [False, True])
def test_memory_stays_far_below_the_data_and_the_shard_size(source, tmp_path, shuffle):
    with sl.Writer(tmp_path / "in") as out:
        for number in range(400):
            out.write(str(number), {"bin": bytes(500_000)})
    sl.pack_shards(source, tmp_path / "warm", shuffle=shuffle)
    tracemalloc.start()
    try:
        assert sl.pack_shards(tmp_path / "in", tmp_path / "out", shuffle=shuffle, workers=1).bytes > 200e6
        assert tracemalloc.get_traced_memory()[1] < 80e6
    finally:
        tracemalloc.stop()


def test_shares_are_exact_and_disjoint_after_a_filter(source, tmp_path):
    packed = sl.pack_shards(source, tmp_path, where=lambda c: c["speaker"] != 1, split={"train": 0.9, "val": 0.1})
    train, val = numbers(tmp_path / "train"), numbers(tmp_path / "val")
    assert (len(train), packed.splits["val"].samples, packed.samples) == (720, 80, 800) and np.ptp(val) > 800
    assert sorted([*train, *val]) == [n for n in range(1000) if n % 5 != 1]
    assert sl.open(tmp_path / "val").metadata["classes"] == list("abcdefg")


def test_groups_stay_together_and_values_name_safe_folders(source, tmp_path):
    sl.pack_shards(source, tmp_path, split={"a": 3, "b": 2}, together="speaker", shuffle=True)
    a, b = (set(sl.open(tmp_path / name).columns["speaker"]) for name in "ab")
    assert (len(a), len(b), len(a | b)) == (3, 2, 5)
    with sl.Writer(tmp_path / "odd") as out:
        for number, value in enumerate(["..", "/x", "ok", "ok"]):
            out.write(str(number), {"txt": ""}, side=value)
    sl.pack_shards(tmp_path / "odd", tmp_path / "by", split="side")
    assert {p.name: len(sl.open(p)) for p in (tmp_path / "by").iterdir()} == {"%2E.": 1, "%2Fx": 1, "ok": 2}


def test_repeated_and_unsafe_keys_get_names_of_their_own(tmp_path):
    write_tar(tmp_path / "a.tar", [("k.txt", b"1"), ("/abs.txt", b"2"), ("k.txt", b"3"), ("5%.txt", b"4")])
    write_tar(tmp_path / "b.tgz", [("k.txt", b"5"), ("../up.txt", b"6")], mode="w:gz")
    packed = sl.pack_shards(tmp_path, tmp_path / "one")
    keys = ["k", "%2Fabs", "k%~2", "5%", "k%~3", "%2E./up"]
    assert samples(tmp_path / "one") == [{"__key__": key, "txt": b"%d" % n} for n, key in enumerate(keys, 1)]
    assert "Renamed 2" in packed.notes[0] and "encoded 2" in packed.notes[1]
    assert sl.pack_shards([tmp_path / "one", tmp_path], tmp_path / "two").samples == 12


def test_merged_datasets_keep_columns_that_only_some_have(tmp_path):
    for name, columns in {"a": {"big": 2**62 + 1, "fine": True}, "b": {"lang": "en"}}.items():
        with sl.Writer(tmp_path / name, metadata={name: 1}) as out:
            out.write(name, {name: b"x"}, **columns)
    sl.pack_shards([tmp_path / "a", tmp_path / "b"], tmp_path / "both", shuffle=True)
    both = sl.open(tmp_path / "both")
    first = both.where(lambda c: c["__key__"] == "a").columns
    assert (first["big"].tolist(), first["fine"].tolist(), first["lang"].tolist()) == ([2**62 + 1], [True], [None])
    assert both.metadata == {"a": 1, "b": 1} and set(both.columns["lang"].tolist()) == {"en", None}


def test_all_real_shards_merge_and_shuffle_with_no_loss(tmp_path):
    packed = sl.pack_shards(shared("wds"), tmp_path, shuffle=True, shard_size="3MB")
    before, after = samples(shared("wds")), samples(tmp_path)
    assert len({sample["__key__"] for sample in before}) < len({sample["__key__"] for sample in after}) == len(before)
    for sample in after:
        sample["__key__"] = sample["__key__"].partition("%~")[0]
    assert sorted(sorted(s.items()) for s in after) == sorted(sorted(s.items()) for s in before) and packed.notes


def test_a_dataset_can_replace_itself_unless_a_split_still_needs_it(tmp_path):
    data = write_tokens(tmp_path / "train", 200)
    sl.pack_shards(data, data, where=lambda c: c["speaker"] > 0, shard_size="20KB", overwrite=True)
    assert numbers(data).tolist() == [n for n in range(200) if n % 5]
    with pytest.raises(sl.UsageError, match="would replace"):
        sl.pack_shards(data, tmp_path, split={"train": 1, "val": 1}, overwrite=True)
    with pytest.raises(sl.WriteError, match="already"):
        sl.pack_shards(write_tokens(tmp_path / "other", 9), tmp_path, split={"val": 1, "train": 1})
    assert len(sl.open(data)) == 160 and not list(tmp_path.glob("val/*.tar"))


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"where": lambda c: c["cls"] > 9}, "no samples"),
        ({"split": {"a": 1, "b": 1e-9}}, "'b' would be empty"),
        ({"split": {"../a": 1}}, "plain names"),
        ({"split": {"a": 1, "b": -1}}, "above 0"),
        ({"split": "nothing"}, "no column"),
        ({"together": "speaker"}, "shares"),
        ({"shuffle": True, "ray": True}, "shared folder"),
    ],
)
def test_what_cannot_work_is_refused_before_any_write(source, tmp_path, options, cause):
    with pytest.raises(sl.ShardlineError, match=cause):
        sl.pack_shards(source, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_corrupt_member_stops_the_copy(tmp_path):
    data = write_tokens(tmp_path / "in", 100, "1MB")
    with open(data / "shard-000000.tar", "r+b") as file:
        file.seek(sl.open(data).columns["npy.offset"][50] + 129)
        file.write(b"\xff")
    with pytest.raises(sl.ShardError, match="000050"):
        sl.pack_shards(data, tmp_path / "out", shuffle=True)
    assert not list(tmp_path.glob("out/*.*r")) and not list(tmp_path.rglob("shuffle-*"))
