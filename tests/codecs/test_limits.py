"""Small members that claim, or grow into, far more than any real one."""

import gzip
import io
import json
import random
import struct
import sys
import zipfile

import msgpack
import numpy as np
import pytest

import shardline as sl
from shardline.codecs import arrays, limits
from tests.oracles import decoded
from tests.support import python, write_tar

CAPPED = """
import json, resource, sys
import shardline as sl

def outcome(path):
    try:
        list(sl.open(path).batch(1).decode().pad().prefetch(to="numpy", workers=0))
    except sl.DecodeError as error:
        return error.cause

assert outcome(sys.argv[1]) is None
room = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (400 << 20)
resource.setrlimit(resource.RLIMIT_AS, (room, room))
used = int(resource.getrusage(resource.RUSAGE_SELF).ru_utime)
resource.setrlimit(resource.RLIMIT_CPU, (used + 30, used + 30))
sys.setrecursionlimit(1_000_000)
print(json.dumps([outcome(path) for path in sys.argv[2:]]))
"""


def npy(shape, descr="'<f4'", data=b""):
    text = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text + data


def npz(data, stated=None, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method, compresslevel=1) as archive:
        archive.writestr("a.npy", data)
        archive.filelist[0].file_size = stated or len(data)
    return stream.getvalue()


def ten(*words, size=0):
    header = struct.pack(f"<8s8s{len(words)}q", b"f4", b"", *words)
    return (
        b"~TenBin~" + struct.pack("<q", len(header)) + header.ljust(64, b"\0") + b"~TenBin~" + struct.pack("<q", size)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is read from /proc")
def test_bombs_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    many = limits.MOST_VALUES
    bombs = [
        ("npy", npy((10**12,)), "needs 4,000,000,000,"),
        ("npy", npy((10**12,), "'>f4'"), "needs"),
        ("npy", npy((10**12, 0)), "limit"),
        ("npy", npy((10**12,), "'V0'"), "limit"),
        ("npy", npy((2**61,) * 8), "limit"),
        ("npy", npy((-1,)), "negative"),
        ("npy", npy((1,) * 70, data=bytes(4)), "axes"),
        ("npy", npy((), "[('a', 'f8', (200000000,))]"), "needs"),
        ("npy", npy("(" * 4000 + ")" * 4000), "header"),
        ("npy", npy("-" * 9000 + "1"), "header"),
        ("npy", npy("(1," + " " * 60000 + ")"), "limit of 10,000"),
        ("npy", b"\x93NUMPY\2\0\xff\xff\xff\xff" + bytes(99), "header"),
        ("npz", npz(npy((10**12,))), "needs"),
        ("npz", npz(bytes(1000), stated=1 << 40), "unpacks to over"),
        ("npz", npz(bytes(500 << 20), stated=1000), "CRC"),
        ("npz", npz(bytes(1000), method=zipfile.ZIP_BZIP2), "deflate"),
        ("bin.gz", gzip.compress(bytes(1 << 24)) * 6400, "unpacks to over"),
        ("ten", b"~TenBin~" + struct.pack("<q", -64) + bytes(64), "cut"),
        ("ten", ten(1, 10**12, size=1 << 60), "cut"),
        ("ten", ten(1, 10**12), "reshape"),
        ("ten", ten(2, 10**12, 0), "limit"),
        ("ten", ten(10**12, 1), "header"),
        ("json", b"[" * 500_000, "nested"),
        ("json", b'{"a":' * 500_000, "nested"),
        ("json.gz", gzip.compress(b"[" + b"[]," * many + b"0]", 1), "values"),
        ("json", b"9" * 5_000_000, "digits"),
        ("cls", b"9" * 5_000_000, "digits"),
        ("mp", b"\x91" * 500_000, "nested"),
        ("mp", b"\xdd\xff\xff\xff\xff", "values"),
        ("mp", b"\xdd\x00\x7f\xff\xff" * 90 + bytes(1 << 23), "values"),
        ("mp", b"\xdb\xff\xff\xff\xff", "truncated"),
        ("mp.gz", gzip.compress(b"\xdd" + struct.pack(">I", many + 1) + b"\x80" * (many + 1), 1), "values"),
        ("cbor", b"\x81" * 500_000, "depth"),
        ("cbor", b"\xd8\x1c\x81\xd8\x1d\x00", "shar"),
        ("cbor", b"\x9b\x00\x00\x00\xff\xff\xff\xff\xff", "end of stream"),
    ]
    sound = [("a.npy", npy((1,), data=bytes(4))), ("a.json", b"1"), ("a.mp", b"\1"), ("a.cbor", b"\1"), ("a.cls", b"1")]
    paths = [write_tar(tmp_path / f"{n}.tar", [(f"k.{member}", data)]) for n, (member, data, _) in enumerate(bombs)]
    causes = json.loads(python("-c", CAPPED, write_tar(tmp_path / "sound.tar", sound), *paths).stdout)
    assert [(bomb[::2], cause) for bomb, cause in zip(bombs, causes, strict=True) if bomb[2] not in str(cause)] == []


@pytest.mark.parametrize(("member", "encode"), [("json", lambda v: json.dumps(v).encode()), ("mp", msgpack.packb)])
def test_nesting_up_to_the_limit_is_delivered(member, encode, tmp_path):
    value = '"[{\\' * 200
    for level in range(limits.DEEPEST):
        value = [value, 1] if level % 2 else {"a": value}
    assert decoded(tmp_path, member, encode(value)) == value
    with pytest.raises(sl.DecodeError, match="nested over 100"):
        decoded(tmp_path, member, encode([value]))


def test_msgpack_of_every_form_is_measured_exactly():
    rng = random.Random(0)
    sizes = 0, 1, 2, 4, 8, 16, 31, 32, 300, 70000
    leaves = [None, True, 1.5, *(sign * 2**bits for sign in (1, -1) for bits in (0, 7, 8, 15, 16, 31, 32, 62))]
    leaves += [leaf for n in sizes for leaf in ("ݑ" * (n // 2), b"\x91" * n, msgpack.ExtType(1, b"\x91" * n))]
    for size in sizes:
        value = [rng.sample(leaves, len(leaves)), dict.fromkeys(range(size)), [[]] * size]
        data = np.frombuffer(msgpack.packb(value, use_single_float=size % 2), np.uint8)
        assert limits._measure_msgpack(data) == (3 if size else 2, 3 + len(leaves) + 3 * size)


@pytest.mark.parametrize("size", [1 << 20, 150_000_000])
def test_large_real_members_that_compress_well_are_below_the_limit(size):
    data = np.random.default_rng(0).bytes(100_000).ljust(size, b"\0")
    assert limits.unzip(gzip.compress(data, 1)) == data


def test_an_empty_clip_of_large_frames_is_below_the_limit():
    assert arrays.decode_npy(npy((0, 2160, 3840, 3))).shape == (0, 2160, 3840, 3)
