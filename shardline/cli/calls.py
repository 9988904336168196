"""Calls that can be both made and printed as Python, so that no code is ever run from text."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import shardline as sl

_LINE = 100


@dataclass(frozen=True, slots=True)
class Code:
    """A value, and the Python that gives it."""

    text: str
    value: Any = None


@dataclass(frozen=True, slots=True)
class Call:
    """A call of something in `shardline`, or as a step of a suggestion, of a verb."""

    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def on(self, owner: Any) -> Any:
        return operator.attrgetter(self.name)(owner)(*map(_value, self.arguments), **_value(self.options))

    def __str__(self) -> str:
        given = [*map(as_code, self.arguments), *(f"{name}={as_code(value)}" for name, value in self.options.items())]
        return f"{self.name}({', '.join(given)})"


def call(name: str, /, *arguments: Any, **options: Any) -> Call:
    return Call(name, arguments, options)


def after(dataset: sl.Dataset, steps: list[Call]) -> Any:
    return functools.reduce(lambda made, step: step.on(made), steps, dataset)


def _value(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: _value(value) for name, value in given.items()}
    return given.on(sl) if isinstance(given, Call) else given.value if isinstance(given, Code) else given


def as_code(given: Any) -> str:
    if isinstance(given, dict):
        pairs = [f"{as_code(name)}: {as_code(value)}" for name, value in given.items()]
        if len(line := ", ".join(pairs)) > _LINE:
            line = "".join(f"\n        {pair}," for pair in pairs) + "\n    "
        return f"{{{line}}}"
    if isinstance(given, list):
        return f"[{', '.join(map(as_code, given))}]"
    if isinstance(given, str) and not {"'", '"'}.intersection(given):
        return f'"{repr(given)[1:-1]}"'
    if isinstance(given, Call | Code):
        return f"sl.{given}" if isinstance(given, Call) else given.text
    return given.__name__ if isinstance(given, type) else repr(given)
