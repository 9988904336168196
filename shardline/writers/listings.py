"""Text files that list one file to a line, with values beside it."""

import csv
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from shardline.errors import SourceError
from shardline.storage import text


class Listed(NamedTuple):
    listing: str
    number: int
    path: str
    """Relative, with forward slashes."""
    values: list[str]

    @property
    def place(self) -> str:
        return f"{self.listing}, line {self.number}"

    def error(self, cause: str, remedy: str) -> SourceError:
        return text.bad_line(self.listing, self.number, cause, remedy)


def read(listing: str, endings: tuple[str, ...]) -> Iterator[Listed]:
    """Yield each line's file, which is its cell with one of the `endings`, and its other cells.

    Tabs, semicolons, commas or spaces part the cells. Empty rows, and headings above the first file, are passed over.
    So is a first column with no heading, which is how pandas saves its row numbers.
    """
    seen: dict[str, int] = {}
    headings: list[str] = []
    for number, line in text.lines(listing):
        parting = next((mark for mark in "\t;," if mark in line.strip()), " ")
        line = line.rstrip() if parting == "\t" else line.strip()
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=parting, skipinitialspace=True), [])]
        except csv.Error as cause:
            raise text.bad_line(listing, number, f"this is no row of a table ({cause})", "Mend the line.") from cause
        while cells and not cells[-1]:
            cells.pop()
        at = next((at for at, cell in enumerate(cells) if cell.lower().endswith(endings)), None)
        if at is None:
            if cells and (seen or re.search(r"\d\.[a-zA-Z]", line)):
                remedy = f"Give each line one file that ends in {' or '.join(endings)}, and its values."
                raise text.bad_line(listing, number, f"{line[:80]!r} names no file", remedy)
            headings = cells or headings
            continue
        if at and len(headings) == len(cells) and not headings[0]:
            cells[0] = ""
        if parting == ";":
            cells = [cell.replace(",", ".") if re.fullmatch(r"[-+]?\d+,\d+", cell) else cell for cell in cells]
        path = posixpath.normpath(cells[at].replace("\\", "/"))
        entry = Listed(listing, number, path, [*filter(None, cells[:at]), *cells[at + 1 :]])
        if path.startswith(("/", "../")) or "\0" in path:
            raise entry.error(f"{path!r} lies outside the dataset", "Give a path below the dataset's folder.")
        if seen.setdefault(path, number) != number:
            raise entry.error(f"{path!r} is on line {seen[path]} already", "Remove one of the two.")
        yield entry
