"""Local files: errors that name them, writes that are all or nothing, locks and decompression."""

import contextlib
import fcntl
import io
import lzma
import os
import re
import stat
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO

from isal import isal_zlib

from shardline.errors import ShardError, SourceError, UsageError, WriteError
from shardline.storage import compression
from shardline.storage.address import MissingError

Signature = tuple[int, int, int]

_ZLIB_ERROR: type[Exception] = isal_zlib.error  # type: ignore[assignment]


class UnpackingError(ShardError):
    """Compressed data is cut, corrupt or past a limit."""


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Report a failure to read or decompress `path`."""
    try:
        yield
    except compression.BombError as cause:
        raise UnpackingError(str(cause), "If you trust it, unpack it yourself.", path) from cause
    except (OSError, EOFError, lzma.LZMAError, _ZLIB_ERROR) as cause:
        if isinstance(cause, OSError) and cause.errno:
            remedy = "Check that it is there and that you may read it."
            kind = MissingError if isinstance(cause, FileNotFoundError | NotADirectoryError) else SourceError
            raise kind(f"cannot be read ({cause.strerror})", remedy, path) from cause
        raise UnpackingError(f"the compressed data is cut or corrupt ({cause})", "Copy it again.", path) from cause


@contextlib.contextmanager
def writing(path: str) -> Iterator[None]:
    """Report a failure to write to `path`."""
    try:
        yield
    except OSError as cause:
        raise WriteError(
            f"cannot write to {path!r} ({cause.strerror or cause})", "Check the path, its permissions and free space."
        ) from cause


def signature(path: str) -> Signature:
    """Return what changes when the file is written to or replaced."""
    return _signed(path)[0]


def regular(path: str) -> Signature:
    """Like `signature`, for a stranger's file, which may be a FIFO or a link to a device and never end."""
    signature, mode = _signed(path)
    if not stat.S_ISREG(mode):
        raise SourceError("is no regular file", "Name a file, or a command with pipe:.", path)
    return signature


def _signed(path: str) -> tuple[Signature, int]:
    with reading(path):
        status = os.stat(path)
    return (status.st_size, status.st_mtime_ns, status.st_ino), status.st_mode


def read(path: str) -> bytes:
    with reading(path), open(path, "rb") as file:
        return file.read()


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Write a file that appears under `path` whole, or not at all."""
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, f".{uuid.uuid4().hex}.part")
    try:
        with writing(path):
            os.makedirs(folder, exist_ok=True)
            with open(temporary, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def remove_partial(folder: str) -> None:
    """Remove what `replacing` left in a folder when it was killed. Nothing else may be writing there."""
    with contextlib.suppress(OSError):
        for name in filter(re.compile(r"\.[0-9a-f]{32}\.part").fullmatch, os.listdir(folder)):
            os.unlink(os.path.join(folder, name))


def write(path: str, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def lock(path: str, taken: Exception | None = None) -> BinaryIO:
    """Lock until the returned file is closed or the process dies. Wait for another holder, or raise `taken`."""
    while True:
        with writing(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            file = open(path, "ab")  # noqa: SIM115
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if taken else 0))
            except BlockingIOError as cause:
                file.close()
                raise taken or cause from None
        # The last holder may have removed the file, and a lock on a removed file excludes nobody.
        if os.fstat(file.fileno()).st_nlink:
            return file
        file.close()


@contextlib.contextmanager
def unpacked(stream: Any, name: str) -> Iterator[tuple[io.BufferedIOBase, bool]]:
    """Undo a buffered stream's compression, and tell if it has any. Content decides, as shards are often misnamed."""
    with reading(name):
        opener = compression.opener_for(stream.peek(10))
        with opener(stream) if opener else stream as plain:
            yield plain, opener is not None


def read_into(descriptor: int, start: int, out: memoryview) -> int:
    """Fill `out` as far as the file reaches, and return how far that is."""
    done = 0
    while done < len(out) and (count := os.preadv(descriptor, [out[done:]], start + done)):
        done += count
    return done


def byte_count(name: str, size: int | str) -> int:
    """Read a size such as 256MB (powers of 1,000), 1.5GiB (powers of 1,024) or a number of bytes."""
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    count = match and int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    if not count:
        raise UsageError(f"{name} is {size!r}", "Give a number of bytes, or a size such as '256MB' or '1GiB'.")
    return count
