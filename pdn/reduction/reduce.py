"""Reduces a circuit in three stages, which share one tolerance.

1. Rational Krylov projection, grown until it converges (`convergence.py`).
2. Principal components of the outputs, which leave a few spatial patterns (`_spatial_basis`).
3. Balanced truncation of the modes (`balance.py`).

By the triangle inequality, at every output and for every load within the limits,

    |mesh - model| <= projection error + rounding + spatial error + truncation error

The last two are bounds. The first two are estimates, and so `Model.error` is one too. Many
ports that share a few currents (`combinations.py`) skip the second stage, and estimate the
error of the third.

Every output is held to the same number. For a system whose groups have different tolerances, reduce
`System.normalised`, as the engines do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from pdn.base.arrays import Complexes, Floats, batches
from pdn.base.background import second_core
from pdn.base.errors import InputError
from pdn.base.progress import stage
from pdn.circuit.system import System
from pdn.linalg.backward_euler import BackwardEuler
from pdn.linalg.solves import CircuitState
from pdn.load.drive import Drive
from pdn.reduction.balance import truncated
from pdn.reduction.basis import Basis
from pdn.reduction.bound import bounding_root
from pdn.reduction.combinations import with_lone_ports_shared, worth_combining
from pdn.reduction.convergence import check_order, converge, sample_rows
from pdn.reduction.edge_sum import edge_sum
from pdn.reduction.excitation import Excitation, excitation
from pdn.reduction.krylov import FEW_PORTS, SMALL, Krylov
from pdn.reduction.memory import require_room, usual_order
from pdn.reduction.model import TOO_WIDE, ReducedModel
from pdn.reduction.modes import Modes
from pdn.reduction.ramps import real_rows

# Shares of the tolerance. Truncation also gets whatever the others leave unused.
_KRYLOV, _SPATIAL, _TRUNCATION, _ROUNDING = 0.4, 0.2, 0.39, 0.01
_COMBINED_KRYLOV = 0.85  # with no spatial stage, and an error that falls slowly
_SENSED = 0.25  # of the tolerance: how far truncation may then move a sensed row
_PRECISION = 1e-15  # a few units in the last place
_HARMLESS_ROUNDING = 1e-6  # V; less is never refused, however small the tolerance


@dataclass(frozen=True, eq=False)
class Lifting:
    """What it takes to rebuild the whole circuit from the untruncated Krylov model."""

    # Its patterns are the Krylov outputs and then the Krylov states; it has no basis.
    model: ReducedModel
    basis: Basis
    scale: Floats  # (states,)
    step: BackwardEuler  # the one that was projected
    dc: CircuitState  # for one unit at each port

    def solution(self, modes: Complexes, amperes: Floats) -> CircuitState:
        """Return the whole circuit, given the state of `model` and the port currents."""
        in_basis = (self.model.shape @ modes).real.reshape(2, -1)
        step_earlier, state = self.basis.combine(in_basis) / self.scale
        # Node voltages are no states: they come from stepping to this instant.
        voltage = self.step.step(step_earlier[:, None]).voltage[:, 0]
        return CircuitState(voltage + self.dc.voltage @ amperes, state + self.dc.state @ amperes)


@dataclass(frozen=True, eq=False)
class Reduction:
    """The small model that does the work, and two views of the larger one that it came from."""

    model: ReducedModel
    sensed: ReducedModel  # its outputs are the system's sensed rows, and it has no error figure
    lifting: Lifting

    def without_basis(self) -> "Reduction":
        """Let go of the Krylov basis, which is most of the memory. Only `lifting` needs it."""
        return replace(self, lifting=replace(self.lifting, basis=Basis(0)))


Reducer: TypeAlias = Callable[[System, Drive, float], Reduction]


def reduce_for(system: System, drive: Drive, tolerance: float) -> Reduction:
    """Reduce for every load that keeps within a drive's range, slew and spacing."""
    return reduce(system, excitation(drive), tolerance)


@stage("Reducing the circuit")
def reduce(system: System, load: Excitation, tolerance: float) -> Reduction:
    """Reduce a system to `tolerance` volts, for every load in a family.

    Returns
    -------
    Reduction
        Its error is above `tolerance` only if rounding kept the model from converging.
    """
    require_room(system, usual_order(system, load))
    ports = load.amplitude.size
    if ports <= FEW_PORTS:
        return _reduce(system, load, tolerance, lambda: None)
    combine = worth_combining(system, load)
    if not combine:
        check_order(2 * ports, system.circuit.states)
    # Many ports make calls into LAPACK that last seconds, during which Ctrl-C would go unheard.
    with second_core() as background:
        method = _reduce_combined if combine else _reduce
        return background.start(method, system, load, tolerance, background.check).result()


def _reduce(
    system: System, load: Excitation, tolerance: float, check: Callable[[], None]
) -> Reduction:
    krylov = Krylov(system, load.smoothing / 100, load.duration)
    rate, modes, vectors, error = converge(krylov, load, _KRYLOV * tolerance, check)
    error += _rounding_error(modes, krylov.outputs, load, tolerance)
    static, sensed, lifting = _untruncated(system, krylov, modes, vectors, error)

    outputs = krylov.outputs
    if system.circuit.states <= SMALL and len(outputs) <= SMALL:
        modes = modes._replace(shape=outputs @ modes.shape)
        return Reduction(
            ReducedModel.of(modes, static, np.eye(len(outputs)), error), sensed, lifting
        )

    basis, spatial_error = _spatial_basis(modes, outputs, static, load, _SPATIAL * tolerance)
    gram = basis.T @ basis + 1e-200 * np.eye(basis.shape[1])
    modes = modes._replace(shape=np.linalg.solve(gram, basis.T @ outputs) @ modes.shape)
    static = np.asarray(np.linalg.solve(gram, basis.T @ static), float)
    error += spatial_error
    if load.total and modes.poles.size:
        allowed = max(_TRUNCATION * tolerance, 0.999 * tolerance - error)
        modes, truncation_error = truncated(modes, basis, load, rate, allowed)
        error += truncation_error
    return Reduction(ReducedModel.of(modes, static, basis, error), sensed, lifting)


