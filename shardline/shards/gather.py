"""The kernel that reads members from shards, checks them, and lays their bytes out in a batch.

It never touches a mapped file itself, since one that is cut would kill the process. Small members of a mapped shard
are copied out by the system, many in one call, and all else is read with `pread`.
"""

import os
from typing import Any

import numpy as np

from shardline.shards import xxh64
from shardline.shards.native import (
    LINE,
    Array,
    Bytes,
    Ints,
    address_of,
    brief_kernel,
    clear,
    close_file,
    copy,
    copy_pieces,
    fence,
    inner,
    is_set,
    kernel,
    open_file,
    pread,
    prefetch,
    set_flag,
    stream_line,
)
from shardline.shards.thinning import kept_of, thin

# The columns of `reads`. A read takes `runs` stretches of RUN bytes each, from SKIP bytes into the member.
# HOME is 0, or the address of room for a copy of the member and one more byte, which says that the copy is there.
FILE, OFFSET, SIZE, CHECKSUM, FLAG, SKIP, RUN, HOME = range(8)
# Two more columns, which `thinned` adds: of every PERIOD bytes of a run, only the first UNIT are kept.
UNIT, PERIOD = 8, 9

IN_MEMORY = np.empty(0, np.int32)
"""In place of descriptors: each OFFSET is the address of a member that has passed its checksum."""

SMALL = 16 * 1024
"""Up to this size, the system call costs more than the bytes."""

SCRATCH = 256 * 1024
"""The bytes of scratch that `gather` needs."""

# Small enough to stay in a core's own cache between the read, the hash and the copy.
_PIECE = SCRATCH // 2
_CHECKED_WHEN_READ_WHOLE = 1024 * 1024
# A batch this large leaves the cache before it is used, so it is better written straight to memory.
_STREAMED = 4 << 20
_PATTERN = 4096
_AHEAD, _LINES_AHEAD = 2, 8
_MOST_STAGED, _LINES_STAGED = 64, 4
# The type of a descriptor, so that `_transfer` is compiled once.
_NO_FILE: Any = np.int32(-2)
_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC


@kernel
def gather(
    descriptors: Array,
    paths: Bytes,
    maps: Ints,
    checked: Bytes,
    reads: Ints,
    runs: int,
    room: Ints,
    fill: Bytes,
    outs: Ints,
    again: bool,
    scratch: Bytes,
) -> tuple[int, bool]:
    """Carry out `reads` one after another, giving each run of read `i` `room[i]` bytes. `outs` has the addresses
    and sizes of the buffers, which are filled in turn.

    The room that a run leaves is filled with repeats of the element `fill`, or with zeros if that is empty. A file
    with a negative descriptor is opened from its row of `paths`. Its row of `maps` has the address and size of its
    mapping, or zeros. Bit FLAG of `checked` says that a member has passed its checksum before. Such a member is not
    read if nothing of it is wanted, and is checked once more only with `again`, and if it is neither large nor mostly
    unwanted. Its second reading fills any HOME, which then serves it.

    Return the first read that failed (or -1), and whether any bytes went unchecked.
    """
    thins = reads.shape[1] > PERIOD
    pattern = np.zeros(_PATTERN, np.uint8)
    pieces, mapped = np.empty((_MOST_STAGED + 1, 2), np.int64), len(maps) > 0
    spare, staged, count, source = address_of(scratch), 0, 0, 0
    for at in range(len(pattern) if len(fill) else 0):
        pattern[at] = fill[at % len(fill)]
    out, target, cleared, end, unchecked = -1, 0, 0, 0, False
    for i in range(len(reads)):
        read = reads[i]
        size, run, wanted = read[SIZE], read[RUN], read[RUN] * runs
        while target == end and out + 1 < len(outs) and room[i] * runs > 0:
            out += 1
            target, cleared, end = outs[out, 0], outs[out, 0], outs[out, 0] + outs[out, 1]
        fits = room[i] * runs <= end - target
        if thins and run >= 0:
            if not 0 < read[UNIT] <= read[PERIOD]:
                return i, unchecked
            run = kept_of(run, read[UNIT], read[PERIOD])
        if not (0 <= run <= room[i] and 0 <= read[SKIP] <= size - wanted and fits):
            return i, unchecked
        # One long clearing is several times quicker than many short ones, and leaves the lines in the cache.
        blank = room[i] * runs <= _PIECE and not len(fill)
        streaming = out >= 0 and outs[out, 1] >= _STREAMED and not blank
        if blank and target + room[i] * runs > cleared:
            begin, cleared = max(cleared, target), min(target + _PIECE, end)
            clear(begin, cleared - begin)
        descriptor, opened, check, whole = _NO_FILE, False, False, spare
        start = read[HOME] if len(descriptors) else read[OFFSET]
        stored = len(descriptors) > 0 and (staged < count or not _at_home(read, checked))
        if stored and mapped and staged == count:
            staged, source, count = 0, spare, _stage(reads[i:], maps, checked, runs, again, pieces, spare)
            # The file was cut, or the call is forbidden. `pread` will tell.
            mapped, count = count >= 0, max(count, 0)
        if staged < count:
            check, whole = pieces[staged, 1] == size, source
            start, staged, source = source if check else source - read[SKIP], staged + 1, source + pieces[staged, 1]
        elif stored:
            check, start, descriptor = _due(read, checked, wanted, again), read[OFFSET], descriptors[read[FILE]]
            if opened := descriptor < 0 and (check or wanted > 0):
                descriptor = open_file(address_of(paths[read[FILE]]), _OPEN_FLAGS)
        elif i + _AHEAD < len(reads):
            _approach(reads[i + _AHEAD], HOME if len(descriptors) else OFFSET)
        if not stored and runs == 1 and not thins:
            _put(target, start + read[SKIP], run, streaming)
        else:
            sound = _transfer(descriptor, start, read, wanted, room[i], check, spare, target, streaming)
            if opened and descriptor >= 0:
                close_file(descriptor)
            if not sound:
                return i, unchecked
        unchecked |= stored and wanted > 0 and not check
        if check:
            _record(read, checked, whole)
        for _ in range(runs):
            if streaming or len(fill):
                for at in range(run, room[i], _PATTERN):
                    _put(target + at, address_of(pattern), min(_PATTERN, room[i] - at), streaming)
            elif not blank:
                clear(target + run, room[i] - run)
            target += room[i]
    fence()
    # Numba frees an array after its last use, and an address is no use.
    scratch[0] = pattern[0]
    return -1, unchecked


