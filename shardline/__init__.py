"""Feed model training from WebDataset tar shards."""

import importlib
from typing import TYPE_CHECKING, Any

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
    from shardline.collators.padding import Pad
    from shardline.pipelines.batches import Batches
    from shardline.pipelines.dataset import Dataset, concat, mix, open
    from shardline.pipelines.loader import Loader
    from shardline.pipelines.recipe import Column, Field
    from shardline.writers.folder import pack_folder
    from shardline.writers.indexing import index_shards
    from shardline.writers.writer import Writer

# Names are imported on first use, so that `import shardline` and `shardline --help` load no heavy library.
_HOMES = {
    "Image": "codecs.image",
    "Pad": "collators.padding",
    "Batches": "pipelines.batches",
    **dict.fromkeys(("Dataset", "concat", "mix", "open"), "pipelines.dataset"),
    "Loader": "pipelines.loader",
    **dict.fromkeys(("Column", "Field"), "pipelines.recipe"),
    "pack_folder": "writers.folder",
    "index_shards": "writers.indexing",
    "Writer": "writers.writer",
}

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
    "concat",
    "index_shards",
    "mix",
    "open",
    "pack_folder",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardline' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"shardline.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
