"""Class names. The metadata lists them as `classes`, by label, with an empty name for a label that has none."""

import collections
import os
from collections.abc import Iterable, Mapping, Sequence

from shardline.errors import SourceError, UsageError
from shardline.optional import extra
from shardline.storage import sources, text
from shardline.writers import protos

Classes = sources.Location | Sequence[str]
"""Names in the order of their labels, a file with one name a line, or a label map of Caffe's or TensorFlow's."""

MOST_CLASSES = 1 << 20

_MAPS = (".pbtxt", ".prototxt")


def listed(names: Mapping[int, str]) -> dict[str, list[str]]:
    """Return the metadata for names by label."""
    for label in names:
        if not 0 <= label < MOST_CLASSES:
            cause = f"the class {names[label]!r:.60} has the label {label}"
            raise SourceError(cause, f"Number named classes from 0 to {MOST_CLASSES - 1:,}.")
    return {"classes": [names.get(label, "") for label in range(max(names) + 1)]} if names else {}


def given(classes: Classes, first: int = 0) -> dict[int, str]:
    """Return names by label. Those of a list count from `first`."""
    if not isinstance(classes, str | os.PathLike):
        if not isinstance(classes, Sequence) or not all(isinstance(name, str) for name in classes):
            raise UsageError(f"classes is {classes!r:.60}", "Give a list of names, or a file that has one a line.")
        return dict(enumerate(classes, first))
    path = sources.local_path(classes)
    lines = [line.strip() for _, line in text.lines(path)]
    if not path.lower().endswith(_MAPS):
        return dict(enumerate(filter(None, lines), first))
    text_format = extra("google.protobuf.text_format")
    try:
        items = text_format.ParseLines(lines, protos.message("LabelMap")(), allow_unknown_field=True).item
    except (text_format.ParseError, RecursionError) as cause:
        raise SourceError(f"{path}: this is no label map ({cause!s:.200})", "Mend it, or name another.") from cause
    if not items:
        raise SourceError(f"{path}: this label map has no items", "Mend it, or name another.")
    return {item.id or item.label: item.display_name or item.name for item in items}


def given_or_beside(classes: Classes | None, folder: str) -> dict[int, str]:
    """Return the names that the caller gave, else those of the one label map in `folder`, else none."""
    if classes is not None:
        return given(classes)
    maps = [name for name in os.listdir(folder) if name.lower().endswith(_MAPS) and "label" in name.lower()]
    maps = [name for name in maps if not name.startswith(".")]
    return given(os.path.join(folder, maps[0])) if len(maps) == 1 else {}


class Numbering:
    """Labels for a source that has only names: as `classes` has them, or from `first` in the order of the alphabet."""

    def __init__(self, used: Iterable[str], classes: Classes | None, first: int) -> None:
        names = dict(enumerate(sorted(set(used)), first)) if classes is None else given(classes, first)
        self.metadata = listed(names)
        self._labels = {name: label for label, name in names.items() if name}
        for name, count in collections.Counter(filter(None, names.values())).items():
            if count > 1:
                raise UsageError(f"classes lists {name!r} {count} times", "List each class once.")
        spellings = collections.defaultdict(list)
        for name in self._labels:
            spellings[name.casefold()].append(name)
        self.notes = [
            f"The classes {' and '.join(map(repr, alike))} differ only in letter case, and were kept apart."
            for alike in spellings.values()
            if len(alike) > 1 and classes is None
        ]

    def __getitem__(self, name: str) -> int:
        if name not in self._labels:
            raise SourceError(f"the class {name!r:.60} is not among the given classes", "Add it to them.")
        return self._labels[name]
