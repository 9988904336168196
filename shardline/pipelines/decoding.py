"""Decode a field one sample at a time: all that the gather kernel cannot do."""

from typing import Any

from shardline.codecs import extensions
from shardline.codecs.extensions import Decoder
from shardline.codecs.image import Image
from shardline.errors import DecodeError, ShardlineError, explain
from shardline.pipelines.recipe import Field
from shardline.pipelines.stats import DECODE, LOAD, Clock
from shardline.shards import chance
from shardline.shards.native import Array, Ints
from shardline.shards.rows import Rows

MISSING: Any = type("Missing", (), {})()
SKIPPING = "pass on_error='skip' to prefetch() to leave such samples out"

_BY_TYPE: dict[type, Decoder] = {
    int: extensions.decode_int,
    float: extensions.decode_float,
    str: extensions.decode_text,
}


def decoder_for(field: Field, member: str) -> Decoder:
    """Return what decodes the bytes of `member`. `bytes` means as stored, and all else sees them after any gzip."""
    decoder = field.decoder
    if decoder is None:
        return extensions.codec_for(member).decode
    if decoder is bytes:
        return bytes
    builtin = _BY_TYPE.get(decoder) if isinstance(decoder, type) else None
    return extensions.unzipping(member, builtin or (lambda data: decoder(bytes(data))))


def decode(
    rows: Rows,
    field: Field,
    start: int,
    stop: int,
    *,
    required: bool,
    seeds: Ints,
    view: int,
    out: Array | None,
    failures: dict[int, DecodeError] | None,
    clock: Clock,
) -> list[Any]:
    """Return the field's value for each of these rows, or MISSING. An image is also written to its row of `out`.

    Images of one sample share their crop and flip, unless they are different `view`s of one member. An error is
    raised, or put in `failures` by row.
    """
    member = rows.member(field.member or "")
    contents = rows.contents(member, start, stop)
    clock.lap(LOAD)
    image = field.decoder if isinstance(field.decoder, Image) else None
    if image:
        seeds = chance.draws(view, seeds[start:stop]).tolist()
    decoders = {name: decoder_for(field, name) for name in member.alternatives}
    only = member.alternatives[0] if len(decoders) == 1 else None
    values = []
    for at, data in enumerate(contents):
        value = MISSING
        try:
            if data is not None:
                name = only or member.name(start + at)
                if image:
                    data = extensions.unzipping(name, memoryview)(data)
                    value = image(data, seeds[at], None if out is None else out[at])
                else:
                    value = decoders[name](data)
            elif required:
                raise _missing(rows, start + at, member.names)
        except Exception as cause:
            error = _explained(cause, rows.origin(start + at, member.name(start + at)))
            if failures is None:
                raise error from (None if error is cause else cause)
            failures.setdefault(start + at, error)
        values.append(value)
    clock.lap(DECODE)
    return values


def _explained(cause: Exception, origin: tuple[str, str, str | None]) -> DecodeError:
    if isinstance(cause, DecodeError):
        return cause
    if isinstance(cause, ShardlineError | MemoryError):
        raise cause
    remedy = f"Repack the sample, name another decoder in decode({{...}}), or {SKIPPING}."
    return DecodeError(f"cannot be decoded ({explain(cause)})", remedy, *origin)


def _missing(rows: Rows, row: int, member: str) -> DecodeError:
    return DecodeError(
        f"the sample has no such member, only {', '.join(rows.members_of(row))}",
        f"Name the members in decode({{...}}), with alternatives as in member='jpg;png', or {SKIPPING}.",
        *rows.origin(row, member),
    )
