import numpy as np
import pytest

import shardline as sl
from tests.oracles import first, plain, webdataset_samples
from tests.support import shared

COUNTS = {
    "clip-retrieval-image1.tar": 4, "dali-mnist-devel-0.tar": 1000, "dalle2-0.tar": 7, "dpf-bad-image.tar": 3,
    "lhotse-features.000000.tar": 2, "lhotse-recording.000000.tar": 2, "video2dataset-return-all.tar": 6,
    "vla-foundry-robot.tar": 5, "vla-foundry-text.tar": 32, "wds-compressed.tar": 3, "wds-mpdata.tar": 100,
    "wds-sample.tgz": 90, "wds-tendata.tar": 100, "wds-testgz.tar": 1000, "wenet-shards_000000000.tar": 2,
}  # fmt: skip


@pytest.mark.parametrize("name", COUNTS)
def test_a_real_shard_gives_what_webdataset_gives_with_and_without_an_index(name, tmp_path):
    path = shared("wds", name)
    expected = webdataset_samples(path)
    assert len(expected) == COUNTS[name]
    assert list(sl.open(path)) == [{**sample, "__local_path__": str(path)} for sample in expected]
    sl.index_shards(path, tmp_path)
    assert plain(sl.open(path, index=tmp_path)) == plain(expected)


def test_all_real_shards_batch_together_though_their_members_differ():
    folder = shared("wds")
    expected = webdataset_samples(*(folder / name for name in sorted(COUNTS)))
    seen = []
    for batch in sl.open(folder).shuffle().batch(100).prefetch(to="numpy"):
        for row, position in enumerate(batch.pop("__index__")):
            sample = {name: values[row] for name, values in batch.items() if values[row] is not None}
            assert [sample] == plain([expected[position]])
            seen.append(position)
    assert sorted(seen) == list(range(sum(COUNTS.values())))


@pytest.mark.parametrize(
    ("name", "member"),
    [
        ("wds-sample.tgz", "cls"),
        ("wds-compressed.tar", "txt.gz"),
        ("wds-testgz.tar", "txt.gz"),
        ("wds-mpdata.tar", "mp"),
        ("wds-tendata.tar", "ten"),
        ("lhotse-features.000000.tar", "npy"),
        ("lhotse-features.000000.tar", "json"),
        ("lhotse-recording.000000.tar", "nodata"),
        ("vla-foundry-robot.tar", "lowdim.npz"),
        ("wenet-shards_000000000.tar", "txt"),
    ],
)
def test_real_members_decode_as_in_webdataset(name, member):
    from webdataset.autodecode import Decoder

    path = shared("wds", name)
    expected = [Decoder([])({member: sample[member]})[member] for sample in webdataset_samples(path)]
    ours = first(sl.open(path).batch(1000).decode([member]).collate(lambda samples: [s[member] for s in samples]))
    np.testing.assert_equal(ours, expected)


def test_a_real_member_that_belies_its_extension_is_named_and_can_be_read_as_what_it_is():
    dataset = sl.open(shared("wds", "vla-foundry-text.tar"))
    with pytest.raises(sl.DecodeError) as caught:
        first(dataset.batch(4).decode())
    assert (caught.value.key, caught.value.member) == (dataset[0]["__key__"], "json")
    assert first(dataset.batch(4).decode({"json": str}))["json"][0] == dataset[0]["json"].decode()
