"""Read the sentences of text files, and their classes, a block at a time and on all cores."""

import collections
import os
import re
import string
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.errors import SourceError, UsageError, one_of
from shardline.shards.native import Ints
from shardline.storage import text

MOST_CLASSES = 100_000

_T = TypeVar("_T")
_SUFFIX = re.compile(r"\.([1-9]?[0-9])(\.gz|\.bz2|\.xz)?$")


class Lines(NamedTuple):
    """Sentences, none of them blank, with their classes if they are annotated."""

    texts: pa.Array
    classes: Ints | None


@dataclass(frozen=True, slots=True)
class Corpus:
    """The files and settings of `pack_text`."""

    paths: Sequence[str]
    annotated: bool
    keep_mark: bool
    field: str | None
    class_field: str
    class_from: str | None
    workers: int

    def __post_init__(self) -> None:
        if not self.paths:
            raise UsageError("no text file is given", "Name at least one.")
        if self.annotated and self.field == self.class_field:
            raise UsageError(f"{self.field!r} is named for both the text and the class", "Give --class-field another.")
        for path in self.paths:
            # A pipe would be empty when it is read again, after its words have been counted.
            if not os.path.isfile(path):
                raise SourceError(f"{path!r} is not a file", "Name the text files themselves.")
            if self.field is None and re.search(r"\.(jsonl?|ndjson)(\.\w+)?$", path, re.IGNORECASE):
                raise UsageError(f"{path!r} holds JSON", "Name the field with the text, as in --field text.")
        plain = [path for path in self.paths if not _SUFFIX.search(path)]
        if self.class_from is not None:
            one_of("class_from", self.class_from, ("name", "line"))
            if not self.annotated or self.field is not None:
                raise UsageError("--class-from is for --annotated plain text", "Add --annotated, and give no --field.")
        by_name = self.class_from == "name" or (self.class_from is None and len(plain) < len(self.paths))
        if self.annotated and self.field is None and by_name and plain:
            remedy = "Leave it out, rename it as in `sentiment.dev.1`, or give --class-from line."
            raise UsageError(f"the name of {plain[0]!r} does not end in a class", remedy)

    def map(self, function: Callable[[Lines], _T]) -> Iterator[_T]:
        """Yield `function` of each block's sentences, in order. Threads work only a few blocks ahead."""
        running: collections.deque[Future[_T]] = collections.deque()
        with ThreadPoolExecutor(self.workers, "shardline-text") as pool:
            for path in self.paths:
                for block in text.blocks(path):
                    running.append(pool.submit(lambda block: function(self._lines(block)), block))
                    if len(running) > self.workers:
                        yield running.popleft().result()
            yield from (future.result() for future in running)

    def _lines(self, block: text.Block) -> Lines:
        lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([block.text]), "\n").values)
        numbers = np.flatnonzero(pc.binary_length(lines).to_numpy())
        lines = lines.take(numbers)
        if self.field is not None:
            return self._records(block, lines.to_pylist(), numbers.tolist(), self.field)
        if not self.annotated:
            return Lines(lines, None)
        if self.class_from != "line" and (suffix := _SUFFIX.search(block.path)):
            if self.class_from is None and block.first == 1 and pc.all(_split_class(lines)[2]).as_py():
                cause = f"both the name of {block.path!r} and each of its lines end in a number"
                raise UsageError(cause, "Say which is the class: --class-from name, or --class-from line.")
            return Lines(lines, np.full(len(lines), int(suffix[1])))
        texts, labels, sound = _split_class(lines)
        if (at := pc.index(sound, False).as_py()) >= 0:
            cause = f"the line ends in {labels[at].as_py()!r:.60}, which is not a class after a sentence"
            raise block.error(numbers[at], cause, f"End it with a space and a number from 0 to {MOST_CLASSES - 1}.")
        if not self.keep_mark:
            shorter, last, _ = _split_last(texts)
            texts = pc.if_else(pc.is_in(last, pa.array(list(string.punctuation))), shorter, texts)
        return Lines(texts, labels.cast(pa.int64()).to_numpy())

    def _records(self, block: text.Block, lines: list[str], numbers: list[int], field: str) -> Lines:
        fields: list[tuple[str, Any]] = [("text", str), *[("label", int)] * self.annotated]
        record = msgspec.defstruct("Record", fields, rename={"text": field, "label": self.class_field})
        decode, texts, classes = msgspec.json.Decoder(record, strict=False).decode, [], []
        remedy = f"Give each line a JSON object with text in {field!r}"
        remedy += f" and a class from 0 to {MOST_CLASSES - 1} in {self.class_field!r}." if self.annotated else "."
        for number, line in zip(numbers, lines, strict=True):
            try:
                found: Any = decode(line)
            except (msgspec.DecodeError, RecursionError) as cause:
                raise block.error(number, str(cause), remedy) from cause
            if not 0 <= (label := getattr(found, "label", 0)) < MOST_CLASSES:
                raise block.error(number, f"the class is {label}", remedy)
            if found.text.strip():
                texts.append(found.text)
                classes.append(label)
        return Lines(pa.array(texts, pa.string()), np.array(classes, np.int64) if self.annotated else None)


def _split_class(lines: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Return each line less its last token, that token, and whether it is a class after a sentence."""
    texts, labels, parted = _split_last(lines)
    numeric = pc.match_substring_regex(labels, f"^[0-9]{{1,{len(str(MOST_CLASSES - 1))}}}$")
    return texts, labels, pc.and_(parted, numeric)


def _split_last(lines: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Return each line less its last token, that token, and whether the line has others. If not, both are the line."""
    parts = pc.utf8_split_whitespace(lines, max_splits=1, reverse=True)
    cuts = parts.offsets.to_numpy()
    return parts.values.take(cuts[:-1]), parts.values.take(cuts[1:] - 1), pa.array(np.diff(cuts) > 1)
