"""Static IR drop: what each phase would give if its worst current were held."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pdn.analysis.solving.problem import Problem
from pdn.base.arrays import Array, Bools, Floats, batches
from pdn.load.program import Load


class Static(NamedTuple):
    peak_current: float  # A
    drop: Floats  # V, (nodes,), below the set point


def static_drop(problem: Problem, resistance: Floats, phase: int) -> Static:
    """`resistance` is the DC response, (nodes, ports). Jitter and bursts are left out."""
    drive, load, drawn = problem.drive, problem.drive.load, problem.drawn
    levels = load.current[played_rows(load, load.runs[load.runs["phase"] == phase])]
    if load.runs["phase"][0] == phase:
        levels = np.vstack([load.initial, levels])
    entries = 1.0 * drive.is_load, (np.arange(drive.channel.size), drive.channel)
    to_channel = sparse.csr_array(entries, shape=(drive.channel.size, len(load.channels)))
    resistance = resistance @ to_channel

    # The worst level for one node shows the worst node for that level, and so on to the top.
    nodes = np.append(resistance.argmax(axis=0), resistance.sum(axis=1).argmax())
    tried, worst = np.empty(0, dtype=np.int64), np.full(len(resistance), -np.inf)
    while nodes.size:
        parts = batches(nodes.size, len(levels))
        found = [(resistance[nodes[own]] @ levels.T).argmax(axis=1) for own in parts]
        new = np.setdiff1d(np.concatenate(found), tried)
        drops = levels[new] @ resistance.T
        tried, worst = np.append(tried, new), max([worst, *drops], key=np.max)
        nodes = np.unique(drops.argmax(axis=1))
    return Static(float((levels @ (drawn @ to_channel)).max()), worst.copy())


def played_rows(load: Load, runs: Array) -> Bools:
    """Say which rows of a load's table some of its runs play."""
    size = load.length.size + 1
    opened = np.bincount(runs["first"], minlength=size)
    closed = np.bincount(runs["first"] + runs["count"], minlength=size)
    return np.asarray(np.cumsum(opened - closed)[:-1] > 0)
