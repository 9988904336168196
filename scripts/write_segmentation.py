"""Pack an action segmentation dataset: python scripts/write_segmentation.py OUT [--root FOLDER]

With no --root, it makes up a small one in which each action shifts the features in a way of its own.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import shardline as sl

ACTIONS = ["background", "take", "open", "pour", "stir", "close"]


def make_up(root: Path, videos: int = 24, channels: int = 32) -> Path:
    rng = np.random.default_rng(0)
    shifts = rng.normal(size=(channels, len(ACTIONS)))
    for folder in ("features", "groundTruth", "splits"):
        (root / folder).mkdir()
    (root / "mapping.txt").write_text("".join(f"{id} {action}\n" for id, action in enumerate(ACTIONS)))
    for video in range(videos):
        labels = np.repeat(rng.integers(len(ACTIONS), size=6), rng.integers(15, 60, size=6))
        np.save(root / "features" / f"video{video}.npy", rng.normal(shifts[:, labels], 3))
        (root / "groundTruth" / f"video{video}.txt").write_text("".join(f"{ACTIONS[id]}\n" for id in labels))
        with (root / "splits" / f"{'train' if video % 4 else 'test'}.split1.bundle").open("a") as bundle:
            print(f"video{video}.txt", file=bundle)
    return root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the folder for the shards")
    parser.add_argument("--root", help="the folder with features/, groundTruth/, mapping.txt and splits/")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        packed = sl.pack_segmentation(given.root or make_up(Path(scratch)), given.out)
    print(f"Packed {packed.samples} videos of {len(packed.metadata['classes'])} classes.", *packed.notes)
