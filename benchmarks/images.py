"""The peers' two ways from JPEG bytes to a randomly cropped, flipped and normalised batch."""

import io
import math
import random
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from benchmarks.batching import empty
from benchmarks.workload import Batch

SIDE = 224
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
AREA = (0.08, 1.0)
ASPECT = (3 / 4, 4 / 3)
ATTEMPTS = 10

_SCALE = (1 / (255 * np.array(STD))).astype(np.float32).reshape(3, 1, 1)
_SHIFT = -(np.array(MEAN) / STD).astype(np.float32).reshape(3, 1, 1)


def _draw_box(width: int, height: int) -> tuple[int, int, int, int]:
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


def _with_pillow(data: bytes) -> np.ndarray:
    image: Image.Image = Image.open(io.BytesIO(data))
    if image.mode != "RGB":
        image = image.convert("RGB")
    image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box=_draw_box(*image.size))
    return np.asarray(image).transpose(2, 0, 1)


def _with_torchvision(data: bytes) -> np.ndarray:
    # Only the peers' environment has torchvision.
    from torchvision.io import ImageReadMode, decode_image

    image = decode_image(torch.frombuffer(data, dtype=torch.uint8), ImageReadMode.RGB)
    left, top, right, bottom = _draw_box(image.shape[2], image.shape[1])
    # The vectorised uint8 kernel needs channels last, with strides that say so.
    crop = image.permute(1, 2, 0)[None, top:bottom, left:right].contiguous().permute(0, 3, 1, 2)
    resized: np.ndarray = torch.nn.functional.interpolate(crop, SIDE, mode="bilinear", antialias=True)[0].numpy()
    return resized


DECODERS = {"torchvision": _with_torchvision, "pillow": _with_pillow}


def crop(values: Sequence[bytes], labels: Sequence[int], decoder: str) -> Batch:
    """Decode, crop, resize and flip into `jpg`: uint8, shape (B, 3, SIDE, SIDE)."""
    pixels = empty((len(values), 3, SIDE, SIDE), torch.uint8)
    for target, data in zip(pixels.numpy(), values, strict=True):
        image = DECODERS[decoder](data)
        target[...] = image[..., ::-1] if random.random() < 0.5 else image
    return {"jpg": pixels, "cls": torch.tensor(labels)}


def normalise(batch: Batch) -> Batch:
    pixels = empty(batch["jpg"].shape, torch.float32)
    # One image at a time, so that the second pass finds it in the cache. torch's threads would fight the workers.
    for target, image in zip(pixels.numpy(), batch["jpg"].numpy(), strict=True):
        np.multiply(image, _SCALE, out=target)
        target += _SHIFT
    return {**batch, "jpg": pixels}
