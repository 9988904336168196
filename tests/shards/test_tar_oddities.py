"""Sound tars that are easy to read wrongly."""

import bz2
import gzip
import lzma
import os
import subprocess
import tarfile

import numpy as np
import pytest
import xxhash

import shardline as sl
from shardline.shards import tar_scan, xxh64
from tests.oracles import keys_of, make_files, plain, program, read, webdataset_samples
from tests.support import write_tar

TEN = [(f"s{n}.{member}", b"%d" % n * size) for n in range(10) for member, size in (("cls", 1), ("jpg", 700))]
SAMPLES = [{"__key__": f"s{n}", "cls": b"%d" % n, "jpg": b"%d" % n * 700} for n in range(10)]
LONG = {"tar --format=gnu", "tar --format=oldgnu", "tar --format=pax", "bsdtar", "bsdtar --format=gnutar"}
MAKERS = sorted(LONG | {"tar --format=v7", "tar --format=ustar", "bsdtar --format=ustar", "bsdtar --format=pax"})


def run_tar(maker, root, names, *options):
    path = root.parent / "made.tar"
    program(*maker.split(), *options, "-cf", path, "-C", root, *names, env={**os.environ, "LC_ALL": "C.UTF-8"})
    return path


def with_link(path, name, target, kind):
    with tarfile.open(write_tar(path, [("d/a.jpg", b"held")]), "a") as tar:
        link = tarfile.TarInfo(name)
        link.type, link.linkname = kind, target
        tar.addfile(link)
    return path


@pytest.mark.parametrize("maker", MAKERS)
def test_real_tar_programs_with_unicode_long_and_empty_members(maker, tmp_path):
    keys = ["a", "with space", "日本語/ñ", "v1.0/b", "e" * 96]
    keys += [] if "v7" in maker else ["d" * 120 + "/" + "f" * 90]
    keys += ["g" * 200 + "/" + "é" * 120] if maker in LONG else []
    sizes = 0, 1, 511, 512, 513, 1024, 3
    files = {f"{key}.bin": b"x" * size for key, size in zip(keys, sizes, strict=False)}
    path = run_tar(maker, make_files(tmp_path / "in", files), files)
    assert read(path) == [{"__key__": key, "bin": files[f"{key}.bin"]} for key in keys]
    assert read(path) == plain(webdataset_samples(path))


@pytest.mark.parametrize("maker", sorted(LONG))
def test_real_tars_of_a_folder_with_links_and_unsorted_members(maker, tmp_path):
    far = "t" * 150 + ".jpg"
    root = make_files(tmp_path / "in", {far: b"picture", "b.cls": b"1", "sub/c.cls": b"2", "README": b""})
    os.link(root / far, root / "b.jpg")
    os.symlink(f"../{far}", root / "sub/c.jpg")
    os.symlink("nowhere", root / "latest")
    os.mkfifo(root / "queue.fifo")
    found = {sample.pop("__key__"): sample for sample in read(run_tar(maker, root, ["."]))}
    assert found == {
        "./" + "t" * 150: {"jpg": b"picture"},
        "./b": {"cls": b"1", "jpg": b"picture"},
        "./sub/c": {"cls": b"2", "jpg": b"picture"},
    }


@pytest.mark.parametrize("maker", ["tar", "bsdtar"])
@pytest.mark.parametrize("packer", ["gzip", "bzip2", "xz"])
def test_compression_is_told_by_content(maker, packer, tmp_path):
    program(packer, "--help")
    assert read(run_tar(maker, make_files(tmp_path / "in", dict(TEN)), dict(TEN), f"--{packer}")) == SAMPLES


@pytest.mark.parametrize("options", [["--label=vol.1"], ["--format=pax", "--pax-option=comment=x"], ["-b", "1"]])
def test_labels_global_headers_and_unpadded_ends(options, tmp_path):
    assert read(run_tar("tar", make_files(tmp_path / "in", dict(TEN)), dict(TEN), *options)) == SAMPLES


