"""Which samples a dataset holds, and how they are cut into batches, on one rank."""

import itertools

import numpy as np
import pytest

import shardline as sl
from tests.oracles import first, keys_of, write_samples
from tests.support import tokens_of, write_tokens

COUNT = 300
ALL = list(range(COUNT))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return sl.open(write_tokens(tmp_path_factory.mktemp("tokens"), COUNT))


def epochs(batches, count=1, **options):
    loader = batches.prefetch(to="numpy", **options)
    return [[int(key) for batch in loader for key in batch["__key__"]] for _ in range(count)]


def test_positions_and_columns_keep_to_the_stored_order(dataset):
    chosen = dataset.where(lambda c: c["speaker"] == 1).shuffle(3)
    stored = [f"{n:06d}" for n in range(1, COUNT, 5)]
    assert chosen.columns["__key__"].tolist() == [chosen[i]["__key__"] for i in range(len(chosen))] == stored
    assert chosen[-1] == chosen[np.int64(59)] == dataset[296]
    batch = first(chosen.batch(60))
    assert [stored[i] for i in batch["__index__"]] == batch["__key__"] == keys_of(chosen) != stored
    for position in (60, -61):
        with pytest.raises(IndexError):
            chosen[position]


def test_columns_are_a_read_only_mapping(dataset):
    columns = dataset.columns
    assert "npy.length" in columns and "nope" not in columns and columns.get("nope") is None
    assert columns["npy.length"].tolist() == [len(tokens_of(n)) for n in ALL]
    assert all(len(values) == COUNT and not values.flags.writeable for values in columns.values())
    with pytest.raises(sl.ShardlineError, match="speaker"):
        columns["nope"]


def test_where_narrows_by_any_column_and_chains(dataset):
    short = dataset.where(lambda c: (c["npy.length"] < 50) & (c["cls"] != 0))
    kept = short.where(lambda c: np.strings.endswith(c["__key__"], "3"))
    expected = [n for n in ALL if len(tokens_of(n)) < 50 and n % 7 and n % 10 == 3]
    assert epochs(kept.batch(4)) == [expected] and len(kept) == len(expected) and len(dataset) == COUNT
    with pytest.raises(sl.UsageError, match="no samples"):
        dataset.where(lambda c: c["cls"] > 9).batch(4).prefetch()


def test_where_sees_a_member_that_some_shards_lack_as_nan(tmp_path):
    dataset = write_samples(tmp_path, [{"txt": ""}, {"cls": 1}, {"cls": 0}], shard_size=1)
    assert keys_of(dataset.where(lambda c: c["cls"] >= 0)) == ["k1", "k2"]
    assert keys_of(dataset.take(1).where(lambda c: np.isnan(c["cls"]))) == ["k0"]


def test_shuffle_depends_on_seed_and_epoch_alone(dataset):
    orders = epochs(dataset.shuffle(5).batch(32), 3, workers=0)
    assert orders == epochs(dataset.shuffle(5).batch(32), 3, workers=3)
    orders += epochs(dataset.shuffle(6).batch(32), 3)
    assert all(sorted(order) == ALL for order in orders) and len(set(map(tuple, orders))) == 6
    assert all(abs(np.corrcoef(order, ALL)[0, 1]) < 0.25 for order in orders)
    assert epochs(dataset.batch(32), 2) == [ALL, ALL]


def test_the_order_of_shards_changes_with_the_epoch_under_a_small_window(dataset):
    shards = [dataset[n]["__url__"] for n in ALL]
    orders = epochs(dataset.shuffle(window=30).batch(32), 3)
    assert len({tuple(dict.fromkeys(shards[n] for n in order)) for order in orders}) == 3


def test_repeat_runs_the_epochs_in_one_loop(dataset):
    endless = dataset.shuffle(1).repeat()
    loader, expected = endless.batch(100).prefetch(), sum(epochs(dataset.shuffle(1).batch(100), 3), [])  # noqa: RUF017
    assert [int(key) for batch in itertools.islice(loader, 9) for key in batch["__key__"]] == expected
    assert list(map(int, keys_of(itertools.islice(endless, 900)))) == expected
    for thing in endless, loader:
        with pytest.raises(sl.ShardlineError, match="no length"):
            len(thing)


