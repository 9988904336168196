"""Sample counts from the files that other tools leave beside their shards. Scanning a shard checks its count."""

import codecs
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from shardline.storage import network
from shardline.storage.address import Address

_Counts = Iterator[tuple[str, Any]]


def _open_clip(content: Any) -> _Counts:
    yield from content.items()


def _timm(content: Any) -> _Counts:
    for split in content["splits"].values():
        yield from zip(split.get("filenames", ()), split.get("shard_lengths", ()), strict=True)


def _wids(content: Any) -> _Counts:
    for part in (content, *content.get("datasets", ())):
        yield from ((shard["url"], shard["nsamples"]) for shard in part.get("shardlist", ()))


def _energon(content: Any) -> _Counts:
    yield from content["shard_counts"].items()


_READERS: dict[str, Callable[[Any], _Counts]] = {
    "sizes.json": _open_clip,
    "_info.json": _timm,
    "info.json": _timm,
    "shardindex.json": _wids,
    ".nv-meta/.info.json": _energon,
}


def counts(folder: Address, names: list[str]) -> dict[str, int]:
    """Return the counts of those shards of a folder that have one. Names in the files are never followed."""
    found: dict[str, int] = {}
    for read, data in zip(_READERS.values(), network.each(lambda name: (folder / name).find(), _READERS), strict=True):
        found = {**_parsed(read, data), **found}

    def downloaded(name: str) -> dict[str, int]:
        data = (folder / f"{name.partition('.')[0]}_stats.json").find()
        return _parsed(lambda content: iter([(name, content["successes"])]), data)

    # img2dataset leaves a file for every shard, so the first tells whether to ask for the others.
    lacking = [name for name in names if name not in found]
    if lacking and (first := downloaded(lacking[0])):
        for one in (first, *network.each(downloaded, lacking[1:])):
            found.update(one)
    return found


def _parsed(read: Callable[[Any], _Counts], data: bytes | None) -> dict[str, int]:
    """A file of that name may be something else entirely, and then it tells nothing."""
    with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError, msgspec.DecodeError):
        listed = read(msgspec.json.decode((data or b"").removeprefix(codecs.BOM_UTF8)))
        found = {name.rpartition("/")[2]: int(count) for name, count in listed}
        return {name: count for name, count in found.items() if 0 <= count < 1 << 32}
    return {}
