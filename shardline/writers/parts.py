"""What a source format gives `pack`: its samples, in parts that any core or machine can read."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import xxhash

from shardline.errors import ShardlineError, SourceError, WriteError, whole_number
from shardline.shards.tar_write import stored_size
from shardline.storage import files, sources


class Sample(NamedTuple):
    """The arguments of `Writer.write`."""

    key: str
    members: Mapping[str, Any]
    columns: Mapping[str, Any] = {}


class Part(Protocol):
    """One or more samples that go into one shard together.

    A part is pickled to reach its worker. An interrupted pack keeps the shards whose parts pickle as they did before,
    so a part should hold a `File` for each file that it reads, and no open handle.
    """

    @property
    def size(self) -> int:
        """About what the samples take of a tar: the sum of their members' `stored_size`."""

    def samples(self) -> Iterable[Sample]: ...


class File(NamedTuple):
    """A local file as it was when it was listed."""

    path: str
    size: int
    modified: int

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        return cls(os.path.abspath(path), *files.signature(os.fspath(path))[:2])


@dataclass(frozen=True, slots=True)
class Item:
    """A part of one sample. A member is its bytes, a `File` that holds them, or a small value to encode."""

    key: str
    members: Mapping[str, Any]
    columns: Mapping[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(stored_size(_size(value)) for value in self.members.values())

    def samples(self) -> Iterator[Sample]:
        yield Sample(self.key, {name: self._value(name) for name in self.members}, self.columns)

    def _value(self, member: str) -> Any:
        value = self.members[member]
        try:
            return files.read(value.path) if isinstance(value, File) else value
        except ShardlineError as error:
            cause = f"the file {value.path!r} {error.cause}"
            raise WriteError(cause, error.remedy, key=self.key, member=member) from error


def source_path(location: sources.Location, kind: Literal["file", "folder"] | None = None) -> str:
    """Return the absolute path of something that the user named, which must exist and be of this `kind`."""
    path = os.path.abspath(sources.local_path(location))
    if not os.path.exists(path):
        raise SourceError(f"{path!r} does not exist", "Check the path.")
    if kind and os.path.isdir(path) != (kind == "folder"):
        raise SourceError(f"{path!r} is not a {kind}", f"Name a {kind}.")
    return path


def key_for(name: str) -> str:
    """Make a key of any name, with no two names giving one key. `urllib.parse.unquote` undoes it."""
    pattern = r"%|\.(?=[^/]*$)|[\udc80-\udcff]|^_(?=_[^/]*__/)|^/|(?<![^/])\.(?=\./)"
    return re.sub(pattern, lambda match: f"%{os.fsencode(match[0])[0]:02X}", name)


def shuffle_by_key(parts: list[Any], seed: int) -> None:
    """Put parts in a random order that only their keys and the seed decide."""
    seed = whole_number("seed", seed, None)
    parts.sort(key=lambda part: xxhash.xxh3_64_intdigest(f"{seed} {part.key}".encode()))


def as_text(path: str) -> str:
    """Return a file's name as the index can hold it, even if it is not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _size(value: Any) -> int:
    if isinstance(value, File):
        return value.size
    return len(value) if isinstance(value, bytes | str) else getattr(value, "nbytes", 0) + 128
