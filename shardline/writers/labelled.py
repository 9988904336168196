"""An image with a class or with boxes: what the record and annotation formats all come down to."""

import contextlib
import io
import os
import stat
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import PIL.Image

from shardline.codecs import jpeg, pictures
from shardline.codecs.resample import is_mirrored
from shardline.collators.detection import BOXES, FLAGS, LABELS
from shardline.errors import ShardlineError, SourceError
from shardline.shards.native import Array
from shardline.shards.tar_write import stored_size
from shardline.storage import files
from shardline.writers.parts import File, Sample

FRAMES = ("auto", "upright", "stored")
MEND = "Mend or remove this record."

_MEMBERS = {kind: name for name, kind in reversed(pictures.FORMATS.items())}
_SMALL = stored_size(1)


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put the file and the record in front of an error."""
    try:
        yield
    except ShardlineError as error:
        subject = f"the file {error.shard!r} " if error.shard else ""
        raise SourceError(f"{place}: {subject}{error.cause}", error.remedy) from error


def file_below(root: str, name: str, remedy: str) -> File:
    """Find a file that an annotation names. Such a name may come from Windows, and may not lead out of `root`."""
    # macOS writes an accent as a character of its own, in names and in lists of them.
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        path = os.path.normpath(os.path.join(root, spelling.replace("\\", "/")))
        if not path.startswith(os.path.join(root, "")):
            raise SourceError(f"the path {name!r:.200} leads out of {root!r}", remedy)
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(path)
            break
    else:
        raise SourceError(f"the file {os.path.join(root, name)!r:.300} is missing", remedy)
    if not stat.S_ISREG(status.st_mode):
        raise SourceError(f"{path!r} is not a file", remedy)
    return File(path, status.st_size, status.st_mtime_ns)


@dataclass(frozen=True, slots=True)
class Boxes:
    """One image's boxes as left, top, right, bottom: in pixels from 0, or in `fractions` of the image.

    `frame` says whether they were drawn on the "upright" image or on the pixels as "stored", before an EXIF rotation.
    With "auto", the `declared` width and height tell, and where they cannot, the format's `habit` does.
    """

    corners: Any
    labels: Any
    flags: Any = 0
    fractions: bool = False
    declared: tuple[float, float] | None = None
    frame: str = "auto"
    habit: str = "upright"

    def members(self, upright: tuple[int, int], orientation: int) -> dict[str, Array]:
        stored = upright[::-1] if orientation > 4 else upright
        as_stored = self._frame(upright, stored) == "stored"
        width, height = stored if as_stored else upright
        corners = np.array(self.corners, np.float64).reshape(-1, 4)
        if len(self.labels) != len(corners):
            raise SourceError(f"it has {len(self.labels)} labels for {len(corners)} boxes", MEND)
        if self.fractions:
            corners *= (width, height, width, height)
        first, last = corners[:, :2], corners[:, 2:]
        sound = (first > -1e9) & (first <= last) & (last < 1e9) & (first <= (width, height)) & (last >= 0)
        if not sound.all():
            at = int(np.argmin(sound.all(axis=1)))
            box = ", ".join(f"{value:g}" for value in corners[at])
            cause = f"box {at + 1}, with the corners {box}, is no box in an image of {width} x {height}"
            raise SourceError(cause, "Mend or remove that box.")
        if as_stored:
            for axis, side in enumerate((width, height)):
                if is_mirrored(orientation, 1 - axis):
                    corners[:, axis::2] = side - corners[:, [axis + 2, axis]]
            corners = corners[:, [1, 0, 3, 2]] if orientation > 4 else corners
        return {
            BOXES: np.ascontiguousarray(corners, np.float32),
            LABELS: np.array(self.labels, np.int64),
            FLAGS: np.full(len(corners), self.flags, np.uint8),
        }

    def _frame(self, upright: tuple[int, int], stored: tuple[int, int]) -> str:
        if self.frame != "auto":
            return self.frame
        declared = self.declared if self.declared and all(self.declared) else None
        if declared in (upright, stored):
            return self.habit if upright == stored else "upright" if declared == upright else "stored"
        if declared and len(self.labels) and not self.fractions:
            sizes = "{:g} x {:g}, and the image is {} x {}".format(*declared, *upright)
            remedy = "Use the image that was annotated. If only the size is wrong, give frame='upright' (--frame)."
            raise SourceError(f"its boxes are for an image of {sizes}", remedy)
        return self.habit


@dataclass(frozen=True, slots=True)
class Labelled:
    """A part of one sample, which errors find at `place`. `image` is an image file or its bytes, which are stored as
    they are, or RGB or grey pixels, which are stored as a PNG. A `File` among the other `members` is read too."""

    key: str
    place: str
    image: File | bytes | Array | None
    members: Mapping[str, Any] = field(default_factory=dict)
    columns: Mapping[str, Any] = field(default_factory=dict)
    boxes: Boxes | None = None

    @property
    def size(self) -> int:
        values = (self.image, *self.members.values())
        held = sum(stored_size(value.size) if isinstance(value, File) else _SMALL for value in values)
        return held + 3 * _SMALL * bool(self.boxes)

    def samples(self) -> Iterator[Sample]:
        with blaming(self.place):
            sample = self.sample()
        yield sample

    def sample(self) -> Sample:
        members = {name: files.read(v.path) if isinstance(v, File) else v for name, v in self.members.items()}
        columns, image = self.columns, self.image
        if image is None:
            return Sample(self.key, members, columns)
        data = files.read(image.path) if isinstance(image, File) else image if isinstance(image, bytes) else _png(image)
        member, size, orientation = _identify(data, repr(image.path) if isinstance(image, File) else "its image")
        members[member] = data
        if self.boxes:
            members.update(self.boxes.members(size, orientation))
            columns = {**columns, "orientation": orientation}
        return Sample(self.key, members, columns)


@dataclass(frozen=True, slots=True)
class Record:
    """A part that is `length` bytes of a file, or `data` if those are not in the file as such.

    `parse` turns them into the image, the members, the columns and the boxes of a `Labelled`. If `named` is given,
    a label outside it is an error, unless it is negative, which marks a sample with no class.
    """

    key: str
    place: str
    parse: Callable[[bytes], tuple[Any, ...]]
    file: File
    offset: int
    length: int
    named: range | None = None
    data: bytes | None = None

    @property
    def size(self) -> int:
        return stored_size(self.length) + _SMALL

    def read(self) -> bytes:
        if self.data is not None:
            return self.data
        with files.reading(self.file.path), open(self.file.path, "rb", buffering=0) as file:
            data = os.pread(file.fileno(), self.length, self.offset)
        if len(data) < self.length:
            raise SourceError("the file ends inside this record", "Copy the file again.")
        return data

    def samples(self) -> Iterator[Sample]:
        with blaming(self.place):
            sample = Labelled(self.key, self.place, *self.parse(self.read())).sample()
            if self.named:
                _check_named([sample.members.get("cls", -1), *sample.members.get(LABELS, ())], self.named)
        yield sample


def _check_named(labels: list[int], named: range) -> None:
    for label in labels:
        if label >= 0 and int(label) not in named:
            cause = f"its label is {label}, and the given classes are those of {named[0]} to {named[-1]}"
            raise SourceError(cause, "List all classes. In a file, a line may begin with its label, as in `0 cat`.")


def raw_pixels(data: bytes, height: int, width: int, channels: int, planar: bool = False, bgr: bool = False) -> Any:
    """Return `data` as (H, W, C) pixels in RGB order if it is as many bytes, and otherwise as it is."""
    if min(height, width) < 1 or not 1 <= channels <= 4 or len(data) != height * width * channels:
        return data
    flat = np.frombuffer(data, np.uint8)
    pixels = flat.reshape(channels, height, width).transpose(1, 2, 0) if planar else flat.reshape(height, width, -1)
    return pixels[..., [2, 1, 0, 3][:channels]] if bgr and channels > 2 else pixels


def _png(pixels: Array) -> bytes:
    stream = io.BytesIO()
    PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def _identify(data: bytes, subject: str) -> tuple[str, tuple[int, int], int]:
    """Return the member that an image's content calls for, its upright width and height, and its EXIF orientation."""
    if header := jpeg.header_of(data):
        member, size, orientation = "jpg", (header.width, header.height), header.orientation
    else:
        try:
            # The decoder's own rules, so that boxes turn exactly when their image does.
            with pictures._open(data) as image:
                # A JPEG that holds further pictures calls itself MPO.
                member = _MEMBERS.get(str(image.format), "jpg")
                size, orientation = image.size, pictures._orientation(image)
        except Exception as cause:  # Pillow's readers raise many kinds.
            problem = f"{subject} is in no known image format ({len(data)} bytes, starting {data[:8]!r})"
            raise SourceError(problem, "Replace the image, or remove this record.") from cause
    return member, size[::-1] if orientation > 4 else size, orientation
