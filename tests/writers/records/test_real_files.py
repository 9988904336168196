"""Files that other programs wrote give the counts and values that are recorded beside them."""

import collections
import json

import lmdb
import numpy as np
import pytest
import webdataset

import shardline as sl
from tests.support import command, shared
from tests.writers.records.making import decoded, pixels_of

TEN = ("083113", "099428", "101762", "120420", "189752", "190756", "281179", "336587", "456559", "557501")
COUNTS = [2, 5, 2, 26, 13, 2, 10, 2, 2, 2]
LABELS = [22, 77, 2, 77, 67, 4, 10, 13, 32, 81]


@pytest.fixture
def packed(tmp_path):
    def pack(name, **options):
        pack.out = tmp_path / name.replace("/", "-")
        pack.metadata = getattr(sl, "pack_" + name.split("/")[0])(shared("records", name), pack.out, **options).metadata
        return decoded(pack.out)

    return pack


def ten_in_order(samples):
    """Find the ten photos by their bytes."""
    by_bytes = {sample["jpg"]: sample for sample in samples}
    assert len(samples) == 10
    return [by_bytes[shared("records/coco/amd_train10/images", f"000000{id}.jpg").read_bytes()] for id in TEN]


def counts(samples):
    return [len(sample["boxes.npy"]) for sample in samples]


@pytest.mark.parametrize(
    "name", ["caffe/amd_classification", "caffe2/amd_classification", "tfrecord/amd_classification.record"]
)
def test_the_ten_photos_with_classes(packed, name):
    samples = ten_in_order(packed(name))
    assert [sample["cls"] for sample in samples] == LABELS
    assert "boxes.npy" not in samples[0]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("coco/amd_train10", {"keep_ids": True}),
        ("caffe/amd_detection", {}),
        ("caffe2/amd_detection", {}),
        ("tfrecord/amd_detection.record", {}),
        ("tfrecord/amd_classification.record", {"boxes": True}),
    ],
)
def test_the_ten_photos_have_the_same_boxes_in_every_format(packed, name, options):
    samples = ten_in_order(packed(name, **options))
    assert counts(samples) == COUNTS
    assert [sample["labels.npy"][0] for sample in samples] == LABELS
    annotations = json.loads(shared("records/coco/amd_train10/instances.json").read_text())["annotations"]
    for id, sample in zip(TEN, samples, strict=True):
        own = [annotation for annotation in annotations if annotation["image_id"] == int(id)]
        expected = np.array([annotation["bbox"] for annotation in own])
        expected = np.floor(expected) if name.startswith("caffe") else expected
        expected[:, 2:] += expected[:, :2]
        np.testing.assert_allclose(sample["boxes.npy"], expected, atol=2e-4)
        assert sample["labels.npy"].tolist() == [annotation["category_id"] for annotation in own]
    assert name.startswith("caffe") or packed.metadata["classes"][22] == "elephant"


def test_bccd_as_voc(packed):
    samples = packed("voc/bccd")
    names = np.array(packed.metadata["classes"])
    found = collections.Counter(name for sample in samples for name in names[sample["labels.npy"]])
    assert (len(samples), found) == (40, {"RBC": 678, "WBC": 43, "Platelets": 51})
    assert collections.Counter(np.concatenate([s["flags.npy"] for s in samples]).tolist()) == {0: 573, 4: 199}
    first = samples[0]
    assert (len(first["boxes.npy"]), names[first["labels.npy"][0]]) == (20, "WBC")
    assert first["boxes.npy"][0].tolist() == [259, 176, 491, 376]
    assert sum((sample["boxes.npy"][:, :2] == 0).any(axis=1).sum() for sample in samples) == 109
    assert [503, 336, 504, 337] in samples[-2]["boxes.npy"].tolist()
    assert [180, 328, 181, 329] in samples[-1]["boxes.npy"].tolist()


def test_bccd_as_ssd_wrote_it(packed):
    xml = packed("voc/bccd", classes=shared("records/caffe/ssd_bccd/labelmap.prototxt"))
    ssd = packed("caffe/ssd_bccd")
    assert packed.metadata["classes"][1:] == ["RBC", "WBC", "Platelets"]
    assert sl.open(packed.out).columns["path"][0] == "00000000_JPEGImages/BloodImage_00000.jpg"
    assert ssd[0]["labels.npy"].tolist() == [2] + [1] * 19
    np.testing.assert_allclose(ssd[0]["boxes.npy"][0] / ([640, 480] * 2), [0.40625, 0.36875, 0.767187, 0.783333], 1e-5)
    reordered = 0
    for ours, theirs in zip(ssd, xml, strict=True):
        assert ours["jpg"] == theirs["jpg"]
        # SSD takes no 1 off the first corner.
        found = np.c_[ours["labels.npy"], ours["boxes.npy"].round() - [1, 1, 0, 0]].tolist()
        expected = np.c_[theirs["labels.npy"], theirs["boxes.npy"]].tolist()
        assert sorted(found) == sorted(expected)
        reordered += found != expected
    assert (sum(counts(ssd)), reordered) == (772, 16)


