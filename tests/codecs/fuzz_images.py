"""Damage JPEGs and seek tables: `python -m tests.codecs.fuzz_images TRIALS [SEED]`, with NUMBA_BOUNDSCHECK=1."""

import collections
import sys
import warnings

import numpy as np

import shardline as sl
from shardline.codecs import jpeg, pictures, seek
from tests.codecs.photos import filled, picture, saved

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


def main(trials, seed=0):
    rng, counts = np.random.default_rng(seed), collections.Counter()
    large = [saved(picture(117, 150), quality=97, **options) for options in OPTIONS]
    large.append(saved(picture(117, 150).convert("L"), quality=97))
    small = [saved(picture(21, 30), subsampling=sampling) for sampling in range(3)]
    for trial in range(trials):
        image = sl.Image(rng.integers(1, 40, 2).tolist(), "random", flip=True, scale=(0.01, rng.uniform(0.02, 1)))
        data, tiny = large[trial % len(large)], small[trial % len(small)]
        table, scan = seek.table(data), jpeg.row_of(jpeg.as_array(data))[jpeg.DATA]
        bad = damaged(data, rng, *((0, scan) if trial % 2 else (scan, len(data))))
        own = seek.table(bad)
        alone = outcomes(image, [bad])
        assert outcomes(image, [bad], [own]) == alone, f"trial {trial}: the table changes the result"
        counts["damaged files with a table"] += own is not None
        counts["damaged files that raise"] += isinstance(alone[0], str)

        noise = table[:8] + rng.bytes(len(table) - 8)
        outcomes(image, [data, data, bad], [damaged(table, rng, 0, len(table)), noise, table])

        # With a broken header, two copies can still form a stack. With one scan broken, all four can.
        bad = damaged(tiny, rng, 0, len(tiny))
        files = [tiny, bad, bad, tiny]
        whole = sl.Image((21, 30))
        expected = [outcomes(whole, [file])[0] for file in files]
        assert outcomes(whole, files) == expected, f"trial {trial}: stacking changes the result"
    assert min(counts.values()) > trials // 50, counts
    print(dict(counts))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # A damaged size would otherwise take most of the time.
    pictures.MOST_PIXELS = 500_000
    main(*map(int, sys.argv[1:]))
