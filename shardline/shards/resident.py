"""A small dataset that has to be fetched, kept in memory so that later epochs need no network and no cache."""

import numpy as np

from shardline.shards.gather import CHECKSUM, OFFSET, SIZE
from shardline.shards.native import Ints, copy, kernel
from shardline.shards.rows import Rows
from shardline.shards.sheet import Sheet


class Resident:
    """Gives every member of a sheet a lasting address. The sheet can be read once nothing is `lacking`."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self.lacking = sheet, np.ones(len(sheet.flags), bool)
        sizes = np.array([sheet.member(name).sizes for name in sheet.stored], np.int64).reshape(sheet.addresses.shape)
        sheet.memory = np.empty(sizes.sum(), np.uint8)
        sheet.addresses[:] = sheet.memory.ctypes.data + sizes.cumsum().reshape(sizes.shape) - sizes

    def keep(self, rows: Rows, at: Ints) -> None:
        """Copy fetched rows, which are the rows `at` of the sheet, unless their index has changed since."""
        for name, addresses in zip(self.sheet.stored, self.sheet.addresses, strict=True):
            own = self.sheet.member(name)
            if not _copy(rows.reads(rows.sheet.member(name)), at, addresses, own.sizes, own.checksums):
                return
        self.lacking[at] = False


@kernel
def _copy(reads: Ints, at: Ints, addresses: Ints, sizes: Ints, checksums: Ints) -> bool:
    for i, row in enumerate(at):
        if reads[i, SIZE] != sizes[row] or reads[i, CHECKSUM] != checksums[row]:
            return False
        copy(addresses[row], reads[i, OFFSET], sizes[row])
    return True
