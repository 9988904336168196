"""How near each workload comes to what its kernels could do with no Python around them, on all cores."""

import mmap
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from time import perf_counter, thread_time
from unittest import mock

import numba
import numpy as np

import shardline as sl
from benchmarks import report
from benchmarks.batching import CORES
from benchmarks.conditions import chosen_subjects, rate
from benchmarks.libraries import shardline as library
from benchmarks.workload import Job
from benchmarks.workloads import features, tokens
from shardline.shards.compiler import Kernel
from shardline.shards.native import address_of, clear, copy

NAMES = ("photos", "photos_centre", "photos_large", "small_32", "small_64x128", "tokens", "packed", "features")
# The batch size, and the rows of each array.
GATHERED = {"tokens": (tokens.BATCH, 1), "features": (features.BATCH, features.CHANNELS)}


def kernels_alone(job: Job) -> float:
    """Samples a second if an epoch took only the processor time of its kernels that release the GIL."""
    spent, call = [], Kernel.__call__

    def timed(kernel: Kernel, *arguments: object) -> object:
        began = thread_time()
        result = call(kernel, *arguments)
        spent.append((thread_time() - began) * kernel.targetoptions["nogil"])
        return result

    with mock.patch.object(Kernel, "__call__", timed):
        return sum(job.epoch()) * CORES / sum(spent)


@numba.njit(nogil=True)
def _gather(addresses: np.ndarray, widths: np.ndarray, batch: int, rows: int, out: np.ndarray) -> None:
    for first in range(0, len(widths), batch):
        target, widest = address_of(out), widths[first : first + batch].max()
        for i in range(first, min(first + batch, len(widths))):
            for row in range(rows):
                copy(target, addresses[i] + row * widths[i], widths[i])
                clear(target + widths[i], widest - widths[i])
                target += widest


class BareGather:
    """Pads shuffled arrays from mapped tars into one reused buffer for each core, with no labels, keys or checksums."""

    def __init__(self, folder: Path, batch: int, rows: int) -> None:
        self._batch, self._rows, self._tars, addresses, widths = batch, rows, [], [], []
        for path in sorted(folder.glob("*.tar")):
            with path.open("rb") as file:
                self._tars.append(np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8))
            columns = sl.open(path).columns
            widths.append(4 * columns["npy.last_length" if rows > 1 else "npy.length"])
            ends = self._tars[-1].ctypes.data + columns["npy.offset"] + columns["npy.bytes"]
            addresses.append(ends - rows * widths[-1])
        self._addresses, self._widths = np.concatenate(addresses), np.concatenate(widths)
        self._buffers = np.ones((CORES, batch * rows * self._widths.max()), np.uint8)

    def rate(self) -> float:
        shares = np.array_split(np.random.default_rng().permutation(len(self._widths)), CORES)
        jobs = [(self._addresses[at], self._widths[at], self._batch, self._rows) for at in shares]
        with ThreadPoolExecutor(CORES) as pool:
            began = perf_counter()
            list(pool.map(lambda job, out: _gather(*job, out), jobs, self._buffers))
            return len(self._widths) / (perf_counter() - began)


def main() -> None:
    subjects = chosen_subjects("limits", __doc__, NAMES)
    print(f"# On {report.MACHINE}\n\n| Workload | Of its kernels alone | Of a bare gather |\n|---|--:|--:|")
    for subject in subjects:
        name, workload, source = subject.name, subject.workload, subject.source
        with tempfile.TemporaryDirectory() as scratch:
            library.write(folder := Path(scratch), workload.samples(source), workload.member, source.count)
            job = subject.start(folder)
            bare = BareGather(folder, *GATHERED[name]) if name in GATHERED else None
            # The first two rounds compile and warm up.
            rounds = [(rate(job, 0.3), kernels_alone(job), bare and bare.rate()) for _ in range(7)][2:]
        shares = (f"{median(row[0] / row[at] for row in rounds):.0%}" if rounds[0][at] else "" for at in (1, 2))
        print(f"| {name} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
