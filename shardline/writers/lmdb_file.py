"""Where the records of an LMDB database lie.

The LMDB library maps the file and trusts it, so a cut or corrupt one kills the process. This walk checks each step.
"""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from shardline.errors import SourceError
from shardline.storage import files

_MAGIC, _VERSION = 0xBEEFC0DE, 1
_HEADER = 16
_BRANCH, _LEAF = 1, 2
_OVERFLOW = 1
_NO_PAGE = (1 << 64) - 1
_META = struct.Struct("<16xII16xI76xQQQ")
_NODE = struct.Struct("<IHH")
_COPY = "Copy the database again."


class Database:
    """The main tree of a `data.mdb` that a 64-bit little-endian machine wrote."""

    def __init__(self, path: str) -> None:
        self.path = path
        with files.reading(path), open(path, "rb") as file:
            self._size = os.fstat(file.fileno()).st_size
            first = self._meta(file, 0)
            _, self._page_size, self.count, self._root = max(first, self._meta(file, first[1]))

    def records(self) -> Iterator[tuple[bytes, int, int]]:
        """Yield each record's key, and the offset and the length of its value, in the order of the keys."""
        waiting, seen, count, held = [] if self._root == _NO_PAGE else [self._root], set(), 0, 0
        with files.reading(self.path), open(self.path, "rb", buffering=0) as file:
            while waiting:
                number = waiting.pop()
                if number in seen or (number + 1) * self._page_size > self._size:
                    raise self._damaged(count, f"page {number} is past the end of the file, or is used twice")
                seen.add(number)
                try:
                    children, values = self._page(file, number)
                except (struct.error, ValueError) as cause:
                    raise self._damaged(count, f"page {number} is corrupt ({cause})") from cause
                waiting += reversed(children)
                for key, offset, length in values:
                    held += length
                    if max(held, offset + length) > self._size:
                        raise self._damaged(count, "the value reaches past the end of the file")
                    count += 1
                    yield key, offset, length
        if count != self.count:
            raise SourceError(f"{self.path}: it holds {count} records, and its header says {self.count}", _COPY)

    def _meta(self, file: BinaryIO, at: int) -> tuple[int, int, int, int]:
        data = os.pread(file.fileno(), _META.size, at).ljust(_META.size, b"\0")
        magic, version, page_size, count, root, transaction = _META.unpack(data)
        if (magic, version) != (_MAGIC, _VERSION) or not 256 <= page_size <= 1 << 16:
            raise SourceError(f"{self.path}: this is no LMDB file of a 64-bit machine, or it is cut", _COPY)
        return transaction, page_size, count, root

    def _page(self, file: BinaryIO, number: int) -> tuple[list[int], list[tuple[bytes, int, int]]]:
        """Return a branch's children, or a leaf's records."""
        start = number * self._page_size
        page = os.pread(file.fileno(), self._page_size, start)
        own, kind, lower = struct.unpack_from("<Q2xHH", page)
        if own != number or kind & 0x6F not in (_BRANCH, _LEAF) or lower < _HEADER:
            raise ValueError("it is no page of the tree")
        children, values = [], []
        for at in struct.unpack_from(f"<{(lower - _HEADER) // 2}H", page, _HEADER):
            length, flags, key_length = _NODE.unpack_from(page, at)
            end = at + _NODE.size + key_length
            if kind & _BRANCH:
                children.append(length + (flags << 32))
            elif flags == _OVERFLOW:
                (first,) = struct.unpack_from("<Q", page, end)
                values.append((page[end - key_length : end], first * self._page_size + _HEADER, length))
            elif flags or end + length > len(page):
                raise ValueError("a value is a database itself, or leaves its page")
            else:
                values.append((page[end - key_length : end], start + end, length))
        return children, values

    def _damaged(self, count: int, cause: str) -> SourceError:
        return SourceError(f"{self.path}, record {count + 1}: {cause}", _COPY)
