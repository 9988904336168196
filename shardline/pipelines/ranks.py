"""Which share of the epoch this process takes."""

import multiprocessing
import multiprocessing.context
import os
import sys
from typing import Any

from shardline.errors import UsageError, whole_number

# Only `srun` sets the step's task count. A batch script has SLURM_NTASKS too, but is a single process.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMI_RANK", "PMI_SIZE"),
)
_MOST_WORKERS = 512


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Return the rank and the world size: as given, else from `torch.distributed`, else from the launcher."""
    if (rank is None) != (world_size is None):
        raise UsageError("only one of rank and world_size was given", "Give both, or neither.")
    if rank is None:
        rank, world_size = _detected()
    rank, world_size = whole_number("rank", rank, None), whole_number("world_size", world_size)
    if not 0 <= rank < world_size:
        raise UsageError(f"rank {rank} is outside a world of {world_size}", f"Give one from 0 to {world_size - 1}.")
    return rank, world_size


def _detected() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    for names in _LAUNCHERS:
        if all(os.environ.get(name) for name in names):
            try:
                return int(os.environ[names[0]]), int(os.environ[names[1]])
            except ValueError as cause:
                raise UsageError(f"{' and '.join(names)} are not both numbers", "Set or unset them.") from cause
    return 0, 1


def dataloader_worker() -> tuple[int, int] | None:
    """Return this process's number among the workers of a torch `DataLoader`, and their count, if it is one."""
    data = sys.modules.get("torch.utils.data")
    info = data and data.get_worker_info()
    return (info.id, info.num_workers) if info else None


class SharedEpoch:
    """The next epoch of each `DataLoader` worker. Workers are copies that die with each epoch, so without shared
    memory every epoch would be the first."""

    def __init__(self, epoch: int = 0, slots: Any = None) -> None:
        self._announced = epoch
        self._slots = slots or multiprocessing.RawArray("q", [epoch] * _MOST_WORKERS)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedEpoch, (self._announced, self._slots if multiprocessing.context.get_spawning_popen() else None)

    @property
    def moved(self) -> bool:
        """Whether workers have run since the last announcement."""
        return self._slots[0] != self._announced

    def announce(self, epoch: int) -> None:
        self._announced, self._slots[:] = epoch, [epoch] * _MOST_WORKERS

    def claim(self, worker: int, workers: int) -> int:
        epoch = self._slots[worker]
        for slot in range(worker, _MOST_WORKERS, workers):
            self._slots[slot] = epoch + 1
        return epoch
