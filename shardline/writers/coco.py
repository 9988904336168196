"""Pack a COCO instances file and its images."""

import codecs
import glob
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from typing_extensions import Unpack

from shardline.collators.detection import BITS
from shardline.errors import SourceError, one_of
from shardline.storage import files, sources, text
from shardline.writers import classes as naming
from shardline.writers.labelled import FRAMES, MEND, Boxes, Labelled, blaming, file_below
from shardline.writers.packing import Options, Packed, many_and_small, pack
from shardline.writers.parts import key_for, source_path

_IMAGES = "Check the file's name, and name the folder of the images with images= (--images)."


# The decoder steps over fields that are not named here, and masks are most of a file.
class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: float | bool | None = None


class _Category(msgspec.Struct, gc=False):
    id: int
    name: str


class _Instances(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def pack_coco(
    source: sources.Location,
    out: sources.Location,
    *,
    images: sources.Location | None = None,
    keep_ids: bool = False,
    frame: str = "auto",
    **options: Unpack[Options],
) -> Packed:
    """Pack each image of a JSON file, or of the one in a folder, with its boxes if it has any.

    `images` is the folder of the images, by default found in the usual places. Labels count from 1 in the order of
    the categories' ids, or are those ids with `keep_ids`. The metadata's `category_ids` has the id of each label, and
    the column `image_id` that of each image. `frame` says whether boxes were drawn on the "upright" image or on the
    pixels as "stored".
    """
    one_of("frame", frame, FRAMES)
    path = _annotations(source_path(source))
    parts, metadata = _parts(path, _load(path), images, keep_ids, frame)
    processes = many_and_small(len(parts), sum(part.size for part in parts))
    packed = pack(parts, out, metadata=metadata, processes=processes, **options)
    if any(part.boxes and len(part.boxes.labels) for part in parts):
        return packed
    return replace(packed, notes=[*packed.notes, "The file has no `annotations`, so no image has a box."])


def _parts(
    path: str, instances: _Instances, images: sources.Location | None, keep_ids: bool, frame: str
) -> tuple[list[Labelled], dict[str, Any]]:
    if not instances.images:
        raise SourceError(f"{path}: it lists no images", "Check the path.")
    root = source_path(images, "folder") if images else _find_root(path, instances.images[0].file_name)
    _positions(path, "categories", (category.id for category in instances.categories))
    categories = sorted(instances.categories, key=lambda category: category.id)
    labels = {category.id: category.id if keep_ids else label for label, category in enumerate(categories, 1)}
    with blaming(path):
        metadata: dict[str, Any] = naming.listed({labels[category.id]: category.name for category in categories})
    ids = {label: id for id, label in labels.items()}
    metadata["category_ids"] = [ids.get(label) for label in range(len(metadata.get("classes", ())))]

    positions = _positions(path, "images", (str(image.id) for image in instances.images))
    annotations = instances.annotations
    owners = _joined(path, "image_id", (positions.get(str(a.image_id), -1) for a in annotations), annotations)
    box_labels = _joined(path, "category_id", (labels.get(a.category_id, -1) for a in annotations), annotations)
    corners = np.array([a.bbox for a in annotations], np.float64).reshape(-1, 4)
    for at in np.flatnonzero(~((corners[:, 2:] >= 0).all(axis=1) & (abs(corners) < 1e9).all(axis=1))).tolist():
        raise SourceError(f"{path}, annotations[{at}]: {annotations[at].bbox} is no x, y, width and height", MEND)
    corners[:, 2:] += corners[:, :2]
    flags = np.array([BITS["crowd"] if a.iscrowd else 0 for a in annotations], np.uint8)
    order = np.argsort(owners, kind="stable")
    corners, box_labels, flags = corners[order], box_labels[order], flags[order]
    cuts = np.searchsorted(owners[order], np.arange(len(positions) + 1)).tolist()

    numbered = all(isinstance(image.id, int) and image.id.bit_length() < 64 for image in instances.images)
    parts = []
    for at, image in enumerate(instances.images):
        place, own = f"{path}, images[{at}] ({image.file_name!r:.100})", slice(cuts[at], cuts[at + 1])
        with blaming(place):
            file = file_below(root, image.file_name, _IMAGES)
        declared = image.width or 0, image.height or 0
        boxes = Boxes(corners[own], box_labels[own], flags[own], declared=declared, frame=frame)
        key = f"{image.id:012d}" if numbered else key_for(str(image.id))
        columns = {"path": image.file_name.replace("\\", "/"), "image_id": image.id if numbered else str(image.id)}
        parts.append(Labelled(key, place, file, {}, columns, boxes))
    return parts, metadata


def _annotations(path: str) -> str:
    if not os.path.isdir(path):
        return path
    found = [name for pattern in ("*.json", "annotations/*.json") for name in glob.glob(pattern, root_dir=path)]
    if len(found) != 1:
        cause = f"{path!r} holds {', '.join(sorted(found)) or 'no JSON file':.600}"
        raise SourceError(cause, "Name the instances file itself.")
    return os.path.join(path, found[0])


def _load(path: str) -> _Instances:
    data = files.read(path)
    start = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(memoryview(data)[start:], type=_Instances, strict=False)
    except msgspec.ValidationError as cause:
        raise SourceError(f"{path}: {cause}", "Mend that, or check that this is an instances file.") from cause
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as cause:
        at = re.search(r"\(byte (\d+)\)", str(cause))
        problem, remedy = f"it cannot be read as JSON ({cause})", "Save it whole, as JSON in UTF-8."
        if at:
            raise text.bad_line(path, data.count(b"\n", 0, int(at[1])) + 1, problem, remedy) from cause
        raise SourceError(f"{path}: {problem}", remedy) from cause


def _find_root(path: str, name: str) -> str:
    """Return the folder that holds the first image: near the file, or as COCO's own archives unpack."""
    folder, stem = os.path.split(os.path.splitext(path)[0])
    split = stem.rpartition("_")[2].strip(".")
    places = ("images", ".", split, "data", f"../{split}", f"../images/{split}", "../images", "..")
    roots = [os.path.normpath(os.path.join(folder, place)) for place in places]
    holding = (root for root in roots if os.path.isfile(os.path.join(root, name.replace("\\", "/"))))
    return next(holding, roots[0])


def _positions(path: str, section: str, ids: Iterable[Any]) -> dict[Any, int]:
    positions: dict[Any, int] = {}
    for at, id in enumerate(ids):
        if positions.setdefault(id, at) != at:
            raise SourceError(f"{path}, {section}[{at}]: {section}[{positions[id]}] has the id {id!s:.60} too", MEND)
    return positions


def _joined(path: str, name: str, found: Iterable[int], annotations: list[_Annotation]) -> Any:
    numbers = np.fromiter(found, np.int64, len(annotations))
    for at in np.flatnonzero(numbers < 0):
        cause = f"its {name} {getattr(annotations[at], name)!r:.60} is not listed"
        raise SourceError(f"{path}, annotations[{at}]: {cause}", MEND)
    return numbers
