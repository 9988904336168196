"""Time a run of `shardline pack`, from the start of its process to its end."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep
from typing import NamedTuple

import shardline as sl
from benchmarks import memory
from benchmarks.process import OFFLINE

HEADER = "| Command | Samples | Shards, MB | Seconds | Samples/s | MB/s | Peak memory, MB |\n|---|" + "--:|" * 6


class Run(NamedTuple):
    """`peak` is the most resident memory that the command and its workers held together."""

    count: int
    seconds: float
    written: int
    peak: int

    def row(self, name: str) -> str:
        size, rate = self.written / 1e6, self.count / self.seconds
        figures = (
            f"{size:,.0f} | {self.seconds:.1f} | {rate:,.0f} | {size / self.seconds:,.0f} | {self.peak / 1e6:,.0f}"
        )
        return f"| pack {name} | {self.count:,} | {figures} |"


def _family(pid: int) -> Iterator[int]:
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from _family(int(child))


def run(
    kind: str, source: Path, out: Path, count: int, agrees: Callable[[sl.Dataset, Path], bool] | None = None
) -> Run:
    """Pack into `out`, check that it holds `count` samples and `agrees` with the source, and remove it."""
    os.sync()
    command, peak, began = [sys.executable, "-m", "shardline", "pack", kind, source, out], 0, perf_counter()
    with subprocess.Popen(command, env=os.environ | OFFLINE, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with suppress(OSError):
                peak = max(peak, sum(memory.read(pid).resident for pid in _family(child.pid)))
            sleep(0.02)
    seconds = perf_counter() - began
    if child.returncode or len(sl.open(out)) != count:
        raise SystemExit(f"FAILED pack {kind}: it should have written {count:,} samples")
    if agrees and not agrees(sl.open(out), source):
        raise SystemExit(f"FAILED pack {kind}: the samples differ from the source files")
    written = sum(path.stat().st_size for path in out.glob("*.tar"))
    shutil.rmtree(out)
    return Run(count, seconds, written, peak)
