"""Pack action segmentation data: `features/`, `groundTruth/`, `mapping.txt` and `splits/`."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from typing_extensions import Unpack

from shardline.collators.segmentation import FEATURES, LABELS
from shardline.errors import SourceError, explain
from shardline.shards.native import Array, Ints
from shardline.shards.tar_write import stored_size
from shardline.storage import files, sources, text
from shardline.storage.cores import usable_cores
from shardline.writers.packing import Options, Packed, pack
from shardline.writers.parts import File, Item, Sample, key_for

_FOLD = re.compile(r"(\w+)\.(split\d+)\.bundle", re.IGNORECASE)
# A worker holds a video as it was read, joined to its labels and laid out as tar blocks, and the one before it.
_COPIES = 4
_MEMORY = 2 << 30

_Listing = dict[str, tuple[str, int]]
"""Videos, each with the file and line that name it."""


@dataclass(frozen=True, slots=True)
class _Video:
    """`labels` are as many as the file has. `plain` features are float32 in C order."""

    name: str
    features: File
    shape: tuple[int, ...]
    plain: bool
    labels: Ints
    folds: Mapping[str, str]

    @property
    def length(self) -> int:
        return min(self.shape[1], len(self.labels))

    @property
    def surplus(self) -> int:
        return self.shape[1] - len(self.labels)

    @property
    def size(self) -> int:
        return stored_size(4 * self.shape[0] * self.length + 128) + stored_size(8 * self.length + 128)

    def samples(self) -> Iterator[Sample]:
        features: Any = self.features
        if not self.plain or self.surplus > 0:
            features = np.asarray(_array(self.features.path)[:, : self.length], np.float32)
        columns = {"length": self.length, "surplus": self.surplus, **self.folds}
        return Item(key_for(self.name), {FEATURES: features, LABELS: self.labels[: self.length]}, columns).samples()


def pack_segmentation(
    root: sources.Location, out: sources.Location, *, split: sources.Location | None = None, **options: Unpack[Options]
) -> Packed:
    """Pack the videos that the bundle `split` lists, in its order, or else all of them, by name.

    A video's members are `features.npy` (D, T) float32 and `labels.npy` (T,) int64, both cut to the shorter of the
    two. Its columns are `length` (T), `surplus` (feature columns less label lines, before the cut) and, with no
    `split`, one for each fold: `splits/train.split1.bundle` sets the column `split1` to "train".
    """
    root = os.path.abspath(sources.local_path(root))
    features, strays = _by_name(root, "features", ".npy")
    labels, others = _by_name(root, "groundTruth", ".txt")
    classes = _classes(os.path.join(root, "mapping.txt"))
    folds: dict[str, dict[str, str]] = {}
    if split is None:
        listing, folds = _folds(os.path.join(root, "splits"))
        # Where no list says which the videos are, a file that begins with a label is one.
        wanted = (name for name in labels if name in features or (not folds and _is_labels(labels[name], classes)))
        listing = dict(sorted(({name: (labels[name], 1) for name in wanted} | listing).items()))
        others += [path for found in (features, labels) for name, path in found.items() if name not in listing]
    else:
        listing = _bundle(_find_bundle(root, split))
    if not listing:
        raise SourceError(f"{os.fspath(split or root)!r} has no videos", "Check the path.")

    videos = []
    for name, place in listing.items():
        for found, missing in ((labels, f"groundTruth/{name}.txt"), (features, f"features/{name}.npy")):
            if name not in found:
                remedy = "Add the file, or pack only the videos of a bundle with --split."
                raise text.bad_line(*place, f"the video {name!r} has no file {missing}", remedy)
        array = _array(features[name])
        ids = _labels(labels[name], classes, array.shape[1])
        plain, roles = (
            array.dtype == np.float32 and array.flags.c_contiguous,
            {f: folds[f].get(name, "") for f in folds},
        )
        videos.append(_Video(name, File.at(features[name]), array.shape, plain, ids, roles))
    _check_shapes(videos)
    if options.get("workers") is None and not options.get("ray"):
        options["workers"] = min(usable_cores(), max(_MEMORY // (_COPIES * max(video.size for video in videos)), 1))
    packed = pack(videos, out, metadata={"classes": list(classes)}, **options)
    left_out = sorted(os.path.relpath(path, root) for path in strays + others)
    return replace(packed, left_out=left_out, notes=[*packed.notes, *_mismatches(videos)])


def _by_name(root: str, folder: str, extension: str) -> tuple[dict[str, str], list[str]]:
    """Return the paths of a folder's files with this extension, by video, and of its other visible files."""
    folder = os.path.join(root, folder)
    if not os.path.isdir(folder):
        raise SourceError(f"{folder!r} is not a folder", "Name the folder with features, groundTruth and mapping.txt.")
    with files.reading(folder):
        paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    named = (path for path in paths if path.lower().endswith(extension))
    found = {unicodedata.normalize("NFC", os.path.basename(path)[: -len(extension)]): path for path in named}
    return found, list(set(paths).difference(found.values()))


def _tidy(line: str) -> str:
    """macOS writes an accent apart from its letter, in file names and in what is copied from them."""
    return unicodedata.normalize("NFC", line.strip())


