"""S3, Google Cloud Storage and Azure, through obstore."""

import contextlib
import functools
import io
import os
import queue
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

_T = TypeVar("_T")
_Options = tuple[tuple[str, Any], ...]
_MOST_PARTS = 5_000  # Half of what S3 allows, since a shard may outgrow its size by a sample.
_PARTS_AT_ONCE = 6
_STATUSES = {
    FileNotFoundError: 404,
    exceptions.PreconditionError: 412,
    exceptions.PermissionDeniedError: 403,
    exceptions.UnauthenticatedError: 401,
}
_connecting = threading.Lock()
_first_user: list[int] = []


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
        found = self._call(folder, listing, lengthy=True)
        return {meta["path"][len(prefix) :]: _stat(meta) for meta in found if meta["path"].startswith(prefix)}

    def write(self, path: str, data: bytes) -> None:
        self._change(path, lambda store, key: obstore.put(store, key, data))

    def create(self, path: str, data: bytes) -> None:
        """Write a file unless there is one."""

        def put(store: Any, key: str) -> None:
            with contextlib.suppress(exceptions.AlreadyExistsError, exceptions.PreconditionError):
                obstore.put(store, key, data, mode="create")

        self._change(path, put)

    def upload(self, path: str, size: int) -> "_Upload":
        part = max(network.RANGE, size // _MOST_PARTS)

        def put(pieces: Iterator[Any]) -> None:
            # The pieces are gone once they are read, so only obstore can try a part again.
            with _as_write_errors(), self._translated(path, final=True):
                store = self._connection(lengthy=True)
                obstore.put(store, path.strip("/"), pieces, chunk_size=part, max_concurrency=_PARTS_AT_ONCE)

        return _Upload(put)

    def move(self, moves: Iterable[tuple[str, str]]) -> None:
        def copy(move: tuple[str, str]) -> str:
            self._change(move[0], lambda store, key: obstore.copy(store, key, move[1].strip("/")))
            return move[0]

        self.remove(network.each(copy, moves))

    def remove(self, paths: Iterable[str]) -> None:
        def delete(store: Any, key: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                obstore.delete(store, key)

        network.each(lambda path: self._change(path, delete), paths)

    def lock(self, path: str, taken: Exception) -> Lease:
        with _as_write_errors():
            lease = Lease(self, path, taken)
        if lease.took_over and self.scheme == "s3":
            credentials.abort_uploads(self.bucket, path.rsplit("/", 2)[0].strip("/"), dict(self.options))
        return lease

    def _change(self, path: str, request: Callable[[Any, str], object]) -> None:
        with _as_write_errors():
            self._call(path, request, lengthy=True)

    def _call(self, path: str, request: Callable[[Any, str], _T], lengthy: bool = False) -> _T:
        def attempt() -> _T:
            with self._translated(path):
                return request(self._connection(lengthy), path.strip("/"))

        try:
            return self.patience.run(attempt, self.url(path))
        except DeniedError as denial:
            # Another program may have renewed the keys in a file. A plain AccessDenied is about the object instead.
            if "AccessDenied" in denial.cause:
                raise
        _settings.cache_clear()
        _connect.cache_clear()
        return self.patience.run(attempt, self.url(path))

    def _connection(self, lengthy: bool) -> Any:
        if _first_user and _first_user[0] != os.getpid():
            cause = "a forked process cannot reach a bucket once its parent has"
            raise UsageError(cause, "Loop over the loader itself, or start workers with 'spawn' or 'forkserver'.")
        with _connecting:
            _first_user[:] = [os.getpid()]
            prefixes = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_", "CLOUDSDK_")
            return _connect(self, lengthy, tuple((n, os.environ[n]) for n in os.environ if n.startswith(prefixes)))

    @contextlib.contextmanager
    def _translated(self, path: str, final: bool = False) -> Iterator[None]:
        """obstore's messages quote signed URLs and the server's reply, so only their gist is passed on."""
        try:
            yield
            return
        except exceptions.InvalidPathError:
            failure: Exception = MissingError("is no valid name of an object", "Check the URL.", self.url(path))
        except (exceptions.BaseError, FileNotFoundError) as error:
            failure = _gist(error, self.url(path))
        if final and isinstance(failure, PassingError):
            failure = SourceError(str(failure), "Check the network and the service, then run it again.", self.url(path))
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
    return PassingError(f"the request {'times out' if 'TimedOut' in text else 'fails or breaks off'}")


@contextlib.contextmanager
def _as_write_errors() -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise WriteError(f"cannot write to {error.shard!r}: {error.cause}", error.remedy) from None


@functools.lru_cache(maxsize=64)
def _settings(scheme: str, bucket: str, options: _Options, environment: object) -> credentials.Connection:
    given = dict(options)
    if given.pop("anonymous", False):
        given["skip_signature"] = True
    return credentials.CONNECT[scheme](bucket, given)


@functools.lru_cache(maxsize=64)
def _connect(store: BucketStore, lengthy: bool, environment: object) -> Any:
    """A read is tried again by us, and fails on silence. A `lengthy` call has many requests, which obstore tries
    again one by one, and may be silent for long while it sends or the server joins parts."""
    timeout, retry_for = (timedelta(seconds=s) for s in (store.patience.timeout, store.patience.retry_for))
    try:
        kind, given = _settings(store.scheme, store.bucket, store.options, environment)
        arguments = dict(given)
        client = {"allow_http": True, "connect_timeout": timeout, "timeout": 60 * timeout}
        client["read_timeout"] = 6 * timeout if lengthy else timeout
        client.update(arguments.pop("client_options", ()))
        retries = {"max_retries": 1000 * lengthy, "retry_timeout": retry_for}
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


class _Upload:
    """A multipart upload in a thread of its own. It is aborted if the pieces end in an error."""

    def __init__(self, put: Callable[[Iterator[Any]], None]) -> None:
        self._pieces: queue.Queue[Any] = queue.Queue(2)
        self._thread = network.pool("upload", 1)
        self._done = self._thread.submit(put, self._take())

    def write(self, data: Any) -> None:
        while not self._done.done():
            with contextlib.suppress(queue.Full):
                return self._pieces.put(data, timeout=0.05)
        self._done.result()

    def finish(self) -> None:
        self.write(None)
        self._done.result()
        self.close()

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self.write(WriteError("the upload was given up", "Run it again."))
        self._thread.shutdown()

    def _take(self) -> Iterator[Any]:
        while (piece := self._pieces.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            yield piece
