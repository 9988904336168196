"""A loader that suits a dataset. `info` prints its code, and `bench` runs the same steps."""

import collections
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import shardline as sl
from shardline.cli.calls import Call, Code, after, as_code, call
from shardline.cli.display import printable
from shardline.cli.survey import Survey, Tally
from shardline.codecs import audio, octrees, pictures
from shardline.codecs.extensions import BYTES, INTEGER, NPY, codec_for
from shardline.collators import detection, reid, segmentation
from shardline.collators.classification import ANY_IMAGE
from shardline.pipelines import browsing

_TRIED = 64
_MAY_HAVE_ALPHA = ("png", "webp", "gif")
_BATCH_BYTES = 64 << 20


@dataclass(slots=True)
class Suggestion:
    """The steps up to `prefetch`, that step's `options`, the `fields` of a batch and the `members` that are read."""

    filters: list[Call] = field(default_factory=list)
    steps: list[Call] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    fields: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def endless_batches(self, dataset: sl.Dataset) -> sl.Batches:
        return after(dataset, [*self.filters, call("shuffle", seed=0), call("repeat"), *self.steps])

    def code(self, opening: Call) -> str:
        steps = [*self.filters, call("shuffle", seed=0), *self.steps, call("prefetch", **self.options)]
        lines = ["import os", ""] * ("os.environ[" in str(opening)) + ["import shardline as sl", ""]
        lines += [f"# {printable(note)}" for note in self.notes]
        lines += ["loader = (", f"    sl.{opening}", *(f"    .{step}" for step in steps), ")", "for batch in loader:"]
        return "\n".join([*lines, f"    ...  # {printable(', '.join(self.fields))}", ""])


