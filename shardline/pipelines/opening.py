"""From a source to its shards."""

import collections
import functools
import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shardline.errors import Report, ShardError, SourceError, UsageError, reporting, throw
from shardline.pipelines.plans.selection import Selection
from shardline.shards import chance, manifest, sidecars
from shardline.shards.catalog import UNCOUNTED, Catalog
from shardline.shards.manifest import Entry, Manifest
from shardline.shards.shard import Shard
from shardline.storage import network, sources, urls
from shardline.storage.address import Address, DeniedError, MissingError
from shardline.storage.cache import Cache
from shardline.storage.cores import usable_cores
from shardline.writers.scanning import Unindexed

_LOG = logging.getLogger("shardline")
_SLOW_SCAN = 10**10
_MEANINGS = ("classes", "vocabulary")
# Listing more would hold up the start, a page at a time.
_MOST_LISTED = 5_000


def find_shards(
    source: sources.Source, cache: Cache, index: sources.Location | None, options: sources.StorageOptions
) -> tuple[list[Shard], list[dict[str, Any]]]:
    """Return the shards in the source's order, and the metadata of each manifest that lists some of them."""
    found, metadata = listed_shards(source, cache, index, options, throw)
    unindexed = _unindexed(list(dict.fromkeys(place for place in found if isinstance(place, Address))), cache)
    shards = [unindexed[shard] if isinstance(shard, Address) else shard for shard in found]
    # Each shard is checked when it is first read, so only few are worth asking for ahead of that.
    few = len(shards) <= _MOST_LISTED
    for shard in shards:
        if (few and shard.address.store.local) or (shard.address.listed and shard.address.listed.version):
            shard.stat()
    return shards, metadata


def listed_shards(
    source: sources.Source,
    cache: Cache,
    index: sources.Location | None,
    options: sources.StorageOptions,
    report: Report,
) -> tuple[list[Shard | Address], list[dict[str, Any]]]:
    """Like `find_shards`, but look at no shard, and give only the address of one that no sound manifest lists."""
    elsewhere = None if index is None else _folder(urls.locate(index, options))
    metadata: dict[Address, dict[str, Any]] = {}

    @functools.cache
    def listed(home: Address) -> tuple[dict[str, Entry], dict[str, Any]] | None:
        found = None
        with reporting(report):
            found = Manifest.find(home)
        return ({entry.name: entry for entry in found.shards}, found.metadata) if found else None

    def shard_at(place: Address, home: Address, names: Iterable[str]) -> Shard | Address:
        entries, meaning = listed(home) or ({}, {})
        if entry := next(filter(None, map(entries.get, names)), None):
            metadata[home] = meaning
            return Shard(place, entry, home, cache)
        if elsewhere:
            remedy = "Run `shardline index SOURCE --out` there."
            report(SourceError(f"the index in {home!r} lacks it", remedy, str(place)))
        return place

    found: list[Shard | Address] = []
    homes: dict[str, Address] = {}
    for place in map(_folder, sources.expand(source, options, report)):
        if not sources.may_be_folder(place):
            places = [place]
        elif own := listed(elsewhere or place):
            metadata[elsewhere or place] = own[1]
            members = _members(place, own[0], not elsewhere, report)
            found += (Shard(at, entry, elsewhere or place, cache) for at, entry in members)
            continue
        else:
            places = []
            with reporting(report, SourceError):
                places = sources.shards_at(place)
        for at in places:
            # URLs that differ only in their signatures have one folder.
            home, parts = elsewhere or homes.setdefault(str(at.parent), at.parent), at.parts
            names = ("/".join(parts[first:]) for first in range(len(parts))) if elsewhere else [at.name]
            found.append(shard_at(at, home, names))

    return found, list(metadata.values())


def settled(selection: Selection, enough: float = math.inf, seed: int | None = None) -> Selection:
    """Count a selection's shards by scanning them: all, or the first (in shuffled order) that hold `enough`."""
    shards = selection.catalog.shards
    if enough == math.inf:
        return Selection(Catalog(_settle(shards)))
    chosen: list[Shard] = []
    for number in range(len(shards)) if seed is None else chance.permutation(chance.key_of("take", seed), len(shards)):
        chosen += _settle([shards[number]])
        if (enough := enough - chosen[-1].entry.samples) <= 0:
            break
    return Selection(Catalog(chosen))