def _classes(path: str) -> dict[str, int]:
    """Return each label's id, in the order of the ids."""
    if not os.path.exists(path):
        raise SourceError(f"{path!r} is missing", "Write a line such as `0 pour_milk` in it for each class.")
    ids: dict[str, int] = {}
    numbers: dict[int, int] = {}
    for number, line in text.lines(path):
        if not line.strip():
            continue
        if not (match := re.fullmatch(r"([0-9]{1,9})\s+(\S.*)", _tidy(line))):
            raise text.bad_line(path, number, f"{line!r:.60} is not an id and a label", "Write it as in `0 pour_milk`.")
        if match[2] in ids or int(match[1]) in numbers:
            raise text.bad_line(path, number, f"{line!r:.60} repeats an id or a label", "List each once.")
        ids[match[2]], numbers[int(match[1])] = int(match[1]), number
    if not ids:
        raise SourceError(f"{path!r} lists no classes", "Write a line such as `0 pour_milk` for each.")
    if (last := max(numbers)) >= len(ids):
        cause = f"the id is {last}, but there are {len(ids)} classes"
        raise text.bad_line(path, numbers[last], cause, "Number them from 0, with no gaps.")
    return dict(sorted(ids.items(), key=lambda pair: pair[1]))


def _find_bundle(root: str, split: sources.Location) -> str:
    for path in (sources.local_path(split), os.path.join(root, "splits", split)):
        if os.path.exists(path) and not os.path.isdir(path):
            return path
    remedy = "Name one, as in --split train.split1.bundle, or leave --split out to pack every fold."
    raise SourceError(f"there is no bundle {os.fspath(split)!r}, here or in {os.path.join(root, 'splits')!r}", remedy)


def _bundle(path: str) -> _Listing:
    listing: _Listing = {}
    for number, line in text.lines(path):
        if (entry := _tidy(line)) and not entry.startswith("#"):
            name = re.sub(r"^.*[/\\]|\.txt$", "", entry, flags=re.IGNORECASE)
            if name in listing:
                raise text.bad_line(path, number, f"{name!r} is on line {listing[name][1]} too", "List it once.")
            listing[name] = path, number
    return listing


def _folds(folder: str) -> tuple[_Listing, dict[str, dict[str, str]]]:
    """Return the videos of all folds, and for each fold the side that each video is on."""
    listing: _Listing = {}
    folds: dict[str, dict[str, str]] = {}
    with files.reading(folder):
        names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    for match in filter(None, map(_FOLD.fullmatch, names)):
        side, sides = match[1].lower(), folds.setdefault(match[2].lower(), {})
        for name, place in _bundle(os.path.join(folder, match[0])).items():
            if sides.setdefault(name, side) != side:
                cause = f"{name!r} is in this fold's {sides[name]} list too"
                raise text.bad_line(*place, cause, "Keep it in one, or pack each list with --split.")
            listing.setdefault(name, place)
    return listing, folds


def _is_labels(path: str, classes: Mapping[str, int]) -> bool:
    try:
        return next((_tidy(line) for _, line in text.lines(path) if line.strip()), "") in classes
    except SourceError:
        return False


def _labels(path: str, classes: Mapping[str, int], frames: int) -> Ints:
    lines = "\n".join(block.text for block in text.blocks(path)).rstrip().split("\n")
    meanings = {line: classes.get(_tidy(line), -1) for line in dict.fromkeys(lines)}
    for line, id in meanings.items():
        if id < 0 and line.strip():
            cause = f"the label {line.strip()!r:.60} is not in mapping.txt"
            raise text.bad_line(path, lines.index(line) + 1, cause, "Add it there, or correct it here.")
    ids = np.fromiter(map(meanings.__getitem__, lines), np.int64, len(lines))
    # An empty line may be a frame that lost its label, unless the features have just as many frames without it.
    if ids.min() < 0 and (ids >= 0).sum() != frames:
        raise text.bad_line(path, int(ids.argmin()) + 1, "the frame has no label", "Give it one, or remove the line.")
    return ids[ids >= 0]


def _array(path: str) -> Array:
    remedy = "Save the features with numpy.save, as numbers of shape (D, T)."
    with files.reading(path):
        try:
            array = np.lib.format.open_memmap(path, "r")
        except OSError:
            raise
        except Exception as cause:  # The header's parser passes on whatever `ast` and `tokenize` raise.
            raise SourceError(f"{path!r} is not a whole .npy file ({explain(cause)})", remedy) from cause
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size:
        raise SourceError(f"{path!r} holds {array.dtype} of shape {array.shape}", remedy)
    return array


def _check_shapes(videos: list[_Video]) -> None:
    remedy, first = "Save all features as (D, T), with the same D and with time last.", videos[0]
    if all(video.shape[0] == len(video.labels) for video in videos) and any(video.surplus for video in videos):
        raise SourceError(f"{first.features.path!r} has the shape {first.shape}, with time first", remedy)
    for video in videos:
        if video.shape[0] != first.shape[0]:
            cause = f"{video.features.path!r} has the shape {video.shape}, and {first.name!r} has {first.shape}"
            raise SourceError(cause, remedy)


def _mismatches(videos: list[_Video]) -> list[str]:
    cut = [video for video in videos if video.surplus]
    if not cut:
        return []
    worst = max(cut, key=lambda video: abs(video.surplus))
    return [
        f"Features and labels differ in length in {len(cut):,} of {len(videos):,} videos, and were cut to the shorter. "
        f"The largest difference: {worst.name!r} has {worst.shape[1]:,} feature columns and {len(worst.labels):,} "
        "labels. The column `surplus` has each."
    ]
