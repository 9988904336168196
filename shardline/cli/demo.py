"""The main job in small: a folder of pictures is packed, and a model learns their classes from the shards."""

import tempfile
import time
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import torch
from torch import nn

from shardline.cli.display import summary
from shardline.codecs.image import Image
from shardline.pipelines.dataset import open as open_dataset
from shardline.writers.folder import pack_folder

_SIDES = {"triangle": 3, "square": 4, "disc": 32}
_COLOURS = {"red": (210, 60, 50), "blue": (50, 90, 210)}
_EACH = 400


def draw_pictures(root: Path) -> None:
    """Fill a folder for each colour and shape with JPEGs of different sizes."""
    rng = np.random.default_rng(0)
    for colour, fill in _COLOURS.items():
        for shape, sides in _SIDES.items():
            folder = root / f"{colour} {shape}"
            folder.mkdir(parents=True)
            for number in range(_EACH):
                size = rng.integers(96, 160, 2)
                noise = PIL.Image.fromarray(rng.integers(150, 256, (8, 8, 3), np.uint8))
                picture = noise.resize(tuple(size.tolist()))
                circle = *(size * rng.uniform(0.42, 0.58, 2)).tolist(), float(size.min() * rng.uniform(0.28, 0.4))
                PIL.ImageDraw.Draw(picture).regular_polygon(circle, sides, rng.uniform(-15, 15), fill)
                picture.save(folder / f"{number}.jpg")


def run(epochs: int) -> None:
    with tempfile.TemporaryDirectory(prefix="shardline-demo-") as scratch:
        pictures, shards = Path(scratch, "pictures"), Path(scratch, "shards")
        draw_pictures(pictures)
        packed = pack_folder(pictures, shards, shard_size="4MB")
        classes = packed.metadata["classes"]
        print(f"Packed {summary(packed.samples, packed.shards, packed.bytes)}: {', '.join(classes)}")

        image = Image(32, crop="random", scale=(0.7, 1.0), flip=True, mean=0.5, std=0.25)
        batches = open_dataset(shards).shuffle(seed=0).batch(64).decode({"jpg": image, "cls": int})
        loader = batches.prefetch()
        # So small a model gains nothing from more threads, and on busy cores they spin while they wait for each other.
        torch.set_num_threads(1)
        torch.manual_seed(0)
        model = _model(len(classes))
        optimiser = torch.optim.Adam(model.parameters(), 3e-3)
        for epoch in range(1, epochs + 1):
            total, right, began = 0.0, 0, time.perf_counter()
            for batch in loader:
                scores = model(batch["jpg"])
                loss = nn.functional.cross_entropy(scores, batch["cls"])
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                total += loss.item()
                right += int((scores.argmax(1) == batch["cls"]).sum())
            rate = packed.samples / (time.perf_counter() - began)
            accuracy = right / packed.samples
            print(f"Epoch {epoch}: loss {total / len(loader):.3f}, accuracy {accuracy:.0%}, {rate:,.0f} samples/s")

        began = time.perf_counter()
        rate = sum(len(batch["cls"]) for batch in loader) / (time.perf_counter() - began)
        print(f"The loader alone gives {rate:,.0f} samples/s. Its slowest stage is {loader.stats()['slowest']}.")


def _model(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels, wider in ((3, 16), (16, 32), (32, 32)):
        layers += nn.Conv2d(channels, wider, 3, stride=2, padding=1), nn.BatchNorm2d(wider), nn.ReLU()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 4 * 4, classes))
