"""S3, Google Cloud Storage and Azure, through obstore."""

import contextlib
import enum
import functools
import io
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import obstore
from obstore import exceptions

from shardline.errors import ShardlineError, SourceError, UsageError, WriteError
from shardline.storage import credentials, network
from shardline.storage.address import DeniedError, MissingError, NoRangesError, Stat, WritableStore
from shardline.storage.leases import Lease
from shardline.storage.network import PassingError, Patience
from shardline.storage.uploads import Pieces, PulledUpload

_T = TypeVar("_T")
_Options = tuple[tuple[str, Any], ...]
_MOST_PARTS = 5_000  # Half of what S3 allows, since a shard may outgrow its size by a sample.
_PARTS_AT_ONCE = 6
_SMALL = 64 << 10
_LARGEST_COPY = 5 * 10**9  # What S3 copies in one request.
_PATIENT = 6
_SYMPTOMS = {
    "credential provider": "the credentials cannot be renewed",
    "invalid peer certificate": "the server's certificate is not trusted",
    "dns error": "the server's name cannot be resolved",
    "ConnectionRefused": "the connection is refused",
    "TimedOut": "the request times out",
}
_STATUSES = {
    FileNotFoundError: 404,
    exceptions.PreconditionError: 412,
    exceptions.PermissionDeniedError: 403,
}
_connecting = threading.Lock()
_first_user: list[int] = []


class _Call(enum.Enum):
    """How long a call may be silent, and who tries it again."""

    BRIEF = enum.auto()
    """One request, tried again by us."""
    SLOW = enum.auto()
    """Likewise, but silent for long while it sends or the server copies."""
    PAGES = enum.auto()
    """Many requests. obstore tries each again for a short while, and then we begin anew."""
    PARTS = enum.auto()
    """Many slow requests, whose data only obstore still has."""


