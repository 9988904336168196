import os

import numpy as np
import pytest

import shardline as sl
from tests.support import tokens_of, write_tokens


def check_epoch(loader):
    for batch in loader:
        for key, row, length in zip(batch["__key__"], batch["npy"], batch["npy_lengths"], strict=True):
            np.testing.assert_array_equal(row[:length], tokens_of(int(key)))
            assert not row[length:].any()


def reads_in_an_epoch(loader):
    def count():
        with open("/proc/self/io") as file:
            return int(dict(line.split(": ") for line in file)["syscr"])

    before = count()
    check_epoch(loader)
    return count() - before


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="the system does not count reads")
@pytest.mark.parametrize(("room", "least", "most"), [(1 << 20, 0, 20), (80_000, 500, 520), (0, 500, 520)])
def test_small_members_stay_in_memory_if_there_is_room_for_all(tmp_path, monkeypatch, room, least, most):
    monkeypatch.setattr("shardline.shards.homes.MOST_BYTES", room)
    loader = sl.open(write_tokens(tmp_path, 500)).shuffle(0).batch(32).decode().pad().prefetch(to="numpy")
    check_epoch(loader)
    assert reads_in_an_epoch(loader) >= 500
    assert least <= reads_in_an_epoch(loader) <= most


def test_a_shard_that_changes_between_epochs_is_noticed_though_its_members_are_in_memory(tmp_path):
    loader = sl.open(write_tokens(tmp_path, 500, "1GB")).batch(32).decode().pad().prefetch(to="numpy")
    for _ in range(3):
        check_epoch(loader)
    data = bytearray((path := tmp_path / "shard-000000.tar").read_bytes())
    data[data.index(tokens_of(250).tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(sl.ShardError, match=r"000250.*checksum"):
        check_epoch(loader)
