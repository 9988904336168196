import io
import shutil
import tarfile
import threading

import numpy as np
import pytest

import shardline as sl
from shardline.writers import segmentation
from tests.sequence_files import VIDEOS, batches_of, shard_bytes, write_videos
from tests.support import command, shared

FOLDS = {"train_split1": "one.txt\n", "test_split1": "two.txt\n", "train_split2": "two.txt\n"}


def test_each_fold_is_a_column(tmp_path):
    sl.pack_segmentation(write_videos(tmp_path / "in", **FOLDS), tmp_path / "out")
    data = sl.open(tmp_path / "out")
    found = [data.columns[name].tolist() for name in ("__key__", "length", "split1", "split2")]
    assert found == [["one", "two"], [5, 3], ["train", "test"], ["", "train"]]
    assert [sample["__key__"] for sample in data.where(lambda c: c["split1"] == "test")] == ["two"]
    assert data.metadata["classes"] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "bundle",
    ["two.txt\nv1.5.txt", "#bundle\n./data/groundTruth/two.txt\n./data/groundTruth/v1.5.txt\n", "a\\two\nv1.5"],
)
def test_a_bundle_of_either_dialect_gives_its_videos_in_its_order(tmp_path, bundle):
    root = write_videos(tmp_path / "in", {**VIDEOS, "v1.5": VIDEOS["one"]}, mine=bundle)
    sl.pack_segmentation(root, tmp_path / "out", split="mine.bundle")
    assert sl.open(tmp_path / "out").columns["__key__"].tolist() == ["two", "v1%2E5"]


