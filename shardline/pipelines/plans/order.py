"""The shuffle: a function from a position in the epoch to a position in the row of shards, computed one at a time.

A small dataset gets a true permutation. For a large one, that would make every rank load every index and touch
every shard. There the shuffled shards are laid in a row, which is cut into a *lane* for each rank. A lane is cut
into *tracks* that are read side by side, each from front to back, and each *window* of that stream is permuted. So a
rank reads only its own shards, at a steady pace, and a batch draws on as many shards as there are tracks.
"""

from typing import NamedTuple

import numpy as np

from shardline.shards.chance import draw, permute, permuted, uniform
from shardline.shards.native import Ints, inner, kernel

WHOLE_DATASET_ROWS = 2_000_000


class Window(NamedTuple):
    """How many samples are permuted together (0 for all), and from how many tracks."""

    size: int
    tracks: int


def shuffled(positions: Ints, starts: Ints, key: int, window: int, tracks: int, lanes: int) -> Ints:
    """Permute positions within their classes, which begin at `starts`.

    Each class has the same layout, scaled to its size, so that all classes pass through the same shards together.
    """
    if window == 0 and len(starts) == 2 and starts[0] == 0:
        return permuted(draw(key, 0), positions, starts[1])
    return _shuffled(positions, starts, key, window, tracks, lanes)


@kernel
def _shuffled(positions: Ints, starts: Ints, key: int, window: int, tracks: int, lanes: int) -> Ints:
    out = np.empty(len(positions), np.int64)
    for i in range(len(positions)):
        group = np.searchsorted(starts, positions[i], "right") - 1 if len(starts) > 2 else 0
        first, size = starts[group], starts[group + 1] - starts[group]
        position = positions[i] - first
        if window == 0 or (window >= starts[-1] and lanes == 1):
            out[i] = first + permute(draw(key, first), position, size)
            continue
        lane_start, lane_size = _part(position, size, min(lanes, size))
        width = max(1, int(window * (size / starts[-1])))
        window_start, window_size = _part(position - lane_start, lane_size, -(-lane_size // width))
        begin = lane_start + window_start
        position = window_start + permute(draw(key, first + begin), position - begin, window_size)
        count = min(tracks, lane_size)
        track = position % count
        position = lane_start + track * (lane_size // count) + min(track, lane_size % count) + position // count
        # Without a turn of the row, shards of equal size would be cut at the same places in every epoch.
        out[i] = first + (position + int(uniform(key, -2) * size)) % size
    return out


@inner
def _part(position: int, size: int, parts: int) -> tuple[int, int]:
    """Return the start and size of the part that holds `position`, of `parts` even parts with the longer first."""
    small, longer = size // parts, size % parts
    edge = longer * (small + 1)
    if position < edge:
        return position - position % (small + 1), small + 1
    return position - (position - edge) % small, small
