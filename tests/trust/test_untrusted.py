"""Datasets from strangers, whose checksums are all in order."""

import bz2
import json
import lzma
import os
import struct
import sys
import tarfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardline as sl
from tests.oracles import keys_of, make_files, read
from tests.servers.web import Web
from tests.support import ROOT, python, write_tar, write_tokens
from tests.trust import forging
from tests.trust.forging import forge, with_value
from tests.trust.trials import TIMES, seen, trials, write_mixed

CAPPED = """
import json, resource, sys
import shardline as sl

def outcome(path):
    try:
        list(sl.open(path, cache=False).batch(1).decode().prefetch(to="numpy", workers=0))
    except sl.ShardlineError as error:
        return error.cause

assert outcome(sys.argv[1]) is None
room = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (600 << 20)
resource.setrlimit(resource.RLIMIT_AS, (room, room))
used = int(resource.getrusage(resource.RUSAGE_SELF).ru_utime)
resource.setrlimit(resource.RLIMIT_CPU, (used + 30, used + 30))
print(json.dumps([outcome(path) for path in sys.argv[2:]]))
"""


@pytest.fixture
def folder(tmp_path):
    return write_mixed(tmp_path / "data", 3)


@pytest.mark.parametrize("name", ["../a.tar", "/etc/passwd", "b/../../a.tar", "b\\..\\a.tar", "..", ".", "", "a\0"])
def test_a_manifest_cannot_name_a_file_outside_its_folder(name, folder):
    forge(folder, entry=lambda entry: entry.update(name=name))
    with pytest.raises(sl.ShardError, match="outside its folder"):
        sl.open(folder)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("name", ["pipe:touch {ran} #.tar", "{other}/a.tar", "%2e%2e/a.tar", "a::pipe:touch {ran}"])
def test_a_name_in_a_manifest_or_a_sidecar_is_never_a_command_or_a_url(name, remote, folder, tmp_path):
    (folder / "shard-000000.tar").rename(tmp_path / "a.tar")
    bare = make_files(tmp_path / "bare", {"0.tar": (tmp_path / "a.tar").read_bytes()})
    with Web(tmp_path) as web, Web(tmp_path) as other:
        name = name.format(ran=tmp_path / "ran", other=other.url)
        forge(folder, entry=lambda entry: entry.update(name=name))
        with pytest.raises(sl.ShardlineError):
            read(f"{web.url}/data" if remote else folder)
        assert not sl.verify(f"{web.url}/data" if remote else folder).ok
        assert all(path.startswith("/data/") for path, _ in web.seen)
        (bare / "shardindex.json").write_text(json.dumps({"shardlist": [{"url": name, "nsamples": 3}]}))
        assert len(read(f"{web.url}/bare/0.tar" if remote else bare)) == 3
    assert not other.seen and not (tmp_path / "ran").exists()


def test_names_of_members_are_only_ever_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = ["../up", f"{tmp_path}/absolute", "pipe:touch ran", "$(touch ran)"]
    write_tar(make_files(tmp_path / "in", ["README"]) / "a.tar", [(f"{key}.txt", b"1") for key in keys])
    sl.index_shards("in")
    assert keys_of(read("in")) == keys and sl.verify("in", decode=True).ok and sl.rescue("in", "out").samples == 4
    assert sorted(os.listdir()) == ["in", "out"]


def test_a_redirect_carries_no_credential_to_another_host(folder):
    options = {"headers": {"Authorization": "Bearer secret", "X-Api-Key": "secret", "Cookie": "a=secret"}}
    with Web(folder) as other:

        def away(handler):
            return not handler.answer(302, Location=other.url + handler.path.partition("?")[0])

        with Web(folder, guard=away) as web:
            assert read(f"{web.url}/?token=secret", storage_options=options) == read(folder)
    assert all(headers["X-Api-Key"] == "secret" for _, headers in web.seen)
    assert other.seen and "secret" not in str([(path, headers.items()) for path, headers in other.seen])


