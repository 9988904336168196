"""shardline, on its defaults."""

from collections.abc import Iterable
from pathlib import Path

import shardline as sl
from benchmarks.workload import Remote, Sample

DISTRIBUTION = "shardline"


def write(folder: Path, samples: Iterable[Sample], member: str, count: int) -> None:
    with sl.Writer(str(folder)) as out:
        for key, value, label in samples:
            out.write(key, {member: value, "cls": label})


def shuffled(folder: Path | Remote) -> "sl.Dataset":
    dataset = sl.open(folder.url, cache=folder.cache) if isinstance(folder, Remote) else sl.open(folder)
    return dataset.shuffle(seed=0)
