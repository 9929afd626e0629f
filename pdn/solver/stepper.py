"""Time stepping on the full mesh."""

import copy
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from pdn.arrays import Floats, Ints, Sparse
from pdn.circuit.branches import Circuit
from pdn.solver._lanes import LANES, aligned, interleaved
from pdn.solver._step import GAMMA, Companion, Ports, run_steps
from pdn.solver.factor import Factor, storing
from pdn.solver.solves import Implicit, Solution

STEP_SIZES = 12  # how many factorisations a run may need
_CHUNK_VALUES = 2**19  # unknowns times steps between returns to Python


class Stepper:
    """Steps a circuit from a given state, with port currents that are linear over each step.

    Both methods are of second order. The trapezoidal rule takes one solve a step and loses no
    energy, so whatever is much faster than the step alternates for ever: a load that drives an
    inductor, for one. `damped` selects an L-stable method (two-stage SDIRK) with no such fault, at
    two solves a step.
    """

    def __init__(
        self, circuit: Circuit, inputs: Sparse, probes: Ints, start: Solution, damped: bool
    ) -> None:
        """`inputs` is (unknowns, ports), and `probes` lists the unknowns to report."""
        self._probes, self._damped = probes, damped
        self._width = max(inputs.shape)
        stores = storing(circuit)
        self._held = interleaved(circuit.inductance[stores], circuit.elastance[stores]) != 0
        self._state = np.zeros(self._held.shape)
        self._state.swapaxes(0, 1)[self._held.swapaxes(0, 1)] = start.state
        self._latest = start.voltage[probes]
        kept = lru_cache(max(STEP_SIZES + 1, 2**18 // (circuit.unknowns + 64)))
        self._at = kept(partial(_discretised, circuit, sparse.coo_array(inputs), probes, damped))

    @property
    def state(self) -> Floats:
        """Inductor currents, then capacitor voltages, after the latest step."""
        return np.asarray(self._state.swapaxes(0, 1)[self._held.swapaxes(0, 1)])

    def fork(self) -> "Stepper":
        """Return a stepper that goes on from here on its own, and shares the factorisations."""
        other = copy.copy(self)
        other._state = self._state.copy()
        return other

    def run(
        self, time: Floats, amperes: Callable[[Floats], Floats]
    ) -> Iterator[tuple[Floats, Floats]]:
        """Step through `time` (see `time_grid`), and yield chunks of (time, probe voltages).

        `amperes` maps times to port currents, (times, ports). Each chunk starts with the last
        sample of the one before.
        """
        steps = np.diff(time)
        blur = 1e-6 * steps[1:] + 4 * np.spacing(time[-1])
        changes = np.flatnonzero(np.abs(np.diff(steps)) > blur) + 1
        bounds = np.r_[0, changes, steps.size]
        sizes, most = np.diff(time[bounds]) / np.diff(bounds), max(_CHUNK_VALUES // self._width, 4)
        for begin in range(0, steps.size, most):
            chunk = time[begin : begin + most + 1]
            load = np.ascontiguousarray(amperes(chunk), dtype=float)
            out = np.empty((chunk.size, self._probes.size))
            out[0] = self._latest
            low, high = np.searchsorted(changes, [begin + 1, begin + most])
            ends = pairwise([0, *(changes[low:high] - begin), chunk.size - 1])
            for size, (first, last) in zip(sizes[low : high + 1], ends, strict=True):
                self._equal_steps(size, load[first : last + 1], out[first : last + 1])
            self._latest = out[-1].copy()
            yield chunk, out

    def _equal_steps(self, size: float, load: Floats, out: Floats) -> None:
        factor, mesh, ports = self._at(_rounded(size))
        fixed = factor.lower, factor.border, factor.upper, mesh, ports, self._damped
        x, pushed = (aligned(factor.slots // LANES + 1).ravel() for _ in range(2))
        run_steps(*fixed, self._state, x, pushed, load, out)


def _discretised(
    circuit: Circuit, inputs: Sparse, probes: Ints, damped: bool, step: float
) -> tuple[Factor, Companion, Ports]:
    implicit = Implicit(circuit, 1 / (step * (GAMMA if damped else 0.5)))
    factor = implicit.factor
    entries = factor.rows.unknown[inputs.row], inputs.col.astype(np.uint32), inputs.data * 1.0
    return factor, implicit.companion, Ports(*entries, factor.columns.unknown[probes])


def time_grid(corners: Floats, longest: float) -> Floats:
    """Return times that land on the increasing `corners`, in steps of at most `longest`.

    Each step size costs a factorisation. If equal steps between corners would need too many sizes,
    the steps are `longest` over powers of two, and corners move by 1/4096 of it at most.
    """
    gaps = np.diff(corners)
    counts = np.maximum(np.ceil(gaps / longest - 1e-6), 1).astype(np.int64)
    sizes = np.sort(gaps / counts)
    if (np.diff(sizes) > 1e-6 * sizes[1:]).sum() < STEP_SIZES:
        place = np.arange(counts.sum() + 1)
        return np.asarray(np.interp(place, np.append(0, np.cumsum(counts)), corners))
    finest = 2 ** (STEP_SIZES - 1)
    ticks = np.diff(np.round((corners - corners[0]) / longest * finest)).astype(np.int64)
    powers = 2 ** np.arange(STEP_SIZES)
    repeats = ticks[:, None] // powers
    repeats[:, :-1] %= 2
    steps = np.repeat(np.tile(powers, ticks.size), repeats.ravel())
    return np.asarray(corners[0] + np.append(0, np.cumsum(steps)) * (longest / finest))


def _rounded(step: float) -> float:
    return float(f"{step:.7g}")
