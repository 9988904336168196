"""What the commands show on a terminal."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

# Control characters, line separators, the marks that reverse text, and what UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """Escape, as Python does, each character that could steer a terminal or break a line, but for those to `keep`."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def as_json(value: Any, default: Callable[[Any], Any] | None = None) -> str:
    """Return one line of ASCII. NaN and infinities, which JSON lacks, become null."""
    return json.dumps(json.loads(json.dumps(value, default=default), parse_constant=lambda _: None))


def examples(*commands: str) -> str:
    """Return the end of a command's help. The first character keeps its lines from being joined."""
    return "\b\nExample" + "s" * (len(commands) > 1) + ":" + "".join(f"\n  {command}" for command in commands)


@contextlib.contextmanager
def progress_bar(title: str, unit: str = "") -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function that takes the bytes done and in all. Nothing is drawn unless stderr is a terminal.

    A bar that counts another `unit` stands before a command's real output, so it is wiped at the end.
    """
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    amounts = (
        (progress.MofNCompleteColumn(), unit) if unit else (progress.DownloadColumn(), progress.TransferSpeedColumn())
    )
    columns: tuple[Any, ...] = title, progress.BarColumn(), *amounts, progress.TimeRemainingColumn()
    with progress.Progress(
        *columns, console=console, disable=not console.is_terminal, transient=bool(unit), redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"


def summary(samples: int, shards: int, size: int) -> str:
    from rich.filesize import decimal

    return f"{counted(samples, 'sample')} in {counted(shards, 'shard')} ({decimal(size)})"
