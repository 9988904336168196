import gc

import numba
import numpy as np
import pytest

import shardline as sl
from shardline.shards import native
from tests.codecs.photos import picture, saved
from tests.support import python

FIRST_BATCH = """
import sys
from numba.core import event
import shardline as sl

with event.install_recorder("numba:run_pass") as recorder:
    fields = {"jpg": sl.Image(24, "random", flip=True, mean=0.5, std=0.2), "cls": int}
    next(iter(sl.open(sys.argv[1]).shuffle(seed=0).batch(2).decode(fields).prefetch(to="numpy")))
for _, step in recorder.buffer:
    if step.is_end and step.data["name"].startswith("native_lowering") and "shardline" in step.data["module"]:
        print(f"{step.data['module']}.{step.data['qualname']}")
"""


def test_a_first_batch_of_images_compiles_each_function_once_and_the_next_run_none(tmp_path):
    with sl.Writer(tmp_path / "photos") as out:
        for number in range(4):
            out.write(f"{number}", {"jpg": saved(picture(32, 32, number)), "cls": number})
    first, second = (
        python("-c", FIRST_BATCH, tmp_path / "photos", env={"NUMBA_CACHE_DIR": str(tmp_path / "cache")}).stdout.split()
        for _ in range(2)
    )
    # One walk keeps the coefficients, and one only counts them.
    assert {name for name in first if first.count(name) > 1} == {"shardline.codecs.huffman.walk"}
    assert second == []


@pytest.mark.parametrize("collecting", [True, False])
def test_compiling_leaves_the_collector_as_it_was_even_if_it_fails(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            native.kernel(lambda number: number.missing)(np.int64(1))
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
