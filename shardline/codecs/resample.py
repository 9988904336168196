"""The fused pass over a decoded image: crop, antialiased resize, flip, channel order, normalisation and layout."""

import math

import numpy as np
from numpy import uint64

from shardline.codecs.vectors import LANES, TILE, scale, transpose, weigher
from shardline.shards.chance import draw, uniform
from shardline.shards.native import Array, Bytes, Ints, brief_kernel, inner, kernel

# The columns of a placement. The box at (TOP, LEFT) of size (HEIGHT, WIDTH) is resized to (ROWS, COLUMNS). The output
# is the part of that from (ROW, COLUMN) on, mirrored if FLIP.
TOP, LEFT, HEIGHT, WIDTH, ROWS, COLUMNS, ROW, COLUMN, FLIP = range(9)
# A view is a placement in pixels as they are stored. It goes on with the output's size in those axes, whether its
# rows are mirrored too, whether its axes are then swapped, and the WINDOW (top, left, bottom, right) that it reads.
DOWN, ACROSS, UPSIDE, SWAP, WINDOW = range(9, 14)
WHOLE, CENTER, RANDOM = range(3)
RGB, BGR, GREY = range(3)

Style = tuple[int, bool, Array, Array]
"""The order of the output's channels, whether they are planes, and their `levels[channel, value]` as integers. Then
come each channel's multiplier and offset, which give the same levels as float32."""

