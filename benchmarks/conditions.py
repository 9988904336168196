"""shardline beyond the warm epoch: beside a busy Python loop, from a cold disk, on others' shards, and at the start."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import perf_counter, process_time, sleep, thread_time

import shardline as sl
from benchmarks import report, workloads
from benchmarks.indexing import seconds, write_foreign
from benchmarks.libraries import shardline as library
from benchmarks.workload import SUBJECT, Job, Source

NAMES = ("photos", "small_32", "tokens", "packed", "features")
SPY_RATE = 200

FIRST_BATCH = """
import os, sys, time
import torch
from benchmarks.conditions import *
class Absent:
    def find_spec(name, *_):
        if name in os.environ.get("ABSENT", "").split():
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
subject = Subject(sys.argv[1], Source(int(sys.argv[3]), None))
began = time.perf_counter()
next(subject.start(Path(sys.argv[2])).epoch())
print(time.perf_counter() - began)
"""


class Subject:
    def __init__(self, name: str, source: Source) -> None:
        self.name, self.source, self.workload = name, source, workloads.load(name)
        self._contestant = next(entry for entry in self.workload.contestants if entry.name == SUBJECT)

    def start(self, folder: Path) -> Job:
        return self._contestant.start(library, folder, self.source)

    def first_batch(self, folder: Path, **env: str) -> float:
        """Seconds from before `open` in a new process. This file imports shardline lazily, so its code loads then.

        The packages in the variable ABSENT seem not to be installed.
        """
        command = [sys.executable, "-c", FIRST_BATCH, self.name, folder, str(self.source.count)]
        return float(subprocess.check_output(command, env=os.environ | env))


def steps(job: Job) -> Iterator[int]:
    while True:
        yield from job.epoch()


def rate(job: Job, at_least: float = 1.0) -> float:
    samples, began = 0, perf_counter()
    while not samples or perf_counter() - began < at_least:
        samples += sum(job.epoch())
    return samples / (perf_counter() - began)


def first_step(job: Job, step: float) -> float:
    """Seconds to an epoch's first batch, once the loop has spent a `step` on the last one. The epoch is then finished,
    or the next would wait for its work to end."""
    sleep(step)
    began = perf_counter()
    next(batches := job.epoch())
    waited = perf_counter() - began
    sum(batches)
    return waited


def evict(folder: Path) -> None:
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def beside_a_loop(job: Job, step_seconds: float) -> tuple[float, float]:
    """Return the shares of a pure-Python loop's time that go to waiting for the GIL, and for batches.

    Time that the loop spends ready to run but without a core is left out: the kernel counts it.
    """

    def queued() -> float:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9

    spins = int(step_seconds / seconds(lambda: [None for _ in range(100_000)]) * 100_000)
    batches, blocked, starved = steps(job), 0.0, 0.0
    next(batches)
    began = perf_counter()
    while perf_counter() - began < 3:
        before = perf_counter() - thread_time() - queued()
        [None for _ in range(spins)]
        blocked += perf_counter() - thread_time() - queued() - before
        starved += seconds(lambda: next(batches))
    return blocked / (perf_counter() - began), starved / (perf_counter() - began)


def serial_share(job: Job) -> float:
    """Return the time during which any thread holds the GIL over the processor time of all, as py-spy samples it."""
    with tempfile.NamedTemporaryFile() as profile:
        command = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "--format=raw"]
        command += [f"--rate={SPY_RATE}", "--duration=4", f"--output={profile.name}", f"--pid={os.getpid()}"]
        spy = threading.Thread(target=subprocess.run, args=(command,), kwargs={"capture_output": True, "check": True})
        spy.start()
        cpu, wall = process_time(), perf_counter()
        while spy.is_alive():
            sum(job.epoch())
        busy = (process_time() - cpu) / (perf_counter() - wall)
        held = sum(int(line.split()[-1]) for line in Path(profile.name).read_text().splitlines())
    return held / (4 * SPY_RATE) / busy


def measure(subject: Subject, scratch: Path) -> dict[str, str]:
    workload, source, own, foreign = subject.workload, subject.source, scratch / "own", scratch / "foreign"
    library.write(own, workload.samples(source), workload.member, source.count)
    os.sync()
    job = subject.start(own)
    for _ in range(2):
        count = sum(1 for _ in job.epoch())
    warm = rate(job)
    step = seconds(lambda: sum(job.epoch())) / count
    gap = median(first_step(job, 2 * step) for _ in range(5))
    blocked, starved = beside_a_loop(job, max(4 * step, 0.01))
    figures = {
        "Samples/s": f"{warm:,.0f}",
        "First epoch": f"{rate(subject.start(own), 0) / warm:.0%}",
        "Serial share": f"{serial_share(job):.0%}",
        "Loop waits for the GIL": f"{blocked:.1%}",
        "Loop waits for batches": f"{starved:.1%}",
        "Between epochs, ms": f"{1e3 * gap:.0f} (a step: {1e3 * step:.1f})",
        "First batch, s": f"{median(subject.first_batch(own) for _ in range(3)):.2f}",
        "Without pandas and SciPy": f"{median(subject.first_batch(own, ABSENT='pandas scipy') for _ in range(3)):.2f}",
        "First ever, s": f"{subject.first_batch(own, NUMBA_CACHE_DIR=str(scratch / 'kernels')):.1f}",
    }
    evict(own)
    figures["Cold disk"] = f"{rate(subject.start(own), 0) / warm:.0%}"
    shutil.rmtree(own)
    write_foreign(foreign, workload.samples(source), workload.member, source.count)
    sl.index_shards(foreign)
    os.sync()
    job = subject.start(foreign)
    for _ in range(2):
        sum(job.epoch())
    return figures | {"Others' shards": f"{rate(job) / warm:.0%}"}


def chosen_subjects(module: str, description: str | None, names: tuple[str, ...]) -> list[Subject]:
    """Return the workloads that the command line names, at the scale that it gives."""
    parser = argparse.ArgumentParser(f"python -m benchmarks.{module}", description=description)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--photos", type=Path, default="../shared/data/imagenet")
    given = parser.parse_args()
    photos = given.photos if given.photos.is_dir() else None
    return [Subject(name, Source(round(workloads.load(name).count * given.scale), photos)) for name in given.workloads]


def main() -> None:
    subjects = chosen_subjects("conditions", __doc__, NAMES)
    print(f"# On {report.MACHINE}\n")
    for arguments in (["-c", "import shardline"], ["-m", "shardline", "--help"]):
        times = (seconds(lambda a=arguments: subprocess.check_output([sys.executable, *a])) for _ in range(5))
        print(f"- `python {' '.join(arguments)}`: {median(times):.2f} s")
    for subject in subjects:
        with tempfile.TemporaryDirectory() as scratch:
            figures = measure(subject, Path(scratch))
        if subject is subjects[0]:
            print(f"\n| Workload | {' | '.join(figures)} |\n|---|{'--:|' * len(figures)}")
        print(f"| {subject.name} | {' | '.join(figures.values())} |", flush=True)


if __name__ == "__main__":
    main()
