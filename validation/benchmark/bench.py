"""What the benchmark's rows share: the yardstick, timed processes and the row itself."""

import json
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

PRESET = ("signoff", "gpu-700w", "llama3-70b-chat", "-o", "run.h5", "--json")
GIGABYTE = 1e9
_LONG_JOB = 5.0  # s
# A process starts with its parent's peak memory on its record, so a small one does the launching.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds = time.perf_counter() - start
print("", os.waitstatus_to_exitcode(status), seconds, usage.ru_maxrss, file=sys.stderr)
"""


@dataclass(frozen=True)
class Row:
    job: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool:
        return (self.at_least or 0) <= self.value <= (self.at_most or np.inf)

    def __str__(self) -> str:
        def shown(number: float) -> str:
            return f"{float(f'{number:.3g}'):,.10g}{self.unit}"

        target = f"{shown(self.at_most)} or less" if self.at_most else ""
        target = f"{shown(self.at_least)} or more" if self.at_least else target
        outcome = ("yes" if self.met else "**no**") if target else ""
        return f"| {self.job} | {shown(self.value)} | {target} | {outcome} | {self.detail} |"


@dataclass(frozen=True)
class Timed:
    seconds: float
    memory: float  # peak resident bytes
    output: str

    @property
    def json(self) -> dict:
        return json.loads(self.output)


@dataclass
class Bench:
    folder: Path  # scratch, and the working folder of every process
    data: Path | None

    @cached_property
    def yardstick(self) -> float:
        """Seconds for one SuperLU solve of a 70 x 70 grid Laplacian."""
        line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(70, 70))
        factors, rhs = splu(sparse.kronsum(line, line, "csc"), "MMD_AT_PLUS_A"), np.ones(4900)
        # Each answer is dropped at once: keeping them would charge SuperLU for fresh memory.
        return min(timeit.repeat(lambda: factors.solve(rhs), number=1000, repeat=7)) / 1000

    @cached_property
    def preset(self) -> Timed:
        """The main job, after one run to warm the compile cache."""
        return self.pdn(*PRESET, runs=6)

    def variant(self, *settings: str, runs: int = 3) -> Timed:
        """The main job with `KEY=VALUE` settings."""
        return self.pdn(*PRESET, *(f"--set={setting}" for setting in settings), runs=runs)

    def pdn(self, *arguments: object, runs: int = 3, **environment: str) -> Timed:
        return self.python("-m", "pdn", *arguments, runs=runs, **environment)

    def python(self, *arguments: object, runs: int = 3, **environment: str) -> Timed:
        """Time a whole process, and return the fastest run. A long job runs once."""
        command = [sys.executable, *map(str, arguments)]
        timed = [self._once(command, environment)]
        while len(timed) < runs and min(run.seconds for run in timed) < _LONG_JOB:
            timed.append(self._once(command, environment))
        return min(timed, key=lambda run: run.seconds)

    def _once(self, command: list[str], environment: dict[str, str]) -> Timed:
        # An installed copy has its bytecode, so a checkout must be allowed to keep its own.
        environment = {"PYTHONDONTWRITEBYTECODE": ""} | environment
        launched = [sys.executable, "-S", "-c", _LAUNCHER, *command]
        done = subprocess.run(
            launched, cwd=self.folder, env=os.environ | environment, capture_output=True, text=True
        )
        code, seconds, kilobytes = map(float, done.stderr.split()[-3:])
        if code not in (0, 1, 3) or "Traceback" in done.stderr:
            raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
        if "Compiling" in done.stderr and "NUMBA_CACHE_DIR" not in environment:
            return self._once(command, environment)  # which finds the cache warm
        return Timed(seconds, kilobytes * 1024, done.stdout)


def best(job: Callable[[], object], runs: int = 3) -> float:
    """Return the seconds of the fastest of several calls."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)
