"""The droop that a mesh hides by averaging a small, busy block over a whole cell."""

import numpy as np

from pdn.analysis.solving.problem import Problem, block_shares
from pdn.arrays import Floats


def hidden_droop(problem: Problem, droop: Floats) -> float:
    """Estimate how far the worst droop would rise, in volts, if every block were resolved.

    `droop` is each die node's worst. A coarser mesh hides the same spots, so comparing two meshes
    cannot find them. Within a cell the grid is resistive, so a static estimate serves.
    """
    network, load = problem.network, problem.drive.load
    if not network.block_resistance.any():
        return 0.0
    peaks = abs(load.current).max(axis=0)
    amperes = sum(
        peak * block_shares(network, c)
        for c, peak in zip(load.channels, peaks, strict=True)
        if peak
    )
    amperes = amperes + np.zeros(len(network.blocks))
    maps = network.block_maps[network.die_nodes].tocsc()
    cell = [
        np.full(die.nodes.size, die.width * die.height / die.nodes.size) for die in network.dies
    ]
    meshed = maps @ amperes / np.concatenate(cell)
    seen, reached = (
        np.maximum.reduceat(v[maps.indices], maps.indptr[:-1]) for v in (meshed, droop)
    )
    area = np.array([block.width * block.height for block in network.blocks])
    hidden = (amperes - seen * area).clip(0) * network.block_resistance
    return float(max((reached + hidden).max() - droop.max(), 0))
