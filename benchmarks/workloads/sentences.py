"""Sentences as short as Yelp's, time first, with markers. Peers store token ids, as shardline does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from benchmarks import sequences
from benchmarks.batching import empty, in_order
from benchmarks.workload import Batch, Contestant, Job, Sample, Source, Workload
from benchmarks.workloads import tokens

BATCH = 256
SHORTEST, LONGEST = 3, 15
PAD, GO, EOS, UNK = range(4)
VOCABULARY = ["<pad>", "<go>", "<eos>", "<unk>", "<blank>", *(f"w{number}" for number in range(10_000))]

_epochs = partial(sequences.Epochs, size=lambda batch: batch["go_x"].shape[1])


def samples(source: Source) -> Iterator[Sample]:
    """A word's frequency falls with its rank, as in real text."""
    rng = np.random.default_rng(0)
    for index in range(source.count):
        ranks = (len(VOCABULARY) - 4) ** rng.random(rng.integers(SHORTEST, LONGEST + 1))
        yield f"{index:09d}", ranks.astype(np.int32) + 4, 0


def write_loose(root: Path, source: Source) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    (root / "vocab.txt").write_text("\n".join(VOCABULARY))
    with (root / "text.txt").open("w") as file:
        file.writelines(" ".join([VOCABULARY[id] for id in ids.tolist()]) + "\n" for _, ids, _ in samples(source))
    return root / "text.txt"


def _collate(values: Sequence[bytes], labels: object = None) -> Batch:
    """All in NumPy, with no Python statement for each sentence."""
    lengths = np.fromiter(map(len, values), np.int64, len(values)) // 4
    words = np.zeros((len(values), lengths.max()), np.int32)
    words[np.arange(words.shape[1]) < lengths[:, None]] = np.frombuffer(b"".join(values), np.int32)
    batch = {name: empty((words.shape[1] + 1, len(values)), torch.int64) for name in ("go_x", "x_eos")}
    go_x, x_eos = (tensor.numpy() for tensor in batch.values())
    go_x[0], go_x[1:] = GO, words.T
    x_eos[:-1], x_eos[-1] = go_x[1:], PAD
    x_eos[lengths, np.arange(len(values))] = EOS
    return batch


def _unpad(batch: Batch) -> list[np.ndarray]:
    return [np.int32(column[column != PAD]) for column in batch["go_x"][1:].numpy().T]


def _shardline(library: ModuleType, folder: Path, source: Source) -> Job:
    return _epochs(library.shuffled(folder).batch(BATCH).collate(library.sl.collators.Sentences()).prefetch())


def _baseline(library: ModuleType, folder: Path, source: Source) -> Job:
    """The design of the text autoencoders' loaders: lists of words, looked up and padded as lists.

    Reading and splitting the file happen once, off the clock. Like everyone else's, its batches are new in each epoch.
    """
    ids = {word: id for id, word in enumerate((folder / "vocab.txt").read_text().split())}

    def make(sentences: list[list[str]]) -> Batch:
        longest = max(map(len, sentences))
        rows = [([ids.get(word, UNK) for word in words], [PAD] * (longest - len(words))) for words in sentences]
        return {
            "go_x": torch.tensor([[GO, *row, *padding] for row, padding in rows], dtype=torch.int64).T.contiguous(),
            "x_eos": torch.tensor([[*row, EOS, *padding] for row, padding in rows], dtype=torch.int64).T.contiguous(),
        }

    lines = (folder / "text.txt").read_text().splitlines()
    return _epochs(sequences.ListLoader(list(map(str.split, lines)), BATCH, make))


def _peer(library: ModuleType, folder: Path, source: Source, **settings: Any) -> Job:
    return _epochs(library.load(folder, BATCH, _collate, **settings))


def _pack(library: ModuleType, folder: Path, source: Source) -> None:
    def packer(text: Path, out: Path) -> None:
        library.sl.pack_text(text, out, vocab=text.with_name("vocab.txt"))

    sequences.pack(write_loose, packer, folder, source)


WORKLOAD = Workload(
    describe=lambda source: f"sentences of {SHORTEST} to {LONGEST} words as go_x and x_eos, batches of {BATCH}",
    count=125_000,
    target=2,
    member="npy",
    samples=samples,
    reference=lambda source: in_order(samples(source), BATCH, _collate),
    summarise=partial(sequences.summarise, unpad=_unpad, collate=_collate),
    contestants=(
        Contestant("shardline", _shardline, store=_pack),
        Contestant("baseline", _baseline, module="files", store=lambda _, *where: write_loose(*where), target=5),
        *(replace(entry, start=_peer) for entry in tokens.WORKLOAD.contestants if entry.name != "shardline"),
    ),
)
