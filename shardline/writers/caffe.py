"""Pack the LMDB databases of Caffe and Caffe2, in the dialects of their own tools, of SSD and of AMD."""

import functools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from typing_extensions import Unpack

from shardline.collators.detection import BITS
from shardline.errors import SourceError, one_of
from shardline.shards.native import Array
from shardline.storage import sources
from shardline.writers import classes as naming
from shardline.writers import protos
from shardline.writers.labelled import FRAMES, MEND, Boxes, Record, blaming, raw_pixels
from shardline.writers.lmdb_file import Database
from shardline.writers.packing import Options, Packed, many_and_small, pack
from shardline.writers.parts import File, source_path

_Read = tuple[Any, dict[str, Any], Boxes | None]
"""The image, the other members and the boxes."""

_OTHER = "If {} wrote this database, pack it as `{}`. Otherwise copy it again."
_NOT_CAFFE, _NOT_CAFFE2 = _OTHER.format("Caffe2", "caffe2"), _OTHER.format("Caffe", "caffe")


def pack_caffe(
    source: sources.Location,
    out: sources.Location,
    *,
    classes: naming.Classes | None = None,
    frame: str = "auto",
    **options: Unpack[Options],
) -> Packed:
    """Pack a database of Datum or AnnotatedDatum records, in its order and with its labels.

    A sample's key is its number, and the column `path` holds the database's key. Raw pixels become a PNG, and
    `float_data` becomes `npy`. `classes` names the labels; by default a label map in the database's folder does.
    `frame` says whether boxes were drawn on the "upright" image or on the pixels as "stored".
    """
    return _pack(_caffe, source, out, classes, frame, options)


def pack_caffe2(
    source: sources.Location,
    out: sources.Location,
    *,
    classes: naming.Classes | None = None,
    frame: str = "auto",
    **options: Unpack[Options],
) -> Packed:
    """Pack a database of TensorProtos records, as `pack_caffe` does."""
    return _pack(_caffe2, source, out, classes, frame, options)


def _pack(
    read: Callable[[bytes, str], _Read],
    source: sources.Location,
    out: sources.Location,
    classes: naming.Classes | None,
    frame: str,
    options: Options,
) -> Packed:
    one_of("frame", frame, FRAMES)
    path = source_path(source)
    if os.path.exists(os.path.join(path, "CURRENT")):
        raise SourceError(f"{path!r} is a LevelDB database", "Convert it to LMDB.")
    file = File.at(source_path(os.path.join(path, "data.mdb")) if os.path.isdir(path) else path)
    database = Database(file.path)
    if not database.count:
        raise SourceError(f"{file.path!r} holds no records", "Check the path.")

    def records(named: range | None = None) -> Iterator[Record]:
        for number, (key, offset, length) in enumerate(database.records()):
            name = key.decode(errors="backslashreplace")
            place = f"{file.path}, record {number + 1} ({name!r:.100})"
            parse = functools.partial(_parse, read, name, frame)
            yield Record(f"{number:08d}", place, parse, file, offset, length, named)

    first = next(records())
    with blaming(first.place):
        *_, boxes = read(first.read(), frame)
    names, named = naming.given_or_beside(classes, os.path.dirname(file.path), int(boxes is not None))
    processes = many_and_small(database.count, file.size)
    return pack(records(named), out, metadata=naming.listed(names), processes=processes, **options)


def _parse(read: Callable[[bytes, str], _Read], name: str, frame: str, data: bytes) -> tuple[Any, ...]:
    image, members, boxes = read(data, frame)
    return image, members, {"path": name}, boxes


