import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardline as sl
from tests.writers.records.making import decoded, picture, refused

FILES = {"pics/a.jpg": picture(), "pics/b 1.v2.png": picture(kind="PNG"), "pics/ç.JPEG": picture(20)}
CLEAN = "path,label,score\npics/a.jpg,dog,0.5\npics/b 1.v2.png,cat,2\npics/ç.JPEG,dog,\n"
ROWS = [
    {"path": p, "label": n, "score": s} for p, n, s in zip(FILES, ("dog", "cat", "dog"), (0.5, 2, None), strict=True)
]
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "old mac": CLEAN.replace("\n", "\r"),
    "european": "sep=;\n" + CLEAN.replace(",", ";").replace("0.5", "0,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "padded": CLEAN.replace(",", " , "),
    "headings": CLEAN.replace("path,label,score", "File Name,CLASS,Score"),
    "title": "Image,,\nMy pets, 2024\n,,\n" + CLEAN,
    "empty rows and columns": "".join(f",{line},,\n,,,,\n\n" for line in CLEAN.splitlines()),
    "joined": CLEAN.replace("pics/ç", "path,label,score\npics/ç"),
    "accents of macOS": CLEAN.replace("ç", "c\N{COMBINING CEDILLA}"),
    "gaps": CLEAN.replace("dog,\n", "dog,#N/A\n"),
    "json lines": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
}


@pytest.fixture
def table(tmp_path):
    (tmp_path / "in/pics").mkdir(parents=True)
    for name, data in FILES.items():
        (tmp_path / "in" / name).write_bytes(data)

    def save(text):
        (tmp_path / "in/table").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "in/table"

    return save


def labels(out):
    return sl.open(out).columns["cls"].tolist()


@pytest.mark.parametrize("form", [*SAVED, "parquet"])
def test_a_table_as_it_is_saved(table, tmp_path, form):
    source, out = table(SAVED.get(form, "")), tmp_path / "out"
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), source)
    packed = sl.pack_table(source, out)
    columns = sl.open(out).columns
    assert (packed.metadata, packed.notes, labels(out)) == ({"classes": ["cat", "dog"]}, [], [1, 0, 1])
    assert [sample.get("jpg") or sample["png"] for sample in decoded(out)] == list(FILES.values())
    assert columns["path"].tolist() == list(FILES)
    np.testing.assert_array_equal(columns["score"], [0.5, 2, np.nan])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("pics/a.jpg 7\npics/ç.JPEG 10\n", {}, [7, 10]),
        ("\npics/b 1.v2.png,7.0\npics/a.jpg,-1\n", {}, [7, -1]),
        ("pics/b 1.v2.png 7\npics/a.jpg 1\n", {}, [7, 1]),
        ("pics/a.jpg,image\npics/ç.JPEG,file\n", {}, [1, 0]),
        ("image,breed\npics/a.jpg,pug\n", {"classes": ["lab", "pug"]}, [1]),
        ("path,label\npics/a.jpg,10\npics/ç.JPEG,2\n", {"classes": ["10", "2"]}, [0, 1]),
        ("pics/a.jpg,é e\npics/ç.JPEG,e\N{COMBINING ACUTE ACCENT}\N{NO-BREAK SPACE}e\n", {}, [0, 0]),
        ("path,label\npics/a.jpg,nan\n", {"classes": ["cmn", "nan"]}, [1]),
        ("x,label,Y\npics/a.jpg,1,2\n", {"path": "X", "label": "y"}, [2]),
    ],
)
def test_where_labels_come_from(table, tmp_path, text, options, expected):
    sl.pack_table(table(text), tmp_path / "out", **options)
    assert labels(tmp_path / "out") == expected


