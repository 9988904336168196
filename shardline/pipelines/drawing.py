"""Tell from a function's code whether it can reach a global random generator, however rarely it does."""

import contextlib
import dis
import functools
import inspect
import itertools
import random
import sys
from collections import deque
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_MOST_OBJECTS = 3000
_MOST_ITEMS = 64
_OPAQUE = {*sys.stdlib_module_names, "numpy", "torch", "shardline"}
_TORCH_FUNCTIONS = {
    *("rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm"),
    *("bernoulli", "dropout", "multinomial", "normal", "poisson"),
}
_TENSOR_METHODS = {"bernoulli_", "cauchy_", "exponential_", "geometric_", "normal_", "random_", "uniform_"}
_ENTRIES = ("__call__", "forward")

Reached = tuple[Any, Any]
"""A value, and the object that it is an attribute of, if any."""


def may_draw(function: Any) -> bool:
    """Follow the names in its code through globals, closures, modules and objects, nearest first. Nothing is run."""
    waiting: deque[tuple[Reached, frozenset[str]]] = deque([((function, None), frozenset())])
    seen: dict[tuple[int, frozenset[str]], Any] = {}
    while waiting and len(seen) < _MOST_OBJECTS:
        (value, owner), names = waiting.popleft()
        if isinstance(value, FunctionType):
            names = frozenset(name for code in _codes(value.__code__) for name in code.co_names)
        if isinstance(value, str | bytes | int | float | np.ndarray | None) or (id(value), names) in seen:
            continue
        seen[id(value), names] = value
        if _draws(value) or (names & _TENSOR_METHODS and not _is_opaque(value)):
            return True
        waiting.extend((reached, names) for reached in _reached(value, owner, sorted(names)))
    return False


def _draws(value: Any) -> bool:
    if not inspect.isroutine(value):
        return False
    generators = random.random.__self__, np.random.mtrand._rand  # type: ignore[attr-defined]
    if any(getattr(value, "__self__", None) is generator for generator in generators):
        return True
    return _package(value) == "torch" and getattr(value, "__name__", "") in _TORCH_FUNCTIONS


def _reached(value: Any, owner: Any, names: list[str]) -> Iterator[Reached]:
    values: list[Any] = []
    if isinstance(value, MethodType | staticmethod | classmethod):
        yield value.__func__, getattr(value, "__self__", owner)
    elif isinstance(value, FunctionType):
        values = [vars(value).get("__wrapped__")]
        if not _is_opaque(value):
            values += [owner, value.__defaults__, value.__kwdefaults__, *_outer_values(value)]
    elif isinstance(value, functools.partial):
        values = [value.func, value.args, value.keywords]
    elif type(value) in (list, tuple, dict):
        values = _items(value)
    elif isinstance(value, ModuleType):
        values = [vars(value).get(name) for name in names]
    elif not isinstance(value, BuiltinFunctionType):
        yield from ((inspect.getattr_static(value, name, None), value) for name in (*_ENTRIES, *names))
        values = _items(value)
        if callable(value) and not isinstance(value, type):
            values += getattr(value, "__dict__", {}).values()
    yield from ((found, None) for found in values)


def _items(value: Any) -> list[Any]:
    """Return what a list, a tuple or a dict holds, without running a subclass's code."""
    for kind, items in ((list, list.__iter__), (tuple, tuple.__iter__), (dict, dict.values)):
        if issubclass(type(value), kind):
            return list(itertools.islice(items(value), _MOST_ITEMS))
    return []


def _outer_values(function: FunctionType) -> list[Any]:
    """Return the globals, the closure's values and the imports that a function uses. Of a module, only the attribute
    that it takes counts, so that `rng.normal(np.sum(x))` is not taken for `np.random.normal`."""
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not set yet.
            scope[name] = cell.cell_contents
    values: list[Any] = []
    module = None
    for step in (step for code in _codes(function.__code__) for step in dis.get_instructions(code)):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            values.append(scope.get(step.argval))
        elif step.opname == "IMPORT_NAME":
            values += map(sys.modules.get, (step.argval.partition(".")[0], step.argval))
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and module:
            values[-1] = vars(module).get(step.argval)
        elif step.opname != "EXTENDED_ARG" or not module:
            module = None
            continue
        module = values[-1] if isinstance(values[-1], ModuleType) else None
    return values


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", None)).partition(".")[0]


def _is_opaque(value: Any) -> bool:
    return not isinstance(value, FunctionType) or _package(value) in _OPAQUE
