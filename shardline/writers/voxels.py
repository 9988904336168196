"""Pack volumes and meshes: `.oc`, `.cdhw`, `.npy`, OFF and binvox."""

import collections
import math
import os
import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from typing_extensions import Unpack

from shardline.codecs import arrays, octrees
from shardline.collators.volumes import LABELS
from shardline.errors import SourceError, UsageError, explain, one_of, whole_number
from shardline.shards.tar_write import stored_size
from shardline.storage import files, sources
from shardline.writers import classes as naming
from shardline.writers import grids, listings, meshes
from shardline.writers.folder import files_below
from shardline.writers.labelled import blaming
from shardline.writers.packing import MANY_SAMPLES, Options, Packed, pack
from shardline.writers.parts import File, Sample, as_text, key_for, shuffle_by_key, source_path
from shardline.writers.table_file import number_of

MOST_RESOLUTION = 1024

_DENSE = {".cdhw": grids.cdhw, ".npy": arrays.decode_npy, ".binvox": grids.binvox}
_ENDINGS = (".oc", ".off", *_DENSE)
_SPLITS = ("train", "val", "test")
_OCTNET_NAME = re.compile(rf"({'|'.join(_SPLITS)})_(.+)_\d+\.\w+")
_MANY_MESH_BYTES = 64 << 20

_Labelling = tuple[dict[str, Any], dict[str, dict[str, Any]], list[str]]
"""The metadata, the members that label each path, and notes."""


@dataclass(frozen=True, slots=True)
class _Conversion:
    store: str | None
    rule: str
    resolution: int
    pad: int
    angles: tuple[float, ...]
    channels_last: bool

    def __call__(self, path: str) -> list[tuple[str, bytes]]:
        """Return the member's name and bytes for each volume of a file."""
        try:
            return [self._stored(volume, _ending(path)) for volume in self._volumes(path, _ending(path))]
        # NumPy's reader of headers passes on what `ast` and `tokenize` raise.
        except (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, tokenize.TokenError) as cause:
            raise SourceError(f"{path!r} cannot be used ({explain(cause)})", "Mend it or move it away.") from cause

    def _volumes(self, path: str, ending: str) -> Iterator[Any]:
        if ending == ".off":
            mesh = meshes.read_off(path)
            yield from (meshes.voxelise(*mesh, self.resolution, self.pad, angle)[None] for angle in self.angles)
        elif ending == ".oc":
            yield from octrees.separate(octrees.decode(files.read(path)))
        else:
            array = _DENSE[ending](files.read(path))
            yield from octrees.volumes(np.moveaxis(array, -1, -4) if self.channels_last and array.ndim > 3 else array)

    def _stored(self, volume: Any, ending: str) -> tuple[str, bytes]:
        if self.store == "dense" or (not self.store and ending in _DENSE):
            return "npy", arrays.encode_npy(octrees.to_dense(volume)[0] if isinstance(volume, dict) else volume)
        return "oc", octrees.encode(volume if isinstance(volume, dict) else octrees.from_dense(volume, self.rule))


@dataclass(frozen=True, slots=True)
class _Part:
    key: str
    file: File
    convert: _Conversion
    label: Mapping[str, Any]
    columns: Mapping[str, Any]
    size: int

    def samples(self) -> Iterator[Sample]:
        volumes = self.convert(self.file.path)
        for number, (member, data) in enumerate(volumes):
            key = self.key + f"%~{number + 1}" * (len(volumes) > 1)
            angle = {"angle": self.convert.angles[number]} if _ending(self.file.path) == ".off" else {}
            yield Sample(key, {member: data, **self.label}, {**self.columns, **angle})


