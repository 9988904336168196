import io
import struct
import tracemalloc
import zlib

import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.PngImagePlugin
import pytest

import shardline as sl
from shardline.codecs import jpeg, pictures
from tests.codecs.photos import by_pillow, distance, picture, sampled, saved, upright

SOURCE = picture(45, 70)
TRANSLUCENT = PIL.Image.merge("RGBA", (*SOURCE.split(), SOURCE.getchannel(0)))
KINDS = {
    "colour": saved(SOURCE),
    "grey": saved(SOURCE.convert("L")),
    "progressive": saved(SOURCE, progressive=True),
    "cmyk": saved(SOURCE.convert("CMYK")),
    "cmyk, turned": saved(SOURCE.convert("CMYK"), orientation=6),
    "rgb jpeg": saved(SOURCE, keep_rgb=True),
    "two pictures": saved(SOURCE, "MPO", save_all=True, append_images=[picture(9, 9)]),
    "png": saved(SOURCE, "PNG"),
    "rgba": saved(TRANSLUCENT, "PNG"),
    "grey and alpha": saved(TRANSLUCENT.convert("LA"), "PNG"),
    "palette": saved(SOURCE.quantize(50), "PNG"),
    "one bit": saved(SOURCE.convert("1"), "PNG"),
    **{kind: saved(SOURCE, kind) for kind in ("GIF", "BMP", "WEBP", "TIFF", "PPM", "JPEG2000")},
    "packed tiff": saved(SOURCE, "TIFF", compression="tiff_lzw"),
    "text ppm": b"P3 70 45 255 " + " ".join(map(str, SOURCE.tobytes())).encode(),
}


@pytest.fixture(params=[False, True])
def lenient(request, monkeypatch):
    """Other libraries set this switch of Pillow's for the whole process when they are imported."""
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", request.param)
    return request.param


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(width, height, depth, colours, lines):
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colours, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def claiming(data, side):
    at = jpeg.row_of(jpeg.as_array(data))[jpeg.FRAME]
    return data[: at + 5] + struct.pack(">HH", side, side) + data[at + 9 :]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_pillows_pixels(kind, lenient):
    data, image = KINDS[kind], sl.Image(24, "random", flip=True, layout="HWC")
    whole = upright(data)
    assert np.array_equal(pictures.decode(data), whole)
    assert pictures.describe(data, len(data)) == whole.size
    assert distance(image(data, 3), by_pillow(whole, image, 3)) <= 2


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency_keeps_its_colours():
    indexed = SOURCE.quantize(50)
    assert np.array_equal(pictures.decode(saved(indexed, "PNG", transparency=bytes(range(50)))), indexed.convert("RGB"))


def test_sixteen_bits_are_scaled_and_not_clipped():
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    files = [saved(PIL.Image.fromarray(levels * 257), kind) for kind in ("PNG", "TIFF", "PPM")]
    lines = b"".join(b"\0" + np.repeat(line * 257, 3).astype(">u2").tobytes() for line in levels)
    for data in (*files, png(16, 16, 16, 2, lines)):
        assert np.array_equal(pictures.decode(data), np.dstack([levels] * 3))


