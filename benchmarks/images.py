"""The peers' ways from JPEG bytes to a cropped, flipped and normalised batch."""

import io
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import simplejpeg
import torch
from PIL import Image

from benchmarks.batching import empty
from benchmarks.workload import Batch

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
AREA = (0.08, 1.0)
ASPECT = (3 / 4, 4 / 3)
ATTEMPTS = 10

_SCALE = (1 / (255 * np.array(STD))).astype(np.float32).reshape(3, 1, 1)
_SHIFT = -(np.array(MEAN) / STD).astype(np.float32).reshape(3, 1, 1)
_CACHED_VALUES = 1 << 17

Box = tuple[int, int, int, int]


@dataclass(frozen=True, slots=True)
class Recipe:
    """What is done to each image, in the terms of `sl.Image`. With no `crop`, the files have the `size` already."""

    size: tuple[int, int]
    crop: str | None
    flip: bool
    batch: int
    resize: int | None = None

    def __str__(self) -> str:
        steps = [f"short side to {self.resize}"] * bool(self.resize)
        steps += [f"{self.crop} crop to {self.size[0]}"] * bool(self.crop) + ["flip"] * self.flip
        return ", ".join([*steps, "normalise", "float32 CHW", f"batches of {self.batch}"])

    def box(self, width: int, height: int) -> Box:
        """Return the part of an image that the output shows, which spares resizing the rest."""
        if not self.resize:
            return _draw_box(width, height)
        down, across = (round(side * min(width, height) / self.resize) for side in self.size)
        left, top = (width - across) // 2, (height - down) // 2
        return left, top, left + across, top + down


def _draw_box(width: int, height: int) -> Box:
    """The distribution of torchvision's RandomResizedCrop, without the cost of its tensor operations."""
    for _ in range(ATTEMPTS):
        area = width * height * random.uniform(*AREA)
        aspect = ASPECT[0] * (ASPECT[1] / ASPECT[0]) ** random.random()
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            break
    else:
        across, down = min(width, round(height * ASPECT[1])), min(height, round(width / ASPECT[0]))
        left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down


def _reduced(box: Box, recipe: Recipe) -> tuple[int, Box]:
    """Return the most that libjpeg may shrink an image by while the box still covers the output, and that box."""
    spare = min((box[3] - box[1]) // recipe.size[0], (box[2] - box[0]) // recipe.size[1])
    factor = next(factor for factor in (8, 4, 2, 1) if factor <= max(spare, 1))
    return factor, (box[0] // factor, box[1] // factor, box[2] // factor, box[3] // factor)


def _resized(pixels: torch.Tensor, box: Box, recipe: Recipe) -> np.ndarray:
    left, top, right, bottom = box
    # The vectorised uint8 kernel needs channels last, with strides that say so.
    crop = pixels[None, top:bottom, left:right].contiguous().permute(0, 3, 1, 2)
    resized: np.ndarray = torch.nn.functional.interpolate(crop, recipe.size, mode="bilinear", antialias=True)[0].numpy()
    return resized


def _with_pillow(data: bytes, recipe: Recipe, reduce: bool = False) -> np.ndarray:
    image: Image.Image = Image.open(io.BytesIO(data))
    box = recipe.box(*image.size) if recipe.crop else None
    if box and reduce:
        factor, box = _reduced(box, recipe)
        image.draft("RGB", (image.width // factor, image.height // factor))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if box:
        image = image.resize(recipe.size[::-1], Image.Resampling.BILINEAR, box=box)
    return np.asarray(image).transpose(2, 0, 1)


def _with_torchvision(data: bytes, recipe: Recipe) -> np.ndarray:
    # Only the peers' environment has torchvision.
    from torchvision.io import ImageReadMode, decode_image

    image = decode_image(torch.frombuffer(data, dtype=torch.uint8), ImageReadMode.RGB)
    if not recipe.crop:
        return np.asarray(image.numpy())
    return _resized(image.permute(1, 2, 0), recipe.box(image.shape[2], image.shape[1]), recipe)


def _with_simplejpeg(data: bytes, recipe: Recipe, reduce: bool = False) -> np.ndarray:
    if not recipe.crop:
        return np.asarray(simplejpeg.decode_jpeg(data).transpose(2, 0, 1))
    height, width, *_ = simplejpeg.decode_jpeg_header(data)
    box = recipe.box(width, height)
    factor, box = _reduced(box, recipe) if reduce else (1, box)
    pixels = simplejpeg.decode_jpeg(data, min_height=-(-height // factor), min_width=-(-width // factor))
    return _resized(torch.from_numpy(pixels), box, recipe)


EXACT = {"simplejpeg": _with_simplejpeg, "torchvision": _with_torchvision, "pillow": _with_pillow}
REDUCING = {f"{name} reduced": partial(EXACT[name], reduce=True) for name in ("simplejpeg", "pillow")}  # type: ignore[call-arg]
"""These trade accuracy for speed: they decode a large photo at a half, a quarter or an eighth of its size."""
_DECODERS = EXACT | REDUCING


def crop(values: Sequence[bytes], labels: Sequence[int], recipe: Recipe, decoder: str) -> Batch:
    """Decode, crop, resize and flip into `jpg`: uint8, shape (B, 3, *recipe.size)."""
    pixels, decode = empty((len(values), 3, *recipe.size), torch.uint8), _DECODERS[decoder]
    for target, data in zip(pixels.numpy(), values, strict=True):
        image = decode(data, recipe)
        target[...] = image[..., ::-1] if recipe.flip and random.random() < 0.5 else image
    return {"jpg": pixels, "cls": torch.tensor(labels)}


def normalise(batch: Batch) -> Batch:
    pixels = empty(batch["jpg"].shape, torch.float32)
    targets, sources = pixels.numpy(), batch["jpg"].numpy()
    # A few images at a time, so that the second pass finds them in the cache. torch's threads would fight the workers.
    step = max(1, _CACHED_VALUES // sources[0].size)
    for at in range(0, len(sources), step):
        target = np.multiply(sources[at : at + step], _SCALE, out=targets[at : at + step])
        target += _SHIFT
    return {**batch, "jpg": pixels}
