"""Pack text, a sentence to a line, as token ids."""

import contextlib
import itertools
import os
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from typing_extensions import Unpack

from shardline.collators import tokens
from shardline.collators.sentences import MARKERS
from shardline.errors import UsageError, whole_number
from shardline.shards.manifest import Manifest
from shardline.shards.tar_write import stored_size
from shardline.storage import sources, urls
from shardline.storage.cores import usable_cores
from shardline.writers.corpus import Corpus
from shardline.writers.packing import MANY_SAMPLES, Options, Packed, pack
from shardline.writers.parts import Sample
from shardline.writers.vocabulary import Tokenizer, Words

VOCAB_SIZE = 10_000

_PART = 64 * 1024
_USUAL_LINE = 64


@dataclass(frozen=True, slots=True)
class _Sentences:
    """Sentences from number `first` on, with their int32 ids end to end. Bytes and lists are the quickest to pickle."""

    first: int
    ids: bytes
    lengths: list[int]
    runs: list[int]
    classes: list[int] | None
    size: int

    def samples(self) -> Iterator[Sample]:
        ids, start = np.frombuffer(self.ids, np.int32), 0
        for at, length in enumerate(self.lengths):
            members: dict[str, Any] = {tokens.MEMBER: ids[start : (start := start + length)]}
            if self.classes:
                members["cls"] = self.classes[at]
            yield Sample(f"{self.first + at:09d}", members, {"length": length, "run": self.runs[at]})


@dataclass(slots=True)
class _Tally:
    """What the text has shown so far: its classes, its tokens, and how many of those have the id `unk`."""

    classes: list[str]
    unk: int | None
    tokens: int = 0
    unknown: int = 0


def pack_text(
    source: sources.Location | Sequence[sources.Location],
    out: sources.Location,
    *,
    vocab: sources.Location | None = None,
    vocab_size: int | None = None,
    tokenizer: sources.Location | None = None,
    annotated: bool = False,
    class_from: Literal["name", "line"] | None = None,
    keep_mark: bool = False,
    field: str | None = None,
    class_field: str = "label",
    **options: Unpack[Options],
) -> Packed:
    """Pack the lines of one or more files, in their order, leaving out blank ones.

    The member `npy` holds a sentence's int32 ids. The column `length` counts them, and `run` rises by one wherever
    the length changes. Ids come from the text's `vocab_size` commonest words, from `vocab` (a packed dataset or a
    vocabulary file), or from a Hugging Face `tokenizer`. With `field`, lines are JSON objects with the text there.

    With `annotated`, the member `cls` holds a class: a JSON line's `class_field`, the number that ends the file's
    name, or the line's last token. Where a file has both, `class_from` must choose. A lone punctuation mark before
    that token only separates, unless `keep_mark`.
    """
    if sum(given is not None for given in (vocab, vocab_size, tokenizer)) > 1:
        raise UsageError("--vocab, --vocab-size and --tokenizer each decide the ids", "Give only one of them.")
    paths = [sources.local_path(path) for path in ([source] if isinstance(source, str | os.PathLike) else source)]
    workers = usable_cores() if (given := options.get("workers")) is None else whole_number("workers", given)
    corpus = Corpus(paths, annotated, keep_mark, field, class_field, class_from, workers)
    encode: Words | Tokenizer
    training: dict[str, Any] = {}
    if tokenizer is not None:
        encode = Tokenizer(sources.local_path(tokenizer))
    elif vocab is None:
        encode = Words.count(corpus, VOCAB_SIZE if vocab_size is None else whole_number("vocab_size", vocab_size))
    elif not urls.is_remote(os.fspath(vocab)) and os.path.isfile(path := sources.local_path(vocab)):
        encode = Words.read(path)
    else:
        manifest = Manifest.find(urls.locate(vocab, options.get("storage_options")))
        training = manifest.metadata if manifest else {}
        encode = Words.of(training, os.fspath(vocab))
    metadata = dict(encode.metadata)
    if annotated:
        # A test set that lacks the last class must still give targets as wide as the training set's.
        metadata["classes"] = list(training.get("classes") or ["0", "1"])
    many = sum(map(os.path.getsize, paths)) >= MANY_SAMPLES * _USUAL_LINE
    tally = _Tally(metadata.get("classes", []), metadata.get("markers", MARKERS)["unk"])
    with contextlib.closing(_parts(corpus, encode, tally)) as parts:
        packed = pack(parts, out, metadata=metadata, processes=many, **options)
    notes = [] if packed.samples else ["The text has no sentences."]
    if tally.unknown:
        share = f"{tally.unknown:,} of {tally.tokens:,} tokens ({tally.unknown / tally.tokens:.1%})"
        notes.append(f"{share} are stored as {metadata['vocabulary'][tally.unk]}.")
    return replace(packed, notes=[*packed.notes, *notes])


def _parts(corpus: Corpus, encode: Words | Tokenizer, tally: _Tally) -> Generator[_Sentences, None, None]:
    """Yield the corpus in small parts, so that shards come close to their size."""
    first, run, previous = 0, -1, -1
    for ids, lengths, classes in corpus.map(lambda lines: (*encode(lines.texts), lines.classes)):
        if not len(lengths):
            continue
        if classes is not None:
            tally.classes.extend(map(str, range(len(tally.classes), classes.max() + 1)))
        tally.tokens += len(ids)
        tally.unknown += int(np.count_nonzero(ids == tally.unk))
        runs = run + np.cumsum(np.diff(lengths, prepend=previous) != 0)
        sizes = stored_size(128 + 4 * lengths) + (0 if classes is None else stored_size(1))
        cuts, ends = (np.concatenate([[0], np.cumsum(values)]) for values in (lengths, sizes))
        edges = np.flatnonzero(np.diff(ends[:-1] // _PART, prepend=-1)).tolist()
        for a, b in itertools.pairwise([*edges, len(lengths)]):
            own = ids[cuts[a] : cuts[b]].tobytes(), lengths[a:b].tolist(), runs[a:b].tolist()
            yield _Sentences(
                first + a, *own, None if classes is None else classes[a:b].tolist(), int(ends[b] - ends[a])
            )
        first, run, previous = first + len(lengths), runs[-1], lengths[-1]
