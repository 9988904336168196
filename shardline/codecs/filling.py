"""Decode many image files into the rows of a batch: usual JPEGs all in one kernel, and the rest by a library."""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shardline.codecs import baseline, jpeg, pictures, resample
from shardline.codecs.arrays import Buffer
from shardline.shards.native import Array, Bytes, Ints

_KEPT = 48 << 20


class _Scratch(threading.local):
    """Memory that each thread uses again and again, since fresh pages cost about as much as filling them."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def __call__(self, size: int) -> Bytes:
        if size > _KEPT:
            return np.empty(size, np.uint8)
        if size > len(self._memory):
            self._memory = np.empty(min(2 * size, _KEPT), np.uint8)
        return self._memory


_scratch = _Scratch()


class Canvas(NamedTuple):
    """The size and style of the output, which has a flat row for each image."""

    rows: int
    columns: int
    style: resample.Style
    out: Array

    def draw(self, pixels: Bytes, placed: Ints, orientation: int, row: int) -> None:
        """Write a placement of one whole image, as stored, into a row."""
        height, width, _ = pixels.shape
        sizes = np.array([(width, height) if orientation > 4 else (height, width)])
        self.show(pixels, resample.views(placed[None], sizes, np.array([orientation]), self.rows, self.columns)[0], row)

    def show(self, pixels: Bytes, view: Ints, row: int) -> None:
        pitch, (top, left) = 3 * pixels.shape[1], view[resample.WINDOW : resample.WINDOW + 2].tolist()
        resample.resample(pixels.reshape(-1)[top * pitch + 3 * left :], pitch, 3, 1, view, self.style, self.out[row])


def fill(
    canvas: Canvas,
    place: Callable[[Ints, Ints], Ints],
    files: Bytes,
    cuts: Ints,
    tables: Sequence[Buffer | None],
    seeds: Ints,
) -> dict[int, Exception]:
    """Draw the files `files[cuts[i] : cuts[i + 1]]`, and return the errors by row."""
    headers, sizes = jpeg.headers(files, cuts)
    orientations = headers[:, jpeg.ORIENTATION].copy()
    views = resample.views(place(sizes, seeds), sizes, orientations, canvas.rows, canvas.columns)
    joined = np.frombuffer(b"".join(filter(None, tables)), np.uint8)
    table_cuts = np.zeros(len(cuts), np.int64)
    if len(joined):
        table_cuts[1:] = list(itertools.accumulate(len(table or b"") for table in tables))
    left = baseline.draw(files, cuts, headers, joined, table_cuts, views, _scratch, canvas.style, canvas.out)
    errors = {}
    for row in left:
        try:
            pixels, orientation = pictures.as_stored(files[cuts[row] : cuts[row + 1]], headers[row], _scratch)
            if (size := pixels.shape[:2]) == (headers[row, jpeg.HEIGHT], headers[row, jpeg.WIDTH]):
                canvas.show(pixels, views[row], row)
            else:
                upright = np.array([size[::-1] if orientation > 4 else size])
                canvas.draw(pixels, place(upright, seeds[row : row + 1])[0], orientation, row)
        except MemoryError:
            raise
        except Exception as error:
            errors[row] = error
    return errors