def _settle(shards: Sequence[Shard]) -> list[Shard]:
    """Return the shards with all that a manifest would tell of them, scanning those that lack one."""
    unknown = [shard for shard in dict.fromkeys(shards) if isinstance(shard, Unindexed) and not shard.entry.index]
    if sum(shard.entry.bytes for shard in unknown) > _SLOW_SCAN:
        _LOG.warning("%d shards have no index, so they are all read now. See `shardline index`.", len(unknown))
    collections.deque(network.in_order(lambda shard: shard.index_file(None), unknown, max(usable_cores(), 4)), 0)
    settled: dict[Shard, Shard] = {shard: shard.settled() for shard in unknown}
    return [settled.get(shard, shard) for shard in shards]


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


def holds_any(folder: Address, shards: Iterable[Shard | Address]) -> bool:
    """Tell whether writing to a folder could replace one of the shards or its index, by whatever links they go."""
    used: set[Address] = set()
    for shard in shards:
        place = shard.address if isinstance(shard, Shard) else shard
        used |= {place.parent, _real(place).parent, shard.home if isinstance(shard, Shard) else place.parent}
    return str(_real(folder)) in {str(_real(place)) for place in used}


def _real(place: Address) -> Address:
    return Address(place.store, os.path.realpath(place.path)) if place.store.local else place


def _folder(place: Address) -> Address:
    return place.parent if place.name == manifest.NAME else place


def _listing(folder: Address) -> dict[str, Address] | None:
    try:
        return folder.files()
    except DeniedError:
        return None


def _members(
    folder: Address, entries: Mapping[str, Entry], strict: bool, report: Report
) -> list[tuple[Address, Entry]]:
    """Return the shards of a manifest. A folder with other tars is refused, since leaving them out would lose samples.

    Unless `strict`, the manifest lies elsewhere, and may list other folders' shards as well.
    """
    files = _listing(folder) if folder.store.local or len(entries) <= _MOST_LISTED or not strict else None
    tars = sources.tars_among({name: at for name, at in (files or {}).items() if not strict or name not in entries})
    if not strict and tars:
        inner = (f"{'/'.join(folder.parts[first:])}/".lstrip("/") for first in range(len(folder.parts) + 1))
        prefix = next((prefix for prefix in inner if prefix + tars[0].name in entries), "")
        entries = {
            n[len(prefix) :]: e for n, e in entries.items() if n.startswith(prefix) and "/" not in n[len(prefix) :]
        }
    for tar in tars:
        if tar.name not in entries:
            remedy = "Run `shardline index` on the folder, move the file away, or name the shards with a pattern."
            report(ShardError("the folder's manifest does not list it", remedy, str(tar)))
    for name in entries if files is not None else ():
        if "/" not in name and name not in (files or ()):
            report(MissingError("does not exist, though its manifest lists it", manifest.REINDEX, str(folder / name)))
    return [((files or {}).get(name) or folder / name, entry) for name, entry in entries.items()]


def _unindexed(places: list[Address], cache: Cache) -> dict[Address, Shard]:
    """Local shards are scanned now. Remote ones are only looked for, with any counts that lie beside them."""
    local = [place for place in places if place.store.local]
    sized = (Address(place.store, place.path, place.stat()) for place in local)
    shards = dict(zip(local, _settle([Unindexed.at(place, cache) for place in sized]), strict=True))
    folders: dict[str, list[Address]] = collections.defaultdict(list)
    for place in places:
        if place not in shards:
            folders[str(place.parent)].append(place)
    for group in folders.values():
        folder = group[0].parent
        counts = sidecars.counts(folder, [place.name for place in group])
        files = (_listing(folder) if len(group) > network.CONNECTIONS and not group[0].listed else None) or {}
        stats = network.each(Address.listed_stat, (files.get(place.name, place) for place in group))
        for place, stat in zip(group, stats, strict=True):
            shards[place] = Unindexed.at(
                Address(place.store, place.path, stat), cache, counts.get(place.name, UNCOUNTED)
            )
    return shards
