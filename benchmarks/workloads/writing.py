"""The token arrays, handed to each writer one at a time, until the dataset and its index are complete."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from types import ModuleType

from benchmarks import arrays
from benchmarks.batching import in_order
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Workload
from benchmarks.workloads import tokens


@cache
def samples(source: Source) -> list[Sample]:
    """Held in memory so that only writing is timed. Above scale 1 the arrays repeat under new keys."""
    distinct = tokens.samples(replace(source, count=min(source.count, tokens.WORKLOAD.count)))
    return [(f"{index:09d}", *sample[1:]) for index, sample in zip(range(source.count), cycle(distinct))]


@dataclass
class _Write(Job):
    library: ModuleType
    folder: Path
    source: Source
    read: Callable[..., Job]

    def reset(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def epoch(self) -> Iterator[int]:
        self.library.write(self.folder, samples(self.source), "npy", self.source.count)
        yield self.source.count

    def output(self) -> Iterable[Batch]:
        self.reset()
        sum(self.epoch())
        return self.read(self.library, self.folder, self.source).output()


_peer = partial(_Write, read=partial(tokens.peer, workers=0))

WORKLOAD = Workload(
    describe=lambda source: "token arrays with a label, written one at a time, index included",
    count=tokens.WORKLOAD.count,
    target=2,
    member=None,
    samples=samples,
    reference=lambda source: in_order(samples(source), tokens.BATCH, tokens.collate),
    summarise=arrays.summarise,
    contestants=(
        Contestant("shardline", partial(_Write, read=tokens.shardline)),
        *(Contestant(name, _peer) for name in ("webdataset", "litdata", "mosaic", "datasets")),
    ),
    preload=samples,
)
