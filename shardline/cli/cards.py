"""One sample on the preview page: each member in the form that suits it."""

import io
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import PIL.Image
from rich.filesize import decimal

from shardline.cli.display import counted
from shardline.cli.markup import colour, data_url, tag
from shardline.codecs import audio, octrees, pictures
from shardline.codecs.extensions import codec_for
from shardline.collators.detection import BITS, BOXES, FLAGS, LABELS
from shardline.errors import explain
from shardline.optional import extra
from shardline.pipelines.browsing import decoded
from shardline.shards.native import Array

LONGEST_TEXT = 1000
LONGEST_SOUND = 20
LARGEST_VIDEO = 2_000_000

_SIDE = 480
_POINTS = 300
_MOST_BOXES = 300
_MOST_PARTS = 8
_MOST_IN_A_LEGEND = 24
_VIDEOS = {"mp4": "video/mp4", "m4v": "video/mp4", "webm": "video/webm"}
_SHADES = np.array([(16, 20, 44), (49, 84, 158), (42, 170, 160), (250, 230, 110)])


@dataclass(frozen=True, slots=True)
class Cards:
    """Makes cards for the samples of a dataset with these class names and this vocabulary."""

    classes: list[str]
    vocabulary: list[str]

    def __call__(self, key: str, members: Mapping[str, bytes], columns: Mapping[str, Any]) -> Element:
        values = {name: decoded(name, data) for name, data in members.items()}
        images = [name for name, value in values.items() if _is_image(name, value)]
        boxes = self._boxes(values, values[images[0]].shape) if images else None
        legend = [self._legend(values[LABELS].tolist())] if boxes and LABELS in values else []
        for name in (BOXES, LABELS, FLAGS) if boxes is not None else ():
            values.pop(name, None)
        facts = {name: value for name, value in values.items() if type(value) in (int, float)}
        if type(facts.get("cls")) is int:
            facts["cls"] = self._name(facts["cls"])
        card = tag("article", tag("h3", key))
        for name in sorted(values.keys() - facts.keys(), key=lambda name: (_rank(name, values[name]), name)):
            if name in images[:1]:
                body, about = _photo(values[name], boxes)
                body += legend
            elif name in images:
                body, about = _photo(values[name], None)
            else:
                body, about = self._view(name, values[name], members[name])
            if name in images and decoded(name, members[name], pictures.is_only_alpha) is True:
                about += ", blank without its alpha"
            card.append(tag("figure", body, tag("figcaption", tag("b", name), f" {about}")))
        facts.update((name, value) for name, value in columns.items() if value is not None)
        card.append(tag("dl", (tag("div", tag("dt", n), tag("dd", _clipped(str(v), 80))) for n, v in facts.items())))
        return card

    def _name(self, number: int) -> str:
        return self.classes[number] if 0 <= number < len(self.classes) else str(number)

    def _view(self, name: str, value: Any, data: bytes) -> tuple[list[Element], str]:
        """Return what shows a member, and a few words on it."""
        size, last = decimal(len(data)), name.removesuffix(".gz").rpartition(".")[2]
        if isinstance(value, Exception):
            return [tag("p.broken", _clipped(f"Cannot be decoded. {explain(value)}", 300))], size
        if isinstance(value, audio.Waveform):
            return _sound(value)
        if isinstance(value, str):
            return [tag("p.text", _clipped(value), dir="auto")], ""
        if isinstance(value, bytes):
            # Some tools give every download one extension, whatever it holds.
            if isinstance(pixels := decoded("jpg", value), np.ndarray):
                return _photo(pixels, None)
            if last in _VIDEOS and len(value) <= LARGEST_VIDEO:
                return [tag("video", src=data_url(_VIDEOS[last], value), controls="", preload="metadata")], size
            return [], f"{size}, not shown"
        if last == "oc":
            shape = octrees.dense_shape(value)
            shown = _volume(octrees.to_dense(value)[0]) if 0 < np.prod(shape, dtype=float) <= 1 << 27 else []
            return shown, f"octree {shape[1:]}, {size}"
        if isinstance(value, np.ndarray):
            return self._array(name, value), f"{value.dtype} {value.shape}"
        if last in ("npz", "ten", "tb", "tenbin"):
            parts = list(value.items() if isinstance(value, dict) else enumerate(value))
            lines = [f"{part}: {array.dtype} {array.shape}" for part, array in parts[:_MOST_PARTS]]
            return [tag("pre", "\n".join(lines + ["..."] * (len(parts) > _MOST_PARTS)))], counted(len(parts), "array")
        return [tag("pre", _clipped(_pretty(value)))], size

    def _array(self, name: str, array: Array) -> list[Element]:
        if array.ndim == 1 and array.dtype.kind in "iu" and array.size:
            if name == "npy" and self.vocabulary:
                known = range(len(self.vocabulary))
                words = (str(self.vocabulary[n]) if n in known else f"<{n}>" for n in array[:LONGEST_TEXT].tolist())
                return [tag("p.text", _clipped(" ".join(words)), dir="auto")]
            if name.startswith("label"):
                return self._timeline(array)
        if array.size > 16 and array.dtype.kind in "biuf":
            if array.ndim == 1 and array.dtype.kind == "f":
                return [_curve(array)]
            if array.ndim == 2:
                return [tag("img.heat", src=_heat(array), alt="The array's values as colours")]
            if array.ndim == 3 and array.shape[2] == 3 and array.dtype == np.uint8:
                return _photo(array, None)[0]
            if 3 <= array.ndim <= 5 and min(array.shape[-3:]) > 4:
                return _volume(array[0] if array.ndim == 5 else array)
        return [tag("pre", _clipped(np.array2string(array, 44, precision=4, threshold=48, edgeitems=6), 400))]

    def _boxes(self, values: Mapping[str, Any], shape: tuple[int, ...]) -> list[Element] | None:
        """Return the boxes to lay over an image, or None if the sample has none in the layout of `Detection`."""
        corners = values.get(BOXES)
        if not isinstance(corners, np.ndarray) or corners.shape[1:] != (4,) or corners.dtype.kind not in "iuf":
            return None
        labels, flags = (values.get(name, np.zeros(len(corners), int)) for name in (LABELS, FLAGS))
        if not all(np.shape(each) == (len(corners),) and each.dtype.kind in "iu" for each in (labels, flags)):
            return None
        boxes = []
        percent = (100 * corners.astype(float) / (shape[1], shape[0], shape[1], shape[0])).tolist()
        for (left, top, right, bottom), label, flag in zip(percent, labels.tolist(), flags.tolist(), strict=True):
            name = self._name(label) if LABELS in values else ""
            title = ", ".join([name, *(word for word, bit in BITS.items() if flag & bit)])
            place = f"left:{left:.2f}%;top:{top:.2f}%;width:{right - left:.2f}%;height:{bottom - top:.2f}%"
            kind = "div.box.crowd" if flag & BITS["crowd"] else "div.box"
            boxes.append(tag(kind, tag("span", name), style=f"{place};--c:{colour(label)}", title=title))
        return boxes

    def _timeline(self, labels: Array) -> list[Element]:
        # Where labels flicker from frame to frame, finer stripes than these could not be seen.
        step = -(-len(labels) // 1000) if np.count_nonzero(np.diff(labels)) > 1000 else 1
        starts = np.flatnonzero(np.concatenate([[True], np.diff(labels[::step]) != 0])) * step
        runs = list(zip(labels[starts].tolist(), starts.tolist(), [*starts[1:].tolist(), len(labels)], strict=True))
        stripes = (
            tag("i", style=f"flex:{stop - start};--c:{colour(n)}", title=f"{self._name(n)}: {start} to {stop - 1}")
            for n, start, stop in runs
        )
        return [tag("div.timeline", stripes), self._legend([n for n, _, _ in runs])]

    def _legend(self, labels: list[int]) -> Element:
        seen = list(dict.fromkeys(labels))[:_MOST_IN_A_LEGEND]
        return tag("div.legend", (tag("span", self._name(n), style=f"--c:{colour(n)}") for n in seen))


def _is_image(name: str, value: Any) -> bool:
    return codec_for(name.removesuffix(".gz")).decode is pictures.decode and isinstance(value, np.ndarray)


def _rank(name: str, value: Any) -> int:
    """Put what is seen or heard first, then its caption, then the rest."""
    seen = _is_image(name, value) or isinstance(value, audio.Waveform) or name in _VIDEOS or name == LABELS
    return 0 if seen else 1 if isinstance(value, str) else 2 if isinstance(value, np.ndarray) else 3


def _photo(pixels: Array, boxes: list[Element] | None) -> tuple[list[Element], str]:
    height, width = pixels.shape[:2]
    image = PIL.Image.fromarray(pixels)
    image.thumbnail((_SIDE, _SIDE))
    small = max(width, height) <= 128
    shown = tag("img.pixels" if small else "img", src=_encoded(image, "png" if small else "jpeg"), alt="The image")
    frame = tag("div.frame", shown, (boxes or [])[:_MOST_BOXES], style=f"--ratio:{width / height:.5f}")
    about = "" if boxes is None else f", {counted(len(boxes), 'box', 'es')}"
    return [tag("div.stage", frame)], f"{width} \N{MULTIPLICATION SIGN} {height}{about}"


def _sound(waveform: audio.Waveform) -> tuple[list[Element], str]:
    rate, frames = waveform.sample_rate or 1, np.nan_to_num(np.asarray(waveform))
    heard = frames[: LONGEST_SOUND * rate]
    about = f"{len(frames) / rate:.1f} s at {rate:,} Hz" + f", the first {LONGEST_SOUND} s" * (len(heard) < len(frames))
    if not len(heard):
        return [], about
    mono = heard.reshape(len(heard), -1).mean(axis=1)
    stream = io.BytesIO()
    extra("soundfile").write(stream, mono.clip(-1, 1), rate, "PCM_16", format="WAV")
    return [_curve(mono), tag("audio", src=data_url("audio/wav", stream.getvalue()), controls="")], about


def _curve(values: Array) -> Element:
    """Draw the band between the least and the greatest value of each stretch."""
    starts = np.unique(np.linspace(0, len(values), _POINTS, endpoint=False).astype(int))
    scaled = _scaled(values)
    highs, lows = (list(enumerate(extreme.reduceat(scaled, starts))) for extreme in (np.maximum, np.minimum))
    points = " ".join(f"{x},{100 - 100 * y:.0f}" for x, y in highs + lows[::-1])
    box = f"0 0 {max(len(starts) - 1, 1)} 100"
    return tag("svg.curve", tag("polygon", points=points), viewBox=box, preserveAspectRatio="none")


def _volume(array: Array) -> list[Element]:
    """Show the sum of the magnitudes along each of the three axes."""
    magnitude = np.abs(np.nan_to_num(array.astype(np.float32), posinf=0, neginf=0)).reshape(-1, *array.shape[-3:])
    # The root keeps a thin shell visible beside the faces that are seen edge-on.
    views = (np.sqrt(magnitude.sum(axis=(0, axis), dtype=float)) for axis in (1, 2, 3))
    named = zip(views, ("depth", "height", "width"), strict=True)
    images = (tag("img.pixels", src=_heat(view), alt=f"Along the {n}", title=f"Along the {n}") for view, n in named)
    return [tag("div.views", images)]


def _heat(array: Array) -> str:
    scaled = _scaled(array[:: -(-array.shape[0] // 256), :: -(-array.shape[1] // 256)])
    image = PIL.Image.fromarray((scaled * 255).astype(np.uint8))
    stops = np.linspace(0, 255, len(_SHADES))
    image.putpalette(np.stack([np.interp(range(256), stops, c) for c in _SHADES.T], 1).astype(np.uint8).tobytes())
    return _encoded(image, "png")


def _scaled(array: Array) -> Array:
    """Map the finite values to 0 to 1, and the others to 0."""
    values, finite = array.astype(float) / 2, np.isfinite(array)
    low, high = (values[finite].min(), values[finite].max()) if finite.any() else (0, 0)
    return np.where(finite, values - low, 0) / (high - low or 1)


def _encoded(image: PIL.Image.Image, kind: str) -> str:
    image.save(stream := io.BytesIO(), kind, quality=85)
    return data_url(f"image/{kind}", stream.getvalue())


def _pretty(value: Any) -> str:
    """Give each entry of a dict a line, so that one long value does not hide the others."""
    if not isinstance(value, dict):
        return f"{value!r:.{LONGEST_TEXT + 1}}"
    return "\n".join(f"{name}: {_clipped(repr(part), 200)}" for name, part in itertools.islice(value.items(), 50))


def _clipped(text: str, most: int = LONGEST_TEXT) -> str:
    return text if len(text) <= most else text[:most] + "..."
