"""Read from a faulty S3 server for a long time, with breaks, resumes and loaders made and dropped, and see what grows.

Every epoch must hold each sample once, with the right content.
"""

import argparse
import gc
import itertools
import json
import multiprocessing
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np

import shardline as sl
from benchmarks import memory
from tests.cloud.data import CROPS, Bucket, write_photos
from tests.servers import programs
from tests.servers.proxy import Proxy, flaky
from tests.support import tokens_of, write_tokens

CACHE = 40_000_000
REPORTS = 12
# Allocators keep some of what a busy moment took.
SLACK = {"MB resident": 100, "threads": 8, "open files": 32}


def gauges(cache: Path) -> dict[str, float]:
    gc.collect()
    return {
        "MB resident": memory.read(os.getpid()).resident / 1e6,
        "threads": len(os.listdir("/proc/self/task")),
        "open files": len(os.listdir("/proc/self/fd")),
        "MB cached": sum(path.stat().st_blocks * 512 for path in cache.glob("data/*")) / 1e6,
    }


def one_epoch(url: str, cache: Path, rng: random.Random) -> int:
    """Go through an epoch in stretches, each with a loader of its own. Return the number of loaders."""
    seed, state, seen = rng.randrange(1 << 30), None, []
    for loaders in itertools.count(1):
        dataset = sl.open(url, cache=cache, cache_size=CACHE, storage_options={"timeout": 2}).shuffle(seed)
        batches = dataset.batch(16).decode(CROPS) if url.endswith("photos") else dataset.batch(200).decode().pad()
        loader = batches.prefetch(to="numpy")
        if state:
            loader.load_state_dict(json.loads(state))
        for batch in loader:
            numbers = list(map(int, batch["__key__"]))
            assert batch["cls"].tolist() == [number % (10 if "jpg" in batch else 7) for number in numbers]
            if "npy" in batch:
                assert np.array_equal(batch["npy"][0, : batch["npy_lengths"][0]], tokens_of(numbers[0]))
            seen += numbers
            if len(seen) < len(dataset) and rng.random() < 0.03:
                break
        else:
            assert sorted(seen) == list(range(len(dataset)))
            return loaders
        state = json.dumps(loader.state_dict())
        if rng.random() < 0.5:
            loader.close()
    raise AssertionError


def soak(urls: list[str], cache: Path, seconds: float) -> None:
    rng, began, rows = random.Random(0), time.monotonic(), []
    epochs = loaders = 0
    for report in range(1, REPORTS + 1):
        while time.monotonic() < began + seconds * report / REPORTS or epochs < report:
            loaders += one_epoch(rng.choice(urls), cache, rng)
            epochs += 1
        rows.append(gauges(cache))
        counts = {"s": time.monotonic() - began, "epochs": epochs, "loaders": loaders}
        print(", ".join(f"{value:.0f} {name}" for name, value in (counts | rows[-1]).items()), flush=True)
    early, late = rows[: REPORTS // 3], rows[-REPORTS // 3 :]
    grown = [name for name, slack in SLACK.items() if min(r[name] for r in late) > max(r[name] for r in early) + slack]
    grown += ["MB cached"] * (max(row["MB cached"] for row in rows) > CACHE / 1e6)
    if grown:
        raise SystemExit(f"These grew: {', '.join(grown)}.")
    print("Nothing grew.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    seconds = 60 * parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as scratch, programs.s3(Path(scratch, "server")) as endpoint:
        client, urls = programs.s3_client(endpoint), []
        for name, write, count in (("photos", write_photos, 800), ("tokens", write_tokens, 12_000)):
            urls.append(Bucket(client, "data", name).upload(write(Path(scratch, name), count, "5MB")))
        with Proxy(endpoint, latency=0.01, rule=flaky(0.1)) as proxy:
            os.environ.update(programs.OFFLINE, AWS_ENDPOINT_URL=proxy.url)
            # In a process of its own, so that the proxy's threads and sockets do not count.
            reader = multiprocessing.get_context("spawn").Process(
                target=soak, args=(urls, Path(scratch, "cache"), seconds)
            )
            reader.start()
            reader.join()
            print(f"{len(proxy.faults):,} of {len(proxy.requests):,} requests met a fault.")
    raise SystemExit(reader.exitcode)


if __name__ == "__main__":
    main()
