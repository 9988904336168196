"""Read a tar stream from front to back, in stretches, and refuse one that is cut or corrupt."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from shardline.errors import ShardError
from shardline.shards import tar_headers as headers
from shardline.shards import xxh64
from shardline.shards.native import Array, Bytes, Ints
from shardline.shards.tar_headers import BEGIN, BLOCK, SIZE, START, TYPE, ZEROS

STRETCH = 4 << 20
LONGEST_PADDING = 2 << 20
MOST_NAME_BYTES = 1 << 30
_AGAIN = "Copy or download the shard again."
_FAULTS = {
    headers.BAD_HEADER: ("the tar header at byte {} is corrupt", _AGAIN),
    headers.ZEROED: ("the tar header at byte {} is zeroed", _AGAIN),
    headers.SPARSE: (
        "the member at byte {} is sparse or continued",
        "Make the tar without --sparse or -M (with bsdtar, add --no-read-sparse).",
    ),
    headers.HEADER_TOO_LONG: ("the extended tar header at byte {} is over 1 MiB", _AGAIN),
}


@dataclass(frozen=True, slots=True)
class Stretch:
    """Some consecutive files and links of a tar. Keys, members and targets are as `tar_headers.walk` gives them."""

    keys: pa.Array
    members: pa.Array
    targets: pa.Array
    types: Ints
    data: Bytes
    """Holds the files, or the first megabytes of a large one, at `starts`. The next stretch overwrites it."""
    base: int
    starts: Ints
    sizes: Ints
    checksums: Array


class TarScan:
    """The stretches of a tar stream. Once they are read, `size` and `checksum` describe the whole stream.

    The stream begins `start` bytes into its file. All that lies before a fault is yielded before that is raised. Then
    `fault` is the place of a bad header, or else the tar is cut: inside a file if it is `unfinished`. A large file
    is held whole if `wanted(its first bytes, its size)`.
    """

    def __init__(
        self,
        stream: io.BufferedIOBase,
        shard: str,
        start: int = 0,
        wanted: Callable[[memoryview, int], bool] | None = None,
    ) -> None:
        self._stream, self._shard, self._wanted = stream, shard, wanted
        self.size, self.unfinished = start, False
        self.fault: int | None = None
        self.checksum = xxhash.xxh64()

    def __iter__(self) -> Iterator[Stretch]:
        data, text = np.empty(STRETCH, np.uint8), np.empty(STRETCH, np.uint8)
        entries, cuts = np.empty((STRETCH // BLOCK, 3), np.int64), np.empty(3 * STRETCH // BLOCK + 1, np.int32)
        view = data.data
        held, names, gap = 0, 0, np.zeros(2, np.int64)
        last: tuple[str | None, str | None] = None, None
        while True:
            held += self._read(view[held:])
            base = self.size - held
            status, resume, count = headers.walk(data[:held], gap, entries, text, cuts)
            gap[BEGIN] -= resume
            if status == headers.BAD_HEADER and base + resume == 0:
                self.fault = 0
                raise ShardError("this is not a tar file", "Name only tar shards in the source.", self._shard)
            starts, sizes = entries[:count, START].copy(), entries[:count, SIZE].copy()
            strings = _strings(text[: cuts[3 * count]].tobytes(), cuts[: 3 * count + 1].copy())
            keys, members, targets = (strings.take(np.arange(part, 3 * count, 3)) for part in range(3))
            if count:
                last = keys[-1].as_py(), members[-1].as_py()[1:].lower()
            # An unfinished download into a file of full size ends in more zeros than any tar is padded with.
            if status == headers.MORE and gap[ZEROS] * BLOCK > LONGEST_PADDING + BLOCK:
                status, resume = headers.ZEROED, resume - gap[ZEROS] * BLOCK
            if (names := names + len(strings.buffers()[2])) > MOST_NAME_BYTES:
                raise ShardError("its file names take over 1 GiB, which is the limit", "Divide it.", self._shard)
            present = np.minimum(sizes, held - starts)
            checksums, shown = xxh64.of_each(data, starts, present), data[:held]
            if resume > held:
                head = view[starts[0] : starts[0] + present[0]] if count else view[:0]
                if count and self._wanted and self._wanted(head, int(sizes[0])):
                    shown = np.empty(resume, np.uint8)
                    shown[:held], piece = data[:held], shown[held:]
                else:
                    piece = np.empty(min(resume - held, STRETCH), np.uint8)
                checksums[:] = self._finish(head, int(sizes.sum()) - len(head), resume - held, piece.data, last)
            if count:
                yield Stretch(
                    keys, members, targets, entries[:count, TYPE].copy(), shown, base, starts, sizes, checksums
                )
            if status != headers.MORE:
                self.fault, (cause, remedy) = base + resume, _FAULTS[status]
                after = "" if last[0] is None else f", after the key {last[0]!r}"
                raise ShardError(cause.format(self.fault) + after, remedy, self._shard)
            if resume == 0:
                break
            held = max(held - resume, 0)
            data[:held] = data[resume : resume + held]
        if self.size < BLOCK:
            raise ShardError(f"this is not a tar file: it has {self.size} bytes", _AGAIN, self._shard)
        if not gap[ZEROS] or data[:held].any():
            raise self._cut(last, "after")

    def _read(self, into: memoryview) -> int:
        done = 0
        while done < len(into) and (count := self._stream.readinto(into[done:])):
            done += count
        self.checksum.update(into[:done])
        self.size += done
        return done

    def _finish(
        self, head: memoryview, unread: int, rest: int, piece: memoryview, name: tuple[str | None, str | None]
    ) -> int:
        """Pass the `rest` of a large file through `piece`, and return its checksum. `unread` bytes are content."""
        checksum = xxhash.xxh64(head)
        while rest:
            count = self._read(piece[:rest])
            if not count:
                self.unfinished = name[0] is not None
                raise self._cut(name, "inside")
            checksum.update(piece[: min(count, unread)])
            rest, unread = rest - count, max(unread - count, 0)
        return checksum.intdigest()

    def _cut(self, name: tuple[str | None, str | None], place: str) -> ShardError:
        where = "" if name[0] is None else f", {place} this member"
        return ShardError(f"the tar is cut at byte {self.size}{where}", _AGAIN, self._shard, *name)


def _strings(text: bytes, cuts: np.typing.NDArray[np.int32]) -> pa.Array:
    raw = pa.Array.from_buffers(pa.binary(), len(cuts) - 1, [None, pa.py_buffer(cuts), pa.py_buffer(text)])
    try:
        return raw.cast(pa.string())
    except pa.ArrowInvalid:  # Tar names are bytes, and the index holds only UTF-8.
        return pa.array([name.decode(errors="backslashreplace") for name in raw.to_pylist()], pa.string())
