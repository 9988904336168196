"""Lay files out as plain ustar, with nothing in the headers that depends on the time or the machine."""

import tarfile

import numpy as np
import pyarrow as pa

from shardline.shards.native import Array, Bytes, Ints, address_of, clear, copy, kernel
from shardline.shards.tar_headers import BLOCK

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


def lay_out(names: pa.Array, contents: list[bytes]) -> tuple[Bytes, Ints, Ints]:
    """Return the files as tar blocks, with where each one's content starts and how long it is."""
    sizes = np.fromiter(map(len, contents), np.int64, len(contents))
    cuts, text = (
        np.frombuffer(names.buffers()[1], np.int32, len(names) + 1),
        np.frombuffer(names.buffers()[2], np.uint8),
    )
    unusual = np.flatnonzero((np.diff(cuts) > _LONGEST_NAME) | (sizes > _LARGEST_SIZE)).tolist()
    headers = [_header(names[i].as_py(), len(contents[i])) for i in unusual]
    header_sizes = np.full(len(names), BLOCK)
    header_sizes[unusual] = list(map(len, headers))
    padded = -(-sizes // BLOCK) * BLOCK
    ends = np.cumsum(header_sizes + padded)
    data, starts = np.empty(ends[-1], np.uint8), ends - padded
    _fill(data, starts, sizes, np.frombuffer(b"".join(contents), np.uint8), text, cuts, _TEMPLATE)
    for start, header in zip(starts[unusual].tolist(), headers, strict=True):
        data.data[start - len(header) : start] = header
    return data, starts, sizes


def stored_size(size: int) -> int:
    """Return the bytes that a file of `size` takes in a tar, if its name needs no extended header."""
    return (size + 2 * BLOCK - 1) & -BLOCK


@kernel
def _fill(data: Bytes, starts: Ints, sizes: Ints, contents: Bytes, text: Bytes, cuts: Array, template: Bytes) -> None:
    base, source = address_of(data), address_of(contents)
    for i in range(len(starts)):
        start, size = starts[i], sizes[i]
        copy(base + start - BLOCK, address_of(template), BLOCK)
        copy(base + start - BLOCK, address_of(text) + cuts[i], min(cuts[i + 1] - cuts[i], _LONGEST_NAME))
        header, total = data[start - BLOCK : start], 0
        _octal(header[124:135], size)
        for at in range(BLOCK):
            total += header[at]
        _octal(header[148:154], total)
        header[154] = 0
        copy(base + start, source, size)
        clear(base + start + size, -size % BLOCK)
        source += size


@kernel
def _octal(field: Bytes, value: int) -> None:
    for digit in range(len(field)):
        field[len(field) - 1 - digit] = ord("0") + (value >> 3 * digit & 7)
