"""Decode damaged JPEGs between pages that cannot be touched: `python -m tests.codecs.fenced_images TRIALS`.

Bounds checks change the machine code. This runs the code that users get, and a stray access ends the process.
"""

import ctypes
import mmap
import sys

import numpy as np

import shardline as sl
from shardline.codecs import baseline, huffman, jpeg, resample, seek
from tests.codecs.fuzz_images import OPTIONS, damaged
from tests.codecs.photos import picture, sampled, saved


def fenced(array, at_end):
    """Return a copy that begins or ends at a forbidden page."""
    room = -(-max(array.nbytes, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for page in (memory, memory[-mmap.PAGESIZE :]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0)
    copy = memory[mmap.PAGESIZE + at_end * (room - array.nbytes) :][: array.nbytes].view(array.dtype)
    copy[:] = array.reshape(-1)
    copy.flags.writeable = array.flags.writeable
    return copy.reshape(array.shape)


def is_drawn(image, data, table, seed):
    def fence(array):
        return fenced(array, seed % 2)

    def fenced_draw(*arguments):
        return draw(*arguments[:6], tuple(map(fence, arguments[6])), *arguments[7:])

    file, cuts = fence(jpeg.as_array(data)), np.array([0, len(data)])
    headers, sizes = jpeg.headers(file, cuts)
    if sizes.prod() > 500_000:
        return False
    if headers[0, jpeg.PLAIN]:
        huffman.lacks_blocks(file, headers[0])
    views = resample.views(
        image.place(sizes, np.array([seed])), sizes, headers[:, jpeg.ORIENTATION].copy(), *image.sides
    )
    canvas = image._canvas(fence(np.zeros((1, *image.shape()), image.levels.dtype)))
    tables = fence(jpeg.as_array(table)), np.array([0, len(table)])
    draw, baseline._draw = baseline._draw, fenced_draw
    try:
        return not baseline.draw(
            file, cuts, headers, *tables, views, lambda size: np.zeros(size, np.uint8), *canvas[2:]
        )
    finally:
        baseline._draw = draw


def main(trials):
    rng, drawn = np.random.default_rng(0), 0
    files = [saved(picture(117, 150), quality=97, **options) for options in OPTIONS]
    files += [sampled(187, 230, *bytes.fromhex(name)) for name in ("421111", "141111", "221221", "113113", "114121")]
    for trial in range(trials):
        data = files[trial % len(files)]
        table, scan = seek.table(data), jpeg.row_of(jpeg.as_array(data))[jpeg.DATA]
        image = sl.Image(rng.integers(1, 70, 2).tolist(), "random", flip=True, scale=(0.001, rng.uniform(0.002, 2)))
        bad = damaged(data, rng, *((0, scan) if rng.random() < 0.7 else (scan, len(data))))
        # Positions within the scan get further than noise does.
        words = rng.integers(0, 8 * len(data) << 33, len(table) // 8 - 1).astype(">u8").tobytes()
        forged = table[:4] + len(bad).to_bytes(4, "big") + table[8:]
        cases = (data, table), (data, table[:8] + words), (bad, forged), (bad, b""), (data[: trial % 700], b"")
        drawn += sum(is_drawn(image, *case, trial) for case in cases)
    assert trials < drawn < 2 * trials, drawn
    print(drawn, "drawn")


if __name__ == "__main__":
    main(int(sys.argv[1]))
