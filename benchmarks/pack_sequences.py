"""Time `shardline pack segmentation` and `shardline pack text`, from the start of the process to its end.

Every packed sample is then compared with its source, off the clock.
At scale 10 the shards of the videos take about 9 GB. Their source files are hard links, which add under 1 GB.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import shardline as sl
from benchmarks import packing, report
from benchmarks.workload import Source
from benchmarks.workloads import segmentation, sentences


def _videos(root: Path, count: int) -> Path:
    distinct = min(count, segmentation.WORKLOAD.count)
    segmentation.write_loose(root, Source(distinct, None))
    for index in range(distinct, count):
        for name in ("features/{:09d}.npy", "groundTruth/{:09d}.txt"):
            os.link(root / name.format(index % distinct), root / name.format(index))
    return root


def _text(root: Path, count: int) -> Path:
    return sentences.write_loose(root, Source(count, None))


def _same_videos(packed: sl.Dataset, root: Path) -> bool:
    classes = np.array(packed.metadata["classes"])
    return all(
        np.array_equal(batch["features"][0], np.load(root / "features" / f"{key}.npy"))
        and classes[batch["targets"][0]].tolist() == (root / "groundTruth" / f"{key}.txt").read_text().split()
        for batch in packed.batch(1).collate(sl.collators.Segmentation()).prefetch(to="numpy")
        for key in batch["__key__"]
    )


def _same_text(packed: sl.Dataset, path: Path) -> bool:
    layout = sl.collators.Sentences()
    batches = packed.batch(4096).collate(layout).prefetch(to="numpy")
    found = (words for batch in batches for words in layout.words(batch["x_eos"], packed.metadata))
    with path.open() as lines:
        return all(words == line.split() for words, line in zip(found, lines, strict=True))


_KINDS = {
    "segmentation": (segmentation.WORKLOAD.count, _videos, _same_videos),
    "text": (sentences.WORKLOAD.count, _text, _same_text),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pack_sequences", description=__doc__)
    parser.add_argument("--scale", type=float, default=10, help="multiplies the workloads' numbers of samples")
    parser.add_argument("--work", type=Path, default=".bench", help="where the files lie meanwhile")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    print(f"# Packing on {report.MACHINE}\n")
    print(packing.HEADER)
    for kind, (usual, write, agrees) in _KINDS.items():
        with TemporaryDirectory(dir=given.work) as name:
            folder, count = Path(name).absolute(), max(round(usual * given.scale), 1)
            # A first small run compiles the kernels, which happens once for an installation.
            packing.run(kind, write(folder / "small", 1), folder / "out", 1)
            run = packing.run(kind, write(folder / "source", count), folder / "out", count, agrees)
            print(run.row(kind), flush=True)


if __name__ == "__main__":
    main()
