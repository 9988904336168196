import numpy as np
import pytest
import simplejpeg

import shardline as sl
from shardline.codecs import stacking
from tests.codecs.photos import filled, picture, saved, upright


@pytest.fixture
def calls(monkeypatch):
    """The calls of the decoder, each of which takes the GIL."""
    seen, real = [], simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *given, **named: seen.append(1) or real(*given, **named))
    return seen


@pytest.mark.parametrize("size", [(32, 32), (128, 64), (1, 8), (2, 9), (15, 17), (17, 31), (34, 18), (16, 16)])
@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
def test_small_files_decode_in_one_call_to_pillows_pixels(size, sampling, calls):
    sources = [picture(*size, seed, grain=(0, 20, 300)[seed % 3]) for seed in range(20)]
    files = [
        saved(source.convert("L"), quality=40)
        if sampling == "grey"
        else saved(source, quality=40, subsampling=sampling)
        for source in sources
    ]
    out, errors = filled(sl.Image(size, layout="HWC"), files)
    assert not errors and len(calls) == 1
    assert np.array_equal(out, [upright(data) for data in files])


def test_files_of_many_kinds_come_out_as_they_do_alone(calls):
    options = [{}, {"quality": 50}, {"orientation": 6}, {"comment": b"x"}, {"optimize": True}, {"progressive": True}]
    options += [{"keep_rgb": True}, {"restart_marker_blocks": 1}, {"kind": "PNG"}]
    files = [saved(picture(24, (30, 4)[seed % 7 == 0], seed), **options[seed % len(options)]) for seed in range(90)]
    image = sl.Image((20, 12), "random", flip=True, mean=0.5, std=0.25)
    out, errors = filled(image, files)
    assert not errors and len(calls) < 55
    assert np.array_equal(out, [image(data, seed) for seed, data in enumerate(files)])


def test_more_files_than_one_stack_holds(calls):
    files = [saved(picture(1000, 8, seed, grain=0)) for seed in range(7)] * 15
    out, errors = filled(sl.Image((1000, 8), layout="HWC"), files)
    assert not errors and len(calls) == 4
    assert np.array_equal(out, [upright(data) for data in files])


def test_a_cut_file_fails_alone():
    files = [saved(picture(32, 32, seed)) for seed in range(6)]
    files[2] = files[2][:-100] + files[2][-2:]
    out, errors = filled(sl.Image(32, layout="HWC"), files)
    assert list(errors) == [2]
    assert all(np.array_equal(out[row], upright(files[row])) for row in (0, 1, 3, 4, 5))


def test_every_chroma_converts_as_the_library_does():
    """Each pair of Cb and Cr fills a flat block of 16 x 16, whose middle no neighbour touches."""
    blue, red = (plane.astype(np.uint8).repeat(8, 0).repeat(8, 1) for plane in np.mgrid[:256, :256])
    luma = np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8)
    data = simplejpeg.encode_jpeg_yuv_planes(luma.repeat(16, 0).repeat(16, 1), blue, red, quality=100)
    stored = np.dstack([luma, blue[::8, ::8], red[::8, ::8]]).reshape(-1, 1, 3).repeat(32, 1).reshape(-1, 1, 96)
    stacking.colour(stored, 1, out := np.empty_like(stored))
    assert np.array_equal(out[:, 0, :3].reshape(256, 256, 3), simplejpeg.decode_jpeg(data)[8::16, 8::16])
