import collections
import gzip
import json
import os

import numpy as np
import pytest
import webdataset

import shardline as sl
from tests.support import command, shared
from tests.vision_support import market, picture, put, split, whole

TINY = picture(size=(2, 4))
MSMT = ["0000/0000_045_12_0303morning_0006_2.jpg", "0001/0001_001_03_0303noon_0006_2_ex.jpg"]
CUHK = {"1_001_1_01.png": "train", "1_001_2_06.png": "train", "2_001_1_01.png": "query", "2_001_2_06.png": "gallery"}


def lines(name):
    return gzip.decompress(shared("reid", name + ".gz").read_bytes()).decode().splitlines()


def link_all(root, names):
    for folder in {name.rpartition("/")[0] for name in names}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    for at, name in enumerate(names):
        if at % 1000:
            os.link(f"{root}/{names[at - at % 1000]}", f"{root}/{name}")
        else:
            (root / name).write_bytes(TINY)


def real_names(root, kind):
    """Lay a dataset out under its real file names."""
    if kind == "msmt17":
        for part, side in {"train": "train", "val": "train", "query": "test", "gallery": "test"}.items():
            listed = lines(f"msmt17/list_{part}.txt")
            link_all(root, [f"{side}/{line.split()[0]}" for line in listed])
            put(root, {f"list_{part}.txt": "\n".join(listed)})
    elif kind == "cuhk03":
        link_all(root, [f"images_detected/{line.split()[0]}" for line in lines("cuhk03/detected.tsv")[1:]])
        put(root, {"detected.tsv": "\n".join(lines("cuhk03/detected.tsv"))})
    else:
        for part, folder in {"train": "image_train/", "query": "image_query/", "gallery": "image_test/"}.items():
            link_all(root, [folder * (kind == "veri") + line.split()[0] for line in lines(f"{kind}/{part}.txt")])


# Images and people of each split, then the cameras, then the least, median and most training images of a person.
REAL = {
    "market1501": ({"train": (12936, 751), "query": (3368, 750), "gallery": (15913, 751)}, 6, [2, 15, 72]),
    "dukemtmc": ({"train": (16522, 702), "query": (2228, 702), "gallery": (17661, 1110)}, 8, [6, 20, 426]),
    "veri": ({"train": (37778, 576), "query": (1678, 200), "gallery": (11579, 200)}, 20, [11, 52, 289]),
    "cuhk03": ({"train": (7365, 767), "query": (1400, 700), "gallery": (5332, 700)}, 2, None),
    "msmt17": (
        {"train": (30248, 1041), "val": (2373, 1041), "query": (11659, 3060), "gallery": (82161, 3060)},
        15,
        [5, 23, 371],
    ),
}


@pytest.mark.parametrize("kind", REAL)
def test_real_names_give_the_published_counts(kind, tmp_path):
    real_names(tmp_path / "2020_c1" / "release", kind)
    packed = sl.pack_reid(tmp_path / "2020_c1", tmp_path / "out")
    dataset, (counts, cameras, spread) = sl.open(tmp_path / "out"), REAL[kind]
    c = dataset.columns
    people = {part: c["pid"][c["split"] == part] for part in counts}
    assert {part: (len(own), len(set(own))) for part, own in people.items()} == counts
    assert len(dataset) == sum(images for images, _ in counts.values())
    assert set(c["dataset"]) == {kind} and set(c["camera"]) == set(range(cameras))
    assert not set(people["train"]) & set(people["gallery"])
    assert (
        not spread or np.percentile([*collections.Counter(people["train"]).values()], [0, 50, 100]).tolist() == spread
    )
    labels = {person: at for at, (_, person) in enumerate(sl.collators.ReId.people(dataset.metadata))}
    if kind == "market1501":
        assert [labels[person] for person in (2, 7, 10, 11, 1500)] == [0, 1, 2, 3, 750]
        assert (people["gallery"] == 0).sum() == 2798 and "3,819 junk" in packed.notes[0]
        doubled = np.flatnonzero(np.strings.endswith(c["path"], ".jpg.jpg"))
        assert len(doubled) == 22 and all(dataset[at]["jpg"] == TINY for at in doubled)
    if kind == "veri":
        assert [labels[p] for p in people["train"]] == [int(line.split()[1]) for line in lines("veri/train.txt")]
    if kind == "msmt17":
        assert (people["gallery"].min(), people["gallery"].max()) == (1041, 1041 + 3059)
    if kind == "cuhk03":
        rows = zip(c["path"], c["pid"], c["camera"] + 1, c["split"], strict=True)
        assert {"\t".join(map(str, row)).split("/")[1] for row in rows} == set(lines("cuhk03/detected.tsv")[1:])


