"""Image files to upright RGB pixels, and back. The format is told by content, since names often lie."""

import contextlib
import io
from typing import Any

import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageOps
import simplejpeg

from shardline.codecs import jpeg
from shardline.codecs.arrays import Buffer, to_array
from shardline.shards.native import Bytes

FORMATS = {
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif"), "JPEG"),
    **dict.fromkeys(("ppm", "pgm", "pbm", "pnm"), "PPM"),
    **dict.fromkeys(("tif", "tiff"), "TIFF"),
    **{name: name.upper() for name in ("png", "webp", "bmp", "gif", "avif")},
    "jp2": "JPEG2000",
}
COLUMNS = (".width", ".height")
MOST_PIXELS = 178_956_970

# Pillow reads more, but some of those formats start other programs.
_OPENED = sorted(set(FORMATS.values()) & set(PIL.Image.registered_extensions().values()))
_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 100}, "TIFF": {"quality": 100}, "WEBP": {"lossless": True}}


def describe(head: Buffer, size: int) -> tuple[int, int] | None:
    """Return an image's width and height once it is upright."""
    if header := jpeg.header_of(head):
        width, height, orientation = header.width, header.height, header.orientation
    else:
        try:
            with _open(head) as image:
                # Asking a PNG for EXIF data that it has not shown yet would decode all of it.
                orientation = image.getexif().get(PIL.ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
                width, height = image.size
        except Exception:  # Pillow's readers raise many kinds. Decoding reports it.
            return None
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def decode(data: Buffer) -> Bytes:
    """Return uint8 pixels of shape (height, width, 3). Alpha is dropped and 16 bits are scaled to 8."""
    header = jpeg.header_of(data)
    if header and header.components in (1, 3) and header.height * header.width <= MOST_PIXELS:
        # libjpeg-turbo is strict here. Pillow then tells a harmless oddity from a cut file.
        with contextlib.suppress(ValueError):
            return _upright(simplejpeg.decode_jpeg(data), header.orientation)
    with _open(data) as image:
        PIL.ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] not in "IF":
            # A palette with transparency converts without a warning only by way of RGBA.
            return np.array((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))
        deep = np.asarray(image)
        if image.mode == "F" or deep.min() < 0 or deep.max() > 65535:
            raise ValueError("its pixels are 32-bit numbers, which have no 8-bit scale")
        return np.repeat(np.rint(deep / 257).astype(np.uint8)[..., None], 3, axis=2)


def encode(value: Any, kind: str) -> bytes:
    """Save a Pillow image, or an array (H, W) or (H, W, 1 | 3 | 4) of uint8, or of floats from 0 to 1."""
    if not isinstance(value, PIL.Image.Image):
        pixels = to_array(value)
        if pixels.dtype.kind == "f":
            if not (pixels.min() > -0.001 and pixels.max() < 1.001):
                raise ValueError("float pixels must lie between 0 and 1")
            pixels = (np.clip(pixels, 0, 1) * 255).astype(np.uint8)
        if pixels.dtype not in (np.uint8, np.uint16, np.bool_):
            raise ValueError(f"pixels of {pixels.dtype} have no known scale: make them uint8")
        value = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    stream = io.BytesIO()
    value.save(stream, kind, **_OPTIONS.get(kind, {}))
    return stream.getvalue()


def _open(data: Buffer) -> PIL.Image.Image:
    try:
        return PIL.Image.open(io.BytesIO(data), formats=_OPENED)
    except PIL.UnidentifiedImageError:
        raise ValueError(f"its {len(data)} bytes, starting {bytes(data[:16])!r}, are no image") from None


def _upright(pixels: Bytes, orientation: int) -> Bytes:
    if orientation == 1:
        return pixels
    # Moving whole pixels is several times faster than moving their channels.
    cells = pixels.view("V3")
    cells = cells[:: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1]
    return (cells.swapaxes(0, 1) if orientation > 4 else cells).copy().view(np.uint8)
