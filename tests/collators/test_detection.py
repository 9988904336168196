import random

import numpy as np
import pytest
import torch

import shardline as sl
from shardline.collators import Detection
from tests.writers.records.making import picture, white_box

THREE = [[0, 0, 20, 15], [10, 15, 50, 30], [1, 2, 3, 4]]


def written(folder, *samples):
    """Each sample is its boxes, or a dict of members that take the place of the usual ones."""
    with sl.Writer(folder) as out:
        for number, sample in enumerate(samples):
            given = sample if isinstance(sample, dict) else {"boxes.npy": np.float32(sample).reshape(-1, 4)}
            count = len(given["boxes.npy"])
            usual = {"labels.npy": np.arange(1, count + 1), "flags.npy": np.arange(count, dtype=np.uint8)}
            out.write(str(number), {"jpg": picture(), **usual, **given})
    return sl.open(folder)


def first(dataset, *arguments, size=(60, 20), **options):
    layout = Detection(sl.Image(size), *arguments, **options)
    return next(iter(dataset.batch(8).collate(layout).prefetch(workers=0)))


def test_the_layout(tmp_path):
    batch = first(written(tmp_path, THREE[:2], [], THREE[2:]))
    zeros = [0, 0, 0, 0]
    assert set(batch) == {"__key__", "__index__", "images", "boxes", "labels", "counts", "sizes"}
    assert batch["images"].shape == (3, 3, 60, 20)
    assert batch["boxes"].tolist() == [[[0, 0, 10, 30], [5, 30, 20, 60]], [zeros, zeros], [[0.5, 4, 1.5, 8], zeros]]
    assert batch["labels"].tolist() == [[[1], [2]], [[0], [0]], [[1], [0]]]
    assert (batch["counts"].tolist(), batch["sizes"].tolist()) == ([2, 0, 1], [[30, 40]] * 3)
    assert [batch[name].dtype for name in ("boxes", "labels", "counts")] == [torch.float32, torch.int64, torch.int64]


@pytest.mark.parametrize(
    ("form", "box"),
    [("xyxy", [5, 30, 20, 60]), ("xywh", [5, 30, 15, 30]), ("cxcywh", [12.5, 45, 15, 30]), ("yxyx", [30, 5, 60, 20])],
)
def test_box_formats(tmp_path, form, box):
    dataset, sides = written(tmp_path, THREE[1:2]), [60, 20] if form == "yxyx" else [20, 60]
    assert first(dataset, 2, form)["boxes"].tolist() == [[box, [0, 0, 0, 0]]]
    np.testing.assert_allclose(first(dataset, None, form, True)["boxes"][0, 0], np.divide(box, sides * 2))


def test_a_batch_with_no_boxes_and_images_at_their_own_size(tmp_path):
    dataset = written(tmp_path / "a", [], [])
    assert (first(dataset)["boxes"].shape, first(dataset, 5)["labels"].shape) == ((2, 0, 4), (2, 5, 1))
    assert first(written(tmp_path / "b", THREE[:1]), size=None)["boxes"].tolist() == [THREE[:1]]


def test_an_empty_list_of_labels_may_be_float(tmp_path):
    dataset = written(tmp_path, THREE[:1], {"boxes.npy": np.zeros((0, 4)), "labels.npy": np.array([])})
    assert first(dataset)["labels"].tolist() == [[[1]], [[0]]]


def test_too_many_boxes(tmp_path):
    dataset = written(tmp_path, THREE[:1], THREE)
    with pytest.raises(sl.StageError, match=r"key '1'.*3 boxes.*max_boxes is 2.*cut=True"):
        first(dataset, 2)
    batch = first(dataset, 2, cut=True)
    assert (batch["counts"].tolist(), batch["labels"][1].tolist()) == ([1, 2], [[1], [2]])


def test_flags_and_barely_visible_boxes(tmp_path):
    dataset = written(tmp_path, THREE)
    assert first(dataset, flags=True)["flags"].tolist() == [[0, 1, 2]]
    assert first(dataset, 2, drop="crowd")["labels"].tolist() == [[[1], [3]]]
    assert first(dataset, drop=["crowd", "difficult"])["labels"].tolist() == [[[1]]]
    assert [first(dataset, min_visible=share)["counts"].item() for share in (0.75, 0.76, 1)] == [3, 2, 2]