def _reduce_combined(
    system: System, load: Excitation, tolerance: float, check: Callable[[], None]
) -> Reduction:
    """Keep every port's DC response as a pattern of its own, as few of them could be spared."""
    load = with_lone_ports_shared(load)
    krylov = Krylov(system, load.smoothing / 100, load.duration, load.shared)
    rate, modes, vectors, error = converge(krylov, load, _COMBINED_KRYLOV * tolerance, check)
    error += _rounding_error(modes, krylov.outputs, load, tolerance)
    static, sensed, lifting = _untruncated(system, krylov, modes, vectors, error)

    if rows := len(krylov.sensed):  # these few rows are marched over the whole load too
        whole, identity = modes._replace(shape=krylov.sensed @ modes.shape), np.eye(rows)
        few, _ = truncated(whole, identity, load, rate, _SENSED * tolerance, edge_sum)
        sensed = ReducedModel.of(few, sensed.static, identity, 0.0)

    outputs = krylov.outputs
    if (allowed := 0.999 * tolerance - error) > 0:
        modes, truncation_error = truncated(modes, outputs, load, rate, allowed, edge_sum)
        error += truncation_error
    span = np.linalg.svd(real_rows(modes.shape).T, full_matrices=False)[0][:, : modes.poles.size]
    basis, ports = np.hstack([outputs @ span, static]), static.shape[1]
    shape = np.pad(span.T @ modes.shape, ((0, ports), (0, 0)))
    static = np.eye(len(shape), ports, -span.shape[1])
    if len(basis) <= len(shape):
        basis, shape, static = np.eye(len(basis)), basis @ shape, basis @ static
    model = ReducedModel.of(modes._replace(shape=shape), static, basis, error)
    return Reduction(model, sensed, lifting)


def _untruncated(
    system: System, krylov: Krylov, modes: Modes, vectors: Complexes, error: float
) -> tuple[Floats, ReducedModel, Lifting]:
    """Return the outputs' DC gain, the model of the sensed rows, and the lifting."""
    static, sensed_static = np.split(system.dc_gain(*krylov.dc), [system.outputs])
    sensed_modes = modes._replace(shape=krylov.sensed @ modes.shape)
    sensed = ReducedModel.of(sensed_modes, sensed_static, np.eye(len(sensed_static)), 0.0)
    with_states = modes._replace(shape=np.vstack([modes.shape, vectors]))
    no_static = np.zeros((len(with_states.shape), static.shape[1]))
    whole = ReducedModel.of(with_states, no_static, np.empty((0, 0)), error)
    return static, sensed, Lifting(whole, krylov.basis, krylov.scale, krylov.projected, krylov.dc)


def _rounding_error(modes: Modes, outputs: Floats, load: Excitation, tolerance: float) -> float:
    """Allow for a slow mode under a fast ramp, which is a small difference of large numbers.

    A ramp drives a mode towards the state `gain slew / pole`, which the march adds and takes away.
    """
    slew = abs(load.at(0)).sum(axis=1) / load.smoothing
    largest_output = abs(sample_rows(outputs) @ modes.shape).max(axis=0)
    error = _PRECISION * float(largest_output @ (abs(modes.gain) @ slew / abs(modes.poles)))
    if error > max(tolerance / 4, _HARMLESS_ROUNDING):
        raise InputError(TOO_WIDE)
    return max(error, _ROUNDING * tolerance)


def _spatial_basis(
    modes: Modes, outputs: Floats, static: Floats, load: Excitation, allowed: float
) -> tuple[Floats, float]:
    """Find the few patterns that span the outputs to within `allowed` volts.

    An output is a dynamic part, within the length of its row of `bounding_rows`, plus a static
    part, within `sqrt(ports) |static * largest|`. Since `x + y <= sqrt(2 (x^2 + y^2))`, the length
    of its row of `rows` below bounds it. All this is linear, so what a projection leaves of that
    row bounds what it leaves of the output.

    Returns
    -------
    basis : ndarray
        (outputs, rank).
    error : float
        A bound, in volts.
    """
    root, ports = bounding_root(modes, outputs.T @ outputs, load), static.shape[1]
    parts, weight = batches(len(outputs), len(root) + ports), load.largest * ports**0.5

    def rows(own: slice) -> Floats:
        return np.asarray(2**0.5 * np.hstack([outputs[own] @ root, static[own] * weight]))

    weakest_first = np.linalg.eigh(sum(part.T @ part for part in map(rows, parts)))[1]
    dropped = [np.cumsum((rows(own) @ weakest_first) ** 2, axis=1).max(axis=0) for own in parts]
    error_by_rank = np.append(np.sqrt(np.max(dropped, axis=0))[::-1], 0)
    rank = max(int((error_by_rank > allowed).sum()), 1)
    basis, kept = np.empty((len(outputs), rank)), weakest_first[:, ::-1][:, :rank].copy()
    for own in parts:
        basis[own] = rows(own) @ kept
    return basis, error_by_rank[rank]
