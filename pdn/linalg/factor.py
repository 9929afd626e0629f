"""Sparse factorisation of a circuit's nodal matrix, `K = A diag(admittance) A' + controlled`.

The passive part is symmetric and positive definite. With the few unknowns that `controlled` touches
ordered last, block elimination gives

    K = [L 0; M I] diag(I, S) [L 0; M I]'        S = K22 - M M'

where `L` is a sparse Cholesky factor and the Schur complement `S`, the border, is small and dense.
A matrix that does not fit this form goes to SuperLU, and its factors are put in the same panels.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from pdn.base.arrays import Array, Floats, Ints, Sparse
from pdn.base.errors import InputError
from pdn.base.memory import require_memory
from pdn.base.progress import stage
from pdn.circuit.branches import Circuit
from pdn.linalg._cholesky import QUEUE, SCRATCH, Incidence, factorise, list_rows
from pdn.linalg.ordering import elimination_order
from pdn.linalg.simd import LANES, aligned, interleaved
from pdn.linalg.triangular import Panels, solve

# A border costs its size squared in each solve, so it may be this, plus the root of the unknowns.
_SMALL_BORDER = 24
LARGE = 2**15  # slots, from which the cores share out the cases of a solve
_WORST_CONDITION = 1e8  # of the border; past it half the digits are lost, and LU pivots instead
_SINGULAR = "the circuit has no unique solution; look for a node with no DC path or a shorted loop"


class Slots(NamedTuple):
    """Where a circuit is in the vector that the factors work on.

    Every branch runs between two slots. Ground has slots of its own, and so has each end that is a
    weighted sum of nodes. These come first, and their panels share them out and sum them up.
    """

    unknown: Array  # (unknowns,)
    ends: Array  # (groups, 2, 8), of the branches that store energy


@dataclass(frozen=True, eq=False)
class Factor:
    """A circuit's real nodal matrix, factored once and solved many times."""

    lower: Panels
    border: Floats  # the inverse of the dense block that is eliminated last
    upper: Panels  # transposed; the same as `lower` for a Cholesky factor
    rows: Slots  # of the equations
    columns: Slots  # of the unknowns

    @classmethod
    @stage("Factorising")
    def of(cls, circuit: Circuit, admittance: Floats) -> "Factor":
        """Factor `circuit.nodal_matrix(admittance)`.

        The unknowns of a few controlled sources, such as a regulator loop, become a dense border,
        so that the mesh keeps its Cholesky form. Anything else goes to a pivoted LU.
        """
        if circuit not in _PATTERNS:
            border = np.union1d(*circuit.controlled.nonzero())
            few = border.size <= _SMALL_BORDER + circuit.unknowns**0.5
            _PATTERNS[circuit] = _Pattern(circuit, border) if few else None
        pattern = _PATTERNS[circuit] if np.isfinite(admittance).all() else None
        cholesky = pattern.factor(admittance) if pattern else None
        return cholesky or _general(circuit, admittance)

    @property
    def slots(self) -> int:
        return (self.lower.start.size - 1) * LANES + 2 * len(self.border)

    def transposed(self) -> "Factor":
        """Return the factors of the transposed matrix, which share these ones' memory."""
        return Factor(self.upper, self.border.T.copy(), self.lower, self.columns, self.rows)

    def solve(self, rhs: Floats) -> Floats:
        """Solve for a vector, or for each column of a matrix."""
        cases = rhs.reshape(len(rhs), -1)
        solution = np.empty(cases.shape)
        for first in range(0, cases.shape[1], LANES):
            x, block = aligned(self.slots), cases[:, first : first + LANES]
            x[self.rows.unknown, : block.shape[1]] = block
            solve(self.lower, self.border, self.upper, x)
            solution[:, first : first + LANES] = x[self.columns.unknown, : block.shape[1]]
        return solution.reshape(rhs.shape)


