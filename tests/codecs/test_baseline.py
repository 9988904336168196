import itertools

import numpy as np
import PIL.Image
import pytest
import simplejpeg

import shardline as sl
from shardline.codecs import jpeg
from tests.codecs.photos import filled, picture, saved, upright, without_library


def own_pixels(data):
    with without_library():
        return sl.Image(upright(data).size[::-1], layout="HWC")(data)


@pytest.mark.parametrize("sampling", ["444", "422", "420", "440", "411", "Gray"])
def test_every_small_size_equals_the_library_bit_for_bit(sampling):
    for height, width in itertools.product(
        (1, 2, 3, 8, 9, 15, 16, 17, 33), (5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65)
    ):
        data = simplejpeg.encode_jpeg(np.array(picture(height, width)), 95, colorsubsampling=sampling)
        assert np.array_equal(own_pixels(data), upright(data))


@pytest.mark.parametrize("quality", [1, 20, 75, 100])
def test_the_harshest_pictures_equal_the_library_bit_for_bit(quality):
    harsh = PIL.Image.fromarray(255 * np.random.default_rng(0).integers(0, 2, (150, 170, 3), np.uint8))
    for sampling in range(3):
        data = saved(harsh, quality=quality, subsampling=sampling, optimize=True)
        assert np.array_equal(own_pixels(data), upright(data))


def test_every_chroma_converts_as_the_library_does():
    blue, red = (plane.astype(np.uint8).repeat(8, 0).repeat(8, 1) for plane in np.mgrid[:256, :256])
    luma = np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8).repeat(8, 0).repeat(8, 1)
    data = simplejpeg.encode_jpeg_yuv_planes(luma, blue, red, quality=100)
    assert np.array_equal(own_pixels(data), simplejpeg.decode_jpeg(data))


def test_files_of_all_kinds_in_one_batch():
    options = [{}, {}, {"quality": 30}, {"optimize": True}, {"subsampling": 0}, {"progressive": True}, {"kind": "PNG"}]
    options += [{"keep_rgb": True}, {"restart_marker_blocks": 1}, {"orientation": 6}]
    files = [saved(picture(32, 32, seed), **options[seed % len(options)]) for seed in range(30)]
    files += [saved(picture(32, 32).convert(mode)) for mode in ("L", "CMYK", "RGB")]
    out, errors = filled(sl.Image(32, layout="HWC"), files)
    assert not errors
    assert np.array_equal(out, list(map(upright, files)))


def test_values_that_overflow_the_library_are_left_to_it():
    data = bytearray(saved(picture(32, 32, grain=200), quality=100))
    at = jpeg.row_of(jpeg.as_array(data))[jpeg.STEPS] + 1
    data[at : at + 64] = b"\xff" * 64
    assert np.array_equal(sl.Image(32, layout="HWC")(data), simplejpeg.decode_jpeg(data))


def test_a_cut_file_fails_alone():
    files = [saved(picture(32, 32, seed)) for seed in range(6)]
    files[2] = files[2][:-60] + b"\xff\xd9"
    out, errors = filled(sl.Image(32, layout="HWC"), files)
    assert list(errors) == [2]
    assert all(np.array_equal(out[row], upright(files[row])) for row in (0, 1, 3, 4, 5))
