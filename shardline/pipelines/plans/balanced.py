"""Batches of p different identities with k samples each."""

import bisect
from dataclasses import dataclass

import numpy as np

from shardline.errors import UsageError
from shardline.pipelines.plans.deal import ranges
from shardline.pipelines.plans.rule import Rule
from shardline.pipelines.plans.selection import Selection
from shardline.pipelines.plans.units import Setting, Spans
from shardline.shards import chance
from shardline.shards.chance import draw
from shardline.shards.native import Ints, kernel

MOST_SAMPLES = 50_000_000

_SWAPS_PER_GROUP = 4


@dataclass(frozen=True, slots=True)
class Balanced:
    by: str
    p: int
    k: int
    camera: str | None

    def units(self, setting: Setting) -> "BalancedBatches":
        return BalancedBatches(self, setting)


class BalancedBatches:
    """Units that are whole batches, so an epoch holds the same batches on any number of ranks.

    Each identity's samples are shuffled and cut into groups of k, and as many batches are made as the groups allow.
    With a camera column, an identity gives one group: an anchor, then samples from other cameras if it has any.
    Only a pool of too few samples repeats them.
    """

    def __init__(self, settings: Balanced, setting: Setting) -> None:
        selection, p, k = setting.population.selection, settings.p, settings.k
        if len(selection) > MOST_SAMPLES:
            cause = f"balanced() holds every sample's identity, and {len(selection):,} are over {MOST_SAMPLES:,}"
            raise UsageError(cause, "Choose fewer with where() or take().")
        identities = codes(selection, settings.by)
        sizes = np.bincount(identities)
        if len(sizes) < p:
            cause = f"the column {settings.by!r} has {len(sizes)} different values, fewer than p={p}"
            raise UsageError(cause, "Lower p, or check the column.")
        rows = chance.permutation(setting.key("samples"), len(identities))
        rows = rows[np.argsort(identities[rows], kind="stable")]
        firsts = np.cumsum(sizes) - sizes
        groups = np.ones_like(sizes) if settings.camera else np.maximum(sizes // k, 1)

        owners, numbers = _arrange(groups, p, setting.key("groups"))
        if settings.camera:
            cameras = codes(selection, settings.camera)[rows]
            # After the anchor come the other cameras' samples, and then those of its own.
            tiers = np.where(cameras != np.repeat(cameras[firsts], sizes), 1, 2)
            tiers[firsts] = 0
            others = np.add.reduceat(tiers == 1, firsts, dtype=np.int64)
            rows = rows[np.lexsort((tiers, identities[rows]))]
            pools = np.where(others > 0, others, sizes - 1)[owners, None]
            within = np.where(pools > 0, 1 + np.arange(-1, k - 1) % np.maximum(pools, 1), 0)
            within[:, 0] = 0
        else:
            within = (numbers[:, None] * k + np.arange(k)) % sizes[owners, None]
        self._batches = rows[firsts[owners, None] + within].reshape(-1, p * k)
        self.counts, self.rule = np.array([len(self._batches)]), Rule.plain(1)

    def spans(self, positions: Ints) -> Spans:
        return Spans(self._batches[positions].ravel(), np.full(len(positions), self._batches.shape[1]))


def codes(selection: Selection, column: str) -> Ints:
    return selection.complete_column(column).combine_chunks().dictionary_encode().indices.to_numpy()


def _arrange(groups: Ints, p: int, key: int) -> tuple[Ints, Ints]:
    """Fill the most batches that can be, none with an identity twice. Return each place's identity and group."""
    most = int(groups.sum()) // p
    count = bisect.bisect(range(1, most + 1), False, key=lambda count: np.minimum(groups, count).sum() < count * p)
    shuffled = chance.permutation(chance.key_of(key, "identities"), len(groups))
    owners = np.repeat(shuffled, np.minimum(groups, count)[shuffled])
    owners = owners[np.sort(chance.permuted(chance.key_of(key, "kept"), np.arange(count * p), len(owners)))]
    # Filled down the columns, a run of at most `count` never meets itself in a row.
    table = owners.reshape(p, count).T.copy()
    _swap(table, key)
    owners = table.ravel()
    numbers = np.empty_like(owners)
    used = np.bincount(owners)
    numbers[np.argsort(owners, kind="stable")] = ranges(np.zeros_like(used), used)
    return owners, numbers


@kernel
def _swap(table: Ints, key: int) -> None:
    """Swap random places between rows wherever that repeats no value in a row, so that companions vary."""
    columns = table.shape[1]
    for turn in range(_SWAPS_PER_GROUP * table.size):
        row, column = divmod(turn % table.size, columns)
        other_row, other_column = divmod(draw(key, turn) % table.size, columns)
        here, there = table[row, column], table[other_row, other_column]
        if there not in table[row] and here not in table[other_row]:
            table[row, column], table[other_row, other_column] = there, here
