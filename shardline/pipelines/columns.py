"""The index's columns as NumPy arrays, and filtering by them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardline.errors import ShardlineError, UsageError, explain
from shardline.pipelines.plans.selection import Selection
from shardline.shards.native import Array

_ROWS_AT_ONCE = 1 << 24
_EXAMPLE = "It gets whole columns and returns a mask, as in where(lambda c: (c['npy.length'] < 512) & (c['cls'] != 0))."


class Columns(Mapping[str, Array]):
    """Each column has a value for each sample, in stored order, and is read when first asked for.

    A missing number is NaN, and any other missing value is None.
    """

    def __init__(self, selection: Selection, numbers: range | None = None) -> None:
        self._selection, self._numbers = selection, numbers
        self._read: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._read:
            column = self._selection.column(name, self._numbers)
            values = column.to_numpy()
            if pa.types.is_null(column.type):
                values = np.full(len(column), np.nan)
            elif pa.types.is_string(column.type):
                values = values.astype(np.dtypes.StringDType(na_object=None) if column.null_count else "T")
            values.flags.writeable = False
            self._read[name] = values
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._selection.column_names

    def __iter__(self) -> Iterator[str]:
        return iter(self._selection.column_names)

    def __len__(self) -> int:
        return len(self._selection.column_names)

    def __repr__(self) -> str:
        return f"Columns({', '.join(self)})"


def filtered(selection: Selection, keep: Callable[[Columns], Any]) -> Selection:
    def masks() -> Iterator[tuple[int, Array]]:
        starts, first = selection.starts, 0
        while first < len(selection.counts):
            stop = max(int(np.searchsorted(starts, starts[first] + _ROWS_AT_ONCE, "right")) - 1, first + 1)
            mask = _mask(keep, Columns(selection, range(first, stop)), int(starts[stop] - starts[first]))
            yield from enumerate(np.split(mask, starts[first + 1 : stop] - starts[first]), first)
            first = stop

    return selection.narrowed(masks())


def _mask(keep: Callable[[Columns], Any], columns: Columns, count: int) -> Array:
    try:
        mask = np.asarray(keep(columns)) if count else np.empty(0, bool)
    except ShardlineError:
        raise
    except Exception as cause:
        raise UsageError(f"the function given to where() raised {explain(cause)}", _EXAMPLE) from cause
    if mask.dtype != bool or mask.shape != (count,):
        raise UsageError(f"the function given to where() returned {mask.dtype} of shape {mask.shape}", _EXAMPLE)
    return mask
