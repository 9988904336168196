"""`shardline ls` and `cat`."""

import codecs
import itertools
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import typer

from shardline.cli.display import as_json, counted, printable, progress_bar
from shardline.errors import ColumnError, SourceError, UsageError
from shardline.pipelines import browsing
from shardline.pipelines.plans.selection import Selection
from shardline.shards import index
from shardline.shards.catalog import Wanted
from shardline.writers.parts import as_text

_ROWS_AT_ONCE = 1024
_ESCAPE = re.compile(r"\\([nrt]|x[0189][0-9a-f]|x7f|u20[26][0-9a-f])")


def list_samples(selection: Selection, columns: list[str], long: bool, json: bool, limit: int | None) -> None:
    """Print a line for each sample. Fields are separated by tabs."""
    for row in itertools.islice(_rows(selection, columns, long or json), limit):
        if json:
            print(as_json(row))
            continue
        cells = ["" if value is None else str(value) for value in row["columns"].values()]
        if long:
            members = " ".join(f"{name}:{size}" for name, size in row["members"].items())
            named = (f"{name}={value}" for name, value in row["columns"].items() if value is not None)
            cells = [row["shard"].rpartition("/")[2], members, " ".join(named)]
        print("\t".join(map(printable, [row["key"], *cells])))


def _rows(selection: Selection, columns: list[str], whole: bool) -> Iterator[dict[str, Any]]:
    def pick(names: list[str]) -> list[str]:
        return [name for name in names if whole or name == index.KEY or name in columns]

    unseen = set(columns)
    for number, table in browsing.tables(selection, pick):
        names, url = table.column_names, selection.catalog.shards[number].url
        # Only a name that the first shard lacks is worth looking for in all of them.
        for name in unseen.difference(names):
            if name not in selection.column_names:
                raise ColumnError(f"the index has no column {name!r}", "See `shardline info` for the columns.")
        unseen.clear()
        members, hidden = index.members_of(names), {index.KEY, *browsing.places(names)}
        shown = columns or [name for name in names if name not in hidden]
        for batch in table.to_batches(_ROWS_AT_ONCE):
            for row in batch.to_pylist():
                sizes = {name: size for name in members if (size := row[f"{name}.bytes"]) is not None}
                values = {name: row.get(name) for name in shown}
                yield {"key": row[index.KEY], "shard": url, "members": sizes, "columns": values}


def print_member(selection: Selection, key: str, member: str | None, nth: int) -> None:
    """Write a member's bytes to standard output. A terminal gets only text, with its control characters escaped."""
    folder, slash, name = key.rpartition("/")
    if member is None and "." in name:
        name, _, member = name.partition(".")
        key = folder + slash + name
    position = _position(selection, key, nth)
    sheet = selection.sheet(np.array([position]), Wanted(members=None))
    has = [name for name in sheet.members if sheet.member(name).complete]
    chosen = has[0] if member is None and len(has) == 1 else (member or "").lower()
    if chosen not in has:
        cause = "the sample has several members" if member is None else "the sample lacks it"
        raise UsageError(cause, f"Name one of {', '.join(has)}.", *selection.origin(position), member)
    ((_, (sample,)),) = browsing.read(selection, np.array([position]), Wanted(members=frozenset([chosen])))
    if not sys.stdout.isatty():
        typer.echo(sample[chosen], nl=False)
        return
    try:
        text = sample[chosen].decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise UsageError("it is not text", "Send it to a file or a pipe.", None, key, chosen) from None
    print(printable(text, keep="\n\t").removesuffix("\n"))


def _position(selection: Selection, key: str, nth: int) -> int:
    positions, shards = list[int](), len(selection.counts)
    with progress_bar("Searching", "shards") as progress:
        for number, found in browsing.find(selection, _spellings(key)):
            progress(number + 1, shards)
            if len(positions := positions + found) >= nth:
                break
    if len(positions) < nth:
        cause = f"only {counted(len(positions), 'sample')} had this key" if positions else "no sample has this key"
        raise SourceError(cause, "List the keys with `shardline ls`.", key=key)
    if len(positions) > nth == 1:
        typer.echo("The key repeats, and this is its first sample. Choose another with --nth.", err=True)
    return positions[nth - 1]


def _spellings(key: str) -> list[str]:
    """Return what the user may mean: the key as typed, or the one that `ls` shows in that way."""
    typed = as_text(key)
    return [typed, _ESCAPE.sub(lambda found: codecs.decode(found[0], "unicode_escape"), typed)]