def test_a_table_sorted_by_class_is_shuffled_and_repeats_are_kept(table, tmp_path):
    source = table("path,label\n" + "pics/a.jpg,0\n" * 20 + "pics/a.jpg,1\n" * 20)
    assert "39" in sl.pack_table(source, tmp_path / "a").notes[0]
    sl.pack_table(source, tmp_path / "b", shuffle=False)
    assert labels(tmp_path / "a") != sorted(labels(tmp_path / "a")) == labels(tmp_path / "b") == [0] * 20 + [1] * 20


def test_other_media_and_absolute_paths_below_the_root(table, tmp_path):
    np.save(tmp_path / "x.npy", [1, 2])
    sl.pack_table(table(f"path,zip\n{tmp_path}/x.npy,007\n"), tmp_path / "out", root=tmp_path, label=False)
    assert decoded(tmp_path / "out")[0]["npy"].tolist() == [1, 2]
    assert sl.open(tmp_path / "out").columns["zip"].tolist() == ["007"]


@pytest.mark.parametrize("boxes", [("0,0,20,15", "10,15,40,30"), ("0,0,.5,.5", "0.25,.5,1,1")])
def test_rows_of_boxes(table, tmp_path, boxes):
    rows = "pics/a.jpg,40,30,dog,{},.5\npics/ç.JPEG,20,30,,,,,\npics/a.jpg,40,30,cat,{},.7\n".format(*boxes)
    packed = sl.pack_table(table("filename,width,height,class,xmin,ymin,xmax,ymax,score\n" + rows), tmp_path / "out")
    first, second = decoded(tmp_path / "out")
    assert (first["boxes.npy"].tolist(), first["labels.npy"].tolist()) == ([[0, 0, 20, 15], [10, 15, 40, 30]], [2, 1])
    assert (second["boxes.npy"].shape, packed.metadata["classes"]) == ((0, 4), ["", "cat", "dog"])
    assert "'score' was left out" in packed.notes[0]


BAD = {
    "line 3: the file": CLEAN.replace("b 1", "gone"),
    "line 2: the path '../outside.jpg' leads out": CLEAN.replace("pics/a", "../outside"),
    "is not a file": CLEAN.replace("/a.jpg", ""),
    "table' is in no known image format": CLEAN.replace("pics/a.jpg", "table"),
    "line 3: it has no label": CLEAN.replace("cat", ""),
    "line 3: it has no path": CLEAN.replace("pics/b 1.v2.png", ""),
    "line 3: its label '#N/A'": CLEAN.replace("dog", "1").replace("cat", "#N/A"),
    "line 3: its label 'NaN' marks a missing value": CLEAN.replace("cat", "NaN"),
    "line 2: its label '1,200'": CLEAN.replace("dog", '"1,200"').replace("cat", "7"),
    "line 2: its label '1.000'": CLEAN.replace("dog", "1.000").replace("cat", "7"),
    "line 2: its label '1.5'": CLEAN.replace("dog", "1.5"),
    "line 3: the row has 4 cells": CLEAN.replace("cat", "cat, black"),
    "line 3: this is no row of CSV": CLEAN.replace("cat", '"cat'),
    "line 4: this is not UTF-8": CLEAN.encode("cp1252"),
    "line 1: this is not UTF-8": CLEAN.encode("utf-16"),
    "two columns are named 'label'": CLEAN.replace("score", "Label"),
    "no column 'label', only kind, score": CLEAN.replace("label", "kind"),
    "column of paths": CLEAN.replace("path", "where"),
    "no rows": "path,label\n",
    "workbook": b"PK\3\4",
    "Parquet": b"PAR1 cut",
    "line 2: this is no JSON object": '{"path": "a"}\n{"x": ' + "[" * 100_000,
    "neither a name nor a number": '{"path": "pics/a.jpg", "label": [1, 2]}',
    "line 2: ['5', '0', '4', '9'] is no box": "path,label,xmin,ymin,xmax,ymax\npics/a.jpg,1,5,0,4,9",
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_table_is_named(table, tmp_path, words):
    (tmp_path / "outside.jpg").write_bytes(picture())
    refused(sl.pack_table, table(BAD[words]), tmp_path / "out", "in/table", words)
