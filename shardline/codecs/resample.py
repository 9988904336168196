"""The fused pass over a decoded image: crop, antialiased resize, flip, channel order, normalisation and layout."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import uint64

from shardline.shards.chance import draw, uniform
from shardline.shards.native import Array, Bytes, Ints, address_of, kernel

# The columns of a placement. The box at (TOP, LEFT) of size (HEIGHT, WIDTH) is resized to (ROWS, COLUMNS). The output
# is the part of that from (ROW, COLUMN) on, mirrored if FLIP.
TOP, LEFT, HEIGHT, WIDTH, ROWS, COLUMNS, ROW, COLUMN, FLIP = range(9)
WHOLE, CENTER, RANDOM = range(3)
RGB, BGR, GREY = range(3)

_TRIES = 10


@kernel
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


@kernel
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


@kernel
def _weights(size: int, resized: int, first: int, count: int) -> tuple[Ints, Array]:
    """Return Pillow's bilinear filter for `count` outputs: the first input of each, and as many weights for each."""
    scale = size / resized
    reach = max(scale, 1.0)
    taps = min(math.ceil(2 * reach), size)
    starts, weights = np.empty(count, np.int64), np.empty((count, taps), np.float32)
    for i in range(count):
        centre = (first + i + 0.5) * scale
        starts[i] = max(0, min(math.floor(centre - reach + 0.5), size - taps))
        total = 0.0
        for tap in range(taps):
            weights[i, tap] = max(0.0, 1 - abs(starts[i] + tap + 0.5 - centre) / reach)
            total += weights[i, tap]
        for tap in range(taps):
            weights[i, tap] /= total
    return starts, weights


@intrinsic
def _blend(context: Any, line: Any, weights: Any, taps: Any) -> Any:
    """Sum `taps` weighted float32 RGB pixels, and round. One vector holds a pixel, which numba cannot express."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single, whole = ir.FloatType(), ir.IntType(32)
        four = ir.VectorType(single, 4)
        line, weights = (builder.inttoptr(address, single.as_pointer()) for address in arguments[:2])
        total = cgutils.alloca_once_value(builder, ir.Constant(four, [0.5] * 4))
        with cgutils.for_range(builder, arguments[2]) as loop:
            start = builder.gep(line, [builder.mul(loop.index, loop.index.type(3))])
            pixel = builder.load(builder.bitcast(start, four.as_pointer()), align=4)
            weight = builder.insert_element(four(None), builder.load(builder.gep(weights, [loop.index])), whole(0))
            weight = builder.shuffle_vector(weight, weight, ir.VectorType(whole, 4)(None))
            builder.store(builder.fadd(builder.load(total), builder.fmul(pixel, weight)), total)
        rounded = builder.fptosi(builder.load(total), ir.VectorType(whole, 4))
        levels = [builder.zext(builder.extract_element(rounded, whole(i)), ir.IntType(64)) for i in range(3)]
        return context.make_tuple(builder, signature.return_type, levels)

    return types.UniTuple(types.uint64, 3)(types.int64, types.int64, types.int64), generate


@kernel
def resample(
    pixels: Bytes, placed: Ints, rows: int, columns: int, order: int, planar: bool, levels: Array, out: Array
) -> None:
    """Write a placement of `pixels` (H, W, 3) into the flat `out`, as `levels[channel, value]`."""
    tops, down = _weights(placed[HEIGHT], placed[ROWS], placed[ROW], rows)
    lefts, across = _weights(placed[WIDTH], placed[COLUMNS], placed[COLUMN], columns)
    taps = across.shape[1]
    begin, span = 3 * (placed[LEFT] + lefts[0]), 3 * (lefts[-1] - lefts[0] + taps)
    flat, pitch = pixels.reshape(-1), 3 * pixels.shape[1]
    line = np.zeros(span + 1, np.float32)  # `_blend` loads four floats for a pixel of three.
    origin, weights = address_of(line) - 12 * lefts[0], address_of(across)
    plane, step = (rows * columns, 1) if planar or order == GREY else (1, 3)
    red, blue = (2, 0) if order == BGR else (0, 2)
    reds, greens, blues = levels[red], levels[min(1, len(levels) - 1)], levels[min(blue, len(levels) - 1)]
    for row in range(rows):
        # Rows go first: whole rows are contiguous, so the compiler vectorises this.
        line[:span] = 0
        for tap in range(down.shape[1]):
            weight, start = down[row, tap], (placed[TOP] + tops[row] + tap) * pitch + begin
            if weight:
                source = flat[start : start + span]
                for i in range(span):
                    line[i] += weight * np.float32(source[i])
        at, stride = (row * columns * step, step) if not placed[FLIP] else (((row + 1) * columns - 1) * step, -step)
        for column in range(columns):
            r, g, b = _blend(origin + 12 * lefts[column], weights + 4 * taps * column, taps)
            if order == GREY:
                out[uint64(at)] = reds[r * uint64(19595) + g * uint64(38470) + b * uint64(7471) + uint64(32768) >> 16]
            else:
                out[uint64(at + red * plane)] = reds[r]
                out[uint64(at + plane)] = greens[g]
                out[uint64(at + blue * plane)] = blues[b]
            at += stride
    line[0] = across[0, 0]  # Keeps both arrays alive while `_blend` uses their addresses.
