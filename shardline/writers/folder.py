"""Pack a folder of files: class folders, or files that share a stem."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from typing_extensions import Unpack

from shardline.codecs import pictures
from shardline.errors import SourceError, UsageError, whole_number
from shardline.shards import manifest
from shardline.storage import files, sources, urls
from shardline.writers.packing import MANY_SAMPLES, Options, Packed, pack
from shardline.writers.parts import File, Item, as_text, key_for, shuffle_by_key

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
_OTHER_MEDIA = """
    heic heif jxl exr hdr tga svg dng cr2 nef arw dcm nii npy npz ten oc ply obj off stl
    wav flac mp3 ogg opus m4a aac aif aiff wma mp4 m4v avi mov webm mkv mpg mpeg wmv flv
"""
_MEDIA = {*pictures.FORMATS, *_OTHER_MEDIA.split()}
_EXTENSION = re.compile(r"((\.[a-z][a-z0-9]*)?\.gz|\.[0-9]*[a-z][a-z0-9]*)\Z", re.IGNORECASE | re.ASCII)
_JPEG = re.compile(r"(?<![^.])(jpeg|jpe|jfif)$")


class _File(NamedTuple):
    path: str
    """Below the source folder."""
    member: str
    found: File


def pack_folder(
    source: sources.Location,
    out: sources.Location,
    *,
    classes: bool | None = None,
    shuffle: bool | None = None,
    seed: int = 0,
    suffixes: str | Sequence[str] = (),
    keep_all: bool = False,
    **options: Unpack[Options],
) -> Packed:
    """Pack the files below `source`, bytes unchanged. Files that differ only in their extension are one sample.

    With `classes`, the first folder of a path is its class, stored as the member `cls`, and the samples are shuffled.
    By default that holds where all samples lie in subfolders and none has a `cls` file. `suffixes` are extensions
    of several parts, such as `seg.png`. Where most samples are media, stray other files are left out and reported,
    unless `keep_all`. The column `path` holds each sample's original path.
    """
    root = os.path.abspath(sources.local_path(source))
    seed, suffixes = whole_number("seed", seed, None), [suffixes] if isinstance(suffixes, str) else suffixes
    endings = sorted({"." + suffix.lower().lstrip(".") for suffix in suffixes}, key=len, reverse=True)
    stems: dict[str, list[_File]] = collections.defaultdict(list)
    vacant: list[str] = []
    for path, found in files_below(root, out, vacant):
        stem, member = _split(path, endings)
        stems[stem].append(_File(path, member, found))
    sidecars = _take_sidecars(stems)
    strays = set() if keep_all else _strays(stems)
    left_out = [file.path for stem in sorted(strays) for file in stems.pop(stem)]
    if not stems:
        raise SourceError(f"{root!r} holds no files to pack", "Check the path. Hidden files do not count.")

    notes = ["--keep-all packs those too, and --suffix joins a.caption.txt to a.jpg."] if left_out else []
    loose = next((group[0].path for stem, group in stems.items() if "/" not in stem), None)
    groups = (*stems.values(), *sidecars.values())
    labelled = next((file.path for group in groups for file in group if file.member == "cls"), None)
    if classes and (loose or labelled):
        cause = f"{loose!r} is in no class folder" if loose else f"{labelled!r} holds a class already"
        raise UsageError(cause, "Move it away, or pack without classes.")
    if classes is None and loose and not labelled and any("/" in stem for stem in stems):
        notes.append(f"The subfolders were not taken as classes, because {loose!r} lies in none.")
    classes = not (loose or labelled) if classes is None else classes
    # A class with no samples keeps its number, or the labels of two splits would disagree.
    names = sorted({stem.partition("/")[0] for stem in (*stems, *vacant)}) if classes else []
    labels = {name: b"%d" % number for number, name in enumerate(names)}

    items = []
    for stem, group in stems.items():
        for number, sample in enumerate(_samples(group, classes)):
            members = _members(sample, sidecars)
            if classes:
                members["cls"] = labels[stem.partition("/")[0]]
            key = key_for(stem) + (f"%~{number + 1}" if number else "")
            items.append(Item(key, members, {"path": as_text(sample[0].path)}))
    if classes if shuffle is None else shuffle:
        shuffle_by_key(items, seed)
    metadata = {"classes": list(map(as_text, names))} if classes else {}
    processes = len(items) >= MANY_SAMPLES
    return replace(pack(items, out, metadata=metadata, processes=processes, **options), left_out=left_out, notes=notes)


def files_below(root: str, out: sources.Location, vacant: list[str]) -> Iterator[tuple[str, File]]:
    """Walk the source folder of a pack, leaving out its output."""
    if not os.path.isdir(root):
        raise SourceError(f"{root!r} is not a folder", "Name the folder that holds the files.")
    target = "" if urls.is_remote(out) else os.path.realpath(sources.local_path(out))
    if target == os.path.realpath(root):
        raise UsageError("the source and the output are one folder", "Choose another folder for the shards.")
    return _walk(root, "", (os.path.realpath(root),), target, vacant)


def _walk(root: str, prefix: str, above: tuple[str, ...], target: str, vacant: list[str]) -> Iterator[tuple[str, File]]:
    """Yield each visible file and its path, in a fixed order. Links are followed, but not in circles.

    Folders at the top that hold nothing visible are added to `vacant`.
    """
    folder = os.path.join(root, prefix)
    with files.reading(folder):
        entries = [entry for entry in os.scandir(folder) if entry.name[0] != "." and entry.name.lower() not in _LITTER]
    if not entries and len(above) == 2:
        vacant.append(prefix)
    for entry in sorted(entries, key=lambda entry: entry.name):
        if entry.is_symlink() and not os.path.exists(entry.path):
            raise SourceError(f"{entry.path!r} is a link to nothing", "Mend it or remove it.")
        if entry.is_dir():
            real = os.path.realpath(entry.path)
            if real != target and real not in above and not os.path.exists(os.path.join(real, manifest.NAME)):
                yield from _walk(root, f"{prefix}{entry.name}/", (*above, real), target, vacant)
        elif entry.is_file():
            yield prefix + entry.name, File.at(entry.path)


def _split(path: str, endings: list[str]) -> tuple[str, str]:
    """Return a path's stem, and the member that its extension names."""
    name = path[path.rfind("/") + 1 :]
    ending = next((name[-len(ending) :] for ending in endings if name.lower().endswith(ending)), None)
    if ending is None:
        ending = match[0] if (match := _EXTENSION.search(name)) else ""
    return path[: len(path) - len(ending)], _JPEG.sub("jpg", ending[1:].lower()) or "bin"


