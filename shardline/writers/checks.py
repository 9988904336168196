"""What a writer refuses: keys, member names and columns that would not read back as they were given."""

import re
from typing import Any

import numpy as np
import xxhash

from shardline.codecs.extensions import codec_for
from shardline.errors import WriteError
from shardline.shards import index
from shardline.shards.native import Array

LONGEST_KEY = 4096

RECENT_KEYS = 1 << 20
INDEX_SUFFIXES = ("offset", "bytes", "checksum", "shape", "dtype", "length", "last_length", "width", "height")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")


class Keys:
    """The keys written so far. The last million are held as they are, and older ones as 16-byte hashes."""

    def __init__(self) -> None:
        self.recent: set[str] = set()
        self._older: list[Array] = []

    def check(self, key: Any) -> None:
        if not isinstance(key, str):
            raise WriteError(f"the key {key!r:.60} is not text", "Give a string, such as f'{number:08d}'.")
        check_key(key)
        if key in self.recent:
            raise _repeated(key)
        if len(self.recent) >= RECENT_KEYS:
            self.settle()

    def add_all(self, keys: list[str]) -> None:
        """Add keys that are valid and differ from each other."""
        for key in self.recent.intersection(keys):
            raise _repeated(key)
        self.recent.update(keys)
        if len(self.recent) >= RECENT_KEYS:
            self.settle()

    def settle(self) -> None:
        """Compare the recent keys with the older ones, and make them older."""
        keys = list(self.recent)
        hashes = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, map(str.encode, keys))), "S16")
        order = np.argsort(hashes)
        hashes = hashes[order]
        for run in self._older:
            for at in np.flatnonzero(run[np.minimum(np.searchsorted(run, hashes), len(run) - 1)] == hashes)[:1]:
                raise _repeated(keys[order[at]])
        while self._older and len(self._older[-1]) <= len(hashes):
            hashes = np.sort(np.concatenate([self._older.pop(), hashes]), kind="stable")
        self._older.append(hashes)
        self.recent.clear()

    def finish(self) -> None:
        if self._older and self.recent:
            self.settle()


def _repeated(key: str) -> WriteError:
    return WriteError("this key was written before", "Give each sample a key of its own.", key=key)


def check_key(key: str) -> None:
    if "." not in key and "/" not in key and key.isprintable() and 0 < len(key) <= LONGEST_KEY:
        return
    *folders, last = key.split("/")
    if "." in last:
        raise WriteError("readers end a key at its first dot", "Replace the dots, with '_' for example.", key=key)
    if not last or len(key) > LONGEST_KEY or _UNWRITABLE.search(key):
        remedy = f"Give 1 to {LONGEST_KEY} characters of valid Unicode, with no NUL and no '/' at the end."
        raise WriteError("this key cannot name a file", remedy, key=key[:200])
    if folders and (not folders[0] or ".." in folders):
        raise WriteError("unpacking this key would leave the folder", "Drop the leading '/' or the '..'.", key=key)
    if folders and re.fullmatch("__.*__", folders[0], re.DOTALL):
        raise WriteError("readers skip a first folder named like __this__", "Rename that part.", key=key)


def member_name(key: str, name: Any) -> str:
    """Return the name as readers will give it."""
    if (
        not isinstance(name, str)
        or not name
        or re.search("[/;]", name)
        or _UNWRITABLE.search(name)
        or name[-2:] == "__"
    ):
        remedy = "Name it by an extension, such as 'jpg' or 'seg.png', with no '/' or ';' and no '__' at the end."
        raise WriteError("this cannot name a member", remedy, key=key, member=str(name))
    return name.lower()


class Columns:
    """The types of the extra columns so far. Integers and floats may share a column."""

    def __init__(self) -> None:
        self._types: dict[str, type] = {}

    def check(self, key: str, columns: dict[str, Any], members: list[str]) -> None:
        """Turn NumPy and torch scalars in `columns` into plain values, and refuse what the index cannot hold."""
        new: dict[str, type] = {}
        for name, value in columns.items():
            if getattr(value, "shape", None) == ():
                value = columns[name] = value.item()
            kind = float if type(value) is int and value.bit_length() < 64 else type(value)
            if "." + name in members and "" in codec_for(name).columns:
                raise WriteError(f"the column {name!r} is filled from the member", "Leave the column out.", key=key)
            if kind is str and not value.isascii() and _SURROGATE.search(value):
                raise WriteError(f"the column {name!r} is not valid Unicode", "Mend or escape the text.", key=key)
            if self._types.get(name) is kind:
                continue
            stem, dot, suffix = name.rpartition(".")
            if name == index.KEY or (dot and (suffix in INDEX_SUFFIXES or dot + suffix in codec_for(stem).columns)):
                raise WriteError(f"the index uses the column name {name!r} itself", "Rename the column.", key=key)
            if value is None:
                continue
            if kind not in (bool, float, str):
                remedy = "Give text, a bool, a float or a 64-bit integer, and put anything else in a member."
                raise WriteError(f"the column {name!r} cannot hold {value!r:.60}", remedy, key=key)
            if name in self._types:
                raise WriteError(f"the column {name!r} changes type at {value!r:.60}", "Keep to one type.", key=key)
            new[name] = kind
        self._types.update(new)
