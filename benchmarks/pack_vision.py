"""Time each vision writer at the usual size and at ten times that, and pack a COCO file as large as train2017's.

Each pack is a run of the command, so its start is included. The sources are made up, and lie in the page cache.
"""

import argparse
import json
import os
import random
import shutil
import struct
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

import lmdb
import numpy as np
from PIL import Image

from benchmarks import annotated, packing, report
from benchmarks.workload import Source
from benchmarks.workloads import octrees, photos, reid
from shardline.writers.protos import message
from shardline.writers.tfrecord_file import checksum

USUAL_PHOTOS, USUAL_CROPS, USUAL_OCTREES, USUAL_MESHES = 2048, 12_936, 4096, 400
COCO_IMAGES, COCO_BOXES, COCO_BYTES = 118_287, 860_001, 450e6
MEMORY_LIMIT = 2e9

_CORNERS = ("xmin", "ymin", "xmax", "ymax")

Photo = tuple[Path, tuple[int, int], list[int], list[list[float]]]
"""A file, its width and height, and its boxes' labels and corners in fractions."""


def _photos(folder: Path) -> Iterator[Photo]:
    for path, boxes in annotated.read_coco(folder):
        with Image.open(path) as image:
            width, height = image.size
        corners = [[x / width, y / height, (x + w) / width, (y + h) / height] for _, (x, y, w, h) in boxes]
        yield path, (width, height), [label for label, _ in boxes], corners


def _database(target: Path, records: Iterable[bytes]) -> None:
    with lmdb.open(str(target), map_size=1 << 40, sync=False) as environment:
        for number, record in enumerate(records):
            with environment.begin(write=True) as transaction:
                transaction.put(b"%08d" % number, record)


def _datum(path: Path, size: tuple[int, int], labels: list[int], corners: list[list[float]]) -> bytes:
    boxes = [dict(zip(_CORNERS, box, strict=True)) for box in corners]
    groups = [{"label": label, "annotations": [{"box": box}]} for label, box in zip(labels, boxes, strict=True)]
    return message("AnnotatedDatum")(datum={"data": path.read_bytes()}, groups=groups).SerializeToString()


def _tensors(path: Path, size: tuple[int, int], labels: list[int], corners: list[list[float]]) -> bytes:
    tensors = [{"strings": [path.read_bytes()]}, {"ints": [len(labels)]}]
    return message("TensorProtos")(tensors=tensors).SerializeToString()


def _tfrecord(target: Path, folder: Path) -> None:
    with target.open("wb") as file:
        for path, _, labels, corners in _photos(folder):
            features = {"image/encoded": ("strings", [path.read_bytes()]), "image/object/class/label": ("ints", labels)}
            for at, name in enumerate(_CORNERS):
                features[f"image/object/bbox/{name}"] = "floats", [box[at] for box in corners]
            entries = [{"name": n.encode(), "feature": {kind: {"values": v}}} for n, (kind, v) in features.items()]
            data = message("Example")(features={"entries": entries}).SerializeToString()
            for piece in (struct.pack("<Q", len(data)), data):
                file.write(piece + struct.pack("<I", checksum(piece)))


def _voc(target: Path, folder: Path) -> None:
    (target / "Annotations").mkdir(parents=True)
    (target / "JPEGImages").symlink_to(folder / annotated.IMAGES)
    for path, size, labels, corners in _photos(folder):
        objects = ""
        for label, box in zip(labels, corners, strict=True):
            ends = "".join(f"<{n}>{int(v * s) + 1}</{n}>" for n, v, s in zip(_CORNERS, box, size * 2, strict=True))
            objects += f"<object><name>class {label}</name><bndbox>{ends}</bndbox></object>"
        (target / "Annotations" / f"{path.stem}.xml").write_text(f"<annotation>{objects}</annotation>")


def _table(target: Path, folder: Path) -> None:
    rows = (f"{path.relative_to(folder)},class {len(boxes)}\n" for path, boxes in annotated.read_coco(folder))
    target.write_text("path,label\n" + "".join(rows))


WRITERS: dict[str, Callable[[Path, Path], object]] = {
    "caffe": lambda target, folder: _database(target, (_datum(*photo) for photo in _photos(folder))),
    "caffe2": lambda target, folder: _database(target, (_tensors(*photo) for photo in _photos(folder))),
    "tfrecord": _tfrecord,
    "coco": lambda target, folder: shutil.copy(folder / annotated.INSTANCES, target),
    "voc": _voc,
    "table": _table,
}


def _people(target: Path, times: float) -> int:
    reid.write_loose(target, Source(round(USUAL_CROPS * times), None))
    return sum(1 for _ in target.rglob("*.jpg"))


def _octrees(target: Path, times: float) -> int:
    target.mkdir()
    for key, data, label in octrees.samples(Source(count := max(2, round(USUAL_OCTREES * times)), None)):
        (target / f"train_class{label}_{key}.oc").write_bytes(data)
    return count


