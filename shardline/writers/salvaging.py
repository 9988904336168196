"""Find the samples of a shard that are whole, going on past any damage."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shardline.errors import Report, ShardError
from shardline.shards import grouping, index, tar_headers
from shardline.shards.copies import Copy
from shardline.shards.tar_headers import BLOCK
from shardline.shards.tar_scan import STRETCH, TarScan
from shardline.storage import compression, files
from shardline.storage.address import Address

RESCUE = "Copy the shard again, or save its other samples with `shardline rescue`."

_ROWS_AT_ONCE = 4096
_PIECE = 1 << 16


class Place(NamedTuple):
    offset: int
    size: int
    checksum: int


class Found(NamedTuple):
    key: str
    members: dict[str, Place]
    columns: dict[str, Any]


class PlainTar(contextlib.ExitStack):
    """As much of a shard's tar as can be had, to be read at any place. `copy` may hold all of it already.

    It is `doubtful` if it was compressed and failed its check, so that any of its bytes may be wrong.
    """

    def __init__(self, place: Address, report: Report, copy: Copy | None = None) -> None:
        super().__init__()
        self.url, self.doubtful, self._copy = str(place), False, copy
        if copy is None and place.store.local:
            place.stat()
            with files.reading(place.path):
                self._descriptor = os.open(place.path, os.O_RDONLY)
                self.callback(os.close, self._descriptor)
                if not compression.opener_for(os.pread(self._descriptor, 10, 0)):
                    self.size = os.fstat(self._descriptor).st_size
                    return
        self._copy = copy or self._unpacked(place, report)
        self.size = self._copy.size

    def read_into(self, start: int, out: memoryview) -> int:
        out = out[: max(self.size - start, 0)]
        if self._copy:
            self._copy.read_into(start, out)
            return len(out)
        with files.reading(self.url):
            return files.read_into(self._descriptor, start, out)

    def holds(self, place: Place) -> bool:
        checksum, piece = xxhash.xxh64(), memoryview(bytearray(min(place.size, STRETCH)))
        for at in range(0, place.size if place.offset + place.size <= self.size else 0, STRETCH):
            checksum.update(piece[: self.read_into(place.offset + at, piece[: place.size - at])])
        return checksum.intdigest() == place.checksum

    def read(self, place: Place) -> memoryview:
        self.read_into(place.offset, data := memoryview(bytearray(place.size)))
        if xxhash.xxh64_intdigest(data) != place.checksum:
            raise ShardError("the shard changed while it was being read", "Wait until it is written.", self.url)
        return data

    def _unpacked(self, place: Address, report: Report) -> Copy:
        copy = Copy()
        with place.store.stream(place.path, place.stat()) as raw:
            try:
                with files.unpacked(raw, self.url) as (stream, _):
                    while piece := stream.read1(_PIECE):
                        copy.write(piece)
            except files.UnpackingError as error:
                self.doubtful = not isinstance(error.__cause__, EOFError)
                report(error)
        return copy


def samples_of(table: pa.Table, columns: list[str]) -> Iterator[Found]:
    """Yield the rows of an index, with the values that they have in some other `columns`."""
    members = index.members_of(table.column_names)
    for first in range(0, len(table), _ROWS_AT_ONCE):
        part = table.slice(first, _ROWS_AT_ONCE)
        places = {m: [part[f"{m}.{own}"].to_pylist() for own in ("offset", "bytes", "checksum")] for m in members}
        values = {name: part[name].to_pylist() for name in columns}
        for row, key in enumerate(part[index.KEY].to_pylist()):
            own = {name: Place(a[row], b[row], c[row]) for name, (a, b, c) in places.items() if a[row] is not None}
            yield Found(key, own, {name: listed[row] for name, listed in values.items() if listed[row] is not None})


def by_index(tar: PlainTar, table: pa.Table, columns: list[str], report: Report) -> Iterator[Found]:
    """Yield the samples whose members all pass their checksums, and report each of the others."""
    end = 0
    for sample in samples_of(table, columns):
        end = max([end, *(place.offset + place.size for place in sample.members.values())])
        name = next((name for name, place in sample.members.items() if not tar.holds(place)), None)
        if name is None:
            yield sample
        else:
            place = sample.members[name]
            cause = "it lies past the shard's end" if place.offset + place.size > tar.size else "it fails its checksum"
            report(ShardError(cause, RESCUE, tar.url, sample.key, name))
    # `tar -r` and `cat` add files behind those that the index knows.
    if (start := _next_header(tar, end + -end % BLOCK)) < tar.size:
        added, _, _, cut = _listing(tar, lambda _: None, start)
        keys = [key for key, member, _, link, _ in added if member and not link]
        remedy = "Run `shardline index --force` if the shard is as it should be, or rescue a copy that has no manifest."
        for key in dict.fromkeys([*keys, *filter(None, cut)]):
            report(ShardError("it was added after the shard was indexed", remedy, tar.url, key))


def by_headers(tar: PlainTar, report: Report) -> Iterator[Found]:
    """Yield the samples of a shard with no index. Those that may have lost a member or some bytes are reported."""
    if tar.doubtful:
        return report(ShardError("with no index, none of its samples can be trusted", "Copy it again.", tar.url))
    listed, bordering, near, spoilt = _listing(tar, report)
    if not listed:
        return
    keys, members, targets, types, places = map(list, zip(*listed, strict=True))

    def refuse(error: Any) -> None:
        spoilt.add(error.key)
        report(error)

    holders = grouping.follow_links(keys, members, targets, np.array(types), tar.url, refuse)
    kept, names = [at for at, member in enumerate(members) if member], dict[str, int]()
    numbers = np.array([names.setdefault(members[at][1:].lower(), len(names)) for at in kept], np.int64)
    own = pa.array([keys[at] for at in kept], pa.string())
    own, owners = grouping.group(own, numbers, list(names), tar.url, refuse)
    samples = [Found(key, {}, {}) for key in own.to_pylist()]
    for at, owner in zip(kept, owners.tolist(), strict=True):
        samples[owner].members[members[at][1:].lower()] = places[holders[at]]
    forms = {frozenset(sample.members) for sample in samples}
    apart = bool(near) and bool((np.diff(owners) < 0).any())
    for sample in samples:
        doubted = apart or sample.key in near
        short = doubted and (len(samples) == 1 or any(sample.members.keys() < form for form in forms))
        if sample.key in spoilt:
            continue
        if sample.key in bordering or short:
            report(ShardError("it borders on damage, so it may not be whole", RESCUE, tar.url, sample.key))
        else:
            yield sample


def _listing(
    tar: PlainTar, report: Report, start: int = 0
) -> tuple[list[tuple[Any, ...]], set[str], set[str], set[str]]:
    """Return all files that can be found, the keys right beside overwritten bytes, the keys near any damage, and the
    keys that were reported."""
    listed: list[tuple[Any, ...]] = []
    gaps, spoilt = [], set[str]()
    while True:
        scan = TarScan(_Rest(tar, start), tar.url, start)
        try:
            for part in scan:
                places = map(Place, (part.base + part.starts).tolist(), part.sizes.tolist(), part.checksums.tolist())
                names = (column.to_pylist() for column in (part.keys, part.members, part.targets))
                listed += zip(*names, part.types.tolist(), places, strict=True)
            break
        except ShardError as error:
            if scan.fault is None:
                if scan.unfinished:
                    spoilt.add(error.key or "")
                    report(ShardError(error.cause, RESCUE, tar.url, error.key, error.member))
                else:
                    # The member that a cut follows is not itself at fault.
                    report(ShardError(error.cause.partition(", after this")[0], RESCUE, tar.url))
                gaps.append((len(listed), False))
                break
            start = _next_header(tar, scan.fault + BLOCK)
            report(ShardError(f"{error.cause}, so bytes {scan.fault} to {start} are lost", RESCUE, tar.url))
            gaps.append((len(listed), True))
            if start == tar.size:
                break
    real = [at for at, file in enumerate(listed) if file[1]]
    bordering, near = set[str](), set[str]()
    for at, overwritten in gaps:
        at = int(np.searchsorted(real, at))
        # A file that has lost its long name has another key, so the one after it belongs to the same sample.
        near.update(listed[file][0] for file in real[max(at - 1, 0) : at + 2])
        bordering.update(listed[file][0] for file in real[max(at - 1, 0) : at + 1] if overwritten)
    return listed, bordering, near, spoilt


def _next_header(tar: PlainTar, start: int) -> int:
    data = np.empty(_PIECE, np.uint8)
    for at in range(start, tar.size, _PIECE):
        if (found := tar_headers.first_header(data[: tar.read_into(at, data.data)])) >= 0:
            return at + found
    return tar.size


class _Rest(io.BufferedIOBase):
    def __init__(self, tar: PlainTar, start: int) -> None:
        self._tar, self._at = tar, start

    def readinto(self, buffer: Any) -> int:
        self._at += (count := self._tar.read_into(self._at, buffer))
        return count
