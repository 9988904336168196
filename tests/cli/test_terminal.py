import contextlib
import os
import pty
import re
import shlex
import subprocess
import sys

import pytest
import typer

from shardline.cli.main import app
from tests.oracles import make_files
from tests.support import ROOT, write_tokens

TOP = typer.main.get_command(app).commands
COMMANDS = {
    **{n: c for n, c in TOP.items() if n != "pack"},
    **{f"pack {n}": c for n, c in TOP["pack"].commands.items()},
}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_the_command_accepts(run, name):
    start = f"shardline {name} "
    examples = [line.partition(start)[2] for line in COMMANDS[name].epilog.splitlines() if start in line]
    assert examples and "Example" in run(*name.split(), "--help").stdout
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(re.sub(r" > \S+$", "", example)))


def with_terminal(*arguments):
    """Return standard output, and what a terminal on standard error is sent. It is read meanwhile, or it would fill."""
    (ours, theirs), drawn = pty.openpty(), b""
    with open(ours, "rb", 0) as screen:
        with open(theirs, "wb") as terminal:
            options = {"cwd": ROOT, "env": {**os.environ, "TERM": "xterm"}, "text": True, "stderr": terminal}
            process = subprocess.Popen(
                [sys.executable, "-m", "shardline", *arguments], stdout=subprocess.PIPE, **options
            )
        with contextlib.suppress(OSError):
            while piece := screen.read(4096):
                drawn += piece
    return process.communicate()[0], drawn


def test_bars_go_to_the_terminal_and_leave_piped_output_alone(run, tmp_path):
    piped = run("info", data := write_tokens(tmp_path / "data", 100), "--json")
    shown, drawn = with_terminal("info", data, "--json")
    assert b"Reading indexes" in drawn and shown == piped.stdout and not piped.stderr
    shown, drawn = with_terminal("pack", "folder", make_files(tmp_path / "in", ["a.txt"]), tmp_path / "out")
    assert b"Packing" in drawn and shown.startswith("Packed 1 sample")
