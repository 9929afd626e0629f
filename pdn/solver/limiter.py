"""Solves for the correction that holds a regulator within its duty and current limits."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pdn.arrays import Floats
from pdn.errors import InputError
from pdn.load.corrected import Correction
from pdn.load.drive import Drive
from pdn.solver._limiter import KINDS, SIZES, WAYS, Loop, Memory, Trace, limit_steps
from pdn.solver.march import as_steps
from pdn.solver.reduce import Model

MAX_CORNERS = 30_000_000
_SHORTEST_STEP = 2.0**-43  # s, about 0.1 ps
_BUDGET = 2**20  # time steps between returns to Python


def solve_correction(
    model: Model,
    drive: Drive,
    limits: tuple[Floats, Floats],
    residual: float,
    tolerance: float,
    advance: Callable[[float], object],
) -> Correction:
    """March a whole load from its DC operating point, which must be within the `limits`.

    The model's first two outputs are the demand and the heading, and its ports are the drive's and
    then the correction. `residual` and `tolerance` are in volts; see `Loop`.
    """
    drive = replace(drive, fold=False)
    loop, modes = _loop(model, drive, limits, residual, tolerance), model.poles.size
    slots = KINDS * WAYS
    memory = Memory(
        np.zeros((slots, 5)),
        np.zeros((slots, 2, drive.waveforms)),
        np.zeros((slots, 2, modes), dtype=complex),
        np.zeros((slots, 2), dtype=np.int64),
        np.zeros(KINDS, dtype=np.int64),
    )
    stored = np.zeros(1, dtype=np.int64)
    trace = Trace(np.zeros(modes, complex), np.zeros(1), np.zeros(4), np.empty((2**16, 2)), stored)
    starts, spans = [], []
    for edges in (part for chunk in drive.edges() for part in chunk.unrolled()):
        steps, row = as_steps(edges), 0
        events = np.empty((edges.length.size, 2), dtype=np.int64)
        while row < len(events):
            before, row = row, limit_steps(loop, memory, trace, steps, row, _BUDGET, events)
            if row == before:
                trace = trace._replace(corners=_doubled(trace.corners))
            advance(0.0)
        starts.append(edges.start + edges.offset[:-1][events[:, 1] > 0])
        spans.append(events[events[:, 1] > 0])
    columns = *np.concatenate(spans).T, *trace.corners[: stored[0]].T
    return Correction(np.concatenate(starts), *map(np.ascontiguousarray, columns))


def _doubled(corners: Floats) -> Floats:
    if len(corners) >= MAX_CORNERS:
        raise InputError(
            f"regulator: it meets its limits so often that the correction is over the limit of"
            f" {MAX_CORNERS:,} corners; shorten the workload, or raise the tolerance"
        )
    return np.pad(corners, ((0, min(len(corners), MAX_CORNERS - len(corners))), (0, 0)))


def _loop(
    model: Model, drive: Drive, limits: tuple[Floats, Floats], residual: float, tolerance: float
) -> Loop:
    to_waveform = np.eye(drive.waveforms + 1)[np.append(drive.waveform, -1)].T
    shape, size = model.basis[:2] @ model.shape, _SHORTEST_STEP * 2.0 ** np.arange(SIZES + 1)
    turned = np.outer(size, model.poles)
    return Loop(
        np.ascontiguousarray(model.poles),
        to_waveform @ model.gain.T,
        to_waveform @ (model.basis[:2] @ model.static).T,
        shape,
        abs(shape).max(axis=0),
        *limits,
        residual,
        tolerance,
        size,
        np.exp(turned),
        np.expm1(turned) / turned,
        np.empty((2, model.poles.size), dtype=complex),
    )
