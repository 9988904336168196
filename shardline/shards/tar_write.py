"""Lay files out as plain ustar, with nothing in the headers that depends on the time or the machine."""

import tarfile
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardline.shards import xxh64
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
    """Files on their way into a tar. File i is named by the key `owners[i]` and `members[i]`. Their contents lie end
    to end in `data`, from `starts` on, and in the `size` bytes of the tar from `places` on."""

    def __init__(self, keys: pa.Array, owners: Ints, members: pa.DictionaryArray, contents: list[bytes]) -> None:
        self.sizes = sizes = np.fromiter(map(len, contents), np.int64, len(contents))
        self.data = np.frombuffer(bytearray().join(contents) or bytearray(1), np.uint8)
        self.starts = np.cumsum(sizes) - sizes
        self.checksums = np.empty(len(sizes), np.uint64)
        """Filled in by `blocks`."""
        parts = pa.concat_arrays([keys, members.dictionary])
        self._cuts = np.frombuffer(parts.buffers()[1], np.int32, len(parts) + 1)
        self._text = np.frombuffer(parts.buffers()[2], np.uint8)
        self._names = np.stack([owners, len(keys) + members.indices.to_numpy()])
        lengths = np.diff(self._cuts)[self._names].sum(axis=0)
        unusual = np.flatnonzero((lengths > _LONGEST_NAME) | (sizes > _LARGEST_SIZE)).tolist()
        self._headers = {i: _header(keys[owners[i]].as_py() + members[i].as_py(), len(contents[i])) for i in unusual}
        steps = stored_size(sizes)
        steps[unusual] += np.array([len(header) - BLOCK for header in self._headers.values()], np.int64)
        ends = np.cumsum(steps)
        self.places, self.size = ends - (sizes + BLOCK - 1 & -BLOCK), int(ends[-1])

    def blocks(self) -> memoryview:
        """Return this stretch of the tar. Nearly all of the work is done without the GIL."""
        tar = np.empty(self.size, np.uint8)
        _fill(tar, self.places, self.sizes, self.data, self.checksums, self._names, self._text, self._cuts, _TEMPLATE)
        for i, header in self._headers.items():
            tar.data[self.places[i] - len(header) : self.places[i]] = header
        return tar.data


def stored_size(size: _Size) -> _Size:
    """Return the bytes that a file of `size` takes in a tar, if its name needs no extended header."""
    return (size + 2 * BLOCK - 1) & -BLOCK


@kernel
def _fill(
    data: Bytes,
    starts: Ints,
    sizes: Ints,
    contents: Bytes,
    checksums: Array,
    names: Ints,
    text: Bytes,
    cuts: Array,
    template: Bytes,
) -> None:
    base, source, blank = address_of(data), address_of(contents), int64(template.sum())
    for i in range(len(starts)):
        start, size = starts[i], sizes[i]
        copy(base + start - BLOCK, address_of(template), BLOCK)
        total = blank + _octal(data, start - BLOCK + 135, 11, size)
        place = start - BLOCK
        for part in (names[0, i], names[1, i]):
            for at in range(cuts[part], min(cuts[part + 1], cuts[part] + start - BLOCK + _LONGEST_NAME - place)):
                data[place] = text[at]
                place, total = place + 1, total + int64(text[at])
        _octal(data, start - BLOCK + 154, 6, total)
        data[start - BLOCK + 154] = 0
        copy(base + start, source, size)
        clear(base + start + size, -size % BLOCK)
        checksums[i] = xxh64.of(source, size)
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
