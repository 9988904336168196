"""Time `shardline pack segmentation` and `shardline pack text`, from the start of the process to its end.

At scale 10 the shards of the videos take about 9 GB. Their source files are hard links, which add under 1 GB.
"""

import argparse
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import shardline as sl
from benchmarks import memory, report
from benchmarks.process import _OFFLINE
from benchmarks.workload import Source
from benchmarks.workloads import segmentation, sentences


def _videos(root: Path, count: int) -> Path:
    distinct = min(count, segmentation.WORKLOAD.count)
    segmentation.write_loose(root, Source(distinct, None))
    for index in range(distinct, count):
        for name in ("features/{:09d}.npy", "groundTruth/{:09d}.txt"):
            os.link(root / name.format(index % distinct), root / name.format(index))
    return root


_KINDS = {
    "segmentation": (segmentation.WORKLOAD.count, _videos),
    "text": (sentences.WORKLOAD.count, lambda root, count: sentences.write_loose(root, Source(count, None))),
}


def _private(pid: int) -> int:
    children = (child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split())
    return memory.read(pid).private + sum(_private(int(child)) for child in children)


def _pack(kind: str, source: Path, out: Path) -> tuple[float, int]:
    """Return the command's seconds, and the most memory that it and its workers held, without pages of mapped files."""
    os.sync()
    command, peak = [sys.executable, "-m", "shardline", "pack", kind, source, out], 0
    began = perf_counter()
    with subprocess.Popen(command, env=os.environ | _OFFLINE, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with suppress(OSError):
                peak = max(peak, _private(child.pid))
            sleep(0.02)
    if child.returncode:
        raise SystemExit(f"FAILED pack {kind}")
    return perf_counter() - began, peak


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pack_sequences", description=__doc__)
    parser.add_argument("--scale", type=float, default=10, help="multiplies the workloads' numbers of samples")
    parser.add_argument("--work", type=Path, default=".bench", help="where the files lie meanwhile")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    print(f"# Packing on {report.MACHINE}\n")
    print("| Command | Samples | Shards, MB | Seconds | Samples/s | MB/s | Peak memory, MB |\n|---|" + "--:|" * 6)
    for kind, (usual, write) in _KINDS.items():
        with TemporaryDirectory(dir=given.work) as name:
            folder, count = Path(name).absolute(), max(round(usual * given.scale), 1)
            # A first small run compiles the kernels, which happens once for an installation.
            _pack(kind, write(folder / "small", 1), folder / "out")
            shutil.rmtree(folder / "out")
            seconds, peak = _pack(kind, write(folder / "source", count), folder / "out")
            if len(sl.open(folder / "out")) != count:
                raise SystemExit(f"FAILED pack {kind}: samples are missing")
            size = sum(path.stat().st_size for path in (folder / "out").glob("*.tar")) / 1e6
        figures = f"{size:,.0f} | {seconds:.1f} | {count / seconds:,.0f} | {size / seconds:,.0f} | {peak / 1e6:,.0f}"
        print(f"| pack {kind} | {count:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
