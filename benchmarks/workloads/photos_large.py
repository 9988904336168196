"""Photos of 12 megapixels, as a phone saves them, to float32 training crops."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
from PIL import Image

from benchmarks import images, imaging
from benchmarks.workload import Sample, Source
from benchmarks.workloads import photos

TILE, TILES, DISTINCT = (500, 375), 8, 16


@cache
def _mosaics(source: Source) -> list[bytes]:
    """Enlarging one photo would leave far less detail, and so less to decode, than a camera's file has."""
    tiles, rng, made = [picture.resize(TILE) for picture in photos.pictures(source)], np.random.default_rng(0), []
    for _ in range(DISTINCT):
        mosaic = Image.new("RGB", (TILES * TILE[0], TILES * TILE[1]))
        for across, down in product(range(TILES), repeat=2):
            mosaic.paste(tiles[rng.integers(len(tiles))], (across * TILE[0], down * TILE[1]))
        made.append(photos.saved(mosaic, 90))
    return made


def samples(source: Source) -> Iterator[Sample]:
    made = _mosaics(replace(source, count=0))
    return ((f"{index:09d}", made[index % DISTINCT], index % DISTINCT) for index in range(source.count))


WORKLOAD = imaging.workload(
    replace(photos.RECIPE, batch=8),
    lambda source: f"4000 x 3000 mosaics of {photos.origin_of_pictures(source)}",
    samples,
    count=192,
    target=2,
    decoders=images.REDUCING | images.EXACT,
)
