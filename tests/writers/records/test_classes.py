"""A list of classes must never shift the labels that it names."""

import pytest
from typer.testing import CliRunner

import shardline as sl
from shardline.cli.main import app
from tests.writers.records import making
from tests.writers.records.making import decoded, example, framed, proto, refused

PNG = making.picture(4, 4, "PNG")


def boxed(kind, folder, labels):
    """Return a source with an image and a box for each label."""
    if kind == "caffe":
        box = proto((2, proto((1, 0.0), (2, 0.0), (3, 1.0), (4, 1.0))))
        return making.database(folder, [proto((1, proto((4, PNG))), (3, proto((1, n), (2, box)))) for n in labels])
    corners = {f"image/object/bbox/{name}": float("max" in name) for name in ("xmin", "ymin", "xmax", "ymax")}
    folder.write_bytes(framed(*(example({"image": PNG, "image/object/class/label": n, **corners}) for n in labels)))
    return folder


@pytest.mark.parametrize("kind", ["caffe", "tfrecord"])
@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("ant\nbee\n", ["", "ant", "bee"]),
        ("__background__\r\nant\r\n\r\nbee\r\n", ["__background__", "ant", "bee"]),
        ("1 ant\n2 bee\n", ["", "ant", "bee"]),
        ("0:void\n1:ant\n2:bee\n", ["void", "ant", "bee"]),
        ("20 km/h\n30 km/h\n", ["", "20 km/h", "30 km/h"]),
    ],
)
def test_names_of_boxes_count_from_1(tmp_path, kind, text, names):
    (tmp_path / "names.txt").write_text(text)
    source = boxed(kind, tmp_path / "in", [1, 2])
    packed = getattr(sl, f"pack_{kind}")(source, tmp_path / "out", classes=tmp_path / "names.txt")
    assert packed.metadata["classes"] == names


@pytest.mark.parametrize("kind", ["caffe", "tfrecord"])
@pytest.mark.parametrize("labels", [[1, 0], [1, 3]])
def test_a_label_that_the_list_lacks_is_refused(tmp_path, kind, labels):
    source, words = boxed(kind, tmp_path / "in", labels), ("record 2", f"label is {labels[1]}", "1 to 2")
    refused(getattr(sl, f"pack_{kind}"), source, tmp_path / "out", *words, classes=["ant", "bee"])


def test_a_second_split_takes_the_labels_of_the_first(tmp_path):
    ant, bee = ("ant", 1, 1, 4, 4), ("bee", 1, 1, 4, 4)
    train, val = (
        making.voc(tmp_path / "a", a=making.voc_xml(ant, bee)),
        making.voc(tmp_path / "b", a=making.voc_xml(bee)),
    )
    assert "2 classes" in CliRunner().invoke(app, ["pack", "voc", str(train), str(tmp_path / "train")]).output
    for number, classes in enumerate([tmp_path / "train", sl.open(tmp_path / "train").metadata["classes"]]):
        assert sl.pack_voc(val, tmp_path / str(number), classes=classes).metadata["classes"] == ["", "ant", "bee"]
        assert decoded(tmp_path / str(number))[0]["labels.npy"].tolist() == [2]
    (tmp_path / "empty.txt").write_text("\n")
    refused(sl.pack_voc, val, tmp_path / "out", "lists no classes", classes=tmp_path / "empty.txt")
    refused(sl.pack_voc, val, tmp_path / "out", "no dataset with class names", classes=train)
