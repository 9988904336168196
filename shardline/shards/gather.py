"""The kernel that reads members from shards, checks them, and lays their bytes out in a batch.

It uses `pread`, not a mapping: a mapped file that is cut kills the process, and mappings are slow on network mounts.
"""

import os

import numpy as np

from shardline.shards import xxh64
from shardline.shards.native import Array, Bytes, Ints, clear, close_file, copy, kernel, open_file, pread

# The columns of `reads`. A read takes `runs` stretches of RUN bytes each, from SKIP bytes into the member.
FILE, OFFSET, SIZE, CHECKSUM, FLAG, SKIP, RUN = range(7)

# Small enough to stay in a core's own cache between the read, the hash and the copy.
_PIECE = 128 * 1024
_ALWAYS_CHECKED = 16 * 1024
_CHECKED_WHEN_READ_WHOLE = 1024 * 1024
_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC


@kernel
def gather(
    descriptors: Array, paths: Bytes, checked: Bytes, reads: Ints, runs: int, room: Ints, fill: Bytes, out: Bytes
) -> tuple[int, bool]:
    """Carry out `reads` one after another into `out`, giving each run of read `i` `room[i]` bytes.

    The room that a run leaves is filled with repeats of `fill`. A file with a negative descriptor is opened from
    its row of `paths`. Bit FLAG of `checked` says that a member has passed its checksum before. Such a member is
    not read if nothing of it is wanted, and not checked again if it is large or mostly unwanted.

    Return the first read that failed (or -1), and whether any bytes went unchecked.
    """
    scratch = np.empty(_PIECE, np.uint8)
    target = np.int64(out.ctypes.data)
    limit = target + out.size
    zeros = not fill.any()
    unchecked = False
    for i in range(len(reads)):
        read = reads[i]
        size, run, wanted = read[SIZE], read[RUN], read[RUN] * runs
        if not (0 <= run <= room[i] and 0 <= read[SKIP] <= size - wanted and room[i] * runs <= limit - target):
            return i, unchecked
        byte, bit = read[FLAG] >> 3, 1 << (read[FLAG] & 7)
        known = checked[byte] & bit != 0
        if wanted or not known:
            check = not known or size <= max(_ALWAYS_CHECKED, min(2 * wanted, _CHECKED_WHEN_READ_WHOLE))
            held = descriptors[read[FILE]]
            descriptor = held if held >= 0 else open_file(np.int64(paths[read[FILE]].ctypes.data), _OPEN_FLAGS)
            sound = _transfer(descriptor, read, wanted, room[i], check, np.int64(scratch.ctypes.data), target)
            if held < 0 and descriptor >= 0:
                close_file(descriptor)
            if not sound:
                return i, unchecked
            unchecked |= not check
            if not known:
                # Threads race on the byte. A lost bit only costs another check.
                checked[byte] |= bit
        for _ in range(runs):
            if zeros:
                clear(target + run, room[i] - run)
            elif room[i] > run:
                _repeat(fill, target + run, room[i] - run)
            target += room[i]
    return -1, unchecked


@kernel
def _transfer(descriptor: int, read: Ints, wanted: int, room: int, check: bool, scratch: int, target: int) -> bool:
    skip, run = read[SKIP], read[RUN]
    at, end = (0, read[SIZE]) if check else (skip, skip + wanted)
    lanes, size = xxh64.begin(), 0
    while at < end:
        size, got = min(_PIECE, end - at), 0
        while got < size:
            count = pread(descriptor, scratch + got, size - got, read[OFFSET] + at + got)
            if count <= 0:
                return False
            got += count
        if check:
            lanes = xxh64.absorb(lanes, scratch, size)
        done, stop = max(at - skip, 0), min(at + size - skip, wanted)
        while done < stop:
            count = min(run - done % run, stop - done)
            copy(target + done // run * room + done % run, scratch + skip + done - at, count)
            done += count
        at += size
    return not check or bool(np.int64(xxh64.finish(lanes, scratch + size, end)) == read[CHECKSUM])


@kernel
def _repeat(pattern: Bytes, target: int, size: int) -> None:
    done = min(len(pattern), size)
    copy(target, np.int64(pattern.ctypes.data), done)
    while done < size:
        copy(target + done, target, min(done, size - done))
        done *= 2


@kernel
def join_keys(text: Bytes, offsets: Array, start: int, stop: int) -> Bytes:
    """Return strings `start` to `stop` of an Arrow array with a NUL between them, for one quick `split`."""
    out = np.zeros(offsets[stop] - offsets[start] + stop - start - 1, np.uint8)
    for i in range(start, stop):
        target = np.int64(out.ctypes.data) + offsets[i] - offsets[start] + i - start
        copy(target, np.int64(text.ctypes.data) + offsets[i], offsets[i + 1] - offsets[i])
    return out
