"""Pack re-identification datasets: Market-1501, DukeMTMC-reID, VeRi, MSMT17 and CUHK03."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import xxhash
from typing_extensions import Unpack

from shardline.collators.reid import TABLE
from shardline.errors import SourceError, UsageError, one_of
from shardline.storage import files, sources
from shardline.writers import listings
from shardline.writers.labelled import Labelled
from shardline.writers.packing import MANY_SAMPLES, Options, Packed, pack
from shardline.writers.parts import File, as_text, key_for, source_path

SPLITS = ("train", "val", "query", "gallery")

_IMAGES = (".jpg", ".jpeg", ".png")
_FOLDERS = (
    {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"},
    {"train": "image_train", "query": "image_query", "gallery": "image_test"},
)
_SIGNS = {"bounding_box_train", "bounding_box_test", "image_train", "image_test", "images_labeled", "images_detected"}
_SIGNS |= {f"list_{split}.txt" for split in SPLITS}
_KNOWN_NAMES = {"market1501": r"_c\ds\d_", "dukemtmc": r"_c\d_f\d", "veri": r"_c\d{3}_\d{8}_"}
_NAME_FORMS = {
    "0002_c1s1_000451_03.jpg": re.compile(r"(?P<person>-1|\d{1,9})_c(?P<camera>\d{1,9})(?!\d)", re.IGNORECASE),
    "0000_045_12_0303morning_0006_2.jpg": re.compile(r"(?P<person>\d{1,9})_\d+_(?P<camera>\d{1,9})_"),
    "1_001_1_01.png": re.compile(r"(?P<person>\d{1,3}_\d{3})_(?P<camera>\d)_"),
}
_MARKET, _MSMT, _CUHK = _NAME_FORMS
_JUNK = -1


class _Image(NamedTuple):
    split: str
    path: str
    """Below the dataset's folder."""
    person: int
    camera: int


class _Protocol(msgspec.Struct):
    """A division of CUHK03 as fast-reid and torchreid save it: each image's path, person and camera."""

    train: list[tuple[str, int, int]]
    query: list[tuple[str, int, int]]
    gallery: list[tuple[str, int, int]]


@dataclass(slots=True)
class _Dataset:
    root: str
    name: str = ""
    images: list[_Image] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)

    def add(self, split: str, path: str, form: str) -> _Image:
        """Take the person and the camera from the file's own name, never from its folders."""
        match = _NAME_FORMS[form].match(path.rpartition("/")[2])
        if not match or not int(match["camera"]):
            cause = f"the name of {os.path.join(self.root, path)!r} tells no person and camera"
            raise SourceError(cause, f"Name it like {form}, with cameras from 1, or move it away.")
        self.images.append(_Image(split, path, int(match["person"]), int(match["camera"]) - 1))
        return self.images[-1]

    def has(self, path: str) -> bool:
        return os.path.exists(os.path.join(self.root, path))

    def listed(self, entry: listings.Listed, folder: str) -> str:
        if not self.has(path := f"{folder}/{entry.path}"):
            raise entry.error(f"the image {path!r} does not exist", "Restore it, or remove the line.")
        return path

    def images_in(self, folder: str) -> Iterator[str]:
        for name in _names(os.path.join(self.root, folder)):
            if name.lower().endswith(_IMAGES):
                yield f"{folder}/{name}"
            else:
                self.strays.append(f"{folder}/{name}")

    def tables(self) -> dict[str, Any]:
        """The same whichever splits are packed. The digest tells different datasets of one name apart."""
        training = [image for image in self.images if image.split in SPLITS[:2]]
        return {
            "people": sorted({image.person for image in training}),
            "cameras": sorted({image.camera for image in training}),
            "ends": {
                "people": 1 + max(image.person for image in self.images),
                "cameras": 1 + max(image.camera for image in self.images),
            },
            "images": {split: sum(image.split == split for image in self.images) for split in SPLITS},
            "digest": xxhash.xxh3_64_hexdigest(os.fsencode("\n".join(image.path for image in self.images))),
        }

    def part(self, image: _Image) -> Labelled:
        stem, file = os.path.splitext(image.path.rpartition("/")[2])[0], File.at(os.path.join(self.root, image.path))
        labels = {"dataset": self.name, "split": image.split, "pid": image.person, "camera": image.camera}
        columns = {**labels, "person": f"{self.name}/{image.person}", "path": as_text(image.path)}
        key = key_for(f"{self.name}/{image.split}/{stem}")
        return Labelled(key, self.name, file, {"json": msgspec.json.encode(labels)}, columns)