def suggest(dataset: sl.Dataset, survey: Survey, size: int | None = None, buckets: bool = True) -> Suggestion:
    """Choose a layout by the members and the metadata, or else decode each member that can be batched."""
    weight = sum(tally.total for tally in survey.members.values()) / survey.samples
    fitting = 1 << min(max(int(_BATCH_BYTES // max(weight, 1)), 1), 64).bit_length() - 1
    images = [name for name in ANY_IMAGE.split(";") if name in survey.members]
    has_images = sum(survey.members[name].present for name in images) >= survey.samples
    metadata, made = survey.metadata, Suggestion()

    def batching(column: str | None, usual: int = fitting) -> Call:
        if buckets and column and survey.complete(column):
            return call("bucket", column, size=size or usual)
        return call("batch", size or usual)

    def layout(step: Call, collator: Call, fields: str, members: Iterable[str]) -> Suggestion:
        made.steps, made.fields, made.members = [step, call("collate", collator)], fields.split(), list(members)
        return made

    if has_images and survey.complete(detection.BOXES) and survey.complete(detection.LABELS):
        collator = call("collators.Detection", call("Image", 512, flip=True))
        return layout(batching(None, 16), collator, "images boxes labels counts sizes", images)
    if metadata.get("classes") and survey.complete(segmentation.FEATURES) and survey.complete(segmentation.LABELS):
        step, collator = batching(f"{segmentation.LABELS}.length", 4), call("collators.Segmentation")
        return layout(step, collator, "features targets mask", [segmentation.FEATURES])
    if any(name.startswith(reid.TABLE) for name in metadata) and survey.complete("person"):
        if "train" not in survey.columns["split"].exact:
            return layout(batching(None), call("collators.ReId", train=False), "images targets camid is_query", images)
        made.filters.append(train := _where_equal("split", "train"))
        people = len(np.unique(train.on(dataset).columns["person"]))
        step = call("balanced", "person", p=min(max((size or 64) // 4, 1), people), k=4)
        return layout(step, call("collators.ReId"), "images targets camid", images)
    if _has_markers(metadata) and survey.complete("npy.length"):
        annotated = survey.complete("cls") and metadata.get("classes")
        name, last = ("AnnotatedSentences", "targets") if annotated else ("Sentences", "x_eos")
        return layout(batching("npy.length"), call(f"collators.{name}"), f"go_x {last}", ["npy"])
    if volumes := _volumes(survey):
        labelled = " labels" * any(map(survey.complete, ("cls", "label.npy")))
        return layout(batching(None, min(fitting, 16)), call("collators.Voxels"), f"voxels{labelled}", volumes)
    lengths = _by_member(dataset, survey, made, images if has_images and len(images) > 1 else [])
    made.steps.insert(0, batching(lengths))
    return made


def _has_markers(metadata: Mapping[str, Any]) -> bool:
    words = metadata.get("vocabulary")
    return isinstance(words, list) and ("markers" in metadata or words[:3] == ["<pad>", "<go>", "<eos>"])


def _where_equal(column: str, value: Any) -> Call:
    return call("where", Code(f"lambda c: c[{as_code(column)}] == {as_code(value)}", lambda c: c[column] == value))


def _volumes(survey: Survey) -> list[str]:
    """Return the members that give every sample a volume of one shape, if there are such."""
    names = [name for name in ("npy", "oc") if f"{name}.shape" in survey.columns]
    tallies = [survey.columns[f"{name}.shape"] for name in names]
    shapes = {(1,) * (5 - len(shape)) + tuple(shape) for tally in tallies for shape in (tally.low, tally.high)}
    if len(shapes) != 1 or sum(tally.present for tally in tallies) != survey.samples:
        return []
    (shape,) = shapes
    partly_labelled = any(name in survey.members and not survey.complete(name) for name in ("cls", "label.npy"))
    return names if len(shape) == 5 and shape[0] == 1 and min(shape[2:]) >= 8 and not partly_labelled else []


def _by_member(dataset: sl.Dataset, survey: Survey, made: Suggestion, images: list[str]) -> str | None:
    """Fill in `decode` and `pad`, and return the column of lengths to bucket by. `images` stand in for each other."""
    names = [name for name in survey.members if survey.complete(name) and name not in images]
    if not names and not images:
        names = [max(survey.members, key=lambda name: survey.members[name].present)]
        sizes = f"{names[0]}.bytes"
        made.filters.append(call("where", Code(f"lambda c: c[{as_code(sizes)}] >= 0", lambda c: c[sizes] >= 0)))
    made.members = images + names
    if rare := [name for name in survey.members if name not in made.members]:
        made.notes.append(f"Left out, since not every sample has them: {', '.join(rare[:10])}.")
    fields: dict[str, Any] = {"image": _image(dataset, survey, made, images, member=";".join(images))} if images else {}
    pads: dict[str, Call] = {}
    lengths = None
    for name in names:
        codec, shape = codec_for(name), survey.columns.get(f"{name}.shape")
        inner = codec_for(name.removesuffix(".gz"))
        fields[name] = None
        if inner.decode is pictures.decode:
            fields[name] = _image(dataset, survey, made, [name])
        elif codec is INTEGER:
            fields[name] = int if _all_known(survey, name, "") else bytes
        elif codec is audio.CODEC and _all_known(survey, name, ".channels") and not lengths:
            for column in (f"{name}.sample_rate", f"{name}.channels"):
                if len(survey.columns[column].exact) > 1:
                    values = after(dataset, made.filters).columns[column]
                    usual = collections.Counter(values.tolist()).most_common(1)[0][0]
                    made.filters.append(_where_equal(column, usual))
                    made.notes.append(f"A batch cannot mix values of {column}, so only the commonest is kept.")
            pads[name], lengths = call("Pad"), f"{name}.length"
        elif codec is NPY and _all_known(survey, name, ".dtype") and shape and len(ragged := _ragged(shape)) < 2:
            for axis in ragged:
                pads[name] = call("Pad", axis=axis) if axis else call("Pad")
                ends = {len(shape.low) - 1: f"{name}.last_length", 0: f"{name}.length"}
                lengths = lengths or ends.get(axis)
        elif inner in (NPY, audio.CODEC, octrees.CODEC):
            fields[name] = bytes
        elif inner is not BYTES and (failures := _failures(dataset, survey, name)):
            if failures < 1:
                _skip(made, name)
            else:
                fields[name] = bytes
        if fields[name] is bytes:
            made.notes.append(f"{name} stays bytes, as it cannot be batched by its extension. Decode it in map().")
    made.fields = [*fields, *(f"{name}_lengths" for name in pads)]
    made.steps = [call("decode", fields if any(fields.values()) else list(fields)), *[call("pad", pads)] * bool(pads)]
    return lengths


def _image(dataset: sl.Dataset, survey: Survey, made: Suggestion, names: list[str], **options: Any) -> Call:
    if not all(name.endswith(".gz") or _all_known(survey, name, ".width") for name in names):
        _skip(made, " or ".join(names))
    for name in (name for name in names if name.endswith(_MAY_HAVE_ALPHA)):
        tried = browsing.some_values(dataset, name, survey.members[name].high, 1, _TRIED, pictures.is_only_alpha)
        if blank := tried.count(True):
            made.notes.append(f"{blank} of {len(tried)} {name} tried come out blank: only their alpha holds a picture.")
            made.notes.append("Decode them with 'pilrgba', and lay them on a background in map().")
    sides = [survey.columns.get(name + side) for name in names for side in pictures.COLUMNS]
    largest = max((side.high for side in sides if side), default=224)
    return call("Image", min(largest, 224), crop="random", **options)


def _skip(made: Suggestion, member: str) -> None:
    made.options["on_error"] = "skip"
    made.notes.append(f"Some samples' {member} cannot be decoded, so those are skipped.")


def _failures(dataset: sl.Dataset, survey: Survey, member: str) -> float:
    """Try a member of which the index tells nothing on some samples, and return the share that fail."""
    values = browsing.some_values(dataset, member, survey.members[member].high, 1, _TRIED)
    return sum(isinstance(value, Exception) for value in values) / max(len(values), 1)


def _all_known(survey: Survey, member: str, suffix: str) -> bool:
    tally = survey.columns.get(member + suffix)
    return tally is not None and tally.present == survey.members[member].present


def _ragged(shape: Tally) -> list[int]:
    return [axis for axis, side in enumerate(shape.low) if side != shape.high[axis]] if shape.low else [0, 1]
