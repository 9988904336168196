"""From a sample as the caller gives it to the files of a tar."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardline.codecs.extensions import encoder_for
from shardline.errors import WriteError, explain
from shardline.shards.tar_headers import BLOCK
from shardline.shards.tar_write import stored_size
from shardline.writers import checks

ENOUGH = 8 << 20
"""The bytes of tar that are worth laying out at a time."""

_Form = tuple[list[tuple[str, str, dict[type, Any]]], list[str], int]
_MOST_FORMS = 4096
_ROUNDING, _BLOCKS = 2 * BLOCK - 1, -BLOCK
_ORIGINS = ("__key__", "__url__", "__local_path__")
_NAMES = pa.list_(pa.dictionary(pa.int32(), pa.string()))


class Encoded(NamedTuple):
    """Samples that take `size` bytes of a tar, not counting the extended headers of long names."""

    keys: list[str]
    members: pa.ListArray
    """Each sample's member names, with their dots."""
    contents: list[bytes]
    columns: dict[int, dict[str, Any]]
    """The extra columns of the samples that have any, by position."""
    size: int


class Encoder:
    """Checks and encodes samples, and holds them until they are taken. `shard` names, for errors, the shard that is
    being written. A *form* is a set of member names, which samples mostly share."""

    def __init__(self, shard: Callable[[], str]) -> None:
        self.keys, self._types = checks.Keys(), checks.Columns()
        self._shard = shard
        self._forms: dict[tuple[str, ...], _Form] = {}
        self._names: list[list[str]] = []
        self._keys: list[str] = []
        self._numbers: list[int] = []
        self._contents: list[bytes] = []
        self._columns: dict[int, dict[str, Any]] = {}
        self.size = 0

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, key: str, members: Mapping[str, Any], columns: dict[str, Any]) -> int:
        """Return the size of all that is held. A sample that is refused leaves no trace."""
        contents, size, member, recent = self._contents, self.size, None, self.keys.recent
        count, files = len(self._keys), len(contents)
        try:
            # Calls would add a tenth to the time of a small sample, so the usual key and `stored_size` make none.
            plain = type(key) is str and key.isalnum() and len(key) <= checks.LONGEST_KEY
            if not plain or key in recent or len(recent) >= checks.RECENT_KEYS:
                self.keys.check(key)
            order, names, number = self._forms.get(tuple(members)) or self._form(key, members)
            for given, member, encoders in order:
                value = members[given]
                encode = encoders.get(type(value)) or encoders.setdefault(type(value), encoder_for(member, type(value)))
                contents.append(content := encode(value))
                size += len(content) + _ROUNDING & _BLOCKS
            if columns:
                self._types.check(key, columns, names)
                self._columns[count] = columns
            self._numbers.append(number)
            self._keys.append(key)
            recent.add(key)
            self.size = size
        except BaseException as cause:
            # After Ctrl-C too, since the caller may well go on to publish what it has.
            recent.difference_update(self._keys[count:])
            self._columns.pop(count, None)
            del self._keys[count:], self._numbers[count:], contents[files:]
            if isinstance(cause, WriteError):
                cause.shard = self._shard()
            elif isinstance(cause, Exception):
                remedy = "Give a dict of members, each as bytes or as a value that suits its extension."
                raise WriteError(f"cannot be encoded ({explain(cause)})", remedy, self._shard(), key, member) from cause
            raise
        return size

    def take(self, leave_last: bool = False) -> Encoded:
        """Hand the samples over. There is at least one."""
        count = len(self._keys) - leave_last
        files = len(self._contents) - leave_last * len(self._names[self._numbers[-1]])
        forms = pa.array(np.fromiter(self._numbers, np.int32, count)).dictionary_encode()
        members = pa.array([self._names[number] for number in forms.dictionary.to_pylist()], _NAMES).take(forms.indices)
        keys, contents, columns, size = self._keys, self._contents, self._columns, self.size
        self._keys, self._numbers, self._contents = keys[count:], self._numbers[count:], contents[files:]
        self._columns = {0: columns.pop(count)} if count in columns else {}
        self.size = sum(stored_size(len(content)) for content in self._contents)
        del keys[count:], contents[files:]
        if len(self._names) > _MOST_FORMS:
            self._forms, self._names = {}, [self._names[number] for number in self._numbers]
            self._numbers = [0] * leave_last
        return Encoded(keys, members, contents, columns, size - self.size)

    def _form(self, key: str, members: Mapping[str, Any]) -> _Form:
        """Return each given name with its stored one and its encoders by type, the stored names, and a number."""
        order: Any = [(name, checks.member_name(key, name), {}) for name, _ in members.items() if name not in _ORIGINS]
        order.sort(key=lambda pair: pair[1])
        names = ["." + member for _, member, _ in order]
        if not names:
            raise WriteError("the sample has no members", "A tar cannot hold it: give at least one.", key=key)
        if len(set(names)) < len(names):
            raise WriteError("two members differ only in letter case", "Readers ignore case: rename one.", key=key)
        form = self._forms[tuple(members)] = order, names, len(self._names)
        self._names.append(names)
        return form
