"""Documents of token ids, joined and cut into rows of one length, as language models train on them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from xxhash import xxh3_64_hexdigest

from benchmarks import arrays
from benchmarks.batching import WORKERS
from benchmarks.checks import DisagreementError, Roughly
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Summary, Workload

LENGTH, BATCH = 2048, 16
SHORTEST, LONGEST = 16, 4096


def samples(source: Source) -> Iterator[Sample]:
    """Each document counts upwards, so a row shows whether its tokens stayed in order."""
    rng = np.random.default_rng(0)
    for index in range(source.count):
        first = rng.integers(1, 50_000)
        yield f"{index:09d}", np.arange(first, first + arrays.draw_length(rng, SHORTEST, LONGEST), dtype=np.int32), 0


def _reference(source: Source) -> Iterator[torch.Tensor]:
    tokens = np.concatenate([value for _, value, _ in samples(source)])
    yield from torch.from_numpy(np.pad(tokens, (0, -len(tokens) % LENGTH)).reshape(-1, LENGTH)).split(BATCH)


def _summarise(batches: Iterable[torch.Tensor]) -> Summary:
    """LitData drops the end of each chunk that does not fill a row, so the totals agree only roughly."""
    tokens = total = following = largest = 0
    firsts = []
    for batch in batches:
        if batch.dtype != torch.int32 or batch.shape[1] != LENGTH:
            raise DisagreementError(f"a batch is {batch.dtype} {batch.shape}")
        rows, largest = batch.numpy(), max(largest, len(batch))
        tokens, total = tokens + np.count_nonzero(rows), total + rows.sum(dtype=np.int64)
        following += np.count_nonzero(np.diff(rows) == 1)
        firsts.append(rows[:, 0].copy())
    return {
        "count": Roughly([np.log(tokens)], 0.001 + 8 * LENGTH / tokens),
        "batch size": largest,
        "mean token and share in order": Roughly([np.log(total / tokens), following / tokens], 0.01),
        "order": xxh3_64_hexdigest(np.concatenate(firsts).tobytes()),
    }


class _Rows(Job):
    def epoch(self) -> Iterator[int]:
        return map(len, self.output())

    def output(self) -> Iterable[Batch]:
        return (batch[0] if isinstance(batch, tuple) else batch for batch in self.loader)


def _shardline(library: ModuleType, folder: Path, source: Source) -> Job:
    return _Rows(library.shuffled(folder).pack("npy", LENGTH, BATCH).to_tuple("npy").prefetch())


WORKLOAD = Workload(
    describe=lambda source: (
        f"documents of {SHORTEST} to {LONGEST:,} int32 tokens, in batches of {BATCH} rows of {LENGTH:,}, by row"
    ),
    count=60_000,
    target=2,
    member="npy",
    samples=samples,
    reference=_reference,
    summarise=_summarise,
    contestants=(
        Contestant("shardline", _shardline),
        Contestant(
            "litdata",
            lambda library, folder, source, workers: _Rows(library.load_rows(folder, LENGTH, BATCH, workers)),
            {"workers": WORKERS[::-1]},
            store=lambda library, folder, source: library.write_tokens(folder, samples(source)),
        ),
    ),
)
