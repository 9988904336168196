"""The user's cache folder, shared by all processes of a machine."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from time import time_ns
from typing import BinaryIO

import platformdirs
import xxhash

from shardline.storage import files
from shardline.storage.sources import Location, local_path

DEFAULT_SIZE = "50GB"


@dataclass(frozen=True, slots=True)
class Cache:
    """Holds the indexes of shards that came without one, and at most `size` bytes of unpacked shards."""

    folder: str
    size: int

    @classmethod
    def at(cls, folder: Location | None = None, size: int | str | None = None) -> "Cache":
        folder = folder or os.environ.get("SHARDLINE_CACHE") or platformdirs.user_cache_dir("shardline")
        size = DEFAULT_SIZE if size is None else size
        return cls(os.path.abspath(local_path(folder)), files.byte_count("cache_size", size))

    def path(self, kind: str, *identity: object) -> str:
        return os.path.join(self.folder, kind, xxhash.xxh3_128_hexdigest(ascii(identity).encode()))

    def data(self, identity: object, size: int, fill: Callable[[BinaryIO], None]) -> str:
        """Return the path of a cached file of `size` bytes, which `fill` writes if it is not there."""
        path = self.path("data", identity)
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(path)
            if status.st_size == size:
                # The access time orders eviction. The modification time stays, since readers watch it.
                with contextlib.suppress(PermissionError):
                    os.utime(path, ns=(time_ns(), status.st_mtime_ns))
                return path
        with files.lock(os.path.join(self.folder, "data.lock")):
            if not os.path.exists(path) or os.path.getsize(path) != size:
                self._make_room(os.path.dirname(path), size)
                with files.replacing(path) as file:
                    fill(file)
        return path

    def _make_room(self, folder: str, needed: int) -> None:
        with files.writing(folder):
            os.makedirs(folder, exist_ok=True)
            # Under the lock nobody else is writing, so a partial file is the remains of a killed process.
            held = sorted((not e.name.endswith(".part"), e.stat().st_atime_ns, e.path) for e in os.scandir(folder))
            used = sum(os.path.getsize(path) for *_, path in held)
            for whole, _, path in held:
                if whole and used + needed <= self.size:
                    break
                used -= os.path.getsize(path)
                os.unlink(path)
