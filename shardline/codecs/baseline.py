"""Decode only the part of a usual JPEG that a view reads, to the very pixels of libjpeg-turbo's full decode.

One call takes many files from their bytes into the batch, so no Python runs for each. Whatever is doubtful is left
undrawn, for the library to decode or to refuse.
"""

import numpy as np
from numpy import uint64

from shardline.codecs import huffman, jpeg, seek
from shardline.codecs.blocks import LANES, convert, transform, widen
from shardline.codecs.huffman import PAIR
from shardline.codecs.jpeg import COMPONENTS, DATA, HEIGHT, TABLES, TALL, WIDE, WIDTH
from shardline.codecs.resample import WINDOW, resample
from shardline.codecs.vectors import move, word
from shardline.shards.native import Array, Bytes, Ints, inner, int64, kernel

# Each component has a plane of samples: a ring of its latest rows, and then one row at the image's full resolution.
# Rows have a margin on both sides, which vectors may run into.
_RING, _MARGIN = 64, 2 * LANES
_PLANE = _RING + 1
# What `widen` adds to even and to odd samples: the first two rows if only columns double, the others if rows do too.
_ROUNDING = np.repeat(np.array([4, 8, 8, 7], np.int16), LANES)


def room(cuts: Ints, headers: Ints, views: Ints) -> int:
    """Return the bytes of scratch memory that `draw` needs."""
    top, left, bottom, right = views[:, WINDOW:].T
    sizes = (bottom - top) * 3 * (right - left + LANES) + cuts[1:] - cuts[:-1] + huffman.SLACK
    return int((sizes * headers[:, jpeg.USUAL]).max(initial=0))


