"""Names for the array types in signatures, and ranges of indices."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Complexes: TypeAlias = NDArray[np.complex128]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = Any  # a scipy.sparse array; scipy ships no types

_VALUES_AT_ONCE = 2**20


def batches(count: int, width: int, multiple: int = 1) -> list[slice]:
    """Cut `count` rows of `width` values into slices, so that a temporary of one stays small.

    Each but the last has a whole `multiple` of rows.
    """
    rows = multiple * max(_VALUES_AT_ONCE // max(multiple * width, 1), 1)
    return [slice(first, min(first + rows, count)) for first in range(0, count, rows)]


def spans(first: Ints, count: Ints) -> Ints:
    """Return `count[k]` consecutive integers from each `first[k]`, one run after another."""
    return np.repeat(first - np.cumsum(count) + count, count) + np.arange(count.sum())


def true_runs(marked: Array) -> Array:
    """Return the first index of each run of true values, and the one after its last: (runs, 2)."""
    changes = np.diff(marked, prepend=False, append=False)
    return np.flatnonzero(changes).reshape(-1, 2)
