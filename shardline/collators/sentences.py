"""Sentences for autoencoders and language models, time first."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline.codecs.arrays import to_array
from shardline.collators import gathered, tokens
from shardline.collators.layout import Assembly, Draft, Undecodable
from shardline.errors import UsageError, whole_number
from shardline.shards.native import Array, Ints, brief_kernel, kernel

SPECIALS = ("<pad>", "<go>", "<eos>", "<unk>", "<blank>")
MARKERS = {"pad": 0, "go": 1, "eos": 2, "unk": 3}
"""The ids of a dataset whose metadata has no `markers` of its own."""

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)
_ANNOTATE = "Pack the text with `shardline pack text --annotated`."


@dataclass(frozen=True, slots=True, kw_only=True)
class _Marked:
    pad: int | None = None
    go: int | None = None
    eos: int | None = None

    def markers(self, metadata: Mapping[str, Any]) -> tuple[int, int, int]:
        """Return the ids of pad, go and eos: those given, or else the dataset's."""
        stored, given = _markers(metadata), {"pad": self.pad, "go": self.go, "eos": self.eos}
        pad, go, eos = (whole_number(name, stored[name] if id is None else id, None) for name, id in given.items())
        return pad, go, eos

    def words(self, ids: Any, metadata: Mapping[str, Any]) -> list[list[str]]:
        """Turn ids (T, B) back into B lists of words, without a leading go, an eos and what follows it, and padding."""
        vocabulary, (pad, go, eos), ids = _vocabulary(metadata), self.markers(metadata), to_array(ids)
        if ids.ndim != 2 or ids.dtype.kind not in "iu":
            raise UsageError(f"the ids are {ids.dtype} of shape {ids.shape}", "Give integers of shape (T, B).")
        if (strange := ids[(ids != pad) & ((ids < 0) | (ids >= len(vocabulary)))]).size:
            raise UsageError(f"the vocabulary has no id {strange[0]}", "Give the metadata of the ids' own dataset.")
        sentences = []
        for column in ids.T.tolist():
            rest = [*column[column[:1] == [go] :], eos]
            sentences.append([vocabulary[id] for id in rest[: rest.index(eos)] if id != pad])
        return sentences


@dataclass(frozen=True, slots=True)
class Sentences(_Marked):
    """Give `go_x` (go, the words, padding) and `x_eos` (the words, eos, padding). Both are (T + 1, B) int64, where T
    is the longest sentence of the batch. The ids `pad`, `go` and `eos` are the dataset's unless they are given."""

    def assembly(self, metadata: Mapping[str, Any], columns: Mapping[str, Array]) -> Assembly:
        return Assembly({}, functools.partial(_pair, self.markers(metadata)), members=(tokens.MEMBER,))


@dataclass(frozen=True, slots=True)
class AnnotatedSentences(_Marked):
    """Give `go_x` as `Sentences` does, and `targets` (B, classes) float32, one-hot.

    With a list of W words, also give `cbow` (B, W) float32: how often each occurs in the sentence, over the row's
    largest count, or zeros if none does. The list is `cbow`, or the vocabulary `without` some words. Unknown words
    count nowhere. `classes` is the dataset's number unless it is given.
    """

    cbow: Sequence[str] | None = None
    without: Collection[str] | None = None
    classes: int | None = None

    def __post_init__(self) -> None:
        if self.cbow is not None and self.without is not None:
            raise UsageError("both cbow and without are given", "List the words to count, or those to leave out.")
        # A set's order, and so the meaning of each column of the bag, would differ from one process to the next.
        for name, refused in (("cbow", (str, set, frozenset)), ("without", (str,))):
            if (words := getattr(self, name)) is not None:
                if isinstance(words, refused) or not isinstance(words, Iterable):
                    raise UsageError(f"{name} is not a list of words", "Give one, such as ['food', 'staff'].")
                object.__setattr__(self, name, tuple(words))

    def assembly(self, metadata: Mapping[str, Any], columns: Mapping[str, Array]) -> Assembly:
        if self.classes is None and not metadata.get("classes"):
            raise UsageError("AnnotatedSentences needs `classes` in the dataset's metadata", _ANNOTATE)
        classes = whole_number("classes", len(metadata["classes"]) if self.classes is None else self.classes)
        finish = functools.partial(_annotated, self.markers(metadata), classes, self._bag(metadata))
        return Assembly({}, finish, members=(tokens.MEMBER, "cls"))

    def _bag(self, metadata: Mapping[str, Any]) -> tuple[Ints, int] | None:
        """Return each id's place in the bag of words, or -1, and the bag's size."""
        if self.cbow is None and self.without is None:
            return None
        ids, unwanted = {word: id for id, word in enumerate(_vocabulary(metadata))}, set(self.without or ())
        listed = [word for word in ids if word not in unwanted] if self.cbow is None else list(self.cbow)
        places = np.full(len(_vocabulary(metadata)), -1)
        for place, word in enumerate(listed):
            if word not in ids:
                cause = f"cbow lists {word!r}, which is not in the vocabulary and so cannot be counted"
                raise UsageError(cause, "Leave it out, or pack with a larger --vocab-size.")
            if places[ids[word]] >= 0:
                raise UsageError(f"cbow lists {word!r} twice", "List it once.")
            places[ids[word]] = place
        places[np.arange(len(places)) == _markers(metadata)["unk"]] = -1
        return places, len(listed)


