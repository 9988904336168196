"""Publish a dataset all at once.

Shards are written to a hidden folder. To publish, a marker goes up that makes readers refuse the folder, the old
files go, the new ones move in, the manifest is written, and the marker comes down. So a reader finds the old
dataset, the new one or a clear error, wherever the writer stops.
"""

import contextlib
import os
import shutil
from typing import Any

import msgspec

from shardline.errors import ShardlineError, WriteError
from shardline.shards import manifest
from shardline.shards.manifest import Entry, Manifest
from shardline.storage import files, sources


class Staging:
    """One writer's hold on a folder."""

    def __init__(self, location: sources.Location, overwrite: bool) -> None:
        self.folder = os.path.abspath(sources.local_path(location))
        self._made = not os.path.exists(self.folder)
        self._stage = os.path.join(self.folder, manifest.INDEX_FOLDER, "staging")
        self._marker = os.path.join(self.folder, manifest.UNFINISHED)
        self._manifest = os.path.join(self.folder, manifest.NAME)
        taken = WriteError(f"another writer is at work in {self.folder!r}", "Wait for it, or choose another folder.")
        self._lock = files.lock(os.path.join(self.folder, manifest.LOCK), taken)
        try:
            self._old = self._replaceable(overwrite)
            shutil.rmtree(self._stage, ignore_errors=True)
            with files.writing(self.folder):
                os.mkdir(self._stage)
        except BaseException:
            self.release()
            raise

    def path(self, number: int) -> str:
        """Return the path to give the writer of shard `number`."""
        return os.path.join(self._stage, f"shard-{number:06d}.tar")

    def final_path(self, number: int) -> str:
        return os.path.join(self.folder, os.path.basename(self.path(number)))

    def publish(self, entries: list[Entry], metadata: dict[str, Any]) -> None:
        data = Manifest(entries, metadata).encode()
        files.write(self._marker, msgspec.json.encode(sorted({*self._old, *(entry.name for entry in entries)})))
        with files.writing(self.folder):
            self._sync()
            for name in self._old:
                for path in (os.path.join(self.folder, name), manifest.index_path(self.folder, name)):
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(path)
            for entry in entries:
                staged = os.path.join(self._stage, entry.name)
                os.replace(staged + ".part", os.path.join(self.folder, entry.name))
                os.replace(staged + ".index.part", manifest.index_path(self.folder, entry.name))
                if entry.annex:
                    os.replace(staged + ".seek.part", manifest.annex_path(manifest.index_path(self.folder, entry.name)))
            files.write(self._manifest, data)
            self._sync()
            os.unlink(self._marker)
            self._sync()

    def release(self) -> None:
        """Remove what was not published, and let other writers in."""
        if self._lock.closed:
            return
        shutil.rmtree(self._stage, ignore_errors=True)
        with self._lock, contextlib.suppress(OSError):
            os.unlink(self._lock.name)
            os.rmdir(os.path.dirname(self._stage))
            if self._made:
                os.rmdir(self.folder)

    def _replaceable(self, overwrite: bool) -> list[str]:
        """Return the shards that publishing removes: only ever those of a dataset, whole or unfinished."""
        with files.writing(self.folder):
            tars = sources.tars_in(self.folder)
        ours: list[str] = []
        if os.path.exists(self._marker):
            with contextlib.suppress(msgspec.DecodeError):
                ours = msgspec.json.decode(files.read(self._marker), type=list[str])
        elif os.path.exists(self._manifest):
            if not overwrite:
                remedy = "Choose another folder, or replace it with overwrite=True (--overwrite)."
                raise WriteError(f"{self.folder!r} holds a dataset already", remedy)
            with contextlib.suppress(ShardlineError):
                ours = [entry.name for entry in Manifest.load(self._manifest).shards]
        if others := sorted(set(tars).difference(ours)):
            cause = f"{self.folder!r} holds tar files that no manifest lists, such as {others[0]!r}"
            raise WriteError(cause, "Choose another folder, or remove them yourself.")
        return tars

    def _sync(self) -> None:
        for folder in (os.path.dirname(self._stage), self.folder):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
