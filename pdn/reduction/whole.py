"""Every branch current of a circuit, from the Krylov basis that was built for a few of its outputs.

    i = static u + patterns Re(shape z)

Rebuilding the circuit from each vector of the basis would cost a solve apiece, and most of them
hardly move. With `F` the bounding form of `bound.py`, over the basis, and `S` a sample of the
states in which each part weighs the same, the patterns are the principal components of `S F^(1/2)`.
So a part that stores little energy is followed as closely as one that stores much.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Array, Floats, Sparse, batches
from pdn.circuit.branches import Circuit
from pdn.linalg.simd import LANES
from pdn.linalg.solves import CircuitState, branch_currents
from pdn.reduction.balance import truncated
from pdn.reduction.basis import Basis, storage_type
from pdn.reduction.bound import bounding_root
from pdn.reduction.excitation import Excitation
from pdn.reduction.model import ReducedModel
from pdn.reduction.modes import Modes
from pdn.reduction.reduce import Lifting

_SAMPLED_STATES = 64  # of each part's inductors, and of its capacitors
_FOR_PATTERNS = 0.3  # of what `for_outputs` is allowed; the modes have the rest
_STILL = 1e-6  # of the liveliest part: one that moves less shows only rounding


class WholeCircuit(NamedTuple):
    """A model whose inputs and patterns, `x = [u; Re(shape z)]`, give the whole circuit."""

    model: ReducedModel  # it has no static part and no basis
    current: Array  # A, (branches, x): in each branch, in the precision of the basis
    at_ports: Floats  # V, (ports, x): each port's voltage, weighted as its current is


def whole_circuit(
    lifting: Lifting, load: Excitation, ports: Sparse, left_out: float
) -> WholeCircuit:
    """Find the few patterns in which a circuit moves under a family of loads.

    `ports`, (unknowns, ports), holds the weights on the node voltages that give `at_ports`.
    The patterns that are dropped hold at most `left_out` of the bound on each part's dynamics.
    """
    circuit, order = lifting.step.circuit, len(lifting.model.shape) // 2
    # The first rows are the states one step earlier, which a step turns into the whole circuit.
    model = replace(lifting.model, shape=lifting.model.shape[:order])
    into, out_of = _principal_components(model, lifting.basis, circuit, load, left_out)

    inputs = ports.shape[1]
    shape = circuit.resistance.size, inputs + len(into)
    current = np.empty(shape, storage_type(circuit.states), order="F")
    at_ports = np.empty((inputs, current.shape[1]))
    for own in batches(inputs, len(current)):
        dc = CircuitState(lifting.dc.voltage[:, own], lifting.dc.state[:, own])
        current[:, own], at_ports[:, own] = branch_currents(circuit, dc), ports.T @ dc.voltage
    every_unknown = np.arange(circuit.unknowns)
    for own in batches(len(into), len(current), LANES):
        rows = lifting.basis.combine(out_of.T[own])
        voltage, rows = lifting.step.step_rows(rows, lifting.scale, every_unknown)
        rows /= lifting.scale
        columns = slice(inputs + own.start, inputs + own.stop)
        current[:, columns] = branch_currents(circuit, CircuitState(voltage, rows.T))
        at_ports[:, columns] = ports.T @ voltage
    no_static = np.zeros((len(into), inputs))
    return WholeCircuit(
        replace(model, shape=into @ model.shape, static=no_static), current, at_ports
    )


def _principal_components(
    model: ReducedModel, basis: Basis, circuit: Circuit, load: Excitation, left_out: float
) -> tuple[Floats, Floats]:
    """Return the maps from the basis to the patterns, (rank, order), and back, (order, rank)."""
    order = len(model.shape)
    if not (order and load.total):
        return np.empty((0, order)), np.empty((order, 0))
    root = bounding_root(_with_conjugates(model), np.eye(order), load)  # F^(1/2)

    samples = []
    for first, branches in (0, circuit.inductors), (circuit.inductors.size, circuit.capacitors):
        for part in np.unique(circuit.part[branches]):
            states = first + np.flatnonzero(circuit.part[branches] == part)
            chosen = np.random.default_rng(0).permutation(states)[:_SAMPLED_STATES]
            samples.append(basis.columns(chosen)[:order].T)
    sizes = np.array([np.linalg.norm(sample @ root) for sample in samples])
    sizes = sizes.clip(_STILL * sizes.max() or 1)
    S = np.vstack([sample / size for sample, size in zip(samples, sizes, strict=True)])

    gram = S.T @ S
    squares, directions = np.linalg.eigh(root.T @ gram @ root)
    kept = np.cumsum(squares.clip(0)) > left_out**2
    out_of = root @ directions[:, kept]
    return (gram @ out_of / squares[kept]).T, out_of


def for_outputs(
    model: ReducedModel, rows: Floats, load: Excitation, rate: float, allowed: float
) -> tuple[ReducedModel, Floats]:
    """Shrink a `WholeCircuit.model` to what the outputs `rows @ x` need.

    Patterns are scaled so that the length of a row bounds its response. So principal components,
    and then balanced truncation, keep the bound on the change within `allowed`.

    Returns
    -------
    model : ReducedModel
    rows : ndarray
        The same outputs, from its own `x`.
    """
    static, dynamic = np.split(rows, [model.gain.shape[1]], axis=1)
    directions = np.linalg.eigh(dynamic.T @ dynamic)[1]  # the weakest first
    dropped = [
        np.cumsum((dynamic[own] @ directions) ** 2, axis=1).max(axis=0)
        for own in batches(*dynamic.shape)
    ]
    kept = np.max(dropped, axis=0) > (_FOR_PATTERNS * allowed) ** 2
    if not kept.any():
        return model, rows
    dynamic = dynamic @ directions[:, kept]
    modes = _with_conjugates(replace(model, shape=directions[:, kept].T @ model.shape))
    modes, _ = truncated(modes, dynamic, load, rate, (1 - _FOR_PATTERNS) * allowed)
    smaller = ReducedModel.of(modes, model.static[: kept.sum()], model.basis, 0.0)
    return smaller, np.hstack([static, dynamic])


def _with_conjugates(model: ReducedModel) -> Modes:
    """Follow each complex pole by its conjugate, as balancing needs."""
    copies = 1 + (model.poles.imag > 0)
    mode = np.repeat(np.arange(copies.size), copies)
    second = np.diff(mode, prepend=-1) == 0
    by_mode = model.poles, model.gain.T / copies, model.shape
    poles, gain, shape = (np.where(second, v[..., mode].conj(), v[..., mode]) for v in by_mode)
    return Modes(poles, gain.T, shape)
