import numpy as np
import pytest

import shardline as sl
from shardline.codecs import pictures
from tests.writers.records.making import coco, decoded, picture, refused, voc, voc_xml, white_box


def lists(out, name):
    return [sample[f"{name}.npy"].tolist() for sample in decoded(out)]


def test_coco(tmp_path):
    source, out = coco(tmp_path / "in"), tmp_path / "out"
    source.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n"))
    metadata = sl.pack_coco(source, out).metadata
    assert metadata == {"classes": ["", "ant", "unused", "café"], "category_ids": [None, 0, 5, 90]}
    assert lists(out, "boxes") == [[[0.5, 0, 10.5, 5.25], [5, 5, 10, 10]], [], [[1, 2, 4, 6]]]
    assert (lists(out, "labels"), lists(out, "flags")) == ([[3, 1], [], [1]], [[0, 1], [], [0]])
    assert sl.open(out).columns["image_id"].tolist() == [0, 3, 7]
    assert sl.pack_coco(source.parent, out, keep_ids=True, overwrite=True).metadata["classes"][90] == "café"
    assert lists(out, "labels") == [[90, 0], [], [0]]


def test_cocos_own_folders_and_a_file_without_annotations(tmp_path):
    source = coco(tmp_path / "annotations", lambda instances: instances.pop("annotations"))
    (source.parent / "images").rename(tmp_path / "val2017")
    sl.pack_coco(source.rename(source.with_name("instances_val2017.json")), tmp_path / "out")
    assert lists(tmp_path / "out", "boxes") == [[], [], []]


@pytest.mark.parametrize(
    ("section", "change", "words"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, "annotations[1].bbox"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "annotations[1]: (1.0, 2.0, -3.0, 4.0)"),
        ("annotations", {"bbox": [1, 2, float("nan"), 4]}, "line 19"),
        ("annotations", {"bbox": [41, 2, 3, 4]}, "images[0] ('a.jpg'): box 1"),
        ("annotations", {"image_id": 8}, "annotations[1]: its image_id 8"),
        ("annotations", {"category_id": 8}, "annotations[1]: its category_id 8"),
        ("categories", {"id": 90}, "categories[1]: categories[0] has the id"),
        ("images", {"id": 0}, "images[1]: images[0] has the id"),
        ("images", {"file_name": "gone.jpg"}, "gone.jpg' is missing"),
        ("images", {"file_name": "a\0.jpg"}, "is missing"),
        ("images", {"file_name": "../../outside.jpg"}, "leads out of"),
        ("images", {"file_name": "..\\..\\outside.jpg"}, "leads out of"),
        ("images", {"file_name": "notes.jpg"}, "no known image format"),
    ],
)
def test_a_bad_coco_record_is_named(tmp_path, section, change, words):
    source = coco(tmp_path / "in", lambda instances: instances[section][1].update(change))
    (tmp_path / "outside.jpg").write_bytes(picture())
    (tmp_path / "private.txt").write_text("not for the dataset")
    (tmp_path / "in/images/notes.jpg").symlink_to(tmp_path / "private.txt")
    refused(sl.pack_coco, source, tmp_path / "out", "instances.json", words)


@pytest.mark.parametrize("text", ["", '{"images": [', "[]", '{"info": ' + "[" * 200_000], ids=len)
def test_what_is_no_instances_file_is_refused(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    refused(sl.pack_coco, tmp_path, tmp_path / "out", "a.json")


def test_boxes_for_an_image_of_another_size_are_refused(tmp_path):
    source = coco(tmp_path / "in", lambda instances: instances["images"][0].update(width=80, height=60))
    refused(sl.pack_coco, source, tmp_path / "out", "80 x 60", "40 x 30", "frame=")
    assert sl.pack_coco(source, tmp_path / "out", frame="upright").samples == 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_end_up_on_the_upright_image(tmp_path, kind, orientation):
    stored = [8, 0, 24, 8]
    data = picture(kind=kind, box=stored, orientation=orientation)
    pixels = pictures.decode(data)
    upright = white_box(pixels)
    # Only a quarter turn shows in the size.
    told = {"frame": "stored"} if orientation < 5 else {}
    for name, box, size, options in (("a", upright, pixels.shape[1::-1], {}), ("b", stored, (40, 30), told)):
        source = voc(tmp_path / name, x=voc_xml(("cat", *box), size=size))
        (source / "JPEGImages/x.jpg").write_bytes(data)
        sl.pack_voc(source, source / "out", origin=0, **options)
        assert lists(source / "out", "boxes") == [[upright]]
        assert decoded(source / "out")[0]["jpg" if kind == "JPEG" else "png"] == data


PART = "<part><name>head</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"
CLEAN = voc_xml(("élan", 1, 1, 40, 30, PART), ("ant", 5.5, 6, 7, 6, "<difficult>1</difficult>"))
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": ('<?xml version="1.0" encoding="utf-16"?>' + CLEAN).encode("utf-16"),
    "ansi": ('<?xml version="1.0" encoding="windows-1252"?>' + CLEAN).encode("cp1252"),
    "blank line first": '\n<?xml version="1.0"?>' + CLEAN,
    "namespace": CLEAN.replace("<annotation>", '<annotation xmlns="urn:x" verified="yes">'),
    "capitals": CLEAN.replace("object>", "Object>").replace(">1</difficult", ">True</difficult"),
    "padded": CLEAN.replace(">ant<", ">\n ant\n<").replace(">5.5<", "> 5,5 <"),
    "no size": CLEAN.replace("<width>40", "<width>0"),
}


