import numpy as np
import pytest

import shardline as sl
from tests.servers.web import Web
from tests.support import tokens_of, write_tokens

# A cache that holds nothing, so that requests show what is read again.
USELESS = 1


def requests_in_epochs(web, loader, expected, epochs=3):
    counts = []
    for _ in range(epochs):
        before = len(web.seen)
        np.testing.assert_equal(list(loader), list(expected))
        counts.append(len(web.seen) - before)
    return counts


def loaders(folder, web, stages, **options):
    """Return the same loader from the server, and from the disk with the server's shuffle window."""
    far, near = (stages(sl.open(at, cache_size=USELESS)).prefetch(to="numpy", **options) for at in (web.url, folder))
    near.load_state_dict(far.state_dict())
    return far, near


@pytest.mark.parametrize("workers", [None, 0, 2])
@pytest.mark.parametrize(
    "stages",
    [
        lambda data: data.shuffle(0).batch(32).decode().pad(),
        lambda data: data.where(lambda c: c["speaker"] > 1).shuffle(0).bucket("npy.length", size=8).decode().pad(),
        lambda data: data.shuffle(0).pack("npy", 40, size=4),
    ],
)
def test_a_small_remote_dataset_needs_no_request_from_its_third_epoch(tmp_path, stages, workers):
    with Web(write_tokens(tmp_path, 500)) as web:
        first, second, third = requests_in_epochs(web, *loaders(tmp_path, web, stages, workers=workers))
    assert first and second and not third


def test_members_that_only_some_samples_have(tmp_path):
    with sl.Writer(tmp_path, "32KB") as out:
        for n in range(200):
            out.write(f"{n}", {"a" if n < 50 or n % 3 else "b": tokens_of(n).tobytes(), "empty": b""})
    fields = {"x": sl.Field(bytes, "a;b"), "empty": bytes}
    with Web(tmp_path) as web:
        pair = loaders(tmp_path, web, lambda data: data.shuffle(0, window=16).batch(8).decode(fields))
        assert not requests_in_epochs(web, *pair)[-1]


def test_an_epoch_that_is_broken_off_leaves_no_gaps(tmp_path):
    with Web(write_tokens(tmp_path, 500)) as web:
        pair = loaders(tmp_path, web, lambda data: data.shuffle(0).batch(8).decode().pad(), workers=0)
        requests_in_epochs(web, *pair, epochs=1)
        for loader in pair:
            next(iter(loader))
        second, third = requests_in_epochs(web, *pair, epochs=2)
    assert second and not third


@pytest.mark.parametrize(("room", "world"), [(80_000, 1), (1 << 20, 2)])
def test_a_larger_dataset_or_one_of_several_ranks_goes_on_fetching(tmp_path, monkeypatch, room, world):
    monkeypatch.setattr("shardline.shards.homes.MOST_BYTES", room)
    with Web(write_tokens(tmp_path, 500)) as web:
        pair = loaders(tmp_path, web, lambda data: data.shuffle(0).batch(32).decode().pad(), rank=0, world_size=world)
        assert all(requests_in_epochs(web, *pair, epochs=12))


@pytest.mark.parametrize("weight", [0, 1])
def test_large_samples_that_a_mix_seldom_draws_count_against_the_room(tmp_path, monkeypatch, weight):
    monkeypatch.setattr("shardline.shards.homes.MOST_BYTES", 100_000)
    for name, count, size in (("small", 980, 20), ("large", 5, 50_000)):
        with sl.Writer(tmp_path / name) as out:
            for n in range(count):
                out.write(f"{n}", {"bin": bytes(size)})
    with Web(tmp_path) as web:
        parts = [sl.open(f"{web.url}/{name}", cache_size=USELESS) for name in ("small", "large")]
        loader = sl.mix(parts, [196, weight]).shuffle(0).batch(50).prefetch(to="numpy")
        for _ in range(4):
            web.seen.clear()
            assert sum(len(batch["bin"]) for batch in loader) == 985 and web.seen


def test_nothing_is_kept_with_the_cache_turned_off(tmp_path):
    with Web(write_tokens(tmp_path, 100)) as web:
        loader = sl.open(web.url, cache=False).batch(32).decode().pad().prefetch(to="numpy")
        assert all(requests_in_epochs(web, loader, list(loader)))


def test_a_shard_that_is_never_drawn_need_not_be_sound(tmp_path):
    write_tokens(tmp_path / "used", 100)
    (write_tokens(tmp_path / "unused", 2) / ".shardline" / "shard-000000.tar.parquet").unlink()
    with Web(tmp_path) as web:
        parts = [sl.open(f"{web.url}/{name}") for name in ("used", "unused")]
        loader = sl.mix(parts, [1, 0]).batch(34).prefetch(to="numpy")
        assert [sum(len(batch["npy"]) for batch in loader) for _ in range(3)] == [102] * 3
