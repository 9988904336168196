"""Read the manual's pages. As a program, follow one in the current folder: `python -m tests.pages PAGE`."""

import glob
import itertools
import re
import shlex
import sys
import types
from pathlib import Path

import typer.main
from braceexpand import braceexpand
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from shardline.cli.main import app

SHELLS = ("sh", "bash", "console", "")


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page, *languages):
    """Yield each block's language and text, with as many blank lines before it as keep its line numbers."""
    for token in tokens(page):
        if token.type == "fence" and token.info.strip() in languages:
            yield token.info.strip(), "\n" * (token.map[0] + 1) + token.content


def command_lines(text):
    """Yield the arguments of each `shardline` command, up to any pipe, redirection or comment."""
    for line in text.replace("\\\n", " ").splitlines():
        if match := re.match(r"\s*(?:\$ )?(?:\w+=\S* )*shardline (.*)", line):
            words = shlex.shlex(match[1], posix=True, punctuation_chars=True)
            words.whitespace_split = True
            yield list(itertools.takewhile(lambda word: word not in ("|", ">", ">>", "<", "&&", "||", ";"), words))


def parse(arguments):
    """Return the values of the command's positional arguments, as the real command reads them, and run nothing."""
    values = []

    def disarm(command):
        names = [parameter.name for parameter in command.params if parameter.param_type_name == "argument"]
        command.callback = lambda **given: values.extend(given[name] for name in names)
        for below in getattr(command, "commands", {}).values():
            disarm(below)

    disarm(root := typer.main.get_command(app))
    root.main(arguments, "shardline", standalone_mode=False)
    return values


def can_run(arguments):
    """Tell whether the command stays on this machine and its source is in the current folder."""
    if not (values := parse(arguments)) or re.search(r"://|pipe:|--ray|(^|[ =])[/~]", " ".join(arguments)):
        return False
    sources = values[0] if isinstance(values[0], list | tuple) else [values[0]]
    return all(glob.glob(pattern) for source in sources for pattern in braceexpand(str(source)))


def follow(page):
    # As in a notebook, the page's functions belong to a `__main__` with no file.
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    for language, text in blocks(page, "python", *SHELLS):
        if language == "python":
            exec(compile(text, page, "exec"), vars(main))
            continue
        for arguments in filter(can_run, command_lines(text)):
            done = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert done.exit_code == 0, f"shardline {shlex.join(arguments)}\n{done.output}"


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
