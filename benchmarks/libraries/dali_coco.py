"""NVIDIA DALI's COCO reader in a CPU pipeline."""

from collections.abc import Iterator
from pathlib import Path

from nvidia.dali import Pipeline, fn, types
from torch.utils.dlpack import from_dlpack

from benchmarks import images
from benchmarks.annotated import IMAGES, INSTANCES, SIDE
from benchmarks.libraries.dali import DISTRIBUTION
from benchmarks.workload import Batch

__all__ = ["DISTRIBUTION", "Loader"]


class Loader:
    def __init__(self, folder: Path, batch_size: int, threads: int) -> None:
        self.batch_size = batch_size
        # A deeper queue would start on the next epoch while the clock is stopped and another contestant runs.
        self.pipeline = Pipeline(batch_size, threads, device_id=None, seed=0, prefetch_queue_depth=1)
        with self.pipeline:
            data, boxes, labels = fn.readers.coco(
                file_root=str(folder / IMAGES),
                annotations_file=str(folder / INSTANCES),
                ltrb=True,
                ratio=True,
                shuffle_after_epoch=True,
                pad_last_batch=True,
                name="reader",
            )
            flip = fn.random.coin_flip()
            pixels = fn.crop_mirror_normalize(
                fn.resize(fn.decoders.image(data), size=(SIDE, SIDE)),
                mirror=flip,
                mean=[255 * mean for mean in images.MEAN],
                std=[255 * std for std in images.STD],
                dtype=types.FLOAT,
            )
            boxes = fn.bb_flip(boxes, ltrb=True, horizontal=flip) * SIDE
            self.pipeline.set_outputs(pixels, fn.pad(boxes, axes=0), fn.pad(labels, axes=0), labels.shape())
        self.pipeline.build()

    def __iter__(self) -> Iterator[Batch]:
        for left in range(self.pipeline.epoch_size("reader"), 0, -self.batch_size):
            pixels, boxes, labels, counts = (from_dlpack(output.as_tensor())[:left] for output in self.pipeline.run())
            yield {"images": pixels, "boxes": boxes, "labels": labels.long()[..., None], "counts": counts[:, 0]}
