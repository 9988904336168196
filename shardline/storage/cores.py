"""How many cores this process may use."""

import os
import re

from loky import cpu_count

# From torchrun, Open MPI and srun. The last reads like "4(x3),2", and its first number stands for all machines.
RANKS_HERE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")


def usable_cores() -> int:
    """Return this process's share of the cores, given affinity, container limits and the machine's other ranks."""
    counts = (re.match(r"[1-9]\d*", os.environ.get(name, "")) for name in RANKS_HERE)
    ranks = next((int(count[0]) for count in counts if count), 1)
    cores, machine = cpu_count(), os.cpu_count() or 1
    allowed = len(getattr(os, "sched_getaffinity", lambda _: range(machine))(0))
    # All ranks draw on a container's quota. A launcher that pins each to its own cores has shared those out already.
    return min(cores, -(-(cores if cores < allowed else machine) // ranks))