def _is_media(file: _File) -> bool:
    return file.member.removesuffix(".gz").rpartition(".")[2] in _MEDIA


def _take_sidecars(stems: dict[str, list[_File]]) -> dict[str, list[_File]]:
    """Take files such as `a.jpg.json` out of `stems`, and return them by the media file that they are named after."""
    named = [file.path for group in stems.values() for file in group if file.path in stems and _is_media(file)]
    return {path: stems.pop(path) for path in named if not any(map(_is_media, stems[path]))}


def _members(sample: list[_File], sidecars: dict[str, list[_File]]) -> dict[str, bytes | File]:
    members: dict[str, bytes | File] = {file.member: file.found for file in sample}
    for file in sample:
        for sidecar in sidecars.get(file.path, ()):
            name = sidecar.member
            while name in members:
                name = f"{file.member}.{name}"
            members[name] = sidecar.found
    return members


def _strays(stems: dict[str, list[_File]]) -> set[str]:
    """Return the stems that are no samples: notes and lists among media, or beside folders of something else."""
    plain = {stem for stem, group in stems.items() if not any(map(_is_media, group))}
    inner = collections.Counter(file.member for stem, group in stems.items() if "/" in stem for file in group)
    kinds = collections.Counter(stems[stem][0].member for stem in plain)
    strays = set()
    for stem in plain:
        members = [file.member for file in stems[stem]]
        rare = 2 * len(plain) <= len(stems) and (kinds[members[0]] < 3 or members[0] != "bin")
        beside = inner and "/" not in stem and not any(inner[member] for member in members)
        notes = re.fullmatch("readme|licen[cs]e|copying", stem, re.IGNORECASE)
        if rare or notes or (beside and kinds[members[0]] < inner.total()):
            strays.add(stem)
    return strays


def _samples(group: list[_File], classes: bool) -> list[list[_File]]:
    """Divide the files of one stem into samples, each with its media file first.

    Two files that would be the same member are two samples. So are two images in a class folder, unless one has a
    suffix of its own. The stem's other files go with each.
    """
    if len(group) == 1:
        return [group]
    group.sort(key=lambda file: (not _is_media(file), "." in file.member))
    slots: dict[str, list[_File]] = collections.defaultdict(list)
    for file in group:
        slots["" if classes and file.member in pictures.FORMATS else file.member].append(file)
    count = max(map(len, slots.values()))
    return [[slot[min(number, len(slot) - 1)] for slot in slots.values()] for number in range(count)]
