"""Made-up boxes for images, and a COCO folder of them."""

import io
import json
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from benchmarks.workload import Sample

INSTANCES, IMAGES = "instances.json", "images"
CLASSES = 80
SIDE = 300

Box = tuple[int, list[float]]
"""A label from 1, and x, y, width and height in pixels."""


def boxes_of(number: int, width: int, height: int) -> list[Box]:
    """Up to 14 boxes, COCO's 7 on average. Their middles lie on the left, so that a flip shows."""
    rng, boxes = random.Random(number), []
    for _ in range(number * 7 % 15):
        shares = rng.uniform(0, 0.25), rng.uniform(0, 0.5), rng.uniform(0.05, 0.45), rng.uniform(0.05, 0.45)
        box = [round(share * side, 2) for share, side in zip(shares, (width, height) * 2, strict=True)]
        boxes.append((rng.randint(1, CLASSES), box))
    return boxes


def write_coco(folder: Path, samples: Iterable[Sample]) -> None:
    (folder / IMAGES).mkdir(parents=True)
    images, annotations = [], []
    for number, (key, data, _) in enumerate(samples):
        (folder / IMAGES / f"{key}.jpg").write_bytes(data)
        width, height = Image.open(io.BytesIO(data)).size
        images.append({"id": number, "file_name": f"{key}.jpg", "width": width, "height": height})
        for label, box in boxes_of(number, width, height):
            annotations.append({"id": len(annotations), "image_id": number, "category_id": label, "bbox": box})
    categories = [{"id": label, "name": f"class {label}"} for label in range(1, CLASSES + 1)]
    (folder / INSTANCES).write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )


def read_coco(folder: Path) -> Iterator[tuple[Path, list[Box]]]:
    instances, boxes = json.loads((folder / INSTANCES).read_text()), defaultdict(list)
    for annotation in instances["annotations"]:
        boxes[annotation["image_id"]].append((annotation["category_id"], annotation["bbox"]))
    return ((folder / IMAGES / image["file_name"], boxes[image["id"]]) for image in instances["images"])
