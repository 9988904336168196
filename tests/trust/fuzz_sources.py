"""Feed the readers of indexes, records, octrees and meshes mutated files:
`python -m tests.trust.fuzz_sources TRIALS FOLDER`, with NUMBA_BOUNDSCHECK=1 and a NUMBA_CACHE_DIR of its own."""

import contextlib
import gzip
import random
import re
import sys
import warnings
from pathlib import Path

import numpy as np

import shardline as sl
from shardline.codecs import octrees
from shardline.shards import index
from shardline.writers import lmdb_file, meshes, tfrecord_file
from shardline.writers.parts import File
from tests.fuzzing import mutated
from tests.trust.trials import flipped, tally, write_mixed
from tests.writers.records import making

MESH = b"OFF\n5 3 0\n0 0 0\n1.5 0 0\n0 1e1 0\n0 0 -1\n2 2 2\n3 0 1 2\n4 0 1 3 4\n3 2 3 4\n"
NUMBERS = [b"nan", b"inf", b"1e37", b"-1e37", b"1e-37", b"1e-320", b"-1", b"0", b"4", b"99999999999", b"\n", b""]
JPEG = making.picture(8, 8)
BOXES = {f"image/object/bbox/{side}": [0.25] for side in ("xmin", "ymin", "xmax", "ymax")}
EXAMPLES = [
    making.example({"image/encoded": JPEG, "image/object/class/label": [2], **BOXES}),
    making.example({"image": bytes(24), "height": 2, "width": 4, "label": 1}),
]
BOX = making.proto((1, 2), (2, making.proto((2, making.proto((1, 0.1), (2, 0.1), (3, 0.5), (4, 0.5))))))
DATUMS = [
    making.proto((1, 3), (2, 2), (3, 4), (4, bytes(24)), (5, 1)),
    making.proto((1, 2), (2, 1), (3, 2), (6, [1.0, 2.0, 3.0, 4.5])),
    making.proto((1, making.proto((4, JPEG), (7, 1))), (2, 0), (3, [BOX])),
]
TENSORS = making.proto((1, [making.proto((1, [2, 4, 3]), (5, bytes(24))), making.proto((4, [1]))]))


def mesh(rng, folder):
    words = re.split(rb"(\s)", MESH)
    for _ in range(rng.randint(1, 3)):
        words[rng.randrange(0, len(words), 2) if rng.random() < 0.3 else rng.randrange(8, 38, 2)] = rng.choice(NUMBERS)
    (folder / "a.off").write_bytes(b"".join(words) if rng.random() < 0.6 else mutated(MESH, rng))
    read = meshes.read_off(str(folder / "a.off"))
    # The writer reports a mesh that has no extent.
    with contextlib.suppress(ValueError):
        assert meshes.voxelise(*read, 16, 1, rng.uniform(0, 360)).any()


def octree(rng, sound):
    try:
        tree = octrees.decode(data := bytes(mutated(sound, rng, range(28 + 16 * 2))))
    except ValueError as error:
        raise sl.DecodeError(str(error), "") from error
    assert octrees.encode(tree) == data and octrees.to_dense(tree).shape == octrees.dense_shape(tree)


def frames(rng, folder):
    data = rng.choice([bytes, gzip.compress])(making.framed(*EXAMPLES))
    (path := folder / "a.tfrecord").write_bytes(data := mutated(data, rng))
    for _, offset, length, held in tfrecord_file.frames(File.at(str(path))):
        assert bytes(tfrecord_file.payload(held or data[offset : offset + length])) in EXAMPLES


def pages(rng, folder, sound):
    places = [page + at for page in range(0, len(sound), 4096) for at in (*range(0, 24, 2), 40, 120, 128, 4070, 4080)]
    (path := folder / "a.mdb").write_bytes(data := mutated(sound, rng, places))
    assert all(offset + length <= len(data) for _, offset, length in lmdb_file.Database(str(path)).records())


def message(rng, folder):
    """The frame around the message is sound, so the message itself is looked at."""
    options, kind = {"overwrite": True, "workers": 1, "seek_tables": False}, rng.randrange(3)
    record = bytes(mutated(rng.choice([EXAMPLES, DATUMS, [TENSORS]][kind]), rng, range(12)))
    if kind:
        (sl.pack_caffe, sl.pack_caffe2)[kind - 1](making.database(folder / "one", [record]), folder / "out", **options)
    else:
        (folder / "b.tfrecord").write_bytes(making.framed(record))
        sl.pack_tfrecord(folder / "b.tfrecord", folder / "out", **options)


def table(rng, sound, entry):
    footer = range(len(sound) - 8 - int.from_bytes(sound[-8:-4], "little"), len(sound))
    data = bytes(mutated(sound, rng, footer)) if rng.random() < 0.3 else flipped(sound, rng)
    index.load(data, entry, "fuzzed", list)


def main(trials, folder):
    warnings.simplefilter("ignore")
    tree = octrees.encode(np.random.default_rng(0).random((8, 8, 16)) < 0.01)
    database = (
        making.database(folder / "many", [bytes(n * 37 % 3000) for n in range(0, 90, 9)]) / "data.mdb"
    ).read_bytes()
    shard = sl.open(write_mixed(folder / "mixed", 3))._population.selection.catalog.shards[0]
    stored = shard.index_file(None)
    for name, share, trial in (
        ("index files", 1, lambda rng: table(rng, stored, shard.entry)),
        ("meshes", 1, lambda rng: mesh(rng, folder)),
        ("octrees", 1, lambda rng: octree(rng, tree)),
        ("TFRecord frames", 1, lambda rng: frames(rng, folder)),
        ("LMDB pages", 1, lambda rng: pages(rng, folder, database)),
        ("record messages", 10, lambda rng: message(rng, folder)),
    ):
        with tally(f"fuzzed {name}") as counts:
            for seed in range(trials // share):
                try:
                    trial(random.Random(seed))
                    counts["read"] += 1
                except sl.ShardlineError as error:
                    assert not isinstance(error.__cause__, IndexError | MemoryError), (seed, error)
                    counts["refused"] += 1
        assert counts["refused"]


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
