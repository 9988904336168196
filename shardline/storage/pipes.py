"""Shards that a shell command prints: `pipe:aws s3 cp s3://bucket/a.tar -`."""

import contextlib
import io
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import xxhash

from shardline.errors import SourceError
from shardline.storage import network
from shardline.storage.address import Stat, Store
from shardline.storage.network import Patience

_TICK = 0.1


@dataclass(frozen=True)
class PipeStore(Store):
    """A path is a command. It may hold a token, so only its shard's file name is ever shown."""

    patience: Patience
    has_ranges = False

    def url(self, path: str) -> str:
        return f"pipe:{self.parts(path)[-1]}"

    def parts(self, path: str) -> list[str]:
        tars = re.findall(r"[\w./+-]*\w\.(?:tar(?:\.\w+)?|tgz|tbz2|txz)\b", path, re.IGNORECASE)
        return ["", *filter(None, (tars[0] if tars else f"{xxhash.xxh64_hexdigest(os.fsencode(path))}.tar").split("/"))]

    def parent(self, path: str) -> str:
        return ""

    def stat(self, path: str) -> Stat:
        return Stat(None, None)

    def stream(self, path: str, stat: Stat) -> AbstractContextManager[io.BufferedIOBase]:
        return network.reader(self._output(path))

    def _output(self, path: str) -> Generator[bytes, None, None]:
        # With pipefail, `curl ... | gunzip` fails when curl does.
        shell = ["bash", "-o", "pipefail", "-c", path]
        with (
            subprocess.Popen(shell, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True) as child,
            selectors.DefaultSelector() as output,
        ):
            assert child.stdout
            output.register(child.stdout, selectors.EVENT_READ)
            try:
                while piece := self._await(path, lambda: output.select(_TICK)) and os.read(
                    child.stdout.fileno(), 1 << 20
                ):
                    yield piece
                self._await(path, lambda: _ends(child))
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
        if child.returncode:
            remedy = "Its own message is above. Mend the command, or name the shard by its URL."
            raise SourceError(f"the command ended with status {child.returncode}", remedy, self.url(path))

    def _await(self, path: str, happened: Callable[[], object]) -> bool:
        deadline = time.monotonic() + self.patience.retry_for
        while not happened():
            if time.monotonic() > deadline or network.stop_signal().is_set():
                cause = f"the command has been silent for {self.patience.retry_for:g} s"
                raise SourceError(cause, "Check it. The storage option retry_for waits longer.", self.url(path))
        return True


def _ends(child: subprocess.Popen[bytes]) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_TICK)
    return child.returncode is not None
