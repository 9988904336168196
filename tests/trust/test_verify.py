import gzip
import json
import lzma
import os
import random
import tarfile
from types import SimpleNamespace

import pytest

import shardline as sl
from shardline.pipelines import verifying
from tests.oracles import keys_of, read, write_samples
from tests.servers.web import Web
from tests.support import command, shared, write_tar
from tests.trust.forging import forge
from tests.trust.trials import flipped, tally, trials, write_mixed

SAMPLE = 2560
FILES = [(f"s{n}.{member}", b"%d" % n * size) for n in range(10) for member, size in (("cls", 1), ("bin", 700))]
SAMPLES = [{"__key__": f"s{n}", "cls": b"%d" % n, "bin": b"%d" % n * 700} for n in range(10)]


def spoil(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def named(errors):
    return [(error.key, error.member) for error in errors if error.key is not None]


@pytest.fixture
def damaged(tmp_path):
    """Six shards of three samples, of which only the last is sound."""
    folder = write_mixed(tmp_path / "data", 18)
    columns, shards = sl.open(folder).columns, sorted(folder.glob("*.tar"))
    assert len(shards) == 6
    places = {name: columns[f"{name}.offset"] for name in ("jpg", "npy", "jpg/seek")}
    spoil(shards[0], places["jpg"][0] + 900)
    spoil(shards[0], places["npy"][1] - 400)  # In a header, so the sample itself is sound.
    spoil(shards[0], places["npy"][2] + 130)
    shards[1].write_bytes(shards[1].read_bytes()[: places["jpg"][4] + 100])
    shards[2].unlink()
    spoil(folder / ".shardline" / f"{shards[3].name}.parquet", 50)
    spoil(folder / ".shardline" / f"{shards[4].name}.seek", places["jpg/seek"][13] + 9)
    return folder


@pytest.mark.parametrize("decode", [False, True])
def test_a_sound_dataset_has_no_fault_and_progress_reaches_its_size(decode, tmp_path, no_threads_left):
    folder, told = write_mixed(tmp_path), []
    found = sl.verify(folder, decode=decode, progress=lambda *both: told.append(both))
    size = sum(path.stat().st_size for path in folder.glob("*.tar"))
    assert found and (found.shards, found.samples, found.bytes, found.faults, found.notes) == (3, 8, size, [], [])
    assert told == sorted(told) and told[-1] == (size, size)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("decode", [False, True])
def test_all_faults_are_listed(damaged, remote, decode):
    with Web(damaged) as web:
        found = sl.verify(web.url if remote else damaged, decode=decode)
    assert not found and (found.shards, found.samples) == (6, 11)
    assert named(found.faults) == [("k0", "jpg"), ("k2", "npy"), ("k4", "jpg"), ("k5", "cls"), ("k13", "jpg")]
    others = sorted((error.shard[-5], error.cause) for error in found.faults if error.key is None)
    words = [("0", "header"), ("1", "cut"), ("2", "does not exist"), ("3", "index")]
    assert all(own == shard and word in cause for (own, cause), (shard, word) in zip(others, words, strict=True))


def test_faults_of_the_folder_do_not_hide_those_of_the_shards(damaged):
    write_tar(damaged / "stray.tar", FILES)
    assert "stray.tar" in str(sl.verify(damaged).faults)
    spoil(damaged / "shardline.json", 200)
    faults = sl.verify(damaged / "shard-{000000..000005}.tar").faults
    assert all(word in str(faults) for word in ("manifest", "000002.tar' does not exist", "is corrupt", "is cut"))


def test_the_cache_hides_nothing(tmp_path):
    folder = write_mixed(tmp_path / "data")
    with Web(folder, versions=False) as web:
        assert read(web.url)
        spoil(folder / "shard-000001.tar", 20_000)
        assert len(named(sl.verify(web.url).faults)) == 1


def test_decoding_finds_each_member_that_is_intact_but_not_what_it_says(tmp_path):
    samples = [{"json": "{" if n in (1, 4) else n, "png": b"no" if n == 4 else b"", "pkl": b"?"} for n in range(6)]
    write_samples(tmp_path, [{name: value for name, value in sample.items() if value != b""} for sample in samples])
    assert sl.verify(tmp_path).ok
    found = sl.verify(tmp_path, decode=True)
    assert named(found.faults) == [("k1", "json"), ("k4", "json"), ("k4", "png")] and found.samples == 4
    assert {type(error) for error in found.faults} == {sl.DecodeError}


def test_shards_without_an_index(tmp_path):
    write_tar(tmp_path / "0.tar", [("img.1.jpg", b"1"), ("img.2.jpg", b"2")])
    write_tar(tmp_path / "1.tar", [(f"{n}.{member}", b"1") for n in "ab" for member in ("jpg", "seg.png")])
    found = sl.verify(tmp_path)
    assert found.ok and len(found.notes) == 2 and "'img.1.jpg'" in found.notes[0] and "no index: 2" in found.notes[1]
    (tmp_path / "sizes.json").write_text('{"1.tar": 3}')
    write_tar(tmp_path / "2.tar", [(f"{key}.txt", b"1") for key in "aabcc"])
    found = sl.verify(tmp_path)
    assert "sidecar" in found.faults[0].cause and named(found.faults) == [("a", "txt"), ("c", "txt")]


def test_real_shards_have_no_fault(tmp_path):
    for path in shared("wds").glob("*.tar"):
        os.symlink(path, tmp_path / path.name)
    assert (found := sl.verify(tmp_path)).faults == [] and found.samples == len(sl.open(tmp_path)) > 0
    sl.index_shards(tmp_path)
    assert sl.verify(tmp_path).faults == []


def test_the_commands(damaged, tmp_path):
    done = command("verify", damaged, check=False)
    assert done.returncode == 1 and "key 'k2', member 'npy'" in done.stdout and "Found 9 faults" in done.stdout
    listed = json.loads(command("verify", damaged, "--json", "--decode", check=False).stdout)
    assert (listed["ok"], listed["samples"], len(listed["faults"])) == (False, 11, 9)
    assert "Rescued 11 samples. Lost 7 named samples" in command("rescue", damaged, tmp_path / "new").stdout
    assert "Found no fault" in command("verify", tmp_path / "new").stdout


@pytest.mark.parametrize("remote", [False, True])
def test_rescue_saves_each_whole_sample_with_its_columns_and_names_the_others(damaged, remote, tmp_path):
    with Web(damaged) as web:
        account = sl.rescue(web.url if remote else damaged, tmp_path / "new")
    lost = [key for key, _ in named(account.lost)]
    assert lost == ["k0", "k2", "k4", "k5", "k6", "k7", "k8"] and (account.samples, account.unchecked) == (11, 3)
    assert read(tmp_path / "new") == [s for s in read(write_mixed(tmp_path / "sound", 18)) if s["__key__"] not in lost]
    saved = sl.open(tmp_path / "new")
    assert saved.metadata == {"classes": list("abc")} and saved.columns["note"][:3].tolist() == [
        "note 1",
        "note 3",
        None,
    ]


def test_rescue_never_writes_over_its_source_or_takes_an_outage_for_a_loss(damaged, tmp_path):
    with pytest.raises(sl.UsageError, match="holds the shards"):
        sl.rescue(damaged, damaged, overwrite=True)

    def outage(handler):
        return handler.path.endswith("5.tar") and not handler.answer(503)

    with Web(damaged, guard=outage) as web, pytest.raises(sl.SourceError, match="503"):
        sl.rescue(web.url, tmp_path / "new", storage_options={"retry_for": 0.1})
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("way", ["linked out", "linked source", "linked shards", "subfolder"])
def test_rescue_knows_its_source_under_any_name(way, tmp_path):
    source = out = folder = tmp_path / "data"
    write_samples(folder, [{"txt": "1"}])
    shard, other = folder / "shard-000000.tar", tmp_path / "other"
    if way == "linked shards":
        (source := other).mkdir()
        (other / "a.tar").symlink_to(shard)
    elif way == "subfolder":
        for path in (shard, folder / ".shardline" / f"{shard.name}.parquet"):
            os.renames(path, path.parent / "sub" / path.name)
        forge(folder, entry=lambda entry: entry.update(name=f"sub/{shard.name}"))
    else:
        other.symlink_to(folder)
        source, out = (folder, other) if way == "linked out" else (other, folder)
    with pytest.raises(sl.UsageError, match="holds the shards"):
        sl.rescue(source, out, overwrite=True)
    with pytest.raises(sl.UsageError, match="would replace shards"):
        sl.pack_shards(source, out.parent, split={out.name: 1}, overwrite=True)


@pytest.mark.parametrize("way", ["appended", "joined", "joined and cut"])
def test_samples_added_behind_the_indexed_ones_are_named(way, tmp_path):
    (folder := tmp_path / "data").mkdir()
    path, more = write_tar(folder / "a.tar", FILES[:4]), write_tar(tmp_path / "more", FILES[4:8]).read_bytes()
    sl.index_shards(folder)
    before = path.read_bytes()[: 2 * SAMPLE if way == "appended" else None]
    path.write_bytes(before + more[: SAMPLE + 513 if "cut" in way else 2 * SAMPLE + 1024])
    account = sl.rescue(folder, tmp_path / "new")
    assert read(tmp_path / "new") == SAMPLES[:2]
    assert named(account.lost) == named(sl.verify(folder).faults) == [("s2", None), ("s3", None)]


def test_a_decoder_that_raises_one_of_our_errors_hides_no_later_fault(tmp_path, monkeypatch):
    def refuse(data):
        raise sl.DecodeError("it is odd", "Mend it.")

    write_samples(tmp_path, [{"txt": "1"}] * 3)
    monkeypatch.setattr(verifying, "codec_for", lambda name: SimpleNamespace(decode=refuse, columns=()))
    assert [key for key, _ in named(sl.verify(tmp_path, decode=True).faults)] == ["k0", "k1", "k2"]


def test_a_tar_with_no_end_marker_is_rescued_whole(tmp_path):
    (tmp_path / "a.tar").write_bytes(write_tar(tmp_path / "sound", FILES).read_bytes()[: 10 * SAMPLE])
    account = sl.rescue(tmp_path / "a.tar", tmp_path / "new")
    assert read(tmp_path / "new") == SAMPLES and not named(account.lost) and "cut" in account.lost[0].cause


def test_rescue_renames_keys_that_a_writer_refuses(tmp_path):
    write_tar(tmp_path / "a.tar", [(name, b"1") for name in ("a.txt", "../b.txt", "a.txt", "c.a;b")])
    account = sl.rescue(tmp_path / "a.tar", tmp_path / "new")
    assert keys_of(read(tmp_path / "new")) == ["a", "%2E./b", "a_2"] and named(account.lost) == [("c", "a;b")]
    assert [pair[1:] for pair in account.renamed] == [("../b", "%2E./b"), ("a", "a_2")]


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress])
def test_a_compressed_shard_gives_what_lies_before_a_cut_and_nothing_if_its_check_fails(compress, tmp_path):
    rng = random.Random(0)
    files = [(f"{n}.bin", rng.randbytes(30_000)) for n in range(40)]
    data, path = compress(write_tar(tmp_path / "sound", files).read_bytes()), tmp_path / "a.tar"
    path.write_bytes(data[: len(data) // 2])
    saved = sl.rescue(path, tmp_path / "new").samples
    assert 15 <= saved < 20 and read(tmp_path / "new") == read(tmp_path / "sound")[:saved]
    path.write_bytes(data)
    spoil(path, len(data) // 2)
    with pytest.raises(sl.ShardError, match="no sample could be rescued"):
        sl.rescue(path, tmp_path / "other")


@pytest.mark.parametrize("form", ["short", "long", "apart"])
def test_with_no_index_rescue_gives_only_whole_samples_and_most_of_them(form, tmp_path):
    files = [("d" * 120 * (form == "long") + name, data) for name, data in FILES]
    sound = write_tar(tmp_path / "sound", files[::2] + files[1::2] if form == "apart" else files)
    expected, data, rng, path = read(sound), sound.read_bytes(), random.Random(0), tmp_path / "a.tar"
    with tarfile.open(sound) as tar:
        headers = sorted({at for file in tar for at in (file.offset, file.offset_data - 512)})[1:]
    with tally(f"rescue with no index, {form} names") as counts:
        for _ in trials(25):
            at, kind = rng.choice(headers), rng.choice(["flip", "zero", "noise", "cut"])
            block = {"flip": flipped(data[at : at + 148], rng), "zero": bytes(512), "noise": rng.randbytes(1024)}
            if kind == "cut":
                # Only a whole sample shows what the others lack.
                at = rng.randrange(headers[len(headers) // 2 + 1], headers[-1])
            path.write_bytes(data[:at] + block[kind] + data[at + len(block[kind]) :] if kind != "cut" else data[:at])
            account = sl.rescue(path, tmp_path / "new", overwrite=True)
            found = read(tmp_path / "new")
            assert account.lost and not sl.verify(path).ok
            assert all(sample in expected for sample in found), (kind, at)
            assert len(found) >= (1 if kind == "cut" else 6)
            counts[kind] += 1
