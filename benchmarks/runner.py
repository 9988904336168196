"""The inside of a contestant's process: it carries out one call at a time and is idle in between."""

import gc
import os
import resource
import shutil
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks import workloads
from benchmarks.batching import WORKERS
from benchmarks.workload import Job, Remote, Settings, Source, Summary


class Runner:
    job: Job

    def __init__(self, workload: str, contestant: str) -> None:
        self.workload = workloads.load(workload)
        self.contestant = next(entry for entry in self.workload.contestants if entry.name == contestant)
        self.library = self.contestant.library()

    def version(self) -> str:
        return f"{self.library.DISTRIBUTION} {version(self.library.DISTRIBUTION)}"

    def store(self, folder: Path, source: Source) -> None:
        """Write the samples in this contestant's format. `folder` appears only when they are complete."""
        unfinished = folder.with_suffix(".part")
        for stale in (folder, unfinished):
            shutil.rmtree(stale, ignore_errors=True)
        if self.contestant.store:
            self.contestant.store(self.library, unfinished, source)
        else:
            self.library.write(unfinished, self.workload.samples(source), self.workload.member, source.count)
        unfinished.rename(folder)

    def preload(self, source: Source) -> None:
        self.workload.preload(source)

    def start(self, folder: Path, source: Source, settings: Settings) -> None:
        self.job = self.contestant.start(self.library, folder, source, **settings)
        # Ends the workers of the job before this one.
        gc.collect()

    def time_epochs(self, seconds: float) -> float:
        """Samples a second over whole epochs, their starts included: at least one, and for at least `seconds`."""
        samples, elapsed = 0, 0.0
        while not samples or elapsed < seconds:
            self.job.reset()
            began = perf_counter()
            samples += sum(self.job.epoch())
            elapsed += perf_counter() - began
        # shardline begins the next epoch's first batch. Each trial gets one from the last, so it must pay for one.
        began = perf_counter()
        for thread in threading.enumerate():
            if thread.name.startswith("shardline-worker"):
                thread.join()
        return samples / (elapsed + perf_counter() - began)

    def time_cold(self, remote: Remote, source: Source, settings: Settings) -> tuple[float, float]:
        """Seconds from before opening to the first batch, and to the end of the epoch. A resume stops at the first."""
        self.job = Job(())
        gc.collect()
        if remote.rank:
            os.environ.update(RANK=str(remote.rank[0]), WORLD_SIZE=str(remote.rank[1]))
        began = perf_counter()
        self.job = self.contestant.start(self.library, remote, source, **settings)
        if remote.state:
            self.job.loader.load_state_dict(remote.state)
        next(steps := self.job.epoch())
        first = perf_counter() - began
        if remote.state:
            self.job = Job(())
        else:
            sum(steps)
        return first, perf_counter() - began

    def state_at_half(self, source: Source) -> Any:
        """Return the loader's state in the middle of an epoch, if it has any."""
        seen = 0
        for count in self.job.epoch() if hasattr(self.job.loader, "state_dict") else ():
            if (seen := seen + count) >= source.count // 2:
                return self.job.loader.state_dict()
        return None

    def time_steps(self, seconds: float) -> float:
        """Samples a second once under way, without waiting for a slow contestant to finish its epoch."""
        steps = self._steps()
        # Workers deliver in bursts, so the clock is read only after whole turns of them.
        turn = 2 * WORKERS[1]
        sum(islice(steps, turn))
        samples, began = 0, perf_counter()
        while (elapsed := perf_counter() - began) < seconds:
            samples += sum(islice(steps, turn))
        return samples / elapsed

    def _steps(self) -> Iterator[int]:
        while True:
            self.job.reset()
            yield from self.job.epoch()

    def summarise(self) -> Summary:
        return self.workload.summarise(self.job.output())


def serve(connection: Connection, runner: Runner) -> None:
    """Answer each (method, arguments) with (result, traceback), until None arrives."""
    while request := connection.recv():
        method, arguments = request
        try:
            connection.send((getattr(runner, method)(*arguments), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


if __name__ == "__main__":
    # Peers wrap read-only bytes in tensors that they only read, which saves a copy.
    warnings.filterwarnings("ignore", "The given .* is not writable")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    serve(Connection(int(sys.argv[1])), Runner(*sys.argv[2:]))
