"""How many cores and how much memory this process may use."""

import contextlib
import os
import re
from pathlib import Path, PurePosixPath

from loky import cpu_count

# From torchrun, Open MPI and srun. The last reads like "4(x3),2", and its first number stands for all machines.
RANKS_HERE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")

GROUPS, GROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def usable_cores() -> int:
    """Return this process's share of the cores, given affinity, container limits and the machine's other ranks."""
    counts = (re.match(r"[1-9]\d*", os.environ.get(name, "")) for name in RANKS_HERE)
    ranks = next((int(count[0]) for count in counts if count), 1)
    cores, machine = cpu_count(), os.cpu_count() or 1
    allowed = len(getattr(os, "sched_getaffinity", lambda _: range(machine))(0))
    # All ranks draw on a container's quota. A launcher that pins each to its own cores has shared those out already.
    return min(cores, -(-(cores if cores < allowed else machine) // ranks))


def usable_memory() -> int:
    """Return the bytes of memory that the machine has, or that a container or a job may use of it."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with contextlib.suppress(OSError):
        for line in GROUPS.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if name := _LIMIT_FILES.get(controller):
                # A container sees its own group at the root, whatever the path. A Slurm job's limit is on a parent.
                own = PurePosixPath(path.lstrip("/"))
                files = (GROUP_ROOT / controller / group / name for group in (own, *own.parents))
                texts = (file.read_text().strip() for file in files if file.exists())
                limits += [int(text) for text in texts if text != "max"]
    return min(limits)
