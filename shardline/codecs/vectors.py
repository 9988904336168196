"""Loads and stores of many elements at once, which numba cannot express.

They take flat arrays and positions in them, so that NUMBA_BOUNDSCHECK covers them as it does plain indexing.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TILE = 8
LANES = 2 * TILE

_BYTE, _INDEX, _WORD, _SINGLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
_FLOATS = {types.float32: _SINGLE, types.float64: ir.DoubleType()}


class _Call:
    """The arguments of an intrinsic, while its code is generated."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = context, builder, kinds, values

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


def _generator(body: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return body(_Call(context, builder, signature.args, values), builder, *values)

    return generate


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
    """Copy elements between arrays."""

    def body(call: _Call, builder: Any, _: Any, to: Any, __: Any, at: Any, size: Any) -> None:
        width = target.dtype.bitwidth // 8
        cgutils.raw_memcpy(builder, call.pointer(0, to, size, _BYTE), call.pointer(2, at, size, _BYTE), size, width)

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


class Lanes:
    """Numbers side by side, with Python's operators. A plain number beside them stands for itself in each lane."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value, self.count = builder, value, value.type.count

    def _operand(self, other: Any) -> Any:
        return other.value if isinstance(other, Lanes) else self.value.type([other] * self.count)

    def _apply(self, name: str, other: Any) -> "Lanes":
        operation = getattr(self.builder, name if isinstance(self.value.type.element, ir.IntType) else f"f{name}")
        return Lanes(self.builder, operation(self.value, self._operand(other)))

    def __add__(self, other: Any) -> "Lanes":
        return self._apply("add", other)

    def __sub__(self, other: Any) -> "Lanes":
        return self._apply("sub", other)

    def __mul__(self, other: Any) -> "Lanes":
        return self._apply("mul", other)

    def __or__(self, other: Any) -> "Lanes":
        return self._apply("or_", other)

    def __lshift__(self, other: Any) -> "Lanes":
        return self._apply("shl", other)

    def __rshift__(self, other: Any) -> "Lanes":
        return self._apply("ashr", other)

    def clip(self, low: int, high: int) -> "Lanes":
        builder, value = self.builder, self.value
        for test, limit in ((">", self._operand(low)), ("<", self._operand(high))):
            value = builder.select(builder.icmp_signed(test, value, limit), value, limit)
        return Lanes(builder, value)

    def any(self) -> Any:
        found = self.builder.icmp_signed("!=", self.value, self._operand(0))
        return cgutils.is_not_null(self.builder, self.builder.bitcast(found, ir.IntType(self.count)))

    def pick(self, other: "Lanes", lanes: list[int]) -> "Lanes":
        """Return some of these lanes and, numbered on from them, of the `other`."""
        chosen = ir.VectorType(_INDEX, len(lanes))(lanes)
        return Lanes(self.builder, self.builder.shuffle_vector(self.value, other.value, chosen))

    def cast(self, old: Any, new: Any) -> "Lanes":
        """Convert between numba's types. A float loses its fraction in an integer, and must fit int32."""
        if old == new:
            return self
        kind = ir.VectorType(_FLOATS.get(new) or ir.IntType(new.bitwidth), self.count)
        if old in _FLOATS:
            name = "fptrunc" if new in _FLOATS else "fptosi"
        elif new in _FLOATS:
            name = "sitofp" if old.signed else "uitofp"
        else:
            name = "trunc" if new.bitwidth < old.bitwidth else "sext" if old.signed else "zext"
        return Lanes(self.builder, getattr(self.builder, name)(self.value, kind))


class Cursor:
    """A position in an array argument of a `lanewise` function. Adding gives another, by a number or an argument."""

    def __init__(self, call: _Call, argument: int, at: Any) -> None:
        self.builder, self._call, self._argument, self._at = call.builder, call, argument, at
        self.dtype = call.kinds[argument].dtype

    def __add__(self, offset: Any) -> "Cursor":
        at = self.builder.add(self._at, _WORD(offset) if isinstance(offset, int) else offset)
        return Cursor(self._call, self._argument, at)

    def series(self, pitch: Any, count: int) -> list["Cursor"]:
        return list(itertools.accumulate([pitch] * (count - 1), operator.add, initial=self))

    def load(self, count: int, kind: Any) -> Lanes:
        value = self.builder.load(self._call.pointer(self._argument, self._at, count), align=1)
        return Lanes(self.builder, value).cast(self.dtype, kind)

    def spread(self, count: int) -> Lanes:
        """Load one element into all lanes."""
        element = self.load(1, self.dtype)
        return element.pick(element, [0] * count)

    def store(self, lanes: Lanes, kind: Any) -> None:
        pointer = self._call.pointer(self._argument, self._at, lanes.count)
        self.builder.store(lanes.cast(kind, self.dtype).value, pointer, align=1)


def lanewise(body: Callable[..., Any]) -> Any:
    """Make an intrinsic of a function that emits code. Kernels pass it arrays and integers.

    An array and the integer after it reach the function as one Cursor. It may return a truth value.
    """

    @intrinsic
    def emit(context: Any, *packed: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
            call = _Call(context, builder, packed, cgutils.unpack_tuple(builder, given[0]))
            arguments: list[Any] = []
            for i, kind in enumerate(call.kinds):
                if isinstance(kind, types.Integer):
                    number = context.cast(builder, call.values[i], kind, types.int64)
                    arguments.append(
                        Cursor(call, i - 1, number) if isinstance(call.kinds[i - 1], types.Array) else number
                    )
            return body(*arguments) or cgutils.false_bit

        return types.boolean(types.StarArgTuple.from_types(packed)), generate

    return emit


def transposed(rows: list[Lanes]) -> list[Lanes]:
    """Transpose each of the square TILEs that lie side by side in some rows."""
    count = rows[0].count
    # Each round swaps blocks across the diagonal: single elements, then pairs, then fours.
    for size in (1, 2, 4):
        low = [lane + count - size if lane & size else lane for lane in range(count)]
        high = [lane + size for lane in low]
        rows = [rows[i & ~size].pick(rows[i | size], high if i & size else low) for i in range(TILE)]
    return rows


@lanewise
def transpose(target: Cursor, to_pitch: Any, source: Cursor, pitch: Any) -> None:
    """Write the columns of a square TILE as rows."""
    columns = transposed([row.load(TILE, source.dtype) for row in source.series(pitch, TILE)])
    for place, column in zip(target.series(to_pitch, TILE), columns, strict=True):
        place.store(column, source.dtype)


@lanewise
def scale(target: Cursor, source: Cursor, mirrored: Any, factors: Cursor) -> None:
    """Write LANES bytes. A target of uint32 gets the bits of float32 `byte * factors[0] + factors[1]`."""
    builder, values = target.builder, source.load(LANES, types.int32)
    reverse = values.pick(values, list(reversed(range(LANES))))
    values = Lanes(builder, builder.select(cgutils.is_not_null(builder, mirrored), reverse.value, values.value))
    if target.dtype == types.uint32:
        times, plus = ((factors + i).spread(LANES) for i in range(2))
        floats = (values.cast(types.int32, types.float64) * times + plus).cast(types.float64, types.float32)
        values = Lanes(builder, builder.bitcast(floats.value, values.value.type))
    target.store(values, types.uint32)


def weigher(vectors: int, lanes: int) -> Any:
    """Return an intrinsic that sums, as float32, `taps` weighted stretches that lie `pitch` apart.

    A stretch is some `vectors` that lie `apart`. The sums are rounded if the target holds integers.
    """

    @lanewise
    def weigh(target: Cursor, source: Cursor, pitch: Any, apart: Any, weights: Cursor, taps: Any) -> None:
        builder, start = target.builder, ir.VectorType(_SINGLE, lanes)([0.5 * (target.dtype != types.float32)] * lanes)
        totals = [cgutils.alloca_once_value(builder, start) for _ in range(vectors)]
        with cgutils.for_range(builder, taps) as loop:
            weight = (weights + loop.index).spread(lanes)
            for total, part in zip(
                totals, (source + builder.mul(loop.index, pitch)).series(apart, vectors), strict=True
            ):
                builder.store(
                    (Lanes(builder, builder.load(total)) + part.load(lanes, types.float32) * weight).value, total
                )
        for total, place in zip(totals, target.series(lanes, vectors), strict=True):
            place.store(Lanes(builder, builder.load(total)), types.float32)

    return weigh
