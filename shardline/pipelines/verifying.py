"""Check every byte of a dataset, and list all that is wrong with it."""

import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.codecs.extensions import INTEGER, NPY, codec_for
from shardline.errors import (
    DecodeError,
    Report,
    ShardError,
    ShardlineError,
    UsageError,
    explain,
    reporting,
    whole_number,
)
from shardline.pipelines.opening import listed_shards
from shardline.shards import index, sidecars, xxh64
from shardline.shards.copies import Copy
from shardline.shards.manifest import REINDEX, Entry
from shardline.shards.shard import Shard
from shardline.storage import network
from shardline.storage.address import Address, MissingError
from shardline.storage.cache import Cache
from shardline.storage.cores import usable_cores
from shardline.storage.sources import Location, Source, StorageOptions
from shardline.writers import salvaging
from shardline.writers.pools import Progress
from shardline.writers.salvaging import RESCUE, Found, PlainTar
from shardline.writers.scanning import scan

# Threads wait for the disk or the network, so a machine with few cores still needs several.
_FEWEST_WORKERS = 4
_MOST_WORKERS = 32
_NUMBERED = re.compile(r"[\d_-]+\.")


@dataclass(slots=True)
class Verified:
    """`samples` counts those with no fault. `notes` are doubts, which may have a harmless reason."""

    shards: int = 0
    samples: int = 0
    bytes: int = 0
    faults: list[ShardlineError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok


def verify(
    source: Source,
    *,
    decode: bool = False,
    index: Location | None = None,
    workers: int | None = None,
    storage_options: StorageOptions = None,
    progress: Progress | None = None,
) -> Verified:
    """Read all shards, indexes and seek tables of `source` afresh, past any cache, and compare them with each other.

    With `decode`, also decode every member by its extension. Faults are returned, not raised.
    """
    workers = min(max(usable_cores(), _FEWEST_WORKERS), _MOST_WORKERS) if workers is None else workers
    whole = Verified()
    found, _ = listed_shards(source, Cache.at(False), index, storage_options, noting(whole.faults))
    shards = list({place_of(shard): shard for shard in found}.values())
    bare = [shard for shard in shards if isinstance(shard, Address)]
    counts, advance = _sidecar_counts(bare, noting(whole.faults)), _meter(shards, progress)
    gone = {fault.shard for fault in whole.faults if isinstance(fault, MissingError)}
    for own in network.in_order(
        lambda shard: _Check(shard, counts.get(shard), decode, advance).run(), shards, whole_number("workers", workers)
    ):
        whole.shards, whole.samples, whole.bytes = (
            whole.shards + 1,
            whole.samples + own.samples,
            whole.bytes + own.bytes,
        )
        whole.faults += (
            fault for fault in own.faults if not isinstance(fault, MissingError) or fault.shard not in gone
        )
        whole.notes += own.notes
    if bare:
        whole.notes.append(
            f"Shards with no index: {len(bare):,}, such as {bare[0]!r}. A plain tar has no checksums of its members, "
            "so a changed byte in one cannot be noticed. `shardline index` records them."
        )
    return whole


def noting(faults: list[ShardlineError]) -> Report:
    """Return what adds errors to a list, without the tracebacks that would keep their buffers alive."""
    return lambda error: faults.append(type(error)(error.cause, error.remedy, error.shard, error.key, error.member))


def stored_index(shard: Shard | Address, report: Report) -> pa.Table | None:
    if isinstance(shard, Shard):
        with reporting(report, ShardError):
            return index.load(shard.index_file(None), shard.entry, shard.url, list)
    return None


def place_of(shard: Shard | Address) -> Address:
    return shard.address if isinstance(shard, Shard) else shard


def _sidecar_counts(places: list[Address], report: Report) -> dict[Shard | Address, int]:
    folders: dict[str, list[Address]] = {}
    for place in places:
        folders.setdefault(str(place.parent), []).append(place)
    counts: dict[Shard | Address, int] = {}
    for group in folders.values():
        with reporting(report):
            found = sidecars.counts(group[0].parent, [place.name for place in group])
            counts.update((place, found[place.name]) for place in group if place.name in found)
    return counts


def _meter(shards: list[Shard | Address], progress: Progress | None) -> Callable[[int], None]:
    indexed = [shard.entry.bytes for shard in shards if isinstance(shard, Shard)]
    total, done, lock = sum(indexed) if len(indexed) == len(shards) else None, 0, threading.Lock()

    def advance(size: int) -> None:
        nonlocal done
        with lock:
            done += size
            if progress:
                progress(done, total)

    return advance


class _Check:
    """One pass shows that a sound shard is sound. Only a damaged one is read again, to tell which samples are hit."""

    def __init__(self, shard: Shard | Address, count: int | None, decode: bool, advance: Callable[[int], None]) -> None:
        self._shard, self._count, self._decode, self._advance = shard, count, decode, advance
        self._place = place_of(shard)
        self._url, self._result = str(self._place), Verified()
        self._report = noting(self._result.faults)

    def run(self) -> Verified:
        with reporting(self._report):
            stored = stored_index(self._shard, self._report)
            if isinstance(self._shard, Shard) and stored is not None:
                with reporting(self._report):
                    self._check_annex(self._shard, stored)
            self._check_tar(stored)
        return self._result

    def _read(self, size: int) -> None:
        if network.stop_signal().is_set():
            raise ShardlineError("checking was stopped", "Run it again.", self._url)
        self._result.bytes += size
        self._advance(size)

    def _check_tar(self, stored: pa.Table | None) -> None:
        shard, stat = self._shard, self._place.stat()
        expected = shard.entry if isinstance(shard, Shard) else None
        copy = Copy() if self._decode and not self._place.store.local else None
        failures: list[ShardlineError] = []
        with reporting(failures.append, ShardError):
            entry, data, _ = scan(self._place, stat, self._url, copy=copy, progress=self._read)
            table = index.load(data, entry, self._url, list)
        if expected and (failures or _marks(entry) != _marks(expected)):
            sizes = f"it has {stat.size} bytes, and its manifest says {expected.bytes}"
            cause = "it is not as its manifest says" if stat.size in (None, expected.bytes) else sizes
            failures = failures or [ShardError(f"the shard is corrupt or was replaced: {cause}", RESCUE, self._url)]
        if failures:
            return self._survey(stored, failures[0])
        if self._count not in (None, entry.samples):
            cause = f"it has {entry.samples} samples, and the sidecar file beside it says {self._count}"
            self._report(ShardError(cause, "Mend or remove that file, or run `shardline index`.", self._url))
        for column in () if stored is None else _differing(stored, table):
            self._report(ShardError(f"its index does not agree with it in the column {column!r}", REINDEX, self._url))
        self._note_dotted_keys(table)
        if not self._decode:
            self._result.samples = entry.samples
            return None
        with PlainTar(self._place, self._report, copy) as tar:
            return self._count_sound(tar, salvaging.samples_of(table, []))

    def _survey(self, stored: pa.Table | None, failure: ShardlineError) -> None:
        # A cut is worded with the member before or around it, which is named below if it is at fault.
        cause = re.sub(", (after|inside) this member", "", failure.cause)
        faults, before = self._result.faults, len(self._result.faults)
        try:
            with PlainTar(self._place, self._report) as tar:
                if stored is None:
                    self._count_sound(tar, salvaging.by_headers(tar, self._report))
                else:
                    self._count_sound(tar, salvaging.by_index(tar, stored, [], self._report))
        finally:
            if not any(fault.cause.startswith(cause) for fault in faults[before:]):
                faults.insert(before, ShardError(cause, failure.remedy, self._url))

    def _count_sound(self, tar: PlainTar, samples: Iterable[Found]) -> None:
        for sample in samples:
            self._read(0)
            before = len(self._result.faults)
            for name, place in sample.members.items() if self._decode else ():
                if (decode := codec_for(name).decode) is bytes:
                    continue
                data = tar.read(place)
                try:
                    decode(data)
                except UsageError:
                    # A library is missing, which is no fault of this sample.
                    raise
                except Exception as cause:
                    remedy = "Repack the sample, or read it with another decoder or with on_error='skip'."
                    self._report(
                        DecodeError(f"cannot be decoded ({explain(cause)})", remedy, tar.url, sample.key, name)
                    )
            self._result.samples += len(self._result.faults) == before

    def _check_annex(self, shard: Shard, stored: pa.Table) -> None:
        if not shard.entry.annex:
            return
        remedy = "Copy the hidden folder .shardline again, or run `shardline index --force`."
        if (stat := shard.annex.stat()).size not in (None, shard.entry.annex):
            cause = f"its seek tables {shard.annex!r} have {stat.size} bytes, and its manifest says {shard.entry.annex}"
            raise ShardError(cause, remedy, self._url)
        data = np.frombuffer(network.read(shard.annex, shard.entry.annex, network.RANGE), np.uint8)
        if len(data) != shard.entry.annex:
            raise network.replaced(str(shard.annex))
        for name in index.members_of(stored.column_names, annexes=True):
            if name.endswith(index.ANNEX):
                own = stored.filter(stored[f"{name}.offset"].is_valid())
                offsets, sizes, checksums = (own[name + part].to_numpy() for part in (".offset", ".bytes", ".checksum"))
                for key in own[index.KEY].filter(xxh64.of_each(data, offsets, sizes) != checksums).to_pylist():
                    member = name.removesuffix(index.ANNEX)
                    self._report(ShardError("its seek table fails its checksum", remedy, self._url, key, member))

    def _note_dotted_keys(self, table: pa.Table) -> None:
        """A key ends at the first dot, so the files `img.1.jpg` and `img.2.jpg` are one sample."""
        for name in index.members_of(table.column_names):
            present = table[f"{name}.offset"].is_valid()
            if "." in name.removesuffix(".gz") and (_NUMBERED.match(name) or pc.sum(present).as_py() == 1 < len(table)):
                key = table[index.KEY][pc.index(present, True).as_py()].as_py()
                self._result.notes.append(
                    f"In {self._url!r}, the file {f'{key}.{name}'!r} is the member {name!r} of the sample {key!r}, "
                    "since a key ends at the first dot. If it is a sample of its own, use `shardline pack folder`."
                )
                return


def _marks(entry: Entry) -> tuple[object, ...]:
    return entry.bytes, entry.unpacked, entry.checksum, entry.edges


def _differing(stored: pa.Table, scanned: pa.Table) -> list[str]:
    """Return the columns in which an index is not true to its shard."""
    if len(stored) != len(scanned):
        return [index.KEY]
    differing, blank = [], pa.chunked_array([pa.nulls(len(stored))])
    members = dict.fromkeys(index.members_of(stored.column_names) + index.members_of(scanned.column_names))
    # Other codecs may say more or less where other libraries are installed.
    exact = {index.KEY: True, **{name + part: True for name in members for part in (".offset", ".bytes", ".checksum")}}
    for name in members:
        exact.update((name + suffix, codec_for(name) in (NPY, INTEGER)) for suffix in codec_for(name).columns)
    for name, everywhere in exact.items():
        ours, theirs = (table[name] if name in table.column_names else blank for table in (stored, scanned))
        if not everywhere:
            both = pc.and_(ours.is_valid(), theirs.is_valid())
            ours, theirs = ours.filter(both), theirs.filter(both)
        if not ours.equals(theirs) and min(ours.null_count, theirs.null_count) < len(ours):
            differing.append(name)
    return differing
