"""Workloads of small JPEGs that are stored at the size they are used."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import imaging
from benchmarks.images import Recipe
from benchmarks.workload import Sample, Source, Workload
from benchmarks.workloads import photos

DISTINCT = 2048


def _samples(width: int, height: int, quality: int, source: Source) -> Iterator[Sample]:
    pictures, rng, made = photos.pictures(source), np.random.default_rng(0), []
    for index in range(source.count):
        if index < DISTINCT:
            picture = pictures[index % len(pictures)]
            left, top, right, bottom = (rng.uniform(0, 0.3, 4) + np.array([0, 0, 0.7, 0.7])) * (picture.size * 2)
            made.append(photos.saved(picture.resize((width, height), box=(left, top, right, bottom)), quality))
        yield f"{index:09d}", made[index % DISTINCT], index % DISTINCT


def workload(width: int, height: int, quality: int, count: int) -> Workload:
    return imaging.workload(
        Recipe((height, width), None, flip=True, batch=256),
        lambda source: f"{width} x {height} cuts of {photos.origin_of_pictures(source)}",
        partial(_samples, width, height, quality),
        count,
        target=2,
    )
