"""The outside of a contestant's process."""

import os
import signal
import subprocess
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from benchmarks import memory
from benchmarks.memory import Memory
from tests.servers import programs

# No contestant may look for credentials, report its use or ask for a newer version.
OFFLINE = {
    **programs.OFFLINE,
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
}
_ENDPOINTS = ("AWS_ENDPOINT_URL", "S3_ENDPOINT_URL")
_SAMPLING_SECONDS = 0.02
_EXIT_SECONDS = 10


class ContestantError(Exception):
    """A contestant raised or died."""


class Process:
    """A `Runner` under another interpreter. Its output goes to `log`."""

    def __init__(self, python: Path, workload: str, name: str, log: Path, endpoint: str | None = None) -> None:
        self.name, self.log = name, log
        self.peak = Memory()
        """The most memory seen during the last call."""
        self._connection, theirs = Pipe()
        with theirs, log.open("w") as output:
            self._child = subprocess.Popen(
                [python, "-m", "benchmarks.runner", str(theirs.fileno()), workload, name],
                cwd=Path(__file__).parent.parent,
                env=os.environ | OFFLINE | dict.fromkeys(_ENDPOINTS if endpoint else (), endpoint),
                pass_fds=[theirs.fileno()],
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def memory(self) -> Memory:
        return memory.read(self._child.pid)

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            self._connection.send((method, arguments))
            self.peak = self.memory()
            while not self._connection.poll(_SAMPLING_SECONDS):
                # Its workers may hold the connection open after it has died.
                if self._child.poll() is not None:
                    raise EOFError
                self.peak = self.peak.highest(self.memory())
            result, failure = self._connection.recv()
        except (EOFError, ConnectionError) as cause:
            raise ContestantError(f"{self.name} died in {method}:\n{self.log.read_text()[-4000:]}") from cause
        if failure:
            raise ContestantError(f"{self.name} failed in {method}:\n{failure}")
        return result

    def close(self) -> None:
        """Let it release its shared memory, then end whatever is left of its process group."""
        with suppress(ConnectionError, subprocess.TimeoutExpired):
            self._connection.send(None)
            self._child.wait(_EXIT_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        self._connection.close()
