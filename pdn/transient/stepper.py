"""Time stepping on the full mesh, by the trapezoidal rule or by a two-stage SDIRK method.

For `x' = p x` and `w = p h`, one step of `h` seconds multiplies `x` by

    trapezoidal     (1 + w / 2) / (1 - w / 2)                       -> -1 as w -> -inf
    SDIRK           (1 + (1 - 2 gamma) w) / (1 - gamma w)^2         ->  0, with gamma = 1 - 2^-0.5

Both are of second order. The first takes one solve a step and loses no energy, so whatever is much
faster than the step alternates for ever: a load that drives an inductor, for one. The second is
L-stable and has no such fault, at two solves a step. `_step.py` has the stages.
"""

import copy
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from scipy import sparse

from pdn.base.arrays import Floats, Ints
from pdn.circuit.system import System
from pdn.linalg.backward_euler import BackwardEuler, Companion
from pdn.linalg.factor import Factor, storing
from pdn.linalg.simd import LANES, aligned, interleaved
from pdn.linalg.solves import CircuitState
from pdn.transient._step import GAMMA, Terminals, run_steps

STEP_SIZES = 12  # how many factorisations a run may need
_CHUNK_VALUES = 2**19  # unknowns times steps between returns to Python
_CACHED_UNKNOWNS = 2**18  # a small circuit keeps more factorisations, up to this many unknowns
_SAME_STEP = 1e-6  # steps that differ by less than this share one factorisation

PortValues: TypeAlias = Callable[[Floats], Floats]  # from times to (times, ports)


