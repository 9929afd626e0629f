"""Arranges a model's patterns and outputs so that the search touches few of either.

Patterns are turned to the principal components of this load's response, `basis Q` with `Q`
orthogonal, and outputs are sorted into the boxes of `_slack.py` by a k-d tree. Neither changes an
output: both affect only the speed.
"""

from dataclasses import replace

import numpy as np

from pdn.base.arrays import Array, Floats, Ints, batches
from pdn.load.drive import Drive
from pdn.reduction.model import ReducedModel
from pdn.transient._slack import RANK_STEP, EnvelopeTree

_FAN_OUT = 64  # rows in a patch, and patches in a block
_SAMPLED_LEVELS = 4096  # about how many of a long load's levels stand for it
_SPLIT_WEIGHTS = 0.3 ** np.arange(4)  # the first patterns, each a third as large as the one before


def aligned(model: ReducedModel, drive: Drive) -> ReducedModel:
    """Turn the basis so that the first few patterns carry nearly all of this load's response."""
    ramp = float(np.median(drive.load.ramp))
    size = np.sqrt(np.einsum("np,np->p", model.basis, model.basis)) + 1e-100
    response = _ramp_response(model, ramp) * size[:, None]
    covariance = (response @ _load_covariance(drive, ramp) @ response.swapaxes(1, 2)).sum(axis=0)
    Q = np.linalg.eigh(covariance)[1][:, ::-1]
    Q = np.pad(Q, ((0, 0), (0, -len(Q) % RANK_STEP)))
    into = Q.T * size
    return replace(
        model,
        basis=model.basis @ (Q / size[:, None]),
        shape=into @ model.shape,
        static=into @ model.static,
    )


def _load_covariance(drive: Drive, ramp: float) -> Floats:
    """Return how the ports move together, (ports, ports), in square amperes."""
    load, (low, high, _) = drive.load, drive.limits
    stride = load.length.size // _SAMPLED_LEVELS * 2 + 1  # odd, to see both kernels and gaps
    levels = (load.current[::stride] - load.initial)[:, drive.channel]
    on_its_own = load.variation + min(load.skew / ramp, 1) / 4 + 1e-3  # of a port's range
    return np.asarray(levels.T @ levels / len(levels) + np.diag((on_its_own * (high - low)) ** 2))


def _ramp_response(model: ReducedModel, ramp: float) -> Floats:
    """Return the patterns, (times, rank, ports), during a ramp of 1 A/s and after it."""
    slowest = 1 / abs(model.poles).min(initial=1 / ramp)
    ramped = np.append(np.linspace(ramp / 8, ramp, 8), np.full(16, ramp))[:, None]
    held = np.append(np.zeros(8), np.geomspace(ramp / 20, 3 * slowest, 16))[:, None]
    states = np.expm1(model.poles * ramped) / model.poles * np.exp(model.poles * held)
    dynamic = (model.shape * states[:, None] @ model.gain).real
    return np.asarray(dynamic + ramped[:, None] * model.static)


def largest_at_outputs(basis: Floats, patterns: Array) -> Floats:
    """Return the largest size of each column of `basis @ patterns`, which may be complex."""
    squared, parts = np.zeros(patterns.shape[1]), np.hstack([patterns.real, patterns.imag])
    for own in batches(len(basis), parts.shape[1]):
        real, imaginary = np.split(basis[own] @ parts, 2, axis=1)
        squared = np.maximum(squared, (real**2 + imaginary**2).max(axis=0))
    return np.sqrt(squared)


def patches(basis: Floats) -> Ints:
    """Return (patches, rows in a patch), by halving the rows along their widest pattern.

    A few rows are repeated, to fill the patches evenly.
    """
    splits = max(int(np.ceil(np.log2(len(basis) / _FAN_OUT))), 0)
    size = -(-len(basis) // 2**splits)
    rows = np.resize(np.arange(len(basis)), (1, size * 2**splits))
    for _ in range(splits):
        places = basis[rows, : _SPLIT_WEIGHTS.size] * _SPLIT_WEIGHTS
        widest = np.ptp(places, axis=1).argmax(axis=1)
        order = np.take_along_axis(places, widest[:, None, None], axis=2)[..., 0].argsort(axis=1)
        rows = np.take_along_axis(rows, order, axis=1).reshape(2 * len(rows), -1)
    return rows


def envelope_tree(whole: Floats, rows: Ints, phases: int) -> EnvelopeTree:
    """Build the boxes over the `patches` of a basis."""
    (count, size), rank = rows.shape, whole.shape[1]
    per_block = min(count, _FAN_OUT)
    blocks, each = count // per_block, (phases, 2)
    basis = np.empty((count, rank, size))
    for own in batches(count, rank * size):
        basis[own] = whole[rows[own]].transpose(0, 2, 1)
    low, high = (
        np.ascontiguousarray(ends.reshape(blocks, per_block, rank).transpose(0, 2, 1))
        for ends in (basis.min(axis=2), basis.max(axis=2))
    )
    return EnvelopeTree(
        basis=basis,
        patch_centre=(high + low) / 2,
        patch_radius=(high - low) / 2,
        block_centre=(high.max(axis=2) + low.min(axis=2)) / 2,
        block_radius=(high.max(axis=2) - low.min(axis=2)) / 2,
        envelope=np.empty((*each, count, size)),
        record=np.empty((*each, count, size)),
        record_time=np.zeros((*each, count, size)),
        patch_anchor=np.zeros((*each, blocks, rank, per_block)),
        patch_slack=np.empty((*each, blocks, per_block)),
        block_anchor=np.zeros((*each, blocks, rank)),
        block_slack=np.empty((*each, blocks)),
        scratch=np.empty((3, _FAN_OUT)),
    )
