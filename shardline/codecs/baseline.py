"""Decode only the part of a usual JPEG that a view reads, to the very pixels of libjpeg-turbo's full decode.

One call takes many files from their bytes into the batch, so no Python runs for each. Whatever is doubtful is left
undrawn, for the library to decode or to refuse.
"""

from collections.abc import Callable

import numpy as np
from numpy import uint64

from shardline.codecs import huffman, jpeg, pictures, seek
from shardline.codecs.blocks import convert, transform, widen
from shardline.codecs.huffman import PAIR
from shardline.codecs.jpeg import COMPONENTS, DATA, HEIGHT, TABLES, TALL, WIDE, WIDTH
from shardline.codecs.resample import WINDOW, Style, resample
from shardline.codecs.vectors import LANES, move, word
from shardline.shards.native import Array, Bytes, Ints, brief_kernel, inner, kernel

# Each component has a plane of samples: a ring of its latest rows, and then one row at the image's full resolution.
# Rows have a margin on both sides, which vectors may run into.
_RING, _MARGIN = 64, 2 * LANES
_PLANE = _RING + 1
# What `widen` adds to even and to odd samples: the first two rows if only columns double, the others if rows do too.
_ROUNDING = np.repeat(np.array([4, 8, 8, 7], np.int16), LANES)

_Shape = tuple[int, int, int, int, int, int]
"""A component's blocks down and across an MCU, the pixels down and across that a sample covers, its rows of samples,
and how many of a plane's columns count."""


def draw(
    files: Bytes,
    cuts: Ints,
    headers: Ints,
    tables: Bytes,
    table_cuts: Ints,
    views: Ints,
    room: Callable[[int], Bytes],
    style: Style,
    out: Array,
) -> list[int]:
    """Write each file's view to its row of `out`, as `resample` does. Return the files that were left undrawn."""
    undrawn = np.empty(len(headers), np.int64)
    size, width = _needs(cuts, headers, views, pictures.MOST_PIXELS)
    if not size:
        return list(range(len(headers)))
    work = (
        np.empty(huffman.BOOKS, np.int64),
        np.empty(huffman.BLOCKS, np.int64),
        np.empty(3 * PAIR, np.int32),
        np.empty(huffman.STATE, np.int64),
        room(size),
        np.empty((jpeg.MOST_BLOCKS, 8 * width), np.int16),
        np.empty((3 * _PLANE, width + 2 * _MARGIN), np.uint8),
    )
    rows: list[int] = undrawn[
        : _draw(files, cuts, headers, tables, table_cuts, views, work, style, out, undrawn)
    ].tolist()
    return rows


@brief_kernel
def _needs(cuts: Ints, headers: Ints, views: Ints, most_pixels: int) -> tuple[int, int]:
    """Return the bytes of scratch memory and the width of the planes. Mark files over the limit as unusual."""
    size = widest = 0
    for i in range(len(headers)):
        headers[i, jpeg.USUAL] &= headers[i, HEIGHT] * headers[i, WIDTH] <= most_pixels
        if headers[i, jpeg.USUAL]:
            rows, columns = views[i, WINDOW + 2] - views[i, WINDOW], views[i, WINDOW + 3] - views[i, WINDOW + 1]
            size = max(size, 3 * rows * (columns + LANES) + cuts[i + 1] - cuts[i] + huffman.SLACK)
            widest = max(widest, columns)
    # The MCUs around a window add up to two of the widest kind to it, and a pair of blocks one more block.
    return size, (widest + 72) // LANES * LANES + LANES


