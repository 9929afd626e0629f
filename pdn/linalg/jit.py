"""How every kernel is compiled and cached.

Numba does work that these kernels do not need, and the subclasses here leave it out. If a release
of numba stops calling a method that they override, pdn just starts more slowly. The benchmark's
topic `libraries` measures what each saves.
"""

import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import caching, codegen, compiler, event
from numba.core.types.misc import unliteral

from pdn.base.progress import note

Function = TypeVar("Function", bound=Callable[..., Any])

_KERNEL_HOMES = "pdn.linalg.", "pdn.transient._"  # modules whose code a kernel can call into

# Kernels allocate nothing, so they run without reference counting. Infinity keeps its meaning, but
# NaN does not, so that minima vectorise: callers check that what they pass in is finite.
_OPTIONS = {
    "nogil": True,
    "fastmath": {"contract", "reassoc", "nsz", "nnan"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing the whole compiler, and SciPy's BLAS with it."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(AttributeError, OSError):
            return self._load_overload(signature, context)
        return super().load_overload(signature, context)


class _RoutineCode(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Waits to be optimised and made into machine code as part of a kernel."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        if self._get_module_for_linking() is not self._final_module:  # callers have their own copy
            for function in self._final_module.functions:
                if not function.is_declaration:
                    function.linkage = "available_externally"  # for which LLVM emits nothing


class _RoutineCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _RoutineCode(self.state.targetctx.codegen(), function.__name__)
        return super().compile_extra(function)


_ROUTINE = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _RoutineCompiler}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the result on disk."""
    # numba's cache watches only the function's own file. Naming the entry for the files that it
    # calls into as well keeps an upgrade from running old machine code.
    function.__qualname__ += f"_{_checksum(function.__module__):08x}"
    compiled = njit(**_OPTIONS)(function)
    with suppress(AttributeError, RuntimeError):  # the latter if no cache folder is writable
        compiled.enable_caching()
        compiled._cache.__class__ = _Cache
    return cast(Function, compiled)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call, as part of each of them."""
    return cast(Function, _for_any_constant(njit(**_ROUTINE)(function)))


def inlined(function: Function) -> Function:
    """As `routine`, for one that costs less to run than its tuples of arrays cost to pass."""
    return cast(Function, _for_any_constant(njit(forceinline=True, **_ROUTINE)(function)))


def _for_any_constant(dispatcher: Any) -> Any:
    """Keep numba from compiling a routine once more for each constant that is passed to it."""
    template = dispatcher.get_call_template

    def without_constants(arguments: Any, keywords: Any) -> Any:
        return template(tuple(map(unliteral, arguments)), keywords)

    dispatcher.get_call_template = without_constants
    return dispatcher


@cache
def _checksum(name: str) -> int:
    """Return a checksum of a module's source, and of the kernels' modules that it imports from."""
    module = sys.modules[name]
    homes = {getattr(value, "__module__", "") or "" for value in vars(module).values()}
    used = [_checksum(home) for home in sorted(homes - {name}) if home.startswith(_KERNEL_HOMES)]
    return zlib.crc32(Path(str(module.__file__)).read_bytes() + repr(used).encode())


class _Notice(event.Listener):  # type: ignore[misc]
    """Says why the first run is slow."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith("pdn."):
            self.given = True
            note("Compiling the solver for this machine; later runs skip this.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
