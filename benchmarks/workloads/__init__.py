"""One module for each workload, which defines `WORKLOAD`. Both environments import it, so it imports no contestant."""

from importlib import import_module

from benchmarks.workload import Workload

NAMES = ("photos", "tokens", "features", "writing")


def load(name: str) -> Workload:
    workload: Workload = import_module(f"{__name__}.{name}").WORKLOAD
    return workload
