"""What the peers share on the way from stored values to a batch."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, get_worker_info

from benchmarks.workload import Batch, Sample

CORES = len(os.sched_getaffinity(0))
WORKERS = (CORES, CORES * 3 // 2, 0)
# Divides evenly among each number of workers above when the number of cores is even.
SHARDS = 6 * CORES

Collate = Callable[[Sequence[Any], Sequence[int]], Batch]
"""Makes a batch from stored values and their labels."""


def empty(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """In a worker, allocate in shared memory as torch's default collate does, which saves copying the batch."""
    if get_worker_info() is None:
        return torch.empty(shape, dtype=dtype)
    storage = torch.UntypedStorage._new_shared(prod(shape) * dtype.itemsize)
    return torch.empty(0, dtype=dtype).set_(storage).view(*shape)


def raw(value: np.ndarray | bytes) -> bytes:
    """Peers store an array without a header, since each is fastest with plain bytes; the collate knows the type."""
    return value if isinstance(value, bytes) else value.tobytes()


def from_records(collate: Collate, records: Sequence[dict[str, Any]]) -> Batch:
    return collate([record["data"] for record in records], [record["cls"] for record in records])


def torch_loader(dataset: Any, workers: int, **arguments: Any) -> Iterable[Batch]:
    return DataLoader(dataset, num_workers=workers, persistent_workers=workers > 0, **arguments)


def in_order(samples: Iterable[Sample], size: int, collate: Collate) -> Iterator[Batch]:
    remaining = iter(samples)
    while group := list(islice(remaining, size)):
        yield collate([raw(value) for _, value, _ in group], [label for _, _, label in group])
