"""Sparse factorisation of a circuit's nodal matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import qdldl
from scipy import sparse

from pdn.arrays import Array, Floats, Ints, Sparse
from pdn.errors import InputError
from pdn.solver._triangular import Triangles, solve_inner, solve_one

MAX_BORDER = 24  # past this many unsymmetric unknowns, a general LU is cheaper
_SINGULAR = "the circuit has no unique solution; look for a node with no DC path or a shorted loop"


@dataclass(frozen=True, eq=False)
class Factor:
    """A real matrix, factored once and solved many times."""

    triangles: Triangles
    rows: Ints  # the equation at each pivot
    columns: Ints  # the unknown at each pivot

    @classmethod
    def of(cls, matrix: Sparse, unsymmetric: Sparse) -> "Factor":
        """Factor a matrix that is positive definite but for the entries of `unsymmetric`.

        A few controlled sources, such as a regulator loop, become a dense border, so that the mesh
        keeps its LDL' form.
        """
        border = _cover(unsymmetric)
        if border is None or border.size == matrix.shape[0]:
            return cls._general(matrix)
        inner = np.delete(np.arange(matrix.shape[0]), border)
        matrix = sparse.csc_array(matrix)
        core = matrix[:, inner][inner] if border.size else matrix
        if border.size and not (core.diagonal() > 0).all():
            return cls._general(matrix)
        try:
            lower, pivot, order = qdldl.Solver(sparse.triu(core, format="csc"), True).factors()
        except (RuntimeError, ValueError):
            return cls._general(matrix)
        if not (pivot > 1e-13 * core.diagonal()[order]).all():
            return cls._general(matrix)
        inner = inner[order]
        triangles = _triangles(_compressed(lower), _compressed(lower), pivot)
        if border.size:
            rows, columns = matrix[border].toarray(), matrix[:, border].toarray()
            response = np.ascontiguousarray(columns[inner])
            solve_inner(triangles, response)
            try:
                inverse = np.linalg.inv(columns[border] - rows[:, inner] @ response)
            except np.linalg.LinAlgError as error:
                raise InputError(_SINGULAR) from error
            triangles = triangles._replace(
                border_rows=np.ascontiguousarray(rows[:, inner]),
                border_inverse=inverse,
                border_response=np.ascontiguousarray(response.T),
            )
        order = np.append(inner, border)
        return cls(triangles, order, order)

    @classmethod
    def _general(cls, matrix: Sparse) -> "Factor":
        lu = pivoted(matrix)
        pivot = lu.U.diagonal()
        upper = sparse.triu(sparse.diags_array(1 / pivot) @ lu.U, 1, format="csr")
        lower = sparse.tril(lu.L, -1, format="csc")
        triangles = _triangles(_compressed(lower), _compressed(upper), pivot)
        return cls(triangles, np.argsort(lu.perm_r), np.argsort(lu.perm_c))

    def solve(self, rhs: Floats) -> Floats:
        """Solve for a vector, or for each column of a matrix."""
        x, triangles = np.asarray(rhs, dtype=float).take(self.rows, axis=0), self.triangles
        if x.size == len(x):
            solve_one(triangles, x.reshape(-1))
        else:
            solve_inner(triangles, x)
            if border := len(triangles.border_inverse):
                residual = x[-border:] - triangles.border_rows @ x[:-border]
                x[-border:] = triangles.border_inverse @ residual
                x[:-border] -= triangles.border_response.T @ x[-border:]
        solution = np.empty_like(x)
        solution[self.columns] = x
        return solution


def pivoted(matrix: Sparse) -> Any:
    """Return SuperLU's factors of any nodal matrix, real or complex; call `.solve` on them."""
    from scipy.sparse.linalg import splu

    try:
        return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3)
    except RuntimeError as error:
        raise InputError(_SINGULAR) from error


def _cover(entries: Sparse) -> Ints | None:
    """Return a few unknowns whose rows and columns hold every entry, if a few do."""
    rows, columns = entries.nonzero()
    chosen: list[int] = []
    while rows.size:
        if len(chosen) == MAX_BORDER:
            return None
        chosen.append(int(np.bincount(np.append(rows, columns)).argmax()))
        left = (rows != chosen[-1]) & (columns != chosen[-1])
        rows, columns = rows[left], columns[left]
    # Unknowns at the far end of an entry join too while there is room: on their own they may
    # have no branch, and so no pivot.
    touched = np.union1d(*entries.nonzero())
    return (touched if touched.size <= MAX_BORDER else np.array(chosen)).astype(np.int64)


def _compressed(matrix: Sparse) -> tuple[Array, Array, Floats]:
    # Unsigned indices spare numba its check for negative ones.
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data


def _triangles(lower: tuple[Array, ...], upper: tuple[Array, ...], pivot: Floats) -> Triangles:
    none = np.empty((0, pivot.size))
    return Triangles._make((*lower, *upper, 1 / pivot, none, np.empty((0, 0)), none))