@dataclass(frozen=True)
class BucketStore(WritableStore):
    scheme: str
    bucket: str
    options: _Options = field(default=(), repr=False)
    patience: Patience = field(default_factory=Patience)

    def url(self, path: str) -> str:
        return f"{self.scheme}://{self.bucket}{path}"

    def stat(self, path: str) -> Stat:
        return _stat(self._call(path, obstore.head))

    def read(self, path: str) -> bytes:
        return self._call(path, lambda store, key: bytes(obstore.get(store, key).bytes()))

    def read_into(self, path: str, stat: Stat, start: int, out: memoryview) -> None:
        def fill(store: Any, key: str) -> None:
            options: Any = {"range": (start, start + len(out)), **({"if_match": stat.version} if stat.version else {})}
            reply = obstore.get(store, key, options=options)
            if stat.size not in (None, reply.meta["size"]):
                raise network.replaced(self.url(path))
            if len(data := memoryview(reply.bytes())) != len(out):
                raise PassingError("the reply breaks off")
            out[:] = data

        self._call(path, fill)

    def stream(self, path: str, stat: Stat) -> AbstractContextManager[io.BufferedIOBase]:
        return network.streaming(self, path, stat, lambda: iter([self.read(path)]))

    def files(self, folder: str, deep: bool = False) -> dict[str, Stat]:
        def listing(store: Any, key: str) -> Any:
            return obstore.list(store, key).collect() if deep else obstore.list_with_delimiter(store, key)["objects"]

        prefix = f"{folder.strip('/')}/".lstrip("/")
        found = self._call(folder, listing, _Call.PAGES)
        return {meta["path"][len(prefix) :]: _stat(meta) for meta in found if meta["path"].startswith(prefix)}

    def write(self, path: str, data: bytes) -> None:
        def put(store: Any, key: str) -> None:
            obstore.put(store, key, data, chunk_size=network.RANGE, max_concurrency=_PARTS_AT_ONCE)

        self._change(
            path, put, _Call.PARTS if len(data) > network.RANGE else _Call.SLOW if data[_SMALL:] else _Call.BRIEF
        )

    def create(self, path: str, data: bytes) -> None:
        """Write a file unless there is one. Where a store has no conditional writes, two callers may both write."""

        def put(store: Any, key: str) -> None:
            with contextlib.suppress(exceptions.AlreadyExistsError, exceptions.PreconditionError):
                obstore.put(store, key, data, mode="create")

        with _as_write_errors():
            if self._look(path) is None:
                try:
                    self._call(path, put)
                except DeniedError:
                    self.write(path, data)

    def upload(self, path: str, size: int) -> PulledUpload:
        part = max(network.RANGE, size // _MOST_PARTS)

        def put(pieces: Pieces) -> None:
            def attempt(store: Any, key: str) -> None:
                try:
                    with self._translated(path):
                        obstore.put(store, key, pieces, chunk_size=part, max_concurrency=_PARTS_AT_ONCE)
                except (PassingError, SourceError) as failure:
                    if not pieces.size and not pieces.ended:
                        raise
                    # It may be only the last reply that was lost, after the server had joined the parts.
                    if pieces.ended and (now := self._look(path)) and now != before and now.size == pieces.size:
                        return
                    cause = failure.cause if isinstance(failure, SourceError) else str(failure)
                    remedy = "Check the service and run it again. On a slow link, raise the storage option timeout."
                    raise SourceError(cause, remedy, self.url(path)) from None

            with _as_write_errors():
                before = self._look(path)
            self._change(path, attempt, _Call.PARTS)

        return PulledUpload(put)

    def move(self, moves: Iterable[tuple[str, str]]) -> None:
        def copy(move: tuple[str, str]) -> None:
            source, target = move
            self._change(source, lambda store, key: obstore.copy(store, key, target.strip("/")), _Call.SLOW)

        moves = list(moves)
        with _as_write_errors():
            stats = dict(zip(moves, network.each(self.stat, (source for source, _ in moves)), strict=True))
            large = {move: stat for move, stat in stats.items() if (stat.size or 0) > _LARGEST_COPY}
            network.each(copy, (move for move in moves if move not in large))
            for (source, target), stat in large.items():
                with self.stream(source, stat) as stream, contextlib.closing(self.upload(target, stat.size or 0)) as up:
                    while piece := stream.read(network.RANGE):
                        up.write(piece)
                    up.finish()
        self.remove(source for source, _ in moves)

    def remove(self, paths: Iterable[str]) -> None:
        def delete(store: Any, key: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                obstore.delete(store, key)

        network.each(lambda path: self._change(path, delete), paths)

    def lock(self, path: str, taken: Exception) -> Lease:
        with _as_write_errors():
            return Lease(self, path, taken)

    def sweep(self, folder: str) -> None:
        if self.scheme == "s3":
            credentials.abort_uploads(self.bucket, folder.strip("/"), dict(self.options))

    def _look(self, path: str) -> Stat | None:
        with contextlib.suppress(MissingError, DeniedError):
            return self.stat(path)
        return None

    def _change(self, path: str, request: Callable[[Any, str], object], call: _Call = _Call.BRIEF) -> None:
        with _as_write_errors():
            self._call(path, request, call)

    def _call(self, path: str, request: Callable[[Any, str], _T], call: _Call = _Call.BRIEF) -> _T:
        def attempt() -> _T:
            with self._translated(path):
                return request(self._connection(call), path.strip("/"))

        try:
            return self.patience.run(attempt, self.url(path))
        except DeniedError as denial:
            # Another program may have renewed the keys in a file. A plain AccessDenied is about the object instead.
            if "AccessDenied" in denial.cause:
                raise
        _settings.cache_clear()
        _connect.cache_clear()
        return self.patience.run(attempt, self.url(path))

    def _connection(self, call: _Call) -> Any:
        if _first_user and _first_user[0] != os.getpid():
            cause = "a forked process cannot reach a bucket once its parent has"
            raise UsageError(cause, "Loop over the loader itself, or start workers with 'spawn' or 'forkserver'.")
        with _connecting:
            _first_user[:] = [os.getpid()]
            prefixes = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_", "CLOUDSDK_")
            return _connect(self, call, tuple((n, os.environ[n]) for n in os.environ if n.startswith(prefixes)))

    @contextlib.contextmanager
    def _translated(self, path: str) -> Iterator[None]:
        """obstore's messages quote signed URLs and the server's reply, so only their gist is passed on."""
        try:
            yield
            return
        except exceptions.InvalidPathError:
            failure: Exception = MissingError("is no valid name of an object", "Check the URL.", self.url(path))
        except (exceptions.BaseError, FileNotFoundError) as error:
            failure = _gist(error, self.url(path))
        raise failure from None


def _gist(error: Exception, url: str) -> Exception:
    text = str(error)
    code, status = re.search(r"<Code>(\w+)</Code>", text), re.search(r"status code: (\d{3})", text)
    if number := int(status[1]) if status else _STATUSES.get(type(error)):
        return network.refusal(number, url, code[1] if code else "")
    if "non-partial" in text:
        return NoRangesError("the server ignores Range", "Read it whole.", url)
    if "redirect without LOCATION" in text:
        return network.refusal(301, url)
    causes = (cause for symptom, cause in _SYMPTOMS.items() if symptom in text)
    return PassingError(next(causes, "the request fails or breaks off"))


@contextlib.contextmanager
def _as_write_errors() -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise WriteError(f"cannot write to {error.shard!r}: {error.cause}", error.remedy) from None


@functools.lru_cache(maxsize=64)
def _settings(scheme: str, bucket: str, options: _Options, environment: object) -> credentials.Connection:
    given = network.thawed(options)
    if given.pop("skip_signature", False):
        given["skip_signature"] = True
    return credentials.CONNECT[scheme](bucket, given)


@functools.lru_cache(maxsize=64)
def _connect(store: BucketStore, call: _Call, environment: object) -> Any:
    timeout, retry_for = (timedelta(seconds=s) for s in (store.patience.timeout, store.patience.retry_for))
    silence = timeout * (_PATIENT if call in (_Call.SLOW, _Call.PARTS) else 1)
    # obstore counts from a request's start, so a window no longer than the silence would never retry a stall.
    window = {_Call.PAGES: 1.2 * silence, _Call.PARTS: silence + max(retry_for, silence / 2)}.get(call)
    try:
        kind, given = _settings(store.scheme, store.bucket, store.options, environment)
        arguments = dict(given)
        client = {"allow_http": True, "connect_timeout": timeout, "read_timeout": silence, "timeout": 60 * timeout}
        client.update(arguments.pop("client_options", ()))
        retries = {"max_retries": 1000 if window else 0, "retry_timeout": window or timeout}
        backoff = {"init_backoff": timedelta(seconds=0.05), "max_backoff": timedelta(seconds=4), "base": 2}
        return kind(store.bucket, client_options=client, retry_config={**retries, "backoff": backoff}, **arguments)
    except ShardlineError:
        raise
    except Exception as error:  # Each provider's library has errors of its own, and some quote a secret.
        detail = str(error) if isinstance(error, exceptions.UnknownConfigurationKeyError) else ""
        cause = f"no connection can be set up ({type(error).__name__}{f': {detail.splitlines()[0]}' if detail else ''})"
        raise UsageError(cause, "Check storage_options, the profile and the account.", store.url("")) from None


def _stat(meta: Any) -> Stat:
    return Stat(meta["size"], meta["e_tag"])
