"""The law of a regulator's limits (see `saturation.py`), for both of the kernels that step it."""

from pdn.linalg.jit import inlined

_LEAST_RESPONSE = 1e-3  # of a sensed row to the correction, so that it can be divided by


@inlined
def within_limit(volts: float, row: float, per_volt: float, low: float, high: float) -> float:
    """Return the correction `c` nearest to `volts` with `low <= row + per_volt c + c <= high`."""
    # Over a long step the loop undoes the correction; the caller's error then shortens the step.
    moves = max(1 + per_volt, _LEAST_RESPONSE)
    return min(max(volts, (low - row) / moves), (high - row) / moves)