@brief_kernel
def place_of(buffer: Bytes) -> tuple[int, int]:
    return address_of(buffer), buffer.size


@inner
def known(checked: Bytes, flag: int) -> bool:
    return bool(checked[flag >> 3] >> (flag & 7) & 1)


@inner
def _record(read: Ints, checked: Bytes, member: int) -> None:
    """Note that a member has passed its checksum. If it has a home, it lies whole at the address `member`."""
    home, flag = read[HOME], read[FLAG]
    if home and (known(checked, flag) or is_set(home + read[SIZE])):
        copy(home, member, read[SIZE])
        set_flag(home + read[SIZE])
    if not known(checked, flag):
        # Threads race on the byte. A lost bit only costs another check.
        checked[flag >> 3] |= 1 << (flag & 7)


@inner
def _due(read: Ints, checked: Bytes, wanted: int, again: bool) -> bool:
    """Tell whether a member is to be read whole and checked."""
    if wanted and (read[HOME] or (again and read[SIZE] <= max(SMALL, min(2 * wanted, _CHECKED_WHEN_READ_WHOLE)))):
        return True
    return not known(checked, read[FLAG])


@inner
def _at_home(read: Ints, checked: Bytes) -> bool:
    return read[HOME] != 0 and known(checked, read[FLAG]) and is_set(read[HOME] + read[SIZE])


@inner
def _approach(read: Ints, column: int) -> None:
    """Ask for the first lines of a member that is in memory, and for its last byte's."""
    if read[column]:
        for at in range(read[SKIP], min(read[SKIP] + _LINES_AHEAD * LINE, read[SIZE]), LINE):
            prefetch(read[column] + at)
        prefetch(read[column] + read[SIZE])


@inner
def _stage(reads: Ints, maps: Ints, checked: Bytes, runs: int, again: bool, pieces: Ints, target: int) -> int:
    """Copy what the next reads need from their mappings to `target`, as far as it fits in a piece, and list its
    addresses and sizes in `pieces`. Return how many reads that serves, or -1 if it failed."""
    count = total = 0
    while count < min(len(reads), _MOST_STAGED) and not _at_home(reads[count], checked):
        read = reads[count]
        start, size = read[SKIP], read[RUN] * runs
        if _due(read, checked, size, again):
            start, size = 0, read[SIZE]
        start += read[OFFSET]
        if not (0 <= size <= _PIECE - total and 0 <= start <= maps[read[FILE], 1] - size):
            break
        pieces[count, 0], pieces[count, 1] = maps[read[FILE], 0] + start, size
        for at in range(0, min(size, _LINES_STAGED * LINE), LINE):
            prefetch(pieces[count, 0] + at)
        count, total = count + 1, total + size
    pieces[-1, 0], pieces[-1, 1] = target, total
    return count if not total or copy_pieces(address_of(pieces), count, address_of(pieces[-1])) == total else -1


@inner
def _transfer(
    descriptor: int,
    start: int,
    read: Ints,
    wanted: int,
    room: int,
    check: bool,
    scratch: int,
    target: int,
    streaming: bool,
) -> bool:
    skip, run = read[SKIP], read[RUN]
    at, end = (0, read[SIZE]) if check else (skip, skip + wanted)
    lanes, size, piece = xxh64.begin(), 0, scratch
    row = column = 0
    while at < end:
        size = min(_PIECE, end - at)
        piece, got = (start + at, size) if descriptor == _NO_FILE else (scratch, 0)
        while got < size:
            count = pread(descriptor, scratch + got, size - got, start + at + got)
            if count <= 0:
                return False
            got += count
        if check:
            lanes = xxh64.absorb(lanes, piece, size)
        done, stop = max(at - skip, 0), min(at + size - skip, wanted)
        while done < stop:
            count = min(run - column, stop - done)
            source, place, length = piece + skip + done - at, column, count
            if len(read) > PERIOD:
                place = kept_of(column, read[UNIT], read[PERIOD])
                length = kept_of(column + count, read[UNIT], read[PERIOD]) - place
                thin(scratch + _PIECE, source, column % read[PERIOD], length, read[UNIT], read[PERIOD])
                source = scratch + _PIECE
            _put(target + row * room + place, source, length, streaming)
            done, column = done + count, column + count
            if column == run:
                row, column = row + 1, 0
        at += size
    return not check or bool(np.int64(xxh64.finish(lanes, piece + size, end)) == read[CHECKSUM])


@inner
def _put(target: int, source: int, size: int, streaming: bool) -> None:
    done = min(-target % LINE, size) if streaming else size
    copy(target, source, done)
    if done < size:
        while done + LINE <= size:
            stream_line(target + done, source + done)
            done += LINE
        copy(target + done, source + done, size - done)
