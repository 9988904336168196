"""The machine's own file system as a store."""

import collections
import contextlib
import glob
import io
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from shardline.errors import ShardError, SourceError, WriteError
from shardline.storage import files
from shardline.storage.address import Stat, WritableStore

LARGEST_READ = 2 << 30

_WRITES_AHEAD = 3
_SYNC_EVERY = 16 << 20


@dataclass(frozen=True)
class LocalStore(WritableStore):
    """Changes to folders are synced before a call returns, so that they survive a power cut in their order."""

    local = True

    def url(self, path: str) -> str:
        return path

    def stat(self, path: str) -> Stat:
        signature = files.regular(path)
        return Stat(signature[0], str(signature))

    @contextlib.contextmanager
    def stream(self, path: str, stat: Stat) -> Iterator[io.BufferedIOBase]:
        with files.reading(path), open(path, "rb") as file:
            yield file
        if self.stat(path) != stat:
            raise ShardError("the shard changed while it was being read", "Wait until it is written.", path)

    def read(self, path: str) -> bytes:
        if (self.stat(path).size or 0) > LARGEST_READ:
            raise SourceError("is over 2 GiB, so it is no manifest or index", "Check the path.", path)
        return files.read(path)

    def read_into(self, path: str, stat: Stat, start: int, out: memoryview) -> None:
        with files.reading(path), open(path, "rb", buffering=0) as file:
            if files.read_into(file.fileno(), start, out) < len(out):
                raise ShardError("the file was cut while it was being read", "Copy it again.", path)

    def files(self, folder: str, deep: bool = False) -> dict[str, Stat]:
        with files.reading(folder):
            return dict.fromkeys(os.listdir(folder) if os.path.isdir(folder) else (), Stat(None, None))

    def write(self, path: str, data: bytes) -> None:
        files.write(path, data)
        _sync_folders([path])

    def upload(self, path: str, size: int) -> "_Upload":
        return _Upload(path)

    def move(self, moves: Iterable[tuple[str, str]]) -> None:
        moves = list(moves)
        for source, target in moves:
            with files.writing(target):
                os.replace(source, target)
        _sync_folders(target for _, target in moves)

    def remove(self, paths: Iterable[str]) -> None:
        removed = []
        for path in paths:
            with files.writing(path), contextlib.suppress(FileNotFoundError):
                os.unlink(path)
                removed.append(path)
        _sync_folders(removed)

    def lock(self, path: str, taken: Exception) -> "_Lock":
        return _Lock(path, taken)


LOCAL = LocalStore()


def _sync_folders(paths: Iterable[str]) -> None:
    for folder in set(map(os.path.dirname, paths)):
        with files.writing(folder):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


class _Lock:
    """A lock file in a dataset's hidden folder. Closing it removes the folders that were made and stayed empty."""

    def __init__(self, path: str, taken: Exception) -> None:
        self._hidden = os.path.dirname(path)
        self._made = not os.path.exists(os.path.dirname(self._hidden))
        # A stranger's dataset may come with links, which would lead our writes and removals out of it.
        folders = glob.glob(f"{glob.escape(self._hidden)}/*/")
        for link in filter(os.path.islink, [self._hidden, path, *map(os.path.normpath, folders)]):
            raise WriteError(f"{link!r} is a link, which may lead out of the dataset", "Remove the link.")
        self._file = files.lock(path, taken)
        for folder in (self._hidden, os.path.dirname(self._hidden), *folders):
            files.remove_partial(folder)

    @staticmethod
    def confirm() -> None:
        """The kernel lets nobody take over."""

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file, contextlib.suppress(OSError):
            os.unlink(self._file.name)
            for folder, _, _ in os.walk(self._hidden, topdown=False):
                os.rmdir(folder)
            if self._made:
                os.rmdir(os.path.dirname(self._hidden))


class _Upload:
    """One thread writes, and another syncs along the way, which leaves little for the last sync."""

    def __init__(self, path: str) -> None:
        self._path, self._unsynced = path, 0
        with files.writing(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            # A new file, so that a killed run's worker that is still writing cannot reach it.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            self._file = open(path, "xb")  # noqa: SIM115
        self._writer, self._syncer = (ThreadPoolExecutor(1, "shardline-write") for _ in range(2))
        self._writes: collections.deque[Future[None]] = collections.deque()
        self._sync: Future[None] | None = None

    def write(self, data: bytes | memoryview) -> None:
        if len(self._writes) == _WRITES_AHEAD:
            self._wait(self._writes.popleft())
        self._writes.append(self._writer.submit(self._put, data))
        self._unsynced += len(data)
        if self._unsynced >= _SYNC_EVERY and (not self._sync or self._sync.done()):
            self._wait(self._sync)
            self._sync, self._unsynced = self._syncer.submit(self._sync_after, self._writes[-1]), 0

    def finish(self) -> None:
        for job in (*self._writes, self._sync):
            self._wait(job)
        with files.writing(self._path):
            os.fsync(self._file.fileno())
        self.close()

    def close(self) -> None:
        self._writer.shutdown()
        self._syncer.shutdown()
        with contextlib.suppress(OSError):  # Every write was flushed, and has reported its own failure.
            self._file.close()

    def _put(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._file.flush()

    def _sync_after(self, write: Future[None]) -> None:
        write.result()
        os.fsync(self._file.fileno())

    def _wait(self, job: Future[None] | None) -> None:
        if job:
            with files.writing(self._path):
                job.result()
