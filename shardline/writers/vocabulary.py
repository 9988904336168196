"""From sentences to token ids: by a vocabulary of words, or by a Hugging Face tokenizer."""

import collections
import itertools
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.collators.sentences import MARKERS, SPECIALS
from shardline.errors import SourceError, UsageError, explain
from shardline.optional import extra
from shardline.shards.native import Array, Ints
from shardline.storage import text
from shardline.writers.corpus import Corpus, Lines

# What tokenizers commonly call each marker. A `tokenizer.json` does not say which token plays which part.
_MARKER_NAMES = {
    "pad": ("<pad>", "[PAD]", "<|pad|>", "<|padding|>"),
    "go": ("<go>", "<s>", "<bos>", "[BOS]", "[CLS]", "<|begin_of_text|>", "<|startoftext|>"),
    "eos": ("<eos>", "</s>", "[EOS]", "[SEP]", "<|end_of_text|>", "<|endoftext|>"),
    "unk": ("<unk>", "[UNK]"),
}


class Words:
    """Whole words between whitespace. One that is not listed becomes `<unk>`."""

    def __init__(self, words: list[str], counts: list[int] | None = None) -> None:
        self.metadata: dict[str, Any] = {"vocabulary": words, **({"word_counts": counts} if counts else {})}
        self._ids = {word: id for id, word in enumerate(words)}

    @classmethod
    def count(cls, corpus: Corpus, limit: int) -> "Words":
        """Rank words by falling count. Blocks come in order and sorting is stable, so ties go to the earlier word."""
        counts: collections.Counter[str] = collections.Counter()
        for found in corpus.map(_counts):
            counts.update(found)
        for special in SPECIALS:
            del counts[special]
        ranked = dict.fromkeys(SPECIALS, 0) | dict(counts.most_common(limit))
        ranked["<unk>"] = counts.total() - sum(ranked.values())
        return cls(list(ranked), list(ranked.values()))

    @classmethod
    def read(cls, path: str) -> "Words":
        """Read a file with a token on each line, and perhaps its count after it."""
        numbers: dict[str, int] = {}
        for number, line in text.lines(path):
            if not (parts := line.split()):
                continue
            if len(numbers) < len(SPECIALS) and parts[0] != SPECIALS[len(numbers)]:
                cause = f"{line!r:.60} stands where {SPECIALS[len(numbers)]} should"
                raise text.bad_line(path, number, cause, f"Begin with {', '.join(SPECIALS)}, a line each.")
            if len(parts) > 2 or not all(count.isdigit() for count in parts[1:]):
                raise text.bad_line(path, number, f"{line!r:.60} is not a token and its count", "Put a tab between.")
            if numbers.setdefault(parts[0], number) != number:
                raise text.bad_line(path, number, f"{parts[0]!r} is on line {numbers[parts[0]]} too", "List it once.")
        if len(numbers) < len(SPECIALS):
            raise SourceError(f"{path!r} is not a vocabulary", f"Begin it with {', '.join(SPECIALS)}, a line each.")
        return cls(list(numbers))

    @classmethod
    def of(cls, metadata: Mapping[str, Any], name: str) -> "Words":
        """Take the vocabulary of the dataset `name`."""
        if "markers" in metadata:
            raise UsageError(f"{name!r} was packed with a tokenizer", "Give the same --tokenizer in place of --vocab.")
        words = metadata.get("vocabulary")
        if not isinstance(words, list) or tuple(words[: len(SPECIALS)]) != SPECIALS:
            remedy = "Name what `shardline pack text` wrote, or a file with a token on each line."
            raise SourceError(f"{name!r} is neither a file nor a dataset with a vocabulary", remedy)
        return cls(words, metadata.get("word_counts"))

    def __call__(self, texts: pa.Array) -> tuple[Array, Ints]:
        """Return the sentences' ids end to end, and their lengths."""
        words, codes, lengths = _split(texts)
        ids = np.fromiter(map(self._ids.get, words, itertools.repeat(MARKERS["unk"])), np.int32, len(words))
        return ids[codes], lengths


class Tokenizer:
    """A `tokenizer.json`, a folder with one, or a model's name on the Hub. It neither cuts, pads nor adds markers.

    A marker that it lacks gets a new id after its last.
    """

    def __init__(self, name: str) -> None:
        library, self._name = extra("tokenizers"), name
        path = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
        try:
            local = os.path.exists(path) or path.endswith(".json")
            tokenizer = library.Tokenizer.from_file(path) if local else library.Tokenizer.from_pretrained(name)
            added = json.loads(tokenizer.to_str())["added_tokens"]
            if hasattr(tokenizer, "compile"):  # From version 1 of the library on.
                tokenizer.padding = tokenizer.truncation = None
                tokenizer = tokenizer.compile()
            else:
                tokenizer.no_padding()
                tokenizer.no_truncation()
        except Exception as cause:  # The library raises plain Exceptions.
            remedy = "Name a tokenizer.json, or a model on the Hugging Face Hub."
            raise SourceError(f"the tokenizer {name!r} cannot be loaded ({explain(cause)})", remedy) from cause
        self._tokenizer, ids = tokenizer, tokenizer.get_vocab()
        by_id = {id: token for token, id in ids.items()}
        tokens = [by_id.get(id, f"<unused {id}>") for id in range(max(by_id, default=-1) + 1)]
        # A vocabulary that was learnt from the web may hold `<s>` or `</s>` as ordinary text.
        special = {token["content"]: ids[token["content"]] for token in added if token["special"]}
        markers: dict[str, int | None] = {}
        for part, names in _MARKER_NAMES.items():
            among = special if special and part != "unk" else ids
            markers[part] = next((among[name] for name in names if name in among), None)
        for part in ("pad", "go", "eos"):
            if markers[part] is None:
                markers[part] = len(tokens)
                tokens.append(_MARKER_NAMES[part][0])
        self.metadata: dict[str, Any] = {"vocabulary": tokens, "markers": markers}

    def __call__(self, texts: pa.Array) -> tuple[Array, Ints]:
        try:
            rows = [found.ids for found in self._tokenizer.encode_batch(texts.to_pylist(), add_special_tokens=False)]
        except Exception as cause:
            remedy = "Check that it has a token for unknown words."
            raise SourceError(f"the tokenizer {self._name!r} fails ({explain(cause)})", remedy) from cause
        return np.fromiter(itertools.chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int64)


def _split(texts: pa.Array) -> tuple[list[str], Array, Ints]:
    """Return the distinct words as they first appear, each token's place among them, and the sentences' lengths."""
    sentences = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts))
    tokens = sentences.flatten().dictionary_encode()
    lengths = pc.list_value_length(sentences).to_numpy().astype(np.int64)
    return tokens.dictionary.to_pylist(), tokens.indices.to_numpy(), lengths


def _counts(lines: Lines) -> dict[str, int]:
    words, codes, _ = _split(lines.texts)
    return dict(zip(words, np.bincount(codes).tolist(), strict=True))
