"""Runs one workload: store, tune, check, then time in interleaved rounds."""

import os
import shutil
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from benchmarks import checks, workloads
from benchmarks.memory import Memory
from benchmarks.process import Process
from benchmarks.results import Entry, Result
from benchmarks.workload import SUBJECT, Settings, Source

ROUND_SECONDS = 1.0
FEWEST_SAMPLES = 32
# Only the fastest peer decides the ratio, and slow peers have the longest epochs. So after the first round only
# this many peers go on, and none whose rate is below this share of the best.
FINALISTS = 2
OUTCLASSED = 0.5


@dataclass(frozen=True, slots=True)
class Options:
    peers: Path
    work: Path
    photos: Path
    scale: float
    rounds: int
    trial_seconds: float
    only: Collection[str]


def tune(options: Mapping[str, Sequence[Any]], measure: Callable[[Settings], float]) -> list[tuple[Settings, float]]:
    """Vary one setting at a time around the best so far. Return the trials, fastest first."""
    first = {name: values[0] for name, values in options.items()}
    trials = [(first, measure(first))]
    for name, values in options.items():
        candidates = [trials[0][0] | {name: value} for value in values[1:]]
        trials += [(settings, measure(settings)) for settings in candidates]
        trials.sort(key=lambda trial: -trial[1])
    return trials


class Contest:
    def __init__(self, name: str, options: Options) -> None:
        self.name, self.options = name, options
        self.workload = workloads.load(name)
        self.contestants = {entry.name: entry for entry in self.workload.contestants if entry.name in options.only}
        count = max(FEWEST_SAMPLES, round(self.workload.count * options.scale))
        self.source = Source(count, options.photos if options.photos.is_dir() else None)
        self.tiny = replace(self.source, count=FEWEST_SAMPLES)
        self.root = options.work / f"{name}-{count}-{self._fingerprint()}"
        self.processes: dict[str, Process] = {}
        self.entries: dict[str, Entry] = {}
        self.baseline = Memory()

    def run(self) -> Result:
        try:
            self._say("preparing")
            self._launch_all()
            expected = self.workload.summarise(self.workload.reference(self.source))
            # Writing back fresh data would take processor time from whoever runs first.
            os.sync()
            for name, process in self.processes.items():
                self._say(f"warming up and checking {name}")
                if name == SUBJECT:
                    self._first_epoch(process)
                else:
                    self._tune(process)
                checks.compare(name, process.call("summarise"), expected)
            self._rounds()
        finally:
            self._close()
        description = self.workload.describe(self.source)
        return Result(self.name, description, self.source.count, self.workload.target, self.entries)

    def _fingerprint(self) -> str:
        """Stored data is reused only for the same samples."""
        digest = xxh3_64(self.workload.describe(self.source).encode())
        for _, value, _ in self.workload.samples(self.tiny):
            digest.update(value)
        return digest.hexdigest()[:8]

    def launch(self, name: str, endpoint: str | None = None) -> Process:
        self.root.mkdir(parents=True, exist_ok=True)
        python = Path(sys.executable) if name == SUBJECT else self.options.peers / "bin" / "python"
        return Process(python, self.name, name, self.root / f"{name}.log", endpoint)

    def _launch_all(self) -> None:
        self.processes = {name: self.launch(name) for name in self.contestants if name != SUBJECT}
        if SUBJECT in self.contestants:
            if self.workload.member:
                # Written anew, as the format may have changed, and by another process, which keeps the first epoch
                # and the memory baseline free of whatever writing leaves behind.
                with closing(self.launch(SUBJECT)) as writer:
                    writer.call("store", self.root / SUBJECT, self.source)
                    writer.call("store", self.root / "tiny", self.tiny)
            self.processes = {SUBJECT: self.launch(SUBJECT), **self.processes}
        for name, process in self.processes.items():
            self.entries[name] = Entry(process.call("version"), self.contestants[name].target)
            if self.workload.member and not (self.root / name).exists():
                process.call("store", self.root / name, self.source)
            process.call("preload", self.source)

    def _first_epoch(self, process: Process) -> None:
        """Time the epoch that verifies checksums, once another dataset has loaded the kernels."""
        self.baseline = process.memory()
        process.call("start", self.root / "tiny", self.tiny, {})
        process.call("time_epochs", 0)
        process.call("start", self.root / SUBJECT, self.source, {})
        self.entries[SUBJECT].first_epoch = self._time(process, 0)

    def _tune(self, process: Process) -> None:
        def measure(settings: Settings) -> float:
            process.call("start", self.root / process.name, self.source, settings)
            return float(process.call("time_steps", self.options.trial_seconds))

        entry = self.entries[process.name]
        if options := self.contestants[process.name].options:
            _read_through(self.root / process.name)
            entry.trials = tune(options, measure)
            entry.settings = entry.trials[0][0]
        process.call("start", self.root / process.name, self.source, entry.settings)

    def _time(self, process: Process, seconds: float) -> float:
        rate: float = process.call("time_epochs", seconds)
        if process.name == SUBJECT:
            entry = self.entries[SUBJECT]
            entry.added_memory = (process.peak - self.baseline).highest(entry.added_memory or Memory())
        return rate

    def _rounds(self) -> None:
        names = list(self.processes)
        for number in range(self.options.rounds):
            self._say(f"round {number + 1} of {self.options.rounds}")
            for name in names:
                self.entries[name].rounds.append(self._time(self.processes[name], ROUND_SECONDS))
            if number == 0:
                peers = [name for name in names if name != SUBJECT and not self.entries[name].target]
                rates = sorted((self.entries[name].rate for name in peers), reverse=True)
                needed = max(min(rates[:FINALISTS], default=0), OUTCLASSED * max(rates, default=0))
                names = [name for name in names if name not in peers or self.entries[name].rate >= needed]
            # So that drift in the machine's speed favours no place in the order.
            names.reverse()

    def _close(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Process.close, self.processes.values()))
        if not self.workload.member:
            for name in (*self.contestants, "tiny"):
                shutil.rmtree(self.root / name, ignore_errors=True)

    def _say(self, message: str) -> None:
        print(f"{self.name}: {message}", file=sys.stderr)


def _read_through(folder: Path) -> None:
    """Bring stored data into the page cache, so that the first settings tried are not the only cold ones."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass
