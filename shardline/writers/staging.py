"""Publish a dataset all at once.

While shards lie in a folder with no manifest, a marker makes readers refuse it. The manifest is written last. So a
reader finds the old dataset, the new one or a clear error, wherever the writer stops.

Shards are written to a hidden folder and then moved in. A bucket can only copy them, so there they go straight to
their places, unless an old dataset must stay readable meanwhile.
"""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from shardline.errors import ShardlineError, WriteError
from shardline.shards import manifest
from shardline.shards.manifest import Entry, Manifest
from shardline.storage import sources, urls
from shardline.storage.address import Address

_OUR_NAME = re.compile(r"shard-\d{6,}\.tar")


@dataclass(frozen=True, slots=True)
class Slot:
    """Where a shard is written. `url` is where it will end."""

    url: str
    tar: Address
    index: Address
    annex: Address
    receipt: Address
    """Lets a later run keep the shard."""
    confirm: Callable[[], None]
    """Raises if the slot has become another writer's."""


class Staging:
    """One writer's hold on a folder."""

    def __init__(self, location: sources.Location, overwrite: bool, storage_options: sources.StorageOptions) -> None:
        self.home = home = urls.locate(location, storage_options)
        self._store, self._stage = home.writable, home / manifest.INDEX_FOLDER / "staging"
        self._marker, self._manifest = home / manifest.UNFINISHED, home / manifest.NAME
        taken = WriteError(f"another writer is at work in {home!r}", "Wait for it, or choose another folder.")
        self._lock = self._store.lock((home / manifest.LOCK).path, taken)
        self._released = False
        try:
            self._old, replaces = self._replaceable(overwrite)
            self._straight = not home.store.local and not replaces
            if self._straight:
                self._mark()
        except BaseException:
            self._lock.close()
            raise

    def slot(self, number: int) -> Slot:
        name = f"shard-{number:06d}.tar"
        files = self._final(name) if self._straight else [self._stage / file.name for file in self._final(name)]
        return Slot(
            str(self.home / name), files[0], files[1], files[2], self._stage / f"{name}.json", self._lock.confirm
        )

    def confirm(self) -> None:
        self._lock.confirm()

    def publish(self, entries: list[Entry], metadata: dict[str, Any]) -> None:
        data, names = Manifest(entries, metadata).encode(), {entry.name for entry in entries}
        self.confirm()
        moves, ready = [], self._stage / "manifest"
        if self._store.local:
            # A disk that is full must be noticed while the old dataset still stands.
            ready.write(data)
        if not self._straight:
            self._mark()
            self._store.remove([self._manifest.path])
            for number, entry in enumerate(entries):
                slot = self.slot(number)
                pairs = list(zip((slot.tar, slot.index, slot.annex), self._final(entry.name), strict=True))
                moves += [(staged.path, final.path) for staged, final in pairs[: 3 if entry.annex else 2]]
        self._remove_shards(set(self._old) - names)
        self._store.remove(self._final(e.name)[2].path for e in entries if e.name in self._old and not e.annex)
        self._store.move(moves)
        self.confirm()
        if self._store.local:
            self._store.move([(ready.path, self._manifest.path)])
        else:
            self._manifest.write(data)
        self._straight = False
        self._store.remove([self._marker.path])
        self.release()

    def release(self, keep: bool = False) -> None:
        """Let other writers in. What was not published is removed, unless a later run is to `keep` some of it."""
        if self._released:
            return
        self._released = True
        with contextlib.closing(self._lock), contextlib.suppress(ShardlineError):
            self.confirm()
            self._store.sweep(self.home.path)
            staged = self._stage.files()
            if keep and any(name.endswith(".json") for name in staged):
                return
            if self._straight:
                # The manifest may have been stored though its reply was lost.
                self._store.remove([self._manifest.path])
                self._remove_shards({name for name in self.home.files() if self._is_ours(name)})
                self._store.remove([self._marker.path])
            self._store.remove(file.path for file in staged.values())

    def _final(self, name: str) -> list[Address]:
        return [self.home / name, manifest.index_of(self.home, name), manifest.annex_of(self.home, name)]

    def _is_ours(self, name: str) -> bool:
        return name in self._old or bool(_OUR_NAME.fullmatch(name))

    def _mark(self) -> None:
        self._marker.write(msgspec.json.encode([name for name in self._old if not _OUR_NAME.fullmatch(name)]))

    def _remove_shards(self, names: set[str]) -> None:
        # A tar goes last, since a later run finds the rest of a shard's files by it.
        self._store.remove(file.path for name in sorted(names) for file in reversed(self._final(name)))

    def _replaceable(self, overwrite: bool) -> tuple[list[str], bool]:
        """Return the shards that publishing removes, only ever a dataset's, and whether that one is finished."""
        files = self.home.files()
        tars, ours = [tar.name for tar in sources.tars_among(files)], set[str]()
        if manifest.NAME in files:
            if not overwrite:
                remedy = "Choose another folder, or replace it with overwrite=True (--overwrite)."
                raise WriteError(f"{self.home!r} holds a dataset already", remedy)
            with contextlib.suppress(ShardlineError):
                ours = {entry.name for entry in Manifest.decode(self._manifest.read(), self._manifest).shards}
        elif (marker := self._marker.find()) is not None:
            ours = set(filter(_OUR_NAME.fullmatch, tars))
            with contextlib.suppress(msgspec.DecodeError):
                ours.update(msgspec.json.decode(marker, type=list[str]))
        if others := sorted(set(tars) - ours):
            cause = f"{self.home!r} holds tar files that no manifest lists, such as {others[0]!r}"
            raise WriteError(cause, "Choose another folder, or remove them yourself.")
        return tars, manifest.NAME in files
