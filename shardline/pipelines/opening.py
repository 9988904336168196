"""From a source to its indexed shards."""

import functools
import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

from shardline.errors import ShardError, SourceError, UsageError
from shardline.shards import manifest
from shardline.shards.manifest import Entry, Manifest
from shardline.shards.shard import Shard
from shardline.storage import sources
from shardline.storage.cache import Cache
from shardline.writers import indexing

_LOG = logging.getLogger("shardline")
_SLOW_SCAN = 10**10
_MEANINGS = ("classes", "vocabulary")


def find_shards(
    source: sources.Source, cache: Cache, index: sources.Location | None
) -> tuple[list[Shard], list[dict[str, Any]]]:
    """Return the shards in the source's order, and the metadata of each manifest that lists some of them."""
    elsewhere = None if index is None else os.path.abspath(sources.local_path(index)).removesuffix("/" + manifest.NAME)
    metadata: dict[str, dict[str, Any]] = {}

    @functools.cache
    def listed(home: str) -> tuple[dict[str, Entry], dict[str, Any]] | None:
        found = Manifest.find(home)
        return ({entry.name: entry for entry in found.shards}, found.metadata) if found else None

    def shard_at(path: str) -> Shard | str:
        home, parts = elsewhere or os.path.dirname(path), path.split("/")
        entries, meaning = listed(home) or ({}, {})
        for first in range(1, len(parts)) if elsewhere else [-1]:
            if entry := entries.get("/".join(parts[first:])):
                metadata[home] = meaning
                return Shard(path, entry, manifest.index_path(home, entry.name), cache)
        if elsewhere:
            raise SourceError(f"the index in {home!r} lacks it", "Run `shardline index SOURCE --out` there.", path)
        return path

    found: list[Shard | str] = []
    for path in sources.expand(source):
        if os.path.basename(path) == manifest.NAME:
            path = os.path.dirname(path)
        if not os.path.isdir(path):
            found.append(shard_at(path))
        elif not elsewhere and (own := listed(path)):
            _compare(path, own[0])
            metadata[path] = own[1]
            found += [shard_at(f"{path}/{name}") for name in own[0]]
        else:
            found += map(shard_at, indexing.shards_in(path))

    unindexed = list(dict.fromkeys(path for path in found if isinstance(path, str)))
    if sum(map(os.path.getsize, unindexed)) > _SLOW_SCAN:
        _LOG.warning(
            "%d shards have no index, so the first open reads them all. See `shardline index`.", len(unindexed)
        )
    scanned = dict(zip(unindexed, indexing.in_threads(indexing.cached, [(p, cache) for p in unindexed]), strict=True))
    shards = [scanned[shard] if isinstance(shard, str) else shard for shard in found]
    for shard in shards:
        shard.check_size()
    return shards, list(metadata.values())


def merge_metadata(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Keep what the parts agree on. Parts that give one number two meanings are refused."""
    merged: dict[str, Any] = {}
    disputed: set[str] = set()
    for part in parts:
        disputed.update(name for name, value in part.items() if merged.setdefault(name, value) != value)
    for name in disputed.intersection(_MEANINGS):
        raise UsageError(
            f"the datasets have different {name}, so equal numbers would mean different things",
            "Pack them together, or open each and pass sl.concat() or sl.mix() the `metadata` that holds for all.",
        )
    return {name: value for name, value in merged.items() if name not in disputed}


def _compare(folder: str, entries: Mapping[str, Entry]) -> None:
    """Refuse a folder with tars that its manifest does not list, since leaving them out would lose samples."""
    for name in set(os.listdir(folder)).difference(entries):
        if sources.is_tar(name):
            remedy = "Run `shardline index` on the folder, move the file away, or name the shards with a pattern."
            raise ShardError("the folder's manifest does not list it", remedy, os.path.join(folder, name))
