"""Text files that users wrote."""

from collections.abc import Iterator

from shardline.errors import SourceError
from shardline.storage import files


def lines(path: str) -> Iterator[tuple[int, str]]:
    """Yield each line of a UTF-8 file with its number from 1, and without its end or a byte-order mark."""
    with files.reading(path), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            try:
                line.encode()
            except UnicodeEncodeError:
                raise bad_line(path, number, "this is not UTF-8 text", "Save the file as UTF-8.") from None
            yield number, line.removesuffix("\n")


def bad_line(path: str, number: int, cause: str, remedy: str) -> SourceError:
    return SourceError(f"{path}, line {number}: {cause}", remedy)
