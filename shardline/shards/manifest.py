"""`shardline.json`: the list of a dataset's shards, and its metadata."""

import codecs
import os
from dataclasses import dataclass
from typing import Any

import msgspec
import xxhash

from shardline.errors import ShardError, WriteError
from shardline.shards.lengths import Lengths
from shardline.storage import files

NAME = "shardline.json"
INDEX_FOLDER = ".shardline"
UNFINISHED = os.path.join(INDEX_FOLDER, "unfinished.json")
LOCK = os.path.join(INDEX_FOLDER, "lock")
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
    edges: str
    """Of the file's first and last 16 KiB: a quick test that this is the file that was indexed."""
    index: str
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
    def load(cls, path: str) -> "Manifest":
        try:
            stored = msgspec.json.decode(files.read(path).removeprefix(codecs.BOM_UTF8), type=_Stored)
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
    def find(cls, folder: str) -> "Manifest | None":
        """Load the folder's manifest if it has one, and refuse a folder that a writer has not finished."""
        if os.path.exists(os.path.join(folder, UNFINISHED)):
            raise ShardError(f"the dataset in {folder!r} is unfinished", "Wait for its writer, or run it again.")
        path = os.path.join(folder, NAME)
        return cls.load(path) if os.path.exists(path) else None


def encode_metadata(metadata: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(dict(metadata), enc_hook=lambda value: value.tolist(), order="deterministic")
    except (TypeError, ValueError, AttributeError) as cause:
        raise WriteError(f"the metadata is not JSON ({cause})", "Use a dict of plain values with text keys.") from cause


def index_path(folder: str, name: str) -> str:
    return f"{folder}/{INDEX_FOLDER}/{name}.parquet"


def annex_path(index: str) -> str:
    return index.removesuffix(".parquet") + ".seek"


def edges_of(path: str) -> str:
    with files.reading(path), open(path, "rb", buffering=0) as file:
        head = file.read(_EDGE)
        file.seek(max(os.fstat(file.fileno()).st_size - _EDGE, 0))
        return xxhash.xxh64_hexdigest(head + file.read(_EDGE))
