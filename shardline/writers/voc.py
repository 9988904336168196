"""Pack a Pascal VOC folder: an XML file of boxes for each image."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from typing_extensions import Unpack

from shardline.codecs import pictures
from shardline.collators.detection import BITS
from shardline.errors import SourceError, one_of
from shardline.storage import files, sources, text
from shardline.writers import classes as naming
from shardline.writers.labelled import FRAMES, Boxes, Labelled, blaming
from shardline.writers.packing import Options, Packed, many_and_small, pack
from shardline.writers.parts import File, as_text, key_for, source_path

LARGEST_XML = 16 << 20

_MEND = "Mend the file."
_MARKS = {"": 0, "0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "unspecified": 0}


class _Annotation(NamedTuple):
    size: tuple[float, float] | None
    names: list[str]
    corners: list[list[float]]
    flags: list[int]


def pack_voc(
    source: sources.Location,
    out: sources.Location,
    *,
    split: sources.Location | None = None,
    classes: naming.Classes | None = None,
    origin: int = 1,
    frame: str = "auto",
    **options: Unpack[Options],
) -> Packed:
    """Pack the images of a folder with `Annotations` and `JPEGImages`, or with both kinds of file side by side.

    `split` is a list in `ImageSets/Main`, such as "train", or the path of one. Labels count from 1: in the order of
    `classes`, or of the sorted names in all of the folder's annotations, so that its splits agree. `origin` is the
    number of the first pixel. `frame` says whether boxes were drawn on the "upright" image or on the pixels as
    "stored".
    """
    one_of("frame", frame, FRAMES)
    one_of("origin", origin, (0, 1))
    root = source_path(source, "folder")
    xml_folder, image_folder = _inside(root, "annotations"), _inside(root, "jpegimages", "images")
    xmls, images = _by_stem(xml_folder, ("xml",)), _by_stem(image_folder, pictures.FORMATS)
    if not xmls and split is None:
        remedy = "Name the folder that holds Annotations and JPEGImages."
        raise SourceError(f"{xml_folder!r} holds no XML files", remedy)
    places = {stem: xmls.get(stem) or images[stem] for stem in sorted({*xmls, *images})}
    places = places if split is None else _listed(root, split, places)
    annotations = {stem: _read(path) for stem, path in xmls.items() if classes is None or stem in places}
    numbering = naming.Numbering((name for each in annotations.values() for name in each.names), classes, 1)

    parts, early = [], 0
    for stem, place in places.items():
        size, names, corners, flags = annotations.get(stem) or _Annotation(None, [], [], [])
        with blaming(xmls.get(stem, place)):
            if stem not in images:
                raise SourceError(f"{image_folder!r} has no image {stem!r:.200}", "Add the image, or remove this.")
            labels = [numbering[name] for name in names]
        early += sum(min(left, top) < origin for left, top, _, _ in corners)
        # With origin 1 both ends belong to the box, so only the first ones move.
        moved = [(max(left - origin, 0), max(top - origin, 0), right, bottom) for left, top, right, bottom in corners]
        boxes = Boxes(moved, labels, flags, declared=size, frame=frame)
        columns = {"path": as_text(os.path.relpath(images[stem], root))}
        parts.append(Labelled(key_for(stem), xmls.get(stem, place), File.at(images[stem]), {}, columns, boxes))

    notes = numbering.notes
    if bare := [stem for stem in places if stem not in xmls]:
        notes.append(f"Images with no XML file were packed with no boxes: {len(bare)}, such as {bare[0]!r}.")
    if early and origin:
        notes.append(f"Boxes that start before pixel 1: {early}. If your tool counts from 0, give origin=0 (--origin).")
    processes = many_and_small(len(parts), sum(part.size for part in parts))
    packed = pack(parts, out, metadata=numbering.metadata, processes=processes, **options)
    return replace(packed, notes=[*packed.notes, *notes])


def _inside(folder: str, *names: str) -> str:
    """Return the first of these entries of `folder`, in any letter case, or the folder itself."""
    with files.reading(folder):
        entries = {name.lower(): name for name in sorted(os.listdir(folder))}
    return next((os.path.join(folder, entries[name]) for name in names if name in entries), folder)


def _by_stem(folder: str, extensions: Collection[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    with files.reading(folder):
        names = sorted(os.listdir(folder))
    for name in names:
        stem, _, extension = name.rpartition(".")
        if extension.lower() in extensions and stem and not name.startswith("."):
            path = os.path.join(folder, name)
            if not os.path.isfile(path):
                raise SourceError(f"{path!r} is not a file", "Mend it or remove it.")
            if found.setdefault(stem, path) != path:
                raise SourceError(f"{found[stem]!r} and {path!r} have one stem", "Keep one of them.")
    return found


def _listed(root: str, split: sources.Location, known: Collection[str]) -> dict[str, str]:
    """Return the ids of a split, each with its place in the list."""
    path = sources.local_path(split)
    if not os.path.isfile(path):
        lists = _by_stem(_inside(_inside(root, "imagesets"), "main"), ("txt",))
        if path not in lists:
            names = ", ".join(sorted(lists, key=len)[:20]) or "none"
            raise SourceError(f"there is no split {path!r} ({root!r} has {names})", "Give one of them, or a file.")
        path = lists[path]
    places: dict[str, str] = {}
    for number, line in text.lines(path):
        if line := line.strip():
            # The lists of a class add a column, and some tools list paths.
            name = re.sub(r"\s(-1|0|1)$", "", line).strip().replace("\\", "/").rpartition("/")[2]
            stem = next((stem for stem in (line, name, name.rpartition(".")[0]) if stem in known), name)
            places.setdefault(stem, f"{path}, line {number}")
    if not places:
        raise SourceError(f"{path!r} lists no images", "Choose another split.")
    return places


def _read(path: str) -> _Annotation:
    with blaming(path):
        root = _tree(path)
        if root.tag != "annotation":
            raise SourceError(f"its root is <{root.tag:.60}>, not <annotation>", "Keep only VOC files in the folder.")
    try:
        size = _number(root.find("size"), "width"), _number(root.find("size"), "height")
    except SourceError:
        size = None
    annotation = _Annotation(size, [], [], [])
    for number, element in enumerate(root.findall("object"), 1):
        with blaming(f"{path}, object {number}"):
            if not (name := (element.findtext("name") or "").strip()):
                raise SourceError("it has no <name>", _MEND)
            if len(boxes := element.findall("bndbox")) != 1:
                raise SourceError(f"it has {len(boxes)} <bndbox> elements", _MEND)
            corners = [_number(boxes[0], corner) for corner in ("xmin", "ymin", "xmax", "ymax")]
            if not (corners[0] <= corners[2] and corners[1] <= corners[3]):
                raise SourceError(f"its box {corners} ends before it starts", _MEND)
            annotation.names.append(name)
            annotation.corners.append(corners)
            annotation.flags.append(sum(BITS[flag] * _mark(element, flag) for flag in ("difficult", "truncated")))
    return annotation


def _tree(path: str) -> Element:
    if files.signature(path)[0] > LARGEST_XML:
        raise SourceError("it is over the limit of 16 MiB", "Check that it annotates one image.")
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    parser.EntityDeclHandler = parser.AttlistDeclHandler = _refuse_declaration
    try:
        parser.Parse(files.read(path).lstrip(), True)
    except (expat.ExpatError, ValueError, LookupError) as cause:
        raise SourceError(f"it cannot be read as XML ({cause})", "Mend it, and save it as UTF-8.") from cause
    root = builder.close()
    for element in root.iter():
        element.tag = element.tag.rpartition(":")[2].lower()
    return root


def _refuse_declaration(*declaration: object) -> NoReturn:
    raise SourceError("it declares entities or attributes, which can expand without bound", "Remove its DOCTYPE.")


def _number(parent: Element | None, name: str) -> float:
    value = None if parent is None else parent.findtext(name)
    try:
        # Tools on Windows write numbers in the user's locale, and a coordinate has no thousands separator.
        return float((value or "").replace(",", "."))
    except ValueError:
        cause = f"it has no <{name}>" if value is None else f"its <{name}> is {value!r:.60}, which is no number"
        raise SourceError(cause, _MEND) from None


def _mark(element: Element, name: str) -> int:
    value = (element.findtext(name) or "").strip().lower()
    if value not in _MARKS:
        raise SourceError(f"its <{name}> is {value!r:.60}", "Make it 0 or 1.")
    return _MARKS[value]
