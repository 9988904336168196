"""A few samples of a sheet, and the reading of their members."""

import itertools

import numpy as np

from shardline.errors import ShardError
from shardline.shards import index
from shardline.shards.catalog import Wanted
from shardline.shards.gather import (
    FILE,
    FLAG,
    IN_MEMORY,
    OFFSET,
    RUN,
    SCRATCH,
    SIZE,
    SMALL,
    gather,
    place_of,
)
from shardline.shards.homes import NO_HOMES
from shardline.shards.lookups import all_checked, join_keys, whole_reads
from shardline.shards.manifest import REINDEX
from shardline.shards.mapping import SCRATCHES, take_scratch
from shardline.shards.native import Array, Bytes, Ints
from shardline.shards.sheet import Member, Sheet

Origin = tuple[str, str, str | None]
"""A shard, a key and a member, in the order that errors take them."""

NOTHING = np.empty(0, np.uint8)
_NO_PATHS, _NO_MAPS = np.empty((0, 0), np.uint8), np.empty((0, 2), np.int64)


class Rows:
    """The rows `at` of a sheet. Methods count them from 0."""

    __slots__ = ("at", "memory", "sheet")
    memory: object
    """Keeps alive what a hauler fetched for them."""

    def __init__(self, sheet: Sheet, at: Ints) -> None:
        self.sheet, self.at = sheet, at

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, part: slice) -> "Rows":
        return Rows(self.sheet, self.at[part])

    def keys(self) -> list[str]:
        return str(join_keys(self.sheet.key_text, self.sheet.key_cuts, self.at).data, "utf-8").split("\0")

    def url(self, row: int) -> str:
        return self.sheet.catalog.shards[self._shard(row)].url

    def origin(self, row: int, member: str | None = None) -> Origin:
        return self.url(row), self[row : row + 1].keys()[0], member

    def members_of(self, row: int) -> list[str]:
        """Return all members of one sample, in the sheet or not."""
        catalog, number = self.sheet.catalog, self._shard(row)
        table = catalog.table(number, Wanted(members=None))
        ordinal = int(self.sheet.flags[self.at[row]] - catalog.starts[number])
        return [name for name in index.members_of(table.column_names) if table[f"{name}.offset"][ordinal].is_valid]

    def reads(self, member: Member) -> Ints:
        """Return, in the form that `gather` takes, a read of the whole member for each sample."""
        places = self.sheet.slots, member.offsets, member.sizes, member.checksums, self.sheet.flags
        # A system call is nothing beside the image that a seek table is read for.
        homes = NO_HOMES if member.in_annex else self.sheet.homes.of(member.names, member.sizes)
        reads = whole_reads(self.at, *places, homes)
        if self.sheet.addresses.size:
            reads[:, OFFSET] = self.sheet.addresses[member.planes(self.at), self.at]
        elif member.in_annex:
            reads[:, FILE] += len(self.sheet.shards)
        return reads

    def read(
        self,
        member: Member,
        reads: Ints,
        runs: int,
        room: Ints,
        outs: list[Array],
        fill: Bytes = NOTHING,
        again: bool = True,
    ) -> None:
        """Carry out reads as `gather` does, into arrays in C order. A shard that has changed is read again."""
        sheet, catalog = self.sheet, self.sheet.catalog
        places = np.array([place_of(out.ravel().view(np.uint8)) for out in outs])
        job = reads, runs, room, fill, places, again
        if not catalog.in_place:
            failed, _ = gather(IN_MEMORY, _NO_PATHS, _NO_MAPS, NOTHING, *job, np.empty(SCRATCH, np.uint8))
            if failed >= 0:
                raise ShardError("the index does not fit the member", REINDEX, *self._origin_of(reads[failed], member))
            return
        for _ in range(2):
            held, descriptors, paths, maps, checked, _mapped, _ = sheet.files
            scratch = take_scratch() if len(maps) else np.empty(SCRATCH, np.uint8)
            failed, unchecked = gather(descriptors, paths, maps, checked[member.names], *job, scratch)
            if len(maps):
                SCRATCHES.append(scratch)
            if failed < 0:
                trusted = reads[reads[:, SIZE] > again * SMALL] if unchecked and not member.in_annex else None
                slots = () if trusted is None else set(trusted[:, FILE].tolist())
                if all(catalog.file(sheet.shards[slot]).signature == held[slot].signature for slot in slots):
                    return
            origin = self._origin_of(reads[failed], member)
            try:
                sheet.open()
            except ShardError as error:
                raise ShardError(
                    error.cause, error.remedy, *origin if error.shard == origin[0] else [error.shard]
                ) from None
        cause = "the shard keeps changing" if failed < 0 else "the bytes cannot be read or fail their checksum"
        raise ShardError(f"{cause}, so it is corrupt or was replaced", REINDEX, *origin)

    def check(self, member: Member) -> None:
        """Check a member of these samples, unless this process has done so before."""
        sheet = self.sheet
        if not sheet.catalog.in_place or member.names in sheet.files.passed:
            return
        if not all_checked(sheet.files.checked[member.names], sheet.flags[self.at]):
            reads = self.reads(member)
            reads[:, RUN] = 0
            self.read(member, reads, 0, np.zeros(len(reads), np.int64), [NOTHING])

    def contents(self, member: Member) -> list[memoryview | None]:
        """Read a member of these samples into one new buffer. None stands for a sample that lacks it."""
        present = member.present[self.at]
        reads = self.reads(member) if member.complete else self.reads(member)[present]
        sizes = reads[:, SIZE].copy()
        cuts = [0, *itertools.accumulate(sizes.tolist())]
        out = np.empty(cuts[-1], np.uint8)
        self.read(member, reads, 1, sizes, [out])
        view = out.data
        views = (view[a:b] for a, b in itertools.pairwise(cuts))
        return [next(views) if has else None for has in present.tolist()]

    def _origin_of(self, read: Ints, member: Member) -> Origin:
        row = int(np.flatnonzero(self.sheet.flags[self.at] == read[FLAG])[0])
        return self.origin(row, member.name(self.at[row]))

    def _shard(self, row: int) -> int:
        return self.sheet.shards[self.sheet.slots[self.at[row]]]
