"""torchvision in a DataLoader over a COCO folder.

Boxes are plain tensors that are scaled and flipped by hand, which is faster than `tv_tensors` in a `Compose`.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms.v2 import functional

from benchmarks import images
from benchmarks.annotated import SIDE, read_coco
from benchmarks.batching import empty, torch_loader
from benchmarks.workload import Batch

DISTRIBUTION = "torchvision"

Item = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class _Photos:
    def __init__(self, folder: Path, decoder: str) -> None:
        self.decoder, self.entries = decoder, []
        for path, listed in read_coco(folder):
            corners = torch.tensor([(x, y, x + w, y + h) for _, (x, y, w, h) in listed]).reshape(-1, 4)
            self.entries.append((str(path), corners, torch.tensor([label for label, _ in listed], dtype=torch.int64)))

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Item:
        path, corners, labels = self.entries[index]
        image = Image.open(path).convert("RGB") if self.decoder == "pillow" else decode_image(path, ImageReadMode.RGB)
        height, width = functional.get_size(image)
        image, corners = (
            functional.resize(image, [SIDE, SIDE]),
            corners * torch.tensor([SIDE / width, SIDE / height] * 2),
        )
        if random.random() < 0.5:
            image = functional.horizontal_flip(image)
            corners[:, 0::2] = SIDE - corners[:, [2, 0]]
        return functional.pil_to_tensor(image) if self.decoder == "pillow" else image, corners, labels


def _collate(items: Sequence[Item], normalises: bool) -> Batch:
    pixels, corners, labels = zip(*items, strict=True)
    batch = {
        "jpg": torch.stack(pixels, out=empty((len(items), 3, SIDE, SIDE), torch.uint8)),
        "boxes": pad_sequence(corners, batch_first=True),
        "labels": pad_sequence(labels, batch_first=True)[..., None],
        "counts": torch.tensor([len(each) for each in labels]),
    }
    return images.normalise(batch) if normalises else batch


class Loader:
    """`normalise` says who does that: the "worker", or the "caller", to whom workers then send uint8."""

    def __init__(self, folder: Path, batch_size: int, workers: int, decoder: str, normalise: str) -> None:
        self.late = normalise == "caller"
        collate = partial(_collate, normalises=not self.late)
        self.loader: Iterable[Batch] = torch_loader(
            _Photos(folder, decoder), workers, batch_size=batch_size, shuffle=True, collate_fn=collate
        )

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.loader:
            finished = dict(images.normalise(batch) if self.late else batch)
            yield {"images": finished.pop("jpg"), **finished}
