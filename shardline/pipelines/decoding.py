"""Decode the fields that the gather kernel cannot: images by the chunk, and the rest one sample at a time."""

from typing import Any

import numpy as np

from shardline.codecs import extensions
from shardline.codecs.extensions import Decoder
from shardline.codecs.handlers import Handlers
from shardline.codecs.image import Image
from shardline.errors import DecodeError, ShardlineError, StageError, explain
from shardline.pipelines.stats import LOAD, Clock
from shardline.shards.gather import SIZE
from shardline.shards.native import Array, Ints
from shardline.shards.rows import Rows
from shardline.shards.sheet import Member

MISSING: Any = object()

_SKIPPING = "pass on_error='skip' to prefetch() to leave such samples out"
_BY_TYPE: dict[type, Decoder] = {
    int: extensions.decode_int,
    float: extensions.decode_float,
    str: extensions.decode_text,
}


def decode(
    rows: Rows,
    member: Member,
    contents: list[memoryview | None],
    decoder: Any,
    required: bool,
    seeds: Ints,
    out: Array | None,
) -> tuple[list[Any], dict[int, DecodeError]]:
    """Return each row's value or MISSING, and the errors by row. An image is written to its row of `out`, if any."""
    image = decoder if isinstance(decoder, Image) else None
    decoders = {name: _decoder_for(decoder, name) for name in member.alternatives}
    only = member.alternatives[0] if len(decoders) == 1 else None
    values, errors = [MISSING] * len(contents), {}
    for row, data in enumerate(contents):
        if data is None:
            if required:
                errors[row] = _missing(rows, row, member.names)
            continue
        name = only or member.name(rows.at[row])
        try:
            value = decoders[name](data)
            values[row] = image(value, seeds[row], None if out is None else out[row]) if image else value
        except (ShardlineError, MemoryError):
            raise
        except Exception as cause:
            errors[row] = _undecodable(rows, row, member, cause)
    return values, errors


def images(rows: Rows, member: Member, image: Image, seeds: Ints, out: Array, clock: Clock) -> dict[int, DecodeError]:
    """Read and decode images of one output size into `out`, all at once, and return the errors by row."""
    present, reads = member.present[rows.at], rows.reads(member)
    cuts = np.zeros(len(rows) + 1, np.int64)
    files = np.empty(np.cumsum(reads[:, SIZE], out=cuts[1:])[-1], np.uint8)
    reads = reads if member.complete else reads[present]
    rows.read(member, reads, 1, reads[:, SIZE].copy(), [files])
    annex = member.annex if image.seeks else None
    tables = rows.contents(annex) if annex else ()
    clock.lap(LOAD)
    return {
        row: _undecodable(rows, row, member, cause) if present[row] else _missing(rows, row, member.names)
        for row, cause in image.fill(files, cuts, tables, seeds, out).items()
    }


def column(rows: Rows, name: str) -> list[Any]:
    table = rows.sheet.table
    values = table[name].take(rows.at).to_pylist() if name in table.column_names else [None]
    if None in values:
        remedy = "Check the name against the dataset's `columns`, or leave such samples out with where()."
        raise StageError(f"the sample has no value in the column {name!r}", remedy, *rows.origin(values.index(None)))
    return values


def _decoder_for(decoder: Any, member: str) -> Decoder:
    """`bytes` means as stored. Every other decoder sees the bytes after any gzip."""
    if decoder is None:
        return extensions.codec_for(member).decode
    if isinstance(decoder, Handlers):
        return decoder.decoder_for(member)
    if decoder is bytes:
        return bytes
    own = memoryview if isinstance(decoder, Image) else _BY_TYPE.get(decoder) if isinstance(decoder, type) else None
    return extensions.unzipping(member, own or (lambda data: decoder(bytes(data))))


def _undecodable(rows: Rows, row: int, member: Member, cause: Exception) -> DecodeError:
    remedy = f"Repack the sample, name another decoder in decode({{...}}), or {_SKIPPING}."
    error = DecodeError(f"cannot be decoded ({explain(cause)})", remedy, *rows.origin(row, member.name(rows.at[row])))
    error.__cause__ = cause
    return error


def _missing(rows: Rows, row: int, member: str) -> DecodeError:
    return DecodeError(
        f"is missing (the sample has {', '.join(rows.members_of(row))})",
        f"Name its members in decode({{...}}) or in the collator, with alternatives as in 'jpg;png', or {_SKIPPING}.",
        *rows.origin(row, member),
    )