def test_raw_and_encoded_caffe_pixels_agree(packed):
    raw, encoded, grey = (packed(f"caffe/caffe_{name}") for name in ("raw_bgr", "encoded_png", "raw_gray"))
    labels = [sample["cls"] for sample in raw]
    assert (len(raw), labels[:8], labels[-3:], sum(labels)) == (64, [37, 38, 13, 21, 54, 40, 24, 73], [15, 0, 0], 2782)
    first = pixels_of(raw[0]["png"])
    assert (first.shape, first[0, 0].tolist()) == ((24, 32, 3), [93, 107, 120])
    assert first.sum(axis=(0, 1)).tolist() == [100130, 93242, 77146]
    with lmdb.open(str(shared("records/caffe/caffe_encoded_png")), readonly=True, lock=False) as env, env.begin() as t:
        for ours, theirs, (_, value) in zip(raw, encoded, t.cursor(), strict=True):
            assert theirs["png"] in value
            assert np.array_equal(pixels_of(ours["png"]), pixels_of(theirs["png"]))
    assert (len(grey), pixels_of(grey[0]["png"])[0, :4].tolist()) == (64, [104, 108, 108, 107])


def test_caffe2_with_stale_sizes(packed):
    samples = packed("caffe2/amd_detection_2022")
    columns = sl.open(packed.out).columns
    assert counts(samples) == [20, 1, 2, 17]
    assert columns["jpg.width"].tolist() == [640, 586, 640, 640]
    assert columns["jpg.height"].tolist() == [426, 640, 425, 480]
    assert (samples[0]["boxes.npy"][0].tolist(), samples[0]["labels.npy"][0]) == ([236, 142, 260, 211], 64)


@pytest.mark.parametrize("ending", ["", ".gz", ".zz"])
def test_tensorflows_own_files(packed, ending):
    samples = packed("tfrecord/tf_classification.tfrecord" + ending)
    assert [sample["cls"] for sample in samples] == [37, 38, 13, 21, 54, 40, 24, 73]
    for number, sample in enumerate(samples):
        assert sample["jpg"] == shared("records/coco/dali_dummy/images", f"{number}.jpeg").read_bytes()


def test_cifar_and_tfrecorder(packed):
    cifar = packed("tfrecord/cifar10_test.tfrecord")
    labels = [sample["cls"] for sample in cifar]
    assert (labels[:6], np.bincount(labels).tolist()) == ([7, 0, 6, 9, 5, 1], [17, 15, 18, 12, 11, 16, 5, 11, 17, 6])
    assert pixels_of(cifar[0]["png"]).shape == (32, 32, 3)
    samples = packed("tfrecord/tfrecorder_validation.tfrecord.gz")
    assert [(s["cls"], pixels_of(s["png"]).shape) for s in samples] == [(1, (600, 800, 3)), (0, (213, 320, 3))]
    assert pixels_of(samples[0]["png"])[0, 0].tolist() == [200, 189, 183]


def test_datumaro(packed):
    assert [sample["labels.npy"].tolist() for sample in packed("tfrecord/datumaro")] == [[], [3, 4, 0], [4]]
    assert packed.metadata["classes"] == ["", *(f"label_{number}" for number in range(10))]
    assert packed("tfrecord/datumaro/test.tfrecord")[0]["boxes.npy"].shape == (0, 4)
    annotated, bare = packed("voc/datumaro")
    assert (annotated["boxes.npy"].tolist(), counts([bare])) == ([[0, 1, 3, 4], [3, 4, 6, 7]], [0])
    assert packed.metadata["classes"] == ["", "cat", "person"]
    for split, expected in (("train", [2]), ("cat_train", [2]), ("test", [0])):
        assert counts(packed("voc/datumaro", split=split, overwrite=True)) == expected


def test_coco_crowds_and_images_without_boxes(packed):
    found = {int(s["__key__"]): (len(s["boxes.npy"]), s["flags.npy"].sum()) for s in packed("coco/amd_crowd4")}
    assert found == {61471: (3, 0), 289343: (4, 0), 448263: (16, 1), 374545: (16, 1)}
    samples = packed("coco/dali_dummy")
    ids = packed.metadata["category_ids"]
    assert (len(ids), ids[11:13], ids[80]) == (81, [11, 13], 90)
    assert (len(samples), sum(counts(samples)), counts(samples)[62:]) == (64, 194, [0, 0])
    assert (samples[0]["boxes.npy"][0].tolist(), ids[samples[0]["labels.npy"][0]]) == ([313, 168, 475, 288], 37)


def test_webdataset_reads_what_the_command_packs(tmp_path):
    done = command("pack", "coco", shared("records/coco/amd_train10"), tmp_path, "--keep-ids")
    assert "10 samples" in done.stdout
    samples = list(webdataset.WebDataset(list(map(str, tmp_path.glob("*.tar"))), shardshuffle=False).decode())
    assert counts(ten_in_order(samples)) == COUNTS
