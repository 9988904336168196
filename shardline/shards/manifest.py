"""`shardline.json`: the list of a dataset's shards, and its metadata."""

import codecs
from dataclasses import dataclass
from typing import Any

import msgspec
import xxhash

from shardline.errors import ShardError, WriteError
from shardline.shards.lengths import Lengths
from shardline.storage.address import Address, Stat

NAME = "shardline.json"
INDEX_FOLDER = ".shardline"
UNFINISHED = f"{INDEX_FOLDER}/unfinished.json"
LOCK = f"{INDEX_FOLDER}/lock"
VERSION = 1
REINDEX = "Copy the dataset again, or run `shardline index --force` if the shards are as they should be."

_EDGE = 16 * 1024


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One shard. Checksums are XXH64 in hexadecimal."""

    name: str
    bytes: int
    samples: int
    checksum: str
    """Of the tar, after any decompression."""
    edges: str = ""
    """Of the file's first and last 16 KiB: a quick test that this is the file that was indexed."""
    index: str = ""
    index_bytes: int = 0
    annex: int = 0
    """The size of the file of seek tables."""
    unpacked: int | None = None
    """The tar's size, where the file is compressed."""
    lengths: dict[str, msgspec.Raw] = {}
    """Summaries of length columns, left unparsed until a plan asks for one."""

    def summary(self, column: str) -> Lengths | None:
        return _SUMMARY.decode(self.lengths[column]) if column in self.lengths else None


class _Stored(msgspec.Struct):
    version: int
    checksum: str = ""
    metadata: msgspec.Raw = msgspec.Raw(b"{}")
    shards: msgspec.Raw = msgspec.Raw(b"[]")

    def digest(self) -> str:
        # White space is left out, so that a manifest survives a change of line ends.
        checksum = xxhash.xxh64(msgspec.json.format(self.metadata, indent=-1))
        checksum.update(msgspec.json.format(self.shards, indent=-1))
        return checksum.hexdigest()


_SUMMARY = msgspec.json.Decoder(Lengths)


@dataclass(frozen=True, slots=True)
class Manifest:
    shards: list[Entry]
    metadata: dict[str, Any]

    def encode(self) -> bytes:
        shards = b"[\n" + b",\n".join(map(msgspec.json.encode, self.shards)) + b"\n]"
        stored = _Stored(VERSION, "", msgspec.Raw(encode_metadata(self.metadata)), msgspec.Raw(shards))
        stored.checksum = stored.digest()
        return msgspec.json.encode(stored) + b"\n"

    @classmethod
    def decode(cls, data: bytes, path: Address) -> "Manifest":
        try:
            stored = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=_Stored)
            if stored.version > VERSION:
                raise ShardError(f"the manifest {path!r} has format version {stored.version}", "Upgrade shardline.")
            if stored.version != VERSION or stored.checksum != stored.digest():
                raise ValueError("it does not match its checksum")
            shards = msgspec.json.decode(stored.shards, type=list[Entry])
            for entry in shards:
                if entry.name.startswith("/") or ".." in entry.name.split("/") or "\0" in entry.name:
                    raise ValueError(f"the shard {entry.name!r} lies outside its folder")
                if not 0 <= entry.samples * 512 <= (entry.unpacked or entry.bytes):
                    raise ValueError(f"the shard {entry.name!r} cannot hold {entry.samples} samples")
            return cls(shards, msgspec.json.decode(stored.metadata, type=dict[str, Any]))
        except (ValueError, RecursionError, msgspec.DecodeError) as cause:
            raise ShardError(f"the manifest {path!r} is damaged or was edited ({cause})", REINDEX) from cause

    @classmethod
    def find(cls, folder: Address) -> "Manifest | None":
        """Load the folder's manifest if it has one, and refuse a folder that a writer has not finished."""
        for _ in range(2):  # A writer may finish between the two looks.
            if (data := (folder / NAME).find()) is not None:
                return cls.decode(data, folder / NAME)
            if (folder / UNFINISHED).find() is not None:
                raise ShardError(f"the dataset in {folder!r} is unfinished", "Wait for its writer, or run it again.")
        return None


def encode_metadata(metadata: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(dict(metadata), enc_hook=lambda value: value.tolist(), order="deterministic")
    except (TypeError, ValueError, AttributeError) as cause:
        raise WriteError(f"the metadata is not JSON ({cause})", "Use a dict of plain values with text keys.") from cause


def index_of(home: Address, name: str) -> Address:
    return home / f"{INDEX_FOLDER}/{name}.parquet"


def annex_of(home: Address, name: str) -> Address:
    return home / f"{INDEX_FOLDER}/{name}.seek"


class Edges:
    """The size, the first bytes and the last bytes of all that is written to it."""

    def __init__(self) -> None:
        self.size, self._head, self._tail = 0, b"", b""

    def write(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        self._head += data[: _EDGE - len(self._head)]
        self._tail = (self._tail + data[-_EDGE:])[-_EDGE:]

    def digest(self) -> str:
        return xxhash.xxh64_hexdigest(self._head + self._tail)


def edges_of(place: Address, stat: Stat) -> str:
    size = stat.size or 0
    both = memoryview(bytearray(2 * (count := min(size, _EDGE))))
    for start, part in ((0, both[:count]), (size - count, both[count:])) if count else ():
        place.store.read_into(place.path, stat, start, part)
    return xxhash.xxh64_hexdigest(both)
