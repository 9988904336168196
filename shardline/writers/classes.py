"""Class names. The metadata lists them as `classes`, by label, with an empty name for a label that has none."""

import collections
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shardline.errors import SourceError, UsageError
from shardline.optional import extra
from shardline.shards.manifest import Manifest
from shardline.storage import sources, text, urls
from shardline.writers import protos
from shardline.writers.labelled import blaming
from shardline.writers.parts import source_path

Classes = sources.Location | Sequence[str]
"""Names in the order of their labels, a file with one name a line, a label map of Caffe's or TensorFlow's, or the
folder of a packed dataset."""

MOST_CLASSES = 1 << 20

_MAPS = (".pbtxt", ".prototxt")
_BACKGROUND = re.compile(r"_*(background|none_of_the_above|\?\?\?)?_*", re.IGNORECASE)
_NUMBERED = re.compile(r"(\d{1,9})[\s:,;]+(.+)")
_NUMERAL = re.compile(r"[-+]?\d[\d\s,.']*")
# What pandas, databases and spreadsheets write where they have no value.
_GAP = re.compile(r"nan|null|<na>|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)


def listed(names: Mapping[int, str]) -> dict[str, list[str]]:
    """Return the metadata for names by label."""
    for label in names:
        if not 0 <= label < MOST_CLASSES:
            cause = f"the class {names[label]!r:.60} has the label {label}"
            raise SourceError(cause, f"Number named classes from 0 to {MOST_CLASSES - 1:,}.")
    return {"classes": [names.get(label, "") for label in range(max(names) + 1)]} if names else {}


def given(classes: Classes, first: int = 0) -> dict[int, str]:
    """Return names by label. Those of a list count from `first`, or from 0 if it opens with the background."""
    if not isinstance(classes, str | os.PathLike):
        if not isinstance(classes, Sequence) or not classes or not all(isinstance(name, str) for name in classes):
            raise UsageError(f"classes is {classes!r:.60}", "Give a list of names, or a file that has one a line.")
        return dict(enumerate(map(_plain, classes), 0 if _BACKGROUND.fullmatch(classes[0]) else first))
    path = source_path(classes)
    if os.path.isdir(path):
        manifest = Manifest.find(urls.locate(path))
        if not manifest or not manifest.metadata.get("classes"):
            raise SourceError(f"{path!r} is no dataset with class names", "Name one that has them, or a file.")
        return dict(enumerate(manifest.metadata["classes"]))
    lines = [line.strip() for _, line in text.lines(path)]
    if _is_map(classes):
        return _label_map(path, lines)
    if not (names := [*filter(None, lines)]):
        raise SourceError(f"{path!r} lists no classes", "Write one name a line.")
    # Only numbers that count up are labels. In "20 km/h" and "30 km/h" they are part of the names.
    numbered = {int(match[1]): _plain(match[2]) for match in map(_NUMBERED.fullmatch, names) if match}
    return numbered if any([*numbered] == [*range(n, n + len(names))] for n in (0, 1)) else given(names, first)


def _plain(name: str) -> str:
    """Return one spelling for names that look the same."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _is_map(classes: Classes) -> bool:
    return isinstance(classes, str | os.PathLike) and os.fspath(classes).lower().endswith(_MAPS)


def _label_map(path: str, lines: list[str]) -> dict[int, str]:
    text_format = extra("google.protobuf.text_format")
    try:
        items = text_format.ParseLines(lines, protos.message("LabelMap")(), allow_unknown_field=True).item
    except (text_format.ParseError, RecursionError) as cause:
        raise SourceError(f"{path}: this is no label map ({cause!s:.200})", "Mend it, or name another.") from cause
    if not items:
        raise SourceError(f"{path}: this label map has no items", "Mend it, or name another.")
    return {item.id or item.label: _plain(item.display_name or item.name) for item in items}


def given_or_beside(classes: Classes | None, folder: str, first: int) -> tuple[dict[int, str], range | None]:
    """Return the names that the caller gave, else those of the one label map in `folder`, else none.

    A list may be off by one from the records' labels, so with it come the labels that they must keep to.
    """
    if classes is not None:
        names = given(classes, first)
        return names, None if _is_map(classes) else range(min(names), max(names) + 1)
    maps = [name for name in os.listdir(folder) if _is_map(name) and "label" in name.lower() and name[0] != "."]
    return given(os.path.join(folder, maps[0])) if len(maps) == 1 else {}, None


class Numbering:
    """Labels for a source that has only names: as `classes` has them, or from `first` in the order of the alphabet."""

    def __init__(self, used: Iterable[str], classes: Classes | None, first: int) -> None:
        names = dict(enumerate(sorted({*map(_plain, set(used))}), first)) if classes is None else given(classes, first)
        self.metadata = listed(names)
        self._labels = {name: label for label, name in names.items() if name}
        for name, count in collections.Counter(filter(None, names.values())).items():
            if count > 1:
                raise UsageError(f"classes lists {name!r} {count} times", "List each class once.")
        spellings = collections.defaultdict(list)
        for name in self._labels:
            spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
        self.notes = [
            f"The classes {' and '.join(map(repr, alike))} look alike, and were kept apart."
            for alike in spellings.values()
            if len(alike) > 1 and classes is None
        ]

    def __getitem__(self, name: str) -> int:
        if name not in self._labels and (name := _plain(name)) not in self._labels:
            raise SourceError(f"the class {name!r:.60} is not among the given classes", "Add it to them.")
        return self._labels[name]


class Labels(NamedTuple):
    by_row: dict[int, int]
    metadata: dict[str, Any]
    notes: list[str]


def of_cells(
    cells: Mapping[int, Any],
    place: Callable[[int], str],
    number: Callable[[Any], Any],
    classes: Classes | None,
    first: int,
) -> Labels:
    """Label the rows of a table. Whole numbers stay as they are, and names are numbered from `first`."""

    def refuse(row: int, cause: str, remedy: str) -> SourceError:
        return SourceError(f"{place(row)}: its label {cells[row]!r:.60} {cause}", remedy)

    names = {}
    for row, cell in cells.items():
        if cell is None:
            raise SourceError(f"{place(row)}: it has no label", "Mend or remove this row.")
        if not isinstance(cell, str | int | float):
            raise refuse(row, "is neither a name nor a number", "Mend or remove this row.")
        names[row] = _plain(str(cell))
    listing = {} if classes is None else given(classes, first)
    numerals = sum(number(cells[row]) is not None or bool(_NUMERAL.fullmatch(name)) for row, name in names.items())
    name_it, labels = "Mend it. If it is a name, list all names in classes= (--classes).", {}
    if 2 * numerals <= len(cells) or {*names.values()} <= {*listing.values()}:
        numbering = Numbering(names.values(), classes, first)
        for row, name in names.items():
            if classes is None and is_gap(name):
                raise refuse(row, "marks a missing value", name_it)
            with blaming(place(row)):
                labels[row] = numbering[name]
        return Labels(labels, numbering.metadata, numbering.notes)
    for row, cell in cells.items():
        # 1.000 is one or a thousand, by the country.
        unsure = isinstance(cell, str) and re.fullmatch(r"[1-9]\d{0,2}[.,]000", cell)
        if (value := number(cell)) is None or unsure or not abs(value) < 1 << 62 or value % 1:
            raise refuse(row, "is not a plain whole number", name_it)
        if listing and value not in listing:
            raise refuse(row, "is not among the given classes", "Add it to them.")
        labels[row] = int(value)
    return Labels(labels, listed(listing), [])


def is_gap(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_GAP.fullmatch(cell))
