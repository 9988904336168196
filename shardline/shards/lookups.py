"""Kernels that pick a batch's rows from the columns of a sheet. Each row costs a miss of the cache in each column."""

import numpy as np

from shardline.shards.gather import CHECKSUM, FILE, FLAG, HOME, OFFSET, RUN, SIZE, SKIP, known
from shardline.shards.native import Array, Bytes, Ints, address_of, brief_kernel, copy, resume, step_aside


@brief_kernel
def whole_reads(at: Ints, files: Array, offsets: Ints, sizes: Ints, checksums: Ints, flags: Ints, homes: Ints) -> Ints:
    reads, pause = np.empty((len(at), HOME + 1), np.int64), step_aside(len(at))
    for i, row in enumerate(at):
        reads[i, FILE], reads[i, OFFSET], reads[i, SIZE] = files[row], offsets[row], sizes[row]
        reads[i, CHECKSUM], reads[i, FLAG], reads[i, SKIP], reads[i, RUN] = checksums[row], flags[row], 0, sizes[row]
        reads[i, HOME] = homes[row] if len(homes) else 0
    resume(pause)
    return reads


@brief_kernel
def all_checked(checked: Bytes, flags: Ints) -> bool:
    found = True
    for flag in flags:
        found &= known(checked, flag)
    return found


@brief_kernel
def join_keys(text: Bytes, cuts: Array, at: Ints) -> Bytes:
    """Return some strings of an Arrow array with a NUL between them, for one quick `split`."""
    size = len(at) - 1
    for row in at:
        size += cuts[row + 1] - cuts[row]
    out, done = np.zeros(size, np.uint8), 0
    pause = step_aside(len(at))
    for row in at:
        copy(address_of(out) + done, address_of(text) + cuts[row], cuts[row + 1] - cuts[row])
        done += cuts[row + 1] - cuts[row] + 1
    resume(pause)
    return out
