"""NVIDIA DALI's CPU pipeline over loose JPEG files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nvidia.dali import Pipeline, fn, math, types
from torch.utils.dlpack import from_dlpack

from benchmarks import images
from benchmarks.libraries.files import LISTING, write
from benchmarks.workload import Batch

__all__ = ["DISTRIBUTION", "Photos", "write"]

DISTRIBUTION = "nvidia-dali-cuda130"
_CROP = {"random_area": images.AREA, "random_aspect_ratio": images.ASPECT, "num_attempts": images.ATTEMPTS}


class Photos:
    """`decoder` is "fused", which decodes only the crop, or "whole". `read` is "map" or "load".

    Batches reach torch without a copy.
    """

    def __init__(self, folder: Path, recipe: images.Recipe, threads: int, decoder: str, read: str) -> None:
        self.batch_size = recipe.batch
        # A deeper queue would start on the next epoch while the clock is stopped and another contestant runs.
        self.pipeline = Pipeline(recipe.batch, threads, device_id=None, seed=0, prefetch_queue_depth=1)
        with self.pipeline:
            data, labels = fn.readers.file(
                file_root=str(folder),
                file_list=str(folder / LISTING),
                shuffle_after_epoch=True,
                pad_last_batch=True,
                dont_use_mmap=read == "load",
                name="reader",
            )
            pixels = fn.crop_mirror_normalize(
                _cropped(data, recipe, decoder == "fused"),
                mirror=fn.random.coin_flip() if recipe.flip else 0,
                mean=[255 * mean for mean in images.MEAN],
                std=[255 * std for std in images.STD],
                dtype=types.FLOAT,
                output_layout="CHW",
            )
            self.pipeline.set_outputs(pixels, labels)
        self.pipeline.build()

    def __iter__(self) -> Iterator[Batch]:
        for left in range(self.pipeline.epoch_size("reader"), 0, -self.batch_size):
            pixels, labels = (from_dlpack(output.as_tensor())[:left] for output in self.pipeline.run())
            yield {"jpg": pixels, "cls": labels[:, 0].long()}


def _cropped(data: Any, recipe: images.Recipe, fused: bool) -> Any:
    if not recipe.crop:
        return fn.decoders.image(data)
    if not recipe.resize:
        if fused:
            return fn.resize(fn.decoders.image_random_crop(data, **_CROP), size=recipe.size)
        return fn.random_resized_crop(fn.decoders.image(data), size=recipe.size, **_CROP)
    if not fused:
        return fn.resize_crop_mirror(fn.decoders.image(data), resize_shorter=recipe.resize, crop=recipe.size)
    shape = fn.peek_image_shape(data, dtype=types.FLOAT)
    scale = math.min(shape[0], shape[1]) / recipe.resize
    down, across = (math.floor(scale * side + 0.5) for side in recipe.size)
    return fn.resize(fn.decoders.image_crop(data, crop_h=down, crop_w=across), size=recipe.size)
