"""Reduces a circuit until no load within given limits can tell the model from the mesh."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from pdn.arrays import Complexes, Floats
from pdn.background import second_core
from pdn.errors import InputError, UnstableError
from pdn.load.drive import Drive
from pdn.solver.balance import truncated
from pdn.solver.krylov import NARROW, SMALL, Krylov
from pdn.solver.modes import (
    Excitation,
    Modes,
    Projection,
    diagonalise,
    response_form,
    worst_response,
)
from pdn.solver.system import System

MAX_ORDER = 4000
MAX_BASIS_VALUES = 1_200_000_000  # the order times the states of the circuit; 16 bytes each
LEAST_HORIZON = 1.0  # s that a model must hold for: the circuit rings on after a short load
_TOO_WIDE = "the circuit's values span too wide a range to solve; check their units"
_KRYLOV, _SPATIAL, _TRUNCATION, _ROUNDING = 0.4, 0.2, 0.39, 0.01  # shares of the allowed error


@dataclass(frozen=True, eq=False)
class Model:
    """`v = basis @ (static @ u + Re(shape @ state))`, `state' = poles * state + gain @ du/dt`.

    One pole stands for each conjugate pair, and the slowest to decay come first. The state is zero
    at any DC operating point.
    """

    poles: Complexes  # 1/s, (modes,)
    gain: Complexes  # (modes, ports)
    shape: Complexes  # (rank, modes)
    static: Floats  # (rank, ports)
    basis: Floats  # (nodes, rank)
    error: float  # V, a bound at every node, for any load within the limits it was made for

    @classmethod
    def of(cls, modes: Modes, static: Floats, basis: Floats, error: float) -> "Model":
        if not all(np.isfinite(values).all() for values in (*modes, static, basis, error)):
            raise InputError(_TOO_WIDE)
        upper = np.argsort(-modes.poles.real)
        upper = upper[modes.poles.imag[upper] >= 0]
        gain = modes.gain * np.where(modes.poles.imag > 0, 2, 1)[:, None]
        return cls(modes.poles[upper], gain[upper], modes.shape[:, upper], static, basis, error)

    def volts(self, state: Complexes, amperes: Floats) -> Floats:
        """Return (times, nodes) from states (times, modes) and port currents (times, ports)."""
        return np.asarray((amperes @ self.static.T + (state @ self.shape.T).real) @ self.basis.T)

    def with_direct(self, ohms: Floats) -> "Model":
        """Add `ohms @ u` to every node."""
        return replace(
            self,
            shape=np.pad(self.shape, ((0, 1), (0, 0))),
            static=np.vstack([self.static, ohms]),
            basis=np.pad(self.basis, ((0, 0), (0, 1)), constant_values=1),
        )


@dataclass(frozen=True, eq=False)
class Reduction:
    """The small model that does the work, and the larger one that can rebuild the whole mesh."""

    model: Model
    fine: Model  # its rank is the Krylov outputs, then the Krylov states; it has no nodes
    watched: Model  # the larger model again, with the system's watched unknowns as its nodes
    krylov: Krylov


Reducer: TypeAlias = Callable[[System, Drive, float], Reduction]


def reduce_for(system: System, drive: Drive, tolerance: float) -> Reduction:
    """Reduce for every load that keeps within a drive's range, slew and spacing."""
    return reduce(system, excitation(drive), tolerance)


def excitation(
    drive: Drive, bounds: tuple[Floats, Floats, Floats, float, float] | None = None
) -> Excitation:
    """Describe a drive as one current for each channel, and each cluster's departure from it.

    `bounds` are wider arguments for `Excitation.of`, to cover other loads of the same skew too.
    """
    low, high, slew, duration, spacing = bounds or (*drive.limits, drive.duration, drive.spacing)
    alone = Excitation.of(low, high, slew, max(duration, LEAST_HORIZON), spacing)
    if bounds and drive.load.variation:  # a wider range would understate the departures' slew
        return alone
    follows = np.unique(drive.channel)[:, None] == drive.channel
    follows = follows[follows.sum(axis=1) > 1]
    # Responses that are far apart in time gain nothing from being bounded together.
    if not follows.size or drive.skew.max() > 10 * alone.smoothing * drive.channel.size:
        return alone
    departure = drive.load.variation * (drive.cluster >= 0) * alone.largest
    share = np.where(follows.any(axis=0), 2 * departure / (high - low + 1e-300), 1)
    shared = follows * alone.amplitude
    return alone._replace(amplitude=share * alone.amplitude, shared=shared, delay=drive.skew)


