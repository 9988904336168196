import dataclasses
import itertools
import pickle

import numpy as np
import PIL.Image
import pytest
import torch

import shardline as sl
from shardline.codecs import pictures, resample, seek
from tests.codecs.photos import BILINEAR, by_pillow, distance, picture, real_photos, saved, upright

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MODES = [
    sl.Image(224, layout="HWC"),
    sl.Image(224, "center", resize=256, layout="HWC"),
    sl.Image(224, "random", flip=True, layout="HWC"),
]


def test_every_real_photo_is_within_two_levels_of_pillow():
    for seed, data in enumerate(real_photos()):
        whole, table = upright(data), seek.table(data)
        assert np.array_equal(pictures.decode(data), whole)
        for image in MODES:
            assert distance(image(data, seed, table=table), by_pillow(whole, image, seed)) <= 2


def test_a_large_photo_is_within_two_levels_of_pillow():
    data = saved(picture(750, 1000).resize((4000, 3000), PIL.Image.Resampling.NEAREST), orientation=6)
    whole, table = upright(data), seek.table(data)
    for image in MODES:
        assert distance(image(data, 1, table=table), by_pillow(whole, image, 1)) <= 2


def test_any_size_to_any_size_is_within_two_levels_of_pillow():
    rng = np.random.default_rng(0)
    for seed in range(300):
        height, width, rows, columns = rng.choice([1, 2, 3, 7, 8, 9, 21, 22, 43, 64, 150], 4).tolist()
        source, crop = picture(height, width, seed), (None, "center", "random")[seed % 3]
        image = sl.Image((rows, columns), crop, flip=True, layout="HWC")
        assert distance(image(saved(source, "BMP"), seed), by_pillow(source, image, seed)) <= 2


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_comes_before_the_crop(kind, orientation):
    data = saved(picture(61, 94), kind, orientation)
    whole = upright(data)
    assert whole.size == ((61, 94) if orientation > 4 else (94, 61)) == pictures.describe(data, len(data))
    assert np.array_equal(pictures.decode(data), whole)
    assert np.array_equal(sl.Image(whole.size[::-1], layout="HWC")(data), whole)
    for crop, seed in itertools.product((None, "center", "random"), range(4)):
        image = sl.Image((20, 33), crop, flip=True, layout="HWC")
        assert distance(image(data, seed), by_pillow(whole, image, seed)) <= 2
        assert np.array_equal(sl.Image((20, 33), crop, flip=True)(data, seed), image(data, seed).transpose(2, 0, 1))


def test_a_centre_crop_is_that_of_evaluation():
    source = picture(375, 500)
    expected = np.asarray(source.resize((341, 256), BILINEAR))[16:240, 58:282]
    assert distance(MODES[1](saved(source, "BMP")), expected) <= 2


def test_random_crops_have_the_stated_areas_shapes_and_flips():
    placed = MODES[2].place(np.full((20_000, 2), 1000), np.arange(20_000))
    tall, wide = placed[:, resample.HEIGHT], placed[:, resample.WIDTH]
    assert 0.079 < (tall * wide / 1e6).min() < 0.085 and (tall * wide / 1e6).max() > 0.97
    assert 0.74 < (wide / tall).min() < 0.76 and 1.32 < (wide / tall).max() < 1.34
    assert placed[:, :2].min() == 0 and (placed[:, :2] + placed[:, 2:4]).max() == 1000
    assert placed[:, resample.FLIP].mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("size", [None, (9, 14)])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_channels_and_layouts(size, layout):
    data = saved(picture(20, 30), "PNG")
    rgb = sl.Image(size, layout="HWC")(data)
    grey = np.asarray(PIL.Image.fromarray(rgb).convert("L"))[..., None]
    for channels, expected in {"RGB": rgb, "BGR": rgb[..., ::-1], "L": grey}.items():
        found = sl.Image(size, layout=layout, channels=channels)(data)
        assert found.dtype == np.uint8
        assert np.array_equal(found, expected.transpose(2, 0, 1) if layout == "CHW" else expected)


@pytest.mark.parametrize(
    ("options", "dtype", "formula"),
    [
        ({"mean": MEAN, "std": STD}, "float32", lambda x: (x / 255 - MEAN) / STD),
        ({"mean": MEAN, "std": STD, "channels": "BGR"}, "float32", lambda x: (x[..., ::-1] / 255 - MEAN) / STD),
        ({"mean": 0.5, "std": 0.5, "dtype": torch.float16}, "float16", lambda x: x / 127.5 - 1),
        ({"dtype": np.float64}, "float64", lambda x: x / 255),
        ({"multiplier": 2, "offset": (-1, 0, 1)}, "float32", lambda x: 2.0 * x + (-1, 0, 1)),
    ],
)
def test_scaling(options, dtype, formula):
    data, image = saved(picture(20, 30)), pickle.loads(pickle.dumps(sl.Image(16, layout="HWC", **options)))
    found = image(data)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, formula(sl.Image(16, layout="HWC")(data)), atol=4 * np.finfo(dtype).eps)
    planes = dataclasses.replace(image, size=(16, 37), layout="CHW", flip=True)
    for seed in range(4):
        assert np.array_equal(
            planes(data, seed).transpose(1, 2, 0), dataclasses.replace(planes, layout="HWC")(data, seed)
        )
    assert image.unscaled()(data).dtype == np.uint8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size"),
        ({"size": (1, 2, 3)}, "size"),
        ({"size": 2.5}, "size"),
        ({"crop": "random"}, "no size"),
        ({"size": 8, "crop": "centre"}, "'center'"),
        ({"size": 8, "crop": "center", "resize": 7}, "at least 8"),
        ({"size": 8, "resize": 9}, "center"),
        ({"mean": (123.7, 116.3, 103.5), "std": (58.4, 57.1, 57.4)}, "255"),
        ({"mean": MEAN, "channels": "L"}, "one number"),
        ({"std": 0}, "above 0"),
        ({"mean": 0.5, "dtype": "uint8"}, "float32"),
        ({"mean": 0.5, "offset": 1}, "two ways"),
        ({"scale": (1, 0.5)}, "least, most"),
        ({"scale": ("a", "b")}, "least, most"),
        ({"flip": 0.5}, "flip"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    with pytest.raises(sl.ShardlineError, match=message):
        sl.Image(**options)


def test_an_output_of_the_wrong_shape_or_dtype_is_refused():
    data = saved(picture(20, 30))
    for out in (np.empty((3, 8, 9), np.uint8), np.empty((1, 8, 8), np.uint8), np.empty((3, 8, 8), np.float32)):
        with pytest.raises(sl.ShardlineError, match="out"):
            sl.Image(8)(data, out=out)