class _Pattern:
    """All that the Cholesky factors of one circuit have in common."""

    def __init__(self, circuit: Circuit, border: Ints) -> None:
        incidence, inner = circuit.incidence, np.delete(np.arange(circuit.unknowns), border)
        inner = inner[elimination_order(incidence.tocsr()[inner])]
        self._inner, self._spare = _panel_count(inner.size), -inner.size % LANES
        place = np.empty(circuit.unknowns, np.int64)
        place[inner] = np.arange(inner.size)
        place[border] = self._inner * LANES + np.arange(border.size)

        shape = (self._inner + _panel_count(border.size)) * LANES, incidence.shape[1]
        entries = incidence.data, place[incidence.indices], incidence.indptr
        by_node = sparse.csc_array(entries, shape=shape).tocsr()
        self._incidence = [
            Incidence(m.indptr.astype(np.uint32), m.indices.astype(np.uint32), m.data)
            for m in (by_node, by_node.tocsc())
        ]
        self._start, self._row = _fill(*self._incidence)
        self._slots, self._taps = _wired(circuit, place)
        self._indices = _joined(self._taps, self._start[: self._inner + 1], self._row)
        self._controlled = circuit.controlled[border][:, border].toarray()
        self._squares = by_node[place[border]].power(2)

    def factor(self, admittance: Floats) -> Factor | None:
        """Return None if the matrix is not safely positive definite."""
        taps, panels = len(self._taps.values), self._start.size - 1
        require_memory(8 * LANES * self._row.size, "factorising", "use a coarser mesh")
        values = aligned(taps + self._row.size)
        values[:taps] = self._taps.values
        factor = Panels(self._start, self._row, values[taps:])
        spare = np.arange(LANES - self._spare, LANES)  # columns that fill up the last inner panel
        factor.values[int(self._start[self._inner - 1]) + spare, spare] = 1
        space = np.full(panels, -1, QUEUE), np.empty(panels * LANES, np.uint32), aligned(SCRATCH)
        done, (left, right) = 0, self._incidence
        while 0 <= done < panels:
            done = factorise(left, right, admittance, factor, self._inner, done, *space)
        if done < 0 or (border := self._border(factor, admittance)) is None:
            return None
        lower = Panels(*self._indices, values)
        return Factor(lower, border, lower, self._slots, self._slots)

    def _border(self, factor: Panels, admittance: Floats) -> Floats | None:
        size, first = len(self._controlled), self._inner * LANES
        schur = np.zeros((size + LANES, size + LANES))
        for p in range(self._inner, factor.start.size - 1):
            own, column = slice(factor.start[p], factor.start[p + 1]), p * LANES - first
            schur[factor.row[own] - first, column : column + LANES] = factor.values[own]
        schur = (np.tril(schur) + np.tril(schur, -1).T)[:size, :size]
        try:
            inverse = np.linalg.inv(schur + self._controlled)
        except np.linalg.LinAlgError:
            return None
        # This sum is how much rounding in the entries is magnified, whatever their units.
        sizes = np.diag(self._squares @ abs(admittance)) + abs(self._controlled)
        return inverse if (abs(inverse).T * sizes).sum() < _WORST_CONDITION else None


_PATTERNS: WeakKeyDictionary[Circuit, _Pattern | None] = WeakKeyDictionary()


def factor_bytes(circuit: Circuit) -> float:
    """Estimate one factorisation with its branches' values. A planar mesh fills as `n log n`."""
    return float(32 * circuit.unknowns * np.log2(circuit.unknowns + 1) + 32 * circuit.states)


def storing(circuit: Circuit) -> Ints:
    """Return the branches that store energy. The others need no work in a time step."""
    return np.flatnonzero((circuit.inductance != 0) | (circuit.elastance != 0))


def pivoted(matrix: Sparse) -> Any:
    """Return SuperLU's factors of any nodal matrix, real or complex; call `.solve` on them."""
    from scipy.sparse.linalg import splu

    try:
        return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3)
    except RuntimeError as error:
        raise InputError(_SINGULAR) from error


