import random

import lmdb
import numpy as np
import pytest

import shardline as sl
from shardline.writers.lmdb_file import Database
from tests.writers.records.making import database, decoded, picture, pixels_of, proto, refused

JPEG = picture()
RGB = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)


def annotated(*groups):
    return proto((1, proto((4, JPEG), (5, -1), (7, 1))), (2, 0), (3, list(groups)))


def group(label, *corners, more=()):
    return proto(*[(1, label)] * (label is not None), (2, proto((2, proto(*enumerate(corners, 1), *more)))))


def tensors(*fields):
    return proto((1, [proto(*tensor) for tensor in fields]))


def packed(pack, tmp_path, *values):
    pack(database(tmp_path / "db", values), tmp_path / "out")
    return decoded(tmp_path / "out")


def test_datums_of_every_kind(tmp_path):
    planes = RGB[..., ::-1].transpose(2, 0, 1).tobytes()
    bare, raw, floats, many, targets = packed(
        sl.pack_caffe,
        tmp_path,
        proto((4, JPEG), (5, 3), (7, 1)),
        proto((1, 3), (2, 2), (3, 4), (4, planes)),
        proto((1, 2), (2, 1), (3, 2), (5, -1), (6, [1.0, 2.0, 3.0, 4.5])),
        proto((1, 6), (2, 2), (3, 2), (4, planes)),
        proto((4, JPEG), (8, [0.0, 0.5])),
    )
    assert (bare["jpg"], bare["cls"], raw["cls"]) == (JPEG, 3, 0)
    assert np.array_equal(pixels_of(raw["png"]), RGB)
    assert (floats["npy"].tolist(), floats["cls"]) == ([[[1, 2]], [[3, 4.5]]], -1)
    assert (many["npy"].shape, many["npy"].tobytes()) == ((6, 2, 2), planes)
    assert targets["targets.npy"].tolist() == [0, 0.5]


def test_the_labels_place_tells_the_dialect_and_not_the_numbers(tmp_path):
    ssd, amd, empty = packed(
        sl.pack_caffe,
        tmp_path,
        annotated(group(2, 0.5, 0.0, 1.25, 1.0, more=[(6, 1)])),
        annotated(group(None, 0.0, 1.0, 1.0, 1.0, more=[(5, 7)])),
        annotated(),
    )
    assert [ssd[name].tolist() for name in ("boxes.npy", "labels.npy", "flags.npy")] == [[[20, 0, 50, 30]], [2], [2]]
    assert (amd["boxes.npy"].tolist(), amd["labels.npy"].tolist()) == ([[0, 1, 1, 2]], [7])
    assert empty["boxes.npy"].shape == (0, 4)
    assert "cls" not in empty


def test_tensors_of_every_kind(tmp_path):
    label = [(1, 1), (2, 2), (4, 5)]
    encoded, raw, grey, floats, several, empty = packed(
        sl.pack_caffe2,
        tmp_path,
        tensors([(1, 1), (2, 4), (6, JPEG)], label),
        tensors([(1, [2, 4, 3]), (2, 3), (5, RGB[..., ::-1].tobytes())], label),
        tensors([(1, [4, 6]), (2, 3), (5, RGB.tobytes())], label),
        tensors([(1, [1, 2]), (3, [0.5, 2.0])], label),
        tensors([(6, JPEG)], [(4, [0, 1, 1])], [(3, [0.25])]),
        tensors([(5, JPEG)], [], []),
    )
    assert (encoded["jpg"], encoded["cls"]) == (JPEG, 5)
    assert np.array_equal(pixels_of(raw["png"]), RGB)
    assert np.array_equal(pixels_of(grey["png"]), RGB.reshape(4, 6))
    assert floats["npy"].tolist() == [[0.5, 2]]
    assert (several["targets.npy"].tolist(), several["tensor2.npy"].tolist()) == ([0, 1, 1], [0.25])
    assert empty["boxes.npy"].shape == (0, 4)


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        ("caffe", b"\xff\xff", "no AnnotatedDatum"),
        ("caffe", proto((1, 3), (2, 2), (3, 4), (4, b"short")), "no known image format"),
        ("caffe", proto((1, 3), (2, 2), (3, 4), (6, [1.0])), "shape"),
        ("caffe", annotated(group(1, 0.5, 0.0, 0.25, 1.0)), "box 1"),
        ("caffe", annotated(group(1, 0.0, 0.0, float("nan"), 1.0)), "box 1"),
        ("caffe", annotated(group(None, 0.0, 0.0, 1.0, 1.0)), "no labels"),
        ("caffe", tensors([(5, JPEG)], [(4, 1)]), "`caffe2`"),
        ("caffe2", proto((4, JPEG), (5, 1)), "`caffe`"),
        ("caffe2", annotated(group(1, 0.0, 0.0, 1.0, 1.0)), "`caffe`"),
        ("caffe2", tensors([(5, JPEG)], [(4, 1)], [(1, [1, 2, 3])]), "3 numbers"),
        ("caffe2", tensors([(5, JPEG)], [(4, [1, 2])], [(1, [1, 2, 3, 4])]), "2 labels for 1 boxes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named(tmp_path, kind, value, words):
    sound = proto((4, JPEG)) if kind == "caffe" else tensors([(6, JPEG)], [(4, 1)])
    source = database(tmp_path / "db", [sound, value])
    refused(getattr(sl, f"pack_{kind}"), source, tmp_path / "out", "data.mdb, record 2", "a/1.jpg", words)


def test_what_is_no_database_is_refused(tmp_path):
    out = tmp_path / "out"
    refused(sl.pack_caffe, tmp_path, out, "data.mdb")
    refused(sl.pack_caffe, database(tmp_path / "empty", []), out, "no records")
    data = database(tmp_path / "db", [proto((4, picture(900, 900)))] * 3) / "data.mdb"
    data.write_bytes(data.read_bytes()[:-5000])
    refused(sl.pack_caffe, data, out, "record 3", "past the end")
    data.write_bytes(JPEG)
    refused(sl.pack_caffe, data, out, "no LMDB file")
    (tmp_path / "CURRENT").touch()
    refused(sl.pack_caffe, tmp_path, out, "LevelDB")


def test_the_walk_agrees_with_lmdb_on_a_deep_tree_with_freed_pages(tmp_path):
    rng = random.Random(0)
    with lmdb.open(str(tmp_path), map_size=1 << 27, sync=False) as env:
        for _ in range(5):
            with env.begin(write=True) as transaction:
                for _ in range(1500):
                    key = (b"%04d" % rng.randrange(4000)) * 50
                    transaction.put(key, rng.randbytes(rng.choice([0, 9, 1900, 2100, 9000])))
                    transaction.delete((b"%04d" % rng.randrange(9000)) * 50)
        with env.begin() as transaction:
            expected = list(transaction.cursor())
        assert env.stat()["depth"] >= 3
    data = (tmp_path / "data.mdb").read_bytes()
    assert [(key, data[at : at + n]) for key, at, n in Database(str(tmp_path / "data.mdb")).records()] == expected
