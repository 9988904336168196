"""Source files for the sequence layouts."""

import numpy as np

import shardline as sl

SENTENCES = "the food was good\nbad food\nthe staff was rude\ngood\n"
VIDEOS = {"one": ([[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]], "aabbc"), "two": ([[11, 12, 13], [14, 15, 16]], "cbb")}


def write_videos(root, videos=VIDEOS, **bundles):
    """Write videos of features and one-letter labels, and bundles such as `train_split1="one.txt"`."""
    for folder in ("features", "groundTruth", "splits"):
        (root / folder).mkdir(parents=True)
    (root / "mapping.txt").write_text("0 a\n1 b\n2 c\n")
    for name, (features, labels) in videos.items():
        np.save(root / "features" / f"{name}.npy", features if hasattr(features, "dtype") else np.float32(features))
        (root / "groundTruth" / f"{name}.txt").write_text("".join(f"{label}\n" for label in labels))
    for name, content in bundles.items():
        (root / "splits" / f"{name.replace('_', '.')}.bundle").write_text(content)
    return root


def packed_text(folder, content=SENTENCES, name="text.txt", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    sl.pack_text(folder / name, folder / f"{name}-packed", **options)
    return sl.open(folder / f"{name}-packed")


def batches_of(batches, layout, **options):
    return list(batches.collate(layout).prefetch(to="numpy", **options))


def shard_bytes(folder):
    return [path.read_bytes() for path in sorted(folder.glob("*.tar"))], sl.open(folder).metadata
