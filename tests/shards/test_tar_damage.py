"""Damaged tars that have no index to be compared with."""

import bz2
import gzip
import lzma
import os
import tarfile

import numpy as np
import pytest

import shardline as sl
from tests.oracles import read
from tests.support import ROOT, python, write_tar

SAMPLE = 2560
FILES = [(f"s{n}.{member}", b"%d" % n * size) for n in range(10) for member, size in (("cls", 1), ("jpg", 700))]


@pytest.fixture
def tar(tmp_path):
    return write_tar(tmp_path / "sound", FILES).read_bytes()


def refusal(folder, data):
    path = folder / f"{len(os.listdir(folder))}.tar"
    path.write_bytes(data)
    with pytest.raises(sl.ShardError) as caught:
        sl.open(path)
    assert caught.value.shard == str(path) and caught.value.remedy
    return caught.value


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_cut_anywhere_is_refused_with_its_offset(wrap, tar, tmp_path):
    for size in range(512, 10 * SAMPLE + 512, 256):
        assert f"cut at byte {size}" in refusal(tmp_path, wrap(tar[:size])).cause


@pytest.mark.parametrize(("size", "place"), [(0, ("s4", "jpg")), (1024, ("s5", "cls")), (1700, ("s5", "jpg"))])
def test_a_cut_names_the_last_member_seen(size, place, tar, tmp_path):
    error = refusal(tmp_path, tar[: 5 * SAMPLE + size])
    assert (error.key, error.member) == place


def test_a_pipe_that_ends_between_two_samples_with_no_error_of_its_own(tar, tmp_path):
    with pytest.raises(sl.ShardError, match=f"cut at byte {5 * SAMPLE}"):
        read(f"pipe:head -c {5 * SAMPLE} {tmp_path / 'sound'}")


def test_a_cut_after_a_long_name_or_in_a_second_joined_tar(tar, tmp_path):
    long = write_tar(tmp_path / "long", [("n" * 200 + ".txt", b"1")]).read_bytes()
    for data in (long[:1024], tar + long[:100], tar + long[:1024], tar + long[:2048]):
        assert "cut" in refusal(tmp_path, data).cause


def test_every_corrupt_or_zeroed_header_is_refused(tar, tmp_path):
    for at in [start + offset for start in range(SAMPLE, 10 * SAMPLE, SAMPLE) for offset in (0, 1024)]:
        assert f"byte {at} is corrupt" in refusal(tmp_path, tar[:at] + b"x" + tar[at + 1 :]).cause
        assert f"byte {at} is zeroed" in refusal(tmp_path, tar[:at] + bytes(512) + tar[at + 512 :]).cause


def test_a_zeroed_page_does_not_pass_for_the_seam_of_two_tars(tmp_path):
    tar = write_tar(tmp_path / "small", [(f"{n}.cls", b"1") for n in range(40)]).read_bytes()
    for at in range(0, 4 * 4096, 4096):
        assert f"byte {at} is zeroed" in refusal(tmp_path, tar[:at] + bytes(4096) + tar[at + 4096 :]).cause


def test_an_unfinished_download_into_a_file_of_full_size_is_refused(tar, tmp_path):
    assert f"byte {6 * SAMPLE} is zeroed" in refusal(tmp_path, tar[: 5 * SAMPLE + 1700] + bytes(9 << 20)).cause


def test_a_changed_data_byte_in_a_gzip_shard_fails_its_crc(tar, tmp_path):
    assert "corrupt" in refusal(tmp_path, gzip.compress(tar, 0).replace(b"55555", b"55455", 1)).cause


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_cut_compressed_stream_is_refused(compress, tar, tmp_path):
    data = compress(tar)
    for size in (12, len(data) // 2, len(data) - 1):
        assert "cut" in refusal(tmp_path, data[:size]).cause


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_damage_to_the_second_of_two_joined_compressed_tars_is_refused(compress, tar, tmp_path):
    second = bytearray(compress(tar))
    second[len(second) // 2] ^= 0x10
    assert "corrupt" in refusal(tmp_path, compress(tar) + second).cause


@pytest.mark.parametrize("data", [b"", b"Not found", b"<html>" * 500, gzip.compress(b"a,b\n" * 500)], ids=len)
def test_a_file_that_is_no_tar(data, tmp_path):
    assert "not a tar file" in refusal(tmp_path, data).cause


def test_an_overlong_extended_header_is_refused(tmp_path):
    info = tarfile.TarInfo("a.txt")
    info.pax_headers = {"comment": "x" * (1 << 20)}
    assert "over 1 MiB" in refusal(tmp_path, info.tobuf() + bytes(1024)).cause


def test_a_flipped_bit_outside_the_members_bytes_is_refused_or_harmless(tar, tmp_path):
    expected, rng, refused = read(tmp_path / "sound"), np.random.default_rng(0), 0
    for trial in range(150):
        data, path = bytearray(tar), tmp_path / f"{trial}.tar"
        # Headers, the padding after a label, and the end marker.
        at = rng.integers(10) * SAMPLE + rng.choice([0, 513, 1024]) if trial % 5 else 10 * SAMPLE + rng.integers(600)
        data[at + rng.integers(511)] ^= 1 << rng.integers(8)
        path.write_bytes(data)
        try:
            assert read(path) == expected
        except sl.ShardError:
            refused += 1
    assert 50 < refused < 150


def test_parsers_stay_in_bounds_on_mutated_input(tmp_path):
    checks = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert python("-m", "tests.fuzzing", 3000, env=checks, cwd=ROOT).stdout.count("accepted") == 6
