"""One rank of 1,024 plans a billion samples in 100,000 shards. The target is under 5 s and 1 GB, also at 90%.

The manifest and the indexes are real and the shards are hollow. Each trial is a new process, timed from `sl.open`
to the positions of its first batch, with torch and shardline imported and the kernels in numba's cache.
"""

import argparse
import importlib
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from time import perf_counter, process_time
from typing import Any

import numpy as np

import shardline as sl
from benchmarks import simulation
from benchmarks.report import MACHINE
from shardline.pipelines import state

SHARDS, SHARD_SAMPLES, RANKS, OTHER_RANKS, RANK = 100_000, 10_000, 1024, 768, 517
PLANS = {
    "batch(256)": lambda data: data.batch(256),
    'bucket("npy.length", budget=65_536)': lambda data: data.bucket("npy.length", budget=65_536),
    'pack("npy", 8192, size=8)': lambda data: data.pack("npy", 8192, size=8),
}
TARGET_SECONDS, TARGET_BYTES = 5, 10**9


def trial(
    folder: Path, name: str, world: int, saved: dict[str, Any] | None
) -> tuple[list[float], int, int, dict[str, Any]]:
    """Return the seconds (until open, `len` and the first batch; of CPU), the peak memory, `len` and a late state."""
    for module in ("torch", "shardline.pipelines.dataset"):
        importlib.import_module(module)
    marks, used = [perf_counter()], process_time()
    data = sl.open(folder)
    marks.append(perf_counter())
    loader = PLANS[name](data.shuffle()).prefetch(rank=RANK, world_size=world)
    if saved:
        loader.load_state_dict(saved)
    steps = len(loader)
    marks.append(perf_counter())
    next(simulation.batches(simulation.plan_of(loader), RANK))
    marks.append(perf_counter())
    seconds = [*(mark - marks[0] for mark in marks[1:]), process_time() - used]
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    late = loader._place.at_start_of(0).after(RANKS, steps * 9 // 10)
    return seconds, peak, steps, state.save(late, loader._population, loader._batching)


def _in_new_process(*arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(trial, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of shards")
    parser.add_argument("--rounds", type=int, default=3, help="trials of each case, after one that warms the caches")
    given = parser.parse_args()
    shards, rng, rows = max(int(SHARDS * given.scale), 1), np.random.default_rng(0), []
    kinds = [np.clip(rng.lognormal(6, 0.8, SHARD_SAMPLES), 1, 8192).astype(np.int64) for _ in range(100)]
    with tempfile.TemporaryDirectory() as work:
        simulation.write(folder := Path(work, "data"), kinds, shards, column="npy.length")
        manifest_bytes = (folder / "shardline.json").stat().st_size
        for name in PLANS:
            late = _in_new_process(folder, name, RANKS, None)[-1]
            places = {"start": (RANKS, None), "90%": (RANKS, late), f"90%, on {OTHER_RANKS}": (OTHER_RANKS, late)}
            for place, resume in places.items():
                trials = [_in_new_process(folder, name, *resume) for _ in range(given.rounds)]
                times, peaks, steps, _ = zip(*trials, strict=True)
                seconds = [median(stage) for stage in zip(*times, strict=True)]
                met = "met" if seconds[2] < TARGET_SECONDS and max(peaks) < TARGET_BYTES else "MISSED"
                figures = f"{steps[0]:,}", *(f"{value:.2f}" for value in seconds), f"{max(peaks) / 1e6:,.0f}"
                rows.append([f"`{name}`", place, *figures, met])
    print(f"## Scale on {MACHINE}\n")
    print(f"{shards * SHARD_SAMPLES:,} samples, {shards:,} shards, a manifest of {manifest_bytes / 1e6:.0f} MB.")
    print(f"Rank {RANK} of {RANKS:,}. Seconds count from the start of `sl.open`; medians of {given.rounds}.\n")
    head = ["Plan", "At", "`len`", "Opened", "`len` known", "First batch", "CPU seconds", "Peak MB", "Target"]
    simulation.table(head, rows)


if __name__ == "__main__":
    main()
