"""A rational Krylov basis for a circuit's dynamics, orthonormal in stored energy."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import count

import numpy as np

from pdn.arrays import Floats
from pdn.circuit.branches import CONTROLLER
from pdn.solver._rows import add_overlaps, subtract_rows
from pdn.solver.modes import Projection
from pdn.solver.solves import Implicit, Solution, operating_point
from pdn.solver.system import System

SMALL = 64  # a circuit with no more states than this is not reduced
NARROW = 8  # ports; more are worth combining, so that a block holds only what the load needs
_WEAKEST = 0.2  # of a block's strongest combination of ports
_FEW = 24  # rows, past which BLAS is the faster
_NEW = 1e-7  # a vector is dropped if less than this share of it lies outside the basis


class Krylov:
    """Grows a basis a round at a time, by one block at each of a few real shifts.

    A backward Euler step of a passive circuit never gains energy, and neither does its
    projection, so every model from this basis is stable.
    """

    def __init__(self, system: System, fastest: float, slowest: float) -> None:
        """Cover time scales, in seconds, from `fastest` to the circuit's own or `slowest`."""
        circuit = self.circuit = system.circuit
        self.probes = np.append(system.probes, system.watched).astype(np.int64)
        self._nodes = system.probes.size
        self.dc = operating_point(circuit, system.inputs.toarray())
        coils, caps = circuit.inductors, circuit.capacitors
        self._scale = np.sqrt(np.append(circuit.inductance[coils], 1 / circuit.elastance[caps]))
        part = circuit.part[np.append(coils, caps)]
        kept = np.isin(part, [n for n, name in enumerate(circuit.parts) if name == CONTROLLER])
        self._static = np.multiply(self.dc.state.T, self._scale, order="C")
        # Port by port, as one that is driven in volts would swamp those driven in amperes.
        power = abs((system.inputs.T @ self.dc.voltage).diagonal())
        stored = (self._static[:, ~kept] ** 2).sum(axis=1)
        own = min(power[stored > 0] / stored[stored > 0], default=0.0)
        low = max(10 * own, 1 / slowest, 1e-8 / fastest)
        spread = np.geomspace(low, max(1 / fastest, 100 * low), 4)
        self.rates = spread[::-1]  # 1/s: the next round's shifts, which a caller may aim better
        self._shift = cache(lambda rate: Implicit(circuit, rate))
        self._main = self._shift(_on_grid(spread[2]))

        self.order = 0
        self._basis = self._stepped = np.empty((0, circuit.states))
        self._output = np.empty((self.probes.size, 0))
        self._step = self._squares = np.empty((0, 0))
        self._wide = circuit.states > SMALL and len(self._static) > NARROW
        self._responses: Callable[[float], Floats] | None = None
        self._blocks: dict[float, Floats] = {}  # the latest of each shift, or of all under zero
        if circuit.states <= SMALL:
            self._extend(np.eye(circuit.states))
            self._blocks[0] = np.empty((0, circuit.states))
            return
        controller = np.zeros((kept.sum(), circuit.states))
        controller[:, kept] = np.eye(len(controller))
        # Whatever the controller does to the rest of the circuit enters through its few outputs.
        driven = self._advanced(self._main, self._extend(controller))
        self._blocks[0] = self._extend(np.vstack([self._static, driven]))

    @property
    def complete(self) -> bool:
        """Whether the basis holds all that the ports can excite, which makes the model exact."""
        return bool(self._blocks) and not any(map(len, self._blocks.values()))

    def rounds(self) -> Iterator[Projection]:
        """Yield ever larger models, until the basis is complete. See `outputs`."""
        if self._wide:
            yield self._project()
        for number in count(self._wide):
            for rate in self.rates:
                self._grow(_on_grid(rate))
            if self.complete or (number and self.order > 1.15 * len(self._step)):
                projection = self._project()
                if self.complete:  # make sure, as one shift can miss what another would find
                    self._blocks = {0: self._extend(self._stepped[: self.order])}
                    self._responses = None
                yield projection
            if self.complete:
                return

    def aim(self, responses: Callable[[float], Floats]) -> None:
        """With many ports, grow next only where the latest model is furthest from the circuit.

        `responses` maps a rate to that model's states, as columns, under the loads that matter.
        """
        if self._wide and self.order == len(self._step):
            self._responses, self._blocks = responses, {}

    @property
    def outputs(self) -> Floats:
        """The probe voltages, (nodes, order), for each output of the latest projection."""
        return self._output[: self._nodes]

    @property
    def watched(self) -> Floats:
        """The same for the system's watched unknowns."""
        return self._output[self._nodes :]

    def lift(self, state: Floats, outputs: Floats, amperes: Floats) -> Solution:
        """Return the whole circuit, given a model's state and outputs and its port currents."""
        state, outputs = np.array([state, outputs]) @ self._basis[: state.size] / self._scale
        voltage = self._main.relax(outputs[:, None]).voltage[:, 0]
        return Solution(voltage + self.dc.voltage @ amperes, state + self.dc.state @ amperes)

    def _grow(self, rate: float) -> None:
        chain = rate if self._responses else 0
        if self._responses and chain not in self._blocks:
            # The error of a response at this shift is its residual, put through the same solve.
            rows = self._residuals(self._responses(rate))
            stepped = self._shift(rate).relax_rows(rows, self._scale, self.probes[:0])[1]
            self._blocks[chain] = self._extend(rows + (self._main.rate / rate - 1) * stepped)
        elif (block := self._blocks[chain]).size:
            self._blocks[chain] = self._extend(self._advanced(self._shift(rate), block))

    def _residuals(self, states: Floats) -> Floats:
        """Step a model's `states`, and return the strongest rows in what leaves its basis."""
        order, inside = len(self._step), self._step @ states
        squares, mixes = np.linalg.eigh(states.T @ self._squares @ states - inside.T @ inside)
        mixes = mixes[:, squares > _WEAKEST**2 * squares[-1]].T
        whole = mixes @ states.T @ self._stepped[:order]
        return np.asarray(whole - mixes @ inside.T @ self._basis[:order])

    def _advanced(self, shift: Implicit, block: Floats) -> Floats:
        """Step a block. Where the step is too short to move a row, return its change."""
        stepped = shift.relax_rows(block, self._scale, self.probes[:0])[1]
        for row, before in zip(stepped, block, strict=True):
            if row @ before > 0.5:
                row -= before
        return stepped

    def _extend(self, rows: Floats) -> Floats:
        """Add what is new in `rows` to the basis, and return it."""
        basis, size = self._basis[: self.order], np.sqrt(np.vecdot(rows, rows))
        rows = np.divide(rows, size[:, None] + 1e-300, order="C")
        for least in (_NEW, 0.5):  # the second pass removes the rounding of the first
            subtract_rows(rows, basis, np.pad(_overlaps(rows, basis), ((0, 0), (0, 3))))
            squares, directions = np.linalg.eigh(_overlaps(rows, rows))
            new = squares > least**2
            rows = (directions[:, new] / np.sqrt(squares[new])).T @ rows
        order = self.order + len(rows)
        if order > len(self._basis):
            self._basis = _with_room(basis, order)
        self._basis[self.order : order], self.order = rows, order
        return np.asarray(rows)

    def _project(self) -> Projection:
        old, basis = len(self._step), self._basis[: self.order]
        if self.order > len(self._stepped):
            self._stepped = _with_room(self._stepped[:old], self.order)
        stepped = self._stepped[: self.order]
        voltage, stepped[old:] = self._main.relax_rows(basis[old:], self._scale, self.probes)
        self._output = np.hstack([self._output, voltage])
        known = np.vstack([self._step, _overlaps(basis[old:], stepped[:old])])
        self._step = np.hstack([known, _overlaps(stepped[old:], basis).T])
        if self._wide:
            squares = _overlaps(stepped[old:], stepped)
            self._squares = np.block([[self._squares, squares[:, :old].T], [squares]])
        static = _overlaps(self._static, basis).T
        return Projection(
            self._main.rate, self._step, np.eye(self.order), static, self.circuit.passive
        )


def _overlaps(few: Floats, many: Floats) -> Floats:
    if len(few) > _FEW:
        return few @ many.T
    out = np.zeros((len(few) + 1, len(many) + 3))
    add_overlaps(few, many, out)
    return out[: len(few), : len(many)]


def _with_room(rows: Floats, needed: int) -> Floats:
    # Pages that are never written take no memory, so room to spare is free.
    roomy = np.empty((min(max(4 * needed, 192), max(rows.shape[1], needed)), rows.shape[1]))
    roomy[: len(rows)] = rows
    return roomy


def _on_grid(rate: float) -> float:
    """Round to half a decade, as each shift costs a factorisation."""
    return float(10 ** (round(2 * np.log10(rate)) / 2))
