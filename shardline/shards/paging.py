"""How local shards of small samples come from the disk into the page cache, and from there to the gather kernel.

A shuffled small sample costs a system call and, from a cold disk, a request of its own: far more than its bytes do.
"""

import resource

import numpy as np

from shardline.shards.catalog import Catalog, groups
from shardline.shards.gather import SMALL
from shardline.shards.mapping import Mappings
from shardline.shards.native import LINUX, Array, Ints, kernel, will_need
from shardline.shards.sheet import Sheet
from shardline.storage.cores import usable_memory

# Linux cuts longer advice down to the device's largest request, which may be as small as this.
_CELL = 128 << 10
# Linux allows a process 65,530 mappings by default.
_MOST_MAPPED = 4096


class Paging:
    """For a loader that reads `counts` samples of each shard. It does nothing unless those lie close together.

    Shards that fit in half of the memory stay mapped, and the system reads around each page that it lacks. Of larger
    ones it would read much that it cannot keep, so it is told instead which stretches a shuffle window needs.
    """

    def __init__(self, catalog: Catalog, counts: Ints) -> None:
        self._dense = self._fits = False
        if LINUX and catalog.in_place and catalog.counted:
            sizes = [catalog.shards[number].found.bytes for number in np.flatnonzero(counts).tolist()]
            self._dense = sum(sizes) <= 2 * SMALL * int(counts.sum())
            # Under a limit on addresses, a mapping would take room that the program may need.
            free = resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY
            self._fits = free and len(sizes) <= _MOST_MAPPED and sum(sizes) <= usable_memory() // 2
        self._mappings = Mappings()
        self._advised: dict[int, Array] = {}

    def begin(self) -> None:
        """Begin a run, by when the system may have dropped what it was told to read."""
        self._advised = {}

    def prepare(self, sheet: Sheet, whole: bool) -> None:
        """Get ready to read the rows of a sheet, which has the `whole` dataset or else the next batches."""
        if self._dense and self._fits:
            sheet.open(self._mappings)
        elif self._dense and not whole:
            shards, before = sheet.catalog.shards, self._advised
            self._advised = advised = {
                n: before[n] if n in before else np.zeros(shards[n].found.bytes // _CELL + 1, bool)
                for n in sheet.shards
            }
            for slot, at in groups(sheet.slots):
                for member in map(sheet.member, sheet.members):
                    offsets = member.offsets[at[member.present[at]]]
                    _advise(sheet.files.descriptors[slot], offsets, advised[sheet.shards[slot]])


@kernel
def _advise(descriptor: int, offsets: Ints, advised: Array) -> None:
    """Ask for each cell in which a member begins, unless it is marked as `advised`."""
    for offset in offsets:
        cell = offset // _CELL
        if 0 <= cell < len(advised) and not advised[cell]:
            advised[cell] = True
            will_need(descriptor, cell * _CELL, _CELL)
