import os

import pytest

import shardline as sl
from tests.support import check_epoch, reads_in_an_epoch, tokens_of, write_tokens


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="the system does not count reads")
@pytest.mark.parametrize(("room", "least", "most"), [(1 << 20, 0, 20), (80_000, 500, 520), (0, 500, 520)])
def test_small_members_stay_in_memory_if_there_is_room_for_all(tmp_path, monkeypatch, room, least, most):
    monkeypatch.setattr("shardline.shards.homes.MOST_BYTES", room)
    monkeypatch.setattr("shardline.shards.paging.usable_memory", lambda: 0)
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
