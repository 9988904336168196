"""What a codec is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shardline.shards.native import Bytes, Ints

Buffer = bytes | memoryview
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
