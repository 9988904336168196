"""Damage JPEGs and seek tables: `python -m tests.codecs.fuzz_images TRIALS [SEED]`, with NUMBA_BOUNDSCHECK=1."""

import collections
import sys
import warnings
from unittest import mock

import numpy as np

import shardline as sl
from shardline.codecs import baseline, jpeg, pictures, seek
from tests.codecs.photos import filled, picture, sampled, saved

OPTIONS = [{}, {"subsampling": 0, "optimize": True}, {"restart_marker_blocks": 5}, {"subsampling": 1, "orientation": 6}]


def damaged(data, rng, start, end):
    out = bytearray(data)
    for at in sorted(rng.integers(start, end, rng.integers(1, 4)), reverse=True):
        flipped, junk = bytes([out[at] ^ 1 << rng.integers(8)]), rng.bytes(8)
        edits = [flipped, flipped, flipped, junk[:1], b"\xff", b"\0", b"", junk[:2]]
        out[at : at + 1] = edits[rng.integers(len(edits))]
    return bytes(out if rng.random() < 0.95 else out[: rng.integers(len(out))])


def outcomes(image, files, tables=()):
    out, errors = filled(image, files, tables)
    # numba's bounds checks raise IndexError.
    assert not any(isinstance(error, IndexError) for error in errors.values()), errors
    return [repr(errors[row]) if row in errors else out[row].tobytes() for row in range(len(files))]


def by_library(image, files):
    with mock.patch.object(baseline, "draw", return_value=range(len(files))):
        return outcomes(image, files)


def main(trials, seed=0):
    rng, counts = np.random.default_rng(seed), collections.Counter()
    large = [saved(picture(117, 150), quality=97, **options) for options in OPTIONS]
    large.append(saved(picture(117, 150).convert("L"), quality=97))
    large += [sampled(187, 230, *bytes.fromhex(name)) for name in ("421111", "141111", "221221")]
    small = [saved(picture(21, 30), subsampling=sampling) for sampling in range(3)]
    for trial in range(trials):
        image = sl.Image(rng.integers(1, 40, 2).tolist(), "random", flip=True, scale=(0.01, rng.uniform(0.02, 1)))
        data, tiny = large[trial % len(large)], small[trial % len(small)]
        table, scan = seek.table(data), jpeg.row_of(jpeg.as_array(data))[jpeg.DATA]
        bad = damaged(data, rng, *((0, scan) if rng.random() < 0.5 else (scan, len(data))))
        own = seek.table(bad)
        alone = by_library(image, [bad])
        assert outcomes(image, [bad]) == alone, f"trial {trial}: the result is not the library's"
        assert outcomes(image, [bad], [own]) == alone, f"trial {trial}: the table changes the result"
        counts["damaged files with a table"] += own is not None
        counts["damaged files that raise"] += isinstance(alone[0], str)

        noise = table[:8] + rng.bytes(len(table) - 8)
        outcomes(image, [data, data, bad], [damaged(table, rng, 0, len(table)), noise, table])

        # Neighbours share prepared tables and scratch memory.
        bad = damaged(tiny, rng, 0, len(tiny))
        files, whole = [tiny, bad, bad, tiny], sl.Image((21, 30))
        assert outcomes(whole, files) == by_library(whole, files), f"trial {trial}: a small file is not the library's"
    assert min(counts.values()) > trials // 50, counts
    print(dict(counts))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # A damaged size would otherwise take most of the time.
    pictures.MOST_PIXELS = 500_000
    main(*map(int, sys.argv[1:]))
