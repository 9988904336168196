"""One file for each sample, read whole by a plain torch dataset."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.batching import Collate, from_records, torch_loader
from benchmarks.libraries.files import DISTRIBUTION, LISTING, write
from benchmarks.workload import Batch

__all__ = ["DISTRIBUTION", "load", "write"]


class _Files:
    def __init__(self, folder: Path) -> None:
        rows = map(str.split, (folder / LISTING).read_text().splitlines())
        self.paths, self.labels = zip(*((str(folder / name), int(label)) for name, label in rows), strict=True)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        with open(self.paths[index], "rb", buffering=0) as file:
            return {"data": file.readall(), "cls": self.labels[index]}


def load(folder: Path, batch_size: int, collate: Collate, workers: int, sampler: Any = None) -> Iterable[Batch]:
    """`sampler(labels)` gives the order of the samples, which is otherwise a shuffle."""
    files = _Files(folder)
    order = {"sampler": sampler(files.labels)} if sampler else {"shuffle": True}
    return torch_loader(files, workers, batch_size=batch_size, collate_fn=partial(from_records, collate), **order)
