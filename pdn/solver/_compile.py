"""How every kernel is compiled and cached."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they run without reference counting. Infinity keeps its meaning, but
# NaN does not, so that minima vectorise: callers check that what they pass in is finite.
_OPTIONS = {
    "nogil": True,
    "fastmath": {"contract", "reassoc", "nsz", "nnan"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the result on disk."""
    # numba's cache watches only the function's own file. Naming the entry for the files that it
    # calls into as well keeps an upgrade from running old machine code.
    function.__qualname__ += f"_{_checksum(function.__module__):08x}"
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither the installation nor the user's cache folder is writable
        return cast(Function, njit(**_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Compile a function that only kernels call; it compiles faster without a way in from Python."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """As `routine`, for one that costs less to run than its tuples of arrays cost to pass."""
    return cast(Function, njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


@cache
def _checksum(name: str) -> int:
    module = sys.modules[name]
    homes = {getattr(value, "__module__", "") or "" for value in vars(module).values()}
    used = [_checksum(home) for home in sorted(homes - {name}) if home.startswith("pdn.solver._")]
    return zlib.crc32(Path(str(module.__file__)).read_bytes() + repr(used).encode())


class _Notice(event.Listener):  # type: ignore[misc]
    """Says why the first run is slow."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith("pdn."):
            self.given = True
            print("Compiling the solver for this machine; later runs skip this.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
