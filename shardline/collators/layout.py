"""What a target layout is: the fields that it reads, and how it turns them into a model's tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from shardline.collators.buffers import Allocate
from shardline.collators.padding import Misfit, Pad
from shardline.errors import UsageError
from shardline.shards.native import Array, Ints
from shardline.shards.rows import Rows


@dataclass(frozen=True, slots=True)
class Field:
    """A field that is decoded from `member`, which may list alternatives as in `"txt;text"`.

    `decoder` is None to go by the extension, one of `int`, `float`, `str` and `bytes`, an `Image`, or a function of
    the member's bytes.
    """

    decoder: Any = None
    member: str | None = None


@dataclass(frozen=True, slots=True)
class Column:
    """A field that comes from the index's column `name` (by default the field's own name), and reads no member."""

    name: str | None = None


def check_member(member: Any) -> None:
    if not isinstance(member, str) or not member:
        raise UsageError(f"member is {member!r:.60}", "Give a member's name, or alternatives as in 'jpg;png'.")


def label_field(label: Any, decoder: Any) -> Field | Column:
    """Return the field for a layout's `label`: a member that `decoder` reads, or any `Field` or `Column`."""
    if not (label if isinstance(label, str) else isinstance(label, Field | Column)):
        raise UsageError(f"label is {label!r:.60}", "Give a member's name, sl.Field(...) or sl.Column(...).")
    return Field(decoder, label) if isinstance(label, str) else label


class Undecodable(Misfit):
    """The sample at `position` is itself bad, whatever its batch, so `on_error="skip"` leaves it out."""


@dataclass(frozen=True, slots=True)
class Draft:
    """A batch whose fields are decoded and stacked, with each sample's index row and its seed for this epoch.

    An `Image` field was cropped and flipped as `image.place(sizes, chance.draws(0, seeds))` says.
    """

    batch: dict[str, Any]
    rows: Rows
    seeds: Ints
    allocate: Allocate


@dataclass(frozen=True, slots=True)
class Assembly:
    """`fields` are as for `decode` and `padded` as for `pad`. `finish` returns the batch's tensors. It runs on many
    threads at once, and blames a sample by raising `Misfit`.

    `members` and `columns` are what `finish` reads from `Draft.rows` by itself. If it changes the pixels of an
    `Image` field, `alters_images` keeps their normalisation from moving to the device.
    """

    fields: Mapping[str, Any]
    finish: Callable[[Draft], Mapping[str, Any]]
    padded: Mapping[str, Pad] = field(default_factory=dict)
    members: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    alters_images: bool = False


@runtime_checkable
class Layout(Protocol):
    """What `collate` takes in place of a function. It is asked once, with the dataset's metadata and columns."""

    def assembly(self, metadata: Mapping[str, Any], columns: Mapping[str, Array]) -> Assembly: ...
