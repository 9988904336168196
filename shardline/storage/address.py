"""A place that holds bytes, whatever kind of store it is in."""

import abc
import io
import posixpath
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from shardline.errors import SourceError, WriteError


class MissingError(SourceError):
    """There is no such file or object."""


class DeniedError(SourceError):
    """The store refuses this, or cannot do it. Some stores say so of a missing object, too."""


class NoRangesError(SourceError):
    """The store sends only whole files."""


class Stat(NamedTuple):
    """What a store tells of a file. The version changes whenever the file does."""

    size: int | None
    version: str | None


class Upload(Protocol):
    """A file that is being written by other threads. Only a few pieces wait in memory."""

    def write(self, data: bytes | memoryview) -> None: ...

    def finish(self) -> None:
        """Return once the whole file is safely stored."""

    def close(self) -> None:
        """Give an unfinished file up."""


class Store(abc.ABC):
    """Files by path. A store can be pickled, and neither its `url`s nor its errors show a credential."""

    local = is_writable = False
    has_ranges = True

    @abc.abstractmethod
    def url(self, path: str) -> str: ...

    @abc.abstractmethod
    def stat(self, path: str) -> Stat: ...

    @abc.abstractmethod
    def stream(self, path: str, stat: Stat) -> AbstractContextManager[io.BufferedIOBase]:
        """Read the file that `stat` describes from front to back."""

    def read(self, path: str) -> bytes:
        raise MissingError("does not exist", "Check the source.", self.url(path))

    def read_into(self, path: str, stat: Stat, start: int, out: memoryview) -> None:
        """Fill `out` from byte `start` on of the file that `stat` describes."""
        raise NoRangesError("cannot be read in parts", "Read it whole.", self.url(path))

    def files(self, folder: str, deep: bool = False) -> dict[str, Stat]:
        """List the files in `folder`, or with `deep` all below it. A folder that does not exist has none."""
        raise DeniedError("cannot be listed", "Name the shards with braces, as in {000..123}.tar.", self.url(folder))

    def parts(self, path: str) -> list[str]:
        return path.split("/")

    def child(self, folder: str, name: str) -> str:
        return f"{folder.rstrip('/')}/{name}"

    def parent(self, path: str) -> str:
        return posixpath.dirname(path)


class WritableStore(Store):
    is_writable = True

    @abc.abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Store a file whole, or not at all."""

    @abc.abstractmethod
    def upload(self, path: str, size: int) -> Upload:
        """Begin a file of about `size` bytes at most."""

    @abc.abstractmethod
    def move(self, moves: Iterable[tuple[str, str]]) -> None: ...

    @abc.abstractmethod
    def remove(self, paths: Iterable[str]) -> None:
        """Remove those of the files that exist."""

    @abc.abstractmethod
    def lock(self, path: str, taken: Exception) -> "Lock":
        """Keep other writers out until the lock is closed or this process dies. Raise `taken` if one is in."""

    def sweep(self, folder: str) -> None:
        """Drop what killed or failed uploads to a locked dataset's folder have left where no listing shows it."""


class Lock(Protocol):
    @property
    def confirm(self) -> Callable[[], None]:
        """Raises if another writer has taken over. It can be pickled, so that workers can ask too."""

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True, repr=False)
class Address:
    """A file or a folder. `listed` is what a listing told of it."""

    store: Store
    path: str
    listed: Stat | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.store.url(self.path)

    def __repr__(self) -> str:
        return repr(str(self))

    def __truediv__(self, name: str) -> "Address":
        return Address(self.store, self.store.child(self.path, name))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def parts(self) -> list[str]:
        """The names of its folders and its own, after an empty one for the root."""
        return self.store.parts(self.path)

    @property
    def parent(self) -> "Address":
        return Address(self.store, self.store.parent(self.path))

    @property
    def writable(self) -> WritableStore:
        if not isinstance(self.store, WritableStore):
            raise WriteError(f"{self!r} cannot be written to", "Choose a folder, or an s3://, gs:// or az:// prefix.")
        return self.store

    def stat(self) -> Stat:
        return self.store.stat(self.path)

    def listed_stat(self) -> Stat:
        """Ask for the file's size and version only if no listing told them."""
        return self.listed if self.listed and self.listed.version else self.stat()

    def read(self) -> bytes:
        return self.store.read(self.path)

    def find(self) -> bytes | None:
        """Read a file that need not be there. S3 answers a denial for a missing one, to callers who may not list."""
        try:
            return self.read()
        except MissingError:
            return None
        except DeniedError:
            if self.store.local:
                raise
            return None

    def write(self, data: bytes) -> None:
        self.writable.write(self.path, data)

    def files(self, deep: bool = False) -> dict[str, "Address"]:
        found = self.store.files(self.path, deep)
        return {name: Address(self.store, (self / name).path, stat) for name, stat in found.items()}
