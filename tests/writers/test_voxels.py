import io

import numpy as np
import pytest

import shardline as sl
from shardline.codecs import octrees
from shardline.collators import Octrees, Voxels
from shardline.writers import meshes, voxels
from tests.support import command, shared
from tests.vision_support import CUBE, blobs, mutations, put, whole

VOLUME = blobs(1, (1, 8, 8, 8))


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def cdhw(array):
    return np.int32([61027, array.ndim, *array.shape]).tobytes() + array.astype("<f4").tobytes()


SAMPLES = {
    "a.off": CUBE.encode(),
    "a.oc": Octrees.to_bytes(Octrees.from_dense(VOLUME, "variation")),
    "a.npy": npy(VOLUME),
    "a.cdhw": cdhw(VOLUME[None]),
    "a.binvox": b"#binvox 1\ndim 3 3 3\ntranslate 0 0 0\nscale 1\ndata\n" + bytes([0, 1, 1, 1, 0, 10, 1, 1, 0, 14]),
}


def packed(folder, files, **options):
    sl.pack_voxels(put(folder / "in", files), folder / "out", shuffle=False, overwrite=True, **options)
    return sl.open(folder / "out")


def each(dataset):
    batches = dataset.batch(1).collate(Voxels()).prefetch(to="numpy")
    return [(dataset.columns["path"][batch["__index__"][0]], batch["voxels"][0]) for batch in batches]


@pytest.mark.parametrize("store", [None, "dense", "octree"])
def test_real_octnet_files(store, tmp_path):
    source = shared("voxels", "octnet")
    report = sl.pack_voxels(source, tmp_path, store=store, shuffle=False)
    assert sorted(report.left_out) == sorted(path.name for path in source.glob("*.npz"))
    dataset, found = sl.open(tmp_path), {}
    for path, volume in each(dataset):
        found.setdefault(path, []).append(volume)
    assert len(found) == 21 + 10
    for path, volumes in found.items():
        assert np.array_equal(volumes, np.load((source / path).with_suffix(".npz"))["dense"]), path
    for path, sample in zip(dataset.columns["path"], dataset, strict=True):
        if path.endswith(".oc") and store != "dense" and len(found[path]) == 1:
            assert sample["oc"] == (source / path).read_bytes()


def test_real_binvox_files(tmp_path):
    source = shared("voxels", "binvox")
    sl.pack_voxels(source, tmp_path, shuffle=False)
    found = each(sl.open(tmp_path))
    assert [volume.sum() for _, volume in found] == [1002, 1932, 1932]
    for path, volume in found:
        truth = np.load(source / path.replace("_loose_header", "").replace(".binvox", ".truth.npz"))["xyz"]
        assert np.array_equal(volume[0].T, truth)


@pytest.mark.parametrize(
    ("mesh", "truth", "options"),
    [
        *((mesh, f"r{side}", {"resolution": side}) for mesh in ("featuretype", "ballA") for side in (16, 32, 64)),
        ("featuretype", "r32_packed", {"resolution": 32, "rule": "variation"}),
        ("angle_block", "r32", {"resolution": 32}),
        ("angle_block", "r32_rot30", {"resolution": 32, "angles": [30]}),
    ],
)
def test_real_meshes_give_octnets_files(mesh, truth, options, tmp_path):
    dataset = packed(tmp_path, {"a.off": shared("voxels", "off", f"{mesh}.off").read_bytes()}, **options)
    assert dataset[0]["oc"] == shared("voxels", "octnet", f"{mesh}_{truth}.oc").read_bytes()


def test_real_meshes_have_their_counts():
    counts = {"ballA": (1900, 3796), "featuretype": (1722, 3476), "angle_block": (352, 704)}
    found = {path.stem: meshes.read_off(path) for path in shared("voxels", "off").iterdir()}
    assert {name: tuple(map(len, mesh)) for name, mesh in found.items()} == {
        **counts,
        "comments": (8, 12),
        "whitespace": (8, 12),
    }
    assert all(map(np.array_equal, found["comments"], found["whitespace"]))