@pytest.mark.parametrize("maker", ["tar", "bsdtar"])
def test_an_empty_shard_among_others(maker, tmp_path):
    program(maker, "-cf", tmp_path / "0.tar", "-T", os.devnull)
    write_tar(tmp_path / "1.tar", TEN)
    write_tar(tmp_path / "2.tar", [("README", b"no samples")])
    assert read(tmp_path / "0.tar") == read(tmp_path / "2.tar") == []
    assert read(tmp_path) == SAMPLES
    batches = sl.open(tmp_path).shuffle().bucket("jpg.bytes", size=4).decode({"cls": int}).prefetch(to="numpy")
    assert sorted(label for batch in batches for label in batch["cls"]) == list(range(10))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("split", [5 * 2560, 5 * 2560 + 1700])
def test_a_stream_of_several_compressed_members_is_read_whole(compress, split, tmp_path):
    path = write_tar(tmp_path / "a.tar", TEN)
    path.write_bytes(compress(path.read_bytes()[:split]) + compress(path.read_bytes()[split:]))
    assert read(path) == SAMPLES


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_joined_tars_are_read_past_the_end_marker(mode, tmp_path):
    path = write_tar(tmp_path / "a.tar", TEN, mode=mode)
    path.write_bytes(path.read_bytes() * 2)
    assert read(path) == SAMPLES * 2


@pytest.mark.parametrize("stretch", [2048, 1 << 20])
def test_tars_of_different_programs_may_be_joined(stretch, tmp_path, monkeypatch):
    monkeypatch.setattr(tar_scan, "STRETCH", stretch)
    root, makers = make_files(tmp_path / "in", dict(TEN)), ["bsdtar", "tar", "tar -b 1", "tar", "bsdtar", "tar -b 4096"]
    (tmp_path / "a.tar").write_bytes(b"".join(run_tar(maker, root, dict(TEN)).read_bytes() for maker in makers))
    assert read(tmp_path / "a.tar") == SAMPLES * len(makers)


@pytest.mark.parametrize("folder", ["", "./", "d/", "v1.0/"])
def test_macos_litter_makes_no_samples(folder, tmp_path):
    names = [folder + name for name in (".DS_Store", "._a.cls", "a.cls", "._a.jpg", "a.jpg")] + ["__MACOSX/._a.jpg"]
    path = write_tar(tmp_path / "a.tar", [(name, b"1") for name in names])
    assert read(path) == [{"__key__": folder + "a", "cls": b"1", "jpg": b"1"}]


def test_names_split_as_in_webdataset(tmp_path):
    names = """v1.0/a.seg.png ./b.jpg C.JPG img.1.jpg img.2.jpg e..jpg f. __k__.json d/__m__/g.jpg README v1.0/README
        __meta__ __m__/a.jpg .hid.txt /abs.txt ../up.txt h.a;b h.jpg.offset h.jpg"""
    path = write_tar(tmp_path / "a.tar", [(name, name.encode()) for name in names.split()])
    assert read(path) == plain(webdataset_samples(path))
    assert read(path)[3] == {"__key__": "img", "1.jpg": b"img.1.jpg", "2.jpg": b"img.2.jpg"}


def test_a_name_that_is_not_utf8_is_escaped(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("é.txt", b"1"), ("è.txt", b"2")], format=0, encoding="latin-1")
    assert keys_of(read(path)) == ["\\xe9", "\\xe8"]


def test_members_that_lie_apart_are_joined_unless_one_repeats(tmp_path):
    files = [("a.jpg", b"1"), ("b.jpg", b"2"), ("a.cls", b"3"), ("b.cls", b"4"), ("a.jpg", b"5")]
    assert read(write_tar(tmp_path / "a.tar", files)) == [
        {"__key__": "a", "jpg": b"1", "cls": b"3"},
        {"__key__": "b", "jpg": b"2", "cls": b"4"},
        {"__key__": "a", "jpg": b"5"},
    ]


