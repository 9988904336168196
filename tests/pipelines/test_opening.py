"""Local sources, and indexes of other people's shards."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import shardline as sl
from shardline.codecs.arrays import encode_npy
from tests.oracles import first, keys_of, read
from tests.support import write_tar, write_tokens


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The working folder, where data/train-<n>.tar holds the one key <n>."""
    (tmp_path / "data").mkdir()
    for name in ("train-08", "train-09", "train-10", "val-2", "val-11"):
        number = int(name.partition("-")[2])
        members = [(f"{number}.cls", b"%d" % number), (f"{number}.npy", encode_npy(np.zeros((number, 3))))]
        write_tar(tmp_path / "data" / f"{name}.tar", members)
    for name in ("train-08.parquet", "._train-08.tar"):
        (tmp_path / "data" / name).write_text("no shard")
    monkeypatch.chdir(tmp_path)
    for name, value in {"HOME": str(tmp_path), "WDS_SPLIT": "val"}.items():
        monkeypatch.setenv(name, value)
    return tmp_path


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize(
    ("source", "keys"),
    [
        *((source, "8 9 10 2 11") for source in ("data", "data/", Path("data"), "~/data", "data/*", "**/*.tar")),
        *((source, "8 9 10") for source in ("data/train-", "data/train-{08..10}.tar", "data/train-??.tar")),
        *((source, "9") for source in ("data/train-09.tar", "file://HERE/data/train-09.tar", "HERE/data/*9.tar")),
        ("data/train-{10..08..2}.tar", "10 8"),
        ("data/{val-2,train-0{8,9}}.tar", "2 8 9"),
        ("data/val-*.tar::data/train-{08..09}.tar", "2 11 8 9"),
        ("data/${SPLIT}-*.tar", "2 11"),
        (["data/val-2.tar", Path("data/train-10.tar"), "data/train-{08,09}.tar"], "2 10 8 9"),
        (("data/val-2.tar", "data/val-2.tar"), "2 2"),
    ],
)
def test_every_local_form(source, keys, indexed, here):
    if indexed:
        sl.index_shards("data")
    dataset = sl.open(source.replace("HERE", str(here)) if isinstance(source, str) else source)
    os.chdir("/")
    assert keys_of(dataset) == keys.split()


@pytest.mark.parametrize("name", ["a#1", "a[1]", "a{1,2}", "a b", "a::b", "é%20", "caf\udce9"])
def test_a_path_that_exists_is_taken_literally(name, here):
    os.rename("data", name)
    assert len(read(name)) == 5 and keys_of(sl.open(f"{name}/val-2.tar")) == ["2"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("gone", "gone' does not exist"),
        ("data/gone.tar", "gone.tar' does not exist"),
        ("data/train-{08..11}.tar", "train-11.tar' does not exist"),
        ("data/test-*.tar", "matches nothing"),
        ("data/train-{08..10.tar", "braces"),
        ("data/${UNSET_NAME}.tar", "has no value"),
        (".", "holds no tar shards"),
        ("data/train-08.parquet", "not a tar file"),
        ("", "empty"),
        *((source, "the source is") for source in ([], None, 3, [["data"]])),
    ],
)
def test_a_bad_source_is_refused_with_cause_and_remedy(source, cause, here):
    with pytest.raises(sl.ShardlineError, match=cause) as caught:
        sl.open(source)
    assert caught.value.remedy


def test_opening_writes_nothing_beside_the_shards_and_notices_a_changed_one(here):
    before = set(os.listdir("data"))
    assert len(sl.open("data", cache="cache")) == 5 and set(os.listdir("data")) == before
    cached = {path: path.stat().st_ino for path in Path("cache/data").iterdir()}
    sl.open("data", cache="cache")
    assert len(cached) == 5 and cached == {path: path.stat().st_ino for path in Path("cache/data").iterdir()}
    write_tar("data/val-2.tar", [("new.cls", b"1")])
    assert keys_of(sl.open("data/val-2.tar", cache="cache")) == ["new"]


def test_an_index_leaves_the_shards_alone_and_is_plain_parquet(here):
    before = {path: path.read_bytes() for path in Path("data").iterdir()}
    assert [entry.samples for entry in sl.index_shards("data")] == [1] * 5
    assert before == {path: path.read_bytes() for path in before}
    row = pq.read_table("data/.shardline/val-2.tar.parquet").to_pylist()[0]
    assert (row["__key__"], row["cls"], row["npy.length"], row["npy.bytes"]) == ("2", 2, 2, 128 + 48)
    assert before[Path("data/val-2.tar")][row["npy.offset"] :][: row["npy.bytes"]] == encode_npy(np.zeros((2, 3)))


