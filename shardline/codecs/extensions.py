"""Which codec a member's name calls for. The last extension decides, and a final `.gz` wraps the one before it."""

import functools
import gzip
import importlib
import io
import json
import operator
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import msgspec
from isal import igzip

from shardline.codecs import arrays, pictures
from shardline.codecs.arrays import Buffer
from shardline.errors import UsageError
from shardline.shards.native import Bytes, Ints

Decoder = Callable[[Buffer], Any]


@dataclass(frozen=True, slots=True, eq=False)
class Codec:
    """How a value becomes bytes and back, and what the index records of it.

    `describe` takes the member's first bytes and its size, and returns a value for each of `columns` (suffixes of
    the member's name), or None if the bytes are not of this kind. If it needs only a short header that many
    files share, `header_sizes` gives its size for the files at some offsets of a buffer.
    """

    encode: Callable[[Any], bytes] | None = None
    decode: Decoder = bytes
    describe: Callable[[Buffer, int], tuple[Any, ...] | None] | None = None
    columns: tuple[str, ...] = ()
    header_sizes: Callable[[Bytes, Ints], Any] | None = None


def decode_text(data: Buffer) -> str:
    return str(data, "utf-8-sig")


def decode_int(data: Buffer) -> int:
    return int(decode_text(data))


def decode_float(data: Buffer) -> float:
    return float(decode_text(data))


def _describe_int(head: Buffer, size: int) -> tuple[int] | None:
    try:
        value = decode_int(head)
    except ValueError:
        return None
    return (value,) if len(head) == size and value.bit_length() < 64 else None


def _encode_int(value: Any) -> bytes:
    return b"%d" % operator.index(value)


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} has no plain form")
    return value.tolist()


def _encode_pth(value: Any) -> bytes:
    import torch

    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


def extra(module: str) -> ModuleType:
    """Import a library that only some formats need."""
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        raise UsageError(f"this needs {module}, which is not installed", f"Run `pip install {module}`.") from cause


INTEGER = Codec(_encode_int, decode_int, _describe_int, ("",), lambda data, starts: 64)
NPY = Codec(arrays.encode_npy, arrays.decode_npy, arrays.describe, arrays.COLUMNS, arrays.header_sizes)
BYTES = Codec()

# Pickles can be written, but have no decoder: reading one runs code, so the caller must ask for it by name.
_CODECS: dict[str, Codec] = {
    extension: codec
    for extensions, codec in {
        "cls cls2 class count index inx id": INTEGER,
        "txt text transcript": Codec(decode=decode_text),
        # The standard library, unlike msgspec, reads the NaN that it writes, and real shards hold those.
        "json jsn": Codec(
            lambda value: json.dumps(value, default=_listed).encode(), lambda data: json.loads(bytes(data))
        ),
        "npy": NPY,
        "npz": Codec(arrays.encode_npz, arrays.decode_npz),
        "ten tb tenbin": Codec(arrays.encode_ten, arrays.decode_ten),
        "mp msg msgpack": Codec(functools.partial(msgspec.msgpack.encode, enc_hook=_listed), msgspec.msgpack.decode),
        "cbor": Codec(lambda value: extra("cbor2").dumps(value), lambda data: extra("cbor2").loads(bytes(data))),
        "pyd pickle pkl": Codec(functools.partial(pickle.dumps, protocol=4)),
        "pth": Codec(_encode_pth),
        **{
            name: Codec(
                functools.partial(pictures.encode, kind=kind), pictures.decode, pictures.describe, pictures.COLUMNS
            )
            for name, kind in {**pictures.FORMATS, "img image": "JPEG"}.items()
        },
    }.items()
    for extension in extensions.split()
}


@functools.lru_cache(maxsize=4096)
def codec_for(member: str) -> Codec:
    """Return the codec for a lower-case member name. An unknown extension stays bytes."""
    stem, _, extension = member.rpartition(".")
    if extension == "gz" and stem:
        return Codec(decode=unzipping(member, codec_for(stem).decode))
    return _CODECS.get(extension, BYTES)


def unzipping(member: str, decode: Decoder) -> Decoder:
    """Make a decoder undo the gzip that the member's name announces."""
    return (lambda data: decode(igzip.decompress(data))) if member.endswith(".gz") else decode


def encoder_for(member: str, kind: type) -> Callable[[Any], bytes]:
    """Return what encodes a value of type `kind`. Bytes pass through and text is UTF-8, whatever the extension."""
    if issubclass(kind, bytes | bytearray | memoryview):
        return bytes
    if member.endswith(".gz"):
        inner = encoder_for(member[:-3], kind)
        return lambda value: gzip.compress(inner(value), 6, mtime=0)
    if issubclass(kind, str):
        return str.encode
    codec = codec_for(member)
    if codec.encode is None:
        raise TypeError(f"this extension takes only bytes or text, not {kind.__name__}")
    return b"%d".__mod__ if codec is INTEGER and kind is int else codec.encode
