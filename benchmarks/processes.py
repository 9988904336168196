"""A heavy pure-Python `map` on threads and in processes. Only processes can gain from a second core."""

import argparse
import random
import tempfile
from statistics import median
from time import perf_counter
from typing import Any

import shardline as sl
from benchmarks import simulation
from benchmarks.report import MACHINE

SAMPLES, TURNS, BATCH = 2048, 20_000, 32
CASES = {"1 process": (True, 1), "2 processes": (True, 2), "1 thread": (False, 1), "2 threads": (False, 2)}


def heavy(sample: dict[str, Any], rng: Any) -> dict[str, Any]:
    walk, place = random.Random(int(rng.integers(1 << 62))), sample["cls"]
    for _ in range(TURNS):
        place += 1 if walk.random() < 0.5 else -1
    return {"place": place}


def _epoch(loader: sl.Loader) -> tuple[float, list[int]]:
    loader.set_epoch(0)
    began = perf_counter()
    places = [place for batch in loader for place in batch["place"].tolist()]
    return len(places) / (perf_counter() - began), places


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.processes", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of samples")
    parser.add_argument("--rounds", type=int, default=5, help="timed epochs, after one that starts the processes")
    given = parser.parse_args()
    count, rates, outputs = max(int(SAMPLES * given.scale), 1), {}, []
    with tempfile.TemporaryDirectory() as work:
        with sl.Writer(work) as out:
            for number in range(count):
                out.write(str(number), {"cls": number})
        batches = sl.open(work).shuffle().batch(BATCH).decode()
        for name, (processes, workers) in CASES.items():
            with batches.map(heavy, processes=processes).prefetch(workers=workers, to="numpy") as loader:
                epochs = [_epoch(loader) for _ in range(given.rounds + 1)]
            rates[name] = [rate for rate, _ in epochs[1:]]
            outputs += [places for _, places in epochs]
    if any(places != outputs[0] for places in outputs):
        raise SystemExit("FAILED: the results depend on the workers")
    print(f"## A pure-Python map on {MACHINE}\n")
    print(f"{count:,} samples, each a random walk of {TURNS:,} steps. All cases give the same results.\n")
    base = median(rates["1 process"])
    rows = (
        [name, f"{median(own):,.0f}", f"{min(own):,.0f} to {max(own):,.0f}", f"{median(own) / base:.2f}x"]
        for name, own in rates.items()
    )
    simulation.table(["Workers", "Median samples/s", "Range", "Against 1 process"], rows)


if __name__ == "__main__":
    main()
