"""What the workloads of the sequence layouts share. Their batches have no `cls`, so a digest stands for a sample."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from xxhash import xxh32_intdigest

from benchmarks.checks import DisagreementError, Tally
from benchmarks.workload import Batch, Job, Source, Summary


@dataclass
class Epochs(Job):
    """`size` counts the samples of a batch."""

    loader: Iterable[Batch]
    size: Callable[[Batch], int]

    def epoch(self) -> Iterator[int]:
        return map(self.size, self.loader)


@dataclass
class ListLoader:
    """Shuffles a list for each epoch, and makes each batch when the loop asks for it."""

    items: list[Any]
    size: int
    make: Callable[[list[Any]], Batch]

    def __iter__(self) -> Iterator[Batch]:
        random.shuffle(self.items)
        return (self.make(self.items[at : at + self.size]) for at in range(0, len(self.items), self.size))


def pack(write: Callable[[Path, Source], Path], packer: Callable[..., Any], folder: Path, source: Source) -> None:
    """Store the samples as a user would: write the loose files, and pack those."""
    with TemporaryDirectory(dir=folder.parent) as loose:
        packer(write(Path(loose), source), folder)


def summarise(
    batches: Iterable[Batch], unpad: Callable[[Batch], list[np.ndarray]], collate: Callable[[Sequence[bytes]], Batch]
) -> Summary:
    """Take each batch apart into its samples. Collating those anew must give every tensor of the batch again."""
    tally = Tally()
    for batch in batches:
        values = [value.tobytes() for value in unpad(batch)]
        for name, tensor in collate(values).items():
            found = batch[name]
            if not (found.dtype == tensor.dtype and found.is_contiguous() and torch.equal(found, tensor)):
                raise DisagreementError(f"{name} is not laid out as it should be")
        tally.add({"cls": torch.tensor(list(map(xxh32_intdigest, values)))}, "cls", ())
    return tally.summary()
