"""Arrays: `.npy`, `.npz` and `.ten`. None of them is ever pickled or unpickled."""

import functools
import io
import math
import struct
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from shardline.codecs import limits
from shardline.codecs.codec import Buffer as Buffer
from shardline.shards.native import Array, Bytes, Ints
from shardline.shards.vetting import MOST_AXES, MOST_EMPTY_PLACES

COLUMNS = (".length", ".last_length", ".shape", ".dtype")

LONGEST_HEADER = 10_000

# Version 3 differs from 2 only in the encoding of field names, which sizes do not depend on.
_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0, (3, 0): npy.read_array_header_2_0}
_PLAIN_KINDS = "biufc"
_CACHED_HEADER = 256
_TEN_CHUNK = struct.Struct("<8sq")
_TEN_TYPES = {
    name.encode().ljust(8, b"\0"): np.dtype(f"<{name}")
    for name in ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}


class _Header(NamedTuple):
    start: int
    size: int
    """Of the whole file."""
    shape: tuple[int, ...]
    plain: str | None
    """The dtype, if the data is numbers in C order, which can be copied as bytes."""


def _check_shape(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) > MOST_AXES:
        raise ValueError(f"it has over {MOST_AXES} axes, the limit for an array")
    # An empty array takes no bytes whatever its other sides, but padding and stacking still walk along those.
    limit = 1 << 62 if dtype.itemsize and all(shape) else MOST_EMPTY_PLACES
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > limit:
        raise ValueError(f"its shape {shape} is negative or past the limit")


def _parse(header: bytes) -> _Header:
    stream = io.BytesIO(header)
    try:
        shape, fortran, dtype = _READERS[npy.read_magic(stream)](stream, LONGEST_HEADER)
    except Exception as cause:  # The parser passes on whatever `ast` and `tokenize` raise, MemoryError included.
        raise ValueError(f"it has no valid .npy header within the limit of {LONGEST_HEADER:,} bytes") from cause
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, and reading those would run code")
    _check_shape(shape := tuple(map(int, shape)), dtype)
    plain = dtype.str if dtype.kind in _PLAIN_KINDS and dtype.isnative and not fortran else None
    return _Header(stream.tell(), stream.tell() + math.prod(shape) * dtype.itemsize, shape, plain)


_parse_cached = functools.lru_cache(maxsize=1 << 16)(_parse)


def _header_of(data: Buffer) -> _Header:
    size = 8 + 2 * data[6] + data[8] + (data[9] << 8) if len(data) > 10 else 0
    return (_parse_cached if size <= _CACHED_HEADER else _parse)(bytes(data[:size]))


def header_sizes(data: Bytes, starts: Ints) -> Ints:
    """Return how long the headers of the `.npy` files at `starts` are."""
    version, low, high = (data.take(starts + at, mode="clip").astype(np.int64) for at in (6, 8, 9))
    return 8 + 2 * version + low + (high << 8)


def describe(head: Buffer, size: int) -> tuple[Any, ...] | None:
    """Return the `COLUMNS` of an `.npy` file. Only one whose data can be copied as bytes gets a dtype."""
    try:
        _, stated, shape, plain = _header_of(head)
    except ValueError:  # Decoding reports it.
        return None
    return shape[0] if shape else None, shape[-1] if len(shape) > 1 else None, shape, plain if stated == size else None


def decode_npy(data: Buffer) -> Array:
    start, size, shape, plain = _header_of(data)
    if size > len(data):
        raise ValueError(f"its shape {shape} needs {size:,} bytes, and it has {len(data):,}")
    if plain is None:
        return _native(npy.read_array(io.BytesIO(data), allow_pickle=False))
    return np.require(np.ndarray(shape, plain, data, start), requirements=["ALIGNED", "WRITEABLE"])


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
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.check_unpacked(sum(entry.file_size for entry in archive.infolist()))
        return {entry.filename.removesuffix(".npy"): _unzipped(archive, entry) for entry in archive.infolist()}


def _unzipped(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    # zipfile bounds its output only for these methods, which are NumPy's, and only in a read of a given size.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{entry.filename!r} is compressed by another method than deflate")
    with archive.open(entry) as file:
        return decode_npy(file.read(entry.file_size))


def encode_npz(arrays: Mapping[str, Any]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, value in arrays.items():
            # A bare ZipInfo has a fixed date, so equal arrays give equal bytes.
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), encode_npy(value), zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def decode_ten(data: Buffer) -> list[Array]:
    """webdataset's reader is not for untrusted bytes: it loops for ever on a negative length and drops a cut array."""
    arrays: list[Array] = []
    chunks = _ten_chunks(memoryview(data))
    for header in chunks:
        code, _, rank, *sides = struct.unpack(f"<8s8sq{max(min(len(header) // 8 - 3, MOST_AXES), 0)}q", header)
        if code not in _TEN_TYPES or rank != len(sides) or (body := next(chunks, None)) is None:
            raise ValueError(f"its array {len(arrays)} has a bad header or no data")
        _check_shape(tuple(sides), _TEN_TYPES[code])
        arrays.append(np.frombuffer(body, _TEN_TYPES[code]).reshape(sides).copy())
    return arrays


def _ten_chunks(data: memoryview) -> Iterator[memoryview]:
    while data:
        magic, size = _TEN_CHUNK.unpack_from(data)
        data = data[_TEN_CHUNK.size :]
        if magic != b"~TenBin~" or not 0 <= size <= len(data):
            raise ValueError("it is cut or no .ten file")
        yield data[:size]
        data = data[size + -size % 64 :]


def encode_ten(value: Any) -> bytes:
    from webdataset import tenbin

    arrays = value if isinstance(value, list) else [value]
    return bytes(tenbin.encode_buffer([_native(to_array(array)) for array in arrays]))


def to_array(value: Any) -> Array:
    """Return an array of a NumPy or torch value, or of nested lists."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _native(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
