"""Every error that shardline raises."""

import contextlib
import operator
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any


class ShardlineError(Exception):
    """An error that says where it happened (shard, key and member, as far as known), why, and what to do."""

    def __init__(
        self, cause: str, remedy: str, shard: str | None = None, key: str | None = None, member: str | None = None
    ) -> None:
        super().__init__(cause, remedy, shard, key, member)
        self.cause, self.remedy, self.shard, self.key, self.member = cause, remedy, shard, key, member

    def __str__(self) -> str:
        other = isinstance(self, SourceError) and not re.search(r"\.t(ar|gz|bz2|xz)\b", str(self.shard), re.IGNORECASE)
        places = {"source" if other else "shard": self.shard, "key": self.key, "member": self.member}
        where = ", ".join(f"{name} {value!r}" for name, value in places.items() if value is not None)
        return f"{where}{': ' if where else ''}{self.cause}. {self.remedy}"


class UsageError(ShardlineError, ValueError):
    """An argument, or an order of stages, that cannot work."""


class SourceError(ShardlineError):
    """The source cannot be found, listed or read."""


class ShardError(ShardlineError):
    """A shard, an index or a manifest is cut, corrupt or not the one that was indexed."""


class DecodeError(ShardlineError):
    """A member is missing, or its bytes are intact but not what its decoder expects."""


class StageError(ShardlineError):
    """A batch cannot be put together, or the caller's own function raised."""


class WriteError(ShardlineError):
    """A sample or a dataset cannot be written."""


class StateError(ShardlineError):
    """A saved state does not belong to this loader."""


class PositionError(ShardlineError, IndexError):
    """A position lies outside the dataset."""


class ColumnError(ShardlineError, KeyError):
    """The index has no such column."""


class EndlessError(ShardlineError, TypeError):
    """An endless stream has no length. It is a TypeError, which is how `list` and trainers recognise that."""


Report = Callable[[ShardlineError], None]
"""Takes a fault that work can go on after. Reading passes `throw`, and verifying makes a list."""


def throw(error: ShardlineError) -> None:
    raise error


@contextlib.contextmanager
def reporting(report: Report, kind: type[ShardlineError] = ShardlineError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        report(error)


def whole_number(name: str, value: Any, least: int | None = 1) -> int:
    """Return the argument `name` as an int, or refuse it."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or (least is not None and value < least):
        bound = "" if least is None else f" of at least {least}"
        raise UsageError(f"{name} is {value!r}", f"Give a whole number{bound}.")
    return operator.index(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse the argument `name` unless it is among the choices."""
    if value not in choices:
        raise UsageError(f"{name} is {value!r}", f"Give one of {', '.join(map(repr, choices))}.")


def explain(error: BaseException) -> str:
    """Word another library's exception as part of a cause."""
    return f"{type(error).__name__}: {error}"
