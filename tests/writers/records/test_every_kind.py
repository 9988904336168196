"""What holds for each of the record writers: its command works, and damage is never worse than an error."""

import os
import random
import zlib

import pytest
from typer.testing import CliRunner

import shardline as sl
from shardline.cli.main import app
from tests.writers.records import making
from tests.writers.records.making import decoded, example, framed, proto

TRIALS = int(os.environ.get("FUZZ_TRIALS", "60"))
PNG = making.picture(4, 4, "PNG")
BOX = proto((1, 1), (2, proto((2, proto((1, 0.0), (2, 0.0), (3, 1.0), (4, 1.0))))))
DATUMS = [proto((1, 1), (2, 2), (3, 2), (4, b"abcd"), (5, 1)), proto((1, proto((4, PNG))), (3, BOX))]
TENSORS = [
    proto((1, [proto((1, [2, 2]), (5, b"abcd")), proto((4, 1))])),
    proto((1, [proto((5, PNG)), proto((4, 1)), proto((1, [0, 0, 4, 4]))])),
]
CORNERS = {f"image/object/bbox/{name}": float("max" in name) for name in ("xmin", "ymin", "xmax", "ymax")}
EXAMPLE = example({"x": b"abcd", "width": 2, "height": 2, **CORNERS, "y": 1, "image/object/class/text": b"a"})
FEATURES = {"features": {"image": "x", "box_label": "y"}}


def write(kind, folder):
    """Return a source, and the file in it that describes the samples."""
    if kind in ("caffe", "caffe2"):
        return making.database(folder, DATUMS if kind == "caffe" else TENSORS), folder / "data.mdb"
    if kind == "voc":
        return making.voc(folder, a=making.voc_xml(("ant", 1, 1, 4, 4))), folder / "Annotations/a.xml"
    file = making.coco(folder)
    if kind == "tfrecord":
        file = folder / "records"
        file.write_bytes(zlib.compress(framed(EXAMPLE)))
    elif kind == "table":
        file = folder / "images/table.csv"
        file.write_text('x,y,xmin,ymin,xmax,ymax,more\na.jpg,"ant",0,0,4,4,1\nb.jpg,bee,1.5,1,2,2,\n')
    return file, file


KINDS = {
    "caffe": ({}, []),
    "caffe2": ({"frame": "stored"}, ["--frame", "stored"]),
    "tfrecord": (FEATURES, ["--feature", "image=x", "--feature", "box_label=y"]),
    "coco": ({"keep_ids": True}, ["--keep-ids"]),
    "voc": ({"origin": 0}, ["--origin", "0"]),
    "table": ({"path": "x", "label": "y"}, ["--path", "x", "--label", "y"]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_command_writes_what_the_function_does(tmp_path, kind):
    (source, _), (options, arguments) = write(kind, tmp_path / "in"), KINDS[kind]
    getattr(sl, f"pack_{kind}")(source, tmp_path / "a", **options)
    done = CliRunner().invoke(app, ["pack", kind, str(source), str(tmp_path / "b"), *arguments])
    assert done.exit_code == 0, done.output
    (one,), (other,) = ([path.read_bytes() for path in tmp_path.glob(f"{name}/*.tar")] for name in "ab")
    assert one == other
    assert any(len(sample.get("boxes.npy", ())) for sample in decoded(tmp_path / "b"))


@pytest.mark.parametrize("kind", [*KINDS, "reid", "voxels"])
def test_a_missing_source_is_named(tmp_path, kind):
    making.refused(getattr(sl, f"pack_{kind}"), tmp_path / "typo", tmp_path / "out", "typo' does not exist")


def test_a_fault_after_whole_shards_leaves_nothing_to_open(tmp_path):
    (tmp_path / "records").write_bytes(framed(*[EXAMPLE] * 40)[:-1] + b"?")
    with pytest.raises(sl.SourceError, match="record 40: it fails its checksum"):
        sl.pack_tfrecord(tmp_path / "records", tmp_path / "out", shard_size="8KB", **FEATURES)
    for source in (tmp_path / "out", tmp_path / "out/*.tar", tmp_path / "out/**/*.tar"):
        with pytest.raises(sl.ShardlineError):
            sl.open(source)


def damaged(data, rng):
    data = bytearray(data)
    filled = [at for at, byte in enumerate(data) if byte or any(data[max(at - 3, 0) : at])]
    for at in rng.choices(filled, k=rng.randint(1, 3)):
        data[at] = rng.choice([0, 255, data[at] ^ 1 << rng.randrange(8), rng.randrange(256), *b'-9e",'])
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


@pytest.mark.parametrize("kind", KINDS)
def test_damage_gives_a_dataset_or_an_error_that_names_the_source(tmp_path, kind):
    (source, file), rng, errors = write(kind, tmp_path / "in"), random.Random(kind), []
    sound = file.read_bytes()
    for trial in range(TRIALS):
        # A checksum would keep all damage from the parser behind it.
        file.write_bytes(framed(damaged(EXAMPLE, rng)) if kind == "tfrecord" and trial % 4 else damaged(sound, rng))
        out = tmp_path / str(trial)
        try:
            packed = getattr(sl, f"pack_{kind}")(source, out, **KINDS[kind][0])
        except sl.ShardlineError as error:
            errors.append(str(error))
            assert not out.exists()
        else:
            assert len(decoded(out)) == packed.samples
    assert errors
    assert not [error for error in errors if str(tmp_path / "in") not in error]
