"""What each kind of plan promises beyond the common contract."""

import gzip
import itertools
import re
from collections import Counter

import msgspec
import numpy as np
import pytest

import shardline as sl
from benchmarks import shuffling, simulation
from shardline.shards import chance, index, manifest
from shardline.shards.lengths import Lengths, length_class, longest_in
from tests.pipelines.plans.kinds import epoch_of, planned, positions, shards, with_columns
from tests.support import shared, tokens_of


def flat(ranks):
    return [at for rank in ranks for batch in rank for at in batch]


def hollow(folder, kinds, count):
    simulation.write(folder, kinds, count)
    return sl.open(folder)


def test_permutations_are_whole_and_even():
    for size in (1, 2, 63, 64, 65, 1000):
        assert sorted(chance.permutation(size, size)) == list(range(size))
    orders = Counter(tuple(chance.permutation(chance.key_of(n), 4)) for n in range(12_000))
    assert len(orders) == 24 and 400 < min(orders.values()) <= max(orders.values()) < 600


def test_a_length_class_is_at_most_a_thirty_second_too_long():
    lengths = np.concatenate([np.arange(5000), np.random.default_rng(0).integers(1 << 40, size=5000)])
    classes = length_class(lengths)
    assert (longest_in(classes) >= lengths).all() and (longest_in(classes) <= lengths * 33 // 32).all()
    assert (longest_in(classes - 1) < lengths).all()


def test_concat_keeps_the_stored_order():
    joined = sl.concat([shards((3, 2)), shards().take(2)])
    assert [int(key) for batch in joined.batch(3).prefetch() for key in batch["__key__"]] == [0, 1, 2, 3, 4, 0, 1]


@pytest.mark.parametrize("weights", [(1, 1), (99, 1), (1, 9)])
def test_mix_gives_each_source_its_share_and_goes_through_it_before_repeating(tmp_path, weights):
    large = hollow(tmp_path, [np.ones(1000, int)], 20)
    batches, seen = sl.mix([large, shards((7,))], weights, size=10_000).batch(100), np.zeros(20_007, int)
    for epoch in range(5):
        found = np.array(flat(positions(batches, 4, epoch)))
        assert (found >= 20_000).sum() == 10_000 * weights[1] // sum(weights) and len(found) == 10_000
        first_half = (found.reshape(4, -1)[:, :1250] >= 20_000).mean()
        assert abs(first_half - weights[1] / sum(weights)) < 0.03
        seen += np.bincount(found, minlength=len(seen))
        assert np.ptp(seen[:20_000]) <= 1 and np.ptp(seen[20_000:]) <= 1


def test_short_epochs_of_a_large_source_carry_on_and_touch_few_shards(tmp_path):
    data = hollow(tmp_path, [np.ones(1000 + n, int) for n in range(7)], 2100)
    batches, seen = data.shuffle().repeat().take(800_000).batch(10_000), np.zeros(len(data), int)
    for epoch in range(3):
        found = np.concatenate(list(simulation.batches(epoch_of(batches, epoch=epoch), 0)))
        seen += np.bincount(found, minlength=len(seen))
        assert len(found) == 800_000 and np.ptp(seen) == 1
    assert 64 <= len(np.unique(np.array(flat(positions(data.shuffle().repeat().take(640).batch(64)))) // 1003)) <= 130


@pytest.mark.parametrize("window", [None, 8])
def test_packed_rows_hold_every_token_with_its_boundaries_and_positions(window):
    batches, tokens, padding = shards().shuffle(window=window).pack("npy", 64, size=3), [], 0
    for rank in range(2):
        for batch in batches.prefetch(to="numpy", rank=rank, world_size=2):
            values, segments, places = (batch[name].ravel() for name in ("npy", "npy_segments", "npy_positions"))
            spans = zip(batch["__index__"], batch["npy_offsets"], strict=True)
            assert batch["npy"].shape[1] == 64 and set(range(0, len(values) + 1, 64)) <= set(batch["npy_boundaries"])
            for start, stop in itertools.pairwise(batch["npy_boundaries"]):
                assert places[start:stop].tolist() == list(range(stop - start))
                assert len(set(segments[start:stop])) == 1 and (
                    start % 64 == 0 or segments[start - 1] != segments[start]
                )
                if segments[start]:
                    number, offset = next(spans)
                    assert values[start:stop].tolist() == tokens_of(number)[offset : offset + stop - start].tolist()
            assert next(spans, None) is None and not values[segments == 0].any()
            tokens += values[segments > 0].tolist()
            padding += (segments == 0).sum()
    assert sorted(tokens) == [token for number in range(121) for token in tokens_of(number)] and padding < 64


def test_pack_passes_over_empty_sequences_and_keeps_further_axes(tmp_path):
    arrays = [np.full((length, 2), number + 1, np.float32) for number, length in enumerate([0, 5, 0, 0, 23, 1, 0])]
    with sl.Writer(tmp_path) as out:
        for number, array in enumerate(arrays):
            out.write(str(number), {"npy": array})
    rows = np.concatenate([batch["npy"] for batch in sl.open(tmp_path).pack("npy", 10, 2).prefetch(to="numpy")])
    assert rows.shape == (3, 10, 2) and np.array_equal(rows.reshape(-1, 2)[:29], np.concatenate(arrays))


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    rng = np.random.default_rng(0)
    person = rng.permutation(np.repeat(np.arange(61), [1, 2, 3, 4, *rng.integers(1, 40, 57)]))
    camera = np.where(person % 5 == 0, 0, rng.integers(4, size=len(person)))
    names = np.strings.add("p", person.astype(str))
    return with_columns(tmp_path_factory.mktemp("people"), "64KB", person=names, camera=camera), person, camera


def test_balanced_uses_each_sample_once_in_groups_of_distinct_identities(people):
    data, person, _ = people
    sizes, batches = np.bincount(person), data.shuffle().balanced("person", p=8, k=4)
    found = [batch for rank in positions(batches, 3) for batch in rank if batch]
    assert len(found) == np.maximum(sizes // 4, 1).sum() // 8
    for groups in person[found].reshape(-1, 8, 4):
        assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == 8
    for group in np.reshape(found, (-1, 4)):
        assert len(set(group)) == min(sizes[person[group[0]]], 4)
    assert all(count == 1 or sizes[person[at]] < 4 for at, count in Counter(flat([found])).items())
    assert len({frozenset(person[batch]) for batch in found}) == len(found)
    assert {at for epoch in range(12) for at in flat(positions(batches, 1, epoch))} == set(range(len(person)))


@pytest.mark.parametrize("epoch", range(4))
def test_balanced_with_cameras_follows_an_anchor_with_other_cameras(people, epoch):
    data, person, camera = people
    groups = np.reshape(positions(data.shuffle().balanced("person", p=8, k=4, camera="camera"), 1, epoch), (-1, 4))
    assert len(groups) == len(set(person[groups[:, 0]])) == 56
    for anchor, *others in groups:
        own = set(np.flatnonzero(person == person[anchor]))
        pool = {at for at in own if camera[at] != camera[anchor]} or own - {anchor} or own
        assert set(others) <= pool and len(set(others)) == min(len(pool), 3)


def test_balanced_epochs_of_market_1501_are_as_full_as_the_rules_allow(tmp_path):
    names = gzip.decompress(shared("reid", "market1501", "train.txt.gz").read_bytes()).decode()
    person, camera = np.array(re.findall(r"(\d{4})_c(\d)", names), int).T
    data = with_columns(tmp_path, person=person, camera=camera).shuffle()
    (naive,), (aware,) = (positions(data.balanced("person", 16, 4, camera=name)) for name in (None, "camera"))
    # fast-reid's samplers make 183 or 184 batches of up to 11,749 images, and 46 batches of 736 people.
    assert len(naive) >= 184 and len(np.unique(naive)) >= 11_749
    assert (len(aware), len(np.unique(person[aware]))) == (46, 736)


@pytest.mark.parametrize("world", [1, 4, 16])
def test_padding_is_under_five_percent_on_real_lengths_and_batches_change(tmp_path, world):
    for name, lengths, usual in shuffling.real_lengths(shared()):
        data = hollow(tmp_path / name, [lengths], 1).shuffle()
        for budget in (max(usual // 4, lengths.max()), usual, usual * 4):
            epochs = [positions(data.bucket("length", budget=budget), world, epoch) for epoch in range(3)]
            epochs = [[list(filter(None, rank)) for rank in ranks] for ranks in epochs]
            assert all(shuffling.padded_share(lengths, ranks) < 0.05 for ranks in epochs), (name, budget)
            assert all(len(batch) * lengths[batch].max() <= budget for rank in epochs[0] for batch in rank)
            sets = {frozenset(frozenset(batch) for rank in ranks for batch in rank) for ranks in epochs}
            assert len(sets) > 1 or budget != usual or len(lengths) < 2 * world, name


def test_a_few_videos_meet_other_ones_in_every_epoch(tmp_path):
    lengths = np.random.default_rng(0).integers(600, 2000, 28)
    batches = hollow(tmp_path, [lengths], 1).shuffle().bucket("length", size=4)
    epochs = [positions(batches, 1, epoch) for epoch in range(5)]
    assert len({frozenset(batch) for ranks in epochs for batch in ranks[0]}) > 25
    assert all(len(ranks[0]) == 7 and shuffling.padded_share(lengths, ranks) < 0.15 for ranks in epochs)


@pytest.mark.parametrize("limit", [{"size": 16}, {"budget": 8192}])
def test_all_ranks_get_similar_lengths_at_a_step_and_steps_come_in_no_order(tmp_path, limit):
    lengths = np.clip(np.random.default_rng(0).lognormal(5, 0.7, 20_000), 1, 2000).astype(int)
    ranks = positions(hollow(tmp_path, [lengths], 1).shuffle().bucket("length", **limit), 8)
    longest = np.array([[lengths[batch].max() for batch in rank] for rank in ranks])
    assert longest.mean(axis=0).sum() > 0.93 * longest.max(axis=0).sum()
    assert abs(np.corrcoef(longest[0], np.arange(longest.shape[1]))[0, 1]) < 0.3


def test_shuffles_mix_sorted_classes_and_a_window_keeps_ranks_to_their_shards(tmp_path):
    data = hollow(tmp_path, [np.ones(100, int)], 1024)
    truly = np.random.default_rng(0).permutation(len(data)).reshape(-1, 64)
    mix = [
        np.mean([len(set(np.array(batch) // 100)) for batch in batches])
        for batches in (truly, *(positions(data.shuffle(window=w).batch(64), 4)[0] for w in (None, 2000)))
    ]
    assert abs(mix[1] - mix[0]) < 0.5 and mix[2] > 40
    for drop_last in (False, True):
        for rank in positions(data.shuffle(window=2000).batch(900, drop_last), 8):
            assert len({at // 100 for batch in rank for at in batch}) <= 1024 // 8 + 1


def test_a_window_moves_through_each_shard_from_front_to_back(tmp_path):
    data = hollow(tmp_path, [np.ones(1000, int)], 256)
    for rank in positions(data.shuffle(window=640).batch(64), 2):
        found = np.ravel(rank)
        order = np.argsort(found)
        following = (np.diff(found[order]) == 1) & (found[order][1:] % 1000 > 0)
        # Only where one track ends and the next begins does a sample come long before the one stored ahead of it.
        assert (np.diff(order)[following] < -640).sum() <= 64


@pytest.mark.parametrize("per_shard", [500, 2000])
def test_bucketed_ranks_stray_from_their_lane_for_few_samples_however_large_the_shards(tmp_path, per_shard):
    """Classes are shared out in whole batches, so what strays depends on the batches' size and not on the data's."""
    rng = np.random.default_rng(0)
    data = hollow(tmp_path, [np.clip(rng.lognormal(4, 0.6, per_shard), 1, 500).astype(int) for _ in range(50)], 1280)
    plan = epoch_of(data.shuffle(window=1000).bucket("length", budget=2048), 32)
    for rank in (0, 13, 31):
        reads = np.sort(np.bincount(np.concatenate(list(simulation.batches(plan, rank))) // per_shard))
        assert reads[: -2 * 1280 // 32].sum() < 1000, f"of {reads.sum()}"


@pytest.mark.parametrize(
    "verb",
    [
        lambda data: data.batch(64),
        lambda data: data.bucket("length", budget=4096),
        lambda data: data.bucket("length", size=64, exact=True),
    ],
)
def test_len_reads_no_index_and_a_late_resume_no_more_than_a_start(tmp_path, monkeypatch, verb):
    simulation.write(tmp_path, [np.arange(10_000) % 60 + 1], 3000)
    loads, real = [], index.load
    monkeypatch.setattr(index, "load", lambda *arguments: loads.append(1) or real(*arguments))
    for share in (0, 0.9):
        batches = verb(sl.open(tmp_path).shuffle())
        done = int(len(batches.prefetch(rank=5, world_size=16)) * share)
        assert not loads
        assert planned(epoch_of(batches, 16, ((16, done),) if done else ()), 5, done + 1) and len(loads) <= 130
        loads.clear()


@pytest.mark.parametrize(
    "change", [{"first": 1 << 40}, {"first": -3}, {"counts": [-1, 4]}, {"counts": [5, 1]}, {"longest": 1}]
)
def test_a_summary_that_does_not_fit_its_shard_is_refused(tmp_path, monkeypatch, change):
    data = hollow(tmp_path, [np.array([4, 4, 5])], 2)
    wrong = msgspec.structs.replace(Lengths.of(np.array([4, 4, 5])), **change)
    monkeypatch.setattr(manifest.Entry, "summary", lambda entry, column: wrong)
    with pytest.raises(sl.ShardError, match=r"000000\.tar.*summary of 'length'"):
        data.bucket("length", size=2).prefetch()
