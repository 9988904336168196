"""`shardline.json`: the list of a dataset's shards, and its metadata."""

import codecs
import contextlib
import re
from dataclasses import dataclass
from typing import Any

import msgspec
import xxhash

from shardline.errors import ShardError, WriteError
from shardline.shards.lengths import Lengths
from shardline.storage.address import Address, Stat
from shardline.storage.compression import BEST_RATIO, FREE_SIZE

NAME = "shardline.json"
INDEX_FOLDER = ".shardline"
UNFINISHED = f"{INDEX_FOLDER}/unfinished.json"
LOCK = f"{INDEX_FOLDER}/lock"
VERSION = 1
REINDEX = "Copy the dataset again, or run `shardline index --force` if the shards are as they should be."

MOST_SAMPLES = 1 << 28
"""In one shard, which would then take 256 GiB or more."""

_EDGE = 16 * 1024
_LARGEST = 1 << 47
# Some web servers take a backslash for a slash.
_NO_FILE = re.compile(r"(^|[/\\])\.\.([/\\]|$)|(^|/)\.?$")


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

    @property
    def tar_bytes(self) -> int:
        return self.bytes if self.unpacked is None else self.unpacked

    def summary(self, column: str) -> Lengths | None:
        if column not in self.lengths:
            return None
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            summary = _SUMMARY.decode(self.lengths[column])
            if 0 <= summary.longest <= summary.total <= summary.longest * self.samples:
                return summary
        raise ShardError(f"the manifest's summary of {column!r} does not fit the shard", REINDEX, self.name)

    def check(self) -> None:
        """Raise ValueError unless this could describe a shard in the manifest's folder."""
        if self.name.startswith("/") or "\0" in self.name or _NO_FILE.search(self.name):
            raise ValueError(f"the shard {self.name!r:.200} lies outside its folder")
        largest = self.bytes if self.unpacked is None else max(FREE_SIZE, BEST_RATIO * self.bytes)
        if not (0 < self.bytes < _LARGEST and 0 <= self.annex <= self.tar_bytes <= min(largest, _LARGEST)):
            raise ValueError(f"the sizes of the shard {self.name!r:.200} are impossible")
        if not 0 <= self.samples <= min(self.tar_bytes // 512, MOST_SAMPLES):
            raise ValueError(f"the shard {self.name!r:.200} cannot hold {self.samples} samples")
        if not self.index or self.index_bytes < 0:
            raise ValueError(f"the shard {self.name!r:.200} has no index")


class _Versioned(msgspec.Struct):
    """All that is known of a later format."""

    version: int


class _Stored(_Versioned):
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
            data = data.removeprefix(codecs.BOM_UTF8)
            if (version := msgspec.json.decode(data, type=_Versioned).version) > VERSION:
                raise ShardError(f"the manifest {path!r} has format version {version}", "Upgrade shardline.")
            stored = msgspec.json.decode(data, type=_Stored)
            if stored.version != VERSION or stored.checksum != stored.digest():
                raise ValueError("it does not match its checksum")
            shards = msgspec.json.decode(stored.shards, type=list[Entry])
            for entry in shards:
                entry.check()
            if len({entry.name for entry in shards}) < len(shards):
                raise ValueError("it lists a shard twice")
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
