"""From a JPEG's coefficients to its pixels, many at a time.

The arithmetic is that of libjpeg's defaults (its accurate integer transform, its triangle filter for chroma and its
16-bit colour factors), so that both give the same pixels.
"""

import functools
import operator
from typing import Any

from numba.types import int16, int32

from shardline.codecs.vectors import LANES, TILE, Cursor, Lanes, lanewise, transposed

_FRACTION, _SPARE = 13, 2
# libjpeg-turbo adds pairs of values in 16 bits. Only made-up coefficients come near that.
_SAFE_BITS = 14


def _fixed(factor: float, bits: int = _FRACTION) -> int:
    return round(factor * (1 << bits))


def _inverse(x: list[Lanes], shift: int, offset: int) -> list[Lanes]:
    """The inverse DCT of Loeffler, Ligtenberg and Moschytz, then divided by `2 ** shift` and raised by `offset`."""
    turned = (x[2] + x[6]) * _fixed(0.541196100)
    outer, middle = turned + x[2] * _fixed(0.765366865), turned - x[6] * _fixed(1.847759065)
    plus, minus = ((pair << _FRACTION) + (2 * offset + 1 << shift - 1) for pair in (x[0] + x[4], x[0] - x[4]))
    even = plus + outer, minus + middle, minus - middle, plus - outer

    ends, mids = (x[1] + x[7]) * _fixed(0.899976223), (x[3] + x[5]) * _fixed(2.562915447)
    turned = ((x[1] + x[5]) + (x[3] + x[7])) * _fixed(1.175875602)
    first, second = turned - (x[1] + x[5]) * _fixed(0.390180644), turned - (x[3] + x[7]) * _fixed(1.961570560)
    odd = (
        x[1] * _fixed(1.501321110) - ends + first,
        x[3] * _fixed(3.072711026) - mids + second,
        x[5] * _fixed(2.053119869) - mids + first,
        x[7] * _fixed(0.298631336) - ends + second,
    )
    return [even[i] + odd[i] >> shift for i in range(4)] + [even[i] - odd[i] >> shift for i in reversed(range(4))]


@lanewise
def transform(target: Cursor, pitch: Any, pair: Cursor, steps: Cursor) -> Any:
    """Turn a pair of blocks into 8 rows of samples, and leave zeros behind. Tell whether any value was too large."""
    rows = []
    for row, step in zip(pair.series(LANES, TILE), steps.series(LANES, TILE), strict=True):
        rows.append(row.load(LANES, int32) * step.load(LANES, int32))
        row.store(rows[-1] * 0, int32)
    columns = _inverse(rows, _FRACTION - _SPARE, 0)
    samples = transposed(_inverse(transposed(columns), _FRACTION + _SPARE + 3, 128))
    for place, row_of_samples in zip(target.series(pitch, TILE), samples, strict=True):
        place.store(row_of_samples.clip(0, 255), int32)
    return (
        functools.reduce(operator.or_, (part + (1 << _SAFE_BITS) for part in rows + columns)) >> _SAFE_BITS + 1
    ).any()


@lanewise
def widen(target: Cursor, near: Cursor, far: Cursor, rounding: Cursor) -> None:
    """Make two samples of each of LANES, which count 3 to 1 against their neighbours, first in the row `far`."""
    left, middle, right = ((near + i).load(LANES, int16) * 3 + (far + i).load(LANES, int16) for i in (-1, 0, 1))
    even, odd = (
        middle * 3 + side + (rounding + at).load(LANES, int16) >> 4 for side, at in ((left, 0), (right, LANES))
    )
    target.store(even.pick(odd, [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]), int16)


@lanewise
def convert(target: Cursor, apart: Any, luma: Cursor, blue: Cursor, red: Cursor) -> None:
    """Write the red, the green and the blue of LANES pixels, by the equations of JFIF."""
    y, cb, cr = luma.load(LANES, int32), blue.load(LANES, int32) - 128, red.load(LANES, int32) - 128
    changes = cr * _fixed(1.402, 16), cb * _fixed(-0.34414, 16) + cr * _fixed(-0.71414, 16), cb * _fixed(1.772, 16)
    for place, change in zip(target.series(apart, 3), changes, strict=True):
        place.store((y + (change + 32768 >> 16)).clip(0, 255), int32)