@pytest.mark.parametrize("folds", [FOLDS, {}])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text.replace(" ", "  ").replace("\n", " \t\n "),
        lambda text: "\n" + text.replace("\n", "\n\n"),
    ],
)
def test_files_as_people_save_them_give_the_same_shards(tmp_path, change, folds):
    sl.pack_segmentation(write_videos(tmp_path / "clean", **folds), tmp_path / "expected")
    root = write_videos(tmp_path / "in", **folds)
    for path in [*root.rglob("*.txt"), *root.rglob("*.bundle")]:
        path.write_bytes(change(path.read_text()).encode())
    strays = ["features/Thumbs.db", "features/mean.npy", "groundTruth/README.txt", "groundTruth/one.txt~"]
    for name in [*strays, "groundTruth/._one.txt", "features/.DS_Store", "splits/._train.split1.bundle", "notes.txt"]:
        (root / name).write_bytes(b"\xff stray")
    assert sl.pack_segmentation(root, tmp_path / "out").left_out == strays
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "expected")


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("groundTruth/two.txt", b"c\nb\nB\n", r"two.txt, line 3: the label 'B' is not in mapping.txt"),
        ("groundTruth/two.txt", b"c\n\xe9\n", r"two.txt, line 2: this is not UTF-8"),
        ("groundTruth/two.txt", b"c\n\nb\n", r"two.txt, line 2: the frame has no label"),
        ("groundTruth/two.txt", b"", r"two.txt, line 1: the frame has no label"),
        ("groundTruth/two.txt", None, r"test.split1.bundle, line 1: .* no file groundTruth/two.txt"),
        ("features/two.npy", None, r"test.split1.bundle, line 1: .* no file features/two.npy"),
        ("features/two.npy", npy(np.ones((2, 3)))[:-1], r"two.npy' is not a whole .npy file"),
        ("features/two.npy", npy(np.array([[{}]])), r"two.npy' is not a whole .npy file"),
        ("features/two.npy", b"", r"two.npy' is not a whole .npy file"),
        ("features/two.npy", npy(np.ones(3)), r"two.npy' holds float64 of shape \(3,\)"),
        ("features/two.npy", npy(np.ones((3, 2))), r"two.npy' has the shape \(3, 2\), and 'one' has \(2, 5\)"),
        ("mapping.txt", b"id label\n0 a\n", r"mapping.txt, line 1: .* not an id and a label"),
        ("mapping.txt", b"0 a\n1 b\n2 a\n", r"mapping.txt, line 3: .* repeats"),
        ("mapping.txt", b"1 a\n2 b\n3 c\n", r"mapping.txt, line 3: the id is 3"),
        ("mapping.txt", None, r"mapping.txt' is missing"),
        ("splits/test.split1.bundle", b"two.txt\none.txt\n", r"train.split1.bundle, line 1: .* test list too"),
        ("splits/test.split1.bundle", b"two.txt\ntwo.txt\n", r"test.split1.bundle, line 2: .* line 1 too"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, name, content, message):
    root = write_videos(tmp_path / "in", **FOLDS)
    (root / name).unlink() if content is None else (root / name).write_bytes(content)
    with pytest.raises(sl.SourceError, match=message):
        sl.pack_segmentation(root, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_split_that_is_no_bundle_says_what_to_give(tmp_path):
    with pytest.raises(sl.SourceError, match=r"^there is no bundle '1'.* --split train.split1.bundle"):
        sl.pack_segmentation(write_videos(tmp_path / "in", **FOLDS), tmp_path / "out", split="1")


@pytest.mark.parametrize(("one", "other"), [("\xe9", "e\u0301"), ("e\u0301", "\xe9")], ids=["composed", "apart"])
def test_an_accent_matches_however_it_is_written(tmp_path, one, other):
    root = write_videos(tmp_path / "in", {f"caf{one}": ([[1, 2]], [one, "a"])}, test_split1=f"caf{other}.txt")
    (root / "mapping.txt").write_text(f"0 a\n1 {other}\n")
    assert sl.pack_segmentation(root, tmp_path / "out").metadata["classes"] == ["a", "\xe9"]
    [batch] = batches_of(sl.open(tmp_path / "out").batch(1), sl.collators.Segmentation())
    assert (batch["__key__"], batch["targets"].tolist()) == (["caf\xe9"], [[1, 0]])


def test_many_cores_do_not_each_take_a_large_video(tmp_path, monkeypatch):
    monkeypatch.setattr(segmentation, "usable_cores", lambda: 64)
    monkeypatch.setattr(segmentation, "_MEMORY", 8 << 20)
    videos, threads = {f"v{n}": (np.ones((50_000, 5), np.float32), "aabbc") for n in range(12)}, set()
    root, progress = write_videos(tmp_path / "in", videos), lambda *_: threads.add(threading.current_thread().name)
    assert sl.pack_segmentation(root, tmp_path / "out", shard_size="1MB", progress=progress).shards == 12
    assert 1 <= len(threads - {"MainThread"}) <= 2


def test_labels_with_no_features_are_an_error_even_with_no_bundles(tmp_path):
    (write_videos(tmp_path / "in") / "features" / "two.npy").unlink()
    with pytest.raises(sl.SourceError, match=r"two.txt, line 1: .* no file features/two.npy"):
        sl.pack_segmentation(tmp_path / "in", tmp_path / "out")


def test_features_with_time_first_are_refused(tmp_path):
    with pytest.raises(sl.SourceError, match="with time first"):
        sl.pack_segmentation(write_videos(tmp_path / "in", {"v": (np.ones((3, 8)), "abc")}), tmp_path / "out")


def test_the_command_tells_of_lengths_that_differ(tmp_path):
    root = write_videos(tmp_path / "in", {**VIDEOS, "x": (np.ones((2, 9)), "abc"), "y": (np.ones((2, 3)), "abca")})
    done = command("pack", "segmentation", root, tmp_path / "out")
    assert "4 samples" in done.stdout and "2 of 4 videos" in done.stderr and "'x' has 9 feature columns" in done.stderr
    columns = sl.open(tmp_path / "out").columns
    assert (columns["length"].tolist(), columns["surplus"].tolist()) == ([5, 3, 3, 3], [0, 0, 6, -1])


def real(name, folder):
    """Copy a real dataset's labels, and give each video two features: the frame's number and zero."""
    root = shutil.copytree(shared("segmentation", name), folder / name, copy_function=shutil.copyfile)
    for path in [root, *root.iterdir()]:
        path.chmod(0o755)
    for archive in root.glob("*.tar.gz"):
        with tarfile.open(archive) as tar:
            tar.extractall(root, filter="data")
    (root / "features").mkdir()
    for line in shared("segmentation", "lengths.tsv").read_text().splitlines()[1:]:
        dataset, video, frames, _ = line.split("\t")
        if dataset == name:
            np.save(root / "features" / f"{video}.npy", np.float32([np.arange(int(frames)), np.zeros(int(frames))]))
    return root


@pytest.mark.parametrize(
    ("name", "split", "counts", "commonest", "video", "start"),
    [
        (
            "breakfast",
            "splits-with-paths/train.split1.bundle",
            (48, 1460, 3_085_477, 9885),
            ("fry_pancake", 364_209),
            ("P16_cam01_P16_cereals", 544),
            ["SIL"] * 9 + ["pour_cereals"] * 260 + ["pour_milk"] * 205 + ["SIL"] * 70,
        ),
        (
            "gtea",
            None,
            (11, 28, 31_225, 1058),
            ("background", 7440),
            ("S1_Cheese_C1", 943),
            ["background"] * 12 + ["take"] * 58 + ["background"] * 29,
        ),
        (
            "50salads",
            None,
            (19, 50, 577_872, 999),
            ("peel_cucumber", 61_567),
            ("rgb-01-1", 11_686),
            ["action_start"] * 604 + ["cut_tomato"] * 1595,
        ),
    ],
    ids=["breakfast", "gtea", "50salads"],
)
def test_real_labels_give_their_known_counts(tmp_path, name, split, counts, commonest, video, start):
    root = real(name, tmp_path)
    assert not sl.pack_segmentation(root, tmp_path / "out", split=split and root / split).notes
    data, labels = sl.open(tmp_path / "out"), {}
    for batch in batches_of(data.shuffle().bucket("length", size=8), sl.collators.Segmentation()):
        labels |= {key: row[row != -100] for key, row in zip(batch["__key__"], batch["targets"], strict=True)}
    classes, frames = data.metadata["classes"], np.bincount(np.concatenate(list(labels.values())))
    runs = sum(1 + np.count_nonzero(np.diff(row)) for row in labels.values())
    assert (np.count_nonzero(frames), len(labels), frames.sum(), runs) == counts and len(classes) == counts[0]
    assert (classes[frames.argmax()], frames.max()) == commonest
    assert len(labels[video[0]]) == video[1] and [classes[id] for id in labels[video[0]][: len(start)]] == start

    [batch] = batches_of(data.where(lambda c: c["__key__"] == video[0]).batch(1), sl.collators.Segmentation(2))
    assert batch["features"][0, 0].tolist() == list(range(0, video[1], 2))
    folds, sides = {"gtea": (4, [7, 21]), "50salads": (5, [10, 40])}.get(name, (0, None))
    for fold in range(1, folds + 1):
        assert np.unique(data.columns[f"split{fold}"], return_counts=True)[1].tolist() == sides


def test_real_breakfast_folds_have_their_known_sizes(tmp_path):
    root = real("breakfast", tmp_path)
    with pytest.raises(sl.SourceError, match=r"test.split1.bundle, line \d+: .* no file groundTruth/P03"):
        sl.pack_segmentation(root, tmp_path / "out")
    for path in (root / "features").iterdir():
        if not (labels := root / "groundTruth" / f"{path.stem}.txt").exists():
            labels.write_text("SIL\n" * np.load(path).shape[1])
    sl.pack_segmentation(root, tmp_path / "out")
    columns = sl.open(tmp_path / "out").columns
    sizes = [[int((columns[f"split{k}"] == side).sum()) for side in ("train", "test")] for k in range(1, 5)]
    assert sizes == [[1460, 252], [1261, 451], [1279, 433], [1136, 576]] and columns["length"].sum() == 3_591_502
