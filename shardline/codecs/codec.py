"""What a codec is made of."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from shardline.errors import UsageError
from shardline.shards.native import Bytes, Ints

Buffer = bytes | memoryview
Decoder = Callable[[Buffer], Any]

_EXTRAS = {
    "soundfile": "audio",
    "cbor2": "cbor",
    "crc32c": "records",
    "google": "records",
    "lmdb": "records",
    "tokenizers": "tokenizers",
}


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


def extra(module: str) -> ModuleType:
    """Import a library that only some formats need."""
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        top = module.partition(".")[0]
        wanted = f"'shardline[{_EXTRAS[top]}]'" if top in _EXTRAS else top
        raise UsageError(f"this needs {module}, which is not installed", f"Run `pip install {wanted}`.") from cause
