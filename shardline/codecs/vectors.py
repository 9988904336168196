"""Loads and stores of many elements at once, which numba cannot express.

They take flat arrays and positions in them, so that NUMBA_BOUNDSCHECK covers them as it does plain indexing.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TILE = 8

_BYTE, _INDEX, _WORD, _SINGLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()


class _Call:
    """The arguments of an intrinsic, while its code is generated."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = context, builder, signature.args, values

    def pointer(self, argument: int, at: Any, count: Any, kind: Any = None) -> Any:
        """Point at `count` elements of an array argument, as a `kind` or else as a vector."""
        context, builder = self.context, self.builder
        array = context.make_array(self.kinds[argument])(context, builder, self.values[argument])
        if context.enable_boundscheck:
            end = builder.add(at, _WORD(count) if isinstance(count, int) else count)
            for edge in (at, end):
                cgutils.do_boundscheck(context, builder, edge, builder.add(array.nitems, _WORD(1)))
        kind = kind or ir.VectorType(context.get_data_type(self.kinds[argument].dtype), count)
        return builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer())

    def pick(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(lanes))


def _generator(body: Any) -> Any:
    return lambda *arguments: body(_Call(*arguments), arguments[1], *arguments[3])


@intrinsic
def word(context: Any, data: Any, at: Any) -> Any:
    """Load eight bytes, the most significant first."""

    def body(call: _Call, builder: Any, _: Any, at: Any) -> Any:
        return builder.bswap(builder.load(call.pointer(0, at, 8, _WORD), align=1))

    return types.uint64(data, types.int64), _generator(body)


@intrinsic
def put_word(context: Any, data: Any, at: Any, value: Any) -> Any:
    def body(call: _Call, builder: Any, _: Any, at: Any, value: Any) -> None:
        builder.store(builder.bswap(value), call.pointer(0, at, 8, _WORD), align=1)

    return types.void(data, types.int64, types.uint64), _generator(body)


@intrinsic
def move(context: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> Any:
    """Copy bytes between arrays."""

    def body(call: _Call, builder: Any, _: Any, to: Any, __: Any, at: Any, size: Any) -> None:
        cgutils.raw_memcpy(builder, call.pointer(0, to, size, _BYTE), call.pointer(2, at, size, _BYTE), size, 1)

    return types.void(target, types.int64, source, types.int64, types.int64), _generator(body)


@intrinsic
def next_ff(context: Any, data: Any, at: Any, end: Any) -> Any:
    """Return the position of the first byte 0xFF from `at` on, or `end`, which must not lie before `at`."""

    def body(call: _Call, builder: Any, _: Any, at: Any, end: Any) -> Any:
        size = builder.sub(end, at)
        start = call.pointer(0, at, size, _BYTE)
        kind = ir.FunctionType(start.type, [start.type, _INDEX, _WORD])
        found = builder.call(cgutils.get_or_insert_function(builder.module, kind, "memchr"), [start, _INDEX(255), size])
        distance = builder.sub(builder.ptrtoint(found, _WORD), builder.ptrtoint(start, _WORD))
        return builder.select(cgutils.is_null(builder, found), end, builder.add(at, distance))

    return types.int64(data, types.int64, types.int64), _generator(body)


def weigher(vectors: int, lanes: int) -> Any:
    """Return an intrinsic that sums, as float32, weighted stretches of `vectors * lanes` that lie `pitch` apart.

    It turns bytes into floats, or floats into rounded uint32. The weights are `weights[first : first + taps]`.
    """
    floats, wholes = ir.VectorType(_SINGLE, lanes), ir.VectorType(_INDEX, lanes)

    @intrinsic
    def weigh(
        context: Any, target: Any, to: Any, source: Any, at: Any, pitch: Any, weights: Any, first: Any, taps: Any
    ) -> Any:
        rounds = target.dtype == types.uint32

        def body(call: _Call, builder: Any, *arguments: Any) -> None:
            _, to, _, at, pitch, _, first, taps = arguments
            totals = [cgutils.alloca_once_value(builder, floats([0.5 * rounds] * lanes)) for _ in range(vectors)]
            with cgutils.for_range(builder, taps) as loop:
                start = builder.add(at, builder.mul(loop.index, pitch))
                weight = builder.load(call.pointer(5, builder.add(first, loop.index), 1), align=1)
                weight = call.pick(weight, weight, [0] * lanes)
                for i, total in enumerate(totals):
                    values = builder.load(call.pointer(2, builder.add(start, _WORD(i * lanes)), lanes), align=1)
                    values = values if rounds else builder.sitofp(builder.zext(values, wholes), floats)
                    builder.store(builder.fadd(builder.load(total), builder.fmul(values, weight)), total)
            for i, total in enumerate(map(builder.load, totals)):
                result = builder.fptosi(total, wholes) if rounds else total
                builder.store(result, call.pointer(0, builder.add(to, _WORD(i * lanes)), lanes), align=1)

        whole = types.int64
        return types.void(target, whole, source, whole, whole, weights, whole, whole), _generator(body)

    return weigh


@intrinsic
def transpose(context: Any, target: Any, to: Any, source: Any, at: Any, pitch: Any) -> Any:
    """Write the columns of a square TILE, whose rows lie `pitch` apart, one after another."""

    def body(call: _Call, builder: Any, _: Any, to: Any, __: Any, at: Any, pitch: Any) -> None:
        starts = (builder.add(at, builder.mul(_WORD(i), pitch)) for i in range(TILE))
        rows = [builder.load(call.pointer(2, start, TILE), align=1) for start in starts]
        # Each round swaps blocks across the diagonal: single elements, then pairs, then fours.
        for size in (1, 2, 4):
            low = [lane + TILE - size if lane & size else lane for lane in range(TILE)]
            high = [lane + size for lane in low]
            rows = [call.pick(rows[i & ~size], rows[i | size], high if i & size else low) for i in range(TILE)]
        for i, row in enumerate(rows):
            builder.store(row, call.pointer(0, builder.add(to, _WORD(TILE * i)), TILE), align=1)

    return types.void(target, types.int64, source, types.int64, types.int64), _generator(body)
