"""What is done to each batch, as plain settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shardline.codecs import extensions
from shardline.codecs.handlers import Handlers, is_handler
from shardline.codecs.image import Image
from shardline.collators.layout import Assembly, Column, Field
from shardline.collators.padding import Pad
from shardline.errors import UsageError
from shardline.pipelines import adapters
from shardline.shards.catalog import Wanted

Transform = Callable[..., Any] | Mapping[str, Callable[..., Any]]
"""A function of a whole sample or batch, or a function for each of some fields."""

_PLAIN = None, int, float, str, bytes


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A function of the caller's, for the stage `stage`. `processes` is None where the loader decides."""

    stage: str
    call: Callable[..., Any]
    takes_rng: bool
    processes: bool | None

    @classmethod
    def of(cls, stage: str, call: Callable[..., Any], processes: bool | None, field: str | None = None) -> "Function":
        if not callable(call):
            raise UsageError(f"{stage}() was given {call!r:.60}", "Give a function.")
        call = adapters.adapted(stage, call, field)
        return cls(stage, call, adapters.takes_rng(call), processes)

    @classmethod
    def each(cls, stage: str, given: Transform, processes: bool | None) -> list["Function"]:
        if isinstance(given, Mapping):
            return [cls.of(stage, call, processes, field) for field, call in given.items()]
        return [cls.of(stage, given, processes)]


@dataclass(frozen=True, slots=True)
class Recipe:
    """The stages in the order in which they run. With no `fields`, every member is read, and decoded if `decodes`,
    by `handlers` first. With `pads` but no `padded`, every sequence is padded. `reads_all` says that the assembly reads
    every member. `finish` holds batch functions and tuples of names."""

    decodes: bool = False
    fields: Mapping[str, Field | Column] | None = None
    handlers: Handlers | None = None
    maps: tuple[Function, ...] = ()
    pads: bool = False
    padded: Mapping[str, Pad] | None = None
    collate: Function | None = None
    assembly: Assembly | None = None
    reads_all: bool = False
    finish: tuple[Function | tuple[str, ...], ...] = ()

    @property
    def by_sample(self) -> bool:
        """Whether the caller's code sees single samples, so that each must be a value of its own."""
        return bool(self.maps or self.collate)

    @property
    def chains(self) -> list[tuple[Function, ...]]:
        """The caller's functions, in the groups that run together."""
        singles: list[tuple[Function, ...]] = [
            (step,) for step in (self.collate, *self.finish) if isinstance(step, Function)
        ]
        return [self.maps, *singles] if self.maps else singles

    @property
    def self_contained(self) -> bool:
        """Whether no code of the caller's has a part in a batch: no function, decoder, codec or layout."""
        decoders = [field.decoder for field in (self.fields or {}).values() if isinstance(field, Field)]
        plain = all(isinstance(each, Image) or any(each is kind for kind in _PLAIN) for each in decoders)
        finishes = [getattr(self.assembly.finish, "func", self.assembly.finish)] if self.assembly else []
        own = all(str(getattr(finish, "__module__", "")).startswith("shardline.") for finish in finishes)
        return plain and own and not (self.chains or self.handlers or extensions.registered())

    @property
    def wanted(self) -> Wanted:
        if self.fields is None or self.reads_all:
            return Wanted(members=None)
        columns = [field.name for field in self.fields.values() if isinstance(field, Column)]
        members = [field.member for field in self.fields.values() if isinstance(field, Field)]
        if self.assembly:
            columns += self.assembly.columns
            members += self.assembly.members
        alternatives = (name for member in filter(None, members) for name in (member, *member.split(";")))
        return Wanted(frozenset(filter(None, columns)), frozenset(alternatives))


def field_of(name: str, given: Any, handlers: Handlers | None = None) -> Field | Column:
    """Return a field with its member or column filled in, from any form that `decode` takes."""
    if not isinstance(name, str) or not name or name in ("__key__", "__index__", "__valid__"):
        raise UsageError(f"decode() was given the field name {name!r}", "Name a member, such as 'jpg'.")
    if isinstance(given, Column):
        return Column(given.name or name)
    field = given if isinstance(given, Field) else Field(given)
    if is_handler(field.decoder) or (handlers and field.decoder is None):
        return Field(Handlers.of([field.decoder]) if field.decoder else handlers, (field.member or name).lower())
    if field.decoder is Image or not (field.decoder is None or callable(field.decoder)):
        remedy = "Give None, int, float, str, bytes, sl.Image(...), sl.Field(...), sl.Column() or a function of bytes."
        raise UsageError(f"the decoder of {name!r} is {field.decoder!r:.60}", remedy)
    own = field.decoder.member if isinstance(field.decoder, Image) else None
    return Field(field.decoder, (field.member or own or name).lower())
