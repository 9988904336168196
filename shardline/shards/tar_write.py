"""Lay files out as plain ustar, with nothing in the headers that depends on the time or the machine."""

import tarfile
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardline.shards.native import Array, Bytes, Ints, address_of, clear, copy, inner, int64, kernel
from shardline.shards.tar_headers import BLOCK

_Size = TypeVar("_Size", int, Ints)

END = bytes(2 * BLOCK)

_LONGEST_NAME = 100
_LARGEST_SIZE = 8**11 - 1


def _header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    try:
        return info.tobuf(tarfile.USTAR_FORMAT, "utf-8")
    except ValueError:
        return info.tobuf(tarfile.PAX_FORMAT, "utf-8")


_TEMPLATE = np.frombuffer(_header("", 0), np.uint8).copy()
_TEMPLATE[148:156] = ord(" ")


class Files:
    """Files on their way into a tar. Their contents lie end to end in `data`, from `starts` on, and in the `size`
    bytes of the tar from `places` on."""

    def __init__(self, names: pa.Array, contents: list[bytes]) -> None:
        self.sizes = sizes = np.fromiter(map(len, contents), np.int64, len(contents))
        self.data, self.starts = (
            np.frombuffer(bytearray().join(contents) or bytearray(1), np.uint8),
            np.cumsum(sizes) - sizes,
        )
        self._cuts = np.frombuffer(names.buffers()[1], np.int32, len(names) + 1)
        self._text = np.frombuffer(names.buffers()[2], np.uint8)
        unusual = np.flatnonzero((np.diff(self._cuts) > _LONGEST_NAME) | (sizes > _LARGEST_SIZE)).tolist()
        self._headers = {i: _header(names[i].as_py(), len(contents[i])) for i in unusual}
        steps = stored_size(sizes)
        steps[unusual] += np.array([len(header) - BLOCK for header in self._headers.values()], np.int64)
        ends = np.cumsum(steps)
        self.places, self.size = ends - (sizes + BLOCK - 1 & -BLOCK), int(ends[-1])

    def blocks(self) -> memoryview:
        """Return this stretch of the tar. Nearly all of the work is done without the GIL."""
        tar = np.empty(self.size, np.uint8)
        _fill(tar, self.places, self.sizes, self.data, self._text, self._cuts, _TEMPLATE)
        for i, header in self._headers.items():
            tar.data[self.places[i] - len(header) : self.places[i]] = header
        return tar.data


def stored_size(size: _Size) -> _Size:
    """Return the bytes that a file of `size` takes in a tar, if its name needs no extended header."""
    return (size + 2 * BLOCK - 1) & -BLOCK


@kernel
def _fill(data: Bytes, starts: Ints, sizes: Ints, contents: Bytes, text: Bytes, cuts: Array, template: Bytes) -> None:
    base, source, blank = address_of(data), address_of(contents), int64(template.sum())
    for i in range(len(starts)):
        start, size = starts[i], sizes[i]
        copy(base + start - BLOCK, address_of(template), BLOCK)
        total = blank + _octal(data, start - BLOCK + 135, 11, size)
        for at in range(min(cuts[i + 1] - cuts[i], _LONGEST_NAME)):
            data[start - BLOCK + at] = text[cuts[i] + at]
            total += int64(text[cuts[i] + at])
        _octal(data, start - BLOCK + 154, 6, total)
        data[start - BLOCK + 154] = 0
        copy(base + start, source, size)
        clear(base + start + size, -size % BLOCK)
        source += size


@inner
def _octal(data: Bytes, stop: int, digits: int, value: int) -> int:
    """Write a number that ends before `stop`, and return the sum of its digits."""
    total = 0
    for place in range(digits):
        digit = value >> 3 * place & 7
        data[stop - 1 - place] = ord("0") + digit
        total += digit
    return total