def reduce(system: System, load: Excitation, tolerance: float) -> Reduction:
    """Grow a Krylov model to `tolerance` volts, then drop the shapes and modes that add nothing."""
    if load.amplitude.size <= NARROW:
        return _reduce(system, load, tolerance, lambda: None)
    _refuse_past(2 * load.amplitude.size, system.circuit.states)
    # Many ports make calls into LAPACK that last seconds, during which Ctrl-C would go unheard.
    with second_core() as background:
        return background.start(_reduce, system, load, tolerance, background.check).result()


def _reduce(
    system: System, load: Excitation, tolerance: float, check: Callable[[], None]
) -> Reduction:
    krylov = Krylov(system, load.smoothing / 100, load.duration)
    projection, modes, vectors, error = _converge(krylov, load, _KRYLOV * tolerance, check)
    outputs, static = krylov.outputs, krylov.dc.voltage[system.probes]
    error += _rounding(modes, outputs, load, tolerance)
    whole = modes._replace(shape=np.vstack([modes.shape, vectors]))
    fine = Model.of(whole, np.zeros((len(whole.shape), static.shape[1])), np.empty((0, 0)), error)
    signals = modes._replace(shape=krylov.watched @ modes.shape)
    steady = krylov.dc.voltage[list(system.watched)]
    larger = fine, Model.of(signals, steady, np.eye(len(steady)), 0.0), krylov
    if krylov.circuit.states <= SMALL and len(outputs) <= SMALL:
        modes = modes._replace(shape=outputs @ modes.shape)
        return Reduction(Model.of(modes, static, np.eye(len(outputs)), error), *larger)
    basis, onto, lost = _spatial_basis(modes, outputs, static, load, _SPATIAL * tolerance)
    modes, cut = modes._replace(shape=onto @ outputs @ modes.shape), 0.0
    if load.total and modes.poles.size:
        left = max(_TRUNCATION * tolerance, 0.999 * tolerance - error - lost)
        modes, cut = truncated(modes, basis, load, projection.rate, left)
    return Reduction(Model.of(modes, onto @ static, basis, error + lost + cut), *larger)


def _converge(
    krylov: Krylov, load: Excitation, allowed: float, check: Callable[[], None]
) -> tuple[Projection, Modes, Complexes, float]:
    """Grow until a round changes no response by more than `allowed`, and keep the larger model."""
    previous, best_order, best = None, 0, np.inf
    for projection in krylov.rounds():
        check()
        modes, vectors = diagonalise(projection)
        check_growth(modes, previous, krylov.complete)
        if krylov.complete:
            return _separated(projection, modes, vectors, krylov.outputs, load)
        if previous is not None:
            change = modes.minus(previous)
            error = worst_response(change, krylov.outputs, load)
            if error < best / 2:
                best_order, best = krylov.order, error
            # Rounding sets a floor under the bound. There, report the error that was reached.
            if error <= allowed or (error < 2 * best and krylov.order > 3 * best_order + 200):
                return projection, modes, vectors, error
            krylov.rates = _where_wrong(change, krylov.outputs, load)
        krylov.aim(partial(_responses, modes, vectors, load))
        _refuse_past(krylov.order, krylov.circuit.states)
        previous = modes
    raise AssertionError("the last round is complete")


