"""Index shards that others wrote."""

import contextlib
import posixpath

from shardline.errors import ShardError, UsageError, WriteError
from shardline.shards import manifest
from shardline.shards.manifest import Entry, Manifest
from shardline.shards.shard import fits
from shardline.storage import network, sources, urls
from shardline.storage.address import Address, MissingError, NoRangesError, Stat
from shardline.storage.cores import usable_cores
from shardline.writers.pools import Pool, Progress, seek_pool
from shardline.writers.scanning import scan


def index_shards(
    source: sources.Source,
    out: sources.Location | None = None,
    *,
    force: bool = False,
    seek_tables: bool = True,
    workers: int | None = None,
    ray: str | bool = False,
    storage_options: sources.StorageOptions = None,
    progress: Progress | None = None,
) -> list[Entry]:
    """Write an index and a manifest beside the shards of `source`, or into `out`. The shards stay as they are.

    A shard whose index still fits is not read again, unless `force`.
    """
    places: dict[Address, None] = {}
    folders = set()
    for place in sources.expand(source, storage_options):
        found = sources.shards_at(place) if sources.may_be_folder(place) else [place]
        places.update(dict.fromkeys(found))
        folders.add(place)
    homes = _homes(list(places), None if out is None else urls.locate(out, storage_options))
    stats = dict(zip(places, network.each(Address.listed_stat, places), strict=True))
    done, sizes, indexed = 0, [stat.size for stat in stats.values()], []
    with Pool(workers, ray=ray) as pool:
        threads = -(-usable_cores() // len(places)) if seek_tables and pool.near else int(seek_tables)
        for home, named in homes.items():
            taken = WriteError(f"another writer is at work in {home!r}", "Wait for it.")
            with contextlib.closing(home.writable.lock((home / manifest.LOCK).path, taken)) as lock:
                old = _manifest_to_extend(home, force)
                entries = {entry.name: entry for entry in old.shards if home not in folders or entry.name in named}
                jobs = [(home, name, at, stats[at], entries.get(name), force, threads) for name, at in named.items()]
                for entry in pool.map(_index_one, jobs):
                    entries[entry.name] = entry
                    indexed.append(entry)
                    done += entry.bytes
                    if progress:
                        progress(done, None if None in sizes else sum(filter(None, sizes)))
                lock.confirm()
                ordered = [entries[name] for name in sorted(entries, key=sources.natural)]
                (home / manifest.NAME).write(Manifest(ordered, old.metadata).encode())
    return indexed


def _homes(places: list[Address], out: Address | None) -> dict[Address, dict[str, Address]]:
    """Return the folders that get a manifest, each with its shards by their names there."""
    homes: dict[Address, dict[str, Address]] = {}
    shared = len(posixpath.commonpath([posixpath.dirname("/".join(place.parts)) for place in places]).split("/"))
    for place in places:
        if out is None and not place.store.is_writable:
            raise UsageError(f"no index can be written beside {place!r}", "Name a folder for it with out= (--out).")
        name = place.name if out is None else "/".join(place.parts[shared:]) or place.name
        if homes.setdefault(out or place.parent, {}).setdefault(name, place) != place:
            raise UsageError(f"two shards are both called {name!r}", "Give each source an index of its own.")
    return homes


def _manifest_to_extend(home: Address, force: bool) -> Manifest:
    try:
        return Manifest.find(home) or Manifest([], {})
    except ShardError as error:
        if force and error.remedy == manifest.REINDEX:
            return Manifest([], {})
        raise


def _index_one(
    home: Address, name: str, place: Address, stat: Stat, old: Entry | None, force: bool, threads: int
) -> Entry:
    index, annex = manifest.index_of(home, name), manifest.annex_of(home, name)
    sound = old is not None and fits(index.find() or b"", old)
    with contextlib.suppress(MissingError, NoRangesError):
        whole = (
            old and sound and not force and stat.size == old.bytes and (not old.annex or annex.stat().size == old.annex)
        )
        if old and whole and manifest.edges_of(place, stat) == old.edges:
            return old
    with seek_pool(threads) as pool:
        new = scan(place, stat, name, pool)
    if new.annex:
        annex.write(new.annex)
    same = old and (old.checksum, old.edges, old.bytes) == (new.entry.checksum, new.entry.edges, new.entry.bytes)
    if old and sound and same:
        new = new.with_columns_of(index.read(), old)
    index.write(new.table)
    return new.entry
