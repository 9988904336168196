"""What seek tables cost when photos are written or indexed, and what they save when random crops are read."""

import argparse
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from xxhash import xxh3_64

import shardline as sl
from benchmarks import report, workloads
from benchmarks.checks import DisagreementError
from benchmarks.workload import Sample, Source

STEPS = ("write", "index", "read")


def _write(folder: Path, samples: Sequence[Sample], tables: bool) -> None:
    with sl.Writer(folder, seek_tables=tables) as out:
        for key, data, label in samples:
            out.write(key, {"jpg": data, "cls": label})


def _timed(action: Callable[[], object]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    action()
    return time.perf_counter() - wall, time.process_time() - cpu


def _round(folder: Path, samples: Sequence[Sample], tables: bool) -> tuple[list[tuple[float, float]], int, str]:
    """Return the wall and processor seconds of each of STEPS, the bytes of the tables and a digest of the crops."""
    times = [_timed(partial(_write, folder, samples, tables))]
    times.append(_timed(partial(sl.index_shards, folder, force=True, seek_tables=tables)))
    loader = sl.open(folder).shuffle(seed=0).batch(16).decode({"jpg": sl.Image(224, "random")}).prefetch(to="numpy")
    digest = xxh3_64()
    for batch in loader:
        digest.update(batch["jpg"])
    times.append(_timed(lambda: sum(1 for _ in loader)))
    loader.close()
    size = sum(path.stat().st_size for path in folder.rglob("*.seek"))
    shutil.rmtree(folder)
    return times, size, digest.hexdigest()


def _measure(name: str, source: Source, rounds: int, folder: Path) -> None:
    workload = workloads.load(name)
    samples = list(workload.samples(source))
    _round(folder, samples[:2], True)
    built, bare = zip(*([_round(folder, samples, on) for on in (True, False)] for _ in range(rounds)), strict=True)
    if len({digest for *_, digest in built + bare}) > 1:
        raise DisagreementError("the tables change the crops")
    share = built[0][1] / sum(len(data) for _, data, _ in samples)
    print(f"## {name}\n\n{len(samples):,} {workload.describe(source).partition(':')[0]}. Tables add {share:.1%}.\n")
    print("| Step | Tables | Median images/s | Processor ms an image |\n|---|---|--:|--:|")
    for at, step in enumerate(STEPS):
        for label, results in (("yes", built), ("no", bare)):
            wall, cpu = (median(times[at][clock] for times, *_ in results) / len(samples) for clock in range(2))
            print(f"| {step} | {label} | {1 / wall:,.0f} | {1000 * cpu:.2f} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.seek_tables", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of photos")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--photos", type=Path, default="../shared/data/imagenet", help="synthetic ones if absent")
    parser.add_argument("--work", type=Path, help="where the shards are written")
    given = parser.parse_args()
    print(f"# Seek tables on {report.MACHINE}\n")
    with TemporaryDirectory(dir=given.work) as work:
        for name in ("photos", "photos_large"):
            count = max(2, round(workloads.load(name).count * given.scale))
            _measure(
                name, Source(count, given.photos if given.photos.is_dir() else None), given.rounds, Path(work, name)
            )


if __name__ == "__main__":
    main()