def pack_reid(
    source: sources.Source | Mapping[str, sources.Location],
    out: sources.Location,
    *,
    splits: Sequence[str] = SPLITS,
    detected: bool = False,
    table: sources.Location | None = None,
    **options: Unpack[Options],
) -> Packed:
    """Pack the datasets in or just below one or more folders, image bytes unchanged. A dict gives them names.

    Samples are stored by split (train, val, query, gallery), then dataset, then file name. Their columns are `dataset`,
    `split`, `pid` (the dataset's number of the person), `camera` (from 0), `path`, and `person`, which is distinct
    across datasets. For CUHK03, `detected` prefers the detector's boxes and `table` is the file that gives the split.
    """
    splits = [splits] if isinstance(splits, str) else splits
    for split in splits:
        one_of("a split", split, SPLITS)
    several = [source] if isinstance(source, str | os.PathLike) else source
    datasets: dict[str, _Dataset] = {}
    notes = []
    for name, folder in several.items() if isinstance(several, Mapping) else (("", folder) for folder in several):
        if not (roots := list(_roots(source_path(folder, "folder")))):
            remedy = "Name a folder with bounding_box_train, image_train, list_train.txt or images_labeled in it."
            raise SourceError(f"{os.fspath(folder)!r} holds no re-identification dataset", remedy)
        for dataset in map(_Dataset, roots):
            _read(dataset, detected, table)
            dataset.name = as_text(name or dataset.name or os.path.basename(dataset.root))
            if (other := datasets.setdefault(dataset.name, dataset)) is not dataset:
                cause = f"{other.root!r} and {dataset.root!r} would both be named {dataset.name!r}"
                raise UsageError(cause, "Pack one, or name each folder: NAME=FOLDER, or a dict in Python.")
            kept = sorted(image for image in dataset.images if image.person != _JUNK)
            if junk := len(dataset.images) - len(kept):
                notes.append(f"Dropped {junk:,} junk images (person -1) of {dataset.name}.")
            if not kept:
                raise SourceError(f"the dataset in {dataset.root!r} has no images", "Unpack all of it.")
            dataset.images = kept
    ordered = [datasets[name] for name in sorted(datasets)]
    wanted = [split for split in SPLITS if split in splits]
    items = [d.part(image) for split in wanted for d in ordered for image in d.images if image.split == split]
    if not items:
        raise SourceError(f"there are no images in the splits {wanted}", "Check the folders and the splits.")
    metadata = {TABLE + dataset.name: dataset.tables() for dataset in ordered}
    packed = pack(items, out, metadata=metadata, processes=len(items) >= MANY_SAMPLES, **options)
    return replace(packed, left_out=[path for dataset in ordered for path in dataset.strays], notes=notes)


def _names(folder: str) -> list[str]:
    with files.reading(folder):
        return sorted(name for name in os.listdir(folder) if not name.startswith(".") and name != "__MACOSX")


def _roots(folder: str, depth: int = 2) -> Iterator[str]:
    names = _names(folder)
    if _SIGNS.intersection(names):
        yield folder
    elif depth:
        for inner in filter(os.path.isdir, (os.path.join(folder, name) for name in names)):
            yield from _roots(inner, depth - 1)


