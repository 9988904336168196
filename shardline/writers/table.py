"""Pack the files that a table lists, each with its label or its boxes."""

import collections
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

from typing_extensions import Unpack

from shardline.errors import SourceError, one_of
from shardline.storage import sources
from shardline.writers import classes as naming
from shardline.writers import table_file
from shardline.writers.labelled import FRAMES, Boxes, Labelled, blaming, file_below
from shardline.writers.packing import Options, Packed, many_and_small, pack
from shardline.writers.parts import File, as_text, key_for, shuffle_by_key, source_path
from shardline.writers.table_file import Table, plain

PATHS = ("path", "file_path", "filepath", "image_path", "file_name", "filename", "file", "image", "image_name", "img")
LABELS = ("label", "cls", "class", "class_name", "category", "target", "labels", "class_id", "category_id")

_CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x_min", "y_min", "x_max", "y_max"), ("x1", "y1", "x2", "y2"))
# Any other file must be an image, so a table cannot have just any file near it packed.
_OTHER_MEDIA = {"npy", "npz", "wav", "flac", "mp3", "ogg", "opus", "m4a", "mp4", "avi", "mov", "webm", "mkv"}
_ROOT = "Check the path, and name the folder that the paths start from with root= (--root)."
_MEND = "Mend or remove this row."


def pack_table(
    source: sources.Location,
    out: sources.Location,
    *,
    root: sources.Location | None = None,
    path: str | None = None,
    label: str | Literal[False] | None = None,
    classes: naming.Classes | None = None,
    shuffle: bool | None = None,
    seed: int = 0,
    frame: str = "auto",
    **options: Unpack[Options],
) -> Packed:
    """Pack the files below `root`, by default the table's folder, that a CSV, JSON lines or Parquet table lists.

    `path` and `label` name the columns, if they have none of the names in `PATHS` and `LABELS`; False means no label.
    Whole numbers stay as they are, and names are numbered in the order of `classes` or of the alphabet. Other
    columns go into the index. By default a table that is sorted by class is shuffled.

    With the columns xmin, ymin, xmax and ymax, each row is a box, and names are numbered from 1. `frame` says whether
    boxes were drawn on the "upright" image or on the pixels as "stored".
    """
    one_of("frame", frame, FRAMES)
    source = source_path(source, "file")
    folder = os.path.dirname(source) if root is None else source_path(root, "folder")
    table = table_file.read(source, [plain(path)] if path else PATHS)
    if not table.numbers:
        raise SourceError(f"{source!r} has no rows", "Check the path.")
    names = _take(table, "path", [plain(path)] if path else PATHS)
    corners = next(([table.columns.pop(n) for n in four] for four in _CORNERS if set(four) <= {*table.columns}), None)
    rows = [row for row in range(len(names)) if not corners or any(values[row] is not None for values in corners)]
    labels: dict[int, int] = {}
    metadata: dict[str, Any] = {}
    notes: list[str] = []
    if label is not False:
        lone = [*table.columns] if len(table.columns) == 1 else []
        cells = _take(table, "label", [plain(label)] if label else [*LABELS, *lone])
        used = {row: cells[row] for row in rows}
        labels, metadata, notes = naming.of_cells(used, table.place, table.number, classes, int(bool(corners)))
    found = [_file(table, row, name, folder) for row, name in enumerate(names)]
    extras = _extras(table, notes)

    groups: dict[File | int, list[int]] = collections.defaultdict(list)
    for row, file in enumerate(found):
        groups[file if corners else row].append(row)
    for column in [name for name, cells in extras.items() if corners and _varies(cells, groups.values())]:
        del extras[column]
        notes.append(f"The column {column!r} was left out, as it differs between the boxes of an image.")
    boxes = _boxes(table, corners, rows) if corners else {}
    fractions = all(-0.5 < value < 1.5 for box in boxes.values() for value in box)
    if boxes and fractions:
        notes.append("No corner is above 1.5, so they were taken as fractions of the image.")
    parts, stems = [], collections.Counter[str]()
    for first, *others in groups.values():
        file = found[first]
        name = as_text(file.path[len(folder) :].lstrip("/"))
        stem, extension = os.path.splitext(name)
        stems[stem] += 1
        key = key_for(stem) + (f"%~{stems[stem]}" if stems[stem] > 1 else "")
        columns = {column: values[first] for column, values in extras.items()} | {"path": name}
        part = Labelled(
            key, table.place(first), file, {"cls": labels[first]} if labels and not corners else {}, columns
        )
        if corners:
            own = [row for row in (first, *others) if row in boxes]
            size = columns.get("width"), columns.get("height")
            declared: Any = size if all(isinstance(side, int | float) for side in size) else None
            listed = Boxes([boxes[r] for r in own], [labels.get(r, 1) for r in own], 0, fractions, declared, frame)
            part = replace(part, boxes=listed)
        elif (member := extension[1:].lower()) in _OTHER_MEDIA:
            part = replace(part, image=None, members={**part.members, member: file})
        parts.append(part)
    if repeats := len(parts) - len(set(found)):
        notes.append(f"Rows that name a file again were packed as samples of their own: {repeats}.")

    runs = sum(1 for _ in itertools.groupby(labels.values()))
    by_class = not corners and 1 < runs == len(set(labels.values())) < len(parts)
    if by_class if shuffle is None else shuffle:
        shuffle_by_key(parts, seed)
    processes = many_and_small(len(parts), sum(part.size for part in parts))
    packed = pack(parts, out, metadata=metadata, processes=processes, **options)
    return replace(packed, notes=[*packed.notes, *notes])


