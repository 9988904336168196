"""What a run measures. Rates are samples a second, and memory is in bytes."""

from dataclasses import dataclass, field
from statistics import median

from benchmarks.memory import Memory
from benchmarks.workload import SUBJECT, Settings


@dataclass(slots=True)
class Entry:
    """One contestant's figures. Only shardline has `first_epoch` and `added_memory`."""

    version: str
    settings: Settings = field(default_factory=dict)
    trials: list[tuple[Settings, float]] = field(default_factory=list)
    rounds: list[float] = field(default_factory=list)
    first_epoch: float | None = None
    added_memory: Memory | None = None

    @property
    def rate(self) -> float:
        return median(self.rounds)


@dataclass(slots=True)
class Result:
    workload: str
    description: str
    count: int
    target: float
    entries: dict[str, Entry]

    @property
    def fastest_peer(self) -> str | None:
        peers = (name for name in self.entries if name != SUBJECT)
        return max(peers, key=lambda name: self.entries[name].rate, default=None)

    @property
    def ratios(self) -> list[float]:
        """shardline's rate over the fastest peer's, round by round. Empty unless both ran."""
        if SUBJECT not in self.entries or not self.fastest_peer:
            return []
        ours, theirs = self.entries[SUBJECT].rounds, self.entries[self.fastest_peer].rounds
        return [our / their for our, their in zip(ours, theirs, strict=False)]

    @property
    def met(self) -> bool | None:
        return median(self.ratios) >= self.target if self.ratios else None
