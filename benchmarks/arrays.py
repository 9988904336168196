"""Ragged arrays: their lengths, and a summary of padded batches."""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_64_intdigest

from benchmarks.checks import DisagreementError, Tally
from benchmarks.workload import Batch, Summary


def draw_length(rng: np.random.Generator, shortest: int, longest: int) -> int:
    """Log-uniform, since most sentences and clips are short and a few are long."""
    return int(shortest * ((longest + 1) / shortest) ** rng.random())


def summarise(batches: Iterable[Batch]) -> Summary:
    """Digest the rows of `npy`, less the padding of their last axis, each with its label."""
    tally, digest = Tally(), 0
    for batch in batches:
        values, lengths = batch["npy"].numpy(), batch["npy_lengths"].tolist()
        tally.add(batch, "npy", values.shape[1:-1])
        if values.shape[-1] != max(lengths):
            raise DisagreementError(f"a batch is padded to {values.shape[-1]}, but its longest row is {max(lengths)}")
        for row, length, label in zip(values, lengths, batch["cls"].tolist(), strict=True):
            if row[..., length:].any():
                raise DisagreementError("padding is not zero")
            digest += xxh3_64_intdigest(row[..., :length].tobytes(), seed=label)
    return {**tally.summary(), "digest": digest}
