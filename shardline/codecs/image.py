"""`Image`: how an image member becomes a tensor."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardline.codecs import filling, jpeg, pictures, resample
from shardline.codecs.arrays import Buffer
from shardline.codecs.filling import Canvas
from shardline.errors import UsageError, one_of, whole_number
from shardline.shards.native import Array, Bytes, Ints

_CROPS = {None: resample.WHOLE, "center": resample.CENTER, "random": resample.RANDOM}
_CHANNELS = {"RGB": resample.RGB, "BGR": resample.BGR, "L": resample.GREY}
_SCALING = ("mean", "std", "multiplier", "offset")
_DTYPES = ("uint8", "float16", "float32", "float64")


@dataclass(frozen=True)
class Image:
    """Decode an image of any format, turn it upright, and resize it with an antialiased bilinear filter.

    `size` is a side or (height, width); None keeps each image's own. With no `crop` the whole image is resized to
    it. `"random"` takes a box of `scale` times the area and a width-to-height `ratio`, as torchvision's
    RandomResizedCrop does. `"center"` resizes the short side to `resize` (by default, just enough to cover `size`)
    and takes the middle. `flip` mirrors half of the images.

    Pixels are uint8. With `mean` and `std`, in the order of `channels`, they are `(pixel / 255 - mean) / std` as
    float32 or `dtype`. With `multiplier` and `offset` instead, they are `pixel * multiplier + offset`. A float `dtype`
    alone gives `pixel / 255`. `member` is where the bytes come from, such as `"jpg;png"`, if not the field's name.
    """

    size: int | Sequence[int] | None = None
    crop: str | None = None
    _: KW_ONLY
    flip: bool = False
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    multiplier: float | Sequence[float] | None = None
    offset: float | Sequence[float] | None = None
    layout: str = "CHW"
    dtype: Any = None
    channels: str = "RGB"
    member: str | None = None
    resize: int | None = None
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        one_of("crop", self.crop, tuple(_CROPS))
        one_of("layout", self.layout, ("CHW", "HWC"))
        one_of("channels", self.channels, tuple(_CHANNELS))
        one_of("flip", self.flip, (True, False))
        if self.crop and self.size is None:
            raise UsageError(f"crop={self.crop!r} has no size to crop to", "Give one, as in Image(224, crop=...).")
        if self.resize is not None:
            one_of("crop, with resize given,", self.crop, ("center",))
            whole_number("resize", self.resize, max(self.sides))
        for name, pair in (("scale", self.scale), ("ratio", self.ratio)):
            if (
                np.shape(pair) != (2,)
                or np.asarray(pair).dtype.kind not in "iuf"
                or not 0 < pair[0] <= pair[1] < np.inf
            ):
                raise UsageError(f"{name} is {pair!r}", "Give (least, most), both above 0.")
        _ = self.sides, self.levels

    @functools.cached_property
    def sides(self) -> tuple[int, int]:
        """The output's height and width, or zeros."""
        if self.size is None:
            return 0, 0
        sides: Any = self.size if np.shape(self.size) == (2,) else (self.size, self.size)
        return whole_number("size", sides[0]), whole_number("size", sides[1])

    @functools.cached_property
    def levels(self) -> Array:
        """The output value of each channel for each of the 256 pixel values."""
        count, scaled = len(self.channels), any(getattr(self, name) is not None for name in _SCALING)
        name = getattr(self.dtype, "__name__", str(self.dtype or ("float32" if scaled else "uint8")))
        name = name.removeprefix("torch.")
        one_of("dtype, with the pixels scaled," if scaled else "dtype", name, _DTYPES[scaled:])
        values = np.tile(np.arange(256), (count, 1))
        if name == "uint8":
            return values.astype(np.uint8)
        scale, shift = self.scaling
        return (values * scale + shift).astype(name)

    @functools.cached_property
    def scaling(self) -> tuple[Array, Array]:
        """What a float pixel is multiplied by and what is then added, each of shape (channels, 1)."""
        if self.multiplier is not None or self.offset is not None:
            if self.mean is not None or self.std is not None:
                raise UsageError("the pixels are scaled in two ways", "Give mean and std, or multiplier and offset.")
            return self._per_channel("multiplier", 1), self._per_channel("offset", 0)
        mean, std = self._per_channel("mean", 0), self._per_channel("std", 1)
        if (mean > 1).any() or (std > 2).any():
            raise UsageError("mean and std look like values on the 0-255 scale", "Divide them by 255.")
        if not (std > 0).all():
            raise UsageError(f"std is {self.std!r}", "Give numbers above 0.")
        return 1 / (255 * std), -mean / std

    def _per_channel(self, name: str, default: float) -> Array:
        value, count = getattr(self, name), len(self.channels)
        try:
            numbers = np.asarray_chkfinite(default if value is None else value, float)
            return np.broadcast_to(numbers.reshape(-1, 1), (count, 1))
        except (TypeError, ValueError) as cause:
            remedy = f"Give one number, or {count} for channels={self.channels!r}."
            raise UsageError(f"{name} is {value!r}", remedy) from cause

    @property
    def seeks(self) -> bool:
        """Whether crops leave out part of each image, so that seek tables are worth fetching."""
        return self.crop is not None

    def shape(self, height: int = 0, width: int = 0) -> tuple[int, int, int]:
        """Return the output's shape, for an image of this size if `size` is None."""
        height, width = (height, width) if self.size is None else self.sides
        return (len(self.channels), height, width) if self.layout == "CHW" else (height, width, len(self.channels))

    def unscaled(self) -> "Image":
        """Return the same image as uint8, for a device that normalises it."""
        return dataclasses.replace(self, mean=None, std=None, multiplier=None, offset=None, dtype=None)

    def place(self, sizes: Ints, seeds: Ints) -> Ints:
        """Return the crop and the flip of images of `sizes` (height, width), in the form that `resample` names."""
        return resample.place(sizes, seeds, _CROPS[self.crop], *self.sides, self.resize or 0, self._limits)

    def render(self, pixels: Bytes, placed: Ints, out: Array | None = None) -> Array:
        """Write a placement of RGB `pixels` into `out`, or into a new array."""
        out = np.empty(self.shape(*pixels.shape[:2]), self.levels.dtype) if out is None else out
        self._canvas(out[None], *pixels.shape[:2]).draw(np.ascontiguousarray(pixels), placed, 1, 0)
        return out

    def fill(
        self, files: Bytes, cuts: Ints, tables: Sequence[Buffer | None], seeds: Ints, out: Array
    ) -> dict[int, Exception]:
        """Decode each file `files[cuts[i] : cuts[i + 1]]` into `out[i]`, and return the errors by row.

        The image must have a `size`. `tables` holds each file's seek table or None, or is empty.
        """
        return filling.fill(self._canvas(out), self.place, jpeg.as_array(files), cuts, tables, seeds)

    def __call__(self, data: Buffer, seed: int = 0, out: Array | None = None, table: Buffer | None = None) -> Array:
        """Decode one image file, with its seek `table` if it has one. `seed` decides the crop and the flip."""
        seeds = np.array([seed])
        if self.size is None:
            pixels = pictures.decode(data)
            return self.render(pixels, self.place(np.array([pixels.shape[:2]]), seeds)[0], out)
        out = np.empty(self.shape(), self.levels.dtype) if out is None else out
        if errors := self.fill(jpeg.as_array(data), np.array([0, len(data)]), [table], seeds, out[None]):
            raise errors[0]
        return out

    @functools.cached_property
    def _limits(self) -> Array:
        return np.array([*self.scale, *self.ratio, 0.5 * self.flip], float)

    @functools.cached_property
    def _style(self) -> resample.Style:
        # The kernel takes levels as integers, since it has no float16.
        levels = self.levels.view(f"u{self.levels.itemsize}")
        return _CHANNELS[self.channels], self.layout == "CHW", levels, np.concatenate(self.scaling, axis=1)

    def _canvas(self, out: Array, height: int = 0, width: int = 0) -> Canvas:
        shape, dtype = self.shape(height, width), self.levels.dtype
        if out.shape[1:] != shape or out.dtype != dtype or not out.flags.c_contiguous:
            raise UsageError(f"out holds {out.dtype} of {out.shape[1:]}", f"Give contiguous {dtype} of {shape}.")
        _, planar, levels, _ = self._style
        rows, columns = out.shape[2:] if planar else out.shape[1:3]
        return Canvas(rows, columns, self._style, out.reshape(len(out), -1).view(levels.dtype))
