"""What a JPEG's header says, read without decoding it."""

from typing import NamedTuple

import numpy as np

from shardline.codecs.arrays import Buffer
from shardline.codecs.vectors import next_ff
from shardline.shards.native import Bytes, Ints, inner, int64, kernel

# The columns of a header, which is all zeros unless the file begins as a well-formed JPEG.
# - HEIGHT and WIDTH are as stored, before any rotation.
# - A PLAIN file has one sequential, Huffman-coded scan of 8-bit grey or colour. Only then are TALL and WIDE, the size
#   of its MCUs, known. RESTART is the number of MCUs between restart markers.
# - A USUAL file is a plain one of grey or YCbCr, with whole ratios of sampling and nothing doubtful in its header.
# - The rest are positions: of the first segment that is no application's or comment, of the frame's and the scan's
#   markers, of the scan's coded DATA, of the counts of Huffman table `4 * class + number` from HUFFMAN on, and of each
#   quantisation table's first byte from STEPS on.
HEIGHT, WIDTH, ORIENTATION, COMPONENTS, PLAIN, TALL, WIDE, RESTART, USUAL = range(9)
TABLES, FRAME, SCAN, DATA, HUFFMAN = range(9, 14)
STEPS = HUFFMAN + 8
FIELDS = STEPS + 4

RST0, EOI = 0xD0, 0xD9
MOST_BLOCKS = 10

_DHT, _SOI, _SOS, _DQT, _DRI = 0xC4, 0xD8, 0xDA, 0xDB, 0xDD
_APP0, _APP1, _ADOBE, _APP15, _COMMENT = 0xE0, 0xE1, 0xEE, 0xEF, 0xFE
# libjpeg smooths the chroma of narrower images by another rule, and refuses longer ones.
_NARROWEST, _LONGEST = 5, 65500
_EXIF, _INTEL, _ORIENTATION_TAG, _SHORT = int.from_bytes(b"Exif\0\0", "big"), 0x49, 0x0112, 3


class Header(NamedTuple):
    height: int
    width: int
    orientation: int
    components: int


def as_array(data: Buffer | Bytes) -> Bytes:
    """Return bytes as a read-only array, since a writable one would have each kernel compiled again."""
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)  # type: ignore[arg-type]


def header_of(data: Buffer) -> Header | None:
    """Return the header of a well-formed JPEG, and None for anything else."""
    header = Header(*row_of(as_array(data))[:PLAIN].tolist())
    return header if header.height else None


def row_of(data: Bytes) -> Ints:
    return headers(data, np.array([0, len(data)]))[0][0]


@kernel
def headers(files: Bytes, cuts: Ints) -> tuple[Ints, Ints]:
    """Return the header of each file `files[cuts[i] : cuts[i + 1]]`, and its height and width once upright, or ones."""
    found, sizes = np.zeros((len(cuts) - 1, FIELDS), np.int64), np.zeros((len(cuts) - 1, 2), np.int64)
    for i in range(len(found)):
        if not _parse(files[cuts[i] : cuts[i + 1]], found[i]):
            for field in range(FIELDS):
                found[i, field] = 0
        for axis in range(2):
            sizes[i, axis] = max(found[i, axis ^ (found[i, ORIENTATION] > 4)], 1)
    return found, sizes


@kernel
def scans(data: Bytes) -> int:
    """Count what may be the start of a scan. Each one costs the decoder a pass over the whole image."""
    count, at = 0, next_ff(data, 0, len(data))
    while at + 3 < len(data):
        count += data[at + 1] == _SOS and data[at + 2] == 0 and 8 <= data[at + 3] <= 14
        at = next_ff(data, at + 1, len(data))
    return count


