"""What every plan promises: exact coverage, equal steps, determinism and exact resume."""

import itertools
import json
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import shardline as sl
from shardline.pipelines.plans.epoch import extended
from shardline.pipelines.state import Place, save
from tests.pipelines.plans.kinds import (
    BUDGET,
    KINDS,
    UNEVEN,
    batches_of,
    epoch_of,
    loader_of,
    plain,
    planned,
    shards,
)
from tests.support import tokens_of

LARGE = (400, 0, 1, 700, 37, 300)


def layouts():
    rng = random.Random(0)
    drawn = [(*(rng.choice([0, 1, rng.randrange(60)]) for _ in range(rng.randrange(12))), 15) for _ in range(5)]
    return [UNEVEN, (16,), (1,) * 20, *drawn]


def spans_of(plan, world, stop=None):
    ranks = [planned(plan, rank, stop) for rank in range(world)]
    assert {len(batches) for batches in ranks} == {(plan.steps if stop is None else stop) - plan.done}
    return [batch for batches in ranks for batch in batches]


def check_epoch(kind, data, batches, whole):
    """Check one epoch's batches against the rule of their kind, and against the `whole` epoch on one rank."""
    count, name = len(data), kind.split("-")[0]
    seen = Counter(span for batch in batches for span in batch)
    if name == "drop_last":
        assert {len(batch) for batch in batches} == {3} and set(seen.values()) == {1}
        return
    assert seen == Counter(span for batch in whole for span in batch)
    if name in ("balanced", "camera"):
        assert sorted(filter(None, batches)) == sorted(whole)
        return
    numbers = {"where": [n for n in range(count) if n % 7 != 2], "concat": [*range(count), *range(5)]}
    numbers = numbers.get(name, range(count))
    if name.startswith("mix"):
        numbers = sorted(numbers, key=lambda n: n % 7 == 0)
    lengths = [len(tokens_of(n)) for n in numbers]
    if "pack" in name:
        tokens = Counter((at, token) for at, start, stop in seen.elements() for token in range(start, stop))
        copies = Counter({at: tokens[at, 0] for at in range(len(lengths))})
        assert tokens == Counter({(at, t): copies[at] for at in copies for t in range(lengths[at])})
    else:
        copies = Counter(span[0] for span in seen.elements())
    if name.startswith("mix") or name == "carry_on":
        assert copies.total() == (90 if name == "carry_on" else count)
    else:
        assert copies == Counter(range(len(lengths)))
    for batch in filter(None, batches) if "bucket" in name else ():
        own = [lengths[span[0]] for span in batch]
        assert len(own) <= 4 if name == "bucket_size" else len(own) * max(own) <= BUDGET
        assert name != "bucket_exact" or (len(set(own)) == 1 and len(own) <= 3)


@pytest.mark.parametrize("kind", KINDS)
def test_any_shards_on_any_ranks_give_the_whole_epoch_in_equal_steps(kind):
    rng = random.Random(kind)
    cases = [(sizes, world) for sizes in layouts() for world in (2, rng.randrange(3, 9), rng.randrange(9, 70))]
    for sizes, world in [*cases, (UNEVEN if kind.endswith("stored") else LARGE, 1024)]:
        data, epoch = shards(sizes), rng.randrange(5)
        batches = batches_of(kind, data)
        if "drop_last" in kind and len(data) < 3 * world:
            with pytest.raises(sl.UsageError, match="too little data"):
                epoch_of(batches, world)
            continue
        found = spans_of(epoch_of(batches, world, epoch=epoch), world)
        check_epoch(kind, data, found, spans_of(epoch_of(batches, epoch=epoch), 1))
        if "drop_last" in kind:
            assert len(found) == len(data) // (3 * world) * world
        elif not all(found) and kind.startswith(("batch", "bucket", "mix-", "mix_bucket")):
            assert max(map(len, found)) == 1, "a filler was used where a batch could have been split"


@settings(max_examples=120, derandomize=True, database=None, deadline=None)
@given(
    kind=st.sampled_from(KINDS),
    sizes=st.lists(st.sampled_from([0, 1]) | st.integers(2, 50), min_size=1, max_size=8).filter(lambda s: sum(s) > 7),
    chain=st.lists(st.tuples(st.integers(1, 8) | st.integers(1, 70), st.integers(1, 12)), max_size=5),
    last=st.integers(1, 70),
    epoch=st.integers(0, 10**6),
)
def test_any_chain_of_resumes_over_any_shards_gives_the_epoch(kind, sizes, chain, last, epoch):
    data = shards(tuple(sizes))
    assume("drop_last" not in kind or len(data) >= 3 * (chain[0][0] if chain else last))
    batches, history, found = batches_of(kind, data), (), []
    for world, steps in [*chain, (last, 10**6)]:
        plan = epoch_of(batches, world, history, epoch)
        steps = min(steps, plan.steps - plan.done)
        found += spans_of(plan, world, plan.done + steps)
        history = extended(history, world, steps)
    check_epoch(kind, data, found, spans_of(epoch_of(batches, epoch=epoch), 1))


