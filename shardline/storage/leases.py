"""One writer at a time in a bucket, which has no locks: the holder keeps rewriting a small object."""

import contextlib
import functools
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from typing import Protocol

import xxhash

from shardline.errors import ShardlineError
from shardline.storage import network
from shardline.storage.address import MissingError

BEAT = 3.0
_BEATS_UNTIL_DEAD = 6


class _Objects(Protocol):
    def read(self, path: str) -> bytes: ...

    def write(self, path: str, data: bytes) -> None: ...

    def create(self, path: str, data: bytes) -> None: ...

    def remove(self, paths: list[str]) -> None: ...


class Lease:
    """The object reads `machine process holder beat`. A newcomer takes over from a holder whose process is gone, or
    whose beat has stopped. One that was only slow finds that out before it finishes a shard."""

    def __init__(self, store: _Objects, path: str, taken: Exception) -> None:
        self._store, self._path, self._taken = store, path, taken
        self._name = f"{_machine()} {os.getpid()} {uuid.uuid4().hex} ".encode()
        self._closed = threading.Event()
        self.confirm: Callable[[], None] = functools.partial(_confirm, store, path, self._name, taken)
        store.create(path, self._name)
        holder = _holder(self._store, self._path)
        if not holder.startswith(self._name):
            self._await_death(holder)
            store.write(path, self._name)
            self.confirm()
        self._thread = threading.Thread(target=self._beat, name="shardline-lease", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self._thread.join()
            with contextlib.suppress(ShardlineError):
                self.confirm()
                self._store.remove([self._path])

    def _await_death(self, holder: bytes) -> None:
        machine, process, *_ = holder.decode(errors="replace").split(" ") + [""]  # noqa: RUF005
        if machine == _machine() and process.isdecimal():
            try:
                os.kill(int(process), 0)
            except ProcessLookupError:
                return
            except (PermissionError, OverflowError):
                pass
        for _ in range(2 * _BEATS_UNTIL_DEAD):
            time.sleep(BEAT / 2)
            if _holder(self._store, self._path) != holder:
                raise self._taken

    def _beat(self) -> None:
        with network.obeying(self._closed):
            while not self._closed.wait(BEAT):
                with contextlib.suppress(ShardlineError):
                    self.confirm()
                    self._store.write(self._path, self._name + b"%d" % time.time_ns())


def _holder(store: _Objects, path: str) -> bytes:
    with contextlib.suppress(MissingError):
        return store.read(path)
    return b""


def _confirm(store: _Objects, path: str, name: bytes, taken: Exception) -> None:
    if not _holder(store, path).startswith(name):
        raise taken


def _machine() -> str:
    """Containers may share a host name and yet not see each other's processes."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return xxhash.xxh64_hexdigest(f"{socket.gethostname()} {uuid.getnode()} {namespace}".encode())
