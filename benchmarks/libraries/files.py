"""One file for each sample and a list of labels, read by a plain torch dataset."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.batching import Collate, from_records, torch_loader
from benchmarks.workload import Batch, Sample

DISTRIBUTION = "numpy"
LISTING = "labels.txt"


def write(folder: Path, samples: Iterable[Sample], member: str, count: int) -> None:
    folder.mkdir(parents=True)
    with (folder / LISTING).open("w") as listing:
        for key, value, label in samples:
            path = folder / f"{key}.{member}"
            if isinstance(value, bytes):
                path.write_bytes(value)
            else:
                np.save(path, value)
            print(path.name, label, file=listing)


class _Arrays:
    def __init__(self, folder: Path, read: str) -> None:
        lines = (folder / LISTING).read_text().splitlines()
        self.entries = [(str(folder / name), int(label)) for name, label in map(str.split, lines)]
        self.read: Callable[[str], np.ndarray] = partial(np.load, mmap_mode=None if read == "load" else "r")
        if read == "map once":
            maps = {path: self.read(path) for path, _ in self.entries}
            # Touch every page now, or a short trial would see only the cost of the first epoch.
            for array in maps.values():
                array.max()
            self.read = maps.__getitem__

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, label = self.entries[index]
        return {"data": self.read(path), "cls": label}


def load(folder: Path, batch_size: int, collate: Collate, workers: int, read: str) -> Iterable[Batch]:
    """`read` is "load" or "map" for each use of a file, or "map once", which keeps every file open."""
    return torch_loader(
        _Arrays(folder, read), workers, batch_size=batch_size, shuffle=True, collate_fn=partial(from_records, collate)
    )
