"""One module for each workload, which defines `WORKLOAD`. Both environments import it, so it imports no contestant."""

from importlib import import_module
from pkgutil import iter_modules

from benchmarks.workload import Workload

NAMES = tuple(module.name for module in iter_modules(__path__))


def load(name: str) -> Workload:
    workload: Workload = import_module(f"{__name__}.{name}").WORKLOAD
    return workload
