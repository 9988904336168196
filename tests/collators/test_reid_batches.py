import io

import numpy as np
import PIL.Image
import pytest

import shardline as sl
from shardline.collators import ReId
from tests.support import python
from tests.vision_support import market, picture, put, split, whole

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DUKE = "{:04d}_c{}_f{:07d}.jpg"


def packed(folder, images):
    put(folder / "in", {f"bounding_box_train/0002_c1s1_{at:06d}_03.png": data for at, data in enumerate(images)})
    sl.pack_reid(folder / "in", folder / "out")
    return sl.open(folder / "out")


def resized(data, height, width):
    """Across and then down. Left to itself, a recent Pillow takes the other order when that is less work."""
    image = PIL.Image.open(io.BytesIO(data)).convert("RGB")
    for size in ((width, image.height), (width, height)):
        image = image.resize(size, PIL.Image.Resampling.BICUBIC)
    return np.asarray(image).transpose(2, 0, 1)


@pytest.mark.parametrize("size", [(256, 128), (384, 128), (256, 256), (31, 17)])
def test_evaluation_gives_pillows_bicubic_pixels(size, tmp_path):
    sizes = [(64, 128), (64, 128), (128, 256), (1, 1), (301, 517), (700, 3)]
    sizes += map(tuple, np.random.default_rng(0).integers(5, 300, (10, 2)))
    images = [picture(at, size, "PNG") for at, size in enumerate(sizes)]
    images += [picture(kind="PNG", mode=mode) for mode in ("L", "P", "RGBA")] + [picture()]
    batch = whole(packed(tmp_path, images), ReId(size, train=False))
    assert batch["images"].dtype == np.float32
    np.testing.assert_array_equal(batch["images"], [resized(data, *size) for data in images])


def test_jpegs_of_one_size_give_the_same_pixels(tmp_path):
    images = [picture(seed) for seed in range(9)]
    batch = whole(packed(tmp_path, images), ReId(train=False))
    np.testing.assert_array_equal(batch["images"], [resized(data, 256, 128) for data in images])


def test_normalised_colours(tmp_path):
    stream = io.BytesIO()
    PIL.Image.new("RGB", (64, 128), (255, 128, 0)).save(stream, "PNG")
    images = whole(packed(tmp_path, [stream.getvalue()] * 4), ReId(mean=MEAN, std=STD, erase=1))["images"]
    colours = np.unique(images.transpose(0, 2, 3, 1).reshape(-1, 3).view("V12")).view(np.float32).reshape(-1, 3)
    expected = [[-2.1179, -2.0357, -1.8044], [0, 0, 0], [2.2489, 0.2052, -1.8044]]
    np.testing.assert_allclose(sorted(colours.tolist()), expected, atol=1e-4)


def test_training_shifts_mirrors_and_erases_by_the_rules(tmp_path):
    data, count = picture(size=(16, 32), kind="PNG"), 600
    images = whole(packed(tmp_path, [data] * count).shuffle(1), ReId((64, 32), padding=3))["images"]
    padded = np.pad(resized(data, 64, 32), ((0, 0), (3, 3), (3, 3)))
    ways = [(top, left, step) for top in range(7) for left in range(7) for step in (1, -1)]
    crops = np.array([padded[:, top : top + 64, left : left + 32][..., ::step] for top, left, step in ways])
    found, boxes = [], []
    for image in images:
        erased = (image == np.float32([123.675, 116.28, 103.53])[:, None, None]).all(0)
        (way,) = np.flatnonzero(((crops == image.astype(np.uint8)) | erased).all((1, 2, 3)))
        found.append(ways[way])
        if erased.any():
            boxes.append((erased.any(1).sum(), erased.any(0).sum()))
            assert erased.sum() == np.prod(boxes[-1])
    tops, lefts, steps = np.array(found).T
    assert np.bincount(tops, minlength=7).min() > 55 and np.bincount(lefts, minlength=7).min() > 55
    assert 0.44 < (steps < 0).mean() < 0.56 and 0.44 < len(boxes) / count < 0.56
    tall, wide = np.array(boxes).T
    areas, ratios = tall * wide / (64 * 32), tall / wide
    assert 0.015 < areas.min() < 0.03 and 0.31 < areas.max() < 0.345
    assert 0.24 < ratios.min() < 0.36 and 3 < ratios.max() < 3.9


def test_augmentation_depends_on_the_epoch_and_not_on_workers(tmp_path):
    batches = packed(tmp_path, [picture()] * 8).shuffle(0).batch(4).collate(ReId())
    alone, threads = batches.prefetch(workers=0, to="numpy"), batches.prefetch(workers=2, to="numpy")
    first, same, second = ([batch["images"] for batch in loader] for loader in (alone, threads, threads))
    assert np.array_equal(first, same) and not np.array_equal(first, second)