def _take(table: Table, role: str, names: Sequence[str]) -> list[Any]:
    """Remove the first of these columns from the table, and return it."""
    for name in names:
        if name in table.columns:
            return table.columns.pop(name)
    cause = f"it has no column {names[0]!r}, only {', '.join(table.columns) or 'paths':.600}"
    without = ", or give label=False (--no-label)" * (role == "label")
    raise SourceError(f"{table.path}: {cause}", f"Name the column with {role}= (--{role}){without}.")


def _file(table: Table, row: int, name: Any, folder: str) -> File:
    with blaming(table.place(row)):
        if not isinstance(name, str):
            raise SourceError("it has no path" if name is None else f"its path {name!r:.60} is not text", _MEND)
        return file_below(folder, name, _ROOT)


def _varies(cells: list[Any], groups: Iterable[list[int]]) -> bool:
    return any(cells[row] != cells[rows[0]] for rows in groups for row in rows)


def _boxes(table: Table, corners: list[list[Any]], rows: list[int]) -> dict[int, list[Any]]:
    boxes: dict[int, list[Any]] = {row: [table.number(values[row]) for values in corners] for row in rows}
    for row, box in boxes.items():
        if None in box or not (-1e9 < box[0] <= box[2] < 1e9 and -1e9 < box[1] <= box[3] < 1e9):
            raise SourceError(f"{table.place(row)}: {[values[row] for values in corners]!s:.200} is no box", _MEND)
    return boxes


def _extras(table: Table, notes: list[str]) -> dict[str, list[Any]]:
    """Return the columns that the index can hold, each as numbers if all of it is, and otherwise as text."""
    extras = {}
    for name, cells in table.columns.items():
        filled = [cell for cell in cells if cell is not None]
        if "." in name or name in ("path", "cls", "__key__") or any(isinstance(c, list | dict | bytes) for c in filled):
            notes.append(f"The column {name!r} was left out, as the index cannot hold it under that name or at all.")
        elif filled and all(isinstance(cell, bool) for cell in filled):
            extras[name] = cells
        elif filled:
            numbers = [table.number(cell) for cell in cells]
            counted = sum(number is not None and abs(number) < 1 << 63 for number in numbers)
            # A leading zero marks an id.
            odd = any(isinstance(cell, str) and re.match(r"0\d", cell) for cell in filled)
            if odd or not counted or counted + sum(map(naming.is_gap, filled)) < len(filled):
                extras[name] = [None if cell is None else str(cell) for cell in cells]
            elif any(isinstance(number, float) for number in numbers):
                extras[name] = [None if number is None else float(number) for number in numbers]
            else:
                extras[name] = numbers
    return extras