@kernel
def _draw(
    files: Bytes,
    cuts: Ints,
    headers: Ints,
    tables: Bytes,
    table_cuts: Ints,
    views: Ints,
    work: tuple[Array, ...],
    style: Style,
    out: Array,
    undrawn: Ints,
) -> int:
    books, blocks, steps, state, scratch, strips, planes = work
    prepared, count, left, clean = files[:0], 0, 0, False
    for i in range(len(headers)):
        data, header, window = files[cuts[i] : cuts[i + 1]], headers[i], views[i, WINDOW:]
        undrawn[left], left = i, left + 1
        if not header[jpeg.USUAL]:
            continue
        if not clean:
            strips.fill(0)
        # Small images mostly share their tables, which take longer to prepare than one image takes to decode.
        if not _same(data[header[TABLES] : header[DATA]], prepared):
            prepared, count = data[header[TABLES] : header[DATA]], huffman.prepare(data, header, books, blocks)
            _read_steps(data, header, steps)
        table, apart = tables[table_cuts[i] : table_cuts[i + 1]], -(-(window[3] - window[1]) // LANES) * LANES
        size = 3 * apart * (window[2] - window[0])
        pixels, bits = scratch[:size], scratch[size:]
        parts = books, blocks[:count], steps, state, bits, strips, planes
        clean = count > 0 and _decode(data, header, table, window, parts, pixels, apart)
        if clean:
            resample(pixels, 3 * apart, 1, apart, views[i], style, out[i])
            left -= 1
    return left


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
    at, size = huffman.unstuff(data, header[DATA], bits, 0, wanted)
    while stride and size < wanted and at + 1 < len(data) and data[at + 1] & 0xF8 == jpeg.RST0:
        at, size = huffman.unstuff(data, at + 2, bits, size, wanted)
    for i in range(len(state)):
        state[i] = 0
    mcu, row, origin, last = 0, window[0], left * header[WIDE], header[COMPONENTS] - 1
    skipped, width = window[1] - origin, window[3] - origin
    luma = _shape(data, header, 0, origin, width)
    shapes = luma, _shape(data, header, last // 2, origin, width), _shape(data, header, last, origin, width)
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
        if not _transform(shapes, last + 1, band, right - left, steps, strips, planes):
            return False
        # The band's last row of pixels draws on the chroma of the next band.
        end = window[2] if band == bottom - 1 else (band + 1) * header[TALL] - 1
        while row < end:
            to, y = (row - window[0]) * 3 * apart, _line(planes, 0, luma, row, width) + skipped
            if last:
                cb = _line(planes, _PLANE, shapes[1], row, width) + skipped
                cr = _line(planes, 2 * _PLANE, shapes[2], row, width) + skipped
                for x in range(0, apart, LANES):
                    convert(pixels, to + x, apart, planes, y + x, planes, cb + x, planes, cr + x)
            else:
                for channel in range(3):
                    move(pixels, to + channel * apart, planes, y, apart)
            row += 1
    return bool(stride) or (
        huffman.walk(bits, size, books, blocks, down * across - mcu, state, None)
        and huffman.is_at_marker(data, at, size, state, jpeg.EOI)
    )


@inner
def _cover(start: int, end: int, size: int, unit: int) -> tuple[int, int]:
    """Return the MCUs of `unit` pixels that pixels `start` to `end` draw on. Chroma may come from a neighbour."""
    margin = unit > 8
    return max(start - margin, 0) // unit, -(-min(end + margin, size) // unit)


@inner
def _shape(data: Bytes, header: Ints, component: int, origin: int, width: int) -> _Shape:
    """Return the shape of a plane that gives `width` pixels from column `origin` on."""
    tall, wide = jpeg.sampling(data, header, component)
    down, across = header[TALL] // 8 // tall, header[WIDE] // 8 // wide
    columns = min(-(-(header[WIDTH] - origin) // across), width // across + 1)
    return tall, wide, down, across, -(-header[HEIGHT] // down), columns


@inner
def _transform(
    shapes: tuple[_Shape, ...], count: int, band: int, mcus: int, steps: Array, strips: Array, planes: Bytes
) -> bool:
    """Turn the strips of a row of MCUs into rows of the planes. Tell whether all values were within reason."""
    at, absurd, pitch = 0, False, planes.shape[1]
    for component in range(count):
        tall, wide, _, across, _, columns = shapes[component]
        for strip in range(band * tall, (band + 1) * tall):
            top = component * _PLANE + (8 * strip & _RING - 1)
            for pair in range(mcus * wide + 1 >> 1):
                to = top * pitch + _MARGIN + pair * LANES
                absurd |= transform(planes, to, pitch, strips, at + pair * PAIR, steps, component * PAIR)
            at += strips.shape[1]
            # The image's first and last samples are their own neighbours. At any other edge these are not used.
            for row in range(top, top + 8 * (across == 2)):
                samples = planes[uint64(row)]
                samples[_MARGIN - 1], samples[_MARGIN + columns] = samples[_MARGIN], samples[_MARGIN + columns - 1]
    return not absurd


@inner
def _line(planes: Bytes, plane: int, shape: _Shape, row: int, width: int) -> int:
    """Return where in `planes` a row of pixels has its `width` samples at full resolution."""
    (_, _, down, across, rows, columns), pitch = shape, planes.shape[1]
    near, smooth = row >> down - 1 if down <= 2 else row // down, down == 2 and across <= 2
    far = min(max(near + 2 * (row & 1) - 1, 0), rows - 1) if smooth else near
    near, far, line = plane + (near & _RING - 1), plane + (far & _RING - 1), plane + _RING
    if down == across == 1:
        return near * pitch + _MARGIN
    to = line * pitch + _MARGIN
    if across == 2 and down <= 2:
        near, far = near * pitch + _MARGIN, far * pitch + _MARGIN
        for x in range(0, width + 1 >> 1, LANES):
            widen(planes, to + 2 * x, planes, near + x, planes, far + x, _ROUNDING, smooth * 2 * LANES)
        return to
    for x in range(columns):
        sample = 3 * planes[near, uint64(_MARGIN + x)] + planes[far, uint64(_MARGIN + x)] + 1 + (row & 1) >> 2
        for i in range(across):
            planes[line, uint64(_MARGIN + x * across + i)] = sample
    return to