class Stepper:
    """Steps a system from a given state, with port values that are linear over each step."""

    def __init__(self, system: System, start: CircuitState, damped: bool) -> None:
        """`damped` selects the SDIRK method. Rows that are only sensed are left out."""
        self._system, self._damped = system.without_sensed(), damped
        circuit, readout = system.circuit, self._system.readout
        stores = storing(circuit)
        is_state = interleaved(circuit.inductance[stores], circuit.elastance[stores]) != 0
        # Where each state lies in the kernel's array: the currents first, and then the voltages.
        kind, group, lane = np.nonzero(is_state.swapaxes(0, 1))
        self._places = group, kind, lane
        self._state = np.zeros(is_state.shape)
        self._state[self._places] = start.state
        self._latest = np.append(start.voltage[readout.unknowns], start.state[readout.states])

        reported = np.column_stack([axis[readout.states] for axis in self._places])
        cache = lru_cache(max(STEP_SIZES + 1, _CACHED_UNKNOWNS // (circuit.unknowns + 64)))
        entries = sparse.coo_array(system.B)
        self._sizes: dict[str, float] = {}
        self._factored = cache(partial(_factored, self._system, entries, reported, damped))

    @property
    def state(self) -> Floats:
        """Inductor currents, then capacitor voltages, after the latest step."""
        return np.asarray(self._state[self._places])

    def fork(self) -> "Stepper":
        """Return a stepper that goes on from here on its own, and shares the factorisations."""
        other = copy.copy(self)
        other._state = self._state.copy()
        return other

    def run(self, time: Floats, amperes: PortValues) -> Iterator[tuple[Floats, Floats]]:
        """Step through `time` (see `time_grid`), a chunk at a time.

        Yields
        ------
        time : ndarray
            Each chunk starts with the last sample of the one before.
        outputs : ndarray
            (times, outputs).
        """
        system, steps = self._system, np.diff(time)
        rounding = _SAME_STEP * steps[1:] + 4 * np.spacing(time[-1])
        changes = np.flatnonzero(np.abs(np.diff(steps)) > rounding) + 1
        bounds = np.r_[0, changes, steps.size]
        sizes = np.diff(time[bounds]) / np.diff(bounds)  # of each stretch of equal steps
        most = max(_CHUNK_VALUES // max(system.B.shape), 4)
        for begin in range(0, steps.size, most):
            chunk = time[begin : begin + most + 1]
            load = np.ascontiguousarray(amperes(chunk), dtype=float)
            picked = np.empty((chunk.size, self._latest.size))
            picked[0] = self._latest
            low, high = np.searchsorted(changes, [begin + 1, begin + most])
            ends = pairwise([0, *(changes[low:high] - begin), chunk.size - 1])
            for size, (first, last) in zip(sizes[low : high + 1], ends, strict=True):
                self._equal_steps(size, load[first : last + 1], picked[first : last + 1])
            self._latest = picked[-1].copy()
            outputs = system.readout.combine(picked.T).T
            yield chunk, outputs if system.D is None else outputs + load @ system.D.T

    def outputs(self, time: Floats, amperes: PortValues) -> Floats:
        """Step through `time`, and return the outputs at every one, (times, outputs)."""
        first, *later = (outputs for _, outputs in self.run(time, amperes))
        return np.vstack([first, *(chunk[1:] for chunk in later)])

    def _equal_steps(self, size: float, load: Floats, out: Floats) -> None:
        # Like sizes share the first of them. A rounded one would shift the phase of a long ring.
        factor, mesh, terminals = self._factored(self._sizes.setdefault(f"{size:.7g}", float(size)))
        fixed = factor.lower, factor.border, factor.upper, mesh, terminals, self._damped
        x, rhs = (aligned(factor.slots // LANES + 1).ravel() for _ in range(2))
        run_steps(*fixed, self._state, x, rhs, load, out)


def solution_after(
    system: System, state: Floats, time: Floats, amperes: PortValues
) -> CircuitState:
    """Take a few damped steps from `state`, and return the whole circuit at the last time."""
    circuit = system.circuit
    whole = System.at_nodes(circuit, system.B, np.arange(circuit.unknowns))
    stepper = Stepper(whole, CircuitState(np.zeros(circuit.unknowns), state), damped=True)
    return CircuitState(stepper.outputs(time, amperes)[-1], stepper.state)


def _factored(
    system: System, B: sparse.coo_array, states: Ints, damped: bool, step: float
) -> tuple[Factor, Companion, Terminals]:
    stage = BackwardEuler(system.circuit, 1 / (step * (GAMMA if damped else 0.5)))
    terminals = Terminals(
        row=stage.factor.rows.unknown[B.row],
        port=B.col.astype(np.uint32),
        weight=B.data.astype(float),
        unknowns=stage.factor.columns.unknown[system.readout.unknowns],
        states=states,
    )
    return stage.factor, stage.companion, terminals


def time_grid(breakpoints: Floats, longest: float) -> Floats:
    """Return times that land on the increasing `breakpoints`, in steps of at most `longest`.

    Each step size costs a factorisation. If equal steps between breakpoints would need too many
    sizes, the steps are `longest` over powers of two, and breakpoints move by 1/4096 of it at most.
    """
    gaps = np.diff(breakpoints)
    counts = np.maximum(np.ceil(gaps / longest - _SAME_STEP), 1).astype(np.int64)
    sizes = np.sort(gaps / counts)
    if (np.diff(sizes) > _SAME_STEP * sizes[1:]).sum() < STEP_SIZES:
        place = np.arange(counts.sum() + 1)
        return np.asarray(np.interp(place, np.append(0, np.cumsum(counts)), breakpoints))

    # Each gap is a whole number of ticks, and is crossed by the binary digits of that number.
    ticks_in_longest = 2 ** (STEP_SIZES - 1)
    tick = longest / ticks_in_longest
    ticks = np.diff(np.round((breakpoints - breakpoints[0]) / tick)).astype(np.int64)
    powers = 2 ** np.arange(STEP_SIZES)
    repeats = ticks[:, None] // powers
    repeats[:, :-1] %= 2
    steps = np.repeat(np.tile(powers, ticks.size), repeats.ravel())
    return np.asarray(breakpoints[0] + np.append(0, np.cumsum(steps)) * tick)
