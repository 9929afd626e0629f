"""Static IR drop: what each phase would give if its worst current were held."""

from typing import NamedTuple

import numpy as np

from pdn.analysis.solving.problem import Problem
from pdn.arrays import Floats
from pdn.circuit.branches import Circuit
from pdn.solver.solves import Solution


class Static(NamedTuple):
    peak_current: float  # A
    drop: Floats  # V, (nodes,), below the set point


def static_drop(problem: Problem, resistance: Floats, phase: int) -> Static:
    """`resistance` is the DC response, (nodes, ports). Jitter and bursts are left out."""
    load, drawn = problem.drive.load, problem.drawn
    runs, size = load.runs[load.runs["phase"] == phase], load.length.size + 1
    opened, closed = (
        np.bincount(rows, minlength=size) for rows in (runs["first"], runs["first"] + runs["count"])
    )
    levels = load.current[np.cumsum(opened - closed)[:-1] > 0]
    if load.runs["phase"][0] == phase:
        levels = np.vstack([load.initial, levels])
    to_channel = np.eye(len(load.channels))[problem.drive.channel] * (drawn > 0)[:, None]
    resistance = resistance @ to_channel
    # The worst level for one node shows the worst node for that level, and so on to the top.
    starts = {*resistance.argmax(axis=0), int(resistance.sum(axis=1).argmax())}
    drops = []
    for node in starts:
        visited = set()
        while node not in visited:
            visited.add(node)
            drops.append(resistance @ levels[(levels @ resistance[node]).argmax()])
            node = drops[-1].argmax()
    return Static(float((levels @ (drawn @ to_channel)).max()), max(drops, key=np.max))


def dc_currents(circuit: Circuit, steady: Solution) -> Floats:
    """Return the current in each branch at an operating point."""
    conducts = (circuit.elastance == 0) & (circuit.resistance > 0)
    current = np.zeros_like(circuit.resistance)
    np.divide(circuit.incidence.T @ steady.voltage, circuit.resistance, current, where=conducts)
    current[circuit.inductors] = steady.state[: circuit.inductors.size]
    return current
