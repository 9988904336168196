"""A shard mapped into memory, for the gather kernel. Python's own `mmap` would keep a descriptor open for each."""

import contextlib
import ctypes
import mmap
import weakref

import numpy as np

from shardline.shards.native import Bytes
from shardline.shards.shard import OpenFile

_LIBC = ctypes.CDLL(None)
_map = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)(
    ("mmap", _LIBC)
)
_unmap = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)(("munmap", _LIBC))
_HUGE_PAGE = 2 << 20

SCRATCHES: list[Bytes] = []
"""What `take_scratch` has given out and got back."""


def take_scratch() -> Bytes:
    """Return a huge page to copy members to. The system pins each page that it copies to, and one costs the least."""
    try:
        return SCRATCHES.pop()
    except IndexError:
        # NumPy asks for huge pages for an array of this size. Only the one that is touched takes memory.
        memory = np.empty(3 * _HUGE_PAGE, np.uint8)
        return memory[-memory.ctypes.data % _HUGE_PAGE + _HUGE_PAGE :][:_HUGE_PAGE]


class Mapping:
    """`place` is its address and size, or zeros if the file cannot be mapped. Touching it kills the process if the
    file has been cut, so only `native.copy_pieces` may."""

    def __init__(self, file: OpenFile) -> None:
        self.signature, self.place, size = file.signature, (0, 0), file.signature[0]
        with contextlib.suppress(OSError), open(file.path, "rb", buffering=0) as opened:
            if (address := _map(None, size, mmap.PROT_READ, mmap.MAP_SHARED, opened.fileno(), 0)) != -1:
                self.place = address, size
                weakref.finalize(self, _unmap, address, size).atexit = False


class Mappings:
    """The newest mapping of each file."""

    def __init__(self) -> None:
        self._by_path: dict[str, Mapping] = {}

    def of(self, file: OpenFile) -> Mapping:
        mapping = self._by_path.get(file.path)
        if mapping is None or mapping.signature != file.signature:
            mapping = self._by_path[file.path] = Mapping(file)
        return mapping
