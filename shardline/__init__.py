"""Feed model training from WebDataset tar shards."""

from typing import TYPE_CHECKING

from shardline import collators, lazy
from shardline.errors import (
    DecodeError,
    ShardError,
    ShardlineError,
    SourceError,
    StageError,
    StateError,
    UsageError,
    WriteError,
)

if TYPE_CHECKING:
    from shardline.codecs.image import Image
    from shardline.collators.layout import Column, Field
    from shardline.collators.padding import Pad
    from shardline.pipelines.batches import Batches
    from shardline.pipelines.dataset import Dataset, concat, mix, open
    from shardline.pipelines.loader import Loader
    from shardline.writers.folder import pack_folder
    from shardline.writers.indexing import index_shards
    from shardline.writers.writer import Writer

__getattr__ = lazy.exports(
    __name__,
    {
        "codecs.image": "Image",
        "collators.layout": "Column Field",
        "collators.padding": "Pad",
        "pipelines.batches": "Batches",
        "pipelines.dataset": "Dataset concat mix open",
        "pipelines.loader": "Loader",
        "writers.caffe": "pack_caffe pack_caffe2",
        "writers.coco": "pack_coco",
        "writers.folder": "pack_folder",
        "writers.indexing": "index_shards",
        "writers.reid": "pack_reid",
        "writers.segmentation": "pack_segmentation",
        "writers.table": "pack_table",
        "writers.text": "pack_text",
        "writers.tfrecord": "pack_tfrecord",
        "writers.voc": "pack_voc",
        "writers.voxels": "pack_voxels",
        "writers.writer": "Writer",
    },
)

__all__ = [
    "Batches",
    "Column",
    "Dataset",
    "DecodeError",
    "Field",
    "Image",
    "Loader",
    "Pad",
    "ShardError",
    "ShardlineError",
    "SourceError",
    "StageError",
    "StateError",
    "UsageError",
    "WriteError",
    "Writer",
    "collators",
    "concat",
    "index_shards",
    "mix",
    "open",
    "pack_folder",
]


def __dir__() -> list[str]:
    return __all__
