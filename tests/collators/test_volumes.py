import numpy as np
import pytest

import shardline as sl
from shardline.collators import Octrees, Voxels
from tests.vision_support import blobs, whole, written

DENSE = np.array([blobs(seed) for seed in range(5)])


@pytest.mark.parametrize("members", [["npy"] * 5, ["oc"] * 5, ["oc", "npy", "npy", "oc", "npy"]])
def test_both_layouts_read_both_kinds_of_member(members, tmp_path):
    dataset = written(tmp_path, ({name: DENSE[at], "cls": 9 - at} for at, name in enumerate(members))).shuffle(3)
    dense, sparse = whole(dataset, Voxels()), whole(dataset, Octrees())
    order = dense["__index__"]
    assert order.tolist() != sorted(order) and dense["voxels"].dtype == np.float32
    assert np.array_equal(dense["voxels"], DENSE[order])
    assert Octrees.to_bytes(sparse) == Octrees.to_bytes(Octrees.from_dense(DENSE[order]))
    assert dense["labels"].tolist() == sparse["labels"].tolist() == (9 - order).tolist()


@pytest.mark.parametrize(("member", "layout"), [("oc", Octrees), ("oc", Voxels), ("npy", Voxels)])
def test_sound_members_go_into_the_batch_with_no_python_for_each(member, layout, tmp_path, monkeypatch):
    monkeypatch.delattr("shardline.collators.volumes.one_by_one")
    batch = whole(written(tmp_path, ({member: volume} for volume in DENSE)), layout())
    assert np.array_equal(batch["voxels"] if layout is Voxels else Octrees.to_dense(batch), DENSE)


@pytest.mark.parametrize("stored", [bool, np.uint8, np.float64, ">f4"])
@pytest.mark.parametrize("shape", [(4, 5, 6), (1, 4, 5, 6), (1, 1, 4, 5, 6)])
def test_volumes_get_a_channel_axis_and_the_dtype_asked_for(stored, shape, tmp_path):
    volumes = np.random.default_rng(0).integers(0, 2, (3, *shape)).astype(stored)
    dataset = written(tmp_path, ({"npy": volume} for volume in volumes))
    for dtype in ("float32", "float16", None):
        batch = whole(dataset, Voxels(dtype=dtype))
        assert batch["voxels"].dtype == (dtype or volumes.dtype.newbyteorder("=")) and "labels" not in batch
        assert np.array_equal(batch["voxels"], volumes.reshape(3, 1, 4, 5, 6))


@pytest.mark.parametrize("layout", [Voxels, Octrees])
def test_vector_labels(layout, tmp_path):
    poses = np.arange(15, dtype=np.float32).reshape(5, 3)
    samples = ({"oc": DENSE[at], "label.npy": poses[at], "size.npy": poses[at, 0]} for at in range(5))
    dataset = written(tmp_path, samples)
    assert np.array_equal(whole(dataset, layout())["labels"], poses)
    assert np.array_equal(whole(dataset, layout(label="size.npy"))["labels"], poses[:, 0])


@pytest.mark.parametrize("layout", [Voxels(), Octrees()])
@pytest.mark.parametrize("member", ["oc", "npy"])
def test_a_volume_of_another_size_is_named(layout, member, tmp_path):
    dataset = written(tmp_path, ({member: volume} for volume in (DENSE[0], DENSE[1], DENSE[2].swapaxes(1, 3))))
    with pytest.raises(sl.StageError, match=r"key '002'.*\(2, 24, 8, 16\) differs"):
        whole(dataset, layout)


@pytest.mark.parametrize("layout", [Voxels(), Octrees()])
@pytest.mark.parametrize("fault", ["prefix", "batch", "missing", "flat"])
def test_a_bad_sample_is_named_or_skipped(layout, fault, tmp_path):
    bad = {
        "prefix": {"oc": Octrees.to_bytes(Octrees.from_dense(DENSE[1]))[:-1] + b"\x01"},
        "batch": {"oc": DENSE},
        "missing": {},
        "flat": {"npy": np.ones((8, 8))},
    }[fault]
    dataset = written(tmp_path, [{"oc": DENSE[0], "cls": 0}, {**bad, "cls": 1}, {"oc": DENSE[2], "cls": 2}])
    with pytest.raises(sl.DecodeError, match="key '001'"):
        whole(dataset, layout)
    batch = whole(dataset, layout, on_error="skip")
    dense = batch["voxels"] if "voxels" in batch else Octrees.to_dense(batch)
    assert batch["labels"].tolist() == [0, 2] and np.array_equal(dense, DENSE[[0, 2]])


@pytest.mark.parametrize("layout", [Voxels, Octrees])
def test_labels_from_a_column_and_bad_settings(layout, tmp_path):
    with sl.Writer(tmp_path) as out:
        out.write("a", {"oc": DENSE[0]}, angle=22.5)
    assert whole(sl.open(tmp_path), layout(label=sl.Column("angle")))["labels"].tolist() == [22.5]
    for name in ("label", "member"):
        with pytest.raises(sl.UsageError, match=f"{name} is 3"):
            whole(sl.open(tmp_path), layout(**{name: 3}))


def test_a_corrupt_shard_is_never_skipped(tmp_path):
    dataset = written(tmp_path, [{"oc": DENSE[0]}])
    with open(next(tmp_path.glob("*.tar")), "r+b") as shard:
        shard.seek(dataset.columns["oc.offset"][0] + 28)
        shard.write(b"\x55")
    with pytest.raises(sl.ShardError):
        whole(dataset, Octrees(), on_error="skip")


def test_a_shard_that_is_altered_between_epochs_is_noticed(tmp_path):
    dataset = written(tmp_path, [{"oc": DENSE[0]}])
    loader = dataset.batch(1).collate(Octrees()).prefetch(to="numpy")
    assert len(list(loader)) == 1
    with open(next(tmp_path.glob("*.tar")), "r+b") as shard:
        shard.seek(dataset.columns["oc.offset"][0] + dataset.columns["oc.bytes"][0] // 2)
        shard.write(b"\x55")
    with pytest.raises(sl.ShardError):
        list(loader)
