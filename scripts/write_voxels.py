"""Pack meshes or volumes: python scripts/write_voxels.py OUT [--root FOLDER] [--store dense]

With no --root, it makes up a small set of meshes in the layout of ModelNet.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import shardline as sl

# The radius of each shape from bottom to top.
PROFILES = {
    "ball": (0, 0.87, 1, 0.87, 0),
    "cone": (1, 0.75, 0.5, 0.25, 0),
    "pipe": (1,) * 5,
    "spool": (1, 0.4, 0.2, 0.4, 1),
}
AROUND = 12


def make_up(root: Path, each: int = 40) -> Path:
    rng, turn = np.random.default_rng(0), np.linspace(0, 2 * np.pi, AROUND, endpoint=False)
    rings = np.arange(5 * AROUND).reshape(5, AROUND)
    beside = np.roll(rings, 1, axis=1)
    faces = np.stack([rings[:-1], beside[:-1], beside[1:], rings[1:]], axis=2).reshape(-1, 4)
    for name, radii in PROFILES.items():
        x, y, z = np.outer(radii, np.cos(turn)), np.outer(radii, np.sin(turn)), np.linspace(-1, 1, 5).repeat(AROUND)
        for number in range(each):
            vertices = np.stack([x.ravel(), y.ravel(), z], axis=1) @ rng.normal(np.eye(3), 0.12)
            path = root / name / ("train" if number % 5 else "test") / f"{name}_{number:04d}.off"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("w") as file:
                np.savetxt(file, vertices, "%.4f", header=f"OFF\n{len(vertices)} {len(faces)} 0", comments="")
                np.savetxt(file, faces, "4 %d %d %d %d")
    return root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the folder for the shards")
    parser.add_argument("--root", help="a folder such as ModelNet10")
    parser.add_argument("--store", choices=("octree", "dense"), default="octree")
    parser.add_argument("--resolution", type=int, default=16)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = given.root or make_up(Path(scratch))
        packed = sl.pack_voxels(source, given.out, store=given.store, resolution=given.resolution, pad=1)
    print(f"Packed {packed.samples} shapes of {len(packed.metadata['classes'])} classes.")
