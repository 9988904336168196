"""The token ids of a batch, from the shards or, once they have been read and checked, from memory.

A sentence is a few dozen bytes, so asking the system for it costs more than all the rest of its way into a batch.
"""

from typing import NamedTuple

import numpy as np

from shardline.collators import gathered
from shardline.collators.layout import Undecodable
from shardline.shards.gather import RUN
from shardline.shards.native import Array, Ints, brief_kernel
from shardline.shards.rows import Rows
from shardline.shards.sheet import Member

MEMBER = "npy"
MOST_HELD = 128 << 20
"""The bytes of ids that a sheet may keep. One with more reads them anew in each epoch."""


class Tokens(NamedTuple):
    """Sentence i is `ids[spans[i, 0] : spans[i, 1]]`."""

    ids: Array
    spans: Ints
    longest: int


class _Held:
    """Room for the ids of all of a sheet's samples, in the order in which they are first read."""

    def __init__(self, member: Member) -> None:
        layout = member.derive(gathered.layout_of, 0)
        self.layout = layout if layout and not layout.after and layout.dtype.kind in "iu" else None
        self.ids: Array | None = None
        # A sum of integers could wrap around, and leave less room than the ids take.
        if self.layout and (total := int(self.layout.lengths.clip(0).sum(dtype=float))) * self.layout.step <= MOST_HELD:
            self.ids = np.empty(total, self.layout.dtype)
            self.spans, self.used = np.full((len(self.layout.lengths), 2), -1, np.int32), np.zeros(1, np.int64)


def read(rows: Rows) -> Tokens:
    member = rows.sheet.member(MEMBER)
    held = member.derive(_Held)
    if held.ids is not None:
        spans, longest = _recall(held.spans, rows.at)
        if longest >= 0:
            # This reads nothing unless the shard has changed.
            rows.check(member)
            return Tokens(held.ids, spans, longest)
    layout = held.layout
    reads, lengths, least = layout.reads(rows, member) if layout else (rows.at, rows.at, -1)
    if layout is None or least < 0:
        cause = "is missing, or is not a row of integers like the other sentences'"
        raise Undecodable(gathered.odd_one(rows, member, 0), cause, "Pack the text with `shardline pack text`.", MEMBER)
    spans, longest = _end_to_end(lengths)
    ids = np.empty(spans[-1, 1], layout.dtype)
    rows.read(member, reads, 1, reads[:, RUN].copy(), [ids])
    if held.ids is not None:
        _remember(held.ids, held.spans, held.used, rows.at, ids, spans)
    return Tokens(ids, spans, longest)


@brief_kernel
def _end_to_end(lengths: Ints) -> tuple[Ints, int]:
    spans, end = np.empty((len(lengths), 2), np.int64), 0
    for i, length in enumerate(lengths):
        spans[i, 0], spans[i, 1] = end, end + length
        end += length
    return spans, lengths.max()


@brief_kernel
def _recall(known: Array, at: Ints) -> tuple[Ints, int]:
    """Return the spans of the rows `at` and the longest, or -1 for that if one of them is not known."""
    spans, longest, least = np.empty((len(at), 2), np.int64), 0, 0
    for i, row in enumerate(at):
        spans[i, 0], spans[i, 1] = known[row, 0], known[row, 1]
        longest, least = max(longest, spans[i, 1] - spans[i, 0]), min(least, spans[i, 0])
    return spans, longest if least >= 0 else -1


@brief_kernel
def _remember(kept: Array, known: Array, used: Ints, at: Ints, ids: Array, spans: Ints) -> None:
    """Holding the GIL is what keeps two threads from taking the same room."""
    for i, row in enumerate(at):
        if known[row, 0] < 0:
            known[row, 0] = used[0]
            for place in range(spans[i, 0], spans[i, 1]):
                kept[used[0]] = ids[place]
                used[0] += 1
            known[row, 1] = used[0]
