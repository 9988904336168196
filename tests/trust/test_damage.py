"""Each trial must give the right data or one of our errors."""

import bz2
import gzip
import json
import lzma
import os
import random
import shutil

import pytest

import shardline as sl
from tests.oracles import read
from tests.servers.web import Web
from tests.support import write_tar
from tests.trust.trials import (
    flipped,
    frozen,
    holding,
    mixed_loader,
    outcome,
    seen,
    tally,
    trials,
    write_mixed,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_mixed(tmp_path_factory.mktemp("mixed"), 6)


@pytest.fixture(params=["local", "http"])
def source(request, folder):
    with Web(folder, versions=False) as web:
        yield web.url if request.param == "http" else str(folder)


def title(source, what):
    return f"{what}, {'http' if source.startswith('http') else 'local'}"


def test_a_shard_cut_at_every_block(folder, source):
    path = folder / "shard-000001.tar"
    data = path.read_bytes()
    with tally(title(source, "cuts")) as counts:
        for size in range(0, len(data), 512):
            with holding(path, data[:size]):
                counts[outcome(lambda: seen(source, cache=False), None)] += 1


@pytest.mark.parametrize("pattern", ["*.tar", ".shardline/*.parquet", ".shardline/*.seek", "shardline.json"])
def test_a_flipped_bit(pattern, folder, source):
    expected, rng, paths = seen(folder), random.Random(0), sorted(folder.glob(pattern))
    with tally(title(source, f"flips in {pattern}")) as counts:
        for _ in trials(8 if source.startswith("http") else 40):
            with holding(path := rng.choice(paths), flipped(path.read_bytes(), rng)):
                counts[result := outcome(lambda: seen(source, cache=False), expected)] += 1
                # Only white space in a manifest is not vouched for.
                assert not sl.verify(source).ok or (path.suffix, result) == (".json", "same")
    assert counts["refused"]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress], ids=["gzip", "bzip2", "xz"])
def test_a_flipped_bit_in_joined_compressed_shards_with_no_index(compress, tmp_path):
    rng, path = random.Random(0), tmp_path / "a.tar"
    data = compress(write_tar(path, [(f"{n}.bin", rng.randbytes(100)) for n in range(8)]).read_bytes()) * 2
    path.write_bytes(data)
    expected = read(path)
    with tally(f"flips in {compress.__module__} with no index") as counts:
        for _ in trials(40):
            with holding(path, flipped(data, rng)):
                counts[outcome(lambda: read(path, cache=False), expected)] += 1
    assert counts["refused"]


@pytest.mark.parametrize("kind", ["downloads", "scans"])
def test_a_flipped_bit_or_a_cut_in_the_cache_changes_nothing(kind, folder, tmp_path):
    rng, cache = random.Random(0), tmp_path / "cache"
    shutil.copytree(folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*shardline*"))
    with Web(folder) as web, tally(f"flips and cuts in cached {kind}") as counts:
        source = web.url if kind == "downloads" else tmp_path / "bare"
        expected = read(source, cache=cache)
        for _ in trials(25):
            data = (
                path := rng.choice([path for path in sorted(cache.glob("*/*")) if path.stat().st_size])
            ).read_bytes()
            path.write_bytes(flipped(data, rng) if rng.random() < 0.8 else data[: rng.randrange(len(data))])
            assert read(source, cache=cache) == expected
            counts["same"] += 1


def test_a_flipped_bit_in_a_saved_state(folder):
    loader = mixed_loader(dataset := sl.open(folder))
    next(batches := iter(loader))
    text, expected = json.dumps(loader.state_dict()).encode(), frozen(batches)

    def resumed(state):
        (loader := mixed_loader(dataset)).load_state_dict(state)
        return frozen(loader)

    assert expected and resumed(json.loads(text)) == expected
    with tally("every bit of a state") as counts:
        for bit in range(8 * len(text)):
            data = bytearray(text)
            data[bit // 8] ^= 1 << bit % 8
            try:
                state = json.loads(data)
            except ValueError:
                counts["no JSON"] += 1
                continue
            counts[outcome(lambda state=state: resumed(state), expected)] += 1
    assert counts["refused"] > len(text)


@pytest.mark.parametrize("indexed", [True, False], ids=["indexed", "bare"])
@pytest.mark.parametrize("remote", [False, True], ids=["local", "http"])
def test_a_shard_that_is_cut_or_replaced_while_it_is_read(indexed, remote, tmp_path):
    """Members are large and labels come from the index, so both are trusted once they have been checked."""
    for name, shift in (("data", 0), ("other", 1)):
        with sl.Writer(tmp_path / name, "4.5MB") as out:
            for n in range(8):
                out.write(f"{n}", {"bin": bytes([n + shift]) * 1_100_000, "cls": n + shift})
    folder, rng = tmp_path / "data", random.Random(0)
    if not indexed:
        (folder / "shardline.json").unlink()

    def run(source, change, when, workers):
        batches = sl.open(source, cache=False).shuffle(0, window=2).batch(1).decode()
        with batches.prefetch(to="numpy", workers=workers, depth=1) as loader:
            for step, batch in enumerate(batch for _ in range(2) for batch in loader):
                number = int(batch["__key__"][0])
                assert batch["cls"].tolist() == [number] and batch["bin"] == [bytes([number]) * 1_100_000]
                if step == when:
                    change()
        return step

    with Web(folder) as web, tally(f"changed while read, indexed={indexed}, remote={remote}") as counts:
        for _ in trials(5):
            path = rng.choice(sorted(folder.glob("*.tar")))
            data, other = path.read_bytes(), (tmp_path / "other" / path.name).read_bytes()

            def change(path=path, other=other, kind=rng.randrange(4), size=rng.randrange(len(data))):  # noqa: B008
                if kind == 0:
                    os.truncate(path, size)
                elif kind == 1:
                    (tmp_path / "new").write_bytes(other)
                    os.replace(tmp_path / "new", path)
                else:
                    # The second way leaves both ends of the file as they were.
                    with open(path, "r+b") as file:
                        file.seek(edge := 20_000 * (kind == 3))
                        file.write(other[edge : len(other) - edge])

            # A remote shard with no index is known only once it has been read.
            when, workers = rng.randrange(7 * (remote and not indexed), 15), rng.choice([0, 2])
            source = f"{web.url if remote else folder}/shard-{{000000..000001}}.tar"
            counts[outcome(lambda: run(source, change, when, workers), 15)] += 1  # noqa: B023
            path.write_bytes(data)
    # What had to be downloaded whole is read from a copy.
    assert counts["refused"] or (remote and not indexed)


def test_what_passed_in_the_old_file_does_not_vouch_for_its_replacement(tmp_path):
    with sl.Writer(tmp_path / "data") as out:
        for n in range(3):
            out.write(f"{n}", {"bin": bytes([n]) * 1_100_000})
    batches = sl.open(tmp_path / "data").batch(1).decode()
    old, new = (iter(batches.prefetch(to="numpy", workers=0)) for _ in range(2))
    next(old)
    shard = tmp_path / "data" / "shard-000000.tar"
    (tmp_path / "new").write_bytes(shard.read_bytes().replace(b"\1" * 1_100_000, b"\7" * 1_100_000))
    os.replace(tmp_path / "new", shard)
    next(new)
    assert next(old)["bin"] == [b"\1" * 1_100_000]
    with pytest.raises(sl.ShardError, match="corrupt or was replaced"):
        next(new)
