"""NVIDIA DALI's CPU pipeline over loose JPEG files."""

from collections.abc import Iterator
from pathlib import Path

from nvidia.dali import Pipeline, fn, types
from torch.utils.dlpack import from_dlpack

from benchmarks import images
from benchmarks.libraries.files import LISTING, write
from benchmarks.workload import Batch

__all__ = ["DISTRIBUTION", "Photos", "write"]

DISTRIBUTION = "nvidia-dali-cuda130"
_CROP = {"random_area": images.AREA, "random_aspect_ratio": images.ASPECT, "num_attempts": images.ATTEMPTS}


class Photos:
    """`decoder` is "fused", which decodes only the crop, or "whole". Batches reach torch without a copy."""

    def __init__(self, folder: Path, batch_size: int, threads: int, decoder: str) -> None:
        self.batch_size = batch_size
        # A deeper queue would start on the next epoch while the clock is stopped and another contestant runs.
        self.pipeline = Pipeline(batch_size, threads, device_id=None, seed=0, prefetch_queue_depth=1)
        with self.pipeline:
            data, labels = fn.readers.file(
                file_root=str(folder),
                file_list=str(folder / LISTING),
                shuffle_after_epoch=True,
                pad_last_batch=True,
                name="reader",
            )
            size = (images.SIDE, images.SIDE)
            if decoder == "fused":
                pixels = fn.resize(fn.decoders.image_random_crop(data, **_CROP), size=size)
            else:
                pixels = fn.random_resized_crop(fn.decoders.image(data), size=size, **_CROP)
            pixels = fn.crop_mirror_normalize(
                pixels,
                mirror=fn.random.coin_flip(),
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
