"""Read a table from CSV, JSON lines or Parquet."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from shardline.errors import SourceError
from shardline.storage import files, text

MOST_COLUMNS = 1024

_SEPARATORS = ",;\t|"
_LINES_ABOVE = 50
_NUMBER = re.compile(r"[+-]?(\d{1,18}(\.\d*)?|\.\d+)(e(\+?\d{1,2}|-\d{1,3}))?", re.IGNORECASE | re.ASCII)
_FILE = re.compile(r".+\.[a-z][a-z0-9]{1,4}", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Table:
    """`columns` go by their `plain` names, and an empty cell is None. `numbers` has each row's line or row number."""

    path: str
    unit: str
    numbers: list[int]
    columns: dict[str, list[Any]]
    decimal_comma: bool = False

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.numbers[row]}"

    def number(self, value: Any) -> int | float | None:
        return number_of(value, self.decimal_comma)


def number_of(value: Any, decimal_comma: bool = False) -> int | float | None:
    """Return the number that a cell holds or spells, or None."""
    if not isinstance(value, str):
        return value if type(value) in (int, float) else None
    value = (value.replace(",", ".") if decimal_comma else value).replace("\N{MINUS SIGN}", "-")
    return None if not _NUMBER.fullmatch(value) else int(value) if value.lstrip("+-").isdigit() else float(value)


def plain(name: str) -> str:
    """Return a column's name as it is matched and stored."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def read(path: str, headings: Collection[str]) -> Table:
    """In a CSV file, the header is the first row that has one of `headings`."""
    with files.reading(path), open(path, "rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _parquet(path)
    if magic in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
        raise SourceError(f"{path!r} is a workbook or an archive", "Save the sheet as CSV in UTF-8.")
    head = [line for _, line in itertools.islice(text.lines(path), _LINES_ABOVE)]
    if next(filter(None, map(str.strip, head)), "").startswith("{") or path.lower().endswith((".json", ".jsonl")):
        return _json_lines(path)
    return _csv(path, head, headings)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip() or None
    return None if value != value else value


def _check_names(place: str, names: list[str]) -> None:
    if len(names) > MOST_COLUMNS:
        raise SourceError(f"{place}: there are over {MOST_COLUMNS:,} columns", "Keep those that you need.")
    for at, name in enumerate(names):
        if name and name in names[:at]:
            raise SourceError(f"{place}: two columns are named {name!r:.60}", "Rename one.")


def _parquet(path: str) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            table = file.read()
        names = list(map(plain, table.column_names))
        _check_names(path, names)
        columns = {
            name: list(map(_cell, values.to_pylist())) for name, values in zip(names, table.columns, strict=True)
        }
    except (pa.ArrowException, OSError, ValueError, OverflowError) as cause:
        raise SourceError(f"{path}: it cannot be read as Parquet ({cause})", "Copy it again.") from cause
    return Table(path, "row", list(range(1, len(table) + 1)), columns)


def _json_lines(path: str) -> Table:
    table, decoder = Table(path, "line", [], {}), msgspec.json.Decoder(dict[str, Any])
    spellings: dict[str, list[Any]] = {}
    for number, line in text.lines(path):
        if not line.strip():
            continue
        try:
            row = decoder.decode(line)
        except (msgspec.DecodeError, RecursionError) as cause:
            raise text.bad_line(path, number, f"this is no JSON object ({cause})", "Put one on each line.") from cause
        for name, value in row.items():
            if name not in spellings:
                spellings[name] = table.columns.setdefault(plain(name), [])
                _check_names(f"{path}, line {number}", list(table.columns))
            values = spellings[name]
            if len(values) > len(table.numbers):
                raise text.bad_line(path, number, f"two fields are named {plain(name)!r:.60}", "Rename one.")
            values += [*itertools.repeat(None, len(table.numbers) - len(values)), _cell(value)]
        table.numbers.append(number)
    for values in table.columns.values():
        values += [None] * (len(table.numbers) - len(values))
    return table


def _csv(path: str, head: list[str], headings: Collection[str]) -> Table:
    separator, start, names = _header(path, head, headings)
    _check_names(f"{path}, line {start}", names)
    numbers: list[int] = []
    columns: list[list[Any]] = [[] for _ in names]
    first = next((at for at, name in enumerate(names) if name in headings), 0)
    for number, row in _rows(path, separator, start):
        cells = [cell.strip() or None for cell in row]
        # Files that were joined repeat their header.
        if not any(cells) or (names[first] == plain("".join(row[first : first + 1])) and [*map(plain, row)] == names):
            continue
        if any(cells[len(names) :]):
            cause = f"the row has {len(cells)} cells, and the table has {len(names)} columns"
            raise text.bad_line(path, number, cause, f"Put quotes around a cell that holds {separator!r}.")
        numbers.append(number)
        for values, cell in zip(columns, itertools.chain(cells, itertools.repeat(None)), strict=False):
            values.append(cell)
    named = {name: values for name, values in zip(names, columns, strict=True) if name}
    return Table(path, "line", numbers, named, separator == ";")


def _header(path: str, head: list[str], headings: Collection[str]) -> tuple[str, int, list[str]]:
    """Return the separator, the number of lines above the first row, and the columns' names.

    A list of files and labels may have no header.
    """
    alone, bare = None, None
    for at, line in enumerate(head):
        for separator in _SEPARATORS + " ":
            split = line.strip().rsplit(None, 1) if separator == " " else line.split(separator)
            cells = [plain(cell.strip().strip("\"'")) for cell in split]
            if len(cells) == 2 and _FILE.fullmatch(cells[0]) and cells[0] not in headings:
                bare = bare or (None if any(head[:at]) else (separator, at, [next(iter(headings)), "label"]))
                break
            if separator != " " and any(cell in headings for cell in cells):
                if sum(map(bool, cells)) > 1:
                    return separator, at + 1, [*map(plain, next(_rows(path, separator, at))[1])]
                alone = alone or (separator, at + 1, cells)
    if found := bare or alone:
        return found
    cause = f"no row near the top has a column of paths ({', '.join(headings)})"
    raise SourceError(f"{path}: {cause}", "Name that column with path= (--path), or add a header.")


def _rows(path: str, separator: str, start: int) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        yield from ((number, line.rsplit(None, 1)) for number, line in text.lines(path))
        return
    lines = (line + "\n" for number, line in text.lines(path) if number > start)
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), start + 1
    try:
        for row in reader:
            yield number, row
            number = start + reader.line_num + 1
    except csv.Error as cause:
        raise text.bad_line(path, number, f"this is no row of CSV ({cause})", "Check its quotes.") from cause