def test_the_command_packs_named_datasets_with_queries_first_and_bytes_unchanged(tmp_path):
    first, second = market(tmp_path / "a"), market(tmp_path / "b")
    put(first, {"query/Thumbs.db": "", "bounding_box_test/-1_c1s1_1_1.jpg": TINY, "gt_bbox/0001_c1s1_1_1.jpg": TINY})
    done = command("pack", "reid", f"west={first}", f"east={second}", tmp_path / "out")
    assert "56 samples" in done.stdout and "query/Thumbs.db" in done.stderr and "1 junk" in done.stderr
    c = sl.open(tmp_path / "out").columns
    assert list(dict.fromkeys(zip(c["split"], c["dataset"], strict=True))) == [
        (part, name) for part in ("train", "query", "gallery") for name in ("east", "west")
    ]
    samples = list(webdataset.WebDataset([str(p) for p in (tmp_path / "out").glob("*.tar")], shardshuffle=False))
    assert [sample["jpg"] for sample in samples] == [(first / path).read_bytes() for path in c["path"]]
    assert json.loads(samples[1]["json"]) == {"dataset": "east", "split": "train", "pid": 2, "camera": 2}


def msmt(root, listing, folder="train"):
    return put(root, {**{f"{folder}/{name}": TINY for name in MSMT}, "list_train.txt": listing})


@pytest.mark.parametrize(
    "listing",
    [
        f"{MSMT[0]} 0\n{MSMT[1]} 1",
        f"\ufeff{MSMT[1]} 1\r\n\r\n{MSMT[0]}  0 \r\n".replace("/", "\\"),
        f"Training list\npath\tperson\n{MSMT[0]}\t0\t\n\t\n./{MSMT[1]}\t1\n",
        f'"{MSMT[0]}";"0"\r\n;\r\n"{MSMT[1]}";"1"\r\n',
    ],
)
@pytest.mark.parametrize("folder", ["train", "mask_train_v2"])
def test_lists_as_people_save_them(listing, folder, tmp_path):
    sl.pack_reid(msmt(tmp_path / "in", listing, folder), tmp_path / "out")
    c = sl.open(tmp_path / "out").columns
    assert (c["pid"].tolist(), c["camera"].tolist()) == ([0, 1], [11, 2])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0000/0000_001_01_x.jpg 0", "does not exist"),
        (MSMT[1], "not one person's number"),
        (f"{MSMT[1]} one", "not one person's number"),
        (f"{MSMT[0]} 0", "on line 1 already"),
        (f"../train/{MSMT[1]} 1", "outside the dataset"),
        ("0001/0001_001 1", "names no file"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_written(line, cause, tmp_path):
    with pytest.raises(sl.SourceError, match=f"list_train.txt, line 2: .*{cause}"):
        sl.pack_reid(msmt(tmp_path / "in", f"{MSMT[0]} 0\n{line}\n"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_file_that_is_no_image_is_named(tmp_path):
    put(market(tmp_path / "in"), {"query/0001_c2s1_000009_00.jpg": b""})
    with pytest.raises(sl.SourceError, match=r"0001_c2s1_000009_00\.jpg' is in no known image format"):
        sl.pack_reid(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_cuhk03_takes_its_split_from_json_or_a_table(tmp_path):
    root = put(tmp_path / "in", {f"images_{boxes}/{name}": TINY for boxes in ("labeled", "detected") for name in CUHK})
    with pytest.raises(sl.SourceError, match="no table"):
        sl.pack_reid(root, tmp_path / "none")
    division = {part: [[f"D:\\data\\{n}", 0, 0] for n in CUHK if CUHK[n] == part] for part in CUHK.values()}
    table = "Split,Name\r\n" + "".join(f"{part.title()},{name}\r\n" for name, part in CUHK.items())
    put(root, {"splits_new_labeled.json": json.dumps([division]), "mine.csv": table})
    for boxes, options in {"labeled": {}, "detected": {"detected": True, "table": root / "mine.csv"}}.items():
        sl.pack_reid(root, tmp_path / boxes, **options)
        dataset = sl.open(tmp_path / boxes)
        assert dataset.columns["path"].tolist() == [f"images_{boxes}/{name}" for name in CUHK]
        batch = whole(split(dataset, "query", "gallery"), sl.collators.ReId(train=False))
        assert (batch["targets"].tolist(), batch["camid"].tolist()) == ([2, 2], [0, 1])


def test_sources_that_cannot_be_packed(tmp_path):
    with pytest.raises(sl.SourceError, match="holds no re-identification dataset"):
        sl.pack_reid(tmp_path, tmp_path / "out")
    with pytest.raises(sl.UsageError, match="would both be named 'market1501'"):
        sl.pack_reid([market(tmp_path / "a"), market(tmp_path / "b")], tmp_path / "out")
    with pytest.raises(sl.SourceError, match=r"copy of 1.jpg' tells no person"):
        sl.pack_reid(put(tmp_path / "a", {"query/copy of 1.jpg": TINY}), tmp_path / "out")
    assert not (tmp_path / "out").exists()
