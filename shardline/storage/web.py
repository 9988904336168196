"""Files on a web server."""

import contextlib
import functools
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import quote, unquote

import requests
import urllib3

from shardline.errors import ShardError, SourceError, UsageError
from shardline.storage import network
from shardline.storage.address import NoRangesError, Stat, Store
from shardline.storage.network import PassingError, Patience

_T = TypeVar("_T")
_HARMLESS = {"range", "accept", "accept-encoding", "connection", "user-agent"}
_PIECE = 1 << 20
_LARGEST_READ = 1 << 30


@dataclass(frozen=True)
class WebStore(Store):
    """`origin` may hold a password and `query` a signature, so neither is shown as it is.

    Every request starts from the given URL, so a redirect to a signed one that has expired does no harm.
    """

    origin: str = field(repr=False)
    query: str = field(default="", repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    patience: Patience = field(default_factory=Patience)

    def url(self, path: str) -> str:
        return re.sub("//.*@", "//", self.origin) + path

    def parts(self, path: str) -> list[str]:
        return [unquote(part) for part in path.split("/")]

    def child(self, folder: str, name: str) -> str:
        return super().child(folder, quote(name))

    def stat(self, path: str) -> Stat:
        # A URL that is signed for GET refuses HEAD.
        stat = self._get(path, {"Range": "bytes=0-0"}, _brief_stat)
        # The query may be what names the file. It is in no cache name, and many files have one date.
        return stat._replace(version=None) if self.query and (stat.version or "").endswith(" GMT") else stat

    def read(self, path: str) -> bytes:
        def body(reply: requests.Response) -> bytes:
            if len(data := reply.raw.read(_LARGEST_READ, decode_content=True)) == _LARGEST_READ:
                raise SourceError("is over 1 GiB, so it is no manifest or index", "Check the URL.", self.url(path))
            return data + reply.raw.read(decode_content=True)  # Only a further read notices a short body.

        return self._get(path, {}, body)

    def read_into(self, path: str, stat: Stat, start: int, out: memoryview) -> None:
        def fill(reply: requests.Response) -> None:
            self._compare(path, stat, reply)
            if reply.status_code != 206 and (start, len(out)) != (0, stat.size):
                raise NoRangesError("the server ignores Range", "Read it whole.", self.url(path))
            if reply.status_code == 206 and not reply.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                raise PassingError("the server sends another range than the one asked for")
            done = 0
            while done < len(out) and (count := reply.raw.readinto(out[done : done + _PIECE])):
                done += count
            if done < len(out):
                raise PassingError("the reply breaks off")

        self._get(path, {"Range": f"bytes={start}-{start + len(out) - 1}"}, fill)

    def stream(self, path: str, stat: Stat) -> AbstractContextManager[io.BufferedIOBase]:
        return network.streaming(self, path, stat, functools.partial(self._whole, path, stat))

    def _whole(self, path: str, stat: Stat) -> Iterator[bytes]:
        """Yield a file from a server that has no ranges. After a break it is asked for anew, and read to that place."""
        reply: requests.Response | None = None
        done = 0

        def piece() -> bytes:
            nonlocal reply
            with _failures():
                current, reply, skip = reply, None, 0
                with contextlib.ExitStack() as stack:
                    if current is None:
                        current, skip = self._request(path, {}), done
                    stack.enter_context(current)
                    self._compare(path, stat, current)
                    while skip and (data := current.raw.read(min(skip, _PIECE))):
                        skip -= len(data)
                    data = current.raw.read(_PIECE)
                    if skip or (not data and done < (stat.size or 0)):
                        raise PassingError("the reply breaks off")
                    stack.pop_all()
                reply = current
                return data

        try:
            while data := self.patience.run(piece, self.url(path)):
                done += len(data)
                yield data
        finally:
            if reply is not None:
                reply.close()

    def _compare(self, path: str, stat: Stat, reply: requests.Response) -> None:
        # Many servers ignore If-Match, but all that have a version send it.
        if any(None not in pair and pair[0] != pair[1] for pair in zip(stat, _stat(reply), strict=True)):
            raise network.replaced(self.url(path))

    def _get(self, path: str, headers: dict[str, str], use: Callable[[requests.Response], _T]) -> _T:
        def attempt() -> _T:
            with _failures(), self._request(path, headers) as reply:
                return use(reply)

        return self.patience.run(attempt, self.url(path))

    def _request(self, path: str, headers: dict[str, str]) -> requests.Response:
        target, own = self._target(path)
        headers = {**own, **headers, "Accept-Encoding": "identity"}
        reply = _session(os.getpid()).get(target, headers=headers, stream=True, timeout=self.patience.timeout)
        if reply.status_code in (200, 206):
            return reply
        reply.close()
        if reply.status_code == 416 and headers.get("Range") == "bytes=0-0":
            raise ShardError("this is not a tar file: it has 0 bytes", "Upload the shard again.", self.url(path))
        raise network.refusal(reply.status_code, self.url(path), wait=asked_wait(reply.headers))

    def _target(self, path: str) -> tuple[str, dict[str, str]]:
        return self.origin + path + self.query, dict(self.headers)


def asked_wait(headers: Mapping[str, str]) -> float:
    with contextlib.suppress(KeyError, urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(headers["Retry-After"])
    return 0


def _stat(reply: requests.Response) -> Stat:
    headers = reply.headers
    size = headers.get("Content-Range" if reply.status_code == 206 else "Content-Length", "").rpartition("/")[2]
    return Stat(int(size) if size.isdecimal() else None, headers.get("ETag") or headers.get("Last-Modified"))


def _brief_stat(reply: requests.Response) -> Stat:
    if reply.status_code == 206:
        reply.raw.read(2)  # A reply that was read to its end leaves its connection fit for the next.
    return _stat(reply)


@contextlib.contextmanager
def _failures() -> Iterator[None]:
    """Only the kind of a failure is passed on, since its text holds the whole URL."""
    try:
        yield
    except (requests.exceptions.InvalidURL, requests.exceptions.InvalidHeader, UnicodeError) as error:
        cause = f"no request can be made ({type(error).__name__})"
        raise UsageError(cause, "Check the URL, and that headers are plain text with no line break.") from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise PassingError(f"the request fails ({type(error).__name__})") from None


class _Session(requests.Session):
    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """Keep all of the user's headers from another host. `requests` does so only for Authorization and Cookie."""
        if self.should_strip_auth(response.request.url or "", prepared_request.url or ""):
            for name in set(map(str.lower, prepared_request.headers)) - _HARMLESS:
                del prepared_request.headers[name]
        super().rebuild_auth(prepared_request, response)


@functools.lru_cache(maxsize=1)
def _session(process: int) -> requests.Session:
    """A forked child must not use its parent's connections."""
    session = _Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=4 * network.CONNECTIONS))
    return session
