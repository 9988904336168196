"""What a dataset's indexes tell of it, added up shard by shard in bounded memory."""

import collections
import itertools
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.cli.display import counted, progress_bar
from shardline.cli.options import class_names
from shardline.codecs.extensions import INTEGER, codec_for
from shardline.collators.detection import LABELS
from shardline.pipelines import browsing
from shardline.pipelines.dataset import Dataset
from shardline.shards import index

_MOST_NUMBERS = 200_000
_SHORT = reprlib.Repr()
_SHORT.maxstring = 20
_MOST_TEXTS = 1000
_BARS = 12
_LABELLED = 1000
MEASURES = ("length", ".width", ".height")


@dataclass(slots=True)
class Tally:
    """One column's values. `counts` is None for floats and for too many distinct texts. Too many distinct integers
    are counted in bins of `width`. For shapes, `low` and `high` hold each axis, or are empty if the axes differ."""

    kind: str
    present: int = 0
    low: Any = None
    high: Any = None
    total: float = 0
    counts: collections.Counter[Any] | None = field(default_factory=collections.Counter)
    width: int = 1

    def add(self, values: pa.Array) -> None:
        self.present += len(values)
        if (kind := _kind(values.type)) != self.kind:
            self.kind = "float" if {kind, self.kind} == {"float", "int"} else "mixed"
        if self.kind == "shape":
            self._add_shapes(values)
        elif self.kind in ("int", "float") and len(numbers := values.filter(pc.is_finite(values)).to_numpy()):
            seen = [numbers.min().item(), numbers.max().item(), *(n for n in (self.low, self.high) if n is not None)]
            self.low, self.high, self.total = min(seen), max(seen), self.total + float(numbers.sum(dtype=float))
        if self.kind in ("int", "text", "bool") and self.counts is not None:
            self._count(
                self.counts, pa.array(values.to_numpy() // self.width * self.width) if kind == "int" else values
            )
        else:
            self.counts = None

    @property
    def exact(self) -> collections.Counter[Any]:
        """How often each value occurs, or nothing if that is not known."""
        return self.counts if self.counts and self.width == 1 else collections.Counter()

    def histogram(self) -> list[tuple[int, int, int]]:
        """Return, for round bins of integers, the first value, the last value and the count."""
        steps = (digit * self.width * 10**power for power in itertools.count() for digit in (1, 2, 5))
        step = next(step for step in steps if self.high // step - self.low // step < _BARS)
        bins = dict.fromkeys(range(self.low // step * step, self.high + 1, step), 0)
        for value, count in (self.counts or {}).items():
            bins[value // step * step] += count
        return [(first, first + step - 1, count) for first, count in bins.items()]

    def __str__(self) -> str:
        if self.kind == "shape":
            sides = (_span(*pair) for pair in zip(self.low, self.high, strict=True))
            return f"({', '.join(sides)})" if self.low else "no common number of axes"
        if self.kind in ("int", "float") and self.low is not None:
            mean = self.total / self.present
            rounded = f"{mean:,.0f}" if 1000 <= abs(mean) < 1e15 else f"{mean:.4g}"
            return _span(self.low, self.high) + f", mean {rounded}" * (self.low != self.high)
        if not self.counts:
            return f"over {_MOST_TEXTS:,} values" if self.kind == "text" else ""
        common = ", ".join(_SHORT.repr(value) for value, _ in self.counts.most_common(3))
        return common + f", ... ({len(self.counts):,} values)" * (len(self.counts) > 3)

    def _count(self, counts: collections.Counter[Any], values: pa.Array) -> None:
        distinct, times = values.value_counts().flatten()
        counts.update(dict(zip(distinct.to_pylist(), times.to_pylist(), strict=True)))
        while self.kind == "int" and len(counts) > _MOST_NUMBERS:
            self.width, finer, counts = self.width * 10, counts, collections.Counter()
            for value, count in finer.items():
                counts[value // self.width * self.width] += count
        self.counts = None if self.kind == "text" and len(counts) > _MOST_TEXTS else counts

    def _add_shapes(self, values: pa.Array) -> None:
        axes = {*pc.list_value_length(values).unique().to_pylist(), *([] if self.low is None else [len(self.low)])}
        if len(axes) > 1 or axes == {0}:
            self.low = self.high = []
            return
        shapes = values.flatten().to_numpy().reshape(len(values), -1)
        shapes = np.vstack([shapes, self.low, self.high]) if self.low else shapes
        self.low, self.high = shapes.min(axis=0).tolist(), shapes.max(axis=0).tolist()


class Plot(NamedTuple):
    """Labelled counts. Those of a histogram are `ordered`."""

    title: str
    bars: list[tuple[str, int]]
    ordered: bool


@dataclass(slots=True)
class Survey:
    """`members` tallies each member's sizes. `seekable` names those with seek tables."""

    metadata: Mapping[str, Any]
    shards: int
    samples: int = 0
    bytes: int = 0
    members: dict[str, Tally] = field(default_factory=dict)
    columns: dict[str, Tally] = field(default_factory=dict)
    seekable: set[str] = field(default_factory=set)
    compressed: bool = False
    labels: collections.Counter[int] = field(default_factory=collections.Counter)
    """The classes of boxes or frames. They are in no index, so they are counted in only `labelled` samples."""
    labelled: int = 0

    @classmethod
    def of(cls, dataset: Dataset) -> "Survey":
        selection = browsing.selection_of(dataset)
        shards = selection.catalog.shards
        survey = cls(dataset.metadata, len(shards))
        with progress_bar("Reading indexes", "shards") as progress:
            for number, table in browsing.tables(selection, survey._pick):
                survey._add(table)
                progress(number + 1, len(shards))
        survey.bytes = sum(shard.found.bytes for shard in shards)
        survey.compressed = any(shard.found.unpacked for shard in shards)
        if LABELS in survey.members and class_names(dataset.metadata):
            survey._count_labels(dataset)
        return survey

    def complete(self, name: str) -> bool:
        """Tell whether every sample has this member or column."""
        tally = self.members.get(name) or self.columns.get(name)
        return tally is not None and tally.present == self.samples

    def label(self, column: str, value: Any) -> str:
        names = class_names(self.metadata) if column in ("cls", LABELS) else []
        return names[value] if isinstance(value, int) and 0 <= value < len(names) else str(value)

    def plots(self) -> list[Plot]:
        """Return the balance of classes and other few-valued columns, and histograms of lengths and sides."""
        plots: list[Plot] = []
        if self.labels:
            title = f"{LABELS} in {counted(self.labelled, 'sample')}"
            plots.append(self._balance(LABELS, title, self.labels))
        for name, tally in sorted(self.columns.items(), key=lambda pair: pair[0] != "length"):
            is_class = name in self.members and codec_for(name) is INTEGER
            if len(tally.counts or ()) < 2 or name.endswith(".dtype"):
                continue
            if name.endswith(MEASURES) and tally.kind == "int":
                bars = [(_span(first, last), count) for first, last, count in tally.histogram()]
                # Several members often have one length.
                plots += [Plot(name, bars, True)] * all(plot.bars != bars for plot in plots)
            elif tally.exact and (is_class or len(tally.exact) <= min(_BARS, self.samples // 2)):
                plots.insert(0 if is_class else len(plots), self._balance(name, name, tally.exact))
        return plots

    def _balance(self, name: str, title: str, counts: collections.Counter[Any]) -> Plot:
        ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
        if len(ranked) > _BARS and ranked[0][1] == ranked[-1][1]:
            return Plot(title, [(f"each of {counted(len(ranked), 'value')}", ranked[0][1])], False)
        if len(ranked) > _BARS:
            title += f": the commonest and the rarest of {counted(len(ranked), 'value')}"
            ranked[_BARS // 2 : -_BARS // 2] = []
        return Plot(title, [(self.label(name, value), count) for value, count in ranked], False)

    def _count_labels(self, dataset: Dataset) -> None:
        with progress_bar("Counting labels", "samples"):
            for labels in browsing.some_values(dataset, LABELS, self.members[LABELS].high, 16, _LABELLED):
                if isinstance(labels, np.ndarray) and labels.dtype.kind in "iu":
                    self.labels.update(labels.ravel().tolist())
                    self.labelled += 1

    def _pick(self, names: list[str]) -> list[str]:
        members, places = index.members_of(names), browsing.places(names)
        self.seekable.update(name for name in members if f"{name}{index.ANNEX}.offset" in names)
        sizes = [f"{name}.bytes" for name in members]
        return sizes + [name for name in names if name not in places and name != index.KEY]

    def _add(self, table: pa.Table) -> None:
        self.samples += len(table)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if len(values := column.drop_null().combine_chunks()):
                tallies = self.members if name.endswith(".bytes") else self.columns
                tallies.setdefault(name.removesuffix(".bytes"), Tally(_kind(values.type))).add(values)


def _kind(kind: pa.DataType) -> str:
    tests = {"int": pa.types.is_integer, "float": pa.types.is_floating, "bool": pa.types.is_boolean}
    tests.update(text=pa.types.is_string, shape=lambda k: pa.types.is_list(k) and pa.types.is_integer(k.value_type))
    return next((name for name, test in tests.items() if test(kind)), "other")


def _span(low: float, high: float) -> str:
    return " to ".join(f"{n:,}" if isinstance(n, int) else f"{n:.4g}" for n in dict.fromkeys((low, high)))
