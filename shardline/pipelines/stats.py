"""Where a loader's time goes."""

from time import perf_counter
from typing import Any

STAGES = ("load", "decode", "process", "transfer")
LOAD, DECODE, PROCESS, TRANSFER = range(4)


class Clock:
    """One thread's stopwatch. Each lap is booked to a stage."""

    __slots__ = ("_last", "seconds")

    def __init__(self) -> None:
        self.seconds, self._last = [0.0] * len(STAGES), perf_counter()

    def lap(self, stage: int | None) -> None:
        """Book the time since the last lap, or with None drop it."""
        now = perf_counter()
        if stage is not None:
            self.seconds[stage] += now - self._last
        self._last = now

    def add(self, other: "Clock") -> None:
        for stage, seconds in enumerate(other.seconds):
            self.seconds[stage] += seconds


class Stats:
    """The totals over all batches that a loader has delivered."""

    def __init__(self) -> None:
        self.clock, self.waited = Clock(), 0.0
        self.batches = self.samples = self.skipped = 0

    def report(self) -> dict[str, Any]:
        times = dict(zip(STAGES, self.clock.seconds, strict=True))
        slowest = max(times, key=times.__getitem__) if self.batches else None
        counts = {"batches": self.batches, "samples": self.samples, "skipped": self.skipped}
        return {**counts, **times, "waited": self.waited, "slowest": slowest}
