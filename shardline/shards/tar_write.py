"""Lay files out as plain ustar, with nothing in the headers that depends on the time or the machine."""

import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

BLOCK = 512
END = bytes(2 * BLOCK)

_LONGEST_NAME = 100
_LARGEST_SIZE = 8**11 - 1
_PADDINGS = np.array([bytes(size) for size in range(BLOCK)], dtype=object)


def _header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    try:
        return info.tobuf(tarfile.USTAR_FORMAT, "utf-8")
    except ValueError:
        return info.tobuf(tarfile.PAX_FORMAT, "utf-8")


_TEMPLATE = np.frombuffer(_header("", 0), np.uint8).copy()
_TEMPLATE[148:156] = ord(" ")


def lay_out(names: pa.Array, contents: list[bytes]) -> tuple[bytes, NDArray[np.int64], NDArray[np.int64]]:
    """Return the files as tar blocks, with where each one's content starts and how long it is."""
    encoded = names.cast(pa.binary()).to_numpy(zero_copy_only=False)
    sizes = np.fromiter(map(len, contents), np.int64, len(contents))
    blocks = np.tile(_TEMPLATE, (len(names), 1))
    blocks[:, :_LONGEST_NAME] = encoded.astype(f"S{_LONGEST_NAME}").view(np.uint8).reshape(-1, _LONGEST_NAME)
    blocks[:, 124:135] = _octal(sizes, 11)
    blocks[:, 148:154] = _octal(blocks[:, :148].sum(axis=1, dtype=np.int32) + int(_TEMPLATE[148:].sum()), 6)
    blocks[:, 154] = 0
    headers = blocks.view(f"V{BLOCK}").ravel().tolist()
    header_sizes = np.full(len(names), BLOCK)
    too_long = pc.binary_length(names).to_numpy() > _LONGEST_NAME
    for i in np.flatnonzero(too_long | (sizes > _LARGEST_SIZE)).tolist():
        headers[i] = _header(encoded[i].decode(), len(contents[i]))
        header_sizes[i] = len(headers[i])
    paddings = -sizes % BLOCK
    pieces = [b""] * (3 * len(names))
    pieces[0::3], pieces[1::3], pieces[2::3] = headers, contents, _PADDINGS[paddings].tolist()
    return b"".join(pieces), np.cumsum(header_sizes + sizes + paddings) - sizes - paddings, sizes


def stored_size(size: int) -> int:
    """Return the bytes that a file of `size` takes in a tar, if its name needs no extended header."""
    return (size + 2 * BLOCK - 1) & -BLOCK


def _octal(values: NDArray[np.integer], digits: int) -> NDArray[np.integer]:
    return (values[:, None] >> np.arange(3 * digits - 3, -1, -3) & 7) + ord("0")
