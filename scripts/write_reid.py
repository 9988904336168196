"""Pack re-identification datasets: python scripts/write_reid.py OUT [--root FOLDER ...]

With no --root, it draws a small one in the layout of Market-1501, where people differ in their clothes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import shardline as sl

CAMERAS = 6


def make_up(root: Path, people: int = 48) -> Path:
    rng = np.random.default_rng(0)
    for person in range(1, people + 1):
        shirt, trousers = rng.integers(0, 210, (2, 3))
        for frame in range(12):
            folder = root / ("bounding_box_train" if person % 3 else "query" if frame < 2 else "bounding_box_test")
            folder.mkdir(exist_ok=True)
            light, x = rng.uniform(0.8, 1.2), rng.integers(26, 38)
            image = Image.fromarray(rng.integers(90, 170, (8, 4, 3), np.uint8)).resize((64, 128))
            pen = ImageDraw.Draw(image)
            pen.ellipse((x - 8, 6, x + 8, 26), (220, 180, 150))
            pen.rectangle((x - 16, 26, x + 16, 70), tuple((light * shirt).astype(int)))
            pen.rectangle((x - 12, 70, x + 12, 122), tuple((light * trousers).astype(int)))
            pen.rectangle((x + 12, 56, x + 24, 80), (40, 30, 20))
            image.save(folder / f"{person:04d}_c{frame % CAMERAS + 1}s1_{frame:06d}_00.jpg")
    return root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the folder for the shards")
    parser.add_argument("--root", nargs="+", help="the folders of Market-1501, DukeMTMC-reID, VeRi, MSMT17 or CUHK03")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        packed = sl.pack_reid(given.root or make_up(Path(scratch)), given.out)
    people = sl.collators.ReId.people(packed.metadata)
    print(f"Packed {packed.samples} images, with {len(people)} people to train on.", *packed.notes)