@pytest.mark.parametrize("kind", KINDS)
def test_random_chains_of_resumes_give_exactly_the_epoch_from_a_small_state(kind):
    rng = random.Random(kind)
    for sizes, most_ranks, most_steps in [(UNEVEN, 9, 3), (UNEVEN, 40, 1), ((150, 1, 250), 3, 1)]:
        data = shards(sizes)
        batches, history, found = batches_of(kind, data), (), []
        while (plan := epoch_of(batches, world := rng.randint(1, most_ranks), history)).done < plan.steps:
            steps = min(rng.randint(1, most_steps), plan.steps - plan.done)
            found += spans_of(plan, world, plan.done + steps)
            history = extended(history, world, steps)
        check_epoch(kind, data, found, spans_of(epoch_of(batches), 1))
        assert "drop_last" not in kind or len(data) - 3 * len(found) < 2 * 3 * most_ranks


@pytest.mark.parametrize("kind", ["batch-windowed", "bucket_budget-windowed", "mix_pack-shuffled", "drop_last-stored"])
def test_a_chain_too_long_to_list_stays_exact_and_repeatable(kind):
    data = shards((150, 1, 250))
    batches, history, found = batches_of(kind, data), (), []
    for world in itertools.islice(itertools.cycle([1, 2]), 43):
        plan = epoch_of(batches, world, history)
        found += spans_of(plan, world, plan.done + 1)
        history = extended(history, world, 1)
    assert len(history) == 41
    for world in (1, 3, 7, 50, 400):
        plan = epoch_of(batches, world, history)
        check_epoch(kind, data, found + spans_of(plan, world), spans_of(epoch_of(batches), 1))
        if plan.done < plan.steps:
            later = epoch_of(batches, world, extended(history, world, 1))
            assert later.steps == plan.steps and planned(later, world - 1) == planned(plan, world - 1)[1:]


def test_a_state_stays_under_a_kilobyte_however_often_the_ranks_change():
    batches = shards().shuffle(0).batch(4)
    place = Place(10**9, (), batches._population.default_window()._replace(size=10**9, tracks=1000))
    for turn in range(10_000):
        place = place.after(100_000 + turn, 10**9)
    assert len(json.dumps(save(place, batches._population, batches._batching))) < 1000


@pytest.mark.parametrize("kind", KINDS)
def test_a_resume_at_every_step_gives_the_same_tensors(kind):
    data = shards()
    loader, other = loader_of(kind, data, 1, 3), loader_of(kind, data, 2, 3)
    loader.set_epoch(1)
    other.set_epoch(1)
    states, batches, length = [loader.state_dict()], [], len(loader)
    for batch, _ in zip(loader, other, strict=True):
        batches.append(plain(batch))
        states.append(loader.state_dict())
        assert states[-1] == other.state_dict()
    after, following = loader.state_dict(), list(map(plain, loader))
    assert len(batches) == length > 2

    resumed = loader_of(kind, data, 1, 3)
    for done, state in enumerate(states):
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert (len(resumed), resumed.epoch) == (length, 1)
        assert list(map(plain, resumed)) == batches[done:], f"resumed after {done} batches"
    assert list(map(plain, resumed)) == following
    assert list(map(plain, loader_of(kind, data, 1, 3, after))) == following


def tokens_in(batch):
    return batch["npy"][batch["npy"] > 0].tolist() if batch.get("__valid__", np.ones(1)).all() else []


@pytest.mark.parametrize("kind", KINDS)
def test_loaders_on_four_then_three_then_five_ranks_read_one_epoch(kind):
    data, state, seen = shards(), None, Counter()
    for world, steps in [(4, 2), (3, 1), (5, None)]:
        loaders = [loader_of(kind, data, rank, world, state) for rank in range(world)]
        runs = [list(itertools.islice(loader, steps)) for loader in loaders]
        assert len({len(run) for run in runs}) == 1 and runs[0]
        seen.update(token for run in runs for batch in run for token in tokens_in(batch))
        state = loaders[-1].state_dict()
    whole = Counter(token for batch in loader_of(kind, data) for token in tokens_in(batch))
    assert set(seen.values()) == {1} if "drop_last" in kind else seen == whole
    assert (state["epoch"], state["done"]) == (1, "")


@pytest.mark.parametrize("kind", KINDS)
def test_workers_change_nothing_and_epochs_differ(kind, no_threads_left):
    runs = []
    for workers in (0, 1, 5):
        with loader_of(kind, shards(), 1, 2, workers=workers) as loader:
            runs.append([list(map(plain, loader)) for _ in range(2)])
    assert runs[0] == runs[1] == runs[2]
    assert kind.endswith("stored") or runs[0][0] != runs[0][1]


def test_seeds_are_hashed_with_the_epoch():
    orders = [
        planned(epoch_of(shards().shuffle(seed).batch(8), epoch=epoch), 0) for seed in range(4) for epoch in range(4)
    ]
    assert len(set(map(str, orders))) == 16
