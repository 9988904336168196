"""A small dataset that has to be fetched, kept in memory so that later epochs need no network and no cache."""

import contextlib
from collections.abc import Callable

import numpy as np

from shardline.errors import ShardlineError
from shardline.shards import homes
from shardline.shards.catalog import Catalog
from shardline.shards.gather import CHECKSUM, OFFSET, SIZE, SMALL
from shardline.shards.native import Ints, copy, kernel
from shardline.shards.rows import Rows
from shardline.shards.sheet import Sheet

_MOST_ROWS = 1_000_000


class Resident:
    """Watches what runs fetch of `count` samples. Once one has fetched nearly all, as no rank of several does, later
    ones copy them to lasting addresses, if they are small and fit, and the cache has not been turned off."""

    def __init__(self, catalog: Catalog, count: int) -> None:
        allowed = not catalog.in_place and count <= _MOST_ROWS and all(shard.cache.size for shard in catalog.shards)
        self._sheet: Sheet | None = None
        self._fetched = 0
        self._seen = np.zeros(count if allowed else 0, bool)
        """The samples that the last run fetched or, once there is a sheet, that it holds. Empty if it never will."""

    def complete(self, sheet_of_all: Callable[[], Sheet]) -> Sheet | None:
        """Begin a run. Return a sheet of all samples if they are all in memory."""
        if self._sheet:
            return self._sheet if self._seen.all() else None
        if self._fetched <= homes.MOST_BYTES and np.count_nonzero(self._seen) > 0.9 * len(self._seen):
            # A shard that no epoch draws on may be missing, or unlike the others.
            with contextlib.suppress(ShardlineError):
                self._allot(sheet_of_all())
            if not self._sheet:
                self._seen = self._seen[:0]
        self._seen[:], self._fetched = False, 0
        return None

    def note(self, rows: Rows, positions: Ints, size: int) -> None:
        """Take in fetched rows of `size` bytes. They are not kept if their index differs from the sheet's."""
        self._fetched += size
        if sheet := self._sheet:
            for name, addresses in zip(sheet.stored, sheet.addresses, strict=True):
                own = sheet.member(name)
                if not _copy(rows.reads(rows.sheet.member(name)), positions, addresses, own.sizes, own.checksums):
                    return
        if len(self._seen):
            self._seen[positions] = True

    def _allot(self, sheet: Sheet) -> None:
        sizes = np.array([sheet.member(name).sizes for name in sheet.stored], np.int64).reshape(sheet.addresses.shape)
        # In floats, which do not wrap around.
        if sizes.sum(dtype=float) > min(homes.MOST_BYTES, SMALL * len(sheet.flags)):
            return
        self._sheet, sheet.memory = sheet, np.empty(sizes.sum(), np.uint8)
        sheet.addresses[:] = sheet.memory.ctypes.data + sizes.cumsum().reshape(sizes.shape) - sizes


@kernel
def _copy(reads: Ints, at: Ints, addresses: Ints, sizes: Ints, checksums: Ints) -> bool:
    for i, row in enumerate(at):
        if reads[i, SIZE] != sizes[row] or reads[i, CHECKSUM] != checksums[row]:
            return False
        copy(addresses[row], reads[i, OFFSET], sizes[row])
    return True
