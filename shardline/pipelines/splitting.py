"""Which samples go into which split."""

import math
import re
import urllib.parse
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.errors import UsageError
from shardline.pipelines.plans.selection import Selection
from shardline.shards import chance
from shardline.shards.catalog import groups
from shardline.shards.native import Ints

MOST_SPLITS = 1000


def divide(
    selection: Selection, split: Mapping[str, float] | str | None, together: str | None, seed: int
) -> dict[str, Ints]:
    """Return each split's folder and the rising positions of its samples. With no `split`, the one folder is ""."""
    if together is not None and not isinstance(split, Mapping):
        raise UsageError("`together` applies only to a split by shares", "Give shares too, such as train=0.9.")
    if split is None:
        return {"": np.arange(len(selection))}
    names, numbers = (
        _by_value(selection, split) if isinstance(split, str) else _by_share(selection, split, together, seed)
    )
    found = dict(groups(numbers))
    for name in (name for number, name in enumerate(names) if number not in found):
        raise UsageError(f"the split {name!r} would be empty", "Raise its share, or leave it out.")
    if len({name.casefold() for name in names}) < len(names):
        raise UsageError("two splits differ only in letter case", "Some disks would mix them: filter one out.")
    return {name: found[number] for number, name in enumerate(names)}


def _codes(selection: Selection, column: str) -> tuple[pa.Array, Ints]:
    """Return a column's distinct values in rising order, and which of them each sample has."""
    values = selection.complete_column(column)
    if pa.types.is_nested(values.type):
        raise UsageError(f"the column {column!r} holds lists", "Split by a column of text or numbers.")
    distinct = values.unique().sort()
    return distinct, pc.index_in(values, distinct).to_numpy()


def _by_value(selection: Selection, column: str) -> tuple[list[str], Ints]:
    values, codes = _codes(selection, column)
    if len(values) > MOST_SPLITS:
        cause = f"the column {column!r} has {len(values):,} values, and the most splits are {MOST_SPLITS:,}"
        raise UsageError(cause, "To keep equal values in one split, give shares and `together`.")
    if "" in values.to_pylist():
        raise UsageError(f"the column {column!r} is empty for some samples", "Filter them out.")
    # The values come from the data, so they must not lead out of the folder.
    return [re.sub(r"^\.", "%2E", urllib.parse.quote(str(value), safe=" ")) for value in values.to_pylist()], codes


def _by_share(
    selection: Selection, shares: Mapping[str, float], together: str | None, seed: int
) -> tuple[list[str], Ints]:
    named = isinstance(shares, Mapping) and all(re.fullmatch(r"\w[\w.-]*", str(name)) for name in shares)
    if not named or not shares or not all(isinstance(s, int | float) and 0 < s < math.inf for s in shares.values()):
        raise UsageError(f"the split is {shares!r}", "Give plain names with shares above 0, such as train=0.9.")
    codes = np.arange(len(selection)) if together is None else _codes(selection, together)[1]
    order = chance.permutation(chance.key_of("split", seed), int(codes.max()) + 1)
    # Groups stand in a random line that is cut by the shares, and each goes where its middle falls.
    sizes, ends = np.bincount(codes)[order], np.cumsum(list(shares.values()))
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.searchsorted(ends[:-1] / ends[-1] * len(codes), np.cumsum(sizes) - sizes / 2)
    return list(map(str, shares)), numbers[codes]
