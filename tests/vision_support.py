"""Small re-identification datasets and volumes."""

import io

import numpy as np
import PIL.Image

import shardline as sl

OCTREE = ("grid", "trees", "data", "prefix_leafs")
CUBE = """OFF
8 6 12
0 0 0
2 0 0
2 1 0
0 1 0
0 0 3
2 0 3
2 1 3
0 1 3
4 0 1 2 3
4 4 5 6 7
4 0 1 5 4
4 2 3 7 6
4 1 2 6 5
4 0 3 7 4
"""


def picture(seed=0, size=(64, 128), kind="JPEG", mode="RGB"):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    stream = io.BytesIO()
    PIL.Image.fromarray(pixels).convert(mode).save(stream, kind)
    return stream.getvalue()


def put(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def market(root, people=(2, 7, 10), tested=(1, 3), form="{:04d}_c{}s1_{:06d}_00.jpg", cameras=(1, 3, 3, 6)):
    folders = {"bounding_box_train": people, "query": tested, "bounding_box_test": tested}
    names = [
        f"{folder}/{form.format(person, camera, at)}"
        for folder, persons in folders.items()
        for person in persons
        for at, camera in enumerate(cameras)
    ]
    return put(root, dict.fromkeys(names, picture(size=(8, 16))))


def split(dataset, *names):
    return dataset.where(lambda c: np.isin(c["split"], names))


def written(folder, samples):
    with sl.Writer(folder) as out:
        for number, members in enumerate(samples):
            out.write(f"{number:03d}", members)
    return sl.open(folder)


def whole(dataset, layout, **options):
    """Return all samples as one batch."""
    (batch,) = dataset.batch(len(dataset)).collate(layout).prefetch(to="numpy", **options)
    return batch


def blobs(seed, shape=(2, 16, 8, 24)):
    """A volume with empty blocks, even cubes and single voxels."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(-2, 3, (shape[0], *(side // 4 for side in shape[1:]))) * (rng.random() < 0.9)
    volume = np.kron(coarse * (rng.random(coarse.shape[1:]) < 0.2), np.ones((4, 4, 4)))
    return (volume + (rng.random(shape) < 0.002) * rng.random(shape)).astype(np.float32)


def mutations(data, count, seed=0):
    """Yield damaged copies: cut, lengthened, with flipped bits, or with extreme words, mostly near the start."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        copy, way = bytearray(data), rng.integers(5)
        at = int(len(data) * rng.random() ** 3)
        if way == 0:
            del copy[at : at + int(rng.choice([1, 4, len(data)]))]
        elif way == 1:
            copy[at:at] = rng.choice([b"-", b"9" * 12, b"\n", b" ", b"e99", b"\0\0\0\0", b"nan "])
        elif way == 2:
            copy[at & ~3 : (at & ~3) + 4] = np.int32(rng.choice([0, -1, 1, 2**31 - 1, -(2**31), 65536])).tobytes()
        else:
            copy[at] ^= 1 << rng.integers(8)
        yield bytes(copy)
