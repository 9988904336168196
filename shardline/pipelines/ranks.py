"""Which share of the epoch this process takes."""

import multiprocessing
import multiprocessing.context
import os
import sys
import weakref
from typing import Any, NamedTuple

from shardline.errors import UsageError, whole_number

# Only `srun` sets the step's task count. A batch script has SLURM_NTASKS too, but is a single process.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMI_RANK", "PMI_SIZE"),
)
_MOST_WORKERS = 512
_SEEDS = 1 << 28
_PASS = 0x9E3779B1  # Far from the steps between the seeds that users choose.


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


class Worker(NamedTuple):
    """One of the `total` workers of a torch `DataLoader`. All that were started together have the same `seed`."""

    number: int
    total: int
    seed: int


def dataloader_worker() -> Worker | None:
    data = sys.modules.get("torch.utils.data")
    info = data and data.get_worker_info()
    return Worker(info.id, info.num_workers, (info.seed - info.id) % _SEEDS) if info else None


class SharedEpoch:
    """The next epoch of each `DataLoader` worker. Workers are copies that die with each epoch, so without shared
    memory every epoch would be the first. Any other process that gets a copy, such as a rank, counts on its own.

    A slot holds `epoch * _SEEDS + seed`, the seed being that of the last worker to use it. It is written in one go.
    One more slot is 0, or if the announced epoch begins midway, a negative number that no announcement had before.
    """

    def __init__(self, epoch: int = 0, slots: Any = None) -> None:
        self._announced, self._owner = epoch, None if slots else os.getpid()
        self._slots = slots or _slots_for(epoch)
        self._midway = self._slots[-1]
        _SHARED.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedEpoch, (self._announced, self.own() if multiprocessing.context.get_spawning_popen() else None)

    def own(self) -> Any:
        if self._owner != os.getpid() and not dataloader_worker():
            self._owner = os.getpid()
            self._slots = _slots_for(self._announced)
        return self._slots

    @property
    def claimed(self) -> int | None:
        """The next epoch, if workers have run since the last announcement."""
        epoch = max(self.own()[:]) // _SEEDS
        return None if epoch == self._announced else epoch

    @property
    def missed_state(self) -> bool:
        """Whether a state was loaded after this worker had got its copy of the loader."""
        return self._slots[-1] not in (0, self._midway)

    def announce(self, epoch: int, midway: bool) -> None:
        self._midway -= midway
        self.own()[:] = [epoch * _SEEDS] * _MOST_WORKERS + [self._midway * midway]
        self._announced = epoch

    def claim(self, worker: Worker, passes: int = 0) -> int:
        """Return the epoch of the worker's new pass, even if it was ended before it could claim an earlier one.

        Persistent workers keep their seed, so the `passes` that each has begun tell theirs apart.
        """
        slots, worker = self._slots[:-1], worker._replace(seed=(worker.seed + passes * _PASS) % _SEEDS)
        epoch = max(slots) // _SEEDS
        if any(slot % _SEEDS == (worker.seed + _PASS) % _SEEDS for slot in slots):
            return epoch  # This worker started so late that its pass has been given up.
        if slots[worker.number] // _SEEDS < epoch and epoch * _SEEDS + worker.seed in slots:
            epoch -= 1  # Another worker of this pass came first.
        for slot in range(worker.number, _MOST_WORKERS, worker.total):
            self._slots[slot] = (epoch + 1) * _SEEDS + worker.seed
        return epoch


def _slots_for(epoch: int) -> Any:
    return multiprocessing.RawArray("q", [epoch * _SEEDS] * _MOST_WORKERS + [0])


_SHARED: "weakref.WeakSet[SharedEpoch]" = weakref.WeakSet()

os.register_at_fork(before=lambda: [shared.own() for shared in list(_SHARED)])
