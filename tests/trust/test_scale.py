import pytest

import shardline as sl
from tests.oracles import write_samples
from tests.support import ROOT, python, write_tar
from tests.trust.trials import TIMES, trials

FEW_FILES = """
import resource, sys
import shardline as sl
from tests.servers.web import Web
from pathlib import Path

folder, count = Path(sys.argv[1]), int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

def check(source):
    for dataset in (sl.open(source).shuffle(0), sl.open(source).shuffle(0, window=500)):
        batches = dataset.batch(300).decode().prefetch(to="numpy", workers=8)
        assert sorted(int(text) for batch in batches for text in batch["txt"]) == list(range(count))

check(folder)
sl.index_shards(folder)
check(folder)
assert sl.verify(folder).samples == count
with Web(folder) as web:
    check(web.url)
"""


@pytest.mark.timeout(300 * max(TIMES, 1))
def test_more_shards_than_open_files(tmp_path):
    """SHARDLINE_TRIALS=25 makes them 10,000."""
    for number in (numbers := trials(400)):
        write_tar(tmp_path / f"{number}.tar", [(f"{number}.txt", b"%d" % number)])
    python("-c", FEW_FILES, tmp_path, len(numbers), cwd=ROOT)


def spoilt(folder, count, bad):
    return write_samples(folder, [{"json": "{" if n in bad else n} for n in range(count)], shard_size="20KB")


@pytest.mark.parametrize("world", [2, 3, 5])
def test_skipping_keeps_steps_equal_though_all_of_one_ranks_batches_are_bad(world, tmp_path, caplog):
    def loaders(dataset, **options):
        return [dataset.prefetch(to="numpy", rank=rank, world_size=world, **options) for rank in range(world)]

    share = loaders(spoilt(tmp_path / "sound", 61, ()).batch(4))[1]
    bad = {n for batch in share for n in batch["__index__"].tolist()}
    ranks = loaders(spoilt(tmp_path / "bad", 61, bad).batch(4).decode(), on_error="skip")
    epochs = [list(loader) for loader in ranks]
    assert {len(batches) for batches in epochs} == {len(ranks[0])}
    valid = [n for batches in epochs for batch in batches for n in batch["json"][batch["__valid__"]].tolist()]
    assert sorted(valid) == sorted(set(range(61)) - bad) and all(len(batch["json"]) for batch in epochs[1])
    assert sorted(message.split("'")[3] for message in caplog.messages) == sorted(f"k{n}" for n in bad)


def test_a_small_dataset_that_is_mostly_bad_stops_in_its_first_epoch(tmp_path):
    with pytest.raises(sl.DecodeError, match="most samples fail"):
        list(spoilt(tmp_path, 40, range(5, 40)).batch(4).decode().prefetch(to="numpy", on_error="skip"))