def _caffe(data: bytes, frame: str) -> _Read:
    # Field 1 is a number in a Datum, which this leaves aside as unknown.
    annotated = protos.parse("AnnotatedDatum", data, _NOT_CAFFE)
    detection = annotated.HasField("datum")
    datum = annotated.datum if detection else protos.parse("Datum", data, _NOT_CAFFE)
    members: dict[str, Any] = {"targets.npy": np.array(datum.labels, np.float32)} if datum.labels else {}
    if not detection:
        members["cls"] = datum.label
    image, shape = datum.data, (datum.channels, datum.height, datum.width)
    # Caffe2's first tensors can pass for a Datum, but only there does field 1 repeat.
    if detection and not annotated.groups and len(protos.parse("Strings", data, MEND).values) > 1:
        raise SourceError("it is a list of tensors", _NOT_CAFFE)
    if not image:
        if detection or not datum.float_data:
            raise SourceError("it holds no image", _NOT_CAFFE)
        return None, {**members, "npy": _shaped(np.array(datum.float_data, np.float32), shape)}, None
    if not datum.encoded:
        if datum.channels not in (1, 3, 4) and len(image) == math.prod(shape) and not detection:
            return None, {**members, "npy": _shaped(np.frombuffer(image, np.uint8), shape)}, None
        image = raw_pixels(image, datum.height, datum.width, datum.channels, planar=True, bgr=True)
    return image, members, _caffe_boxes(annotated, frame) if detection else None


def _caffe_boxes(annotated: Any, frame: str) -> Boxes:
    """SSD labels a group and stores corners as fractions. AMD labels a box and stores x, y, w, h in pixels."""
    found = [(group, annotation.box) for group in annotated.groups for annotation in group.annotations]
    dialects = {"SSD" if group.HasField("label") else "AMD" if box.HasField("label") else "" for group, box in found}
    if len(dialects) > 1 or "" in dialects:
        raise SourceError("its boxes have no labels, or not all in one place", MEND)
    ssd = "SSD" in dialects
    numbers = [(box.xmin, box.ymin, box.xmax, box.ymax) for _, box in found]
    return Boxes(
        numbers if ssd else [(x, y, x + w, y + h) for x, y, w, h in numbers],
        [(group if ssd else box).label for group, box in found],
        [box.difficult * BITS["difficult"] for _, box in found],
        ssd,
        (annotated.datum.width, annotated.datum.height),
        frame,
    )


def _caffe2(data: bytes, frame: str) -> _Read:
    # AMD's records leave out the data type, whose default is wrong, so the field that is filled decides.
    tensors = protos.parse("TensorProtos", data, _NOT_CAFFE2).tensors
    if not tensors:
        raise SourceError("it holds no tensors", _NOT_CAFFE2)
    first, *others = tensors
    members: dict[str, Any] = {}
    image = first.strings[0] if first.strings else first.data or None
    if image is None:
        if not (values := _values(first)).size or len(tensors) == 1:
            raise SourceError("it holds no image", _NOT_CAFFE2)
        members["npy"] = _shaped(values, first.dims)
    elif first.data and len(first.dims) in (2, 3):
        height, width, channels = [*first.dims, 1][:3]
        image = raw_pixels(image, height, width, channels, bgr=True)
    if not others:
        return image, members, None
    labels, *rest = map(_values, others)
    if image is not None and labels.dtype.kind == "i" and not (rest[0].size if rest else labels.size):
        numbers = others[1].dims if rest else []
        if len(numbers) % 4:
            raise SourceError(f"its boxes are {len(numbers)} numbers, and each takes four", MEND)
        corners = np.array(numbers, np.float64).reshape(-1, 4)
        corners[:, 2:] += corners[:, :2]
        return image, members, Boxes(corners, labels, frame=frame)
    members.update(
        {"cls": int(labels[0])} if labels.dtype.kind == "i" and labels.size == 1 else {"targets.npy": labels}
    )
    members.update({f"tensor{number}.npy": values for number, values in enumerate(rest, 2)})
    return image, members, None


def _values(tensor: Any) -> Array:
    if tensor.floats or tensor.doubles:
        return np.array(tensor.floats, np.float32) if tensor.floats else np.array(tensor.doubles)
    if data := tensor.data or b"".join(tensor.strings):
        return np.frombuffer(data, np.uint8)
    return np.array(tensor.ints or tensor.longs, np.int64)


def _shaped(values: Array, shape: Any) -> Array:
    if len(shape) > 32 or min(shape, default=0) < 0 or math.prod(shape) not in (0, values.size):
        raise SourceError(f"its {values.size} values do not have the shape {tuple(shape)!s:.60}", MEND)
    return values.reshape(shape) if all(shape) else values
