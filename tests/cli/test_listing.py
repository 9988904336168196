import contextlib
import json
import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest

import shardline as sl
from tests.support import ROOT, command, write_tar, write_tokens

NASTY = "a\x1b[2J\x9b\n\t\u202eé"


def on_terminal(*arguments):
    """Return the exit status and what a terminal on standard output is sent."""
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen:
        with open(theirs, "wb") as terminal:
            done = subprocess.run([sys.executable, "-m", "shardline", *arguments], stdout=terminal, cwd=ROOT)
        with contextlib.suppress(OSError):
            return done.returncode, screen.read(4096).decode()
    return done.returncode, ""


def test_ls_lists_filters_and_counts(run, tmp_path):
    data = write_tokens(tmp_path, 100, metadata={"classes": list("abcdefg")})
    assert run("ls", data).stdout.split() == [f"{n:06d}" for n in range(100)]
    shown = run("ls", data, "--where", "cls == 'd' and speaker > 2", "-c", "speaker", "-c", "cls").stdout
    assert shown == "".join(f"{n:06d}\t{n % 5}\t3\n" for n in range(100) if n % 7 == 3 and n % 5 > 2)
    assert run("ls", data, "--where", "speaker == 0", "--count").stdout == "20\n"
    assert re.fullmatch(r"000000\tshard-000000.tar\tcls:1 npy:132\t.*speaker=0\n", run("ls", data, "-ln", 1).stdout)
    last = json.loads(run("ls", data, "--json").stdout.splitlines()[99])
    assert last["shard"] == sl.open(data)[99]["__url__"] and last["columns"]["speaker"] == 4
    with pytest.raises(sl.ShardlineError, match="no column 'speakr'"):
        run("ls", data, "-c", "speakr")


def test_control_characters_never_reach_the_terminal(run, tmp_path):
    with sl.Writer(tmp_path) as out:
        out.write(NASTY, {"txt": NASTY, "bin": b"\xff"}, note=NASTY, score=np.nan)
    escaped = r"a\x1b[2J\x9b\n\t\u202eé"
    assert run("ls", tmp_path, "-c", "note").stdout == f"{escaped}\t{escaped}\n"
    line = run("ls", tmp_path, "--json").stdout
    assert line[:-1].isprintable() and json.loads(line)["columns"] == {"note": NASTY, "score": None}
    assert run("cat", tmp_path, escaped, "txt").stdout_bytes == NASTY.encode()
    assert on_terminal("cat", tmp_path, NASTY, "txt") == (0, "a\\x1b[2J\\x9b\r\n\t\\u202eé\r\n")
    assert on_terminal("cat", tmp_path, NASTY, "bin") == (1, "")


def test_cat_takes_a_file_name_and_chooses_among_repeats(run, tmp_path):
    write_tar(tmp_path / "a.tar", [("v1.0/k.seg.PNG", b"1"), ("v1.0/k.txt", b""), ("x.txt", b"2"), ("y.txt", b"3")])
    write_tar(tmp_path / "b.tgz", [("x.txt", b"4"), ("z.txt", b"5"), ("x.txt", b"6")], mode="w:gz")
    assert run("cat", tmp_path, "v1.0/k.seg.PNG").stdout == "1" and run("cat", tmp_path, "v1.0/k", "txt").stdout == ""
    assert [run("cat", tmp_path, "x", "--nth", nth).stdout for nth in (1, 2, 3)] == ["2", "4", "6"]
    assert "--nth" in run("cat", tmp_path / "b.tgz", "x").stderr
    refused = {("v1.0/k",): "seg.png, txt", ("y", "jpg"): "lacks", ("q",): "no sample", ("x", "--nth", 4): "only 3"}
    for arguments, cause in refused.items():
        with pytest.raises(sl.ShardlineError, match=cause):
            run("cat", tmp_path, *arguments)


def test_cat_and_ls_fetch_only_indexes_and_the_one_member(run, bucket, proxy, tmp_path):
    rng = np.random.default_rng(0)
    with sl.Writer(tmp_path, "2MB") as out:
        for number in range(100):
            out.write(f"{number:03d}", {"a": rng.bytes(40_000), "b": rng.bytes(20_000)})
    bucket.upload(tmp_path)
    assert len(run("ls", bucket.url, "-l").stdout.splitlines()) == 100
    assert not [request for request in proxy.requests if request.path.endswith(".tar")]
    proxy.reset()
    assert run("cat", bucket.url, "077.b").stdout_bytes == sl.open(tmp_path)[77]["b"]
    (fetch,) = (request for request in proxy.requests if request.path.endswith(".tar") and request.method == "GET")
    first, last = map(int, re.findall(r"\d+", fetch.headers["Range"]))
    assert last + 1 - first == 20_000 and proxy.sent < 40_000


def test_remote_shards_with_no_index_are_read_only_as_far_as_needed(run, bucket, proxy, tmp_path):
    for number in range(20):
        bucket.put(f"{number}.tar", write_tar(tmp_path / "t", [(f"k{number}.txt", b"%d" % number)]).read_bytes())
    assert run("cat", bucket.url, "k1").stdout == "1" and run("ls", bucket.url, "-n", 2).stdout == "k0\nk1\n"
    assert len({r.path for r in proxy.requests if r.path.endswith(".tar") and r.method == "GET"}) < 12
    assert run("ls", bucket.url, "--count").stdout == "20\n"


def test_errors_are_one_line_and_a_closed_pipe_is_none(tmp_path):
    refused = command("cat", write_tokens(tmp_path, 3), NASTY, check=False)
    assert refused.returncode == 1 and re.fullmatch(r"shardline: key .* no sample .*\n", refused.stderr)
    assert refused.stderr[:-1].isprintable() and not refused.stdout
    closed, pipe = os.pipe()
    os.close(closed)
    with open(pipe, "wb") as target:
        done = subprocess.run([sys.executable, "-m", "shardline", "ls", tmp_path], stdout=target, stderr=-1, cwd=ROOT)
    assert done.stderr == b""
