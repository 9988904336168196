"""`ReId`: batches for person and vehicle re-identification."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardline.codecs import pictures
from shardline.codecs.image import Image
from shardline.collators.classification import ANY_IMAGE
from shardline.collators.layout import Assembly, Draft, Field, check_member
from shardline.collators.reid_pixels import render
from shardline.errors import UsageError, one_of, whole_number
from shardline.shards import chance
from shardline.shards.native import Array, Bytes, Ints

TABLE = "reid/"
"""Each dataset's tables have a metadata entry of their own, named by this prefix, so joined datasets keep them all."""

_PIXEL_MEAN = (123.675, 116.28, 103.53)
_SMALL = 1 << 20


@dataclass(frozen=True)
class ReId:
    """Give `images` (B, 3, height, width) as float32 RGB, and `targets` and `camid` (B,) as int64.

    Images are resized to `size` with Pillow's bicubic filter. They are on the 0-255 scale, or with `mean` and `std`
    normalised as by `Image`. For training, each is then shifted by up to `padding` pixels over black, mirrored with
    the chance `flip`, and has a rectangle filled with the mean colour with the chance `erase`.

    For training, `targets` and `camid` count from 0 in the order of (dataset, number). With `train=False` they are the
    dataset's own person and its camera from 0, and `is_query` tells queries from the gallery. Where several datasets
    are evaluated at once, the numbers of each go on after those of the one before.
    """

    size: int | Sequence[int] = (256, 128)
    _: KW_ONLY
    train: bool = True
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    padding: int = 10
    flip: float = 0.5
    erase: float = 0.5
    member: str = ANY_IMAGE

    def __post_init__(self) -> None:
        check_member(self.member)
        one_of("train", self.train, (True, False))
        if whole_number("padding", self.padding, 0) >= min(self._image.sides):
            raise UsageError(f"padding={self.padding} does not fit size={self.size}", "Give less than either side.")
        for name, value in (("flip", self.flip), ("erase", self.erase)):
            if not isinstance(value, int | float) or not 0 <= value <= 1 or value is True:
                raise UsageError(f"{name} is {value!r}", "Give a chance from 0 to 1, such as 0.5.")

    @staticmethod
    def people(metadata: Mapping[str, Any]) -> list[tuple[str, int]]:
        """Return the dataset and the person that each training label stands for."""
        return [(name, person) for name, table in _tables(metadata).items() for person in table["people"]]

    def assembly(self, metadata: Mapping[str, Any], columns: Mapping[str, Array]) -> Assembly:
        if lacking := {"dataset", "split", "pid", "camera"}.difference(columns):
            raise UsageError(f"the index has no column {min(lacking)!r}", "Pack with `shardline pack reid`.")
        tables, datasets, queries = _tables(metadata), columns["dataset"], columns["split"] == "query"
        owners = {name: datasets == name for name in tables}
        if not (known := sum(owners.values(), np.zeros(len(datasets), int))).all():
            raise UsageError(
                f"the metadata has no table of people for the dataset {datasets[known.argmin()]!r}",
                "Different datasets need different names: pack each as NAME=FOLDER. Keep their metadata when joining.",
            )
        self._check_splits(queries, columns["split"] == "gallery")
        labels = {} if self.train else {"is_query": queries}
        for field, column, listing in (("targets", "pid", "people"), ("camid", "camera", "cameras")):
            if len(datasets) and columns[column].dtype.kind not in "iu":
                raise UsageError(f"some samples have no whole number as {column!r}", "Leave them out with where().")
            labels[field], first = np.zeros(len(datasets), np.int64), 0
            for name, own in owners.items():
                numbers, table = columns[column][own], tables[name]
                labels[field][own] = first + (_places(numbers, table[listing], name) if self.train else numbers)
                first += len(table[listing]) if self.train else table["ends"][listing] * own.any()
        finish = functools.partial(self._finish, labels)
        return Assembly({"images": Field(self._decoder(columns), self.member)}, finish, alters_images=True)

    def _decoder(self, columns: Mapping[str, Array]) -> Any:
        """Decode at the stored size. Where all images have the same, as in Market-1501, `Image` does many at once."""
        names = set(columns)
        members = [name for name in self.member.lower().split(";") if f"{name}.bytes" in names]
        if len(members) == 1 and f"{members[0]}.width" in names:
            heights, widths = (np.unique(columns[f"{members[0]}.{side}"]) for side in ("height", "width"))
            if len(heights) == len(widths) == 1 and 0 < heights[0] * widths[0] <= _SMALL:
                return Image((int(heights[0]), int(widths[0])), layout="HWC")
        return _decode

    @functools.cached_property
    def _image(self) -> Image:
        if self.mean is None and self.std is None:
            return Image(self.size, multiplier=1)
        return Image(self.size, mean=self.mean, std=self.std)

    @functools.cached_property
    def _colours(self) -> Array:
        """For each channel: what a pixel is multiplied by, what is then added, and what fills an erased rectangle."""
        scale, shift = self._image.scaling
        erased = np.reshape(_PIXEL_MEAN, (3, 1)) * scale if self.mean is None else np.zeros((3, 1))
        return np.hstack([scale, shift, erased]).astype(np.float32)

    def _check_splits(self, queries: Array, gallery: Array) -> None:
        tests = queries | gallery
        if self.train and tests.any():
            remedy = "Keep to where(lambda c: c['split'] == 'train'), or evaluate with ReId(train=False)."
            raise UsageError("queries or gallery images are among the training samples", remedy)
        if tests.any() and not tests.all():
            remedy = "Keep to where(lambda c: (c['split'] == 'query') | (c['split'] == 'gallery'))."
            raise UsageError("training images are among the queries and the gallery", remedy)
        if (gallery[:-1] & queries[1:]).any():
            remedy = "Evaluate one dataset at a time, or give sl.concat() all the queries and then the galleries."
            raise UsageError("some queries come after gallery images", remedy)

    def _finish(self, labels: Mapping[str, Array], draft: Draft) -> dict[str, Any]:
        if isinstance(stored := draft.batch["images"], np.ndarray):
            shapes, pixels = np.tile(stored.shape[1:3], (len(stored), 1)), stored.reshape(-1)
        else:
            shapes, pixels = np.array([shape for shape, _ in stored]), np.concatenate([flat for _, flat in stored])
        images = draft.allocate((len(shapes), *self._image.shape()), np.dtype(np.float32))
        padding, flip, erase = (self.padding, float(self.flip), float(self.erase)) if self.train else (0, 0.0, 0.0)
        render(pixels, shapes, chance.draws(0, draft.seeds), padding, flip, erase, self._colours, images)
        return {"images": images, **{name: values[draft.batch["__index__"]] for name, values in labels.items()}}


def _decode(data: bytes) -> tuple[tuple[int, ...], Bytes]:
    """As a pair, images of different sizes are not stacked."""
    pixels = pictures.decode(data)
    return pixels.shape[:2], pixels.ravel()


def _tables(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(TABLE): metadata[name] for name in sorted(metadata) if name.startswith(TABLE)}


def _places(numbers: Array, table: list[int], dataset: str) -> Ints:
    if not (listed := np.isin(numbers, table)).all():
        cause = f"the person or camera {numbers[listed.argmin()]} is not in the tables of {dataset!r}"
        raise UsageError(cause, "Pack the dataset again, and keep its metadata when joining.")
    order = np.argsort(table)
    return order[np.searchsorted(table, numbers, sorter=order)]
