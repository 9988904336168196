"""Pack a COCO instances file: python scripts/write_detection.py OUT [--instances FILE]

With no --instances, it makes up a small one of coloured discs, up to three in an image.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

import shardline as sl

COLOURS = ["red", "lime", "blue"]


def make_up(folder: Path, count: int = 256) -> Path:
    rng, images, annotations = random.Random(0), [], []
    for number in range(count):
        image = Image.new("RGB", (rng.randrange(80, 120), rng.randrange(80, 120)), "grey")
        for colour in rng.sample(range(len(COLOURS)), rng.randrange(4)):
            side = rng.randrange(16, 32)
            x, y = rng.randrange(image.width - side), rng.randrange(image.height - side)
            ImageDraw.Draw(image).ellipse((x, y, x + side - 1, y + side - 1), COLOURS[colour])
            annotations.append({"image_id": number, "category_id": colour, "bbox": [x, y, side, side]})
        image.save(folder / f"{number}.jpg")
        images.append({"id": number, "file_name": f"{number}.jpg"})
    categories = [{"id": id, "name": name} for id, name in enumerate(COLOURS)]
    instances = folder / "instances.json"
    instances.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return instances


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the folder for the shards")
    parser.add_argument("--instances", help="the JSON file, with its images near it")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(f"Packed {sl.pack_coco(given.instances or make_up(Path(scratch)), given.out).samples} images.")
