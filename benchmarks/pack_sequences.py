"""Time `shardline pack segmentation` and `shardline pack text`, from the start of the process to its end.

At scale 10 the shards of the videos take about 9 GB. Their source files are hard links, which add under 1 GB.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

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


_KINDS = {
    "segmentation": (segmentation.WORKLOAD.count, _videos),
    "text": (sentences.WORKLOAD.count, lambda root, count: sentences.write_loose(root, Source(count, None))),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pack_sequences", description=__doc__)
    parser.add_argument("--scale", type=float, default=10, help="multiplies the workloads' numbers of samples")
    parser.add_argument("--work", type=Path, default=".bench", help="where the files lie meanwhile")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    print(f"# Packing on {report.MACHINE}\n")
    print(packing.HEADER)
    for kind, (usual, write) in _KINDS.items():
        with TemporaryDirectory(dir=given.work) as name:
            folder, count = Path(name).absolute(), max(round(usual * given.scale), 1)
            # A first small run compiles the kernels, which happens once for an installation.
            packing.run(kind, write(folder / "small", 1), folder / "out", 1)
            print(packing.run(kind, write(folder / "source", count), folder / "out", count).row(kind), flush=True)


if __name__ == "__main__":
    main()
