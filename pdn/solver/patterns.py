"""Arranges a model's spatial patterns and nodes so that the search touches few of either."""

from dataclasses import replace

import numpy as np

from pdn.arrays import Floats, Ints
from pdn.load.drive import Drive
from pdn.solver._extremes import RANK_STEP, Extremes
from pdn.solver.reduce import Model

_FAN = 64  # nodes in a patch, and patches in a group


def aligned(model: Model, drive: Drive) -> Model:
    """Turn the basis so that the first few patterns carry nearly all of this load's response."""
    load, (low, high, _) = drive.load, drive.limits
    levels = (load.current[:: load.length.size // 4096 * 2 + 1] - load.initial)[:, drive.channel]
    ramp = float(np.median(load.ramp))
    apart = load.variation + min(load.skew / ramp, 1) / 4 + 1e-3
    spread = levels.T @ levels / len(levels) + np.diag((apart * (high - low)) ** 2)
    slowest = 1 / abs(model.poles).min(initial=1 / ramp)
    ramped = np.append(np.linspace(ramp / 8, ramp, 8), np.full(16, ramp))[:, None]
    rested = np.append(np.zeros(8), np.geomspace(ramp / 20, 3 * slowest, 16))[:, None]
    states = np.expm1(model.poles * ramped) / model.poles * np.exp(model.poles * rested)
    response = (model.shape * states[:, None] @ model.gain).real + ramped[:, None] * model.static
    size = np.linalg.norm(model.basis, axis=0) + 1e-100
    response *= size[:, None]
    turn = np.linalg.eigh((response @ spread @ response.swapaxes(1, 2)).sum(axis=0))[1][:, ::-1]
    turn = np.pad(turn, ((0, 0), (0, -len(turn) % RANK_STEP)))
    into = turn.T * size
    return replace(
        model, basis=model.basis / size @ turn, shape=into @ model.shape, static=into @ model.static
    )


def patches(basis: Floats) -> Ints:
    """Return (patches, nodes in a patch), halving the nodes along their widest pattern."""
    splits = max(int(np.ceil(np.log2(len(basis) / _FAN))), 0)
    size = -(-len(basis) // 2**splits)
    nodes = np.resize(np.arange(len(basis)), (1, size * 2**splits))
    for _ in range(splits):
        rows = basis[nodes, :4] * 0.3 ** np.arange(4)
        widest = np.ptp(rows, axis=1).argmax(axis=1)
        order = np.take_along_axis(rows, widest[:, None, None], axis=2)[..., 0].argsort(axis=1)
        nodes = np.take_along_axis(nodes, order, axis=1).reshape(2 * len(nodes), -1)
    return nodes


def empty_extremes(rows: Floats, phases: int) -> Extremes:
    count, size, rank = rows.shape
    fan = min(count, _FAN)
    groups, each = count // fan, (phases, 2)
    basis = np.ascontiguousarray(rows.transpose(0, 2, 1))
    low, high = (
        np.ascontiguousarray(ends.reshape(groups, fan, rank).transpose(0, 2, 1))
        for ends in (basis.min(axis=2), basis.max(axis=2))
    )
    return Extremes(
        basis,
        (high + low) / 2,
        (high - low) / 2,
        (high.max(axis=2) + low.min(axis=2)) / 2,
        (high.max(axis=2) - low.min(axis=2)) / 2,
        np.empty((*each, count, size)),
        np.zeros((*each, groups, rank, fan)),
        np.empty((*each, groups, fan)),
        np.zeros((*each, groups, rank)),
        np.empty((*each, groups)),
        np.zeros((*each, 2)),
        np.zeros(each, dtype=np.int64),
        np.empty((3, _FAN)),
    )