@pytest.fixture(scope="module")
def white_boxes(tmp_path_factory):
    rng, folder = random.Random(0), tmp_path_factory.mktemp("boxes")
    with sl.Writer(folder, shard_size="64KB") as out:
        for number in range(48):
            width, height = rng.randrange(90, 200), rng.randrange(90, 200)
            left, top = rng.randrange(width - 40), rng.randrange(height - 40)
            box = left, top, left + rng.randrange(20, 40), top + rng.randrange(20, 40)
            # The index knows no size for the last of these names.
            member, kind = [("jpg", "JPEG"), ("png", "PNG"), ("bin", "PNG")][number % 3]
            data = picture(width, height, kind, box, orientation=number % 8 + 1)
            upright = white_box(sl.Image(layout="HWC")(data))
            out.write(str(number), {member: data, "boxes.npy": np.array([upright]), "labels.npy": np.int32([1])})
    return sl.open(folder)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "how", [{}, {"crop": "center"}, {"crop": "center", "resize": 150}, {"crop": "random"}], ids=str
)
def test_boxes_stay_on_what_they_mark(white_boxes, how, workers):
    image = sl.Image((96, 128), flip=True, layout="HWC", member="jpg;png;bin", **how)
    loader = white_boxes.shuffle(1).batch(16).collate(Detection(image)).prefetch(workers=workers, to="numpy")
    counts = []
    for batch in (*loader, *loader):
        for pixels, boxes, count in zip(batch["images"], batch["boxes"], batch["counts"], strict=True):
            counts.append(count)
            if seen := white_box(pixels):
                assert count == 1
                np.testing.assert_allclose(boxes[0], seen, atol=1.1)
            else:
                assert count == 0 or min(boxes[0, 2:] - boxes[0, :2]) < 2
    assert sum(counts) > 40
    assert 0 in counts or not ("resize" in how or how.get("crop") == "random")


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ([[0, 0, np.nan, 1]], "not finite"),
        ([[5, 0, 4, 1]], "ends before"),
        ({"boxes.npy": np.ones((2, 4)), "labels.npy": np.array([1])}, "1 labels for 2 boxes"),
        ({"boxes.npy": np.ones((1, 4)), "jpg": b"no image"}, "cannot be decoded"),
    ],
)
def test_a_bad_sample_is_named_or_skipped(tmp_path, bad, words):
    dataset = written(tmp_path, THREE[:1], bad, THREE)
    with pytest.raises(sl.DecodeError, match=f"key '1'.*{words}"):
        first(dataset)
    (batch,) = dataset.batch(3).collate(Detection(sl.Image((30, 40)))).prefetch(on_error="skip")
    assert (batch["__key__"], batch["counts"].tolist()) == (["0", "2"], [1, 3])
    assert batch["boxes"][1, 2].tolist() == THREE[2]


def test_arrays_of_any_shape_and_type_give_a_batch_or_an_error(tmp_path):
    rng, outcomes = random.Random(0), set()

    def array(*usual):
        shape = usual if rng.random() < 0.8 else rng.choices(range(6), k=rng.randrange(4))
        return np.ones(shape, rng.choice(["i8", "i8", "i8", "u1", "f2", ">i4", "?", "c8", "U1"]))

    samples = [{"boxes.npy": array(2, 4), "labels.npy": array(2), "flags.npy": array(2)} for _ in range(120)]
    with sl.Writer(tmp_path) as out:
        for number, sample in enumerate(samples):
            out.write(str(number), {"jpg": picture(), **sample}, pair=number // 2)
    for pair in range(60):
        try:
            outcomes.add(first(sl.open(tmp_path).where(lambda c, n=pair: c["pair"] == n), 3, flags=True)["boxes"].shape)
        except (sl.StageError, sl.DecodeError) as error:
            outcomes.add("IndexError" if "IndexError" in str(error) else "refused")
    assert outcomes == {(2, 3, 4), "refused"}


@pytest.mark.parametrize("options", [{"box_format": "ltrb"}, {"max_boxes": 0}, {"drop": "x"}, {"min_visible": 2}])
def test_bad_settings(options):
    with pytest.raises(sl.UsageError, match=next(iter(options))):
        Detection(sl.Image(8), **options)
