"""Kernels that build triangular factors and solve with them, eight columns at a time."""

import math
from typing import NamedTuple

import numpy as np

from pdn.arrays import Array, Floats, Ints
from pdn.solver._lanes import (
    LANES,
    add_outer,
    dot,
    get,
    get_block,
    kernel,
    put,
    put_block,
    zero_block,
)

_CHUNK_ROWS = 2**25  # row updates between returns to Python


class Panels(NamedTuple):
    """A sparse matrix in panels of eight columns, each of which keeps whole rows.

    A panel of a triangular factor, `[T; B]` with its diagonal block on top, is held as
    `[I; -B] inv(T)`. Substitution is then one product, with no column waiting for another.
    """

    start: Array  # uint64 (panels + 1,); unsigned indices spare numba its check for negative ones
    row: Array  # uint32 (entries,), increasing within a panel
    values: Floats  # (entries, 8)


@kernel
def solve(lower: Panels, border: Floats, upper: Panels, x: Floats) -> None:
    """Solve `lower diag(I, inv(border)) upper' y = x` in place, for one case or for eight.

    `x` runs over the panels' columns, then the border, then as much again of scratch.
    """
    panels, size = lower.start.size - 1, len(border)
    for p in range(panels):
        block = get_block(x, p * LANES)
        put_block(x, p * LANES, zero_block(x))
        for e in range(lower.start[p], lower.start[p + 1]):
            row = lower.row[e]
            put(x, row, get(x, row) + dot(lower.values, e, block))
    inner = panels * LANES
    for i in range(size):
        put(x, inner + size + i, get(x, inner + i))
    for i in range(size):
        total = border[i, 0] * get(x, inner + size)
        for j in range(1, size):
            total = total + border[i, j] * get(x, inner + size + j)
        put(x, inner + i, total)
    for back in range(panels):
        p, block = panels - 1 - back, zero_block(x)
        for e in range(upper.start[p], upper.start[p + 1]):
            block = add_outer(block, upper.values, e, get(x, upper.row[e]))
        put_block(x, p * LANES, block)


@kernel
def list_rows(start: Ints, touching: Ints, lowest: Ints, tree: Ints, end: Ints, row: Array) -> None:
    """Append to each panel the rows that the factor has there, or only count them if no `row`.

    `lowest` is each branch's first panel, and `tree` each panel's parent and latest row.
    """
    for j in range(start.size - 1):
        own = j // LANES
        for k in range(start[j] - 1, start[j + 1]):
            p = own if k < start[j] else lowest[touching[k]]
            while tree[p, 1] != j:
                tree[p, 1] = j
                if row.size:
                    row[end[p]] = j
                end[p] += 1
                if p < own:
                    tree[p, 0] = min(tree[p, 0], own)
                    p = tree[p, 0]


class Incidence(NamedTuple):
    """An incidence matrix by rows or by columns."""

    start: Array
    index: Array
    weight: Floats


@kernel
def factorise(
    by_node: Incidence,
    by_branch: Incidence,
    admittance: Floats,
    factor: Panels,
    inner: int,
    first: int,
    queue: Ints,
    place: Array,
    scratch: Floats,
) -> int:
    """Go on with a left-looking Cholesky factorisation; return the next panel, or -1 if it fails.

    Panels from `inner` on are left as the Schur complement. For each panel, `queue` holds the
    first panel waiting to update it, the one behind it in its own queue, and its next entry.
    """
    start, row, values = factor
    work = 0
    for p in range(first, start.size - 1):
        if work > _CHUNK_ROWS:
            return p
        top, stop, column = np.int64(start[p]), np.int64(start[p + 1]), p * LANES
        for e in range(top, stop):
            place[row[e]] = e
        for lane in range(LANES):
            for k in range(by_node.start[column + lane], by_node.start[column + lane + 1]):
                b = by_node.index[k]
                gain = by_node.weight[k] * admittance[b]
                for m in range(by_branch.start[b], by_branch.start[b + 1]):
                    if by_branch.index[m] >= column:
                        values[place[by_branch.index[m]], lane] += gain * by_branch.weight[m]
            scratch[2 * LANES, lane] = values[top + lane, lane]
        waiting = queue[p, 0]
        while True:
            source = waiting if waiting >= 0 else p
            begin, end = queue[source, 2], np.int64(start[source + 1])
            if source < p:
                waiting, e = queue[source, 1], begin
                put_block(scratch, 0, zero_block(scratch))
                while e < end and row[e] < column + LANES:
                    for lane in range(LANES):
                        scratch[lane, row[e] - column] = values[e, lane]
                    e += 1
                block = get_block(scratch, 0)
                for r in range(begin, end):
                    target = place[row[r]]
                    put(values, target, get(values, target) - dot(values, r, block))
                work += end - begin
            elif p >= inner:
                break
            else:
                if not _invert(values, top, scratch):
                    return -1
                block, e = get_block(scratch, 0), top + LANES
                for r in range(e, stop):
                    put(values, r, dot(values, r, block))
            if e < end:
                later = row[e] // LANES
                queue[source, 1], queue[source, 2], queue[later, 0] = queue[later, 0], e, source
            else:
                block = get_block(values, start[source])
                for r in range(np.int64(start[source]) + LANES, end):
                    put(values, r, -1.0 * dot(values, r, block))
            if source == p:
                break
    return start.size - 1


@kernel
def _invert(values: Floats, top: int, scratch: Floats) -> bool:
    """Turn a diagonal block into its Cholesky factor's inverse; `scratch` gets the transpose."""
    for k in range(LANES):
        for j in range(LANES):
            scratch[LANES + k, j] = j == k
    for k in range(LANES):
        pivot = values[top + k, k]
        if not pivot > 1e-13 * scratch[2 * LANES, k]:
            return False
        row, inverse = get(values, top + k), get(scratch, LANES + k)
        for j in range(k + 1, LANES):
            ratio = values[top + k, j] / pivot
            put(values, top + j, get(values, top + j) - ratio * row)
            put(scratch, LANES + j, get(scratch, LANES + j) - ratio * inverse)
        put(values, top + k, 1 / math.sqrt(pivot) * inverse)
        for j in range(LANES):
            scratch[j, k] = values[top + k, j]
    return True