def _refuse_past(order: int, states: int) -> None:
    if min(order, states) > (most := min(MAX_ORDER, MAX_BASIS_VALUES // max(states, 1))):
        raise InputError(
            f"the reduced model needs more than its limit of {most:,} states on this mesh; raise"
            " the tolerance, or use fewer independent channels, slower edges or a coarser mesh"
        )


def _rounding(modes: Modes, outputs: Floats, load: Excitation, tolerance: float) -> float:
    """Allow for a slow mode under a fast ramp, which is a small difference of large numbers."""
    slew = abs(load.at(0)).sum(axis=1) / load.smoothing
    reach = abs(outputs[:: len(outputs) // 16 + 1] @ modes.shape).max(axis=0)
    lost = 1e-15 * float(reach @ (abs(modes.gain) @ slew / abs(modes.poles)))
    if lost > max(tolerance / 4, 1e-6):
        raise InputError(_TOO_WIDE)
    return max(lost, _ROUNDING * tolerance)


def _responses(modes: Modes, vectors: Complexes, load: Excitation, rate: float) -> Floats:
    """Return, as columns, the states that the load excites within half a decade around a rate."""
    lag = load.delay.max(initial=0)
    band = np.linspace(rate / 1.8, rate * 1.8, 2 + min(int(rate * lag / 2), load.delay.size))
    states = [modes.gain @ load.at(s) / (s - modes.poles)[:, None] for s in 1j * band]
    return np.asarray((vectors @ np.hstack(states)).view(float))


def _where_wrong(change: Modes, outputs: Floats, load: Excitation) -> Floats:
    """Return shifts for the next round, spread over the band as the error is."""
    decades = np.log10(np.percentile(abs(change.poles), [0, 95]))
    rates = 10 ** np.arange(decades[1], decades[0] - 0.1, -0.1)
    s, sampled = 1j * rates[:, None], outputs[:: len(outputs) // 16 + 1] @ change.shape
    by_port = sampled * (s / (s - change.poles))[:, None] @ change.gain
    response = np.array(
        [abs(z @ load.at(at)).sum(axis=1) for z, at in zip(by_port, s[:, 0], strict=True)]
    )
    weight = np.maximum(rates * load.smoothing, 1) ** (-2.0 if load.corners else -1.0)
    share = np.cumsum(response.max(axis=1) * weight * (1 + rates * load.corners / 3))
    return np.asarray(rates[np.searchsorted(share, np.linspace(0.1, 0.9, 5) * share[-1])])


def check_growth(modes: Modes, previous: Modes | None, exact: bool) -> None:
    """Raise on a real unstable pole. Unlike a spurious one, it stays put as the basis grows."""
    if not modes.stable:
        pole = modes.poles[modes.poles.real.argmax()]
        if exact or (previous and abs(previous.poles - pole).min() < 1e-3 * pole.real):
            raise UnstableError(f"it oscillates at {abs(pole.imag) / (2 * np.pi):.3g} Hz and grows")


def _separated(
    projection: Projection, modes: Modes, vectors: Complexes, outputs: Floats, load: Excitation
) -> tuple[Projection, Modes, Complexes, float]:
    """Split poles that coincide, as at critical damping, by moving each L and C up to 1 ppm."""
    sizes = np.linalg.norm(modes.gain, axis=1)
    if not sizes.size or sizes.max() <= 1e4 * np.linalg.norm(projection.static):
        return projection, modes, vectors, 0.0
    rate, step, output, static, passive = projection
    identity = np.eye(len(step))
    nudge = 1 + 1e-6 * np.cos(2.4 * np.arange(len(step)))
    undo = np.linalg.inv(step + nudge[:, None] * (identity - step))
    moved = Projection(rate, step @ undo, output @ undo, static, passive)
    modes, vectors = diagonalise(moved)
    worst = np.zeros((len(outputs), static.shape[1]))
    for s in 1j * abs(modes.poles) + 1 / load.duration:
        exact = -output @ np.linalg.solve(rate * identity + (s - rate) * step, static)
        change = outputs @ (exact - modes.shape / (s - modes.poles) @ modes.gain)
        worst = np.maximum(worst, abs(change * s / (1 + s * load.smoothing)))
    # The area under an impulse response is at most about twice the peak gain for each pole.
    return (
        moved,
        modes,
        vectors,
        float(2 * modes.poles.size * (worst @ abs(load.at(0)).sum(axis=1)).max()),
    )


def _spatial_basis(
    modes: Modes, outputs: Floats, static: Floats, load: Excitation, allowed: float
) -> tuple[Floats, Floats, float]:
    """Return the few patterns that span the nodes' voltages, their inverse, and the error bound."""
    squares, directions = np.linalg.eigh(response_form(modes, outputs.T @ outputs, load))
    moving = outputs @ (directions * np.sqrt(abs(squares)))
    # A row's length bounds that node's voltage, and does so still after any projection.
    spread = 2**0.5 * np.hstack([moving, static * load.largest * static.shape[1] ** 0.5])
    directions = np.linalg.eigh(spread.T @ spread)[1][:, ::-1]
    patterns = spread @ directions
    lost = np.append(np.sqrt(np.cumsum(patterns[:, ::-1] ** 2, axis=1).max(axis=0))[::-1], 0)
    rank = max(int((lost > allowed).sum()), 1)
    basis = patterns[:, :rank]
    return basis, np.linalg.solve(basis.T @ basis + 1e-200 * np.eye(rank), basis.T), lost[rank]
