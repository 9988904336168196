"""What a run measures. Rates are samples a second, and memory is in bytes."""

from dataclasses import dataclass, field
from statistics import median

from benchmarks.memory import Memory
from benchmarks.workload import SUBJECT, Settings


@dataclass(slots=True)
class Entry:
    """One contestant's figures.

    Only a baseline has a `target`, and only shardline has `first_epoch` and `added_memory`."""

    version: str
    target: float | None = None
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
        peers = (name for name, entry in self.entries.items() if name != SUBJECT and not entry.target)
        return max(peers, key=lambda name: self.entries[name].rate, default=None)

    @property
    def comparisons(self) -> list[tuple[str, float, list[float]]]:
        """The fastest peer and each baseline, with the target and shardline's ratio to it round by round."""
        targets = {name: entry.target for name, entry in self.entries.items() if entry.target}
        if self.fastest_peer:
            targets[self.fastest_peer] = self.target
        ours = self.entries[SUBJECT].rounds if SUBJECT in self.entries else []
        return [
            (name, target, [our / their for our, their in zip(ours, self.entries[name].rounds, strict=False)])
            for name, target in targets.items()
            if ours
        ]
