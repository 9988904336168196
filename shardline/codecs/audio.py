"""WAV, FLAC, MP3 and Ogg, through soundfile."""

import contextlib
import functools
import importlib.util
import io
from types import ModuleType
from typing import Any

import numpy as np

from shardline.codecs.codec import Buffer, Codec
from shardline.errors import UsageError, explain
from shardline.optional import extra
from shardline.shards.native import Array

COLUMNS = (".length", ".sample_rate", ".channels")
MOST_VALUES = 1 << 30

_UNKNOWN = 2**63 - 1
_ID3V1 = 128
# The highest bit rate of MPEG audio is at most this many times the lowest of the same version and layer.
_BIT_RATES = 20


class Waveform(np.ndarray[Any, np.dtype[np.float32]]):
    """Float32 frames, (T,) for one channel and (T, channels) for more. Arrays made from one keep its `sample_rate`."""

    sample_rate: int | None

    def __array_finalize__(self, source: Any) -> None:
        self.sample_rate = getattr(source, "sample_rate", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _waveform, (np.asarray(self), self.sample_rate)


def _waveform(frames: Array, sample_rate: int) -> Waveform:
    waveform = frames.view(Waveform)
    waveform.sample_rate = sample_rate
    return waveform


class _Start(io.BytesIO):
    """The start of a file of `size` bytes. Zeros stand in where an MP3 reader looks for a closing tag."""

    def __init__(self, head: Buffer, size: int) -> None:
        super().__init__(head)
        self._held, self._size = len(head), size

    def seek(self, offset: int, whence: int = 0, /) -> int:
        # An exception cannot pass through the C library, so a place before the start must not raise one.
        return super().seek(min(max(offset + (0, self.tell(), self._size)[whence], 0), self._size))

    def readinto(self, buffer: Any, /) -> int:
        if self._held <= self.tell() == self._size - _ID3V1 and len(buffer) == _ID3V1:
            buffer[:] = bytes(_ID3V1)
            self.seek(0, io.SEEK_END)
            return _ID3V1
        return super().readinto(buffer)


def readable() -> bool:
    """Tell whether indexing can describe audio here. An index made where it cannot is worth making again."""
    return importlib.util.find_spec("soundfile") is not None


def _library() -> ModuleType:
    try:
        return extra("soundfile")
    except OSError as cause:
        raise UsageError(f"soundfile cannot be loaded ({explain(cause)})", "Install libsndfile.") from cause


@functools.cache
def _library_if_any() -> ModuleType | None:
    with contextlib.suppress(UsageError):
        return _library()
    return None


def describe(head: Buffer, size: int) -> tuple[int | None, int, int] | None:
    """Return the `COLUMNS` of a file, or None if it is not audio or soundfile is absent."""
    if (soundfile := _library_if_any()) is None:
        return None
    try:
        with soundfile.SoundFile(_Start(head, size)) as file:
            # An Ogg file tells its length only on its last page.
            known = 0 <= file.frames < _UNKNOWN and (file.format != "OGG" or len(head) == size)
            return file.frames if known else None, file.samplerate, file.channels
    except soundfile.SoundFileError:
        return None


def decode(data: Buffer) -> Waveform:
    stream = _Start(data, len(data))
    with _library().SoundFile(stream) as file:
        if file.frames == _UNKNOWN:
            raise ValueError("its header does not tell its length, as when it was written to a pipe")
        if file.frames * file.channels > MOST_VALUES:
            raise ValueError(f"its header announces over {MOST_VALUES:,} values")
        frames = file.read(dtype="float32")
        if file.format != "MP3" or stream.tell() >= len(data) - _ID3V1 or _counts_frames(data):
            return _waveform(frames, file.samplerate)
    # The library guessed the length from the first frame's bit rate and the size, and stopped there. Told of a larger
    # file, it reads on to the real end.
    with _library().SoundFile(_Start(data, _BIT_RATES * len(data))) as file:
        return _waveform(file.read(min(file.frames, MOST_VALUES // file.channels), "float32"), file.samplerate)


def _counts_frames(data: Buffer) -> bool:
    """Tell whether an MP3 file's first frame, which follows any ID3v2 tag, holds the number of frames."""
    start = 10 + sum(byte << 7 * at for at, byte in enumerate(bytes(data[6:10])[::-1])) if data[:3] == b"ID3" else 0
    return any(tag in bytes(data[start : start + 64]) for tag in (b"Xing", b"Info"))


CODEC = Codec(decode=decode, describe=describe, columns=COLUMNS)
