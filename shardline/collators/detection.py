"""Images with boxes. The writers store `BOXES`, `LABELS` and `FLAGS`, and any dataset that has them will do."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardline.codecs import extensions, pictures
from shardline.codecs.image import Image
from shardline.codecs.resample import COLUMN, COLUMNS, FLIP, HEIGHT, LEFT, ROW, ROWS, TOP, WIDTH
from shardline.collators.classification import image_field
from shardline.collators.layout import Assembly, Draft, Field, Undecodable
from shardline.collators.padding import Misfit, Pad
from shardline.errors import UsageError, one_of, whole_number
from shardline.shards import chance
from shardline.shards.native import Array, Ints, brief_kernel
from shardline.shards.rows import Rows
from shardline.shards.sheet import Member

BOXES = "boxes.npy"
"""float32 (N, 4): left, top, right, bottom in pixels of the upright image. A whole image is 0, 0, width, height."""
LABELS = "labels.npy"
"""int64 (N,)."""
FLAGS = "flags.npy"
"""uint8 (N,): the sum of the `BITS` that hold for each box."""
BITS = {"crowd": 1, "difficult": 2, "truncated": 4}

_FORMATS = ("xyxy", "xywh", "cxcywh", "yxyx")
_XYXY, _XYWH, _CXCYWH, _YXYX = range(4)
_MEMBERS = {"boxes": BOXES, "labels": LABELS, "flags": FLAGS}
_REPACK = f"Store {BOXES} as (N, 4) finite corners, and {LABELS} and {FLAGS} as (N,) integers."


@dataclass(frozen=True, slots=True)
class Detection:
    """Give `images`, float32 `boxes` (B, N, 4), int64 `labels` (B, N, 1), `counts` (B,), and the stored images'
    `sizes` (B, 2) as height and width. Rows past an image's count are zeros, and N is `max_boxes` or the largest count.

    Boxes are in pixels of the output, or in fractions of it if `normalized`. They follow the resize, the crop and the
    flip, and are clipped to the output. A box goes if no area of it is left, or less than the share `min_visible`, or
    if it has one of the flags in `drop`: "crowd", "difficult" or "truncated". `flags` adds those as uint8 (B, N).
    More than `max_boxes` is an error, unless `cut` asks to keep the first ones.
    """

    image: Image
    max_boxes: int | None = None
    box_format: str = "xyxy"
    normalized: bool = False
    _: KW_ONLY
    cut: bool = False
    min_visible: float = 0
    drop: str | Collection[str] = ()
    flags: bool = False

    def __post_init__(self) -> None:
        image_field(self.image)
        one_of("box_format", self.box_format, _FORMATS)
        for name in ("normalized", "cut", "flags"):
            one_of(name, getattr(self, name), (True, False))
        if self.max_boxes is not None or self.cut:
            whole_number("max_boxes", self.max_boxes)
        if not (isinstance(self.min_visible, int | float) and 0 <= self.min_visible <= 1):
            raise UsageError(f"min_visible is {self.min_visible!r}", "Give a share from 0 to 1.")
        several = isinstance(self.drop, Collection) and not isinstance(self.drop, str)
        object.__setattr__(self, "drop", tuple(self.drop) if several else (self.drop,))
        for name in self.drop:
            one_of("drop", name, tuple(BITS))

    def assembly(self, metadata: Mapping[str, Any], columns: Mapping[str, Array]) -> Assembly:
        images = image_field(self.image)
        lists = list(_MEMBERS)[: 3 if self.flags or self.drop else 2]
        sides = (name + side for name in str(images.member).split(";") for side in pictures.COLUMNS)
        fields = {"images": images, **{name: Field(None, _MEMBERS[name]) for name in lists}}
        return Assembly(fields, self._finish, dict.fromkeys(lists, Pad()), columns=tuple(sides))

    def _finish(self, draft: Draft) -> dict[str, Array]:
        batch = draft.batch
        stored, lengths = _checked(batch), batch["boxes_lengths"]
        sizes = _sizes(draft.rows, str(image_field(self.image).member))
        shape = batch["images"].shape
        rows, columns = shape[2:] if self.image.layout == "CHW" else shape[1:3]
        flags = batch["flags"].astype(np.uint8) if "flags" in batch else np.zeros(stored.shape[:2], np.uint8)
        *moved, counts, bad = _follow(
            stored,
            batch["labels"].astype(np.int64, copy=False),
            flags,
            lengths,
            self.image.place(sizes, chance.draws(0, draft.seeds)),
            (rows, columns),
            sum(BITS[name] for name in set(self.drop)),
            float(self.min_visible),
            _FORMATS.index(self.box_format),
            bool(self.normalized),
            self.max_boxes or 0,
        )
        if bad >= 0:
            raise Undecodable(bad, "a box is not finite, or ends before it starts", _REPACK, BOXES)
        most = int(counts.max())
        if self.max_boxes and most > self.max_boxes and not self.cut:
            at = int(np.argmax(counts > self.max_boxes))
            cause = f"it has {counts[at]} boxes, and max_boxes is {self.max_boxes}"
            raise Misfit(at, cause, "Raise max_boxes, or keep the first ones with cut=True.", BOXES)
        room = self.max_boxes or most
        boxes, labels, flags = (np.ascontiguousarray(array[:, :room]) for array in moved)
        made = {"boxes": boxes, "labels": labels, "counts": np.minimum(counts, room), "sizes": sizes}
        return {"images": batch["images"], **made, **({"flags": flags} if self.flags else {})}


def _checked(batch: Mapping[str, Array]) -> Array:
    """Return the padded boxes as float32, once sure that the kernel stays within them and their lists."""
    boxes = batch["boxes"]
    if boxes.shape[2:] != (4,) or boxes.dtype.kind not in "iuf":
        raise Misfit(0, f"its boxes are {boxes.dtype} with rows of shape {boxes.shape[2:]}", _REPACK, BOXES)
    for name in ("labels", "flags"):
        if name in batch:
            values = batch[name]
            # NumPy makes an empty list float, and with it the batch.
            if values.ndim != 2 or not (values.dtype.kind in "biu" or (values.dtype.kind == "f" and _whole(values))):
                raise Misfit(0, f"the {name} of its batch are not all lists of integers", _REPACK, _MEMBERS[name])
            for at in np.flatnonzero(batch[f"{name}_lengths"] != batch["boxes_lengths"]).tolist():
                cause = f"it has {batch[f'{name}_lengths'][at]} {name} for {batch['boxes_lengths'][at]} boxes"
                raise Undecodable(at, cause, _REPACK, _MEMBERS[name])
    return boxes.astype(np.float32, copy=False)


def _whole(values: Array) -> bool:
    return bool(np.isfinite(values).all() and (values == values.round()).all())


def _indexed_sizes(member: Member) -> Ints:
    sizes = np.zeros((len(member.present), 2), np.int64)
    for axis, side in enumerate((".height", ".width")):
        if (column := member.column(side)) is not None:
            sizes[:, axis] = column.fill_null(0).to_numpy()
    return sizes


def _sizes(rows: Rows, names: str) -> Ints:
    member = rows.sheet.member(names)
    sizes = member.derive(_indexed_sizes)[rows.at]
    # The index has no size for an image under a name that announces none.
    for row in np.flatnonzero(sizes.min(axis=1) <= 0).tolist():
        decode = extensions.unzipping(member.name(rows.at[row]), pictures.decode)
        sizes[row] = decode(rows[row : row + 1].contents(member)[0] or b"").shape[:2]
    return sizes


@brief_kernel
def _follow(
    stored: Array,
    stored_labels: Ints,
    stored_flags: Array,
    lengths: Ints,
    placements: Ints,
    sides: tuple[int, int],
    dropped: int,
    min_visible: float,
    form: int,
    normalized: bool,
    least_room: int,
) -> tuple[Array, Ints, Array, Ints, int]:
    """Move boxes as their images were placed. Return those that are left, and the first bad sample or -1."""
    count, room = len(stored), max(stored.shape[1], least_room)
    boxes, labels = np.zeros((count, room, 4), np.float32), np.zeros((count, room, 1), np.int64)
    flags, counts = np.zeros((count, room), np.uint8), np.zeros(count, np.int64)
    rows, columns = sides
    for i in range(count):
        placed = placements[i]
        for j in range(lengths[i]):
            left, top, right, bottom = stored[i, j]
            if not (-np.inf < left <= right < np.inf and -np.inf < top <= bottom < np.inf):
                return boxes, labels, flags, counts, i
            x0, x1, across = _span(left, right, placed[LEFT], placed[WIDTH], placed[COLUMNS], placed[COLUMN], columns)
            y0, y1, down = _span(top, bottom, placed[TOP], placed[HEIGHT], placed[ROWS], placed[ROW], rows)
            if placed[FLIP]:
                x0, x1 = columns - x1, columns - x0
            if normalized:
                x0, y0, x1, y1 = x0 / columns, y0 / rows, x1 / columns, y1 / rows
            empty = np.float32(x1) <= np.float32(x0) or np.float32(y1) <= np.float32(y0)
            if empty or across * down < min_visible or stored_flags[i, j] & dropped:
                continue
            if form == _XYWH:
                x1, y1 = x1 - x0, y1 - y0
            elif form == _CXCYWH:
                x0, y0, x1, y1 = (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0
            elif form == _YXYX:
                x0, y0, x1, y1 = y0, x0, y1, x1
            at = counts[i]
            boxes[i, at, 0], boxes[i, at, 1], boxes[i, at, 2], boxes[i, at, 3] = x0, y0, x1, y1
            labels[i, at, 0], flags[i, at] = stored_labels[i, j], stored_flags[i, j]
            counts[i] += 1
    return boxes, labels, flags, counts, -1


@brief_kernel
def _span(
    low: float, high: float, start: int, size: int, resized: int, skip: int, side: int
) -> tuple[float, float, float]:
    """Return a box's ends on one axis of the output, and the share of it that lies between them."""
    first, last = (low - start) * resized / size - skip, (high - start) * resized / size - skip
    inner_first, inner_last = min(max(first, 0.0), side), min(max(last, 0.0), side)
    return inner_first, inner_last, (inner_last - inner_first) / (last - first)
