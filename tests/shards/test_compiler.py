import gc
import os
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest

import shardline as sl
from shardline.shards import native
from tests.codecs.photos import picture, saved
from tests.support import ROOT, python, write_tokens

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


def test_kernels_are_kept_in_the_users_cache_if_the_package_is_read_only(tmp_path):
    shutil.copytree(ROOT / "shardline", tmp_path / "site" / "shardline", ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions would not stop root. The mount is seen only by this command.
    mounted = ["unshare", "-rm", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', tmp_path / "site"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("no folder can be made read-only here")
    script = FIRST_BATCH.replace("decode(fields)", "decode().pad()")
    command = [*mounted, sys.executable, "-c", script, write_tokens(tmp_path / "data", 4)]
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    env.pop("NUMBA_CACHE_DIR", None)
    first, second = (subprocess.check_output(command, env=env, cwd=tmp_path, text=True) for _ in range(2))
    assert "shardline.shards.gather.gather" in first and not second
    assert not list((tmp_path / "site").rglob("__pycache__"))


@pytest.mark.parametrize("collecting", [True, False])
def test_compiling_leaves_the_collector_as_it_was_even_if_it_fails(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            native.kernel(lambda number: number.missing)(np.int64(1))
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
