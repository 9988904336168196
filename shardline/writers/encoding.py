"""From a sample as the caller gives it to the files of a tar."""

from collections.abc import Callable, Mapping
from typing import Any

from shardline.codecs.extensions import encoder_for
from shardline.errors import WriteError, explain
from shardline.shards.tar_headers import BLOCK
from shardline.writers import checks

_Order = tuple[list[tuple[str, str, dict[type, Any]]], list[str]]
_ROUNDING, _BLOCKS = 2 * BLOCK - 1, -BLOCK
_ORIGINS = ("__key__", "__url__", "__local_path__")


class Encoder:
    """Checks and encodes samples. `shard` names, for errors, the shard that is being written."""

    def __init__(self, shard: Callable[[], str]) -> None:
        self.keys, self._columns = checks.Keys(), checks.Columns()
        self._shard = shard
        self._orders: dict[tuple[str, ...], _Order] = {}

    def encode(
        self, key: str, members: Mapping[str, Any], columns: dict[str, Any]
    ) -> tuple[list[str], list[bytes], int]:
        """Return the members' names with their dots, their bytes, and the room that they take in a tar."""
        contents, size, member, recent = [], 0, None, self.keys.recent
        try:
            # This runs for every sample, so the usual cases make no call of their own.
            plain = type(key) is str and key.isalnum() and len(key) <= checks.LONGEST_KEY
            if not plain or key in recent or len(recent) >= checks.RECENT_KEYS:
                self.keys.check(key)
            order, names = self._orders.get(tuple(members)) or self._order(key, members)
            for given, member, encoders in order:
                kind = type(value := members[given])
                if kind not in encoders:
                    encoders[kind] = encoder_for(member, kind)
                contents.append(content := encoders[kind](value))
                size += len(content) + _ROUNDING & _BLOCKS
            if columns:
                self._columns.check(key, columns, names)
        except WriteError as error:
            error.shard = self._shard()
            raise
        except Exception as cause:
            remedy = "Give a dict of members, each as bytes or as a value that suits its extension."
            raise WriteError(f"cannot be encoded ({explain(cause)})", remedy, self._shard(), key, member) from cause
        recent.add(key)
        return names, contents, size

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