@pytest.mark.parametrize("form", SAVED)
def test_voc_as_it_is_saved(tmp_path, form):
    out = tmp_path / "out"
    packed = sl.pack_voc(voc(tmp_path / "in", a=SAVED[form]), out)
    assert (packed.metadata, packed.notes) == ({"classes": ["", "ant", "élan"]}, [])
    assert lists(out, "boxes") == [[[0, 0, 40, 30], [4.5, 5, 7, 6]]]
    assert (lists(out, "labels"), lists(out, "flags")) == ([[2, 1]], [[0, 2]])


def test_splits_share_their_labels(tmp_path):
    source = voc(tmp_path / "in", **{"a": voc_xml(("ant", 1, 1, 2, 2)), "b.c 1": voc_xml(("bee", 1, 1, 2, 2))})
    (source / "ImageSets/Main/val.txt").write_bytes(b"\xef\xbb\xbf\r\nb.c 1\r\nb.c 1  -1 \r\nJPEGImages\\b.c 1.jpg\r\n")
    out = tmp_path / "out"
    sl.pack_voc(source, out, split="val")
    assert lists(out, "labels") == [[2]]
    sl.pack_voc(source, out, classes=["bee", "ant"], overwrite=True)
    assert lists(out, "labels") == [[2], [1]]
    refused(sl.pack_voc, source, tmp_path / "no", "b.c 1.xml", "'bee' is not among", classes=["ant"])
    refused(sl.pack_voc, source, tmp_path / "no", "no split 'test'", "has val", split="test")
    (tmp_path / "list.txt").write_text("a\n../../gone\n")
    refused(sl.pack_voc, source, tmp_path / "no", "list.txt, line 2", "'gone'", split=tmp_path / "list.txt")


def test_files_side_by_side_from_a_tool_that_counts_from_0(tmp_path):
    (tmp_path / "a.XML").write_text(voc_xml(("ant", 0, 3, 5, 5), ("Ant", 2, 3, 5, 5)))
    (tmp_path / "a.PNG").write_bytes(picture(kind="PNG"))
    notes = " ".join(sl.pack_voc(tmp_path, tmp_path / "one").notes)
    assert "origin=0" in notes
    assert "look alike" in notes
    sl.pack_voc(tmp_path, tmp_path / "zero", origin=0)
    assert np.array(lists(tmp_path / "one", "boxes"))[0, :, :2].tolist() == [[0, 2], [1, 2]]
    assert np.array(lists(tmp_path / "zero", "boxes"))[0, :, :2].tolist() == [[0, 3], [2, 3]]


BAD = {
    "object 2: its <xmin> is 'left'": CLEAN.replace("5.5", "left"),
    "object 2: its box": CLEAN.replace("5.5", "8"),
    "object 2: its box [nan": CLEAN.replace("5.5", "nan"),
    "object 2: it has no <xmin>": CLEAN.replace("<xmin>5.5</xmin>", ""),
    "object 2: it has no <name>": CLEAN.replace(">ant<", "><"),
    "object 2: its <difficult>": CLEAN.replace(">1</difficult", ">very</difficult"),
    "line 4": CLEAN[:-20],
    "UTF-8": CLEAN.encode("cp1252"),
    "not <annotation>": "<a>" * 50_000 + "</a>" * 50_000,
    "entities": '<!DOCTYPE a [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>',
    "limit": " " * (17 << 20),
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_xml_file_is_named(tmp_path, words):
    refused(sl.pack_voc, voc(tmp_path / "in", a=CLEAN, b=BAD[words]), tmp_path / "out", "b.xml", words)


def test_a_missing_voc_image_is_named(tmp_path):
    source = voc(tmp_path / "in", a=CLEAN, b=CLEAN)
    (source / "JPEGImages/b.jpg").unlink()
    refused(sl.pack_voc, source, tmp_path / "out", "b.xml", "no image 'b'")


@pytest.mark.parametrize(("mark", "flag"), [(1.0, 1), ("1", 1), (True, 1), (0.0, 0), ("0", 0), (None, 0)])
def test_crowds_as_tools_write_them(tmp_path, mark, flag):
    sl.pack_coco(coco(tmp_path / "in", lambda j: j["annotations"][0].update(iscrowd=mark)), tmp_path / "out")
    assert decoded(tmp_path / "out")[2]["flags.npy"].tolist() == [flag]


def test_misnamed_annotations_are_pointed_out(tmp_path):
    source = coco(tmp_path / "in", lambda j: j.update(Annotations=j.pop("annotations")))
    assert "no `annotations`" in sl.pack_coco(source, tmp_path / "out").notes[0]
