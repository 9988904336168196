import io
import itertools
import shutil

import numpy as np
import PIL.Image
import pytest
import simplejpeg

import shardline as sl
from shardline.codecs import pictures, seek
from shardline.shards import tar_scan
from tests.codecs.photos import picture, real_photos, sampled, saved, upright, window, without_library
from tests.support import python

SOURCE = picture(203, 277)
FILES = {
    **{name: saved(SOURCE, quality=92, subsampling=name) for name in ("4:4:4", "4:2:2", "4:2:0")},
    **{name: simplejpeg.encode_jpeg(np.array(SOURCE), 92, colorsubsampling=name) for name in ("440", "411")},
    **{
        f"sampling {name}": sampled(203, 277, *bytes.fromhex(name))
        for name in ("141111", "421111", "241111", "311111", "231111", "121212", "221212", "222121", "112211", "412111")
    },
    "16-bit steps": saved(picture(403, 577, grain=300), qtables=[[*range(3, 129, 2), 300]] * 2),
    "grey": saved(SOURCE.convert("L"), quality=92),
    "grey that names a sampling": saved(SOURCE.convert("L"), quality=92, subsampling="4:2:0"),
    "few DC codes": saved(picture(203, 277, grain=900), quality=60, optimize=True),
    "finest": saved(SOURCE, quality=100, optimize=True, subsampling="4:4:4"),
    "restart rows": saved(SOURCE, quality=92, restart_marker_rows=1),
    **{f"restart {count}": saved(SOURCE, quality=92, restart_marker_blocks=count) for count in (1, 3, 7, 50)},
    **{f"{width} wide": saved(picture(163, width), quality=95) for width in (256, 257, 258, 259, 260, 261)},
}


@pytest.mark.parametrize("name", FILES)
def test_a_window_equals_the_full_decode_bit_for_bit(name):
    data, rng = FILES[name], np.random.default_rng(0)
    whole, table = np.asarray(upright(data)), seek.table(data)
    assert table[0] == seek.VERSION and len(table) < 0.05 * len(data)
    height, width, _ = whole.shape
    windows = [(row, column, row + 1, column + 1) for row in (0, 15, 16, height - 1) for column in (0, 16, width - 1)]
    windows += [(20, 0, 60, width), (0, 40, height, 70), (0, 0, height, width)]
    for top, left in zip(rng.integers(0, height, 60), rng.integers(0, width, 60), strict=True):
        windows.append((top, left, min(top + rng.integers(1, 120), height), min(left + rng.integers(1, 170), width)))
    with without_library():
        for (top, left, bottom, right), given in itertools.product(windows, [table, None][: 2 - ("restart" in name)]):
            assert np.array_equal(window(data, given, top, left, bottom, right), whole[top:bottom, left:right])


def test_a_table_spares_reading_the_rest_of_the_scan():
    data = FILES["4:2:0"]
    quarter = len(data) // 4
    spoilt = data[:quarter] + bytes(byte if byte in (0, 255) else 254 for byte in data[quarter : 2 * quarter])
    spoilt += data[2 * quarter :]
    box, expected = (170, 30, 200, 90), pictures.decode(data)[170:200, 30:90]
    with without_library():
        assert np.array_equal(window(spoilt, seek.table(data), *box), expected)
        with pytest.raises(AssertionError, match="library"):
            window(spoilt, None, *box)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_crops_are_the_same_with_a_table_under_each_rotation(orientation):
    data = saved(SOURCE, orientation=orientation, quality=92)
    images = [sl.Image((40, 56), "random", flip=True, scale=(0.02, 0.5)), sl.Image(50, "center", resize=90)]
    lossless = saved(PIL.Image.open(io.BytesIO(data)), "PNG", orientation)
    expected = [image(lossless, seed) for image in images for seed in range(12)]
    with without_library():
        found = [image(data, seed, table=seek.table(data)) for image in images for seed in range(12)]
    assert np.array_equal(np.concatenate(found, None), np.concatenate(expected, None))


