"""Smaller circuits that behave the same: shorts joined, chains merged, unread parts dropped."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from pdn.base.arrays import Bools, Ints, Sparse
from pdn.circuit.branches import GROUND, Circuit
from pdn.circuit.topology import groups

_MAX_TIED = 500


def substitution(unknown: Ints, count: int | None = None) -> Sparse:
    """Return the matrix that gives old unknown `k` the value of new unknown `unknown[k]`."""
    live = np.flatnonzero(unknown != GROUND)
    shape = unknown.size, count or unknown.max(initial=GROUND) + 1
    return sparse.csr_array((np.ones(live.size), (live, unknown[live])), shape=shape)


def substituted(circuit: Circuit, matrix: Sparse) -> Circuit:
    """Rewrite a circuit in the new unknowns of a `substitution`."""
    return replace(
        circuit,
        incidence=sparse.csc_array(matrix.T @ circuit.incidence),
        controlled=sparse.csr_array(matrix.T @ circuit.controlled @ matrix),
    )


def plain_ends(circuit: Circuit) -> tuple[Ints, Bools]:
    """Return the two nodes of each branch, and which branches have just such ends, with no taps."""
    entries, count = circuit.incidence.tocoo(), circuit.resistance.size
    side = (entries.data < 0).astype(np.int64)
    ends = np.full((count, 2), GROUND)
    ends[entries.col, side] = entries.row
    weight = np.where(np.abs(entries.data) == 1, 1, 2)
    taps = np.bincount(2 * entries.col + side, weight, 2 * count).reshape(count, 2)
    return ends, (taps[:, 0] <= 1) & (taps[:, 1] <= 1)


def merge_series(circuit: Circuit, keep: Bools) -> tuple[Circuit, Ints]:
    """Make one branch of each series chain, and return where each unknown has gone.

    Unknowns in `keep` stay. Those inside a chain are gone, and map to `GROUND`.
    """
    ends, plain = plain_ends(circuit)
    values = circuit.resistance, circuit.inductance, circuit.elastance
    plain &= np.min(values, axis=0) >= 0  # a negative part could cancel the rest of its chain
    pinned = keep.copy()
    pinned[circuit.incidence[:, ~plain].indices] = True
    pinned[np.concatenate(circuit.controlled.nonzero())] = True
    degree = np.bincount(circuit.incidence.indices, minlength=circuit.unknowns)
    inner = np.append((degree == 2) & ~pinned, False)
    unknown = np.where(inner, GROUND, np.cumsum(~inner) - 1)[:-1]
    if not inner.any():
        return circuit, unknown

    branch, side = np.nonzero(inner[ends])
    links = branch[np.argsort(ends[branch, side])].reshape(-1, 2)
    chain = groups(plain.size, links)[:-1]
    chains = chain.max() + 1
    # A chain's two outer ends become its start and end. A branch on its own keeps its column.
    linked = np.bincount(chain)[chain] > 1
    branch, side = np.nonzero(~inner[ends] & linked[:, None])
    order = np.argsort(chain[branch])
    outer, column = ends[branch, side][order], chain[branch][order]
    sign = np.resize([1.0, -1.0], outer.size) * (outer != GROUND)
    shape = circuit.unknowns, chains
    incidence = sparse.csc_array((sign, (np.maximum(outer, 0), column)), shape=shape)
    single = np.flatnonzero(~linked)
    incidence += circuit.incidence @ sparse.csc_array(
        (np.ones(single.size), (single, chain[single])), shape=(plain.size, chains)
    )
    part = np.empty(chains, dtype=np.int64)
    part[chain] = circuit.part
    resistance, inductance, elastance = (np.bincount(chain, v).astype(float) for v in values)
    merged = Circuit(
        incidence, resistance, inductance, elastance, circuit.controlled, part, circuit.parts
    )
    return substituted(merged, substitution(unknown)), unknown


def only_parts_with(circuit: Circuit, unknowns: Ints) -> tuple[Circuit, Ints]:
    """Drop what meets some unknowns only through ground, and return where each unknown has gone.

    A grid's supply and ground nets are often such separate parts.
    """
    incidence = circuit.incidence
    first_end = np.append(incidence.indices, GROUND)[incidence.indptr[:-1]]
    ends = np.diff(incidence.indptr)
    joined = np.column_stack([first_end.repeat(ends), incidence.indices])
    part = groups(circuit.unknowns, np.vstack([joined, np.transpose(circuit.controlled.nonzero())]))
    kept = np.isin(part, part[unknowns])
    unknown = np.where(kept, np.cumsum(kept) - 1, GROUND)[:-1]
    if kept[:-1].all():
        return circuit, unknown
    branches = kept[first_end] & (ends > 0)
    smaller = replace(
        circuit,
        incidence=incidence[:, branches],
        resistance=circuit.resistance[branches],
        inductance=circuit.inductance[branches],
        elastance=circuit.elastance[branches],
        part=circuit.part[branches],
    )
    return substituted(smaller, substitution(unknown)), unknown


def relative_voltages(circuit: Circuit, short_times: bool) -> Sparse:
    """Return a `substitution` that counts each node from another that it is tightly tied to.

    Over a femtosecond a bulk capacitor's admittance is 1e16 times its own inductance's, and at one
    hertz the reverse. Added at a node, the smaller is lost to rounding. With the voltage across the
    larger as an unknown, the two never meet.
    """
    ends, plain = plain_ends(circuit)
    tight = plain & ((circuit.inductance if short_times else circuit.elastance) == 0)
    strength = np.abs(circuit.admittance(1e13 if short_times else 1.0))
    size, grounded = circuit.unknowns, (ends == GROUND).any(axis=1)
    anchoring = np.zeros(size + 1)
    np.add.at(anchoring, ends[grounded].max(axis=1), strength[grounded])
    best_first = np.argsort(-anchoring[:-1], kind="stable")
    free = np.ones(size, dtype=bool)
    matrix = identity = sparse.eye_array(size, format="csr")
    for ties in (tight & (circuit.resistance == 0) & ~grounded, tight & ~grounded):
        group = groups(size, ends[ties])[:-1]
        root = best_first[np.unique(group[best_first], return_index=True)[1]][group]
        # A whole mesh is left alone: it is well anchored, and its root would touch every node.
        moved = free & (root != np.arange(size)) & (np.bincount(group)[group] <= _MAX_TIED)
        free &= ~moved
        matrix = matrix @ (identity + substitution(np.where(moved, root, GROUND), size))
    return matrix
