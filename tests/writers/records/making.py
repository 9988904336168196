"""Small sources in each record format. The protobuf encoder here shares nothing with the library that reads them."""

import io
import json
import struct

import crc32c
import lmdb
import numpy as np
import PIL.Image
import pytest

import shardline as sl


def picture(width=40, height=30, kind="JPEG", box=None, orientation=None):
    """Return a black image file, in which `box` is white."""
    pixels = np.zeros((height, width, 3), np.uint8)
    if box:
        pixels[box[1] : box[3], box[0] : box[2]] = 255
    exif, stream = PIL.Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation or 1
    PIL.Image.fromarray(pixels).save(stream, kind, **({"exif": exif} if orientation else {}))
    return stream.getvalue()


def white_box(pixels):
    """Return the corners of what is white in (H, W, C) pixels, or None."""
    rows, columns = np.nonzero(pixels[..., 0] > 127)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else None


def decoded(location):
    """Return a dataset's samples in stored order, with arrays and labels decoded and images as bytes."""

    def value(name, data):
        return np.load(io.BytesIO(data)) if name.endswith("npy") else int(data) if name == "cls" else data

    return [{name: value(name, data) for name, data in sample.items()} for sample in sl.open(location)]


def pixels_of(data):
    return np.asarray(PIL.Image.open(io.BytesIO(data)))


def refused(pack, source, out, *words, **options):
    """Check that packing fails with these words, and leaves nothing behind."""
    with pytest.raises(sl.ShardlineError) as caught:
        pack(source, out, **options)
    assert all(word in str(caught.value) for word in words), caught.value
    assert not out.exists()


def _varint(value):
    value &= (1 << 64) - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def proto(*fields):
    """Encode (number, value) pairs. A list repeats its field, unpacked."""
    data = b""
    for number, values in fields:
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, bytes):
                data += _varint(number * 8 + 2) + _varint(len(value)) + value
            elif isinstance(value, float):
                data += _varint(number * 8 + 5) + struct.pack("<f", value)
            else:
                data += _varint(number * 8) + _varint(value)
    return data


def database(folder, values):
    with lmdb.open(str(folder), map_size=1 << 26, sync=False) as env, env.begin(write=True) as transaction:
        for number, value in enumerate(values):
            transaction.put(b"%08d_a/%d.jpg" % (number, number), value)
    return folder


def example(features):
    def feature(values):
        values = values if isinstance(values, list) else [values]
        return proto(({bytes: 1, float: 2, int: 3}[type(values[0])], proto((1, values)))) if values else b""

    entries = [proto((1, name.encode()), (2, feature(values))) for name, values in features.items()]
    return proto((1, proto((1, entries))))


def masked(data):
    crc = crc32c.crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(*payloads):
    lengths = [struct.pack("<Q", len(payload)) for payload in payloads]
    return b"".join(n + masked(n) + data + masked(data) for n, data in zip(lengths, payloads, strict=True))


def coco(folder, change=None):
    """Write three images: one with a box and a crowd, one with no box, and one with a box."""
    (folder / "images").mkdir(parents=True)
    for name in "abc":
        (folder / "images" / f"{name}.jpg").write_bytes(picture())
    instances = {
        "annotations": [
            {"image_id": 7, "category_id": 0, "bbox": [1, 2, 3, 4]},
            {"image_id": 0, "category_id": 90, "bbox": [0.5, 0, 10, 5.25], "segmentation": [[1, 2, 3]], "iscrowd": 0},
            {"image_id": 0, "category_id": 0, "bbox": [5, 5, 5, 5], "segmentation": {"counts": [1]}, "iscrowd": 1},
        ],
        "images": [
            {"id": id, "file_name": f"{name}.jpg", "width": 40, "height": 30}
            for id, name in ((0, "a"), (3, "b"), (7, "c"))
        ],
        "categories": [{"id": 90, "name": "café"}, {"id": 0, "name": "ant"}, {"id": 5, "name": "unused"}],
    }
    if change:
        change(instances)
    (folder / "instances.json").write_text(json.dumps(instances, indent=1))
    return folder / "instances.json"


def voc_xml(*objects, size=(40, 30)):
    """Each object is a name, four corners, and any more XML."""
    lines = ["<annotation>", "<size><width>{}</width><height>{}</height></size>".format(*size)]
    for name, left, top, right, bottom, *more in objects:
        box = f"<ymax>{bottom}</ymax><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax>"
        lines.append(f"<object>{''.join(more)}<name>{name}</name><bndbox>{box}</bndbox></object>")
    return "\n".join([*lines, "</annotation>"])


def voc(folder, **annotations):
    for name in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    for stem, xml in annotations.items():
        (folder / "JPEGImages" / f"{stem}.jpg").write_bytes(picture())
        (folder / "Annotations" / f"{stem}.xml").write_bytes(xml if isinstance(xml, bytes) else xml.encode())
    return folder