def test_an_indexed_dataset_opens_without_a_scan_even_as_a_copy(here):
    sl.index_shards("data")
    shutil.copytree("data", "copy", copy_function=shutil.copyfile)
    assert read("copy", cache="cache") == read("data") and not Path("cache").exists()


def test_an_index_kept_elsewhere(here):
    sl.index_shards("data/train-*", "index")
    assert not Path("data/shardline.json").exists()
    assert keys_of(sl.open("data/train-0*", index="index")) == ["8", "9"]
    with pytest.raises(sl.ShardError, match=r"val-2\.tar.*does not list it"):
        sl.open("data", index="index")


def test_a_folder_with_tars_that_its_manifest_lacks_is_refused_until_indexed(here):
    sl.index_shards("data/train-*")
    with pytest.raises(sl.ShardError, match="manifest does not list it"):
        sl.open("data")
    sl.index_shards("data/val-*")
    assert len(sl.open("data")) == 5


def test_a_missing_shard_is_refused_until_indexed(here):
    sl.index_shards("data")
    os.unlink("data/val-2.tar")
    with pytest.raises(sl.ShardlineError, match=r"val-2\.tar"):
        read("data")
    sl.index_shards("data")
    assert len(read("data")) == 4


def test_a_bad_shard_fails_indexing_and_leaves_no_manifest(here, no_threads_left):
    os.truncate("data/val-2.tar", 1024)
    with pytest.raises(sl.ShardError, match=r"val-2\.tar.*cut"):
        sl.index_shards("data")
    assert not Path("data/shardline.json").exists()


@pytest.mark.parametrize("force", [False, True])
def test_indexing_again_keeps_the_writers_columns_and_metadata(force, tmp_path):
    sl.index_shards(write_tokens(tmp_path, 50, metadata={"a": 1}), force=force)
    assert sl.open(tmp_path).metadata == {"a": 1} and sl.open(tmp_path).columns["speaker"][:3].tolist() == [0, 1, 2]


@pytest.mark.parametrize("fields", [None, ["npy"], ["cls"]])
@pytest.mark.parametrize("opened_before", [False, True])
def test_an_indexed_shard_that_is_cut_is_refused(fields, opened_before, tmp_path):
    dataset = sl.open(write_tokens(tmp_path, 20))
    os.truncate(tmp_path / "shard-000000.tar", 5 * 1024)
    with pytest.raises(sl.ShardError, match=r"shard-000000\.tar.*cut"):
        first((dataset if opened_before else sl.open(tmp_path)).batch(20).decode(fields).pad())


@pytest.mark.parametrize("member", ["npy", "cls"])
@pytest.mark.parametrize("by_sample", [False, True])
def test_a_changed_byte_is_named_and_never_skipped(member, by_sample, tmp_path):
    offset = sl.open(write_tokens(tmp_path, 100, "1MB")).columns[f"{member}.offset"][50]
    with open(tmp_path / "shard-000000.tar", "r+b") as file:
        file.seek(offset + (member == "npy") * 130)
        file.write(b"9")
    batches = sl.open(tmp_path).batch(100).decode()
    with pytest.raises(sl.ShardError, match="checksum") as caught:
        first((batches.map(dict) if by_sample else batches).pad(), on_error="skip")
    assert (caught.value.key, caught.value.member) == ("000050", member)


def test_compressed_shards_of_one_name_share_no_cache_entry(tmp_path):
    for split in ("train", "val"):
        (tmp_path / split).mkdir()
        write_tar(tmp_path / split / "0.tar", [("a.txt", split.encode())], mode="w:gz")
    assert [s["txt"] for s in sl.open(f"{tmp_path}/*/0.tar", cache=tmp_path / "cache")] == [b"train", b"val"]


@pytest.mark.parametrize("location", [None, 3, b"data", "a\0b"])
def test_a_location_that_is_no_path_is_refused(location):
    with pytest.raises(sl.UsageError, match="a location"):
        sl.Writer(location)


def test_cache_true_means_the_usual_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDLINE_CACHE", str(tmp_path / "cache"))
    sl.open(write_tar(tmp_path / "a.tar", [("a.txt", b"a")]), cache=True)
    assert list((tmp_path / "cache/data").iterdir())