def test_float_pixels_are_refused():
    with pytest.raises(ValueError, match="32-bit"):
        pictures.decode(saved(PIL.Image.new("F", (4, 4), 0.5), "TIFF"))


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"two pictures"}))
def test_a_cut_file_raises(kind, lenient):
    data = KINDS[kind]
    for size in range(0, len(data) - 40, len(data) // 23):
        with pytest.raises((ValueError, OSError, SyntaxError)):
            sl.Image(8, "center")(data[:size])
    assert bool(PIL.ImageFile.LOAD_TRUNCATED_IMAGES) == lenient


@pytest.mark.parametrize("kind", ["colour", "grey", "cmyk"])
def test_a_cut_jpeg_raises_even_with_an_end_marker(kind):
    with pytest.raises(ValueError, match="cut or corrupt"):
        pictures.decode(KINDS[kind][:-200] + b"\xff\xd9")


def with_oddity(data, name):
    """Return a JPEG with the same pixels, of which libjpeg-turbo complains before it comes to them."""
    header = jpeg.row_of(jpeg.as_array(data))
    at, size, new = {
        "JFIF version": (11, 1, b"\3"),
        "stray bytes": (header[jpeg.FRAME], 0, b"stray\xff\0"),
        "range of coefficients": (header[jpeg.DATA] - 2, 1, b"\0"),
        "spare bytes before a restart": (data.find(b"\xff\xd0"), 0, bytes(20) + b"\xff"),
    }[name]
    return data[:at] + new + data[at + size :]


@pytest.mark.parametrize(
    "name", ["JFIF version", "stray bytes", "range of coefficients", "spare bytes before a restart"]
)
def test_a_harmless_oddity_hides_no_loss(name):
    sound = saved(SOURCE, restart_marker_blocks=1)
    data = with_oddity(sound, name)
    for decode in (pictures.decode, sl.Image((45, 70), layout="HWC")):
        assert np.array_equal(decode(data), upright(sound))
        for lossy in (data[:-30] + data[-2:], data[: data.rindex(b"\xff\xd3")] + data[-2:]):
            with pytest.raises(ValueError, match="cut or corrupt"):
                decode(lossy)


def test_a_cut_jpeg_of_a_rare_sampling_raises():
    data = sampled(50, 60, 0x42, 0x11, 0x11)
    assert np.array_equal(pictures.decode(data), upright(data))
    with pytest.raises(ValueError, match="cut or corrupt"):
        sl.Image(8)(data[:-100] + data[-2:])


@pytest.mark.parametrize("options", [{}, {"progressive": True}])
def test_lost_restart_intervals_and_codes_of_no_table_raise(options):
    data = saved(SOURCE, restart_marker_blocks=2, **options)
    second, third = data.index(b"\xff\xd1"), data.index(b"\xff\xd2")
    ones = data[: second + 2] + b"\xff\0" * 200 + data[third:]
    for lossy in (data[:second] + data[-2:], data[:second] + data[third:], ones):
        with pytest.raises(ValueError, match="cut or corrupt"):
            sl.Image(8)(lossy)


def test_oddities_that_lose_no_pixels_are_read():
    data = KINDS["colour"]
    at = jpeg.row_of(jpeg.as_array(data))[jpeg.FRAME]
    odd = [data[:-2], data + b"more", data[:-2] + bytes(40) + data[-2:], data[:at] + b"\xff\xff" + data[at:]]
    odd += [data[:at] + b"stray" + data[at:], saved(SOURCE, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")]
    for variant in (*odd, saved(SOURCE, orientation=0), saved(SOURCE, orientation=9)):
        assert np.array_equal(sl.Image((45, 70), layout="HWC")(variant), upright(data))
        assert pictures.describe(variant, len(variant)) == (70, 45)


@pytest.mark.parametrize("endian", "<>")
def test_exif_in_either_byte_order(endian):
    exif = PIL.Image.Exif()
    exif.endian, exif[0x010F], exif[0x0112] = endian, "maker", 8
    assert jpeg.header_of(saved(SOURCE, exif=exif)) == (45, 70, 8, 3)


def test_the_index_and_the_decoder_agree_where_only_xmp_names_a_rotation():
    xmp, info = b'<rdf:Description tiff:Orientation="6"/>', PIL.PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", xmp.decode())
    for data in (saved(SOURCE, xmp=xmp), saved(SOURCE.convert("CMYK"), xmp=xmp), saved(SOURCE, "PNG", pnginfo=info)):
        assert pictures.decode(data).shape[1::-1] == pictures.describe(data, len(data)) == (70, 45)


@pytest.mark.parametrize("pillows_limit", [PIL.Image.MAX_IMAGE_PIXELS, None])
def test_bombs_are_refused_before_memory_is_taken(pillows_limit, monkeypatch):
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", pillows_limit)
    bombs = [claiming(KINDS[kind], 60_000) for kind in ("colour", "progressive", "cmyk")]
    bombs += [png(60_000, 60_000, 8, 2, b"\0"), png(50_000_000, 1, 1, 0, b"\0"), b"P6 60000 60000 255 "]
    sl.Image(8)(KINDS["png"])
    tracemalloc.start()
    try:
        for bomb in bombs:
            with pytest.raises(ValueError, match="limit"):
                sl.Image(8)(bomb)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_jpeg_of_endless_scans_is_refused():
    data = KINDS["progressive"]
    last = data[data.rindex(b"\xff\xda") : -2]
    with pytest.raises(ValueError, match="500 scans"):
        pictures.decode(data[:-2] + last * 500 + data[-2:])


def test_formats_that_would_start_another_program_are_not_opened():
    stream = io.BytesIO()
    SOURCE.save(stream, "EPS")
    with pytest.raises(ValueError, match="no image"):
        pictures.decode(stream.getvalue())
