"""From what users type as a source to the places that it names."""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from braceexpand import braceexpand

from shardline.errors import Report, SourceError, UsageError, reporting, throw
from shardline.storage.address import Address, DeniedError
from shardline.storage.local import LOCAL
from shardline.storage.urls import Location, StorageOptions, is_remote, local_path, locate

__all__ = ["Location", "Source", "StorageOptions", "local_path"]

Source = Location | Sequence[Location]

TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MOST_SHARDS = 10_000_000

_GLOB = {"**/": "(?:[^/.][^/]*/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def expand(source: Source, options: StorageOptions = None, report: Report = throw) -> list[Address]:
    """Return the files and folders that `source` names, in its order. The local ones exist."""
    parts = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(parts, Sequence) and not parts:
        raise UsageError("the source is empty", "Check the pattern or the listing that made it.")
    if not isinstance(parts, Sequence) or not all(isinstance(p, str | os.PathLike) for p in parts):
        raise UsageError(
            f"the source is {type(source).__name__}", "Give a folder, a tar, a pattern or a list of those."
        )
    found = itertools.chain.from_iterable(_expand(os.fspath(part), options, report) for part in parts)
    places = list(itertools.islice(found, MOST_SHARDS + 1))
    if len(places) > MOST_SHARDS:
        raise SourceError(f"the source names more than {MOST_SHARDS:,} shards", "Check the pattern.")
    return places


def may_be_folder(place: Address) -> bool:
    return os.path.isdir(place.path) if place.store.local else not is_tar(place.name)


def shards_at(place: Address) -> list[Address]:
    """Return the tars in a folder. A remote place may also turn out to be a prefix, or a shard with another name."""
    remedy = "Name shards in subfolders with a pattern such as '**/*.tar', or make some with `shardline pack`."
    try:
        if found := tars_among(place.files()):
            return found
        beside = {} if place.store.local or place.path == "/" else place.parent.files()
    except DeniedError as denial:
        with contextlib.suppress(SourceError):
            return [place] if not place.store.local and place.stat() and place.path != "/" else []
        raise denial
    if place.name in beside:
        return [beside[place.name]]
    if found := tars_among({name: file for name, file in beside.items() if name.startswith(place.name)}):
        return found
    raise SourceError(f"the folder {place!r} holds no tar shards", remedy)


def tars_among(files: Mapping[str, Address]) -> list[Address]:
    """Return the tar files, with numbers in numeric order."""
    return [files[name] for name in sorted(files, key=natural) if is_tar(name.rpartition("/")[2])]


def is_tar(name: str) -> bool:
    return name.lower().endswith(TAR_SUFFIXES) and not name.startswith(".")


def natural(name: str) -> tuple[list[str | int], str]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))], name


def _expand(text: str, options: StorageOptions, report: Report) -> Iterator[Address]:
    if os.path.exists(text):
        yield Address(LOCAL, os.path.abspath(text))
        return
    # Two colons inside brackets belong to an IPv6 address.
    for part in re.split(r"::(?![0-9a-fA-F:]*\])", re.sub(r"\$\{(\w+)\}", _variable, text)):
        remote = is_remote(part := part.strip())
        pattern = part if remote else local_path(part)
        try:
            names = [pattern] if os.path.exists(pattern) else braceexpand(pattern, escape=not remote)
        except ValueError:
            where = "the URL" if remote else repr(pattern)
            raise SourceError(f"the braces in {where} do not pair up", "Write {000..123} or {a,b}.") from None
        for name in names:
            with reporting(report, SourceError):
                yield from _listed(name, options) if remote else map(locate, map(os.path.abspath, _matches(name)))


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
            raise _no_match(path)
        return sorted(found, key=natural)
    folder, prefix = os.path.split(path)
    tars = [tar.path for tar in tars_among(locate(folder or ".").files()) if tar.name.startswith(prefix)]
    if not tars or is_tar(prefix):
        raise SourceError(f"{path!r} does not exist", "Check the path, and the range if it comes from a pattern.")
    return tars


def _listed(url: str, options: StorageOptions) -> list[Address]:
    place = locate(url, options)
    if url.startswith("pipe:") or not (magic := re.search(r"[*?\[]", place.path)):
        return [place]
    cut = place.path.rindex("/", 0, magic.start())
    folder, pattern = Address(place.store, place.path[:cut] or "/"), place.path[cut + 1 :]
    expression = re.compile(re.sub(r"\*\*/?|\[[^\]/]+\]|.", _translate, pattern))
    files = folder.files(deep="/" in pattern or "**" in pattern)
    visible = (name for name in files if expression.fullmatch(name) and "/." not in f"/{name}")
    if not (found := tars_among({name: files[name] for name in visible})):
        raise _no_match(str(place))
    return found


def _translate(match: re.Match[str]) -> str:
    if len(match[0]) > 2 and match[0][0] == "[":
        return re.sub(r"^\[!", "[^", match[0].replace("\\", "\\\\"))
    return _GLOB.get(match[0]) or re.escape(match[0])


def _no_match(pattern: str) -> SourceError:
    return SourceError(f"the pattern {pattern!r} matches nothing", "Check the folder and the file names.")
