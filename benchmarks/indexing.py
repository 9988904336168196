"""Time `index` on tars that `tarfile` wrote, beside a `tarfile` scan that only notes each member's place."""

import argparse
import io
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

import shardline as sl
from benchmarks import report
from benchmarks.batching import CORES, SHARDS
from benchmarks.workload import Sample, Source
from benchmarks.workloads import photos, tokens


def write_foreign(folder: Path, samples: Iterable[Sample], member: str, count: int) -> list[Path]:
    """Write shards as webdataset does by default, with an extended header for each member's time."""
    folder.mkdir(parents=True)
    remaining, paths = iter(samples), [folder / f"{number:04d}.tar" for number in range(SHARDS)]
    for path in paths:
        with tarfile.open(path, "w") as tar:
            for key, value, label in islice(remaining, -(-count // SHARDS)):
                if isinstance(value, np.ndarray):
                    np.save(stream := io.BytesIO(), value)
                    value = stream.getvalue()
                for name, data in (("cls", b"%d" % label), (member, value)):
                    info = tarfile.TarInfo(f"{key}.{name}")
                    info.size, info.mtime = len(data), 1.5
                    tar.addfile(info, io.BytesIO(data))
    return paths


def places(path: Path) -> list[tuple[int, int]]:
    with tarfile.open(path) as tar:
        return [(info.offset_data, info.size) for info in tar if not info.name.endswith(".cls")]


def seconds(work: Callable[[], object]) -> float:
    began = perf_counter()
    work()
    return perf_counter() - began


def race(folder: Path, paths: list[Path], member: str, rounds: int, pool: ProcessPoolExecutor, **options: bool) -> str:
    def scan() -> list[tuple[int, int]]:
        return [place for found in pool.map(places, paths) for place in found]

    index = partial(sl.index_shards, folder, force=True, **options)
    index()
    columns = sl.open(folder).columns
    if scan() != list(zip(columns[f"{member}.offset"].tolist(), columns[f"{member}.bytes"].tolist(), strict=True)):
        raise SystemExit("FAILED: the index and tarfile disagree")
    times = [(seconds(index), seconds(scan), seconds(lambda: list(map(places, paths)))) for _ in range(rounds)]
    ratios = (median(row[column] / row[0] for row in times) for column in (2, 1))
    size, ours = sum(path.stat().st_size for path in paths) / 1e6, median(row[0] for row in times)
    return f"{size:,.0f} | {ours:.2f} | " + " | ".join(f"{ratio:.2f}x" for ratio in ratios)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.indexing", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--photos", type=Path, default="../shared/data/imagenet")
    given = parser.parse_args()
    print(f"# Indexing on {report.MACHINE}. Target: 10x\n")
    print(f"| Shards | MB | Seconds | Over tarfile | Over tarfile in {CORES} processes |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(CORES) as pool:
        pool.submit(int).result()  # The workers start before our threads do.
        for name, module, count in (("tokens", tokens, 30_000), ("photos", photos, 4096)):
            source = Source(round(count * given.scale), given.photos if given.photos.is_dir() else None)
            folder, member = Path(scratch, name), module.WORKLOAD.member
            paths = write_foreign(folder, module.samples(source), member, source.count)
            for tables in (True, False) if member == "jpg" else (True,):
                figures = race(folder, paths, member, given.rounds, pool, seek_tables=tables)
                print(f"| {source.count:,} {name}{'' if tables else ', no seek tables'} | {figures} |", flush=True)
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
