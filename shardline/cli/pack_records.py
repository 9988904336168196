"""`shardline pack caffe`, `caffe2`, `tfrecord`, `coco`, `voc` and `table`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import shardline as sl
from shardline.cli.packing import Classes, Out, kind

if TYPE_CHECKING:
    from shardline.writers.packing import Packed

Database = Annotated[str, typer.Argument(help="The folder that holds data.mdb, or that file.")]
Frame = Annotated[
    str, typer.Option(help="What boxes were drawn on: the upright image, the stored pixels, or auto to go by the size.")
]


@kind("shardline pack caffe ilsvrc12_train_lmdb data/train")
def caffe(source: Database, out: Out, classes: Classes = None, frame: Frame = "auto", **options: Any) -> "Packed":
    """Pack a Caffe LMDB database, for classification or detection."""
    return sl.pack_caffe(source, out, classes=classes, frame=frame, **options)


@kind("shardline pack caffe2 train_lmdb data/train")
def caffe2(source: Database, out: Out, classes: Classes = None, frame: Frame = "auto", **options: Any) -> "Packed":
    """Pack a Caffe2 LMDB database, for classification or detection."""
    return sl.pack_caffe2(source, out, classes=classes, frame=frame, **options)


@kind("shardline pack tfrecord 'records/train-*' data/train --feature label=fine_label")
def tfrecord(
    source: Annotated[list[str], typer.Argument(help="TFRecord files, folders or patterns.")],
    out: Out,
    feature: Annotated[
        list[str] | None, typer.Option(help="The feature for a role, such as image=pixels or label=fine_label.")
    ] = None,
    boxes: Annotated[
        bool | None, typer.Option(help="Give each sample boxes.", show_default="by the first record")
    ] = None,
    classes: Classes = None,
    frame: Frame = "auto",
    **options: Any,
) -> "Packed":
    """Pack TFRecord files, for classification or detection. TensorFlow is not needed."""
    features = {role: name for role, _, name in (pair.partition("=") for pair in feature or ())}
    return sl.pack_tfrecord(source, out, features=features, boxes=boxes, classes=classes, frame=frame, **options)


@kind("shardline pack coco coco/annotations/instances_train2017.json data/train")
def coco(
    source: Annotated[str, typer.Argument(help="The instances JSON file, or a folder with only one.")],
    out: Out,
    images: Annotated[str | None, typer.Option(help="The folder of the images.", show_default="near the file")] = None,
    keep_ids: Annotated[bool, typer.Option("--keep-ids", help="Label with category ids, not from 1 on.")] = False,
    frame: Frame = "auto",
    **options: Any,
) -> "Packed":
    """Pack a COCO instances file and its images."""
    return sl.pack_coco(source, out, images=images, keep_ids=keep_ids, frame=frame, **options)


@kind("shardline pack voc VOCdevkit/VOC2012 data/train --split trainval")
def voc(
    source: Annotated[str, typer.Argument(help="The folder that holds Annotations and JPEGImages.")],
    out: Out,
    split: Annotated[str | None, typer.Option(help="A list in ImageSets/Main, or a file.", show_default="all")] = None,
    classes: Classes = None,
    origin: Annotated[int, typer.Option(help="The number of the first pixel: 1, or 0 for some tools.")] = 1,
    frame: Frame = "auto",
    **options: Any,
) -> "Packed":
    """Pack a Pascal VOC folder."""
    return sl.pack_voc(source, out, split=split, classes=classes, origin=origin, frame=frame, **options)


@kind("shardline pack table train.csv data/train --root photos")
def table(
    source: Annotated[str, typer.Argument(help="A CSV, JSON lines or Parquet file.")],
    out: Out,
    root: Annotated[str | None, typer.Option(help="Where paths start.", show_default="the table's folder")] = None,
    path: Annotated[str | None, typer.Option(help="The column of paths.", show_default="a usual name")] = None,
    label: Annotated[str | None, typer.Option(help="The column of labels.", show_default="a usual name")] = None,
    no_label: Annotated[bool, typer.Option("--no-label", help="The table has no labels.")] = False,
    classes: Classes = None,
    shuffle: Annotated[bool | None, typer.Option(help="Store in random order.", show_default="if sorted")] = None,
    seed: Annotated[int, typer.Option(help="The seed of that order.")] = 0,
    frame: Frame = "auto",
    **options: Any,
) -> "Packed":
    """Pack the files that a table lists, with their labels or boxes."""
    options.update(root=root, path=path, classes=classes, shuffle=shuffle, seed=seed, frame=frame)
    return sl.pack_table(source, out, label=False if no_label else label, **options)
