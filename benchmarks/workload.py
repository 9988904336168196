"""What a workload gives the harness."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

SUBJECT = "shardline"

Batch = Mapping[str, Any]
Sample = tuple[str, Any, int]
"""A key, a value (an array or a file's bytes) and a label."""
Settings = dict[str, Any]
Summary = dict[str, Any]
"""Facts about one epoch that do not depend on its order."""


@dataclass(frozen=True, slots=True)
class Source:
    """The samples to make. Equal sources give equal samples in every process."""

    count: int
    photos: Path | None


@dataclass(frozen=True, slots=True)
class Remote:
    """Stands for a contestant's folder in a bucket. A run may begin from a saved `state`, or be one `rank` of many."""

    url: str
    endpoint: str
    names: list[str]
    cache: Path
    state: Any = None
    rank: tuple[int, int] | None = None


class Job:
    """The work that is timed: by default, passes over a loader whose batches hold their labels in `cls`."""

    def __init__(self, loader: Iterable[Batch]) -> None:
        self.loader = loader

    def reset(self) -> None:
        """Get ready for an epoch, off the clock."""

    def epoch(self) -> Iterator[int]:
        """Run one epoch and yield the number of samples of each step."""
        return (len(batch["cls"]) for batch in self.loader)

    def output(self) -> Iterable[Batch]:
        """Run one epoch and return what it made."""
        return self.loader


@dataclass(frozen=True, slots=True)
class Contestant:
    """A module of `benchmarks.libraries`, and `start(library, folder, source, **settings)`, which sets it to work.

    `options` lists the candidate values of each setting, the likeliest first. `module` names the library if `name`
    does not. `store(library, folder, source)` takes the place of the library's own `write`. With a `target`, this is
    a baseline that shardline should beat by that ratio, and it does not count as a peer."""

    name: str
    start: Callable[..., Job]
    options: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    module: str | None = None
    store: Callable[[ModuleType, Path, Source], object] | None = None
    target: float | None = None

    def library(self) -> ModuleType:
        return import_module(f"benchmarks.libraries.{self.module or self.name}")


@dataclass(frozen=True, slots=True)
class Workload:
    """One task, its contestants and the ratio to the fastest peer that shardline should reach.

    `count` is the number of samples at scale 1. If `member` is set, `samples` are stored under that name in each
    contestant's format before it starts. `summarise` of each contestant's output must equal that of `reference`,
    the same batches made straight from the samples. `preload` makes inputs that are neither timed nor counted as
    memory."""

    describe: Callable[[Source], str]
    count: int
    target: float
    member: str | None
    samples: Callable[[Source], Iterable[Sample]]
    reference: Callable[[Source], Iterable[Batch]]
    summarise: Callable[[Iterable[Batch]], Summary]
    contestants: Sequence[Contestant]
    preload: Callable[[Source], object] = lambda source: None