@pytest.fixture(params=["together", "concat"])
def both(request, tmp_path):
    folders = [market(tmp_path / "m"), market(tmp_path / "d", (2, 100), (1, 5), DUKE, (1, 2, 2, 8))]
    if request.param == "together":
        sl.pack_reid(folders, tmp_path / "out")
        return sl.open(tmp_path / "out")
    for folder in folders:
        sl.pack_reid(folder, folder / "out")
    return sl.concat([sl.open(folder / "out") for folder in folders])


def test_labels_are_distinct_across_datasets_and_batches_are_balanced(both):
    people = [("dukemtmc", 2), ("dukemtmc", 100), ("market1501", 2), ("market1501", 7), ("market1501", 10)]
    cameras = [
        ("dukemtmc", 0),
        ("dukemtmc", 1),
        ("dukemtmc", 7),
        ("market1501", 0),
        ("market1501", 2),
        ("market1501", 5),
    ]
    train = split(both, "train")
    assert ReId.people(train.metadata) == people
    (batch,) = train.shuffle(0).balanced("person", 5, 4).collate(ReId()).prefetch(to="numpy")
    groups = batch["targets"].reshape(5, 4)
    assert sorted(groups[:, 0]) == [0, 1, 2, 3, 4] and (groups == groups[:, :1]).all()
    assert batch["targets"].dtype == batch["camid"].dtype == np.int64
    for key, target, camera in zip(batch["__key__"], batch["targets"], batch["camid"], strict=True):
        name, _, stem = key.split("/")
        assert (people[target], cameras[camera]) == ((name, int(stem[:4])), (name, int(stem[6]) - 1))
    assert set(whole(train.where(lambda c: c["pid"] == 10), ReId())["targets"]) == {4}


def test_evaluation_keeps_each_datasets_numbers_or_keeps_them_apart(both):
    tests = sl.concat([split(both, "query"), split(both, "gallery")])
    batch = whole(tests.where(lambda c: c["dataset"] == "market1501"), ReId(train=False))
    assert batch["targets"].tolist() == ([1] * 4 + [3] * 4) * 2 and batch["camid"].tolist() == [0, 2, 2, 5] * 4
    assert batch["is_query"].tolist() == [True] * 8 + [False] * 8
    targets = whole(tests, ReId(train=False))["targets"]
    assert len(set(targets)) == len(set(zip(targets, tests.columns["person"], strict=True))) == 4


def test_labels_are_the_same_in_every_process(tmp_path):
    code = f"""import shardline as sl, sys
sl.pack_reid({str(market(tmp_path / "in"))!r}, sys.argv[1], splits="train")
print(*[b["targets"] for b in sl.open(sys.argv[1]).batch(12).collate(sl.collators.ReId()).prefetch(to="numpy")])"""
    outputs = {python("-c", code, tmp_path / seed, env={"PYTHONHASHSEED": seed}).stdout for seed in "12"}
    assert outputs == {"[0 0 0 0 1 1 1 1 2 2 2 2]\n"}


def test_selections_that_would_give_wrong_results_are_refused(tmp_path):
    for name, tested in {"a": (1,), "b": (3,)}.items():
        sl.pack_reid(market(tmp_path / name, tested=tested), tmp_path / name / "out")
    one, other = sl.open(tmp_path / "a/out"), sl.open(tmp_path / "b/out")
    for dataset, train, cause in [
        (one, True, "among the training samples"),
        (one, False, "among the queries and the gallery"),
        (sl.concat([split(one, "gallery"), split(one, "query")]), False, "come after gallery"),
        (split(sl.concat([one, other]), "train"), True, "Different datasets need different names"),
    ]:
        with pytest.raises(sl.UsageError, match=cause):
            dataset.batch(2).collate(ReId(train=train))


@pytest.mark.parametrize("options", [{"flip": True}, {"erase": 2}, {"padding": 128}, {"mean": 123.675}, {"size": 0}])
def test_bad_settings_are_refused(options):
    with pytest.raises(sl.UsageError):
        ReId(**options)


def test_a_damaged_image_is_named_or_skipped_with_its_labels(tmp_path):
    root = put(market(tmp_path / "in"), {"bounding_box_train/0007_c1s1_000000_00.jpg": picture()[:1000]})
    sl.pack_reid(root, tmp_path / "out", splits=["train"])
    with pytest.raises(sl.DecodeError, match="0007_c1s1_000000_00"):
        whole(sl.open(tmp_path / "out"), ReId())
    batch = whole(sl.open(tmp_path / "out"), ReId(), on_error="skip")
    assert batch["targets"].tolist() == [0] * 4 + [1] * 3 + [2] * 4 and len(batch["images"]) == 11
