"""What the commands show on a terminal."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function that takes the bytes done and in all. Nothing is drawn unless stderr is a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
    remaining = progress.TimeRemainingColumn()
    with progress.Progress(title, *columns, remaining, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"


def summary(samples: int, shards: int, size: int) -> str:
    from rich.filesize import decimal

    return f"{counted(samples, 'sample')} in {counted(shards, 'shard')} ({decimal(size)})"
