"""Image files to upright RGB pixels, and back. The format is told by content, since names often lie."""

import contextlib
import io
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageFile
import simplejpeg

from shardline.codecs import huffman, jpeg
from shardline.codecs.arrays import Buffer, to_array
from shardline.codecs.resample import is_mirrored
from shardline.shards.native import Bytes, Ints

FORMATS = {
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif"), "JPEG"),
    **dict.fromkeys(("ppm", "pgm", "pbm", "pnm"), "PPM"),
    **dict.fromkeys(("tif", "tiff"), "TIFF"),
    **{name: name.upper() for name in ("png", "webp", "bmp", "gif", "avif")},
    "jp2": "JPEG2000",
}
COLUMNS = (".width", ".height")
MOST_PIXELS = 178_956_970
LONGEST_SIDE = 1_000_000
MOST_SCANS = 500

# Pillow reads more, but some of those formats start other programs.
_OPENED = sorted(set(FORMATS.values()) & set(PIL.Image.registered_extensions().values()))
_LOST = "the JPEG is cut or corrupt: some of its pixels have no data"
_SIGNS_OF_LOSS = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 100}, "TIFF": {"quality": 100}, "WEBP": {"lossless": True}}


def describe(head: Buffer, size: int) -> tuple[int, int] | None:
    """Return an image's width and height once it is upright."""
    if header := jpeg.header_of(head):
        height, width, orientation, _ = header
    else:
        try:
            with _open(head) as image:
                (width, height), orientation = image.size, _orientation(image)
        except Exception:  # Pillow's readers raise many kinds. Decoding reports it.
            return None
    return (height, width) if orientation > 4 else (width, height)


def decode(data: Buffer) -> Bytes:
    """Return uint8 pixels of shape (height, width, 3). Alpha is dropped and 16 bits are scaled to 8."""
    file = jpeg.as_array(data)
    pixels, orientation = as_stored(file, jpeg.row_of(file))
    if orientation == 1:
        return pixels
    # Moving whole pixels is several times faster than moving their channels.
    down, across = (-1 if is_mirrored(orientation, axis) else 1 for axis in range(2))
    cells = pixels.view("V3")[::down, ::across]
    return (cells.swapaxes(0, 1) if orientation > 4 else cells).copy().view(np.uint8)


def is_only_alpha(data: Buffer) -> bool:
    """Whether all of an image is one colour, and its picture lies in the alpha that decoding drops."""
    with _open(data) as image:
        _check_size(*image.size)
        if not image.has_transparency_data:
            return False
        return [band.entropy() > 0 for band in image.convert("RGBA").split()] == [False, False, False, True]


def as_stored(data: Bytes, header: Ints, room: Callable[[int], Bytes] | None = None) -> tuple[Bytes, int]:
    """Return an image's RGB pixels before any rotation, and its EXIF orientation. `room` may lend them memory."""
    height, width, orientation, components, plain = header[: jpeg.PLAIN + 1].tolist()
    _check_size(width, height)
    if not plain and data[:2].tobytes() == b"\xff\xd8" and jpeg.scans(data) > MOST_SCANS:
        raise ValueError(f"it has more than the {MOST_SCANS} scans that a JPEG may have")
    if components:
        # Pillow's rule for CMYK is the one that users know, so libjpeg-turbo only checks that such a file is whole.
        pixels = _decode_jpeg(data, plain, room(3 * height * width) if room else None, components == 4)
        if pixels is not None and components != 4:
            return pixels, orientation
        # libjpeg-turbo tells only of the first oddity, and a harmless one may hide a loss.
        if plain and huffman.lacks_blocks(data, header):
            raise ValueError(_LOST)
    with _open(data.data) as image:
        _check_size(*image.size)
        orientation = orientation or _orientation(image)
        if image.mode[0] not in "IF":
            # A palette with transparency converts without a warning only by way of RGBA.
            return np.array((image.convert("RGBA") if image.mode == "P" else image).convert("RGB")), orientation
        deep = np.asarray(image)
        if image.mode == "F" or deep.min() < 0 or deep.max() > 65535:
            raise ValueError("its pixels are 32-bit numbers, which have no 8-bit scale")
        return np.repeat(np.rint(deep / np.float32(257)).astype(np.uint8)[..., None], 3, axis=2), orientation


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


class _Leniency(threading.local):
    """Stands in for a true `LOAD_TRUNCATED_IMAGES`, and is false only in a thread that is reading an image for us.

    Some libraries set that switch when they are imported, and Pillow then makes up the rest of a cut file.
    """

    ours = False

    def __bool__(self) -> bool:
        return not self.ours


_LENIENCY: Any = _Leniency()


@contextlib.contextmanager
def _open(data: Buffer) -> Iterator[PIL.Image.Image]:
    if PIL.ImageFile.LOAD_TRUNCATED_IMAGES:
        PIL.ImageFile.LOAD_TRUNCATED_IMAGES = _LENIENCY
    _LENIENCY.ours = True
    try:
        with PIL.Image.open(io.BytesIO(data), formats=_OPENED) as image:
            yield image
    except PIL.Image.DecompressionBombError as error:
        raise ValueError(str(error)) from None
    except PIL.UnidentifiedImageError:
        raise ValueError(f"its {len(data)} bytes, starting {bytes(data[:16])!r}, are no image") from None
    finally:
        _LENIENCY.ours = False


def _decode_jpeg(data: Bytes, plain: bool, buffer: Bytes | None, tiny: bool) -> Bytes | None:
    """Return None for a file with an oddity, which Pillow may well read. It would make up the rest of a cut one."""
    try:
        return simplejpeg.decode_jpeg(data, buffer=buffer, min_height=tiny, min_width=tiny)
    except ValueError as error:
        if plain and "Premature end of JPEG file" in str(error):
            # If only the end marker is missing, all pixels are there.
            return _decode_jpeg(np.append(data, np.array([0xFF, jpeg.EOI], np.uint8)), False, buffer, tiny)
        if any(sign in str(error).lower() for sign in _SIGNS_OF_LOSS):
            raise ValueError(_LOST) from error
        return None


def _check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS or max(width, height) > LONGEST_SIDE:
        limits = f"{MOST_PIXELS:,} pixels and {LONGEST_SIDE:,} a side"
        raise ValueError(f"it has {width:,} x {height:,} pixels, and the limits are {limits}")


def _orientation(image: PIL.Image.Image) -> int:
    """Return the orientation that the header's EXIF data names. Pillow turns a TIFF, which has none there, itself."""
    exif = PIL.Image.Exif()
    with contextlib.suppress(Exception):  # Broken EXIF data is common, and leaves the picture itself sound.
        exif.load(image.info.get("exif", b""))
        if (orientation := exif.get(PIL.ExifTags.Base.Orientation, 1)) in range(1, 9):
            return int(orientation)
    return 1
