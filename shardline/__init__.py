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
    from shardline.codecs.extensions import Codec, register_codec
    from shardline.codecs.image import Image
    from shardline.collators.layout import Column, Field
    from shardline.collators.padding import Pad
    from shardline.pipelines.batches import Batches
    from shardline.pipelines.dataset import Dataset, concat, mix, open
    from shardline.pipelines.loader import Loader
    from shardline.pipelines.rescuing import rescue
    from shardline.pipelines.resharding import pack_shards
    from shardline.pipelines.samples import Samples
    from shardline.pipelines.verifying import verify
    from shardline.writers.caffe import pack_caffe, pack_caffe2
    from shardline.writers.coco import pack_coco
    from shardline.writers.folder import pack_folder
    from shardline.writers.indexing import index_shards
    from shardline.writers.packing import Packed, pack
    from shardline.writers.parts import File, Item, Part, Sample, key_for
    from shardline.writers.reid import pack_reid
    from shardline.writers.segmentation import pack_segmentation
    from shardline.writers.table import pack_table
    from shardline.writers.text import pack_text
    from shardline.writers.tfrecord import pack_tfrecord
    from shardline.writers.voc import pack_voc
    from shardline.writers.voxels import pack_voxels
    from shardline.writers.writer import Writer

__getattr__ = lazy.exports(
    __name__,
    {
        "codecs.extensions": "Codec register_codec",
        "codecs.image": "Image",
        "collators.layout": "Column Field",
        "collators.padding": "Pad",
        "pipelines.batches": "Batches",
        "pipelines.dataset": "Dataset concat mix open",
        "pipelines.loader": "Loader",
        "pipelines.samples": "Samples",
        "pipelines.rescuing": "rescue",
        "pipelines.verifying": "verify",
        "pipelines.resharding": "pack_shards",
        "writers.caffe": "pack_caffe pack_caffe2",
        "writers.coco": "pack_coco",
        "writers.folder": "pack_folder",
        "writers.indexing": "index_shards",
        "writers.packing": "Packed pack",
        "writers.parts": "File Item Part Sample key_for",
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
    "Codec",
    "Column",
    "Dataset",
    "DecodeError",
    "Field",
    "File",
    "Image",
    "Item",
    "Loader",
    "Packed",
    "Pad",
    "Part",
    "Sample",
    "Samples",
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
    "key_for",
    "mix",
    "open",
    "pack",
    "pack_caffe",
    "pack_caffe2",
    "pack_coco",
    "pack_folder",
    "pack_reid",
    "pack_segmentation",
    "pack_shards",
    "pack_table",
    "pack_text",
    "pack_tfrecord",
    "pack_voc",
    "pack_voxels",
    "register_codec",
    "rescue",
    "verify",
]


def __dir__() -> list[str]:
    return __all__