@inner
def grid(header: Ints) -> tuple[int, int]:
    """Return the number of MCUs down and across."""
    return -(-header[HEIGHT] // header[TALL]), -(-header[WIDTH] // header[WIDE])


@inner
def sampling(data: Bytes, header: Ints, component: int) -> tuple[int, int]:
    """Return a component's blocks down and across in an MCU. A lone one has one block, whatever the frame says."""
    both = int64(data[header[FRAME] + 11 + 3 * component]) if header[COMPONENTS] > 1 else 0x11
    return both & 15, both >> 4


@inner
def _pair(data: Bytes, at: int) -> int:
    return 256 * int64(data[at]) + data[at + 1]


@inner
def _number(data: Bytes, at: int, size: int, little: bool) -> int:
    """Read an unsigned number. Bytes past the end count as zeros."""
    value = 0
    for i in range(size):
        place = at + (size - 1 - i if little else i)
        value = value << 8 | (data[place] if place < len(data) else 0)
    return value


@inner
def _parse(data: Bytes, header: Ints) -> bool:
    if len(data) < 2 or data[0] != 0xFF or data[1] != _SOI:
        return False
    at, frames, rgb, header[USUAL] = 2, 0, False, 1
    while not header[SCAN]:
        if at + 4 > len(data):
            return False
        marker, end = data[at + 1], at + 2 + _pair(data, at + 2)
        if data[at] != 0xFF or marker == 0xFF or marker == 0:
            # As in libjpeg, a marker may follow stray bytes as well as its padding.
            header[USUAL] &= data[at] == 0xFF
            at += 1
            continue
        if not at + 4 <= end <= len(data) or marker < 0xC0 or RST0 <= marker <= EOI:
            return False
        if marker >= _APP0:
            header[USUAL] &= marker <= _APP15 or marker == _COMMENT
            # Adobe's transform 0 means RGB in a colour file.
            rgb |= marker == _ADOBE and end >= at + 16 and data[at + 15] != 1
            if marker == _APP1 and not header[ORIENTATION]:
                header[ORIENTATION] = _orientation(data[at + 4 : end])
        elif not header[TABLES]:
            header[TABLES] = at
        if marker == _SOS:
            header[SCAN], header[DATA] = at, end
        elif marker == _DRI and end == at + 6:
            header[RESTART] = _pair(data, at + 4)
        elif marker in (_DHT, _DQT):
            _find_tables(data, at + 4, end, header, marker == _DHT)
        elif marker < RST0 and marker != 0xC8 and marker != 0xCC:
            if end < at + 10 or end != at + 10 + 3 * data[at + 9]:
                return False
            header[FRAME], frames = at, frames + 1
        elif marker < _APP0:
            header[USUAL] = 0
        at = end
    if frames != 1:
        return False
    at = header[FRAME]
    header[HEIGHT], header[WIDTH] = _pair(data, at + 5), _pair(data, at + 7)
    header[COMPONENTS], header[ORIENTATION] = data[at + 9], max(header[ORIENTATION], 1)
    header[PLAIN] = data[at + 1] <= 0xC1 and data[at + 4] == 8 and _is_one_scan(data, header)
    header[USUAL] &= header[PLAIN] and not (rgb and header[COMPONENTS] > 1) and _is_usual(data, header)
    return bool(header[HEIGHT] * header[WIDTH])


@inner
def _find_tables(data: Bytes, at: int, end: int, header: Ints, huffman: bool) -> None:
    while at + 17 <= end:
        name, count = int64(data[at]), 0
        for length in range(1, 17 * huffman):
            count += data[at + length]
        size = 17 + count if huffman else 65 + 64 * (name >> 4)
        if name & 0xEC or count > 256 or at + size > end:
            break
        header[HUFFMAN + (name >> 2 | name & 3) if huffman else STEPS + (name & 3)] = at + huffman
        at += size
    header[USUAL] &= at == end


@inner
def _is_one_scan(data: Bytes, header: Ints) -> bool:
    count, frame, scan, end = header[COMPONENTS], header[FRAME] + 10, header[SCAN] + 5, header[DATA]
    if (count != 1 and count != 3) or end != scan + 2 * count + 3 or data[scan - 1] != count:
        return False
    blocks = 0
    for i in range(count):
        (wide, tall), tables = divmod(int64(data[frame + 3 * i + 1]), 16), int64(data[scan + 2 * i + 1])
        if data[frame + 3 * i] != data[scan + 2 * i] or tables & 0xCC or not (0 < wide <= 4 and 0 < tall <= 4):
            return False
        if not (header[HUFFMAN + (tables >> 4)] and header[HUFFMAN + 4 + (tables & 3)]):
            return False
        tall, wide = sampling(data, header, i)
        header[TALL], header[WIDE] = max(header[TALL], 8 * tall), max(header[WIDE], 8 * wide)
        blocks += wide * tall
    # A sequential scan has all coefficients, whatever range some cameras name.
    header[USUAL] &= _number(data, end - 3, 3, False) == 63 << 8
    return blocks <= MOST_BLOCKS


@inner
def _is_usual(data: Bytes, header: Ints) -> bool:
    for i in range(header[COMPONENTS]):
        at, (tall, wide) = header[FRAME] + 10 + 3 * i, sampling(data, header, i)
        if data[at + 2] > 3 or not header[STEPS + data[at + 2]] or header[TALL] // 8 % tall or header[WIDE] // 8 % wide:
            return False
        # Components that are named R, G and B, or alike, do not rise.
        if i and data[at] <= data[at - 3]:
            return False
    return bool(_NARROWEST <= header[WIDTH] <= _LONGEST and header[HEIGHT] <= _LONGEST)


@inner
def _orientation(segment: Bytes) -> int:
    """Return 0 if the segment is not EXIF. Broken EXIF data is common and leaves the picture sound, so that gives 1."""
    if len(segment) < 14 or _number(segment, 0, 6, False) != _EXIF:
        return 0
    little = segment[6] == _INTEL
    start = 6 + _number(segment, 10, 4, little)
    for at in range(start + 2, min(start + 2 + 12 * _number(segment, start, 2, little), len(segment)), 12):
        if _number(segment, at, 2, little) == _ORIENTATION_TAG:
            value = _number(segment, at + 8, 2 if _number(segment, at + 2, 2, little) == _SHORT else 4, little)
            return value if 1 <= value <= 8 else 1
    return 1
