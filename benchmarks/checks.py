"""Whether two epochs hold the same samples."""

from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh3_64_hexdigest

from benchmarks.batching import CORES
from benchmarks.workload import Batch, Summary


class DisagreementError(Exception):
    """A contestant did not deliver what the workload asks for."""


@dataclass(frozen=True, slots=True, eq=False)
class Roughly:
    """Statistics of randomly augmented data, which agree only within a tolerance."""

    values: list[float]
    tolerance: float

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Roughly) and np.allclose(self.values, other.values, rtol=0, atol=self.tolerance)


@dataclass(slots=True)
class Tally:
    """The facts that every workload checks: count, batch size, shapes, dtypes and labels."""

    labels: list[int] = field(default_factory=list)
    layouts: set[str] = field(default_factory=set)
    largest: int = 0

    def add(self, batch: Batch, member: str, fixed_shape: tuple[int, ...]) -> None:
        values, labels = batch[member], batch["cls"]
        self.labels += labels.tolist()
        self.layouts.add(f"{values.dtype} {fixed_shape}, contiguous {values.is_contiguous()}, labels {labels.dtype}")
        self.largest = max(self.largest, len(values))

    def summary(self) -> Summary:
        labels = np.array(self.labels)
        return {
            "count": len(labels),
            "batch size": self.largest,
            "layouts": self.layouts,
            "labels": xxh3_64_hexdigest(np.sort(labels).tobytes()),
            "order": xxh3_64_hexdigest(labels.tobytes()),
        }


def compare(name: str, found: Summary, expected: Summary) -> None:
    """Raise unless `found` holds the samples of `expected`, which is in stored order, in another order."""
    # Each worker of a streaming peer batches its own share, which in a tiny dataset never fills a batch.
    tiny = isinstance(expected["count"], int) and expected["count"] < 2 * CORES * expected["batch size"]
    exempt = ("order", "batch size") if tiny else ("order",)
    faults = [
        f"{fact} is {found[fact]}, not {expected[fact]}"
        for fact in expected
        if fact not in exempt and found[fact] != expected[fact]
    ]
    if found["order"] == expected["order"]:
        faults.append("the epoch is not shuffled")
    if faults:
        raise DisagreementError(f"{name}: {'; '.join(faults)}")
