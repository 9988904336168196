"""What tests of all folders share."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import shardline as sl

ROOT = Path(__file__).parent.parent


def shared(*parts):
    """Return a path among the real public files that lie beside the checkout, or skip the test."""
    path = ROOT.parent.joinpath("shared", "data", *parts)
    if not path.exists():
        pytest.skip("the real sample files are not beside the checkout")
    return path


def python(*arguments, check=True, env=None, **options):
    """Run this checkout's code in another interpreter."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def command(*arguments, **options):
    return python("-m", "shardline", *arguments, **options)


def write_tar(path, files, **options):
    """Write (name, bytes) pairs as another tool would."""
    with tarfile.open(path, options.pop("mode", "w"), **options) as tar:
        for name, data in files:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def tokens_of(number):
    """Sample `number` of `write_tokens`: 1 to 97 tokens that tell which sample they belong to."""
    return np.arange(1 + number * 37 % 97, dtype=np.int32) + 1000 * number + 1


def write_tokens(location, count, shard_size="64KB", **options):
    with sl.Writer(location, shard_size, **options) as out:
        for number in range(count):
            out.write(f"{number:06d}", {"npy": tokens_of(number), "cls": number % 7}, speaker=number % 5)
    return location


def check_epoch(loader):
    """Compare an epoch of padded `write_tokens` with its source."""
    for batch in loader:
        for key, row, length in zip(batch["__key__"], batch["npy"], batch["npy_lengths"], strict=True):
            np.testing.assert_array_equal(row[:length], tokens_of(int(key)))
            assert not row[length:].any()


def reads_in_an_epoch(loader):
    def count():
        with open("/proc/self/io") as file:
            return int(dict(line.split(": ") for line in file)["syscr"])

    before = count()
    check_epoch(loader)
    return count() - before
