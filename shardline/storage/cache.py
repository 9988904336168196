"""The disk cache, shared by all processes of a machine and bounded in bytes.

It is only ever a shortcut: whatever it lacks, loses or cannot store is fetched again, and callers check what it
returns against checksums. So anyone may remove any of its files at any time, and nothing is synced.
"""

import contextlib
import fcntl
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import platformdirs
import xxhash

from shardline.storage import files
from shardline.storage.urls import Location, local_path

DEFAULT_SIZE = "50GB"

# Parts of a large file lie at their own places in sparse segments. A hole reads as zeros, which fail their checksum.
_SEGMENT = 32 << 20
_BLOCK = 4096
_KEPT_FREE = 0.02
_LOCKS = 256


@dataclass(frozen=True, slots=True)
class Cache:
    """An identity is any plain value that names some content. With a `size` of 0, nothing is stored."""

    folder: str
    size: int

    @classmethod
    def at(cls, folder: Location | bool | None = None, size: int | str | None = None) -> "Cache":
        size = os.environ.get("SHARDLINE_CACHE_SIZE", DEFAULT_SIZE) if size is None else size
        if folder is False or str(size).strip() == "0":
            return cls("", 0)
        if folder is True or not folder:
            folder = os.environ.get("SHARDLINE_CACHE") or platformdirs.user_cache_dir("shardline")
        return cls(os.path.abspath(local_path(folder)), files.byte_count("cache_size", size))

    def get(self, identity: object) -> bytes | None:
        with contextlib.suppress(OSError), open(self._path(identity), "rb") as file:
            _touch(file.fileno())
            return file.read()
        return None

    def put(self, identity: object, data: bytes) -> None:
        with contextlib.suppress(OSError), self._room(len(data)):
            with open(partial := self._path(uuid.uuid4()), "wb") as file:
                file.write(data)
            os.replace(partial, self._path(identity))

    def load(self, identity: object, start: int, out: memoryview) -> bool:
        """Fill `out` with what is held of a large file from byte `start` on, and tell whether that may be anything."""
        found, lacking = False, []
        for path, at, part in self._segments(identity, start, len(out)):
            count = 0
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                count = files.read_into(file.fileno(), at, out[part])
                _touch(file.fileno())
            found |= bool(count)
            lacking.append(out[part][count:])
        # Reused memory may still hold the right bytes, which would pass their checksum and never be stored.
        for rest in lacking if found else ():
            rest[:] = bytes(len(rest))
        return found

    def store(self, identity: object, start: int, data: memoryview) -> None:
        """Keep a part of a large file."""
        for path, at, part in self._segments(identity, start, len(data)):
            with contextlib.suppress(OSError), self._room(part.stop - part.start):
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
                try:
                    os.pwrite(descriptor, data[part], at)
                finally:
                    os.close(descriptor)

    @contextlib.contextmanager
    def turn(self, identity: object) -> Iterator[None]:
        """Wait for other processes that are making the same thing."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stripe = xxhash.xxh64_intdigest(ascii(identity).encode()) % _LOCKS
                stack.enter_context(self._locked(str(stripe), fcntl.LOCK_EX))
            yield

    def _path(self, identity: object) -> str:
        if not self.size:
            raise FileNotFoundError
        return f"{self.folder}/data/{xxhash.xxh3_128_hexdigest(ascii(identity).encode())}"

    def _segments(self, identity: object, start: int, size: int) -> Iterator[tuple[str, int, slice]]:
        """Yield the file of each segment that a range lies in, where in it, and which part of the range."""
        for number in range(start // _SEGMENT, -(-(start + size) // _SEGMENT)) if self.size else ():
            first, stop = max(number * _SEGMENT, start), min((number + 1) * _SEGMENT, start + size)
            yield self._path((identity, number)), first % _SEGMENT, slice(first - start, stop - start)

    @contextlib.contextmanager
    def _locked(self, name: str, how: int) -> Iterator[int]:
        if not self.size:
            raise FileNotFoundError
        for folder in ("locks", "data"):
            os.makedirs(f"{self.folder}/{folder}", exist_ok=True)
        descriptor = os.open(f"{self.folder}/locks/{name}", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, how)
            yield descriptor
        finally:
            # A child that was forked meanwhile has the descriptor too, so closing it would not be enough.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    @contextlib.contextmanager
    def _room(self, size: int) -> Iterator[None]:
        """Make room for a write. A ledger counts what was promised, and the folder is measured when that is too much.

        Writers share the gate, so whoever holds it alone sees all their bytes.
        """
        size += 4 * _BLOCK
        if size > self.size:
            raise OSError("too large for the cache")
        with contextlib.ExitStack() as stack:
            with self._locked("ledger", fcntl.LOCK_EX) as ledger:
                used = int.from_bytes(os.pread(ledger, 8, 0) or b"\xff" * 8, "little")
                disk = os.fstatvfs(ledger)
                # The last of a disk is left to checkpoints and logs.
                spare = (disk.f_bavail - int(disk.f_blocks * _KEPT_FREE)) * disk.f_frsize
                if used + size > self.size or size > spare:
                    with self._locked("gate", fcntl.LOCK_EX):
                        used = self._evict(size, spare)
                os.pwrite(ledger, (used + size).to_bytes(8, "little"), 0)
                stack.enter_context(self._locked("gate", fcntl.LOCK_SH))
            yield

    def _evict(self, needed: int, spare: int) -> int:
        """Remove the files used longest ago, and a tenth more so that this is seldom done. Return what is left."""
        held = []
        for entry in os.scandir(f"{self.folder}/data"):
            with contextlib.suppress(FileNotFoundError):
                held.append((entry.stat().st_mtime_ns, entry.path, entry.stat().st_blocks * 512))
        used = sum(size for *_, size in held)
        room = min(self.size, used + spare)
        if needed > room:
            raise OSError("the disk is full")
        for _, path, size in sorted(held) if used + needed > room else ():
            if used + needed <= 0.9 * room:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            used -= size
        return used


def _touch(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # Another user's file can be read but not marked.
        os.utime(descriptor)
