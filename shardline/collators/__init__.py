"""Values to batch tensors: padding, and the target layouts that `collate` takes."""

from shardline import lazy

__getattr__ = lazy.exports(
    __name__,
    {
        "layout": "Assembly Draft Layout Undecodable",
        "padding": "Misfit",
        "segmentation": "Segmentation",
        "sentences": "AnnotatedSentences Sentences",
        "classification": "Classification",
        "detection": "Detection",
        "reid": "ReId",
        "voxels": "Voxels",
        "octrees": "Octrees",
    },
)
