"""What kernels need beyond numba's Python: C library calls and unaligned loads. Addresses are int64."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from shardline.shards import compiler

Array = NDArray[Any]
Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]

LINE = 64
LINUX = sys.platform == "linux"

_MANY_ROWS = 1024
_WILL_NEED = 3

int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""The cast that kernels need where a byte would widen to an unsigned type."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile `function` on first use, to run without the GIL, and keep the machine code on disk."""
    return _compiled(function, nogil=True)


def brief_kernel(function: _Function) -> _Function:
    """Like `kernel`, for work so short that handing the GIL over and waiting to get it back would cost more."""
    return _compiled(function, nogil=False)


def inner(function: _Function) -> _Function:
    """Compile a function that only kernels call, and that allocates nothing.

    It costs the compiler far less than a kernel, and does not count references to its arrays.
    """
    return cast("_Function", compiler.part(function))


def _compiled(function: _Function, nogil: bool) -> _Function:
    # Without `_nrt`, a kernel could not allocate if an `inner` function were the first to call it.
    options = {"nopython": True, "nogil": nogil, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": True}
    compiled = compiler.Kernel(function, targetoptions=options)
    # This fails only if neither the package's folder nor the user's cache folder can be written.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast("_Function", compiled)


pread = types.ExternalFunction("pread", types.int64(types.int32, types.int64, types.int64, types.int64))
open_file = types.ExternalFunction("open", types.int32(types.int64, types.int32))
close_file = types.ExternalFunction("close", types.int32(types.int32))
_getpid = types.ExternalFunction("getpid", types.int32())
_write_process = types.ExternalFunction("process_vm_writev", types.int64(types.int32, *[types.int64] * 5))
_advise = types.ExternalFunction("posix_fadvise", types.int32(types.int32, types.int64, types.int64, types.int32))
_release_gil = types.ExternalFunction("PyEval_SaveThread", types.int64())
_take_gil = types.ExternalFunction("PyEval_RestoreThread", types.void(types.int64))


@inner
def step_aside(rows: int) -> int:
    """In a `brief_kernel`, release the GIL if there are many rows to work on. Give the result to `resume`."""
    return int64(_release_gil()) if rows >= _MANY_ROWS else 0


@inner
def resume(pause: int) -> None:
    if pause:
        _take_gil(pause)


@inner
def will_need(descriptor: int, start: int, size: int) -> None:
    """Have Linux begin to read a stretch of a file into the page cache."""
    _advise(descriptor, start, size, _WILL_NEED)


if LINUX:

    @inner
    def copy_pieces(sources: int, count: int, target: int) -> int:
        """Have the system join `count` pieces of this process's memory in one. Both addresses are of (address, size)
        pairs. Return the bytes copied, or -1: a piece that cannot be read ends the call and raises no signal."""
        return int64(_write_process(_getpid(), sources, count, target, 1, 0))

else:

    @inner
    def copy_pieces(sources: int, count: int, target: int) -> int:
        return -1


@intrinsic
def copy(context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def clear(context: Any, target: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t), arguments[1], 0)

    return types.void(types.int64, types.int64), generate


@intrinsic
def address_of(context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, arguments[0]).data, ir.IntType(64))

    return types.int64(array), generate


@intrinsic
def stream_line(context: Any, target: Any, source: Any) -> Any:
    """Copy a LINE to an aligned `target` past the cache, which spares reading the target first. End with `fence`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = ir.VectorType(ir.IntType(64), LINE // 8).as_pointer()
        target, source = (builder.inttoptr(address, line) for address in arguments)
        store = builder.store(builder.load(source, align=1), target, align=LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(types.int64, types.int64), generate


@intrinsic
def fence(context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Begin to bring a line into the cache. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[ir.IntType(32)] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *map(ir.IntType(32), (0, 3, 1))])

    return types.void(types.int64), generate


@intrinsic
def set_flag(context: Any, address: Any) -> Any:
    """Set a byte. A thread that finds it `is_set` also sees all that this thread wrote before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store_atomic(ir.IntType(8)(1), builder.inttoptr(arguments[0], cgutils.voidptr_t), "release", 1)

    return types.void(types.int64), generate


@intrinsic
def is_set(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flag = builder.load_atomic(builder.inttoptr(arguments[0], cgutils.voidptr_t), "acquire", 1)
        return builder.icmp_unsigned("!=", flag, flag.type(0))

    return types.boolean(types.int64), generate


def _loader(bits: int) -> Any:
    @intrinsic
    def load(context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = builder.load(builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer()), align=1)
            return builder.zext(value, ir.IntType(64)) if bits < 64 else value

        return types.uint64(types.int64), generate

    return load


load8, load32, load64 = _loader(8), _loader(32), _loader(64)
