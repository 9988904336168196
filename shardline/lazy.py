"""Public names that are imported on first use, so that `import shardline` loads no heavy library."""

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_pauses: list[None] = []


def exports(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Return the `__getattr__` of a package. `homes` gives, for modules below it, the names that each provides."""
    modules = {name: module for module, names in homes.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with collector_paused():
            value = getattr(importlib.import_module(f"{package}.{modules[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return find


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing and compiling make so many objects that the collector would search the whole heap again and again."""
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.pop()


# The thread that would end a pause does not live on in a forked child.
os.register_at_fork(after_in_child=lambda: gc.enable() if _pauses else None)