def _markers(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {**MARKERS, **metadata.get("markers", {})}


def _vocabulary(metadata: Mapping[str, Any]) -> list[str]:
    if "vocabulary" not in metadata:
        raise UsageError("the dataset's metadata has no `vocabulary`", "Pack the text with `shardline pack text`.")
    return metadata["vocabulary"]


def _pair(markers: tuple[int, int, int], draft: Draft) -> dict[str, Array]:
    return _inputs(markers, tokens.read(draft.rows), draft)


def _inputs(markers: tuple[int, int, int], found: tokens.Tokens, draft: Draft) -> dict[str, Array]:
    shape = found.longest + 1, len(found.spans)
    go_x, x_eos = draft.allocate(shape, _INT64), draft.allocate(shape, _INT64)
    _lay_out(found.ids, found.spans, *markers, go_x, x_eos)
    return {"go_x": go_x, "x_eos": x_eos}


def _annotated(
    markers: tuple[int, int, int], classes: int, bag: tuple[Ints, int] | None, draft: Draft
) -> dict[str, Array]:
    rows, member = draft.rows, draft.rows.sheet.member("cls")
    labels = gathered.integers(rows, member)
    if labels is None:
        position = next(at for at in range(len(rows)) if gathered.integers(rows[at : at + 1], member) is None)
        raise Undecodable(position, "is missing, or is not a whole number", _ANNOTATE, "cls")
    if (outside := (labels < 0) | (labels >= classes)).any():
        cause = f"is {labels[outside][0]}, and there are {classes} classes"
        raise Undecodable(int(outside.argmax()), cause, "Give AnnotatedSentences(classes=...).", "cls")
    found, targets = tokens.read(rows), draft.allocate((len(rows), classes), _FLOAT32)
    targets[:] = labels[:, None] == np.arange(classes)
    batch = {"go_x": _inputs(markers, found, draft)["go_x"], "targets": targets}
    if bag:
        batch["cbow"] = draft.allocate((len(rows), bag[1]), _FLOAT32)
        _count(found.ids, found.spans, bag[0], batch["cbow"])
    return batch


@brief_kernel
def _lay_out(ids: Array, spans: Ints, pad: int, go: int, eos: int, go_x: Ints, x_eos: Ints) -> None:
    """Go along the rows, since down a column a usual batch size would put every write in one cache set.

    Each row is first filled with whatever follows in `ids` and then mended, as a branch on lengths is unpredictable.
    """
    starts, lengths = spans[:, 0].copy(), spans[:, 1] - spans[:, 0]
    longest, last = len(go_x) - 1, len(ids) - 1
    go_x[0] = go
    for time in range(longest):
        after, now = go_x[time + 1], x_eos[time]
        for column in range(len(starts)):
            after[column] = ids[np.uint64(min(starts[column] + time, last))]
        for column in range(len(starts)):
            word = after[column] if time < lengths[column] else pad
            after[column], now[column] = word, eos if time == lengths[column] else word
    for column in range(len(starts)):
        x_eos[longest, column] = eos if lengths[column] == longest else pad


@kernel
def _count(ids: Array, spans: Ints, places: Ints, bags: Array) -> None:
    for row in range(len(bags)):
        bag, largest = bags[row], np.float32(0)
        bag[:] = 0
        for id in ids[spans[row, 0] : spans[row, 1]]:
            if 0 <= id < len(places) and places[id] >= 0:
                bag[places[id]] += 1
                largest = max(largest, bag[places[id]])
        if largest > 1:
            bag /= largest