@pytest.mark.parametrize("link", [".shardline", ".shardline/staging", ".shardline/lock"])
def test_links_in_a_dataset_do_not_lead_writers_out_of_it(link, tmp_path):
    mine, folder = make_files(tmp_path / "mine", ["thesis", "staging/notes"]), tmp_path / "data"
    (folder / link).parent.mkdir(parents=True)
    (folder / link).symlink_to(mine / "new" if "lock" in link else mine)
    with pytest.raises(sl.WriteError, match="is a link"):
        write_tokens(folder, 3, overwrite=True)
    write_tar(folder / "a.tar", [("a.txt", b"1")])
    with pytest.raises(sl.WriteError, match="is a link"):
        sl.index_shards(folder)
    assert sorted(path.name for path in mine.rglob("*")) == ["notes", "staging", "thesis"]


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("/dev/zero")], ids=["fifo", "device"])
@pytest.mark.parametrize(
    "name",
    ["shardline.json", "shard-000000.tar", *(f".shardline/shard-000000.tar.{end}" for end in ("parquet", "seek"))],
)
def test_a_file_that_never_ends_is_refused(name, make, folder):
    (folder / name).unlink()
    make(folder / name)
    with pytest.raises(sl.ShardlineError, match="no regular file"):
        seen(folder)
    assert not sl.verify(folder).ok


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("npy.offset", -512),
        ("npy.offset", 2**63 - 1),
        ("npy.bytes", 2**62),
        ("npy.bytes", None),
        ("jpg/seek.bytes", 2**20),
        ("npy.shape", [2**62, 4]),
        ("npy.shape", [2**40, 0]),
        ("npy.shape", [-1]),
        ("npy.shape", [None]),
        ("npy.dtype", "O"),
        ("npy.dtype", "<c16"),
        ("npy.length", 2**40),
        ("__key__", "a\0b"),
        ("__key__", None),
    ],
)
def test_an_index_cannot_send_a_kernel_astray(column, value, folder):
    forge(folder, lambda table: with_value(table, column, 2, value))
    with pytest.raises(sl.ShardError, match="its index is damaged"):
        seen(folder)


@pytest.mark.parametrize(("column", "value"), [("cls", 0), ("npy.dtype", "<f4"), ("jpg.width", 5), ("__key__", "a")])
def test_verify_finds_an_index_that_is_in_bounds_but_untrue(column, value, folder):
    forge(folder, lambda table: with_value(table, column, 2, value))
    (fault,) = sl.verify(folder).faults
    assert repr(column) in fault.cause


def test_a_forged_checksum_cannot_plant_an_index_in_the_cache_for_another_dataset(folder, tmp_path):
    write_mixed(tmp_path / "copy", 3)
    with Web(tmp_path) as web:
        for name in ("data", "copy"):
            read(f"{web.url}/{name}", cache=tmp_path / "cache")
    assert sum(path.endswith(".parquet") for path, _ in web.seen) == 2


def one_member(size, compress):
    info = tarfile.TarInfo("a.bin")
    info.size = size
    return compress(info.tobuf(tarfile.GNU_FORMAT))


def with_column(column, **options):
    return lambda folder: forge(folder, lambda table: table.append_column("x", column), **options)


