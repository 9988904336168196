import os
import random
from urllib.parse import unquote

import pytest

import shardline as sl
from shardline.writers import checks, folder
from shardline.writers.parts import key_for
from tests.oracles import keys_of, make_files, plain, read, webdataset_samples


@pytest.fixture
def packed(tmp_path):
    """Pack files that hold their own names, and return the result and each sample's members by its `path`."""

    def run(names, **options):
        result = sl.pack_folder(make_files(tmp_path / "in", names), tmp_path / "out", overwrite=True, **options)
        dataset = sl.open(tmp_path / "out")
        assert plain(dataset) == plain(webdataset_samples(*sorted((tmp_path / "out").glob("*.tar"))))
        samples = [{n: v.decode(errors="surrogateescape") for n, v in s.items() if n[:2] != "__"} for s in dataset]
        assert result.samples == len(set(keys_of(dataset))) == len(samples)
        return result, dict(zip(dataset.columns["path"].tolist(), samples, strict=True))

    return run


def test_class_folders_are_labelled_in_name_order_and_shuffled(packed):
    names = [f"{kind}/{number:02}.JPEG" for kind in ("cat", "dog/young") for number in range(20)]
    result, samples = packed(names, shard_size="16KB")
    assert samples == {name: {"jpg": name, "cls": str(int("dog" in name))} for name in names}
    assert result.metadata == {"classes": ["cat", "dog"]} and result.shards > 3
    assert {sample["cls"] for sample in list(samples.values())[:10]} == {"0", "1"}
    assert list(packed(names)[1]) == list(samples) != list(packed(names, seed=1)[1])
    assert list(packed(names, shuffle=False)[1]) == names


def test_an_empty_class_folder_keeps_its_number(packed, tmp_path):
    for name in ("in/b", "in/c/empty"):
        (tmp_path / name).mkdir(parents=True)
    result, samples = packed(["a/1.jpg", "c/1.jpg"])
    assert result.metadata["classes"] == ["a", "b", "c"] and samples["c/1.jpg"]["cls"] == "2"


def test_files_that_share_a_stem_are_one_sample(packed):
    result, samples = packed(["a.jpg", "a.txt", "a.JSON", "b.json.gz", "b.png", "b.jpg"])
    assert samples == {
        "a.jpg": {"jpg": "a.jpg", "txt": "a.txt", "json": "a.JSON"},
        "b.jpg": {"jpg": "b.jpg", "png": "b.png", "json.gz": "b.json.gz"},
    }
    assert result.metadata == {} and result.left_out == result.notes == []


@pytest.mark.parametrize("where", ["", "class/", "__odd__/", "v1.0/"])
def test_odd_names_lose_no_sample_and_keep_their_path(where, packed):
    stems = [
        "img.1",
        "img.2",
        "img",
        "IMG",
        "img%2E1",
        "a b ",
        "a.",
        "日本",
        "__x__",
        "a;b",
        "a\nb",
        "{0..1}",
        "x" * 240,
    ]
    names = [where + stem + ".jpg" for stem in stems] + [where + name for name in ("img.JPG", "img.jpeg")]
    samples = packed(names)[1]
    assert {path: sample["jpg"] for path, sample in samples.items()} == {name: name for name in names}


def test_names_without_an_extension_or_not_in_utf8(packed):
    samples = packed(["plain", "scan.001", "a.jpg\n", "caf\udce9.dat", "caf\udce8.dat"])[1]
    assert samples == {
        **{name: {"bin": name} for name in ("plain", "scan.001", "a.jpg\n")},
        "caf\\xe9.dat": {"dat": "caf\udce9.dat"},
        "caf\\xe8.dat": {"dat": "caf\udce8.dat"},
    }


def test_any_name_makes_a_key_that_the_writer_takes_and_that_can_be_undone():
    rng = random.Random(0)
    for _ in range(3000):
        name = "".join(rng.choices(["a", ".", "..", "/", "__", "_", "%", "%2E", " ", "\n", "\udce9"], k=5)) + "."
        checks.Keys().check(key_for(name))
        assert unquote(key_for(name), errors="surrogateescape") == name


def test_two_pictures_of_one_stem_in_a_class_folder_are_two_samples_with_their_own_sidecars(packed):
    assert packed(["c/a.jpg", "c/a.png", "c/a.jpg.json", "c/a.png.json", "c/a.txt"])[1] == {
        f"c/a.{kind}": {kind: f"c/a.{kind}", "json": f"c/a.{kind}.json", "txt": "c/a.txt", "cls": "0"}
        for kind in ("jpg", "png")
    }


def test_sidecars_of_one_sample_do_not_replace_each_other(packed):
    assert packed(["a.jpg", "a.json", "a.jpg.json"])[1] == {
        "a.jpg": {"jpg": "a.jpg", "json": "a.json", "jpg.json": "a.jpg.json"}
    }


@pytest.mark.parametrize("suffixes", [["seg.png"], ".SEG.png"])
def test_a_suffix_of_several_parts(suffixes, packed):
    assert packed(["a.1.jpg", "a.1.seg.png"], suffixes=suffixes)[1] == {
        "a.1.jpg": {"jpg": "a.1.jpg", "seg.png": "a.1.seg.png"}
    }


