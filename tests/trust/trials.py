"""What the trials share. SHARDLINE_TRIALS multiplies their numbers, and `pytest -s` shows what came of them."""

import collections
import contextlib
import os

import numpy as np

import shardline as sl
from tests.codecs.photos import picture, saved
from tests.support import tokens_of

TIMES = float(os.environ.get("SHARDLINE_TRIALS", "1"))


def trials(count):
    return range(int(count * TIMES))


@contextlib.contextmanager
def tally(title):
    counts = collections.Counter()
    yield counts
    print(f"\n{title}: {sum(counts.values()):,} trials, {dict(counts)}", flush=True)


def write_mixed(location, count=8, shard_size="45KB", **options):
    """Samples that take each way into a batch: a photo with a seek table, an array, an integer and JSON."""
    with sl.Writer(location, shard_size, metadata={"classes": list("abc")}, **options) as out:
        for n in range(count):
            members = {"jpg": saved(picture(96, 128, n), quality=90), "npy": tokens_of(n), "cls": n % 3, "json": [n]}
            out.write(f"k{n}", members, speaker=n % 2, note=f"note {n}")
    return location


def mixed_loader(dataset, **options):
    fields = {"jpg": sl.Image(8, "random", scale=(0.05, 0.2)), "npy": None, "cls": int, "json": None}
    batches = dataset.shuffle(0).bucket("npy.length", size=4).decode({**fields, "speaker": sl.Column()})
    return batches.pad().prefetch(**{"to": "numpy", "workers": 0, **options})


def frozen(batches):
    return [{name: np.asarray(value).tolist() for name, value in batch.items()} for batch in batches]


def seen(source, **options):
    """Return all that a user can get from a dataset of `write_mixed`."""
    dataset = sl.open(source, **options)
    with mixed_loader(dataset) as loader:
        return frozen(loader), dict(dataset.metadata), dataset.columns["note"].tolist()


def outcome(read, expected):
    """Return "same" or "refused". Other data, or another kind of error, fails the test."""
    try:
        found = read()
    except sl.ShardlineError as error:
        assert error.cause and error.remedy
        return "refused"
    assert found == expected
    return "same"


def flipped(data, rng):
    out = bytearray(data)
    out[rng.randrange(len(out))] ^= 1 << rng.randrange(8)
    return bytes(out)


@contextlib.contextmanager
def holding(path, data):
    """Let a file hold other bytes for a while. As with rot on a disk, its time stays the same."""
    before, status = path.read_bytes(), path.stat()
    try:
        path.write_bytes(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        yield
    finally:
        path.write_bytes(before)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
