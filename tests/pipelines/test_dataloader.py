"""A loader inside a torch `DataLoader`, and in other processes."""

import itertools
import multiprocessing
import os

import pytest
from torch.utils.data import DataLoader, IterableDataset

import shardline as sl
from shardline.pipelines.ranks import SharedEpoch, Worker
from tests.pipelines.plans.kinds import loader_of, plain, shards

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def wrap(loader, workers, context="fork", **options):
    return DataLoader(
        loader, None, num_workers=workers, multiprocessing_context=context if workers else None, **options
    )


def epochs(loader, count=3):
    return [[plain(batch) for batch in loader] for _ in range(count)]


@pytest.mark.parametrize("kind", ["batch-windowed", "bucket_budget-shuffled", "mix_pack-shuffled"])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (3, False), (2, True)])
def test_workers_give_the_loaders_own_batches_epoch_after_epoch(kind, workers, persistent):
    direct, wrapped = loader_of(kind, shards(), 1, 2), loader_of(kind, shards(), 1, 2)
    outer = wrap(wrapped, workers, persistent_workers=persistent)
    for _ in range(3):
        assert len(outer) == len(direct)
        assert epochs(outer, 1) == epochs(direct, 1)
    assert epochs(wrapped, 1) == epochs(direct, 1)
    wrapped.set_epoch(1)
    direct.set_epoch(1)
    assert len(outer) == len(direct) and epochs(outer, 1) == epochs(direct, 1)


class Relabelled(IterableDataset):
    def __init__(self, build, early):
        self.build, self.loader = build, build() if early else None

    def __iter__(self):
        for batch in self.build() if self.loader is None else self.loader:
            yield {"numbers": batch["__index__"]}


@pytest.mark.parametrize("early", [False, True])
def test_a_loader_inside_the_callers_own_dataset_repeats_no_sample(early):
    outer = wrap(Relabelled(lambda: loader_of("batch-shuffled", shards()), early), 3)
    assert sorted(number for batch in outer for number in batch["numbers"].tolist()) == list(range(len(shards())))


def test_spawned_workers_take_lambdas_and_the_rank_of_their_parent(monkeypatch):
    batches = shards().shuffle().batch(16).decode(["cls"]).map(lambda sample: {"double": 2 * sample["cls"]})
    monkeypatch.setattr("shardline.pipelines.ranks._detected", lambda: (1, 2))
    assert epochs(wrap(batches.prefetch(), 2, "spawn"), 2) == epochs(batches.prefetch(), 2)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_break_leads_to_the_next_epoch(persistent):
    outer = wrap(loader_of("batch-shuffled", shards()), 2, persistent_workers=persistent)
    next(iter(outer))
    assert epochs(outer, 1) == epochs(loader_of("batch-shuffled", shards()), 2)[1:]


def test_a_worker_that_missed_a_pass_falls_in_with_the_others():
    shared = SharedEpoch()
    assert shared.claim(Worker(0, 2, seed=5)) == 0
    assert [shared.claim(Worker(number, 2, seed=6)) for number in (1, 0)] == [1, 1]
    assert [shared.claim(Worker(number, 3, seed=6)) for number in (2, 0, 1)] == [2, 2, 2]


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_go_on_from_a_loaded_state(persistent):
    first = loader_of("batch-shuffled", shards(), 0, 3)
    list(itertools.islice(first, 4))
    direct, wrapped = (loader_of("batch-shuffled", shards(), 1, 2, first.state_dict()) for _ in range(2))
    assert epochs(wrap(wrapped, 2, persistent_workers=persistent), 2) == epochs(direct, 2)
    with pytest.raises(sl.StateError, match="DataLoader workers"):
        wrapped.state_dict()


def test_a_state_that_comes_after_a_loop_reaches_new_workers_and_is_refused_by_persistent_ones():
    direct, wrapped = (loader_of("batch-shuffled", shards()) for _ in range(2))
    list(itertools.islice(direct, 4))
    direct.load_state_dict(state := direct.state_dict())
    epochs(persistent := wrap(wrapped, 1, persistent_workers=True), 1)
    wrapped.load_state_dict(state)
    with pytest.raises(Exception, match="before the first loop"):
        epochs(persistent, 1)
    assert epochs(wrap(wrapped, 2), 1) == epochs(direct, 1)


def test_an_endless_stream_feeds_more_workers_than_an_epoch_has_steps():
    batches = shards().shuffle().repeat().batch(70).decode(["cls"])
    streams = wrap(batches.prefetch(), 3, timeout=60), batches.prefetch()
    found, expected = ([plain(batch) for batch in itertools.islice(stream, 8)] for stream in streams)
    assert found == expected


def as_rank(loader, rank, results):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    results.put((rank, epochs(wrap(loader, 2), 2)))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_loader_that_is_handed_to_ranks_takes_each_ones_share(context):
    batches, context = shards().shuffle().batch(16).decode(["cls"]), multiprocessing.get_context(context)
    loader, results = batches.prefetch(), context.Queue()
    for rank in range(2):
        process = context.Process(target=as_rank, args=(loader, rank, results))
        process.start()
        assert results.get(timeout=120) == (rank, epochs(batches.prefetch(rank=rank, world_size=2), 2))
        process.join()
    assert loader.state_dict()["epoch"] == 0


def test_a_persistent_worker_that_starts_after_its_first_pass_was_given_up_falls_in():
    shared, (quick, slow) = SharedEpoch(), (Worker(number, 2, 7) for number in range(2))
    assert [shared.claim(quick, passes) for passes in range(2)] == [0, 1]
    shared.claim(slow, 0)
    assert [shared.claim(slow, 1), shared.claim(slow, 2), shared.claim(quick, 2)] == [1, 2, 2]