@kernel
def draw(
    files: Bytes,
    cuts: Ints,
    headers: Ints,
    tables: Bytes,
    table_cuts: Ints,
    views: Ints,
    scratch: Bytes,
    order: int,
    planar: bool,
    levels: Array,
    out: Array,
) -> Array:
    """Write each file's view to its row of `out`, as `resample` does. Return which files were drawn."""
    drawn, widest = np.zeros(len(headers), np.bool_), 0
    for i in range(len(headers)):
        widest = max(widest, headers[i, jpeg.USUAL] * (views[i, WINDOW + 3] - views[i, WINDOW + 1]))
    # The MCUs around a window add less than two of the widest kind to it, and a pair of blocks one more block.
    width = (widest + 72) // LANES * LANES + LANES
    strips = np.zeros((jpeg.MOST_BLOCKS, width * 8), np.int16)
    planes = np.empty((3 * _PLANE, width + 2 * _MARGIN), np.uint8)
    books, blocks = np.empty(huffman.BOOKS, np.int32), np.empty(huffman.BLOCKS, np.int64)
    steps, state = np.empty(3 * PAIR, np.int32), np.empty(huffman.STATE, np.int64)
    prepared, count = files[:0], 0
    for i in range(len(headers)):
        data, header, window = files[cuts[i] : cuts[i + 1]], headers[i], views[i, WINDOW:]
        if not header[jpeg.USUAL]:
            continue
        # Small images mostly share their tables, which take longer to prepare than one image takes to decode.
        if not _same(data[header[TABLES] : header[DATA]], prepared):
            prepared, count = data[header[TABLES] : header[DATA]], huffman.prepare(data, header, books, blocks)
            _read_steps(data, header, steps)
        table, apart = tables[table_cuts[i] : table_cuts[i + 1]], -(-(window[3] - window[1]) // LANES) * LANES
        size = 3 * apart * (window[2] - window[0])
        pixels, bits = scratch[:size], scratch[size:]
        work = books, blocks[:count], steps, state, bits, strips, planes
        if count and _decode(data, header, table, window, work, pixels, apart):
            resample(pixels, 3 * apart, int64(1), apart, views[i], order, planar, levels, out[i])
            drawn[i] = True
        else:
            strips.fill(0)
    return drawn


@inner
def _same(first: Bytes, second: Bytes) -> bool:
    if len(first) != len(second):
        return False
    for step in range(0, len(first), 8):
        at = min(step, len(first) - 8)
        if word(first, at) != word(second, at):
            return False
    return True


@inner
def _read_steps(data: Bytes, header: Ints, steps: Array) -> None:
    """Lay out each component's quantisation table as a pair of blocks."""
    for component in range(header[COMPONENTS]):
        at = header[jpeg.STEPS + data[header[jpeg.FRAME] + 12 + 3 * component]]
        for i in range(64):
            step = 256 * data[at + 1 + 2 * i] + data[at + 2 + 2 * i] if data[at] >> 4 else data[at + 1 + i]
            place = component * PAIR + huffman.ZIGZAG[i]
            steps[place] = steps[place + 8] = step


@inner
def _decode(
    data: Bytes, header: Ints, table: Bytes, window: Ints, work: tuple[Array, ...], pixels: Bytes, apart: int
) -> bool:
    """Write the `window` (top, left, bottom, right) of the stored pixels, each row as three channels `apart`."""
    books, blocks, steps, state, bits, strips, planes = work
    down, across = jpeg.grid(header)
    top, bottom = _cover(window[0], window[2], header[HEIGHT], header[TALL])
    left, right = _cover(window[1], window[3], header[WIDTH], header[WIDE])
    stride = seek.stride_of(table, len(data), down * across)
    # Only a table vouches for the markers in a scan, and for the part of it that is not read here.
    if header[jpeg.RESTART] and not stride:
        return False
    wanted = seek.reach(table, stride, (bottom - 1) * across + right) if stride else len(data)
    at, size = huffman.unstuff(data, header[DATA], bits, int64(0), wanted)
    while stride and size < wanted and at + 1 < len(data) and data[at + 1] & 0xF8 == jpeg.RST0:
        at, size = huffman.unstuff(data, at + 2, bits, size, wanted)
    for i in range(len(state)):
        state[i] = 0
    mcu, row = int64(0), window[0]
    for band in range(top, bottom):
        start, state[huffman.KEPT] = band * across + left, 0
        mcu = seek.leap(table, stride, mcu, start, state) if stride else mcu
        while mcu < start + right - left:
            end = min(huffman.restart(header, mcu, state), start if mcu < start else start + right - left)
            if not (
                huffman.walk(bits, size, books, blocks, end - mcu, state, None)
                if mcu < start
                else huffman.walk(bits, size, books, blocks, end - mcu, state, strips)
            ):
                return False
            mcu = end
        if not _transform(data, header, band, right - left, steps, strips, planes):
            return False
        # The band's last row of pixels draws on the chroma of the next band.
        end = window[2] if band == bottom - 1 else (band + 1) * header[TALL] - 1
        _colour(data, header, window, left, row, end, planes, pixels, apart)
        row = max(row, end)
    return bool(stride) or (
        huffman.walk(bits, size, books, blocks, down * across - mcu, state, None)
        and huffman.is_at_marker(data, at, size, state, int64(jpeg.EOI))
    )


@inner
def _cover(start: int, end: int, size: int, unit: int) -> tuple[int, int]:
    """Return the MCUs of `unit` pixels that pixels `start` to `end` draw on. Chroma may come from a neighbour."""
    margin = unit > 8
    return max(start - margin, 0) // unit, -(-min(end + margin, size) // unit)


@inner
def _transform(data: Bytes, header: Ints, band: int, mcus: int, steps: Array, strips: Array, planes: Bytes) -> bool:
    """Turn the strips of a row of MCUs into rows of the planes. Tell whether all values were within reason."""
    strip, absurd, pitch = 0, False, planes.shape[1]
    for component in range(header[COMPONENTS]):
        tall, wide = jpeg.sampling(data, header, component)
        for row in range(8 * band * tall, 8 * (band + 1) * tall, 8):
            to, at = (component * _PLANE + row % _RING) * pitch + _MARGIN, strip * strips.shape[1]
            for pair in range(mcus * wide + 1 >> 1):
                absurd |= transform(planes, to + pair * LANES, pitch, strips, at + pair * PAIR, steps, component * PAIR)
            strip += 1
    return not absurd


@inner
def _colour(
    data: Bytes, header: Ints, window: Ints, left: int, first: int, end: int, planes: Bytes, pixels: Bytes, apart: int
) -> None:
    """Write the window's rows `first` to `end`, from planes that begin at MCU `left`."""
    start, pitch = left * header[WIDE], planes.shape[1]
    skipped, width = window[1] - start, window[3] - start
    luma, last = _scale(data, header, start, int64(0)), header[COMPONENTS] - 1
    blue, red = _scale(data, header, start, last // 2), _scale(data, header, start, last)
    for row in range(first, end):
        y = _line(planes, int64(0), luma, row, width) * pitch + _MARGIN + skipped
        to = (row - window[0]) * 3 * apart
        if header[COMPONENTS] == 1:
            for channel in range(3):
                move(pixels, to + channel * apart, planes, y, apart)
            continue
        cb = _line(planes, int64(_PLANE), blue, row, width) * pitch + _MARGIN + skipped
        cr = _line(planes, 2 * _PLANE, red, row, width) * pitch + _MARGIN + skipped
        for x in range(0, apart, LANES):
            convert(pixels, to + x, apart, planes, y + x, planes, cb + x, planes, cr + x)


@inner
def _scale(data: Bytes, header: Ints, start: int, component: int) -> tuple[int, int, int, int]:
    """Return the pixels down and across that a component's sample covers, and its rows and columns from `start` on."""
    tall, wide = jpeg.sampling(data, header, component)
    down, across = header[TALL] // 8 // tall, header[WIDE] // 8 // wide
    return down, across, -(-header[HEIGHT] // down), -(-(header[WIDTH] - start) // across)


@inner
def _line(planes: Bytes, plane: int, scale: tuple[int, int, int, int], row: int, width: int) -> int:
    """Return the row of `planes` that holds `width` samples of a row of pixels at full resolution."""
    down, across, rows, columns = scale
    if down == across == 1:
        return plane + row % _RING
    smooth, pitch, line = down == 2 and across <= 2, planes.shape[1], plane + _RING
    near = row >> 1 if down == 2 else row // down
    far = min(max(near + 2 * (row & 1) - 1, 0), rows - 1) if smooth else near
    near, far = plane + near % _RING, plane + far % _RING
    if across == 2 and down <= 2:
        # The image's first and last samples are their own neighbours. At any other edge the result is not used.
        last = _MARGIN + min(columns, width // 2 + 1) - 1
        for edged in (near, far):
            planes[edged, _MARGIN - 1], planes[edged, last + 1] = planes[edged, _MARGIN], planes[edged, last]
        to, near, far = line * pitch + _MARGIN, near * pitch + _MARGIN, far * pitch + _MARGIN
        for x in range(0, width + 1 >> 1, LANES):
            widen(planes, to + 2 * x, planes, near + x, planes, far + x, _ROUNDING, smooth * 2 * LANES)
        return line
    for x in range(-(-width // across)):
        sample = 3 * planes[near, uint64(_MARGIN + x)] + planes[far, uint64(_MARGIN + x)] + 1 + (row & 1) >> 2
        for i in range(across):
            planes[line, uint64(_MARGIN + x * across + i)] = sample
    return line