def test_real_photos_have_small_tables_and_the_same_crops():
    image, files = sl.Image(224, "random"), real_photos()
    for seed, data in enumerate(files):
        table = seek.table(data)
        assert table or len(data) < seek.SMALLEST
        assert len(table or b"") < 0.05 * len(data)
        expected = image(saved(upright(data), "BMP"), seed)
        with without_library():
            assert np.array_equal(image(data, seed, table=table), expected)
            assert np.array_equal(image(data, seed, table=table if b"\xff\xd0" in data else None), expected)


def test_files_that_get_no_table():
    data = FILES["restart 7"]
    others = [saved(SOURCE, quality=92, progressive=True), saved(SOURCE.convert("CMYK")), saved(SOURCE, "PNG")]
    others += [
        saved(SOURCE, quality=92, keep_rgb=True),
        b"",
        saved(picture(32, 32)),
        saved(picture(32, 32), comment=bytes(20_000)),
    ]
    others += [
        data[:-2],
        data[:-500] + data[-2:],
        data[:-2] + b"\0" + data[-2:],
        data.replace(b"\xff\xd3", b"\xff\xd4"),
    ]
    assert [seek.table(other) for other in others] == [None] * len(others)


def test_a_table_of_another_file_or_version_is_not_used():
    """Restart markers show it, since only a table keeps such a file from the library."""
    data = FILES["restart 7"]
    table = seek.table(data)
    for wrong in (seek.table(FILES["restart 50"]), b"\2" + table[1:], table[:-8], table + bytes(8), table[:3]):
        with without_library(), pytest.raises(AssertionError, match="library"):
            window(data, wrong, 50, 50, 60, 60)
        assert np.array_equal(window(data, wrong, 50, 50, 60, 60), window(data, table, 50, 50, 60, 60))


def test_the_format_is_as_documented():
    """A flat picture has the same codes in each MCU but the first, so each word can be worked out by hand."""
    data = simplejpeg.encode_jpeg(np.full((128, 8192, 1), 130, np.uint8), 100, "GRAY", "Gray")
    words = np.frombuffer(seek.table(data), ">u8").tolist()
    stride = words[0] >> 32 & 0xFFFFFF
    assert words[0] == 1 << 56 | stride << 32 | len(data) and len(words) == -(-16 * 1024 // stride)
    # The DC value is 16, which takes 3 + 5 bits. A difference of 0 takes 2, and the end of a block 4.
    assert words[1:] == [6 + 6 * stride * k << 33 | 1040 << 22 | 1024 << 11 | 1024 for k in range(1, len(words))]


def test_damage_stays_in_bounds_and_changes_no_result(tmp_path):
    python("-m", "tests.codecs.fuzz_images", 1500, env={"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)})


def test_damage_and_forged_tables_touch_no_memory_beside_their_own():
    python("-m", "tests.codecs.fenced_images", 500)


def test_a_file_of_many_megabytes_gets_its_table_however_it_is_indexed(tmp_path):
    data = saved(picture(600, 800).resize((4000, 3000)), quality=98)
    assert len(data) > tar_scan.STRETCH
    with sl.Writer(tmp_path / "written") as out:
        for key in "ab":
            out.write(key, {"jpg": data})
            (tmp_path / "loose").mkdir(exist_ok=True)
            (tmp_path / "loose" / f"{key}.jpg").write_bytes(data)
    sl.pack_folder(tmp_path / "loose", tmp_path / "packed")
    (tmp_path / "indexed").mkdir()
    shutil.copy(next((tmp_path / "written").glob("*.tar")), tmp_path / "indexed")
    sl.index_shards(tmp_path / "indexed")
    for name in ("written", "packed", "indexed"):
        assert b"".join(path.read_bytes() for path in (tmp_path / name).rglob("*.seek")) == 2 * seek.table(data)
        assert [sample["jpg"] for sample in sl.open(tmp_path / name)] == [data, data]


def test_a_missing_file_of_tables_names_the_command_that_brings_it_back(tmp_path):
    with sl.Writer(tmp_path) as out:
        out.write("a", {"jpg": saved(picture(600, 800), quality=98)})
    next(tmp_path.rglob("*.seek")).unlink()

    def load():
        return list(sl.open(tmp_path).batch(1).decode({"jpg": sl.Image(32, crop="random")}).prefetch(to="numpy"))

    with pytest.raises(sl.SourceError, match="run `shardline index`"):
        load()
    sl.index_shards(tmp_path)
    assert len(load()) == 1
