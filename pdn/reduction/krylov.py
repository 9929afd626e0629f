"""Block rational Krylov projection at real shifts, orthonormal in stored energy.

Scale each state by `sqrt(L)` or `sqrt(C)`, so that its squared length is twice the stored energy.
Let `M(s)` be a backward Euler step of `1 / s` seconds and `X0` the ports' DC states. The basis `V`
is an orthonormal one for

    X0,  M(s1) X0,  M(s2) M(s1) X0,  ...

and the model is the Galerkin projection of the step at one shift, `V M(s0) V'`. Vectors are rows.

That step never gains energy in a passive circuit, and so neither does its projection: every model
from this basis is stable. A controller's states store no real energy, so they are kept whole.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import count

import numpy as np

from pdn.base.arrays import Bools, Floats, batches
from pdn.circuit.branches import Circuit
from pdn.circuit.labels import Role
from pdn.circuit.system import System
from pdn.linalg.backward_euler import BackwardEuler
from pdn.linalg.products import inner_products
from pdn.linalg.simd import LANES
from pdn.linalg.solves import operating_point
from pdn.reduction.basis import Basis
from pdn.reduction.modes import Projection

SMALL = 64  # a circuit with no more states than this is not reduced
FEW_PORTS = 8  # more are worth combining, so that a block holds only what the load needs
_WEAKEST_RESIDUAL = 0.2  # of the strongest; weaker combinations of ports wait for a later round
_GROWTH = 1.15  # the basis grows this much between models, so that their difference says something
_WIDEST_BAND = 1e8  # the largest shift over the smallest, so that half the digits survive
_ALL_SHIFTS = 0.0  # the key of the one block that every shift takes in turn
_CACHED_UNKNOWNS = 2**19  # over all the factorisations that are kept for later rounds
_NO_UNKNOWNS = np.empty(0, dtype=np.int64)


class Krylov:
    """Grows a basis a round at a time, by one block at each of a few real shifts.

    Attributes
    ----------
    shifts : ndarray
        The next round's, in 1/s. A caller may aim them better between rounds.
    combined : bool
        Whether the basis holds only some combinations of the ports' DC states.
    growth : float
        The least ratio of one model's order to that of the one before.
    scale : ndarray
        `sqrt(L)` or `sqrt(C)` for each state.
    basis : Basis
        `V`.
    dc : CircuitState
        The operating point for one unit at each port.
    projected : BackwardEuler
        The step that is projected, `M(s0)`.
    """

    def __init__(
        self, system: System, fastest: float, slowest: float, combinations: Floats | None = None
    ) -> None:
        """Cover time scales, in seconds, from `fastest` to the circuit's own or `slowest`.

        Given `combinations` of the ports, as rows, start from their DC states only. See `admit`.
        """
        self.system, self.growth, self.combined = system, _GROWTH, combinations is not None
        circuit = self.circuit = system.circuit
        self.dc = operating_point(circuit, system.B)
        inductance = circuit.inductance[circuit.inductors]
        self.scale = np.sqrt(np.append(inductance, 1 / circuit.elastance[circuit.capacitors]))
        self._dc_states = self.dc.state.T  # X0, but for `scale`
        in_controller = _controller_states(circuit)

        self.shifts, shift = self._first_shifts(fastest, slowest, self._own_rate(in_controller))
        self.projected = BackwardEuler(circuit, _on_grid(shift))
        cache = lru_cache(cached_factors(circuit))
        self._factored = cache(partial(BackwardEuler, circuit))

        self.basis = Basis(circuit.states)
        self._outputs = np.empty((system.C.shape[0], 0))  # the system's rows of V M(s0)'
        self._step = np.empty((0, 0))  # V M(s0) V', as of the latest projection
        self._stepped_gram = np.empty((0, 0))  # V M(s0)' M(s0) V', only with many ports
        self._many_ports = self.combined or (
            circuit.states > SMALL and len(self._dc_states) > FEW_PORTS
        )
        self._excited: Callable[[float], Floats] | None = None
        self._static = np.empty((0, len(self._dc_states)))  # V X0, as of the latest projection
        first = self._dc_states if combinations is None else combinations @ self._dc_states
        first = self._first_block(first * self.scale, in_controller)
        self._latest_blocks = {_ALL_SHIFTS: first}  # by shift

    @property
    def order(self) -> int:
        return len(self.basis)

    @property
    def complete(self) -> bool:
        """Whether the basis holds all that the ports can excite, which makes the model exact."""
        blocks = self._latest_blocks.values()
        return bool(blocks) and all(len(block) == 0 for block in blocks)

    @property
    def outputs(self) -> Floats:
        """The system's outputs, (outputs, order), for each output of the latest projection."""
        return self._outputs[: self.system.outputs]

    @property
    def sensed(self) -> Floats:
        """The same for the system's sensed rows."""
        return self._outputs[self.system.outputs :]

    def rounds(self) -> Iterator[Projection]:
        """Yield ever larger models, until the basis is complete. See `outputs`."""
        if self._many_ports:  # the first block is large, and a model of it shows where to go on
            yield self._project()
        for number in count(1 if self._many_ports else 0):
            for shift in self.shifts:
                self._grow(_on_grid(shift))
            if self.complete or (number and self.order > self.growth * len(self._step)):
                projection = self._project()
                if self.complete:  # make sure, as one shift can miss what another would find
                    stepped = self._stepped(self.basis.combine(np.eye(self.order)))
                    self._latest_blocks = {_ALL_SHIFTS: self.basis.extend(stepped)}
                    self._excited = None
                yield projection
            if self.complete:
                return

    def aim(self, excited: Callable[[float], Floats]) -> None:
        """With many ports, grow next only where the latest model is furthest from the circuit.

        `excited` maps a shift to that model's states, as columns, under the loads that matter.
        """
        if self._many_ports and self.order == len(self._step):
            self._excited, self._latest_blocks = excited, {}

    def left_out(self, combinations: Floats) -> Floats:
        """Multiply rows over the ports by `X0' (I - V' V) X0`, for the latest projection's `V`.

        That is the Gram matrix of what the basis lacks of the ports' DC states.
        """
        whole = inner_products(combinations @ self._dc_states * self.scale**2, self._dc_states)
        return np.asarray(whole - combinations @ self._static.T @ self._static)

    def admit(self, combinations: Floats, shifts: Floats) -> None:
        """Add the DC states of more combinations of the ports, and a block at each shift."""
        block = self.basis.extend(combinations @ self._dc_states * self.scale)
        for shift in shifts:
            block = self.basis.extend(self._next_block(self._step_at(_on_grid(shift)), block))

    def _first_shifts(self, fastest: float, slowest: float, own: float) -> tuple[Floats, float]:
        """Return the first round's shifts, and the one to project, given the circuit's own rate."""
        lowest = max(10 * own, 1 / slowest, 1 / _WIDEST_BAND / fastest)
        rising = np.geomspace(lowest, max(1 / fastest, 100 * lowest), 4)
        return rising[::-1], rising[2]

    def _step_at(self, shift: float) -> BackwardEuler:
        return self.projected if shift == self.projected.rate else self._factored(shift)

    def _stepped(self, rows: Floats) -> Floats:
        return self.projected.step_rows(rows, self.scale, _NO_UNKNOWNS)[1]

    def _step_and_read(self, rows: Floats) -> tuple[Floats, Floats]:
        """Apply `M(s0)`. Return the system's outputs after it, as columns, and the new rows."""
        readout = self.system.readout
        picked, rows = self.projected.step_rows(rows, self.scale, readout.unknowns)
        if readout.states.size:
            states = rows[:, readout.states] / self.scale[readout.states]
            picked = np.vstack([picked, states.T])
        return readout.combine(picked), rows

    def _own_rate(self, in_controller: Bools) -> float:
        """Estimate the circuit's slowest rate, in 1/s, as its DC loss over its stored energy."""
        # Port by port, as one that is driven in volts would swamp those driven in amperes.
        power = abs(self.system.B.multiply(self.dc.voltage).sum(axis=0))
        weight = self.scale**2 * ~in_controller
        stored = np.einsum("ps,ps,s->p", self._dc_states, self._dc_states, weight)
        return float(min(power[stored > 0] / stored[stored > 0], default=0.0))

    def _first_block(self, dc_states: Floats, in_controller: Bools) -> Floats:
        """Start the basis, and return the block to grow from."""
        states = self.circuit.states
        if states <= SMALL:
            self.basis.extend(np.eye(states))
            return np.empty((0, states))
        controller = np.zeros((in_controller.sum(), states))
        controller[:, in_controller] = np.eye(len(controller))
        # Whatever the controller does to the rest of the circuit enters through its few outputs.
        driven = self._next_block(self.projected, self.basis.extend(controller))
        return self.basis.extend(np.vstack([dc_states, driven]))

    def _grow(self, shift: float) -> None:
        key = shift if self._excited else _ALL_SHIFTS
        if self._excited and key not in self._latest_blocks:
            # The error of a response at this shift is its residual, put through the same solve.
            residuals = self._residuals(self._excited(shift))
            _, stepped = self._step_at(shift).step_rows(residuals, self.scale, _NO_UNKNOWNS)
            errors = residuals + (self.projected.rate / shift - 1) * stepped
            self._latest_blocks[key] = self.basis.extend(errors)
        elif self._latest_blocks[key].size:
            block = self._next_block(self._step_at(shift), self._latest_blocks[key])
            self._latest_blocks[key] = self.basis.extend(block)

    def _residuals(self, states: Floats) -> Floats:
        """Step a model's `states`, and return the strongest rows in what leaves its basis."""
        inside = self._step @ states
        outside_gram = states.T @ self._stepped_gram @ states - inside.T @ inside
        squares, combinations = np.linalg.eigh(outside_gram)
        strongest = combinations[:, squares > _WEAKEST_RESIDUAL**2 * squares[-1]].T
        whole = self._stepped(self.basis.combine(strongest @ states.T))
        return whole - self.basis.combine(strongest @ inside.T)

    def _next_block(self, step: BackwardEuler, block: Floats) -> Floats:
        """Step a block. Where that hardly moves a row, return its change, lest it be deflated."""
        _, stepped = step.step_rows(block, self.scale, _NO_UNKNOWNS)
        for row, before in zip(stepped, block, strict=True):
            if row @ before > 0.5:
                row -= before
        return stepped

    def _project(self) -> Projection:
        """Bring `V M(s0) V'` and the outputs up to date with the rows added since last time.

        To keep `M(s0) V'` would double the memory. So new rows meet old ones through the transpose.
        """
        old, order = len(self._step), self.order
        grown, identity = (0, order - old), np.eye(order)
        self._step, self._outputs = (
            np.pad(self._step, grown),
            np.pad(self._outputs, ((0, 0), grown)),
        )
        self._static = np.pad(self._static, (grown, (0, 0)))
        if self._many_ports:
            self._stepped_gram = np.pad(self._stepped_gram, grown)
        transposed = partial(self.projected.step_rows_transposed, scale=self.scale)
        for batch in batches(order - old, self.circuit.states, LANES):
            new = slice(old + batch.start, old + batch.stop)
            rows = self.basis.combine(identity[new])
            self._static[new] = inner_products(rows * self.scale, self._dc_states)
            if old:
                self._step[new] = self.basis.coordinates(transposed(rows))
            self._outputs[:, new], rows = self._step_and_read(rows)
            self._step[:, new] = self.basis.coordinates(rows).T
            if self._many_ports:
                gram = self.basis.coordinates(transposed(rows))
                self._stepped_gram[new], self._stepped_gram[:, new] = gram, gram.T
        rate, passive = self.projected.rate, self.circuit.passive
        return Projection(rate, self._step, identity, self._static, passive)


def cached_factors(circuit: Circuit) -> int:
    """Return how many shifts keep their factorisation, besides the one that is projected."""
    return _CACHED_UNKNOWNS // (circuit.unknowns + 1)


def _controller_states(circuit: Circuit) -> Bools:
    return circuit.of_kind(Role.CONTROLLER)[np.append(circuit.inductors, circuit.capacitors)]


def _on_grid(shift: float) -> float:
    """Round to half a decade, as each shift costs a factorisation."""
    return float(10 ** (round(2 * np.log10(shift)) / 2))
