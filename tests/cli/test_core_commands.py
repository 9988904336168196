import os
import re

import pytest

import shardline as sl
from tests.oracles import make_files, read
from tests.support import command, write_tar


def test_pack_folder_reports_what_it_did_and_refuses_to_overwrite_unasked(tmp_path):
    source, out = make_files(tmp_path / "in", ["cat/a.jpg", "dog/b.1.JPG", "dog/b.1.seg.png", "README"]), tmp_path / "o"
    done = command("pack", "folder", source, out, "--suffix", "seg.png", "--no-shuffle", "--shard-size", "1KB")
    assert re.fullmatch(r"Packed 2 samples in 2 shards \(.*\), 2 classes\.\n", done.stdout) and "README" in done.stderr
    assert read(out)[1] == {"__key__": "dog/b%2E1", "cls": b"1", "jpg": b"dog/b.1.JPG", "seg.png": b"dog/b.1.seg.png"}
    refused = command("pack", "folder", source, out, check=False)
    assert refused.returncode == 1 and re.fullmatch(r"shardline: .*--overwrite.*\n", refused.stderr)
    command("pack", "folder", source, out, "--overwrite", "--keep-all", "--no-classes")
    assert len(sl.open(out)) == 4 and sl.open(out).metadata == {}


def test_index_takes_several_sources_and_names_a_bad_shard(tmp_path):
    for name in "abc":
        write_tar(tmp_path / f"{name}.tar", [("1.txt", b""), ("2.txt", b"")])
    done = command("index", tmp_path / "{a,b}.tar", tmp_path / "c.tar", "--out", tmp_path / "index")
    assert done.stdout.startswith("Indexed 6 samples in 3 shards")
    assert len(read(tmp_path, index=tmp_path / "index")) == 6
    os.truncate(tmp_path / "b.tar", 512)
    refused = command("index", tmp_path, check=False)
    assert refused.returncode == 1 and re.fullmatch(r"shardline: shard '.*b\.tar'.* cut .*\n", refused.stderr)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("ls x --limt 3", "--limit"),
        ("pack folder x", "pack folder --help"),
        ("ls x -n -1", "--limit"),
        ("l\x1bs", "command"),
    ],
)
def test_a_wrong_command_line_is_one_line(words, named):
    done = command(*words.split(), check=False)
    assert done.returncode == 2 and re.fullmatch(r"shardline: [ -~]* --help`\.\n", done.stderr) and named in done.stderr


def test_a_group_with_no_command_lists_its_commands():
    done = command("pack", check=False)
    assert re.search(r"^ +folder ", done.stdout + done.stderr, re.MULTILINE)


def test_the_demo_learns_prints_its_throughput_and_cleans_up(tmp_path):
    shown = command("demo", "--epochs", 2, cwd=tmp_path, env={"TMPDIR": str(tmp_path)}).stdout
    before, after = map(float, re.findall(r"loss ([\d.]+)", shown))
    assert after < 0.8 * before and re.search(r"loader alone gives [\d,]+ samples/s", shown)
    assert not list(tmp_path.glob("shard*"))
