"""Arrays: `.npy`, `.npz` and `.ten`. None of them is ever pickled or unpickled."""

import functools
import io
import math
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from shardline.codecs.codec import Buffer as Buffer
from shardline.shards.native import Array, Bytes, Ints

COLUMNS = (".length", ".last_length", ".shape", ".dtype")

_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_PLAIN_KINDS = "biufc"


class _Header(NamedTuple):
    size: int
    """Of the whole file."""
    columns: tuple[int | None, int | None, tuple[int, ...], str | None]


@functools.lru_cache(maxsize=1 << 16)
def _parse(header: bytes) -> _Header | None:
    stream = io.BytesIO(header)
    try:
        shape, fortran, dtype = _READERS[npy.read_magic(stream)](stream)
    except Exception:  # The parser passes on whatever `ast` and `tokenize` raise. Decoding reports it.
        return None
    if not all(0 <= side < 1 << 62 for side in shape):
        return None
    plain = dtype.kind in _PLAIN_KINDS and dtype.isnative and not fortran
    shape = tuple(map(int, shape))
    columns = shape[0] if shape else None, shape[-1] if len(shape) > 1 else None, shape, dtype.str if plain else None
    return _Header(len(header) + math.prod(shape) * dtype.itemsize, columns)


def header_sizes(data: Bytes, starts: Ints) -> Ints:
    """Return how long the headers of the `.npy` files at `starts` are."""
    version, low, high = (data.take(starts + at, mode="clip").astype(np.int64) for at in (6, 8, 9))
    return 8 + 2 * version + low + (high << 8)


def describe(head: Buffer, size: int) -> tuple[Any, ...] | None:
    """Return the `COLUMNS` of an `.npy` file. Only numbers in C order, which can be copied as bytes, get a dtype."""
    header = _parse(bytes(head[: head[8] + (head[9] << 8) + 8 + 2 * head[6]])) if len(head) > 10 else None
    if header is None:
        return None
    return header.columns if header.size == size else (*header.columns[:3], None)


def decode_npy(data: Buffer) -> Array:
    *_, shape, dtype = describe(data, len(data)) or ((), None)
    if dtype is None:
        return _native(npy.read_array(io.BytesIO(data), allow_pickle=False))
    start = len(data) - math.prod(shape) * np.dtype(dtype).itemsize
    return np.require(np.ndarray(shape, dtype, data, start), requirements=["ALIGNED", "WRITEABLE"])


@functools.lru_cache(maxsize=1 << 16)
def _header_for(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes | None:
    if dtype.kind not in _PLAIN_KINDS:
        return None
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def encode_npy(value: Any) -> bytes:
    array = value if type(value) is np.ndarray else to_array(value)
    if header := _header_for(array.dtype, array.shape):
        return header + array.tobytes()
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def decode_npz(data: Buffer) -> dict[str, Array]:
    with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as archive:
        return {name: _native(archive[name]) for name in archive.files}


def encode_npz(arrays: Mapping[str, Any]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, value in arrays.items():
            # A bare ZipInfo has a fixed date, so equal arrays give equal bytes.
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), encode_npy(value), zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def decode_ten(data: Buffer) -> list[Array]:
    from webdataset import tenbin

    return [array.copy() for array in tenbin.decode_buffer(data)]


def encode_ten(value: Any) -> bytes:
    from webdataset import tenbin

    arrays = value if isinstance(value, list) else [value]
    return bytes(tenbin.encode_buffer([np.ascontiguousarray(to_array(array)) for array in arrays]))


def to_array(value: Any) -> Array:
    """Return an array of a NumPy or torch value, or of nested lists."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _native(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
