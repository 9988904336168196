"""Small batches that are built together, against the same batches built one by one."""

import numpy as np
import pytest

import shardline as sl
from shardline.pipelines import making, prefetching
from tests.support import tokens_of, write_tokens


@pytest.fixture
def joined(monkeypatch):
    """Make groups as large as they get, however slow the machine, and count the batches that are built together."""
    counts, together = [], making.Maker._together

    def counted(self, tasks):
        counts.append(len((batches := together(self, tasks)) or ()))
        return batches

    monkeypatch.setattr(prefetching, "_GROUP_SECONDS", 1e3)
    monkeypatch.setattr(making.Maker, "_together", counted)
    return counts


def until_error(batches, **options):
    found = []
    try:
        with batches.prefetch(to="numpy", **options) as loader:
            found.extend(iter(loader))
            return found, [loader.stats()[name] for name in ("batches", "samples")]
    except sl.ShardlineError as error:
        return found, str(error)


def compare(batches, **options):
    found, expected = (until_error(batches, workers=workers, **options) for workers in (2, 0))
    np.testing.assert_equal(found, expected)
    for ours, theirs in zip(found[0], expected[0], strict=True):
        if isinstance(ours, dict):
            assert [(n, getattr(v, "dtype", 0)) for n, v in ours.items()] == [
                (n, getattr(v, "dtype", 0)) for n, v in theirs.items()
            ]
    return found


RECIPES = {
    "padded": lambda data: data.batch(7).decode().pad(),
    "filled": lambda data: data.batch(5).decode().pad({"npy": sl.Pad(value=-1, multiple=8)}),
    "stacked": lambda data: data.bucket("npy.length", size=3, exact=True).decode(),
    "budget": lambda data: data.bucket("npy.length", budget=300).decode().pad().to_tuple("npy", "cls", "__valid__"),
    "changed": lambda data: (
        data.batch(4).decode().pad().map_batch(lambda batch, rng: {"x": batch["npy"] + rng.integers(99)})
    ),
    "packed": lambda data: data.pack("npy", 61, 3),
    "bare": lambda data: data.pack("npy", 61, 3).to_tuple("npy"),
}


@pytest.mark.parametrize("window", [None, 200])
@pytest.mark.parametrize("recipe", RECIPES)
def test_joined_batches_equal_single_ones(tmp_path, joined, recipe, window):
    dataset = sl.open(write_tokens(tmp_path, 1000)).shuffle(1, window=window)
    found, counts = compare(RECIPES[recipe](dataset), rank=1, world_size=3)
    assert counts[0] == len(found) and sum(joined) > len(found) / 2


def test_a_filler_is_marked_among_joined_batches(tmp_path, joined):
    found, _ = compare(sl.open(write_tokens(tmp_path, 101)).batch(1).decode().pad(), rank=1, world_size=2)
    assert sum(joined) > 25 and sum(not batch["__valid__"][0] for batch in found) == 1


@pytest.mark.parametrize("fault", ["corrupt", "long", "absent", "function"])
def test_an_error_comes_after_all_earlier_batches(tmp_path, joined, fault):
    with sl.Writer(tmp_path) as out:
        for n in range(400):
            tokens = np.arange(500, dtype=np.int32) if (fault, n) == ("long", 301) else tokens_of(n)
            out.write(f"{n:06d}", {"cls": n} if fault == "absent" and n >= 300 else {"cls": n, "npy": tokens})
    if fault == "corrupt":
        data = bytearray((path := tmp_path / "shard-000000.tar").read_bytes())
        data[data.index(tokens_of(301).tobytes())] ^= 1
        path.write_bytes(data)
    batches = sl.open(tmp_path).batch(4).decode().pad({"npy": sl.Pad(to=100)})
    if fault == "function":
        batches = batches.map_batch(lambda batch: {"x": 1 // (300 - int(batch["cls"][0]))})
    found, error = compare(batches)
    assert len(found) == 75 and isinstance(error, str) and sum(joined) > 30


@pytest.mark.parametrize("recipe", ["padded", "packed"])
def test_a_batch_holds_no_memory_of_those_that_were_built_with_it(tmp_path, joined, recipe):
    batches = list(RECIPES[recipe](sl.open(write_tokens(tmp_path, 1000))).prefetch(to="numpy", workers=2))
    assert sum(joined) > 100
    for name, array in (item for batch in batches for item in batch.items() if item[0] != "__key__"):
        assert getattr(array.base, "nbytes", 0) <= array.nbytes, name


@pytest.mark.parametrize("window", [None, 100])
def test_one_odd_array_is_blamed_though_it_comes_first(tmp_path, window):
    with sl.Writer(tmp_path) as out:
        for n in range(200):
            out.write(f"{n}", {"npy": tokens_of(n).astype(np.int32 if n else np.int64)})
    with pytest.raises(sl.StageError, match="key '0'"):
        list(sl.open(tmp_path).shuffle(0, window=window).pack("npy", 64, 2).prefetch(to="numpy"))
