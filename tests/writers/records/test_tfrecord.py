import gzip
import struct
import zlib

import numpy as np
import pytest

import shardline as sl
from shardline.writers.tfrecord_file import checksum
from tests.support import python
from tests.writers.records.making import decoded, example, framed, masked, picture, pixels_of, refused

JPEG = picture()
BOX = {
    f"image/object/bbox/{name}": [value]
    for name, value in (("xmin", 0.25), ("ymin", 0.0), ("xmax", 0.5), ("ymax", 1.0))
}
BOXED = {"image/encoded": JPEG, **BOX, "image/object/class/label": [2]}
PLAIN = framed(*(example({"image": JPEG, "label": label}) for label in range(3)))


def saved(tmp_path, data):
    (tmp_path / "a.tfrecord").write_bytes(data)
    return tmp_path / "a.tfrecord"


def packed(tmp_path, data, **options):
    result = sl.pack_tfrecord(saved(tmp_path, data), tmp_path / "out", overwrite=True, **options)
    return decoded(tmp_path / "out"), result


def test_the_formats_test_values():
    assert [checksum(data) for data in (b"123456789", b"", bytes(8))] == [0xC78AB0E5, 0xA282EAD8, 0x07980329]


@pytest.mark.parametrize("wrap", [bytes, zlib.compress, lambda d: gzip.compress(d[:99]) + gzip.compress(d[99:])])
def test_compression_is_told_by_content(tmp_path, wrap):
    assert [(s["jpg"], s["cls"]) for s in packed(tmp_path, wrap(PLAIN))[0]] == [(JPEG, 0), (JPEG, 1), (JPEG, 2)]


@pytest.mark.parametrize("start", [b"\x1f\x8b\x08", b"\x78\x9c"])
def test_a_plain_file_may_start_like_a_compressed_one(tmp_path, start):
    length = int.from_bytes(start, "little")
    spare = length - len(example({"image": JPEG, "label": 1, "x": bytes(30_000)}))
    data = framed(example({"image": JPEG, "label": 1, "x": bytes(30_000 + spare)}))
    assert data.startswith(start)
    assert packed(tmp_path, data)[0][0]["cls"] == 1


def test_features_can_be_named_and_raw_pixels_are_kept(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    data = framed(example({"x": pixels.tobytes(), "rows": 2, "width": 4, "y": 2, "label": 9, "word": b"cat"}))
    (sample,), result = packed(tmp_path, data, features={"image": "x", "label": "y", "height": "rows", "text": "word"})
    assert np.array_equal(pixels_of(sample["png"]), pixels)
    assert (sample["cls"], result.metadata) == (2, {"classes": ["", "", "cat"]})


def test_a_label_under_another_name_is_pointed_out(tmp_path):
    (note,) = packed(tmp_path, framed(example({"image": JPEG, "fine_label": 1})))[1].notes
    assert "fine_label" in note


def test_further_labels_are_kept_in_a_column(tmp_path):
    assert packed(tmp_path, framed(example({"image": JPEG, "label": [4, 2]})))[0][0]["cls"] == 4
    assert sl.open(tmp_path / "out").columns["labels"].tolist() == ["4,2"]


def test_records_with_empty_or_missing_boxes_stay_in(tmp_path):
    marks = {"image/object/is_crowd": [1], "image/object/difficult": [1], "image/object/class/text": [b"dog"]}
    records = [{"image": JPEG}, {**BOXED, **marks}, {**{name: [] for name in BOXED}, "image/encoded": JPEG}]
    samples, result = packed(tmp_path, framed(*map(example, records)))
    assert [sample["boxes.npy"].tolist() for sample in samples] == [[], [[10, 0, 20, 30]], []]
    assert (samples[1]["flags.npy"].tolist(), result.metadata["classes"][2]) == ([3], "dog")


def test_a_folder_is_read_in_numeric_order_without_its_sidecars(tmp_path):
    (source := tmp_path / "records").mkdir()
    for number in (10, 2):
        (source / f"train-{number}").write_bytes(framed(example({"image": JPEG, "label": number})))
    (source / "train-3").touch()
    (source / "dataset_info.json").write_text("{}")
    (source / "label_map.pbtxt").write_bytes(b"\xef\xbb\xbfitem {\r\n name: '/m/0' id: 2 display_name: 'b' x: 1\r\n}")
    assert sl.pack_tfrecord(source, tmp_path / "out").metadata == {"classes": ["", "", "b"]}
    assert [sample["cls"] for sample in decoded(tmp_path / "out")] == [2, 10]


def flipped(at):
    return PLAIN[:at] + bytes([PLAIN[at] ^ 1]) + PLAIN[at + 1 :]


ONE, HUGE = len(PLAIN) // 3, struct.pack("<Q", 1 << 60)
BAD = {
    "record 2: it fails its checksum": flipped(ONE + 100),
    "record 2: its header is cut or fails": flipped(ONE + 7),
    "record 3: the file ends inside": PLAIN[:-1],
    "record 3: the file ends inside this": gzip.compress(PLAIN[:-1]),
    "record 4: its header is cut": PLAIN + b"\0",
    "compressed data is cut": gzip.compress(PLAIN)[:-4],
    "compressed data is cut or": zlib.compress(PLAIN)[:-40],
    "over the limit": HUGE + masked(HUGE),
    "Check that it is a TFRecord": JPEG,
    "holds no records": b"",
    "record 4: it is no Example": PLAIN + framed(b"\xff"),
    "record 4: it has no 'image/encoded', only label, pixels": PLAIN + framed(example({"pixels": JPEG, "label": 1})),
    "record 4: it has no 'image/class/label'": PLAIN + framed(example({"image": JPEG})),
    "record 4: its feature 'label' holds no ints": PLAIN + framed(example({"image": JPEG, "label": b"cat"})),
    "record 4: it has boxes": PLAIN + framed(example({**BOXED, "label": 1})),
    "record 1: its four lists": framed(example({**BOXED, "image/object/bbox/ymax": []})),
    "record 1: it has 2 labels for 1": framed(example({**BOXED, "image/object/class/label": [1, 2]})),
    "record 1: box 1": framed(example({**BOXED, "image/object/bbox/xmin": 10.0, "image/object/bbox/xmax": 20.0})),
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_file_is_named(tmp_path, words):
    refused(sl.pack_tfrecord, saved(tmp_path, BAD[words]), tmp_path / "out", "a.tfrecord", words)


def test_processes_write_the_same_bytes_and_tensorflow_stays_out(tmp_path):
    script = """if True:
        import sys, shardline as sl, shardline.writers.packing as module
        sl.pack_tfrecord(sys.argv[1], "threads", shard_size="8KB", workers=1)
        module.MANY_SAMPLES = 1
        sl.pack_tfrecord(sys.argv[1], "processes", shard_size="8KB", workers=2)
        assert "tensorflow" not in sys.modules
    """
    python("-c", script, saved(tmp_path, PLAIN * 3), cwd=tmp_path)
    one, other = ([p.read_bytes() for p in sorted(tmp_path.glob(f"{name}/*.tar"))] for name in ("threads", "processes"))
    assert len(one) > 1
    assert one == other