@pytest.mark.parametrize("second", ["a.jpg", "a.JPG", "a.__key__", "a.__index__"])
def test_a_member_that_would_replace_another_value_is_refused(second, tmp_path):
    with pytest.raises(sl.ShardError) as caught:
        sl.open(write_tar(tmp_path / "a.tar", [("z.jpg", b"0"), ("a.jpg", b"1"), (second, b"2")]))
    assert (caught.value.key, caught.value.member) == ("a", second[2:].lower())


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
@pytest.mark.parametrize("target", ["{}/secret.jpg", "secret.jpg", "../secret.jpg", "b.jpg", "d"])
def test_a_link_never_leaves_the_shard(kind, target, tmp_path, monkeypatch):
    monkeypatch.chdir(make_files(tmp_path, ["secret.jpg"]))
    with pytest.raises(sl.ShardError, match="is a link to") as caught:
        sl.open(with_link(tmp_path / "a.tar", "b.jpg", target.format(tmp_path), kind))
    assert (caught.value.key, caught.value.member) == ("b", "jpg")


@pytest.mark.parametrize("maker", ["tar --sparse --format=gnu", "tar --sparse --format=pax", "bsdtar --format=pax"])
def test_a_sparse_member_is_refused_and_not_misread(maker, tmp_path):
    root = make_files(tmp_path / "in", ["a.bin"])
    os.truncate(root / "a.bin", 1 << 20)
    path = run_tar(maker, root, ["a.bin"])
    if path.stat().st_size > 1 << 20:
        pytest.skip("this file system has no holes")
    with pytest.raises(sl.ShardError, match="sparse"):
        sl.open(path)


def test_signed_checksums_of_old_writers(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("é.txt", b"1")], format=tarfile.USTAR_FORMAT)
    data = bytearray(path.read_bytes())
    data[148:156] = b"%06o\0 " % (int(data[148:154], 8) - 2 * 256)
    path.write_bytes(data)
    assert read(path) == [{"__key__": "é", "txt": b"1"}]


def test_a_size_in_a_pax_record_overrides_the_header(tmp_path):
    info = tarfile.TarInfo("a.bin")
    info.pax_headers = {"size": "600"}
    (tmp_path / "a.tar").write_bytes(info.tobuf() + b"x" * 600 + bytes(424 + 1024))
    assert read(tmp_path / "a.tar") == [{"__key__": "a", "bin": b"x" * 600}]


@pytest.mark.parametrize("maker", ["tar --format=gnu", "bsdtar --no-read-sparse"])
def test_a_member_over_8_gib(maker, tmp_path):
    """The program gives the headers, and a hole stands for the zeros that it would write."""
    program(maker.split()[0], "--version")
    os.truncate(make_files(tmp_path / "in", {"a.bin": b""}) / "a.bin", size := (8 << 30) + 512)
    with subprocess.Popen([*maker.split(), "-cf", "-", "-C", tmp_path / "in", "a.bin"], stdout=subprocess.PIPE) as tar:
        head = tar.stdout.read(4096).rstrip(b"\0")
        tar.kill()
    with open(tmp_path / "a.tar", "wb") as file:
        file.write(head)
        file.seek(-len(head) % 512 + size, os.SEEK_CUR)
        file.write(write_tar(tmp_path / "rest", [("b.txt", b"after")]).read_bytes())
    try:
        dataset = sl.open(tmp_path / "a.tar")
        assert dataset.columns["bin.bytes"][0] == size
        assert plain([dataset[1]]) == [{"__key__": "b", "txt": b"after"}]
    finally:
        os.unlink(tmp_path / "a.tar")


@pytest.mark.parametrize("dialect", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("stretch", [2048, 2560, 7168])
def test_headers_and_members_may_straddle_the_scans_stretches(dialect, stretch, tmp_path, monkeypatch):
    monkeypatch.setattr(tar_scan, "STRETCH", stretch)
    rng = np.random.default_rng(stretch)
    files = [("n" * rng.integers(200) + f"{n}.bin", rng.bytes(rng.integers(9000))) for n in range(200)]
    path = write_tar(tmp_path / "a.tar", files, format=dialect)
    assert read(path) == [{"__key__": name[:-4], "bin": data} for name, data in files]


def test_the_kernels_checksum_is_xxh64():
    data, sizes = np.random.default_rng(0).integers(0, 256, 1000, np.uint8), np.arange(300)
    expected = [xxhash.xxh64_intdigest(data[size : 2 * size]) for size in sizes]
    assert xxh64.of_each(data, sizes, sizes).tolist() == expected
