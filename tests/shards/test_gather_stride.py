"""The stride of the gather kernel, against NumPy's slicing."""

import numpy as np
import pytest
import xxhash

from shardline.shards.gather import SCRATCH, gather, place_of
from shardline.shards.thinning import thinned

NOTHING = np.empty(0, np.uint8)


def run(path, read, runs, room, out, checked):
    with open(path, "rb") as file:
        descriptors, flags = np.array([file.fileno()], np.int32), np.array([checked], np.uint8)
        places = descriptors, NOTHING.reshape(1, 0), np.empty((0, 2), np.int64)
        return gather(
            *places,
            flags,
            read,
            runs,
            np.array([room]),
            NOTHING,
            np.array([place_of(out)]),
            True,
            np.empty(SCRATCH, np.uint8),
        )[0]


def test_thinned_reads_equal_slices_wherever_the_pieces_end(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "data"
    content = rng.integers(0, 256, 6_000_000, np.uint8)
    content.tofile(path)
    for _ in range(300):
        unit, stride, runs = int(rng.choice([1, 2, 4, 4, 4, 8, 12, 1000])), int(rng.integers(1, 8)), rng.integers(1, 9)
        items, skip = int(5_900_000 ** rng.random() ** 0.3) // (unit * runs), int(rng.integers(200))
        size = skip + runs * items * unit
        expected = content[7 + skip : 7 + size].reshape(runs, items, unit)[:, ::stride]
        room, digest = expected[0].size + int(rng.integers(100)), xxhash.xxh64_intdigest(content[7 : 7 + size])
        read = np.array([[0, 7, size, np.uint64(digest).view(np.int64), 0, skip, items * unit, 0]])
        out = np.full(runs * room + 64, 255, np.uint8)
        assert run(path, thinned(read, unit, stride), int(runs), room, out[:-64], rng.integers(2)) == -1
        rows = out[:-64].reshape(runs, room)
        assert (rows[:, : expected[0].size] == expected.reshape(runs, expected[0].size)).all()
        assert not rows[:, expected[0].size :].any() and (out[-64:] == 255).all()


@pytest.mark.parametrize(("unit", "stride", "room"), [(4, 2, 19), (0, 2, 40), (4, 0, 40), (-4, 2, 40)])
def test_a_thinned_read_that_cannot_fit_fails_and_writes_nothing(tmp_path, unit, stride, room):
    (tmp_path / "data").write_bytes(bytes(40))
    out, read = np.ones(room, np.uint8), thinned(np.array([[0, 0, 40, 0, 0, 0, 40, 0]]), unit, stride)
    assert run(tmp_path / "data", read, 1, room, out, 1) == 0 and out.all()
