"""Time each record writer at the usual size and at ten times that, and pack a COCO file as large as train2017's.

Each pack is a run of the command, so its start is included. The sources are made up, and lie in the page cache.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import lmdb
from PIL import Image

from benchmarks import annotated, memory, report
from benchmarks.process import _OFFLINE
from benchmarks.workload import Source
from benchmarks.workloads import photos
from shardline.writers.protos import message
from shardline.writers.tfrecord_file import checksum

USUAL = 2048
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


def _family(pid: int) -> Iterator[int]:
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from _family(int(child))


def pack(kind: str, source: Path, count: int) -> tuple[float, int, int]:
    """Return the seconds, the bytes written, and the peak resident memory of the command and its workers together."""
    out, began, peak = source.parent / "out", time.perf_counter(), 0
    command = [sys.executable, "-m", "shardline", "pack", kind, source, out]
    with subprocess.Popen(command, env=os.environ | _OFFLINE, stdout=subprocess.PIPE, text=True) as child:
        while child.poll() is None:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                peak = max(peak, sum(memory.read(pid).resident for pid in _family(child.pid)))
            time.sleep(0.02)
        seconds, printed = time.perf_counter() - began, child.communicate()[0]
    if child.returncode or f"{count:,} samples" not in printed:
        raise SystemExit(f"FAILED {kind}: expected {count:,} samples. {printed}")
    written = sum(path.stat().st_size for path in out.glob("*.tar"))
    shutil.rmtree(out)
    return seconds, written, peak


def time_writers(folder: Path, count: int, kinds: Iterable[str]) -> None:
    annotated.write_coco(folder, photos.samples(Source(count, None)))
    for kind in kinds:
        source = folder / kind
        WRITERS[kind](source, folder)
        os.sync()
        seconds, written, peak = pack(kind, source, count)
        figures = f"{seconds:.2f} | {count / seconds:,.0f} | {written / seconds / 1e6:,.0f} | {peak / 1e6:,.0f}"
        print(f"| {kind} | {count:,} | {figures} |", flush=True)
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
    seconds, _, peak = pack("coco", folder / annotated.INSTANCES, count)
    print(
        f"\nA COCO file of {size / 1e6:,.0f} MB with {count:,} images and {round(COCO_BOXES * scale):,} boxes packs in "
        f"{seconds:.1f} s, with a peak of {peak / 1e6:,.0f} MB (limit {MEMORY_LIMIT / 1e6:,.0f} MB)."
    )
    if peak >= MEMORY_LIMIT:
        raise SystemExit("FAILED: that is over the limit.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pack_records", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*WRITERS, "memory"], default=[*WRITERS, "memory"])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size; at 1, 7 GB of disk are needed")
    parser.add_argument("--work", type=Path, default=".bench", help="where the data is made")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    print(f"# Record writers on {report.MACHINE}")
    with tempfile.TemporaryDirectory(dir=given.work.absolute()) as work:
        if kinds := [kind for kind in WRITERS if kind in given.only]:
            print("\n| Writer | Samples | Seconds | Samples/s | MB/s | Peak MB |\n|---|--:|--:|--:|--:|--:|")
            for times in (1, 10):
                time_writers(Path(work, "sources"), max(2, round(USUAL * times * given.scale)), kinds)
        if "memory" in given.only:
            check_memory(Path(work, "coco"), given.scale)


if __name__ == "__main__":
    main()