def test_repeating_nothing_does_not_hang(dataset):
    assert list(dataset.take(0).repeat()) == []
    for batches in dataset.take(0).repeat().batch(2), dataset.take(3).repeat().batch(4, drop_last=True):
        with pytest.raises(sl.UsageError):
            list(batches.prefetch())


def test_take_keeps_the_first_or_a_fixed_random_subset(dataset):
    assert epochs(dataset.take(70).batch(32), 2) == [ALL[:70]] * 2
    assert len(dataset.take(COUNT + 1)) == COUNT and list(dataset.take(0)) == []
    assert sorted(epochs(dataset.take(70).shuffle().batch(32))[0]) == ALL[:70]
    one, two = epochs(dataset.shuffle().take(70).batch(32), 2)
    assert one != two and set(one) == set(two) and len(set(one)) == 70 and max(one) - min(one) > 200


@pytest.mark.parametrize("workers", [0, 2])
def test_take_after_repeat_makes_epochs_that_carry_on(workers, dataset):
    found = epochs(dataset.take(8).repeat().take(3).batch(2), 3, workers=workers)
    assert list(map(sorted, found)) == [[0, 1, 2], [3, 4, 5], [0, 6, 7]]
    found = epochs(dataset.shuffle().repeat().take(100).batch(32), 3, workers=workers)
    assert sorted(itertools.chain(*found)) == ALL


@pytest.mark.parametrize(
    ("size", "drop_last", "sizes"),
    [(128, False, [128, 128, 44]), (128, True, [128, 128]), (150, True, [150, 150]), (999, False, [300])],
)
def test_batch_sizes(size, drop_last, sizes, dataset):
    loader = dataset.shuffle().batch(size, drop_last).prefetch()
    assert [len(batch["__key__"]) for batch in loader] == sizes and len(loader) == len(sizes)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("limits", [{"size": 8}, {"budget": 400}, {"size": 8, "budget": 400}, {"size": 2, "exact": 1}])
def test_buckets_keep_their_limits_cover_all_and_waste_little(limits, shuffled, dataset):
    batches = (dataset.shuffle() if shuffled else dataset).bucket("npy.length", **limits)
    loader = batches.decode().pad().prefetch(to="numpy")
    steps, found = len(loader), list(loader)
    assert sorted(index for batch in found for index in batch["__index__"]) == ALL and len(found) == steps
    assert max(len(batch["npy"]) for batch in found) <= limits.get("size", COUNT)
    assert max(batch["npy"].size for batch in found) <= limits.get("budget", 1000)
    used = sum(batch["npy_lengths"].sum() for batch in found) / sum(batch["npy"].size for batch in found)
    assert used == 1 if "exact" in limits else used > 0.85
    widths = [batch["npy"].shape[1] for batch in found]
    assert not shuffled or abs(np.corrcoef(widths, range(steps))[0, 1]) < 0.5


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda d: d.where(lambda c: c["cls"]), "returned int64"),
        (lambda d: d.where(lambda c: True), "returned bool"),
        (lambda d: d.where(lambda c: 0 < c["cls"] < 3), "whole columns"),
        (lambda d: d.where(lambda c: c["label"] == 1), "label"),
        (lambda d: d.where("cls > 1"), "whole columns"),
        (lambda d: d.shuffle(1.5), "seed"),
        (lambda d: d.take(-1), "count"),
        (lambda d: d["0"], "position"),
        (lambda d: d.batch(0), "size"),
        (lambda d: d.bucket("npy.length"), "size=, budget="),
        (lambda d: first(d.bucket("nope", size=2)), "nope"),
        (lambda d: first(d.bucket("__key__", size=2)), "__key__"),
        (lambda d: first(d.bucket("npy.length", budget=96)), "budget"),
    ],
)
def test_a_verb_that_cannot_work_says_why(use, words, dataset):
    with pytest.raises(sl.ShardlineError, match=words):
        use(dataset)