@pytest.mark.parametrize(
    "text",
    [
        CUBE,
        "\ufeff" + CUBE.replace("\n", "\r\n"),
        CUBE.replace("OFF\n", "OFF"),
        CUBE.replace("OFF\n", "# é\n\n  coff ").replace(" ", "\t").replace("3\n", "3 0.5 0.5 0.5 # colour\n"),
        CUBE.replace("8 6", "8 7").replace("4 0 1 2 3", "3 0 1 2\n3 0 2 3"),
        CUBE.replace("8 6", "9 6").replace("0 1 3\n", "0 1 3\n99 99 99\n"),
    ],
)
def test_a_box_becomes_its_shell_with_z_first(text, tmp_path):
    ((_, volume),) = each(packed(tmp_path, {"a.OFF": text}, resolution=16, pad=1))
    shell = np.zeros((16, 16, 16))
    shell[:, 5:11, 3:13] = 1
    shell[2:14, 6:10, 4:12] = 0
    assert np.array_equal(volume[0], shell)


def test_axes_of_binvox_and_of_channels_last(tmp_path):
    ((_, volume),) = each(packed(tmp_path / "a", {"a.binvox": SAMPLES["a.binvox"]}))
    assert np.argwhere(volume[0]).tolist() == [[0, 1, 0], [1, 0, 1]]
    last = np.moveaxis(blobs(2), 0, -1)
    found = each(packed(tmp_path / "b", {"a.npy": npy(last), "a.cdhw": cdhw(last[None])}, channels_last=True))
    assert np.array_equal([volume for _, volume in found], [blobs(2)] * 2)


@pytest.mark.parametrize(
    "form", ["{0}/{1}/{0}_0001.off", "ModelNet/{0}/{1}/a.off", "{1}/{0}/a.off", "r64/{1}_{0}_0001.off"]
)
def test_classes_and_splits_come_from_paths(form, tmp_path):
    names = [("night_stand", "train"), ("bed", "train"), ("night_stand", "test")]
    dataset = packed(tmp_path, {form.format(*name): CUBE for name in names}, resolution=8, split="test")
    assert dataset.metadata["classes"] == ["bed", "night_stand"] and dataset.columns["split"].tolist() == ["test"]
    assert whole(dataset, Octrees())["labels"].tolist() == [1]


def test_classes_keep_their_numbers_in_a_split_that_lacks_some(tmp_path):
    put(tmp_path, {"all/bed/a.npy": npy(VOLUME), "all/sofa/a.npy": npy(VOLUME), "few/sofa/a.npy": npy(VOLUME)})
    sl.pack_voxels(tmp_path / "all", tmp_path / "train")
    sl.pack_voxels(tmp_path / "few", tmp_path / "named", classes=tmp_path / "train")
    (tmp_path / "few/bed").mkdir()
    sl.pack_voxels(tmp_path / "few", tmp_path / "vacant")
    assert [sl.open(tmp_path / name).columns["cls"].tolist() for name in ("named", "vacant")] == [[1], [1]]
    with pytest.raises(sl.SourceError, match="is not a folder"):
        sl.pack_voxels(tmp_path / "few/sofa/a.npy", tmp_path / "file")


