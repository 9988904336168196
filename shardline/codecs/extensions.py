"""Which codec a member's name calls for. The last extension decides, and a final `.gz` wraps the one before it."""

import functools
import gzip
import io
import json
import operator
import pickle
import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from shardline.codecs import arrays, audio, limits, octrees, pictures
from shardline.codecs.codec import Buffer, Codec, Decoder
from shardline.errors import UsageError
from shardline.optional import extra

__all__ = ["Codec", "Decoder", "codec_for", "encoder_for", "register_codec"]

_CODECS: dict[str, Codec] = {}
_SHARED_REFERENCE = 29
_PLACES = {".offset", ".bytes", ".checksum"}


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


_encode_plain_int = functools.lru_cache(maxsize=1 << 15)(b"%d".__mod__)


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} has no plain form")
    return value.tolist()


def _decode_cbor(data: Buffer) -> Any:
    cbor2 = extra("cbor2")
    try:
        return cbor2.loads(bytes(data), max_depth=limits.DEEPEST, semantic_decoders={_SHARED_REFERENCE: _refuse_shared})
    except cbor2.CBORDecodeError as error:
        # For a tag, only the cause says what is wrong.
        raise (error.__cause__ or error) from None


def _refuse_shared(*_: Any) -> None:
    raise ValueError("it holds a shared reference, by which a few bytes can stand for a vast value")


def _encode_pth(value: Any) -> bytes:
    import torch

    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


INTEGER = Codec(_encode_int, decode_int, _describe_int, ("",), lambda data, starts: 64)
NPY = Codec(arrays.encode_npy, arrays.decode_npy, arrays.describe, arrays.COLUMNS, arrays.header_sizes)
BYTES = Codec()


def register_codec(extensions: str | Iterable[str], codec: Codec) -> None:
    """Use `codec` to write, index and decode members with these extensions, such as "ply" or "nii mgh"."""
    given = extensions.split() if isinstance(extensions, str) else list(extensions)
    names = [str(name).lower().removeprefix(".") for name in given]
    if not names or not all(re.fullmatch(r"[^./;\s]+", name) and name != "gz" for name in names):
        remedy = "Give last extensions, such as 'nii'. A final '.gz' is undone before the codec sees the bytes."
        raise UsageError(f"no codec can be registered for {extensions!r}", remedy)
    if not isinstance(codec, Codec) or bool(codec.describe) != bool(codec.columns):
        remedy = "Give Codec(encode=..., decode=...), with both `describe` and `columns` or neither."
        raise UsageError(f"{codec!r:.80} is no whole codec", remedy)
    if taken := _PLACES.intersection(codec.columns):
        raise UsageError(f"the index uses the column {min(taken)!r} itself", "Rename the codec's column.")
    _CODECS.update(dict.fromkeys(names, codec))
    codec_for.cache_clear()


def registered() -> dict[str, Codec]:
    """Return the codecs that the user has registered, by extension, for other processes."""
    return {name: codec for name, codec in _CODECS.items() if codec is not _BUILT_IN.get(name)}


def indexed_columns() -> list[tuple[str, tuple[str, ...]]]:
    """Return what an index records for each extension. One that was made with other codecs must be made again."""
    mute = None if audio.readable() else audio.CODEC
    return sorted((name, codec.columns) for name, codec in _CODECS.items() if codec.columns and codec is not mute)


@functools.lru_cache(maxsize=4096)
def codec_for(member: str) -> Codec:
    """Return the codec for a lower-case member name. An unknown extension stays bytes."""
    codec = _inner(member)
    return Codec(decode=unzipping(member, codec.decode)) if member.endswith(".gz") else codec


def _inner(member: str) -> Codec:
    return _CODECS.get(member.removesuffix(".gz").rpartition(".")[2], BYTES)


def unzipping(member: str, decode: Decoder) -> Decoder:
    """Make a decoder undo the gzip that the member's name announces."""
    return (lambda data: decode(limits.unzip(data))) if member.endswith(".gz") else decode


def encoder_for(member: str, kind: type) -> Callable[[Any], bytes]:
    """Return what encodes a value of type `kind`. Bytes pass through and text is UTF-8, whatever the extension."""
    if issubclass(kind, bytes | bytearray | memoryview):
        return bytes
    codec = _inner(member)
    if issubclass(kind, str):
        encode: Callable[[Any], bytes] = str.encode
    elif codec.encode is None:
        raise TypeError(f"this extension takes only bytes or text, not {kind.__name__}")
    elif codec not in _BUILT_IN.values():
        encode = functools.partial(_copied, codec.encode)
    else:
        encode = _encode_plain_int if codec is INTEGER and kind is int else codec.encode
    return (lambda value: gzip.compress(encode(value), 6, mtime=0)) if member.endswith(".gz") else encode


def _copied(encode: Callable[[Any], bytes], value: Any) -> bytes:
    """A user's codec may return a buffer that it fills again before the first filling is stored."""
    return data if type(data := encode(value)) is bytes else memoryview(data).tobytes()


register_codec("cls cls2 class count index inx id", INTEGER)
register_codec("txt text transcript", Codec(decode=decode_text))
# The standard library, unlike msgspec, reads the NaN that it writes, and real shards hold those.
register_codec(
    "json jsn",
    Codec(
        lambda value: json.dumps(value, default=_listed).encode(), lambda data: json.loads(limits.checked_json(data))
    ),
)
register_codec("npy", NPY)
register_codec("npz", Codec(arrays.encode_npz, arrays.decode_npz))
register_codec("ten tb tenbin", Codec(arrays.encode_ten, arrays.decode_ten))
register_codec(
    "mp msg msgpack",
    Codec(
        functools.partial(msgspec.msgpack.encode, enc_hook=_listed),
        lambda data: msgspec.msgpack.decode(limits.checked_msgpack(data)),
    ),
)
register_codec("cbor", Codec(lambda value: extra("cbor2").dumps(value), _decode_cbor))
# Pickles can be written, but have no decoder: reading one runs code, so the caller must ask for it by name.
register_codec("pyd pickle pkl", Codec(functools.partial(pickle.dumps, protocol=4)))
register_codec("pth", Codec(_encode_pth))
register_codec("wav flac mp3 ogg opus", audio.CODEC)
register_codec("oc", octrees.CODEC)
for _name, _kind in {**pictures.FORMATS, "img image": "JPEG"}.items():
    _encode = functools.partial(pictures.encode, kind=_kind)
    register_codec(_name, Codec(_encode, pictures.decode, pictures.describe, pictures.COLUMNS))
_BUILT_IN = dict(_CODECS)
