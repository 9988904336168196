"""Hand a file's pieces to a call that pulls them, as obstore's multipart upload does."""

import contextlib
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from shardline.errors import WriteError
from shardline.storage import network


class Pieces(Iterator[Any]):
    """What the uploading thread reads. It ends in an error if the file is given up, which aborts the upload."""

    def __init__(self) -> None:
        self.waiting: queue.Queue[Any] = queue.Queue(2)
        self.given_up = threading.Event()
        self.size, self.ended = 0, False

    def __next__(self) -> Any:
        piece = self.waiting.get()
        if self.given_up.is_set():
            raise WriteError("the upload was given up", "Run it again.")
        if piece is None:
            self.ended = True
            raise StopIteration
        self.size += memoryview(piece).nbytes
        return piece


class PulledUpload:
    """Runs `put` in a thread. That is a daemon, or a program that leaves a writer open could never exit."""

    def __init__(self, put: Callable[[Pieces], None]) -> None:
        self._pieces, self._done = Pieces(), Future[None]()
        thread = threading.Thread(None, _run, "shardline-upload", (put, self._pieces, self._done), daemon=True)
        thread.start()
        self._end = weakref.finalize(self, _end, self._pieces, thread)

    def write(self, data: Any) -> None:
        while not self._done.done():
            with contextlib.suppress(queue.Full):
                return self._pieces.waiting.put(data, timeout=0.05)
        self._done.result()

    def finish(self) -> None:
        self.write(None)
        self._done.result()
        self.close()

    def close(self) -> None:
        self._end()


def _run(put: Callable[[Pieces], None], pieces: Pieces, done: Future[None]) -> None:
    try:
        with network.obeying(pieces.given_up):
            put(pieces)
        done.set_result(None)
    except BaseException as error:
        done.set_exception(error)


def _end(pieces: Pieces, thread: threading.Thread) -> None:
    pieces.given_up.set()
    with contextlib.suppress(queue.Full):
        pieces.waiting.put_nowait(None)
    if thread is not threading.current_thread():
        thread.join()
