"""Hugging Face datasets: one memory-mapped Arrow file, read a batch at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from datasets import Dataset, Features, Value
from datasets.arrow_writer import ArrowWriter

from benchmarks.batching import Collate, raw, torch_loader
from benchmarks.workload import Batch, Sample

DISTRIBUTION = "datasets"
_FILE = "data.arrow"
# `take` is fast only on a table of one record batch, so these are as large as a writer can reasonably hold.
_RECORD_BATCH_BYTES = 256 << 20


def write(folder: Path, samples: Iterable[Sample], member: str, count: int) -> None:
    folder.mkdir(parents=True)
    features = Features({"data": Value("binary"), "cls": Value("int64")})
    # This is the writer inside `Dataset.from_generator`, without its fingerprinting and its cache.
    with ArrowWriter(features=features, path=str(folder / _FILE), writer_batch_size=count) as out:
        held = 0
        for _, value, label in samples:
            data = raw(value)
            out.write({"data": data, "cls": label})
            held += len(data)
            if held > _RECORD_BATCH_BYTES:
                out.write_examples_on_file()
                held = 0
        out.finalize()


@dataclass(frozen=True, slots=True)
class _Batches:
    dataset: Dataset
    collate: Collate
    gather: str
    values: str

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitems__(self, indices: list[int]) -> Batch:
        table = self.dataset.data.table.take(indices) if self.gather == "take" else self.dataset[indices]
        column = table["data"]
        values = [value.as_buffer() for value in column] if self.values == "views" else column.to_pylist()
        return self.collate(values, table["cls"].to_numpy())


def load(
    folder: Path, batch_size: int, collate: Collate, workers: int, gather: str = "index", values: str = "bytes"
) -> Iterable[Batch]:
    """`gather` is "index" for `dataset[indices]` or "take" for Arrow's own kernel on the table underneath.
    `values` is "bytes" for copies or "views" for buffers that point into the mapped file."""
    batches = _Batches(Dataset.from_file(str(folder / _FILE)).with_format("arrow"), collate, gather, values)
    return torch_loader(batches, workers, batch_size=batch_size, shuffle=True, collate_fn=lambda batch: batch)
