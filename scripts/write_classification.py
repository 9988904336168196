"""Pack a table of images and classes: python scripts/write_classification.py OUT [--table FILE]

With no --table, it makes up a small one of noisy stripes, whose direction is the class.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import shardline as sl

DIRECTIONS = {"flat": (1, 0), "upright": (0, 1), "rising": (1, 1), "falling": (1, -1)}


def make_up(folder: Path, each: int = 64) -> Path:
    rng, lines = np.random.default_rng(0), ["path,label"]
    for name, (down, across) in DIRECTIONS.items():
        for number in range(each):
            rows, columns = np.indices(rng.integers(48, 64, size=2))
            stripes = 60 * np.sin(0.6 * (down * rows + across * columns) + rng.uniform(0, 7))
            pixels = rng.normal(stripes[..., None] + rng.uniform(90, 160, size=3), 20)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{name}{number}.jpg")
            lines.append(f"{name}{number}.jpg,{name}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the folder for the shards")
    parser.add_argument("--table", help="a CSV, JSON lines or Parquet file with paths and labels")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(f"Packed {sl.pack_table(given.table or make_up(Path(scratch)), given.out).samples} images.")
