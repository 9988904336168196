import json

import numpy as np
import pytest
import torch

import shardline as sl
from shardline.collators import Classification
from tests.support import write_tar
from tests.writers.records.making import picture

RED = np.full((6, 8, 3), (200, 100, 0), np.uint8)


def written(folder, labels):
    with sl.Writer(folder) as out:
        for number, label in enumerate(labels):
            out.write(str(number), {"png": RED, "cls": label, "json": {"kind": 7}}, coarse=label // 2, name="a")
    return sl.open(folder)


def first(dataset, *arguments, **options):
    return next(iter(dataset.batch(64).collate(Classification(*arguments, **options)).prefetch(workers=0)))


@pytest.mark.parametrize(
    ("settings", "dtype", "pixel"),
    [
        ({}, torch.uint8, [200, 100, 0]),
        ({"layout": "HWC", "channels": "BGR"}, torch.uint8, [0, 100, 200]),
        ({"mean": 0.5, "std": (0.5, 0.25, 1)}, torch.float32, [0.5686, -0.4314, -0.5]),
        ({"multiplier": 0.5, "offset": (1, 2, 3), "dtype": "float16", "layout": "HWC"}, torch.float16, [101, 52, 3]),
    ],
)
def test_images_and_labels(tmp_path, settings, dtype, pixel):
    batch = first(written(tmp_path, [3, 0]), sl.Image((4, 5), **settings))
    images = batch["images"] if "layout" in settings else batch["images"].permute(0, 2, 3, 1)
    assert set(batch) == {"__key__", "__index__", "images", "labels"}
    assert (images.dtype, batch["labels"].dtype, batch["labels"].tolist()) == (dtype, torch.int64, [3, 0])
    np.testing.assert_allclose(images, np.broadcast_to(pixel, (2, 4, 5, 3)), atol=1e-4)


def test_no_two_classes_share_a_column(tmp_path):
    dataset = written(tmp_path, [0, 1, 2, 3])
    assert torch.equal(first(dataset, sl.Image(4), one_hot=True)["labels"], torch.eye(4))
    assert torch.equal(first(dataset, sl.Image(4), True, num_classes=6)["labels"], torch.eye(6)[:4])
    with pytest.raises(sl.StageError, match=r"key '3'.*label is 3.*0 to 2"):
        first(dataset, sl.Image(4), True, num_classes=3)


def test_a_negative_label_sets_no_column(tmp_path):
    with pytest.raises(sl.StageError, match=r"key '1'.*label is -1"):
        first(written(tmp_path, [2, -1]), sl.Image(4), True)


def test_labels_from_a_column_or_a_function(tmp_path):
    dataset, image = written(tmp_path, [0, 5]), sl.Image(4)
    kind = sl.Field(lambda data: json.loads(data)["kind"], "json")
    assert first(dataset, image, True, label=sl.Column("coarse"))["labels"].tolist() == [[1, 0, 0], [0, 0, 1]]
    assert first(dataset, image, label=kind)["labels"].tolist() == [7, 7]
    with pytest.raises(sl.UsageError, match="num_classes"):
        first(dataset, image, True, label=kind)
    with pytest.raises(sl.StageError, match="class numbers"):
        first(dataset, image, label=sl.Column("name"))


def test_a_packed_folder_of_mixed_formats(tmp_path):
    for name, kind in {"a/1.JPEG": "JPEG", "a/2.png": "PNG", "b/3.webp": "WEBP", "c/4.bmp": "BMP"}.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(picture(kind=kind, box=(0, 0, 40, 30)))
    sl.pack_folder(tmp_path / "in", tmp_path / "out", shuffle=False)
    dataset = sl.open(tmp_path / "out")
    batch = first(dataset, sl.Image(8))
    assert (batch["images"].min() > 250, batch["labels"].tolist()) == (True, [0, 0, 1, 2])
    # The metadata keeps the width the same for any part of the dataset.
    assert first(dataset.where(lambda c: c["cls"] == 0), sl.Image(8), True)["labels"].shape == (2, 3)


def test_a_tar_from_another_tool(tmp_path):
    members = [("a.input.JPG", picture()), ("a.label.txt", b"4\n"), ("b.input.png", picture(kind="PNG"))]
    dataset = sl.open(write_tar(tmp_path / "a.tar", [*members, ("b.label.txt", b"1")]))
    assert first(dataset, sl.Image(8, member="input.jpg;input.png"), label="label.txt")["labels"].tolist() == [4, 1]
    with pytest.raises(sl.DecodeError, match=r"key 'a'.*the sample has input\.jpg"):
        first(dataset, sl.Image(8))


@pytest.mark.parametrize("options", [{"image": 224}, {"one_hot": 10}, {"num_classes": 0}, {"label": 3}])
def test_bad_settings(options):
    with pytest.raises(sl.UsageError, match=next(iter(options))):
        Classification(**{"image": sl.Image(8), **options})
