import shardline as sl
from tests.cloud.data import size_of
from tests.oracles import read


def test_a_bucket_is_verified_in_one_pass_and_rescued_to_another_prefix(bucket, proxy, tokens):
    url = bucket.upload(tokens)
    found = sl.verify(url, decode=True)
    assert found.ok and found.samples == 3000 and found.bytes <= size_of(tokens)
    assert sum(request.method == "GET" and request.path.endswith(".tar") for request in proxy.requests) == found.shards

    data = bytearray(bucket.get("shard-000000.tar"))
    data[sl.open(tokens).columns["npy.offset"][7] + 130] ^= 1
    bucket.put("shard-000000.tar", bytes(data))
    assert [fault.key for fault in sl.verify(url).faults] == [None, "000007"]
    account = sl.rescue(f"{url}/shard-000000.tar", f"{url}-saved")
    expected = read(tokens / "shard-000000.tar")
    assert [error.key for error in account.lost] == ["000007"] and read(f"{url}-saved") == expected[:7] + expected[8:]
