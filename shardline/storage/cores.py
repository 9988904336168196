"""How many cores this process may use."""

import contextlib
import os

from loky import cpu_count


def usable_cores() -> int:
    """Return this process's share of the cores, given affinity, container limits and the machine's other ranks."""
    cores = cpu_count()
    with contextlib.suppress(KeyError, ValueError, ZeroDivisionError):
        # A launcher that pins each rank to its own cores has shared them out already.
        cores = min(cores, -(-(os.cpu_count() or cores) // int(os.environ["LOCAL_WORLD_SIZE"])))
    return cores
