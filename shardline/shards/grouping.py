"""From the files of a tar to its samples."""

import posixpath

import numpy as np
import pyarrow as pa

from shardline.errors import Report, ShardError, throw
from shardline.shards.native import Ints
from shardline.shards.tar_headers import HARD_LINK
from shardline.shards.vetting import RESERVED

_LONGEST_CHAIN = 40


def group(keys: pa.Array, members: Ints, names: list[str], shard: str, report: Report = throw) -> tuple[pa.Array, Ints]:
    """Return the samples' keys and each file's sample. `members` are positions in `names`.

    Consecutive files with one key are one sample. When a key comes back later, its files join the key's last sample
    if that repeats no member, and start a new one otherwise.
    """
    for name in sorted(RESERVED.intersection(names)):
        for key in keys.filter(members == names.index(name)).to_pylist():
            report(ShardError("a member cannot have this name, which samples use", "Rename it.", shard, key, name))
    codes = keys.dictionary_encode().indices.to_numpy()
    opens = np.diff(codes, prepend=-1) != 0
    runs, firsts = np.cumsum(opens) - 1, np.flatnonzero(opens)
    pairs = np.sort(runs * len(names) + members)
    twice = pairs[1:][np.diff(pairs) == 0]
    for run, at in zip(*np.unique(twice // len(names), return_index=True), strict=True):
        cause = "the member occurs twice in a row under one key, so two samples cannot be told apart"
        remedy = "Pack the files again with `shardline pack folder`, which gives each sample a key of its own."
        report(ShardError(cause, remedy, shard, keys[firsts[run]].as_py(), names[twice[at] % len(names)]))
    if len(firsts) == codes.max(initial=-1) + 1:
        return keys.take(firsts), runs

    latest: dict[int, tuple[int, set[int]]] = {}
    samples: list[int] = []
    openers: list[int] = []
    listed = members.tolist()
    for first, stop in zip(firsts.tolist(), [*firsts[1:].tolist(), len(codes)], strict=True):
        code, new = int(codes[first]), listed[first:stop]
        if code not in latest or not latest[code][1].isdisjoint(new):
            latest[code] = len(openers), set()
            openers.append(first)
        latest[code][1].update(new)
        samples.append(latest[code][0])
    return keys.take(openers), np.array(samples)[runs]


def follow_links(
    keys: list[str], members: list[str], targets: list[str], types: Ints, shard: str, report: Report = throw
) -> Ints:
    """Return, for each file or link, the file of this shard that holds its bytes. Links never leave the shard."""
    names = [posixpath.normpath(key + member) for key, member in zip(keys, members, strict=True)]
    final = {name: at for at, name in enumerate(names)}
    earlier: dict[str, int] = {}
    steps: list[int | None] = []
    for at, (name, target, kind) in enumerate(zip(names, targets, types.tolist(), strict=True)):
        if kind == HARD_LINK:
            steps.append(earlier.get(posixpath.normpath(target)))
        else:
            steps.append(final.get(posixpath.normpath(posixpath.join(posixpath.dirname(name), target))) if kind else at)
        earlier[name] = at

    holders = np.arange(len(names))
    for link in np.flatnonzero(types).tolist():
        holder: int | None = link
        for _ in range(_LONGEST_CHAIN):
            if holder is None or not types[holder]:
                break
            holder = steps[holder]
        if holder is not None and not types[holder]:
            holders[link] = holder
        elif members[link]:
            cause = f"this is a link to {targets[link]!r}, which is no file of the shard"
            remedy = "Make the tar with --dereference, so that it holds the file itself."
            report(ShardError(cause, remedy, shard, keys[link], members[link][1:].lower()))
    return holders
