"""On a first run, compiles the peak search in a second process.

It is half of all that a sign-off compiles, and numba compiles one function at a time in a process.
The two processes share numba's cache on disk. If the second one fails, the first compiles as usual.
"""

import atexit
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from pdn.load.drive import Drive
from pdn.load.program import Load
from pdn.reduction.model import ReducedModel
from pdn.transient._search import search
from pdn.transient.march import March
from pdn.transient.moments import mean_products
from pdn.transient.search import Search

_STARTING = Lock()


@contextmanager
def compiling_search() -> Iterator[None]:
    """Have the search compiled by the time that a block of other work ends."""
    with _STARTING:
        process = _second_process()
    yield
    if process and process.poll() is None:
        march = _smallest_march()  # while waiting, compile what follows the search
        march.at(np.zeros(1))
        mean_products(march.model, march.drive)
        process.wait()


@cache
def _second_process() -> "subprocess.Popen[bytes] | None":
    dispatcher: Any = search
    folder, name = dispatcher.stats.cache_path, dispatcher.py_func.__qualname__
    if not folder or any(Path(folder).glob(f"*{name}*")) or os.cpu_count() == 1:
        return None
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],  # -P keeps the working folder off its path
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    atexit.register(process.wait)
    atexit.register(process.kill)  # which runs first
    return process


def _smallest_march() -> March:
    real, imaginary = np.ones((1, 1)), np.full((1, 1), 1j)
    model = ReducedModel(np.array([-1 + 1j]), imaginary, imaginary, real, real, 0.0)
    return March(model, Drive.direct(Load.from_points([0, 1], [0, 1])))


if __name__ == "__main__":
    Search(_smallest_march(), tolerance=0.1).envelope(np.array([0.0, 1.0]))
