"""Values to batch tensors: padding, and the target layouts that `collate` takes."""

from typing import TYPE_CHECKING

from shardline import lazy

if TYPE_CHECKING:
    from shardline.collators.classification import Classification
    from shardline.collators.detection import Detection
    from shardline.collators.layout import Assembly, Draft, Layout, Undecodable
    from shardline.collators.octrees import Octrees
    from shardline.collators.padding import Misfit
    from shardline.collators.reid import ReId
    from shardline.collators.segmentation import Segmentation
    from shardline.collators.sentences import AnnotatedSentences, Sentences
    from shardline.collators.voxels import Voxels

__getattr__ = lazy.exports(
    __name__,
    {
        "classification": "Classification",
        "detection": "Detection",
        "layout": "Assembly Draft Layout Undecodable",
        "octrees": "Octrees",
        "padding": "Misfit",
        "reid": "ReId",
        "segmentation": "Segmentation",
        "sentences": "AnnotatedSentences Sentences",
        "voxels": "Voxels",
    },
)

__all__ = [
    "AnnotatedSentences",
    "Assembly",
    "Classification",
    "Detection",
    "Draft",
    "Layout",
    "Misfit",
    "Octrees",
    "ReId",
    "Segmentation",
    "Sentences",
    "Undecodable",
    "Voxels",
]


def __dir__() -> list[str]:
    return __all__
