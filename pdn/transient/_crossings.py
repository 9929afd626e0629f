"""Kernels that count how often, and for how long, the deepest output is past each of some levels.

The deepest output is found by branch and bound over the boxes of `_slack.py`. Within a time step
it is taken as a straight line, so the caller keeps steps short wherever a level is near.
"""

import math

from pdn.base.arrays import Floats
from pdn.linalg.jit import inlined, routine
from pdn.transient._pieces import Scan
from pdn.transient._slack import EnvelopeTree


@routine
def deepest(
    scan: Scan, tree: EnvelopeTree, modes: Floats, ports: Floats, patch: int
) -> tuple[float, int]:
    """Return the largest output and its patch. `patch` is where to look first."""
    x = scan.by_pattern[0]
    x[:] = 0.0
    for port in range(ports.size):
        for r in range(x.size):
            x[r] += ports[port] * scan.static[port, r]
    for k in range(modes.size):
        for r in range(x.size):
            x[r] += modes[k] * scan.shape[k, r]

    best, first = _largest_in(tree, patch, x), patch
    bound, per_block = tree.scratch[0], tree.patch_centre.shape[2]
    for block in range(len(tree.patch_centre)):
        centre, radius = tree.patch_centre[block], tree.patch_radius[block]
        bound[:] = 0.0
        for r in range(x.size):
            for p in range(per_block):
                bound[p] += centre[r, p] * x[r] + radius[r, p] * abs(x[r])
        for p in range(per_block):
            if bound[p] > best and block * per_block + p != first:
                value = _largest_in(tree, block * per_block + p, x)
                if value > best:
                    best, patch = value, block * per_block + p
    return best, patch


@routine
def _largest_in(tree: EnvelopeTree, patch: int, x: Floats) -> float:
    basis, values = tree.basis[patch], tree.scratch[1]
    values[:] = 0.0
    for r in range(x.size):
        for n in range(basis.shape[1]):
            values[n] += x[r] * basis[r, n]
    largest = -math.inf
    for n in range(basis.shape[1]):
        largest = max(largest, values[n])
    return largest


@inlined
def clearance(levels: Floats, was: float, now: float) -> float:
    """Return how far the nearest level is from a step's range; zero or less if one is within."""
    nearest = math.inf
    for k in range(levels.size):
        nearest = min(nearest, max(levels[k] - max(was, now), min(was, now) - levels[k]))
    return nearest


@inlined
def count(levels: Floats, was: float, now: float, step: float, totals: Floats) -> None:
    """Add a step to `totals`, which holds each level's events, and then each one's seconds."""
    low, high = min(was, now), max(was, now)
    for k in range(levels.size):
        if high <= levels[k]:
            break
        totals[k] += was <= levels[k]
        share = 1.0 if low > levels[k] else (high - levels[k]) / (high - low)
        totals[levels.size + k] += share * step
