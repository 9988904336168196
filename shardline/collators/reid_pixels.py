"""The image steps of re-identification in one pass: bicubic resize, shift, mirror, scale and erase.

These models are trained and scored on Pillow's bicubic filter, so the resize has Pillow's arithmetic: a pass across
and a pass down, with 22-bit weights and a rounding to 8 bits after each.
"""

import math

import numpy as np
from numpy import int32, uint64

from shardline.shards.chance import draw, uniform
from shardline.shards.native import Array, Bytes, Ints, kernel

_BITS = 22
_TRIES = 10
_ERASED_AREA = 0.02, 0.33
_ERASED_RATIO = 0.3, 3.3


@kernel
def render(
    pixels: Bytes, shapes: Ints, seeds: Ints, padding: int, flip: float, erase: float, colours: Array, out: Array
) -> None:
    """Write RGB images of `shapes`, which lie end to end in `pixels`, into `out` (B, 3, rows, columns)."""
    rows, columns = out.shape[2:]
    lefts, across = _weights(shapes[0, 1], columns)
    tops, down = _weights(shapes[0, 0], rows)
    start = 0
    for i in range(len(out)):
        height, width, seed = shapes[i, 0], shapes[i, 1], seeds[i]
        if i and (height != shapes[i - 1, 0] or width != shapes[i - 1, 1]):
            lefts, across = _weights(width, columns)
            tops, down = _weights(height, rows)
        # Each pass mixes whole lines, which the compiler vectorises. So the image is turned before each.
        upright = _turned(pixels[start : start + 3 * height * width].reshape(height, 3 * width), 3 * width)
        start += 3 * height * width
        down_by, right_by = draw(seed, 0) % (2 * padding + 1) - padding, draw(seed, 1) % (2 * padding + 1) - padding
        mirrored, lines = uniform(seed, 2) < flip, upright.reshape(width, 3 * height)
        # The odd length keeps the lines out of each other's places in the cache while they are turned.
        narrow, sums = np.zeros((columns, 3 * height | 64), np.uint8), np.empty(3 * max(height, columns), np.int32)
        for column in range(max(0, -right_by), min(columns, columns - right_by)):
            _mix(lines, lefts[column + right_by], across[column + right_by], sums)
            target = narrow[columns - 1 - column if mirrored else column]
            for at in range(3 * height):
                target[at] = _level(sums[at])
        planes = _turned(narrow, 3 * height).reshape(3, height, columns)
        for channel in range(3):
            scale, shift = colours[channel, 0], colours[channel, 1]
            for row in range(rows):
                line = out[i, channel, row]
                if 0 <= row + down_by < rows:
                    _mix(planes[channel], tops[row + down_by], down[row + down_by], sums)
                    for at in range(columns):
                        line[at] = np.float32(_level(sums[at])) * scale + shift
                else:
                    line[:] = shift
        if uniform(seed, 3) < erase:
            _erase(out[i], seed, colours[:, 2])


@kernel
def _weights(size: int, count: int) -> tuple[Ints, Array]:
    """Return the first input of each of `count` outputs, and its weights, filled up with zeros to a multiple of 4."""
    scale = size / count
    stretch = max(scale, 1.0)
    taps = 4 * math.ceil(stretch)
    starts, weights, exact = np.empty(count, np.int64), np.zeros((count, taps), np.int32), np.empty(taps)
    for i in range(count):
        centre = (i + 0.5) * scale
        starts[i] = max(0, int(centre - 2 * stretch + 0.5))
        used = min(taps, min(size, int(centre + 2 * stretch + 0.5)) - starts[i])
        total = 0.0
        for tap in range(used):
            x = min(abs((starts[i] + tap - centre + 0.5) / stretch), 2.0)
            exact[tap] = (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5
            total += exact[tap]
        for tap in range(used):
            weights[i, tap] = int(exact[tap] / total * (1 << _BITS) + math.copysign(0.5, exact[tap]))
    return starts, weights


@kernel
def _turned(table: Bytes, columns: int) -> Bytes:
    """Transpose the first `columns` of a table."""
    out = np.empty((columns, len(table)), np.uint8)
    for column in range(columns):
        for row in range(len(table)):
            out[uint64(column), uint64(row)] = table[uint64(row), uint64(column)]
    return out


@kernel
def _mix(lines: Bytes, first: int, weights: Array, sums: Array) -> None:
    """Set the start of `sums` to the weighted sum of the lines from `first` on."""
    last = len(lines) - 1
    for tap in range(0, len(weights), 4):
        a, b = uint64(min(first + tap, last)), uint64(min(first + tap + 1, last))
        c, d = uint64(min(first + tap + 2, last)), uint64(min(first + tap + 3, last))
        p, q, r, s = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
        for at in range(lines.shape[1]):
            mixed = p * lines[a, at] + q * lines[b, at] + r * lines[c, at] + s * lines[d, at]
            sums[at] = (sums[at] if tap else 1 << _BITS - 1) + mixed


@kernel
def _level(total: int32) -> int32:
    return min(max(int32(total >> _BITS), int32(0)), int32(255))


@kernel
def _erase(image: Array, seed: int, colour: Array) -> None:
    """Follow torchvision's RandomErasing: ten tries for a rectangle that fits, or no change."""
    rows, columns = image.shape[1:]
    for at in range(4, 4 + 4 * _TRIES, 4):
        area = rows * columns * (_ERASED_AREA[0] + (_ERASED_AREA[1] - _ERASED_AREA[0]) * uniform(seed, at))
        ratio = _ERASED_RATIO[0] * (_ERASED_RATIO[1] / _ERASED_RATIO[0]) ** uniform(seed, at + 1)
        tall, wide = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if tall < rows and wide < columns:
            top, left = draw(seed, at + 2) % (rows - tall + 1), draw(seed, at + 3) % (columns - wide + 1)
            for channel in range(3):
                for row in range(top, top + tall):
                    image[channel, row, left : left + wide] = colour[channel]
            return
