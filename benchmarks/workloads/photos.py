"""JPEG photos to float32 training crops."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import imaging
from benchmarks.images import Recipe
from benchmarks.workload import Sample, Source

RECIPE = Recipe((224, 224), "random", flip=True, batch=64)
SYNTHETIC = 128


def _files(source: Source) -> list[Path]:
    paths = source.photos.rglob("*") if source.photos else []
    return sorted(path for path in paths if path.suffix.lower() in (".jpg", ".jpeg"))


def _synthesise(seed: int) -> bytes:
    """Noise at several scales, which has about the size and the decoding cost of an ImageNet photo."""
    rng = np.random.default_rng(seed)
    size = (500, 375) if seed % 4 else (375, 500)
    pixels = np.full((size[1], size[0], 3), 115.0)
    for cells, strength in ((4, 40), (16, 20), (64, 14), (256, 12)):
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
        pixels += (np.asarray(noise.resize(size, Image.Resampling.BICUBIC)) - 127.5) * (strength / 64)
    return saved(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), 88, "4:4:4")


def saved(picture: Image.Image, quality: int, subsampling: str = "4:2:0") -> bytes:
    out = io.BytesIO()
    picture.save(out, "JPEG", quality=quality, subsampling=subsampling)
    return out.getvalue()


def origin(source: Source) -> str:
    files = _files(source)
    if not files:
        return "JPEGs (from SYNTHETIC images, as no photos were found)"
    return f"JPEGs (from {min(len(files), source.count):,} photos)"


def samples(source: Source) -> Iterator[Sample]:
    files = _files(source)
    made = [] if files else [_synthesise(seed) for seed in range(min(SYNTHETIC, source.count))]
    for index in range(source.count):
        label = index % len(files or made)
        yield f"{index:09d}", files[label].read_bytes() if files else made[label], label


def origin_of_pictures(source: Source) -> str:
    return origin(replace(source, count=SYNTHETIC))


def pictures(source: Source) -> list[Image.Image]:
    """Return some of the photos, decoded, for other workloads to make their images from."""
    few = samples(replace(source, count=SYNTHETIC))
    return [Image.open(io.BytesIO(data)).convert("RGB") for _, data, _ in few]


WORKLOAD = imaging.workload(RECIPE, origin, samples, count=4096, target=2)
