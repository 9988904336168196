"""Images with one class each."""

import functools
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardline.codecs import pictures
from shardline.codecs.image import Image
from shardline.collators.layout import Assembly, Column, Draft, Field, label_field
from shardline.collators.padding import Misfit
from shardline.errors import UsageError, one_of, whole_number
from shardline.shards.native import Array

ANY_IMAGE = ";".join([*pictures.FORMATS, "img", "image"])

_MOST_INFERRED = 1 << 20


def image_field(image: Image) -> Field:
    """Return the field of a layout's images: from the member that `image` names, or from any image member."""
    if not isinstance(image, Image):
        raise UsageError(f"image is {image!r:.60}", "Give sl.Image(...).")
    return Field(image, (image.member or ANY_IMAGE).lower())


@dataclass(frozen=True, slots=True)
class Classification:
    """Give `images` as `image` describes them, and `labels`: int64 of shape (B,).

    With `one_hot`, labels are float32 of shape (B, K), in which label k sets column k. K is `num_classes`, else the
    number of the metadata's `classes`, else the dataset's largest label plus one. A label outside 0 to K - 1 is an
    error. `label` is the member that holds the number, or any `Field` or `Column` that gives one.
    """

    image: Image
    one_hot: bool = False
    _: KW_ONLY
    num_classes: int | None = None
    label: str | Field | Column = "cls"

    def __post_init__(self) -> None:
        image_field(self.image)
        one_of("one_hot", self.one_hot, (True, False))
        if self.num_classes is not None:
            whole_number("num_classes", self.num_classes)
        label_field(self.label, int)

    def assembly(self, metadata: Mapping[str, Any], columns: Mapping[str, Array]) -> Assembly:
        label = label_field(self.label, int)
        count = self.num_classes
        if self.one_hot and not count:
            count = len(metadata.get("classes", ())) or _inferred_count(label, columns)
        return Assembly({"images": image_field(self.image), "labels": label}, functools.partial(self._finish, count))

    def _finish(self, count: int | None, draft: Draft) -> dict[str, Array]:
        labels = np.asarray(draft.batch["labels"])
        if labels.ndim != 1 or not np.can_cast(labels.dtype, np.int64):
            cause = f"the labels of its batch, such as {labels[0]!s:.60}, are not all class numbers"
            raise Misfit(0, cause, "Give `label` a source of integers.")
        labels = labels.astype(np.int64, copy=False)
        if count:
            for at in np.flatnonzero((labels < 0) | (labels >= count)).tolist():
                remedy = "Raise num_classes, or leave such samples out with where()."
                raise Misfit(at, f"its label is {labels[at]}, and the classes are 0 to {count - 1}", remedy)
            if self.one_hot:
                hot = draft.allocate((len(labels), count), np.dtype(np.float32))
                hot.fill(0)
                hot[np.arange(len(labels)), labels] = 1
                labels = hot
        return {"images": draft.batch["images"], "labels": labels}


def _inferred_count(label: Field | Column, columns: Mapping[str, Array]) -> int:
    names = label.name if isinstance(label, Column) else label.member
    found = [columns.get(name) for name in (names or "labels").split(";")]
    numbers = [values for values in found if values is not None and values.dtype.kind in "iuf"]
    largest = max((np.nanmax(values, initial=0) for values in numbers), default=_MOST_INFERRED)
    if largest >= _MOST_INFERRED:
        raise UsageError("neither the metadata nor the index tells how many classes there are", "Give num_classes.")
    return int(largest) + 1