def test_the_command_packs_turned_copies(tmp_path):
    root = put(tmp_path / "in", {"bed/train/a.off": CUBE, "sofa/test/a.off": CUBE, "README.txt": ""})
    options = "--store", "dense", "--resolution", 8, "--angle", 0, "--angle", 90, "--no-shuffle"
    done = command("pack", "voxels", root, tmp_path / "out", *options)
    assert "4 samples" in done.stdout and "README.txt" in done.stderr and "Several splits" in done.stderr
    dataset = sl.open(tmp_path / "out")
    batch = whole(dataset, Voxels(dtype=None))
    assert batch["labels"].tolist() == [0, 0, 1, 1] and dataset.columns["angle"].tolist() == [0, 90, 0, 90]
    assert batch["voxels"].dtype == np.uint8 and np.array_equal(batch["voxels"][1], batch["voxels"][0].swapaxes(2, 3))


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        ("x/a.npy 3\nx/b.npy 1\n", [3, 1]),
        ("\ufeffPoses\r\nfile;yaw;tilt\r\nx\\b.npy;1;2e1\r\n;;\r\nx\\a.npy;-0.5;4\r\n", [[-0.5, 4], [1, 20]]),
        ("x/a.npy;1,5\nx/b.npy;\N{MINUS SIGN}2\n", [[1.5], [-2]]),
        (",path,label\n0,x/a.npy,3\n1,x/b.npy,1\n", [3, 1]),
        ("\tpath\tlabel\n0\tx/a.npy\t3\n1\tx/b.npy\t1\n", [3, 1]),
        ("label,path\n3,x/a.npy\n1,x/b.npy\n", [3, 1]),
        ("x/a.npy,sofa\nx/b.npy,night stand\n", [1, 0]),
        ('x/a.npy,3\nx/b.npy,"1,200"\n', "line 2: .*not a plain whole number"),
        ("x/a.npy 0.5\nx/b.npy nan\n", "line 2: .*finite"),
        ("x/a.npy,1,,2\nx/b.npy,1,2,3\n", "line 1: "),
        ("x/a.npy 1 2\nx/b.npy 1\n", "line 2: .*equally many"),
        ("x/a.npy 1\nx/c.npy 1\n", "line 2: there is no file"),
        ("x/a.npy 1\n", "does not list 'x/b.npy'"),
    ],
)
def test_listed_labels(listing, expected, tmp_path):
    files = {"x/a.npy": npy(VOLUME), "x/b.npy": npy(VOLUME), "labels.csv": listing}
    if isinstance(expected, str):
        with pytest.raises(sl.SourceError, match=expected):
            packed(tmp_path, files, labels=tmp_path / "in/labels.csv")
    else:
        assert (
            whole(packed(tmp_path, files, labels=tmp_path / "in/labels.csv"), Voxels())["labels"].tolist() == expected
        )


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("b.oc", SAMPLES["a.oc"][:-1], "where its header calls for"),
        ("b.oc", SAMPLES["a.oc"][:28] + b"\0" + SAMPLES["a.oc"][29:], "at block 0"),
        ("b.cdhw", SAMPLES["a.cdhw"][:-4], "do not fit the shape"),
        ("b.binvox", SAMPLES["a.binvox"][:-2], "hold 13 voxels"),
        ("b.binvox", SAMPLES["a.binvox"].replace(b"3 3 3", b"9999 9999 9999"), "not those of a cube"),
        ("b.npy", npy(np.array([{}])), "pickled objects"),
        ("b.off", CUBE.replace("2 1 0", "2 1,5 0"), "line 5: .* is not a vertex"),
        ("b.off", CUBE.replace("2 1 0", "2 nan 0"), "line 5: .*finite"),
        ("b.off", CUBE.replace("4 2 3 7 6", "4 2 3 8 6"), "line 14: .*outside 0 to 7"),
        ("b.off", CUBE.replace("4 2 3 7 6", "4 2 3 7"), "line 14: .*a face of 4 corners"),
        ("b.off", CUBE.replace("4 2 3 7 6", "99999999999 2 3 7"), "line 14: .*corners"),
        ("b.off", CUBE.replace("8 6", "8 99999999999"), "line 2: .*14 lines follow"),
        ("b.off", "OFF 1 1 0\n0 0 0\n3 0 0 0", "at one point"),
        ("b.off", "", "line 1: .*begin with OFF"),
    ],
)
def test_a_damaged_file_is_named_and_leaves_no_dataset(name, data, cause, tmp_path):
    with pytest.raises(sl.SourceError, match=f"{name}.*{cause}"):
        packed(tmp_path, {**SAMPLES, name: data}, resolution=8, shard_size=1000)
    with pytest.raises(sl.ShardlineError):
        sl.open(tmp_path / "out")


def fuzz(folder, name, count):
    """Return how many damaged files were refused. No other error may come of them."""
    refused, convert = 0, voxels._Conversion("octree", "variation", 8, 0, (30.0,), False)
    for data in mutations(SAMPLES[name], count):
        try:
            for _, stored in convert(str(put(folder, {name: data}) / name)):
                assert octrees.to_dense(octrees.decode(stored)).size
        except sl.SourceError as error:
            assert name in str(error)
            refused += 1
    return refused


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_files_are_refused_or_read(name, tmp_path):
    assert 30 < fuzz(tmp_path, name, 200) < 200