def test_strays_are_reported_and_litter_is_not(packed):
    pictures = ["a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.dng"]
    strays = ["README.md", "a/notes.txt", "labels.csv"]
    names = [*pictures, *strays, ".DS_Store", "a/._1.jpg", "a/Thumbs.db", "__MACOSX/a/1.jpg", ".git/x.jpg"]
    result, samples = packed(names)
    assert sorted(samples) == pictures and result.left_out == strays and "--keep-all" in result.notes[0]
    assert sorted(packed(names, keep_all=True)[1]) == sorted(pictures + strays)


def test_class_folders_of_text(packed):
    result, samples = packed(["neg/1.txt", "pos/1.txt", "pos/2.txt", "README"])
    assert len(samples) == 3 and result.metadata["classes"] == ["neg", "pos"] and result.left_out == ["README"]


def test_a_sample_beside_the_class_folders_is_pointed_out(packed):
    names = ["a/1.jpg", "b/1.jpg", "cover.jpg"]
    result, samples = packed(names)
    assert samples == {name: {"jpg": name} for name in names} and "'cover.jpg'" in result.notes[0]
    with pytest.raises(sl.UsageError, match=r"cover\.jpg"):
        packed(names, classes=True)


@pytest.mark.parametrize("label", ["part/a.cls", "part/a.jpg.cls"])
def test_a_label_file_wins_over_its_folder(label, packed):
    assert packed(["part/a.jpg", label])[1] == {"part/a.jpg": {"jpg": "part/a.jpg", "cls": label}}


def test_links_are_followed_but_not_in_circles(packed, tmp_path):
    make_files(tmp_path, ["in/a/1.jpg", "elsewhere/2.jpg"])
    os.symlink(tmp_path / "elsewhere", tmp_path / "in/b")
    os.symlink("..", tmp_path / "in/a/up")
    assert sorted(packed([])[1]) == ["a/1.jpg", "b/2.jpg"]


@pytest.mark.parametrize("target", ["gone.jpg", "b.jpg"])
def test_a_link_to_nothing_is_refused(target, tmp_path):
    os.symlink(target, make_files(tmp_path / "in", ["a.jpg"]) / "b.jpg")
    with pytest.raises(sl.SourceError, match=r"b\.jpg.* link to nothing"):
        sl.pack_folder(tmp_path / "in", tmp_path / "out")


def test_datasets_inside_the_source_are_not_packed_again(tmp_path):
    make_files(tmp_path, ["a/1.jpg"])
    for out in ("one", "one", "two"):
        assert sl.pack_folder(tmp_path, tmp_path / out, overwrite=True).metadata == {"classes": ["a"]}


def test_the_bytes_do_not_depend_on_workers_and_progress_reaches_the_total(tmp_path, monkeypatch, no_threads_left):
    source, results = make_files(tmp_path / "in", [f"{n % 3}/{n}.txt" for n in range(60)]), set()
    for number, (workers, many) in enumerate([(1, 1000), (3, 1000), (2, 10)]):
        monkeypatch.setattr(folder, "MANY_SAMPLES", many)
        out, calls = tmp_path / str(number), []
        sl.pack_folder(source, out, shard_size="16KB", workers=workers, progress=lambda *c, to=calls: to.append(c))
        results.add(tuple(path.read_bytes() for path in (out / "shardline.json", *sorted(out.glob("*.tar")))))
        assert len(calls) > 3 and calls == sorted(calls) and calls[-1] == (60 * 2048, 60 * 2048)
    assert len(results) == 1 and len(read(out)) == 60


def test_ctrl_c_leaves_no_thread_and_nothing_that_opens(tmp_path, no_threads_left):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sl.pack_folder(make_files(tmp_path, list("abcdefgh")), tmp_path / "out", shard_size=4000, progress=interrupt)
    with pytest.raises(sl.ShardlineError):
        sl.open(tmp_path / "out")


def test_a_file_that_vanishes_is_named_and_nothing_opens(tmp_path, no_threads_left):
    source = make_files(tmp_path / "in", [f"{n:02}.txt" for n in range(30)])
    with pytest.raises(sl.WriteError, match=r"29\.txt") as caught:
        sl.pack_folder(source, tmp_path / "out", shard_size=4000, progress=lambda *_: (source / "29.txt").unlink(True))
    assert (caught.value.key, caught.value.member) == ("29", "txt")
    with pytest.raises(sl.SourceError):
        sl.open(tmp_path / "out")


@pytest.mark.parametrize(
    ("source", "out", "cause"),
    [("gone", "out", "not a folder"), ("a.txt", "out", "not a folder"), ("e", "out", "no files"), (".", ".", "one")],
)
def test_bad_places(source, out, cause, tmp_path):
    make_files(tmp_path, ["a.txt", "e/.hidden"])
    with pytest.raises(sl.ShardlineError, match=cause):
        sl.pack_folder(tmp_path / source, tmp_path / out)
    assert not (tmp_path / "out").exists()
