"""Small pictures for the image tests, and Pillow's answers for them."""

import io
from unittest import mock

import numpy as np
import PIL.Image
import PIL.ImageOps

import shardline as sl
from shardline.codecs import jpeg, pictures, resample
from tests.support import shared

BILINEAR = PIL.Image.Resampling.BILINEAR


def picture(height, width, seed=0, grain=40):
    """Return patches of strong colours with sharp edges, under noise."""
    rng = np.random.default_rng(seed)
    patches = PIL.Image.fromarray(rng.integers(0, 256, (7, 9, 3), np.uint8))
    pixels = np.asarray(patches.resize((width, height), PIL.Image.Resampling.NEAREST))
    return PIL.Image.fromarray((pixels + rng.normal(0, grain, pixels.shape)).clip(0, 255).astype(np.uint8))


def saved(image, kind="JPEG", orientation=None, **options):
    if orientation is not None:
        options["exif"] = PIL.Image.Exif()
        options["exif"][0x0112] = orientation
    stream = io.BytesIO()
    # Pillow guesses too small a buffer for noise with optimised tables.
    with mock.patch("PIL.ImageFile.MAXBLOCK", 1 << 20):
        image.save(stream, kind, **options)
    return stream.getvalue()


def sampled(height, width, *samplings):
    """Return a JPEG of random blocks with any samplings, such as 0x21 for 2 across and 1 down. Pillow writes three."""
    rng, symbols, codes = np.random.default_rng(0), [0x00, 0x03, 0x04, 0x13, 0x24], []
    tall, wide = max(both & 15 for both in samplings), max(both >> 4 for both in samplings)
    owners = [i for i, both in enumerate(samplings) for _ in range((both & 15) * (both >> 4))]
    last = [0] * len(samplings)
    for owner in owners * (-(-height // (8 * tall)) * -(-width // (8 * wide))):
        change = int(rng.integers(-99, 100)) - last[owner]
        last[owner], size = last[owner] + change, change.bit_length()
        codes += [f"{size:04b}", f"{change - (change < 0) & (1 << size) - 1:08b}"[8 - size :]]
        for code in rng.integers(1, len(symbols), 18):
            codes += [f"{code:04b}", f"{rng.integers(256):08b}"[: symbols[code] & 15]]
        codes.append("0000")
    bits = "".join(codes)
    scan = np.packbits([bit == "1" for bit in bits + "1" * (-len(bits) % 8)]).tobytes()
    frame = [byte for i, both in enumerate(samplings) for byte in (i + 1, both, 0)]
    segments = [
        (0xDB, [0, *[7] * 64]),
        (0xC0, [8, *divmod(height, 256), *divmod(width, 256), len(samplings), *frame]),
        (0xC4, [0x00, 0, 0, 0, 9, *[0] * 12, *range(9), 0x10, 0, 0, 0, len(symbols), *[0] * 12, *symbols]),
        (0xDA, [len(samplings), *(byte for i in range(len(samplings)) for byte in (i + 1, 0)), 0, 63, 0]),
    ]
    head = b"".join(bytes([0xFF, marker, 0, len(body) + 2, *body]) for marker, body in segments)
    return b"\xff\xd8" + head + scan.replace(b"\xff", b"\xff\0") + b"\xff\xd9"


def without_library():
    return mock.patch.object(pictures, "as_stored", side_effect=AssertionError("left to the library"))


def window(data, table, top, left, bottom, right):
    """Return a box of an image's pixels, at their own size."""
    size = bottom - top, right - left
    with mock.patch.object(sl.Image, "place", return_value=np.array([[top, left, *size, *size, 0, 0, 0]])):
        return sl.Image(size, layout="HWC")(data, table=table)


def upright(data):
    return PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data))).convert("RGB")


def by_pillow(picture, image, seed):
    """Return what `image` should make of an upright Pillow picture, as uint8 (H, W, 3)."""
    placed = image.place(np.array([picture.size[::-1]]), np.array([seed]))[0].tolist()
    top, left, height, width, rows, columns, row, column, _ = placed
    pixels = np.asarray(picture.crop((left, top, left + width, top + height)).resize((columns, rows), BILINEAR))
    pixels = pixels[row:, column:][: image.sides[0] or None, : image.sides[1] or None]
    return pixels[:, :: -1 if placed[resample.FLIP] else 1]


def distance(found, expected):
    assert found.shape == expected.shape
    return np.abs(found.astype(int) - expected).max()


def filled(image, files, tables=()):
    """Decode files together, each with its position as its seed."""
    out = np.zeros((len(files), *image.shape()), image.levels.dtype)
    cuts = np.cumsum([0, *map(len, files)])
    return out, image.fill(jpeg.as_array(b"".join(files)), cuts, tables, np.arange(len(files)), out)


def real_photos():
    return [path.read_bytes() for path in sorted(shared("imagenet").glob("*.JPEG"))]