def pack_voxels(
    source: sources.Location,
    out: sources.Location,
    *,
    store: str | None = None,
    rule: str = "occupancy",
    resolution: int = 64,
    pad: int = 2,
    angles: Sequence[float] = (0,),
    channels_last: bool = False,
    labels: sources.Location | None = None,
    classes: naming.Classes | None = None,
    split: str | None = None,
    shuffle: bool = True,
    seed: int = 0,
    **options: Unpack[Options],
) -> Packed:
    """Pack the volumes and meshes below `source`, as `oc` members if `store` is `"octree"` or `npy` if `"dense"`.

    By default octrees and meshes become octrees, and the others stay dense. A new octree is split by `rule`. A mesh is
    turned about z by each of the `angles` (degrees), and its surface fills a cube of `resolution`, `pad` from the ends.

    The class and the `split` column come from paths such as `chair/train/a.off` or `train_chair_0001.oc`, and `split`
    packs only that one. In their place, the file `labels` may list each path with a class or with several numbers.
    Names are numbered in the order of `classes` or of the alphabet.
    """
    one_of("store", store, (None, "octree", "dense"))
    one_of("rule", rule, octrees.RULES)
    one_of("split", split, (None, *_SPLITS))
    if not 2 * whole_number("pad", pad, 0) < whole_number("resolution", resolution) <= MOST_RESOLUTION:
        raise UsageError(f"the resolution is {resolution}", f"Give more than twice the pad, up to {MOST_RESOLUTION}.")
    if np.ndim(angles) != 1 or not len(angles) or not all(isinstance(a, Real) and math.isfinite(a) for a in angles):
        raise UsageError(f"the angles are {angles!r}", "Give a list of degrees, such as [0, 90].")
    convert = _Conversion(store, rule, resolution, pad, tuple(map(float, angles)), channels_last)

    root = source_path(source)
    vacant: list[str] = []
    everything = dict(files_below(root, out, vacant))
    found = {path: file for path, file in everything.items() if _ending(path) in _ENDINGS}
    places = {path: _place(path) for path in found}
    chosen = [path for path in found if split in (None, places[path][1])]
    if not chosen:
        cause = f"{root!r} holds no {', '.join(_ENDINGS)} files" + f" of the split {split!r}" * bool(split)
        raise SourceError(cause, "Check the path.")
    listing = labels and source_path(labels, "file")
    metadata, members, notes = _listed(listing, found, classes) if listing else _classes(places, vacant, classes)
    if unlabelled := next((path for path in chosen if path not in members), None) if members or listing else None:
        cause = f"{listing!r} does not list {unlabelled!r}" if listing else f"{unlabelled!r} is in no class folder"
        raise SourceError(cause, "Give every file a label, or move it away.")

    stems = collections.Counter(os.path.splitext(path)[0] for path in found)
    sizes, parts = _sizes([found[path] for path in chosen], convert), []
    for path, size in zip(chosen, sizes, strict=True):
        stem, columns = os.path.splitext(path)[0], {"path": as_text(path), "split": places[path][1]}
        key, label = key_for(stem if stems[stem] == 1 else path), members.get(path, {})
        parts.append(_Part(key, found[path], convert, label, columns, size + stored_size(1) * len(label)))
    if shuffle:
        shuffle_by_key(parts, seed)
    parsed = sum(part.file.size for part in parts if _ending(part.file.path) == ".off")
    packed = pack(
        parts, out, metadata=metadata, processes=len(parts) >= MANY_SAMPLES or parsed > _MANY_MESH_BYTES, **options
    )
    if len({places[path][1] for path in chosen}) > 1:
        notes.append("Several splits were packed together. Choose one with where(lambda c: c['split'] == 'train').")
    left_out = [path for path, file in everything.items() if path not in found and file.path != listing]
    return replace(packed, left_out=left_out, notes=notes)


def _ending(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _place(path: str) -> tuple[str | None, str | None]:
    """Return a file's class and split, as far as its path tells them."""
    *folders, name = path.split("/")
    if match := _OCTNET_NAME.fullmatch(name):
        return match[2], match[1]
    at = next((at for at, folder in enumerate(folders) if folder.lower() in _SPLITS), None)
    if at is None:
        return folders[0] if folders else None, None
    # The class is the folder below the split's, or as in ModelNet the one above.
    return next(iter(folders[at + 1 :] or folders[:at][-1:]), None), folders[at].lower()


def _classes(
    places: Mapping[str, tuple[str | None, str | None]], vacant: list[str], classes: naming.Classes | None
) -> _Labelling:
    """Number the classes of all splits, and the empty ones, so that splits which are packed apart agree."""
    names = {path: as_text(name) for path, (name, _) in places.items() if name}
    empty = [as_text(name) for name, _ in map(_place, vacant) if name and names]
    numbering, members = naming.Numbering([*names.values(), *empty], classes, 0), {}
    for path, name in names.items():
        with blaming(path):
            members[path] = {LABELS[0]: numbering[name]}
    return numbering.metadata, members, numbering.notes


def _listed(listing: str, found: Mapping[str, File], classes: naming.Classes | None) -> _Labelling:
    """If each file has one name or one whole number, that is its class. Anything else is a float32 vector."""
    entries, members = list(listings.read(listing, _ENDINGS)), {}
    for entry in entries:
        if entry.path not in found:
            raise entry.error(f"there is no file {entry.path!r}", "Give paths below the source folder.")
        if not entry.values or len(entry.values) != len(entries[0].values):
            raise entry.error(f"the label is {entry.values!r:.80}", "Give each file equally many values.")
    numbers = [[*map(number_of, entry.values)] for entry in entries]
    if all(len(row) == 1 and not isinstance(row[0], float) for row in numbers):
        cells = {row: entry.values[0] for row, entry in enumerate(entries)}
        labels, metadata, notes = naming.of_cells(cells, lambda row: entries[row].place, number_of, classes, 0)
        return metadata, {entries[row].path: {LABELS[0]: label} for row, label in labels.items()}, notes
    for entry, row in zip(entries, numbers, strict=True):
        if not all(number is not None and abs(number) < 1e38 for number in row):
            raise entry.error(f"the label is {entry.values!r:.80}", "Give finite numbers, such as 1200.5.")
        members[entry.path] = {LABELS[1]: np.array(row, np.float32)}
    note = "The labels have decimals, so they were stored as float32 vectors. For classes, write 3 and not 3.0."
    return {}, members, [note] * (len(numbers[0]) == 1)


def _sizes(chosen: list[File], convert: _Conversion) -> list[int]:
    """Estimate what each file takes of a tar, from what the largest of its kind becomes."""
    largest = {_ending(file.path): file for file in sorted(chosen, key=lambda file: file.size)}
    stored = {kind: sum(stored_size(len(data)) for _, data in convert(file.path)) for kind, file in largest.items()}
    copied = {kind for kind in largest if (kind == ".oc" and convert.store != "dense") or kind in (".npy", ".cdhw")}
    return [
        stored[kind] * file.size // largest[kind].size if (kind := _ending(file.path)) in copied else stored[kind]
        for file in chosen
    ]
