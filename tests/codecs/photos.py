"""Small pictures for the image tests, and Pillow's answers for them."""

import io
from unittest import mock

import numpy as np
import PIL.Image
import PIL.ImageOps

from shardline.codecs import jpeg, resample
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


def relabelled(data, sampling):
    """Give a JPEG's luma another arrangement of its blocks, and keep the number of MCUs. Pillow writes only three."""
    row, out = jpeg.row_of(jpeg.as_array(data)), bytearray(data)
    at, (height, width) = row[jpeg.FRAME], row[:2].tolist()
    for place, side, old, new in (
        (5, height, row[jpeg.TALL], sampling & 15),
        (7, width, row[jpeg.WIDE], sampling >> 4),
    ):
        out[at + place : at + place + 2] = int(-(-side // old) * 8 * new - 3).to_bytes(2, "big")
    out[at + 11] = sampling
    return bytes(out)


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
