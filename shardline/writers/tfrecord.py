"""Pack TFRecord files of Example messages, for classification or detection."""

import base64
import binascii
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from typing_extensions import Unpack

from shardline.collators.detection import BITS
from shardline.errors import SourceError, UsageError, one_of
from shardline.storage import files, sources
from shardline.writers import classes as naming
from shardline.writers import protos, tfrecord_file
from shardline.writers.labelled import FRAMES, MEND, Boxes, Record, blaming, raw_pixels
from shardline.writers.packing import Options, Packed, many_and_small, pack
from shardline.writers.parts import File

_CORNERS = ("xmin", "ymin", "xmax", "ymax")

FEATURES = {
    "image": ("image/encoded", "image", "image_raw"),
    "label": ("image/class/label", "label"),
    "text": ("image/class/text",),
    "name": ("image/filename", "image/source_id", "image_name", "file_name", "id"),
    "height": ("image/height", "image_height", "height"),
    "width": ("image/width", "image_width", "width"),
    "channels": ("image/channels", "image_channels", "channels", "depth"),
    **{corner: (f"image/object/bbox/{corner}",) for corner in _CORNERS},
    "box_label": ("image/object/class/label", "image/object/bbox/label"),
    "box_text": ("image/object/class/text",),
    "crowd": ("image/object/is_crowd",),
    "difficult": ("image/object/difficult",),
    "truncated": ("image/object/truncated",),
}
"""The usual names of the feature in each role."""

_SIDECARS = (".pbtxt", ".prototxt", ".json", ".txt", ".md", ".csv", ".idx", ".index")
_NAME_IT = "Name its features, as in features={'image': 'pixels'} (--feature image=pixels)."