_TRIES = 10
_BYTES, _CELL = 64, 3 * TILE
_weigh_rows, _weigh_one, _weigh_cells = weigher(4, _BYTES // 4), weigher(1, 1), weigher(3, TILE)


@brief_kernel
def place(sizes: Ints, seeds: Ints, crop: int, rows: int, columns: int, side: int, limits: Array) -> Ints:
    """Return a placement for each image (height, width). With no `rows`, each keeps its size.

    `limits` holds the range of a random crop's area, the range of its aspect ratio, and the chance of a flip.
    """
    placements = np.zeros((len(sizes), 9), np.int64)
    for i in range(len(sizes)):
        height, width, placed = sizes[i, 0], sizes[i, 1], placements[i]
        placed[HEIGHT], placed[WIDTH] = height, width
        placed[ROWS], placed[COLUMNS] = (rows, columns) if rows else (height, width)
        placed[FLIP] = uniform(seeds[i], 0) < limits[4]
        if crop == RANDOM:
            _random_box(placed, seeds[i], limits)
        elif crop == CENTER:
            over, under = (side, min(height, width))
            if not side:
                over, under = (rows, height) if rows * width > columns * height else (columns, width)
            placed[ROWS], placed[COLUMNS] = height * over // under, width * over // under
            placed[ROW], placed[COLUMN] = np.rint((placed[ROWS] - rows) / 2), np.rint((placed[COLUMNS] - columns) / 2)
    return placements


@inner
def _random_box(placed: Ints, seed: int, limits: Array) -> None:
    """Follow torchvision's RandomResizedCrop: ten tries, then the largest central box of an allowed shape."""
    height, width = placed[HEIGHT], placed[WIDTH]
    for at in range(1, 4 * _TRIES, 4):
        area = height * width * (limits[0] + (limits[1] - limits[0]) * uniform(seed, at))
        ratio = limits[2] * math.exp(math.log(limits[3] / limits[2]) * uniform(seed, at + 1))
        tall, wide = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < tall <= height and 0 < wide <= width:
            placed[TOP], placed[LEFT] = (
                draw(seed, at + 2) % (height - tall + 1),
                draw(seed, at + 3) % (width - wide + 1),
            )
            placed[HEIGHT], placed[WIDTH] = tall, wide
            return
    placed[HEIGHT] = max(1, min(height, round(width / limits[2])))
    placed[WIDTH] = max(1, min(width, round(height * limits[3])))
    placed[TOP], placed[LEFT] = (height - placed[HEIGHT]) // 2, (width - placed[WIDTH]) // 2


@brief_kernel
def views(placements: Ints, sizes: Ints, orientations: Ints, rows: int, columns: int) -> Ints:
    """Return the view for each placement in an upright image of `sizes`. Only the output is then turned."""
    found = np.zeros((len(placements), WINDOW + 4), np.int64)
    for i in range(len(found)):
        placed, view, orientation = placements[i], found[i], orientations[i]
        view[SWAP] = orientation > 4
        for axis in range(2):
            stored, count = axis ^ view[SWAP], columns if axis else rows
            start, size, resized, first = placed[axis], placed[HEIGHT + axis], placed[ROWS + axis], placed[ROW + axis]
            mirrored = is_mirrored(orientation, stored)
            if mirrored:
                start, first = sizes[i, axis] - start - size, resized - first - count
            view[stored], view[HEIGHT + stored], view[ROWS + stored], view[ROW + stored] = start, size, resized, first
            view[DOWN + stored], view[FLIP if stored else UPSIDE] = count, mirrored ^ axis & placed[FLIP]
            view[WINDOW + stored] = start + _start(size, resized, first)
            view[WINDOW + 2 + stored] = start + _start(size, resized, first + count - 1) + _taps(size, resized)
    return found


@kernel
def is_mirrored(orientation: int, axis: int) -> bool:
    """Tell whether an EXIF orientation reverses the stored rows (axis 0) or columns. Above 4 it then swaps them."""
    return bool((0b110001100 if axis else 0b011011000) >> orientation & 1)


@inner
def _taps(size: int, resized: int) -> int:
    return 1 if size == resized else min(math.ceil(2 * max(size / resized, 1.0)), size)


@inner
def _start(size: int, resized: int, output: int) -> int:
    """Return the first input that an output draws on."""
    if size == resized:
        return output
    step = size / resized
    return max(0, min(math.floor((output + 0.5) * step - max(step, 1.0) + 0.5), size - _taps(size, resized)))


@inner
def _filter(view: Ints, axis: int, starts: Ints, weights: Array) -> None:
    """Fill in Pillow's bilinear filter: each output's first input, counted in the window, and its weights."""
    size, resized, first = view[HEIGHT + axis], view[ROWS + axis], view[ROW + axis]
    step, taps = size / resized, _taps(size, resized)
    for i in range(view[DOWN + axis]):
        start, centre, total = _start(size, resized, first + i), (first + i + 0.5) * step, 0.0
        starts[i] = view[axis] + start - view[WINDOW + axis]
        for tap in range(taps):
            weights[i * taps + tap] = max(0.0, 1 - abs(start + tap + 0.5 - centre) / max(step, 1.0))
            total += weights[i * taps + tap]
        for tap in range(taps):
            weights[i * taps + tap] /= total


@kernel
def resample(pixels: Bytes, pitch: int, step: int, apart: int, view: Ints, style: Style, out: Array) -> None:
    """Write a view of an RGB image to `out`.

    `pixels` begin at the corner of the view's window. Rows lie `pitch` apart, pixels `step` and channels `apart`.
    """
    rows, columns = view[DOWN], view[ACROSS]
    if view[HEIGHT] == view[ROWS] and view[WIDTH] == view[COLUMNS]:
        for row in range(rows):
            _emit(pixels[row * pitch :], apart, step, view, row, style, out)
        return
    span = step * (view[WINDOW + 3] - view[WINDOW + 1] - 1) + 2 * apart + 1
    tall, wide = _taps(view[HEIGHT], view[ROWS]), _taps(view[WIDTH], view[COLUMNS])
    tops, down = np.empty(rows, np.int64), np.empty(rows * tall, np.float32)
    lefts, across = np.empty(columns, np.int64), np.empty(columns * wide, np.float32)
    _filter(view, 0, tops, down)
    _filter(view, 1, lefts, across)
    line = -(-span // _BYTES) * _BYTES
    lines, turned = np.empty(TILE * line, np.float32), np.empty(TILE * line, np.float32)
    # Leftover bits would be slow to compute with where they form denormal numbers.
    for at in range(len(lines)):
        lines[at] = 0
    padded = -(-columns // TILE) * TILE
    cells, finished = np.empty(_CELL * padded, np.uint32), np.empty(_CELL * padded, np.uint8)
    # A few output rows go together. Once they are transposed, a vector holds one pixel of each, so the pass across is
    # as wide as the pass down.
    for first in range(0, rows, TILE):
        count = min(TILE, rows - first)
        for row in range(first, first + count):
            source, weights = pixels[tops[row] * pitch :], down[row * tall : (row + 1) * tall]
            _blend_rows(source, pitch, span, weights, lines[(row - first) * line :])
        for at in range(0, span, TILE):
            transpose(turned, TILE * at, TILE, lines, at, line)
        for column in range(columns):
            at = TILE * step * lefts[column]
            _weigh_cells(cells, _CELL * column, turned, at, TILE * step, TILE * apart, across, column * wide, wide)
        for column in range(0, columns, TILE):
            for channel in range(3):
                transpose(
                    finished, channel * padded + column, 3 * padded, cells, _CELL * column + TILE * channel, _CELL
                )
        for row in range(count):
            _emit(finished[3 * padded * row :], padded, 1, view, first + row, style, out)


@inner
def _blend_rows(source: Bytes, pitch: int, span: int, weights: Array, line: Array) -> None:
    # Whole vectors read past the span, which the image's last row has no room for.
    whole = min(span + _BYTES - 1, len(source) - (len(weights) - 1) * pitch) // _BYTES * _BYTES
    for at in range(0, whole, _BYTES):
        _weigh_rows(line, at, source, at, pitch, _BYTES // 4, weights, 0, len(weights))
    for at in range(whole, span):
        _weigh_one(line, at, source, at, pitch, 1, weights, 0, len(weights))


@inner
def _emit(source: Bytes, apart: int, step: int, view: Ints, row: int, style: Style, out: Array) -> None:
    """Write one row of a view, whose pixels lie `step` apart in `source`, and their channels `apart`."""
    rows, columns, (order, planar, levels, factors) = view[DOWN], view[ACROSS], style
    plane, unit = (rows * columns, 1) if planar or order == GREY else (1, 3)
    pitch, stride = (unit, unit * rows) if view[SWAP] else (unit * columns, unit)
    to = (rows - 1 - row if view[UPSIDE] else row) * pitch
    if step == stride == 1 and order != GREY and columns >= LANES and (out.itemsize == 1 or out.itemsize == 4):
        for channel in range(3):
            start, end = (2 - channel if order == BGR else channel) * apart, columns - LANES
            for column in range(0, columns, LANES):
                at = min(column, end)
                place = to + channel * plane + (end - at if view[FLIP] else at)
                scale(out, place, source, start + at, view[FLIP], factors, 2 * channel)
        return
    if view[FLIP]:
        to, stride = to + (columns - 1) * stride, -stride
    reds, greens, blues = source, source[apart:], source[2 * apart :]
    if order == GREY:
        for column in range(columns):
            at = uint64(column * step)
            grey = reds[at] * 19595 + greens[at] * 38470 + blues[at] * 7471 + 32768 >> 16
            out[uint64(to + column * stride)] = levels[0, uint64(grey)]
        return
    if order == BGR:
        reds, blues = blues, reds
    second, third = out[plane:], out[2 * plane :]
    for column in range(columns):
        at, place = uint64(column * step), uint64(to + column * stride)
        out[place], second[place], third[place] = levels[0, reds[at]], levels[1, greens[at]], levels[2, blues[at]]
