"""Build a shard's index from its files. Writing a shard and scanning one both end here."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardline.codecs.arrays import Buffer
from shardline.codecs.extensions import codec_for
from shardline.errors import ShardError
from shardline.shards import index
from shardline.shards.catalog import groups, join
from shardline.shards.native import Ints

_FILE = "file"


class Tabulator:
    """Collects what the index records of each file of a shard, in the order of the tar."""

    def __init__(self, shard: str) -> None:
        self.shard = shard
        self.names: dict[str, int] = {}
        self.count = 0
        self._facts: list[pa.Table] = []
        self._members: list[Ints] = []

    def add(self, members: pa.Array, offsets: Ints, sizes: Ints, checksums: list[int], heads: Sequence[Buffer]) -> None:
        """Add files. A member's name comes with its dot, and is empty for a file outside any sample."""
        encoded = members.dictionary_encode()
        numbers = [self._number(name[1:].lower()) if name else -1 for name in encoded.dictionary.to_pylist()]
        codes = encoded.indices.to_numpy()
        self._members.append(np.array(numbers, np.int64)[codes])
        names, sums = list(self.names), np.array(checksums, np.uint64)
        for code, at in groups(codes):
            facts = {_FILE: self.count + at, ".offset": offsets[at], ".bytes": sizes[at], ".checksum": sums[at]}
            codec = codec_for(names[numbers[code]] if numbers[code] >= 0 else "")
            if codec.describe:
                unknown = (None,) * len(codec.columns)
                found = map(codec.describe, map(heads.__getitem__, at.tolist()), sizes[at].tolist())
                columns = zip(*[values or unknown for values in found], strict=True)
                facts.update(zip(codec.columns, map(pa.array, columns), strict=True))
            self._facts.append(pa.table(facts))
        self.count += len(codes)

    @property
    def members(self) -> Ints:
        """Each file's position in `names`, or -1."""
        return np.concatenate(self._members or [np.empty(0, np.int64)])

    def table(self, keys: pa.Array, samples: Ints, members: Ints, holders: Ints) -> pa.Table:
        """Return the index in which the files `holders` are the `members` of the `samples`."""
        columns = {index.KEY: keys}
        if self._facts:
            facts = join(self._facts).combine_chunks()
            places = np.empty(self.count, np.int64)
            places[facts[_FILE].to_numpy()] = np.arange(self.count)
            for name, number in sorted(self.names.items()):
                rows, own = np.full(len(keys), -1), members == number
                rows[samples[own]] = places[holders[own]]
                taken = pa.array(rows, mask=rows < 0)
                for suffix in (".offset", ".bytes", ".checksum", *codec_for(name).columns):
                    if suffix in facts.column_names and (column := facts[suffix].take(taken)).null_count < len(keys):
                        columns[name + suffix] = column
        return pa.table(columns)

    def _number(self, name: str) -> int:
        if name not in self.names and len(self.names) == index.MOST_MEMBERS:
            raise ShardError(
                f"the shard has over {index.MOST_MEMBERS} different member names",
                "A key ends at the first dot of a file's name: pack dotted names with `shardline pack folder`.",
                self.shard,
                member=name,
            )
        return self.names.setdefault(name, len(self.names))
