"""Decode many image files into the rows of a batch, each by the cheapest way that gives the same pixels."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import simplejpeg

from shardline.codecs import jpeg, pictures, resample, seek, stacking
from shardline.codecs.arrays import Buffer
from shardline.shards.native import Array, Bytes, Ints

_KEPT = 48 << 20
_FIRST = np.zeros(1, np.int64)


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


_coded, _decoded = _Scratch(), _Scratch()


class Canvas(NamedTuple):
    """The output's size, and the last arguments of `resample`."""

    rows: int
    columns: int
    target: tuple[int, bool, Array, Array]

    def draw(self, pixels: Bytes, placed: Ints, orientation: int, row: int) -> None:
        """Write a placement of one whole image, as stored, into a row."""
        sizes = _upright(np.array([pixels.shape[:2]]), orientations := np.array([orientation]))
        views = resample.views(placed[None], sizes, orientations, self.rows, self.columns)
        *settings, out = self.target
        resample.resample(pixels.reshape(1, len(pixels), -1), 0, 0, views, _FIRST, *settings, out[row:])  # type: ignore


class Filling:
    """The files `files[cuts[i] : cuts[i + 1]]` on their way. JPEGs are all placed at once, from their headers."""

    def __init__(
        self, canvas: Canvas, place: Callable[[Ints, Ints], Ints], files: Bytes, cuts: Ints, seeds: Ints
    ) -> None:
        self._canvas, self._place, self._files, self._cuts, self._seeds = canvas, place, files, cuts, seeds
        self._headers = headers = jpeg.headers(files, cuts)
        orientations = headers[:, jpeg.ORIENTATION].copy()
        sizes = _upright(np.maximum(headers[:, : jpeg.ORIENTATION], 1), orientations)
        self._views = resample.views(place(sizes, seeds), sizes, orientations, canvas.rows, canvas.columns)

    def run(self, tables: Sequence[Buffer | None]) -> dict[int, Exception]:
        """Return the errors by row."""
        leaders = stacking.group(self._files, self._cuts, self._headers)
        for leader in set(leaders.tolist()) - {-1}:
            if not self._stack(chosen := np.flatnonzero(leaders == leader)):
                leaders[chosen] = -1
        errors, singles = {}, np.flatnonzero(leaders < 0)
        for at, row in enumerate(singles.tolist()):
            try:
                self._single(row, singles[at : at + 1], tables[row] if tables else None)
            except MemoryError:
                raise
            except Exception as error:
                errors[row] = error
        return errors

    def _stack(self, chosen: Ints) -> bool:
        """Decode small files as one. If any of them is not quite sound, return False."""
        header = self._headers[chosen[0]].tolist()
        height, tall = header[jpeg.HEIGHT], header[jpeg.TALL]
        shape = len(chosen), height + -height % tall, 3 * header[jpeg.WIDTH]
        size = shape[0] * shape[1] * shape[2]
        pixels, spare = _decoded(2 * size)[: 2 * size].reshape(2, *shape)
        try:
            stacked = stacking.stack(self._files, self._cuts, self._headers, chosen)
            simplejpeg.decode_jpeg(stacked, buffer=spare if tall > 8 else pixels, fastupsample=tall > 8)
        except ValueError:
            return False
        if tall > 8:
            stacking.colour(spare, height, pixels)
        resample.resample(pixels, 0, 0, self._views, chosen, *self._canvas.target)
        return True

    def _single(self, row: int, chosen: Ints, table: Buffer | None) -> None:
        data, header = self._files[self._cuts[row] : self._cuts[row + 1]], self._headers[row]
        pixels, top, left = self._part(data, header, table, row) if table else (None, 0, 0)
        if pixels is None:
            pixels, orientation = pictures.as_stored(data, header, _decoded)
            if pixels.shape[:2] != (header[jpeg.HEIGHT], header[jpeg.WIDTH]):
                sizes = _upright(np.array([pixels.shape[:2]]), np.array([orientation]))
                self._canvas.draw(pixels, self._place(sizes, self._seeds[chosen])[0], orientation, row)
                return
        resample.resample(pixels.reshape(1, len(pixels), -1), top, left, self._views, chosen, *self._canvas.target)

    def _part(self, data: Bytes, header: Ints, table: Buffer, row: int) -> tuple[Bytes | None, int, int]:
        """Return the pixels around a view's window, with their top and left. Any doubt is left to a full decode."""
        area = int(header[jpeg.HEIGHT]) * int(header[jpeg.WIDTH])
        if area <= pictures.MOST_PIXELS:
            coded, window = _coded(seek.room(len(data))), self._views[row, resample.WINDOW :]
            size, top, left = seek.splice(data, header, jpeg.as_array(table), window, coded)
            try:
                if size:
                    return simplejpeg.decode_jpeg(coded[:size], buffer=_decoded(3 * area)), top, left
            except ValueError:
                pass
        return None, 0, 0


def _upright(sizes: Ints, orientations: Ints) -> Ints:
    return np.where(orientations[:, None] > 4, sizes[:, ::-1], sizes)
