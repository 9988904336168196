import numpy as np
import pytest
import simplejpeg

import shardline as sl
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