def _general(circuit: Circuit, admittance: Floats) -> Factor:
    """Put SuperLU's two factors into panels, so that the same kernels solve with them."""
    lu, sides = pivoted(circuit.nodal_matrix(admittance)), []
    spare = sparse.eye_array(-circuit.unknowns % LANES)
    for triangle, place in ((lu.L, lu.perm_r), (lu.U.T, lu.perm_c)):
        start, row, values = _panels(sparse.block_diag([sparse.coo_array(triangle), spare]))
        top = start[:-1, None].astype(np.int64) + np.arange(LANES)
        inverse = np.zeros((len(top), LANES, LANES))
        for k in range(LANES):
            known = np.einsum("pj,pji->pi", values[top[:, k]], inverse)
            inverse[:, k] = (np.eye(LANES)[k] - known) / values[top[:, k], k, None]
        counts = np.diff(start).astype(np.int64)
        terms = (values[:, [k]] * inverse[:, k].repeat(counts, 0) for k in range(LANES))
        values = -np.asarray(sum(terms))
        values[top] = inverse
        slots, taps = _wired(circuit, place)
        sides.append((Panels(*_joined(taps, start, row), np.vstack([taps.values, values])), slots))
    (lower, rows), (upper, columns) = sides
    return Factor(lower, np.empty((0, 0)), upper, rows, columns)


def _fill(by_node: Incidence, by_branch: Incidence) -> tuple[Array, Array]:
    """Return the `start` and `row` of the Cholesky factor's panels."""
    size = by_node.start.size - 1
    lowest = np.append(by_branch.other, 0)[by_branch.start[:-1]] // LANES
    trees, start = np.full((2, size // LANES, 2), size), np.zeros(size // LANES + 1, np.int64)
    list_rows(by_node, lowest, trees[0], start[1:], np.empty(0, np.uint32))
    row = np.empty(start.sum(), np.uint32)
    list_rows(by_node, lowest, trees[1], start.cumsum(), row)
    return start.cumsum().astype(np.uint64), row


def _wired(circuit: Circuit, place: Ints) -> tuple[Slots, Panels]:
    """Give each branch two slots, given each unknown's place in the order of elimination."""
    entries = circuit.incidence[:, storing(circuit)].tocoo()
    count, branch, weight = entries.shape[1], entries.col, entries.data
    plain = np.full((2, count), -1)  # the entry that is each end by itself
    plain[0, branch[weight == 1]] = np.flatnonzero(weight == 1)
    rest = plain[0, branch] != np.arange(branch.size)
    alone = rest & (weight == -1) & (np.bincount(branch[rest], minlength=count) == 1)[branch]
    plain[1, branch[alone]] = np.flatnonzero(alone)
    rest &= ~alone
    tapped = np.bincount(branch[rest], minlength=count) > 0
    tap = LANES + tapped.cumsum() - 1
    first = (1 + _panel_count(tapped.sum())) * LANES
    unknown = first + place
    slot = unknown[entries.row]
    # Branches take turns at the ground slots, so that none waits for the one before.
    ends = np.where(plain < 0, np.arange(count) % LANES, np.append(slot, 0)[plain])
    ends[1, tapped] = tap[tapped]
    shape = first + place.max(initial=0) + 1, first
    taps = _panels(sparse.coo_array((-weight[rest], (slot[rest], tap[branch[rest]])), shape=shape))
    return Slots(unknown.astype(np.uint32), interleaved(*ends.astype(np.uint32))), taps


def _panels(matrix: Sparse) -> Panels:
    """Convert a coo matrix whose width is a whole number of panels."""
    height, width = matrix.shape
    panel, lane = np.divmod(matrix.col.astype(np.int64), LANES)
    keys, entry = np.unique(panel * height + matrix.row, return_inverse=True)
    values = np.zeros((keys.size, LANES))
    values[entry, lane] = matrix.data
    start = np.searchsorted(keys, height * np.arange(width // LANES + 1))
    return Panels(start.astype(np.uint64), (keys % height).astype(np.uint32), values)


def _joined(taps: Panels, start: Array, row: Array) -> tuple[Array, Array]:
    """Return the indices of the taps' panels followed by a factor's."""
    first = (taps.start.size - 1) * LANES
    return np.append(taps.start[:-1], taps.start[-1] + start), np.append(taps.row, first + row)


def _panel_count(columns: int) -> int:
    return int(columns + LANES - 1) // LANES
