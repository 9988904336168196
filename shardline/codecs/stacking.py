"""Many small JPEGs as one tall one, so that one call decodes them all while other threads have the GIL.

Files with the same size and tables differ only in their scans, and each scan can serve as one restart interval.
"""

from typing import Any

import numpy as np
from numpy import float32, uint64

from shardline.codecs import jpeg, seek
from shardline.codecs.jpeg import COMPONENTS, DATA, FRAME, SCAN, TABLES, TALL, WIDE, WIDTH, put_pair
from shardline.codecs.vectors import move, next_ff, word
from shardline.shards.native import Array, Bytes, Ints, inner, kernel

# A stack's pixels stay in a core's own cache.
_MOST_PIXELS = 1 << 18
_MOST_ROWS = 65500
# Looking for files alike costs a comparison with each stack that is still open.
_OPEN = 16
# The factors of JFIF's equations, to 16 bits of fraction as in libjpeg. Their products are exact in float32.
_RED, _GREEN_BLUE, _GREEN_RED, _BLUE = (float32(round(k * 65536) / 65536) for k in (1.402, -0.34414, -0.71414, 1.772))
_AS_STORED = np.frombuffer(b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00", np.uint8)
"""The segment that tells a decoder to convert no colours."""


@kernel
def group(files: Bytes, cuts: Ints, headers: Ints) -> Ints:
    """Return for each file the first file of its stack, or -1 if no other joins it."""
    leaders, counts = np.empty(len(headers), np.int64), np.zeros(len(headers), np.int64)
    recent, opened = np.empty(_OPEN, np.int64), 0
    for i in range(len(headers)):
        leaders[i], data, header = i, files[cuts[i] : cuts[i + 1]], headers[i]
        if _fits(data, header):
            rows = jpeg.grid(header)[0] * header[TALL]
            most = min(_MOST_ROWS // rows, _MOST_PIXELS // (rows * header[WIDTH]))
            for other in recent[: min(opened, _OPEN)]:
                if counts[other] < most and _alike(data, header, files[cuts[other] : cuts[other + 1]], headers[other]):
                    leaders[i] = other
                    break
            else:
                recent[opened % _OPEN], opened = i, opened + 1
        counts[leaders[i]] += 1
    for i in range(len(headers)):
        if counts[leaders[i]] == 1:
            leaders[i] = -1
    return leaders


@inner
def _fits(data: Bytes, header: Ints) -> bool:
    if not (header[jpeg.PLAIN] and header[jpeg.UNTAGGED]) or header[jpeg.RESTART] or header[WIDTH] < 8:
        return False
    if not 2 <= len(data) - header[DATA] < seek.SMALLEST:
        return False
    if header[COMPONENTS] == 3:
        at = header[FRAME] + 10
        # Components 1, 2 and 3 are Y, Cb and Cr. The samplings are 4:4:4, 4:2:2 and 4:2:0.
        if not (data[at] == 1 and data[at + 3] == 2 and data[at + 6] == 3 and data[at + 4] == data[at + 7] == 0x11):
            return False
        if not header[TALL] <= header[WIDE] <= 16:
            return False
    at = next_ff(data, header[DATA], len(data))
    while at + 2 < len(data) and data[at + 1] == 0:
        at = next_ff(data, at + 2, len(data))
    return bool(at + 2 == len(data) and data[at + 1] == jpeg.EOI)


@inner
def _alike(data: Bytes, header: Ints, other: Bytes, others: Ints) -> bool:
    size = header[DATA] - header[TABLES]
    if size != others[DATA] - others[TABLES]:
        return False
    for step in range(0, size, 8):
        at = min(step, size - 8)
        if word(data, header[TABLES] + at) != word(other, others[TABLES] + at):
            return False
    return True


@kernel
def stack(files: Bytes, cuts: Ints, headers: Ints, chosen: Ints) -> Bytes:
    """Return the JPEG of a stack. Each image takes whole rows of MCUs. With 4:2:0, it is left for `colour`."""
    header, start, size = headers[chosen[0]], cuts[chosen[0]], 32
    for i in chosen:
        size += cuts[i + 1] - cuts[i]
    out, done = np.empty(size, np.uint8), 2
    put_pair(out, 0, 0xFF00 | jpeg.SOI)
    for byte in _AS_STORED[: len(_AS_STORED) * (header[TALL] > 8)]:
        out[done], done = byte, done + 1
    move(out, done, files, start + header[TABLES], header[SCAN] - header[TABLES])
    down, across = jpeg.grid(header)
    put_pair(out, done + header[FRAME] - header[TABLES] + 5, len(chosen) * down * header[TALL])
    done = jpeg.put_restart_interval(out, done + header[SCAN] - header[TABLES], down * across)
    for number, i in enumerate(chosen):
        start = cuts[i] + headers[i, DATA if number else SCAN]
        move(out, done, files, start, cuts[i + 1] - start)
        done += cuts[i + 1] - start
        out[done - 1] = jpeg.RST0 + number % 8
    out[done - 1] = jpeg.EOI
    return out[:done]


@kernel
def colour(stored: Bytes, height: int, out: Bytes) -> None:
    """Turn YCbCr images (N, rows, 3 * width) of 4:2:0, whose chroma is merely repeated, into RGB as libjpeg does.

    The library would smooth each image's chroma into that of the next. Its filter is 1-2-1 each way on these values.
    """
    span = stored.shape[2]
    summed, smooth, rounding = np.empty(span + 6, np.uint16), np.empty(span, np.uint8), np.empty(span, np.uint16)
    for i in range(span):
        rounding[i] = 8 - i // 3 % 2
    for image in range(len(stored)):
        for row in range(height):
            above, below = stored[image, max(row - 1, 0)], stored[image, min(row + 1, height - 1)]
            _smooth(above, stored[image, row], below, rounding, summed, smooth)
            _convert(stored[image, row], smooth, out[image, row])


@inner
def _smooth(above: Bytes, line: Bytes, below: Bytes, rounding: Array, summed: Array, out: Bytes) -> None:
    span = len(line)
    for i in range(span):
        summed[i + 3] = above[i] + 2 * line[i] + below[i]
    for i in range(3):
        summed[i], summed[span + 3 + i] = summed[3 + i], summed[span + i]
    for i in range(span):
        out[i] = np.uint16(summed[i] + 2 * summed[i + 3] + summed[i + 6] + rounding[i]) >> 4


@inner
def _convert(line: Bytes, smooth: Bytes, out: Bytes) -> None:
    for pixel in range(len(line) // 3):
        at = 3 * pixel
        luma = float32(line[uint64(at)])
        blue, red = float32(smooth[uint64(at + 1)]) - float32(128), float32(smooth[uint64(at + 2)]) - float32(128)
        out[uint64(at)] = _level(luma, _RED * red)
        out[uint64(at + 1)] = _level(luma, _GREEN_BLUE * blue + _GREEN_RED * red)
        out[uint64(at + 2)] = _level(luma, _BLUE * blue)


@inner
def _level(luma: Any, chroma: Any) -> Any:
    return np.uint8(min(max(luma + np.floor(chroma + float32(0.5)), float32(0)), float32(255)))