def _read(dataset: _Dataset, detected: bool, table: sources.Location | None) -> None:
    if folders := next((f for f in _FOLDERS if dataset.has(f["train"]) or dataset.has(f["gallery"])), None):
        for split, folder in folders.items():
            for path in dataset.images_in(folder) if dataset.has(folder) else ():
                dataset.add(split, path, _MARKET)
        example = dataset.images[0].path if dataset.images else ""
        dataset.name = next((name for name, form in _KNOWN_NAMES.items() if re.search(form, example)), "")
    elif dataset.has("images_labeled") or dataset.has("images_detected"):
        _read_cuhk03(dataset, "labeled" if dataset.has("images_labeled") and not detected else "detected", table)
    else:
        _read_msmt17(dataset)


def _read_msmt17(dataset: _Dataset) -> None:
    dataset.name = "msmt17"
    for split in SPLITS:
        side = "train" if split in SPLITS[:2] else "test"
        folder = side if dataset.has(side) else f"mask_{side}_v2"
        listing = f"list_{split}.txt"
        for entry in listings.read(os.path.join(dataset.root, listing), _IMAGES) if dataset.has(listing) else ():
            image = dataset.add(split, dataset.listed(entry, folder), _MSMT)
            if len(entry.values) != 1 or not re.fullmatch(r"\d{1,9}", entry.values[0]):
                raise entry.error(f"{entry.values!r:.60} is not one person's number", "Write `<path> <person>`.")
            dataset.images[-1] = image._replace(person=int(entry.values[0]))
    # Both sides count from 0, though they are different people.
    first = 1 + max((image.person for image in dataset.images if image.split in SPLITS[:2]), default=-1)
    dataset.images = [i if i.split in SPLITS[:2] else i._replace(person=first + i.person) for i in dataset.images]


def _read_cuhk03(dataset: _Dataset, boxes: str, table: sources.Location | None) -> None:
    dataset.name, folder = "cuhk03", f"images_{boxes}"
    usual = (f"splits_new_{boxes}.json", f"{boxes}.tsv", f"{boxes}.csv")
    if not (table := table or next((os.path.join(dataset.root, name) for name in usual if dataset.has(name)), None)):
        cause = f"{dataset.root!r} has no table that divides {folder} into train, query and gallery"
        raise SourceError(cause, f"Add {' or '.join(usual)}, or name one with --table.")
    for entry in _division(source_path(table, "file")):
        named = [value.lower() for value in entry.values if value.lower() in SPLITS]
        if len(named) != 1:
            raise entry.error(f"{entry.path!r} needs one split", "Write train, query or gallery beside it.")
        dataset.add(named[0], dataset.listed(entry._replace(path=entry.path.rpartition("/")[2]), folder), _CUHK)
    dataset.strays += sorted(set(dataset.images_in(folder)).difference(image.path for image in dataset.images))
    # A person is a camera pair and a number within it. The published protocol counts those from 1.
    numbers = {person: at for at, person in enumerate(sorted({image.person for image in dataset.images}), 1)}
    dataset.images = [image._replace(person=numbers[image.person]) for image in dataset.images]


def _division(table: str) -> Iterator[listings.Listed]:
    if not table.lower().endswith(".json"):
        yield from listings.read(table, _IMAGES)
        return
    try:
        (protocol,) = msgspec.json.decode(files.read(table).decode("utf-8-sig"), type=list[_Protocol])
    except (ValueError, RecursionError) as cause:
        remedy = "Give a list of one object with the lists train, query and gallery, each of [path, person, camera]."
        raise SourceError(f"{table!r} is not a division of CUHK03 ({cause})", remedy) from cause
    for split, images in msgspec.structs.asdict(protocol).items():
        for number, (path, _, _) in enumerate(images, 1):
            yield listings.Listed(f"{table}, list {split!r}", number, path.replace("\\", "/"), [split])