def _meshes(target: Path, times: float) -> int:
    """Rings of 4,096 vertices and 8,192 triangles."""
    row, column = np.indices((64, 64)).reshape(2, -1)
    radius, turn, corner = 2 + np.cos(column * np.pi / 32), row * np.pi / 32, lambda r, c: r % 64 * 64 + c % 64
    faces = [
        np.stack([corner(row, column), corner(row + n, column + 1 - n), corner(row + 1, column + 1)], 1) for n in (0, 1)
    ]
    (target / "ring").mkdir(parents=True)
    with (first := target / "ring" / "0.off").open("w") as file:
        vertices = np.stack([radius * np.cos(turn), radius * np.sin(turn), np.sin(column * np.pi / 32)], 1)
        np.savetxt(file, vertices, "%.6f", header="OFF\n4096 8192 0", comments="")
        np.savetxt(file, np.concatenate(faces), "3 %d %d %d")
    for number in range(1, count := max(2, round(USUAL_MESHES * times))):
        os.link(first, first.with_name(f"{number}.off"))
    return count


OTHERS = {"reid": ("reid", _people), "octrees": ("voxels", _octrees), "meshes": ("voxels", _meshes)}


def time_writers(folder: Path, times: float, names: Collection[str]) -> Iterator[str]:
    folder.mkdir()
    count = max(2, round(USUAL_PHOTOS * times))
    if WRITERS.keys() & names:
        annotated.write_coco(folder, photos.samples(Source(count, None)))
    for name in (name for name in (*WRITERS, *OTHERS) if name in names):
        source = folder / name
        if name in WRITERS:
            WRITERS[name](source, folder)
            yield packing.run(name, source, folder / "out", count).row(name)
        else:
            kind, write = OTHERS[name]
            run = packing.run(kind, source, folder / "out", write(source, times))
            yield run.row(kind if kind == name else f"{kind} ({name})")
        (shutil.rmtree if source.is_dir() else os.unlink)(source)
    shutil.rmtree(folder)


def write_large_coco(folder: Path, scale: float) -> int:
    """Masks make up the size, as they do in the real file. The images are all one small file, to spare the disk."""
    (folder / "images").mkdir(parents=True)
    Image.new("RGB", (640, 480)).save(folder / "images" / "photo.jpg")
    rng, count, boxes = random.Random(0), max(2, round(COCO_IMAGES * scale)), round(COCO_BOXES * scale)
    image = {"license": 1, "file_name": "photo.jpg", "height": 480, "width": 640, "date_captured": "2013-11-14"}
    images = [{**image, "id": 5 * number} for number in range(count)]
    categories = [{"id": label, "name": f"class {label}"} for label in range(1, annotated.CLASSES + 1)]
    with (folder / annotated.INSTANCES).open("w") as file:
        written = file.write(json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": [')
        for number in range(boxes):
            box = [round(rng.uniform(0, 240), 2) for _ in range(4)]
            fields = {"image_id": 5 * rng.randrange(count), "bbox": box, "category_id": 1 + number % annotated.CLASSES}
            start = json.dumps({**fields, "id": number, "area": 1.5, "iscrowd": 0})[:-1] + ', "segmentation": [['
            points = int(COCO_BYTES * scale - written) // (boxes - number) - len(start)
            written += file.write("," * bool(number) + start + "123.45," * (points // 7) + "1]]}")
        file.write("]}")
    return count


def check_memory(folder: Path, scale: float) -> None:
    count = write_large_coco(folder, scale)
    size = (folder / annotated.INSTANCES).stat().st_size
    _, seconds, _, peak = packing.run("coco", folder / annotated.INSTANCES, folder / "out", count)
    print(
        f"\nA COCO file of {size / 1e6:,.0f} MB with {count:,} images and {round(COCO_BOXES * scale):,} boxes packs in "
        f"{seconds:.1f} s, with a peak of {peak / 1e6:,.0f} MB (limit {MEMORY_LIMIT / 1e6:,.0f} MB)."
    )
    if peak >= MEMORY_LIMIT:
        raise SystemExit("FAILED: that is over the limit.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pack_vision", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(names := [*WRITERS, *OTHERS, "memory"]), default=names)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size; at 1, 8 GB of disk are needed")
    parser.add_argument("--work", type=Path, default=".bench", help="where the data is made")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    print(f"# Vision writers on {report.MACHINE}")
    with tempfile.TemporaryDirectory(dir=given.work.absolute()) as work:
        if names := [name for name in given.only if name != "memory"]:
            # A first small run compiles the kernels, which happens once for an installation.
            list(time_writers(Path(work, "sources"), 0, names))
            print(f"\n{packing.HEADER}")
            for times in (1, 10):
                for row in time_writers(Path(work, "sources"), times * given.scale, names):
                    print(row, flush=True)
        if "memory" in given.only:
            check_memory(Path(work, "coco"), given.scale)


if __name__ == "__main__":
    main()
