"""Other tools' view of a shard, and short ways to ours."""

import shutil
import subprocess

import pytest

import shardline as sl
from tests.support import write_tar


def webdataset_samples(*paths):
    import webdataset as wds

    return list(wds.WebDataset([str(path) for path in paths], shardshuffle=False))


def plain(samples):
    """Drop where the samples came from."""
    return [{name: sample[name] for name in sample if name not in ("__url__", "__local_path__")} for sample in samples]


def read(source, **options):
    return plain(sl.open(source, **options))


def keys_of(samples):
    return [sample["__key__"] for sample in samples]


def program(name, *arguments, **options):
    """Return a program's output, or skip the test. `tar` must be GNU's."""
    if not shutil.which(name) or (name == "tar" and b"GNU" not in subprocess.check_output([name, "--version"])):
        pytest.skip(f"{name} is not installed")
    return subprocess.run([name, *map(str, arguments)], check=True, capture_output=True, **options).stdout


def make_files(root, files):
    """Write a dict of paths and bytes, or a list of paths that each hold their own name."""
    for name in files:
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files[name] if isinstance(files, dict) else name.encode(errors="surrogateescape"))
    return root


def write_samples(location, samples, **options):
    with sl.Writer(location, **options) as out:
        for number, members in enumerate(samples):
            out.write(f"k{number}", members)
    return sl.open(location)


def first(batches, **options):
    with batches.prefetch(**{"to": "numpy", "workers": 0, **options}) as loader:
        return next(iter(loader))


def decoded(folder, member, data, decoder=None):
    """Return what the loader makes of one member of another tool's shard."""
    path = write_tar(folder / f"{len(list(folder.iterdir()))}.tar", [(f"k.{member}", data)])
    return first(sl.open(path).batch(1).decode({member: decoder}))[member][0]
