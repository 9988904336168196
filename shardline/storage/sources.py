"""From what users type as a source to the paths that it names."""

import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from braceexpand import braceexpand

from shardline.errors import SourceError, UsageError

Location = str | os.PathLike[str]
Source = Location | Sequence[Location]

TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MOST_SHARDS = 10_000_000


def expand(source: Source) -> list[str]:
    """Return the absolute paths of the files and folders that `source` names, in its order. All of them exist."""
    parts = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(parts, Sequence) or not parts or not all(isinstance(p, str | os.PathLike) for p in parts):
        raise UsageError(f"the source is {source!r}", "Give a folder, a tar file, a pattern or a list of those.")
    paths = list(itertools.islice((path for part in parts for path in _expand(os.fspath(part))), MOST_SHARDS + 1))
    if len(paths) > MOST_SHARDS:
        raise SourceError(f"the source names more than {MOST_SHARDS:,} shards", "Check the pattern.")
    return paths


def tars_in(folder: str) -> list[str]:
    """Return the names of the tar files directly in `folder`, with numbers in numeric order."""
    return sorted(filter(is_tar, os.listdir(folder)), key=natural)


def local_path(location: Location) -> str:
    """Return the path that a plain path or a `file://` URL means."""
    text = os.fspath(location)
    if text.startswith("file://"):
        return unquote(text.removeprefix("file://").removeprefix("localhost"))
    if scheme := re.match(r"pipe:|[a-zA-Z][a-zA-Z0-9+]*://", text):
        raise SourceError(f"{scheme[0]} locations are not supported", "Use a local path or a mounted folder.")
    if not text:
        raise UsageError("the path is empty", "Give a path, or '.' for the current folder.")
    return os.path.expanduser(text)


def _expand(text: str) -> Iterator[str]:
    if os.path.exists(text):
        yield os.path.abspath(text)
        return
    for part in re.sub(r"\$\{(\w+)\}", _variable, text).split("::"):
        pattern = local_path(part.strip())
        try:
            for path in [pattern] if os.path.exists(pattern) else braceexpand(pattern):
                yield from map(os.path.abspath, _matches(path))
        except ValueError as cause:
            raise SourceError(f"the braces in {pattern!r} do not pair up", "Write {000..123} or {a,b}.") from cause


def _variable(match: re.Match[str]) -> str:
    # webdataset reads ${NAME} from WDS_NAME, and its users' configurations rely on that.
    value = os.environ.get(f"WDS_{match[1]}", os.environ.get(match[1]))
    if value is None:
        raise SourceError(f"{match[0]} in the source has no value", f"Set WDS_{match[1]} or {match[1]}.")
    return value


def _matches(path: str) -> list[str]:
    if os.path.exists(path):
        return [path]
    if glob.has_magic(path):
        found = glob.glob(path, recursive=True)
        # `data/*` also matches the manifest and other tools' sidecar files.
        found = [p for p in found if is_tar(os.path.basename(p))] or found
        if not found:
            raise SourceError(f"the pattern {path!r} matches nothing", "Check the folder and the file names.")
        return sorted(found, key=natural)
    folder, prefix = os.path.split(path)
    names = [name for name in tars_in(folder or ".") if name.startswith(prefix)] if os.path.isdir(folder or ".") else []
    if not names or is_tar(prefix):
        raise SourceError(f"{path!r} does not exist", "Check the path, and the range if it comes from a pattern.")
    return [os.path.join(folder, name) for name in names]


def is_tar(name: str) -> bool:
    return name.lower().endswith(TAR_SUFFIXES) and not name.startswith(".")


def natural(name: str) -> tuple[list[str | int], str]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))], name