def disguised(table):
    """Return an index in which a dictionary column reads as plain text, with each value spelt out."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, compression="zstd", use_dictionary=["x"], store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(table.schema.metadata)
    return sink.getvalue().to_pybytes()


def understated(table):
    """Return an index with a large page, whose footer says that its column is small."""
    sink = pa.BufferOutputStream()
    pq.write_table(table.append_column("x", pa.array(["x" * 5000] * len(table))), sink, use_dictionary=False)
    data = sink.getvalue().to_pybytes()
    at = pq.read_metadata(pa.BufferReader(data)).row_group(0).column(table.num_columns).data_page_offset
    end = next(end for end in range(at + 3, at + 9) if data[end] < 128) + 1
    return data[: at + 3] + b"\xfe\xff\xff\xff\x0f" + data[end:]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is read from /proc")
def test_bombs_in_shards_manifests_and_indexes_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    xz = bytearray(one_member(0, lzma.compress))
    xz[16] = 40  # A dictionary of 4 GiB.
    xz[20:24] = struct.pack("<I", zlib.crc32(xz[12:20]))
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
        for body in (b"IHDR" + struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"\0"))
    )
    repeated = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), ["x" * (1 << 20)])

    def shard(data):
        return lambda folder: make_files(folder, {"a.tar": data})

    bare = [
        (shard(one_member(1 << 40, bz2.compress) + bz2.compress(bytes(1 << 24)) * 60_000), "times its size"),
        (shard(bytes(xz)), "limit"),
        (lambda f: write_tar(f / "a.tar", [(f"{n}.m{n % 1000}", b"") for n in range(10_000)]), "share too few"),
        (lambda f: write_tar(f / "a.tar", [("a.png", png)]), "pixels"),
    ]
    forged = [
        (lambda f: (f / "shardline.json").write_bytes(b'{"version":1,"metadata":' + b"[" * 999_999), "damaged"),
        (lambda f: forge(f, entry=lambda entry: entry.update(unpacked=2**45, samples=2**27)), "impossible"),
        (lambda f: forge(f, entry=lambda entry: entry.update(annex=2**45)), "impossible"),
        (lambda f: forge(f, understated), "of memory"),
        (with_column(repeated, use_dictionary=["x"]), "type"),
        (with_column(pa.nulls(2000, pa.binary(64))), "type"),
        (with_column(pa.array(["x"] * 2000), column_encoding={"x": "DELTA_BYTE_ARRAY"}), "encoding"),
        (lambda f: forge(f, lambda table: disguised(table.append_column("x", repeated))), "of memory"),
    ]
    for number, (make, _) in enumerate(bare + forged):
        (folder := tmp_path / str(number)).mkdir()
        make(folder if number < len(bare) else write_tokens(folder, 2000, "256MB"))
    paths = [tmp_path / str(number) for number in range(len(bare + forged))]
    sound = make_files(
        tmp_path / "sound", {"0.tar": write_tar(tmp_path / "t", [("a.txt", b"1")], mode="w:xz").read_bytes()}
    )
    causes = json.loads(python("-c", CAPPED, sound, *paths).stdout)
    assert [
        (n, cause)
        for n, ((_, word), cause) in enumerate(zip(bare + forged, causes, strict=True))
        if word not in str(cause)
    ] == []


@pytest.mark.timeout(900 * max(TIMES, 1))
@pytest.mark.skipif(sys.platform != "linux", reason="the cap is read from /proc")
@pytest.mark.parametrize(("module", "count"), [("forging", 100), ("fuzz_sources", 400)])
def test_mutated_input_stays_in_bounds(module, count, tmp_path, tmp_path_factory):
    checks = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path_factory.getbasetemp() / "checked-kernels")}
    print(python("-m", f"tests.trust.{module}", len(trials(count)), tmp_path, env=checks, cwd=ROOT).stdout)


def test_reid_labels_are_right_or_refused_whatever_the_index_and_the_tables_say(tmp_path):
    def targets(train):
        batches = sl.open(tmp_path).batch(6).collate(sl.collators.ReId((16, 8), padding=2, train=train))
        return next(iter(batches.prefetch(to="numpy", workers=0)))["targets"].tolist()

    forging.write(tmp_path)
    forge(tmp_path, metadata=lambda metadata: metadata["reid/d"].update(people=[6, 4, 5]))
    assert targets(True) == [1, 2, 0] * 2 and targets(False) == [4, 5, 6] * 2
    forge(tmp_path, lambda table: with_value(table, "pid", 0, None))
    with pytest.raises(sl.UsageError, match="no whole number as 'pid'"):
        targets(False)