def pack_tfrecord(
    source: sources.Source,
    out: sources.Location,
    *,
    features: Mapping[str, str] | None = None,
    boxes: bool | None = None,
    classes: naming.Classes | None = None,
    frame: str = "auto",
    **options: Unpack[Options],
) -> Packed:
    """Pack files, folders or patterns of TFRecords, plain or compressed, in their order and with their labels.

    `features` names the feature for any role of `FEATURES`. `boxes` says whether each sample gets boxes, if only
    an empty list; by default all do where the first record has labels for boxes, or no class label. `classes` names
    the labels; by default a label map beside the files does, or else the records' own text. `frame` says whether
    boxes were drawn on the "upright" image or on the pixels as "stored".
    """
    one_of("frame", frame, FRAMES)
    if not isinstance(features, Mapping | None):
        raise UsageError(f"features is {features!r:.60}", "Give a dict, such as {'image': 'pixels'}.")
    for role, name in (features or {}).items():
        one_of("a role in features", role, tuple(FEATURES))
        if not isinstance(name, str) or not name:
            raise UsageError(f"the feature for {role!r} is {name!r:.60}", _NAME_IT)
    found, left_out = _files(source)
    reader = _Reader(dict(features or {}), bool(boxes), frame)
    first = next(_records(found, reader), None)
    if first is None:
        raise SourceError(f"{source!s:.200} holds no records", "Check the path.")
    with blaming(first.place):
        example = reader.example(first.read())
        if boxes is None:
            reader = replace(reader, boxes=example.has("box_label") or not example.has("label"), strict=True)
    notes = []
    if boxes is None and not any(map(example.has, ("label", "xmin"))):
        notes.append(f"The first record has neither label nor boxes: {example.lacks('label')}")
    given, named = naming.given_or_beside(classes, os.path.dirname(first.file.path), int(reader.boxes))
    metadata = naming.listed(given)
    asks = not given and (reader.boxes or example.has("text") or example.has("box_text"))

    def records() -> Iterator[Record]:
        names: dict[int, str] = {}
        for record in _records(found, reader, named):
            if asks:
                with blaming(record.place):
                    for label, name in reader.names(record.read()):
                        names.setdefault(label, name)
            yield record
        metadata.update(naming.listed(names))

    size = sum(file.size for file in found)
    packed = pack(records(), out, metadata=metadata, processes=many_and_small(size // first.length, size), **options)
    return replace(packed, left_out=left_out, notes=[*packed.notes, *notes])


def _files(source: sources.Source) -> tuple[list[File], list[str]]:
    paths = []
    for path in (sources.local_path(str(place)) for place in sources.expand(source)):
        with files.reading(path):
            inside = sorted(os.listdir(path), key=sources.natural) if os.path.isdir(path) else None
        paths += [path] if inside is None else [os.path.join(path, name) for name in inside if name[0] != "."]
    wanted = {path: os.path.isfile(path) and not path.lower().endswith(_SIDECARS) for path in paths}
    left_out = [path for path in wanted if not wanted[path] and not path.lower().endswith(_SIDECARS)]
    return [File.at(path) for path in wanted if wanted[path]], left_out


def _records(found: list[File], reader: "_Reader", named: range | None = None) -> Iterator[Record]:
    numbers = itertools.count()
    for file in found:
        for place, offset, length, data in tfrecord_file.frames(file):
            yield Record(f"{next(numbers):08d}", place, reader, file, offset, length, named, data)


class _Example:
    """A record's features by role."""

    def __init__(self, message: Any, given: Mapping[str, str]) -> None:
        self.features = {entry.name.decode(errors="replace"): entry.feature for entry in message.features.entries}
        self._given = given

    def has(self, role: str) -> bool:
        return role in self._given or self._name(role) in self.features

    @property
    def box_label(self) -> str:
        """The role that labels the boxes. AMD's files for classification have a `label` for each."""
        return "box_label" if self.has("box_label") or not self.has("label") else "label"

    def values(self, role: str, kind: str) -> Any:
        """Return a list of "strings", "floats" or "ints", which is empty if the feature is missing."""
        feature = self.features.get(self._name(role))
        if feature is None:
            return []
        if not (values := getattr(feature, kind).values) and any(held.values for _, held in feature.ListFields()):
            raise SourceError(f"its feature {self._name(role)!r} holds no {kind}", _NAME_IT)
        return values

    def hint(self, role: str, kind: str) -> Any:
        """Return the first value of a feature that the sample can do without, or None."""
        feature = self.features.get(self._name(role))
        return next(iter(getattr(feature, kind).values), None) if feature else None

    def lacks(self, role: str) -> SourceError:
        return SourceError(f"it has no {self._name(role)!r}, only {', '.join(sorted(self.features)):.600}", _NAME_IT)

    def _name(self, role: str) -> str:
        return self._given.get(role) or next((n for n in FEATURES[role] if n in self.features), FEATURES[role][0])


@dataclass(frozen=True, slots=True)
class _Reader:
    """With `strict`, the first record decided on `boxes`, and a record that contradicts it is an error."""

    features: Mapping[str, str]
    boxes: bool
    frame: str
    strict: bool = False

    def example(self, data: bytes) -> _Example:
        return _Example(protos.parse("Example", tfrecord_file.payload(data), MEND), self.features)

    def names(self, data: bytes) -> Iterator[tuple[int, str]]:
        example = self.example(data)
        label, text = ("label", "text") if example.has("text") else (example.box_label, "box_text")
        labels, texts = example.values(label, "ints"), example.values(text, "strings")
        for number, name in zip(labels, texts, strict=True) if len(labels) == len(texts) else ():
            if name and number >= 0:
                yield number, name.decode(errors="backslashreplace")

    def __call__(self, data: bytes) -> tuple[Any, ...]:
        example, columns = self.example(data), {}
        if name := example.hint("name", "strings"):
            columns["path"] = name.decode(errors="backslashreplace")
        height, width = (example.hint(side, "ints") or 0 for side in ("height", "width"))
        image, labels = _image(example, height, width), example.values("label", "ints")
        if len(labels) > 1:
            columns["labels"] = ",".join(map(str, labels))
        if not labels and ("label" in self.features or (self.strict and not self.boxes)):
            raise example.lacks("label")
        if self.strict and not self.boxes and example.values("box_label", "ints"):
            raise SourceError("it has boxes, and the first record has none", "Give boxes=True (--boxes) or False.")
        boxes = self._boxes(example, (width, height)) if self.boxes else None
        return image, {"cls": labels[0]} if labels else {}, columns, boxes

    def _boxes(self, example: _Example, declared: tuple[int, int]) -> Boxes:
        corners = [example.values(corner, "floats") for corner in _CORNERS]
        count = len(corners[0])
        if any(len(values) != count for values in corners):
            raise SourceError(f"its four lists of corners have the lengths {[*map(len, corners)]}", MEND)
        if count and not example.has(example.box_label):
            raise example.lacks("box_label")
        flags = np.zeros(count, np.uint8)
        for role, bit in BITS.items():
            if marks := example.values(role, "ints"):
                if len(marks) != count:
                    raise SourceError(f"it has {len(marks)} values of {role!r} for {count} boxes", MEND)
                flags[np.array(marks) > 0] |= bit
        labels = example.values(example.box_label, "ints") if count else example.values("box_label", "ints")
        # TensorFlow's decoders do not turn an image.
        return Boxes(np.array(corners).T, labels, flags, True, declared, self.frame, "stored")


def _image(example: _Example, height: int, width: int) -> Any:
    """Return an image file, or the pixels of a feature that holds them raw or, as TFRecorder does, in base64."""
    images = example.values("image", "strings")
    if not images:
        raise example.lacks("image")
    if len(images) > 1:
        raise SourceError(f"it has {len(images)} images", "Store one in each record.")
    data, channels = images[0], example.hint("channels", "ints")
    # A small file can have as many bytes as its pixels by chance.
    if data.startswith((b"\xff\xd8\xff\xe0", b"\xff\xd8\xff\xe1", b"\xff\xd8\xff\xdb", b"\x89PNG\r\n")):
        return data
    channels = channels or len(data) // max(height * width, 1)
    if len(data) == -(-height * width * channels // 3) * 4 != height * width * channels:
        try:
            data = base64.b64decode(data, b"-_", validate=True)
        except binascii.Error:
            return data
    return raw_pixels(data, height, width, channels)
