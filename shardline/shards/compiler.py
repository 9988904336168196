"""How numba compiles our kernels, so that the first batch need not wait long for them.

By itself, numba compiles a function again for each constant that is passed to it, and optimises it and makes machine
code of it once more for each function in the chain of its callers.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import caching, cgutils, codegen, compiler, registry
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import intrinsic

from shardline.lazy import collector_paused


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Loads machine code without first loading all that compiling needs, which includes SciPy where it is installed."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)


class Kernel(registry.CPUDispatcher):  # type: ignore[misc]
    """What `numba.njit` returns, but with one compilation for all constants of a type."""

    def enable_caching(self) -> None:
        self._cache = _Cache(self.py_func)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)

    def compile(self, sig: Any) -> Any:
        with global_compiler_lock, collector_paused():
            return super().compile(sig)


class _Unfinished(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that is left for the kernel that links it to optimise and to turn into machine code."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Plain(compiler.CompilerBase):  # type: ignore[misc]
    """numba's passes, less the slow searches for closures and array expressions, which parts do without."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [each for each in manager.passes if each[0] not in (InlineClosureLikes, NopythonRewrites)]
        manager.finalize()
        return [manager]


def part(function: Callable[..., Any]) -> Any:
    """Return `function` as a part of the kernels that call it, which pass all its arguments by position."""

    @functools.cache
    def compiled(kinds: tuple[Any, ...]) -> Any:
        flags, target = compiler.Flags(), registry.cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.error_model = False, "numpy"
        library = _Unfinished(target.codegen(), function.__name__)
        return compiler.compile_extra(target.typing_context, target, function, kinds, None, flags, {}, library, _Plain)

    def call(context: Any, *kinds: Any) -> Any:
        result = compiled(kinds)

        def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
            context.add_linking_libs([result.library])
            arguments = cgutils.unpack_tuple(builder, given[0])
            return context.call_internal(builder, result.fndesc, result.signature, arguments)

        return result.signature.return_type(types.StarArgTuple.from_types(kinds)), generate

    call.__name__ = function.__name__
    return intrinsic(call)
