import gzip

import numpy as np
import pytest

import shardline as sl
from shardline.collators import Octrees, Voxels
from tests.support import shared, write_tar
from tests.vision_support import OCTREE, blobs, mutations, whole, written


def facts():
    """Yield each real octree's name, features, leaves and occupied voxels, as the samples' notes list them."""
    for line in shared("voxels", "SOURCES.md").read_text().partition("| Non-zero |")[2].splitlines()[2:]:
        name, _, *numbers = (cell.strip(" `") for cell in line.split("|")[1:6])
        yield name, *map(int, numbers)


def real(name):
    return shared("voxels", "octnet", f"{name}.oc").read_bytes(), np.load(shared("voxels", "octnet", f"{name}.npz"))


def test_real_octrees_decode_to_their_truth_and_encode_to_their_bytes(tmp_path):
    table = list(facts())
    assert {name for name, *_ in table} == {path.stem for path in shared("voxels", "octnet").glob("*.oc")}
    dataset = written(tmp_path, ({"oc": real(name)[0]} for name, *_ in table))
    assert dataset.columns["oc.length"].tolist() == [leaves for _, _, leaves, _ in table]
    samples = dataset.batch(1).decode().prefetch(to="numpy")
    for (name, features, leaves, occupied), batch in zip(table, samples, strict=True):
        (octree,), (data, truth) = batch["oc"], real(name)
        dense = Octrees.to_dense(octree)
        assert octree["data"].shape == (leaves, features) and dense.any(1).sum() == occupied
        assert np.array_equal(dense, truth["dense"]) and Octrees.to_bytes(octree) == data


def test_dense_input_gives_octnets_files():
    names = [name for name, *_ in facts() if "input" in real(name)[1] and not name.startswith("ragged")]
    assert len(names) == 9
    for name in names:
        data, truth = real(name)
        octree = Octrees.from_dense(
            truth["input"], "occupancy" if "occupancy" in truth else "variation", truth.get("occupancy")
        )
        assert Octrees.to_bytes(octree) == data, name


@pytest.mark.parametrize("name", ["batch4_r32", "batch2_r32_c3"])
@pytest.mark.parametrize("member", ["oc", "oc.gz"])
def test_a_batch_equals_octnets_batch_file(name, member, tmp_path):
    data, truth = real(name)
    files = [real(str(file).removesuffix(".oc"))[0] for file in truth["members"]]
    stored = files if member == "oc" else map(gzip.compress, files)
    dataset = written(tmp_path, ({member: file, "cls": at} for at, file in enumerate(stored)))
    for _ in ("with every byte checked", "and once they have been"):
        batch = whole(dataset, Octrees(member=member))
        assert Octrees.to_bytes(batch) == data and batch["labels"].tolist() == list(range(len(files)))
        assert all(np.array_equal(batch[n], truth[n]) and batch[n].dtype == truth[n].dtype for n in OCTREE[1:])
        assert np.array_equal(whole(dataset, Voxels(member=member))["voxels"], truth["dense"])


def test_one_voxel_has_three_split_nodes():
    dense = np.zeros((16, 16, 16))
    dense[1, 2, 13] = 1
    octree = Octrees.from_dense(dense)
    assert octree["trees"][1].tolist() == [1 + 2**2 + 2**19, 0, 0, 0] and octree["grid"].tolist() == [1, 2, 2, 2]
    assert octree["prefix_leafs"].tolist() == [0, 1, 23, 24, 25, 26, 27, 28]
    assert np.flatnonzero(octree["data"]).tolist() == [20]


@pytest.mark.parametrize("rule", ["occupancy", "variation"])
def test_conversion_loses_nothing(rule):
    dense = np.array([blobs(seed) for seed in range(20)])
    dense[0, :, 0, 0, :2] = np.nan, np.inf
    np.testing.assert_array_equal(Octrees.to_dense(Octrees.from_dense(dense, rule)), dense)
    ragged = Octrees.to_dense(Octrees.from_dense(np.ones((10, 12, 20)), rule))
    assert np.array_equal(ragged[0, 0], np.pad(np.ones((10, 12, 20)), ((0, 6), (0, 4), (0, 4))))


def test_arrays_that_are_no_octree_are_refused():
    good = Octrees.from_dense(blobs(1))
    for name in OCTREE:
        with pytest.raises(sl.UsageError):
            Octrees.to_dense({**good, name: good[name][:-1]})
    with pytest.raises(sl.UsageError, match="no volume"):
        Octrees.from_dense(np.ones((8, 8)))


@pytest.mark.parametrize("bit", [1, 17, 72, 73, 127])
def test_a_split_node_must_exist(bit):
    """The counts of leaves agree here, so only the bits can tell."""
    bits = 1 << bit | (bit > 8)
    octree = {"grid": [1, 1, 1, 1], "trees": [np.frombuffer(bits.to_bytes(16, "little"), np.int32)]}
    with pytest.raises(sl.UsageError, match="block 0"):
        Octrees.to_dense({**octree, "prefix_leafs": [0], "data": np.ones((1 + 7 * bits.bit_count(), 1))})


def fuzz(folder, count):
    """Return how many damaged files were refused. The others must come back as they are."""
    good = Octrees.to_bytes(Octrees.from_dense(blobs(1, (1, 8, 16, 16)), "variation"))
    files = [file for damaged in mutations(good, count) for file in (damaged, good, good)]
    dataset = sl.open(write_tar(folder / "a.tar", [(f"{at}.oc", file) for at, file in enumerate(files)]))
    loaders = [
        dataset.batch(3).collate(layout).prefetch(to="numpy", on_error="skip") for layout in (Octrees(), Voxels())
    ]
    for sparse, dense in zip(*loaders, strict=True):
        assert sparse["__key__"] == dense["__key__"] and len(sparse["__key__"]) >= 2
        np.testing.assert_array_equal(Octrees.to_dense(sparse), dense["voxels"])
        first = files[int(sparse["__key__"][0])]
        assert sparse["trees"].tobytes().startswith(first[28:92]) and sparse["data"].tobytes().startswith(first[92:-16])
    return loaders[0].stats()["skipped"]


def test_damaged_octrees_are_skipped_or_read_as_they_are(tmp_path):
    assert 100 < fuzz(tmp_path, 200) < 200
