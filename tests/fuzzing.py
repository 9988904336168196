"""Feed the parsers mutated input: `NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=<new> python -m tests.fuzzing TRIALS`."""

import io
import json
import random
import sys
import tarfile
import warnings

import numpy as np
import xxhash

from shardline.codecs.extensions import codec_for
from shardline.errors import ShardError
from shardline.shards import tar_scan

WORDS = [
    *(b"\0", b"\xff" * 8, b"\x80" + b"\xff" * 11, b"77777777777", b"0" * 11, b" ", b"/", b".", b"-", b"9" * 18),
    *(
        b"x",
        b"g",
        b"L",
        b"K",
        b"1",
        b"2",
        b"5",
        b"12 size=999\n",
        b"8 path=\n",
        b"(",
        b"[",
        b'"',
        b"\\",
        b"\xdd",
        b"|O",
    ),
]


def mutated(data, rng, places=None):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.choice(places) if places and rng.random() < 0.7 else rng.randrange(len(data))
        word = rng.choice(WORDS) if rng.random() < 0.6 else rng.randbytes(1)
        data[at : at + len(word)] = word
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data


def sound_tar(dialect):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=dialect) as tar:
        for name, size in (("a.txt", 3), ("d" * 110 + "/é.bin", 600), ("b.bin", 5000), ("c.txt", 0)):
            info = tarfile.TarInfo(name)
            info.size = size
            tar.addfile(info, io.BytesIO(b"x" * size))
        link = tarfile.TarInfo("e.bin")
        link.type, link.linkname = tarfile.LNKTYPE, "t" * (150 if dialect else 50)
        tar.addfile(link)
        return stream.getvalue() + bytes(1024)


def fuzz_tar(trials, rng):
    tar_scan.STRETCH, accepted = 4096, 0
    tars = [sound_tar(dialect) for dialect in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
    for _ in range(trials):
        tar = rng.choice(tars)
        headers = [at for at in range(0, len(tar), 512) if tar[at + 257 : at + 262] == b"ustar"]
        data = mutated(tar, rng, [at + field for at in headers for field in (0, 99, 124, 132, 156, 345, 512, 516)])
        # With a wrong checksum a header would be refused before its fields are used.
        for at in (at for at in headers if at + 512 <= len(data)):
            data[at + 148 : at + 156] = b"%06o\0 " % (sum(data[at : at + 148]) + 256 + sum(data[at + 156 : at + 512]))
        try:
            for part in tar_scan.TarScan(io.BytesIO(data), "fuzzed"):
                for start, size, checksum in zip(part.base + part.starts, part.sizes, part.checksums, strict=True):
                    assert 0 <= start <= start + size <= len(data)
                    assert checksum == xxhash.xxh64_intdigest(data[start : start + size])
            accepted += 1
        except ShardError:
            pass
    return accepted


def fuzz_member(member, value, oracle, trials, rng):
    codec, accepted = codec_for(member), 0
    sound = codec.encode(value)
    for _ in range(trials):
        data = bytes(mutated(sound, rng))
        described = codec.describe and codec.describe(data, len(data))
        try:
            found = codec.decode(data)
        except (IndexError, MemoryError):
            raise
        except Exception:
            assert not described or described[3] is None, data
            continue
        accepted += 1
        if oracle:
            np.testing.assert_equal(found, oracle(data))
        if described:
            assert described[2] == found.shape
    return accepted


def main(trials):
    warnings.simplefilter("ignore")
    rng, array = random.Random(0), np.arange(12, dtype=np.int16).reshape(3, 4)
    tree = {"a": [1, 2.5, None, {"b": ["c" * 40, [], 2**40]}], 'd"': list(range(20))}
    print("tar accepted", fuzz_tar(trials, rng))
    for member, value, oracle in (
        ("npy", array, lambda data: np.load(io.BytesIO(data))),
        ("npz", {"a": array, "b": array.T}, None),
        ("ten", [array, array], None),
        ("json", tree, json.loads),
        ("mp", tree, None),
    ):
        print(member, "accepted", fuzz_member(member, value, oracle, trials, rng))


if __name__ == "__main__":
    main(int(sys.argv[1]))
