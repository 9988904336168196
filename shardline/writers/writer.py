"""`Writer`: samples in, a dataset out."""

import contextlib
import weakref
from collections.abc import Mapping
from types import TracebackType
from typing import Any

from shardline.codecs.extensions import encoder_for
from shardline.errors import WriteError, explain
from shardline.shards import manifest
from shardline.shards.manifest import Entry
from shardline.shards.tar_write import stored_size
from shardline.storage import files, sources
from shardline.writers import checks
from shardline.writers.shard_writer import ShardWriter
from shardline.writers.staging import Staging

SHARD_SIZE = "256MB"

_Order = tuple[list[tuple[str, str, dict[type, Any]]], list[str]]
_ORIGINS = ("__key__", "__url__", "__local_path__")


class Writer:
    """Write samples to tar shards of about `shard_size` in the folder `location`, with an index and a manifest.

    Equal samples give equal shards, byte for byte. The dataset appears when the `with` block ends or `close` is
    called, and not at all if the block raises. `metadata` is a dict of JSON values that may be filled until then.
    A dataset that is there already is replaced only with `overwrite`, and stays readable until the new one is whole.
    """

    def __init__(
        self,
        location: sources.Location,
        shard_size: int | str = SHARD_SIZE,
        *,
        metadata: Mapping[str, Any] | None = None,
        overwrite: bool = False,
    ) -> None:
        self.metadata = dict(metadata or {})
        manifest.encode_metadata(self.metadata)
        self._limit = files.byte_count("shard_size", shard_size)
        self._keys, self._columns = checks.Keys(), checks.Columns()
        self._orders: dict[tuple[str, ...], _Order] = {}
        self._entries: list[Entry] = []
        self._shard: ShardWriter | None = None
        self._staging = Staging(location, overwrite)
        self._release = weakref.finalize(self, self._staging.release)
        self._open, self._published = True, False

    def write(self, key: str, members: Mapping[str, Any], **columns: Any) -> None:
        """Add a sample. Each member is encoded by its extension, and `columns` go into the index.

        A sample that is refused leaves no trace, so the caller may catch the error and go on.
        """
        if not self._open:
            raise WriteError("the writer is closed", "Write inside the `with` block.", key=str(key))
        contents, size, member = [], 0, None
        try:
            self._keys.check(key)
            order, names = self._orders.get(tuple(members)) or self._order(key, members)
            for given, member, encoders in order:
                kind = type(value := members[given])
                content = (encoders.get(kind) or encoders.setdefault(kind, encoder_for(member, kind)))(value)
                contents.append(content)
                size += stored_size(len(content))
            if columns:
                self._columns.check(key, columns, names)
        except WriteError as error:
            error.shard = self._shard_name()
            raise
        except Exception as cause:
            remedy = "Give a dict of members, each as bytes or as a value that suits its extension."
            raise WriteError(
                f"cannot be encoded ({explain(cause)})", remedy, self._shard_name(), key, member
            ) from cause
        try:
            if self._shard is None or self._shard.size + size > self._limit:
                self._finish_shard()
                self._shard = ShardWriter(self._staging.path(len(self._entries)))
            self._shard.add(key, names, contents, size, columns)
            self._keys.recent.add(key)
        except BaseException:
            self.abort()
            raise

    def close(self) -> None:
        """Publish the dataset."""
        if self._published:
            return
        if not self._open:
            raise WriteError(f"writing to {self._staging.folder!r} failed, so nothing was published", "Write it again.")
        try:
            self._keys.finish()
            self._finish_shard()
            self._staging.publish(self._entries, self.metadata)
            self._published = True
        finally:
            self.abort()

    def abort(self) -> None:
        """Throw away what has not been published."""
        self._open = False
        if self._shard:
            with contextlib.suppress(WriteError):
                self._shard.close()
        self._release()

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self.abort()

    def _order(self, key: str, members: Mapping[str, Any]) -> _Order:
        """Return each given name with its stored one and its encoders by type, and the stored names with dots."""
        order: Any = [(name, checks.member_name(key, name), {}) for name, _ in members.items() if name not in _ORIGINS]
        order.sort(key=lambda pair: pair[1])
        names = ["." + member for _, member, _ in order]
        if not names:
            raise WriteError("the sample has no members", "A tar cannot hold it: give at least one.", key=key)
        if len(set(names)) < len(names):
            raise WriteError("two members differ only in letter case", "Readers ignore case: rename one.", key=key)
        if len(self._orders) < 4096:
            self._orders[tuple(members)] = order, names
        return order, names

    def _finish_shard(self) -> None:
        if self._shard:
            self._entries.append(self._shard.finish())
            self._shard = None

    def _shard_name(self) -> str:
        return self._staging.final_path(len(self._entries))
