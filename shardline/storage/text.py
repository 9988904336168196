"""Text files that users wrote."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, cast

from shardline.errors import SourceError
from shardline.storage import files

LONGEST_LINE = 1 << 26

_BLOCK = 1 << 20
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_NOT_UTF8 = "this is not UTF-8 text", "Save the file as UTF-8."


def lines(path: str) -> Iterator[tuple[int, str]]:
    """Yield each line of a UTF-8 file with its number from 1, and without its end or a byte-order mark."""
    with files.reading(path), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            try:
                line.encode()
            except UnicodeEncodeError:
                raise bad_line(path, number, *_NOT_UTF8) from None
            yield number, line.removesuffix("\n")


def bad_line(path: str, number: int, cause: str, remedy: str) -> SourceError:
    return SourceError(f"{path}, line {number}: {cause}", remedy)


class Block(NamedTuple):
    """Whole lines of a file, from line `first` on, with a line feed between them and none at the end."""

    path: str
    first: int
    text: str

    def error(self, line: int, cause: str, remedy: str) -> SourceError:
        """Blame one of these lines, counted from 0."""
        return bad_line(self.path, self.first + line, cause, remedy)


def blocks(path: str) -> Iterator[Block]:
    """Yield what `lines` does, about a megabyte at a time. The file may be compressed."""
    first = 1
    with files.reading(path), open(path, "rb") as raw, files.unpacked(raw, path) as (stream, _):
        file = io.TextIOWrapper(cast(BinaryIO, stream), "utf-8-sig", "surrogateescape")
        while text := file.read(_BLOCK):
            rest = file.readline(LONGEST_LINE)
            block = Block(path, first, (text + rest).removesuffix("\n"))
            # A NUL is valid UTF-8, but it is how UTF-16 with no byte-order mark shows.
            if ("\0" in block.text or not block.text.isascii()) and (bad := _NOT_TEXT.search(block.text)):
                raise block.error(block.text.count("\n", 0, bad.start()), *_NOT_UTF8)
            first += block.text.count("\n") + 1
            if len(rest) == LONGEST_LINE:
                raise bad_line(path, first - 1, f"the line has over {LONGEST_LINE:,} characters", "Break it up.")
            yield block
