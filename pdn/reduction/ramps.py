"""Mode states during and after one ramp that reaches its ports at different times.

A mode obeys `z' = p z + g u'`. While the sum `G` of the gains of the ports that are ramping stays
the same, a ramp of one unit in `r` seconds gives

    z(t + h) = exp(p h) z(t) + G (exp(p h) - 1) / (p r)

and a port that starts or stops within the step adds the like term for its own part of it. So the
work grows as the times plus the ports, and not as their product.
"""

import cmath

import numpy as np

from pdn.base.arrays import Complexes, Floats, Ints
from pdn.linalg.jit import kernel

_GONE = -40.0  # the exponent of a decay that leaves less than rounding


def ramp_states(
    poles: Complexes, gain: Complexes, amperes: Floats, delay: Floats, ramp: float, time: Floats
) -> Complexes:
    """Follow the modes from rest through one ramp of each of several currents.

    Parameters
    ----------
    poles, gain
        (modes,) in 1/s, and (modes, ports).
    amperes
        (currents, ports): how far each current moves each port.
    delay, ramp
        Seconds until each port starts, (ports,), and seconds that it then takes.
    time
        Increasing, in seconds.

    Returns
    -------
    ndarray
        (times, currents, modes).
    """
    current, port = np.nonzero(amperes)
    slope = amperes[current, port] / ramp
    breakpoints = np.append(delay[port], delay[port] + ramp)
    order = np.argsort(breakpoints, kind="stable")
    states = np.zeros((time.size, len(amperes), poles.size), dtype=complex)
    _follow(
        np.array(poles, dtype=complex),
        np.ascontiguousarray(gain.T / poles, dtype=complex),
        breakpoints[order],
        np.tile(port, 2)[order],
        np.tile(current, 2)[order],
        np.append(slope, -slope)[order],
        np.array(time, dtype=float),
        np.zeros((len(amperes) + 1, poles.size), dtype=complex),
        states,
    )
    return states


def ramp_shares(delay: Floats, ramp: float, time: Floats) -> Floats:
    """Return how much of its ramp each port has done, (times, ports)."""
    return np.clip((time[:, None] - delay) / ramp, 0, 1)


def real_rows(shape: Complexes) -> Floats:
    """Return the matrix, (2 modes, rows), that gives `Re(shape z)` from `z.view(float)`."""
    return np.ascontiguousarray(shape.conj(), dtype=complex).view(float).T


@kernel
def _follow(
    poles: Complexes,
    gain_over_pole: Complexes,
    breakpoints: Floats,
    port: Ints,
    current: Ints,
    slope: Floats,
    time: Floats,
    work: Complexes,
    states: Complexes,
) -> None:
    """Fill `states`. `work` holds `G / (p r)` for each current, and then `exp(p h)`."""
    decay, passed = work[-1], 0
    for j in range(time.size):
        if j:
            ramping = 1.0 if passed < breakpoints.size else 0.0  # whatever rounding left of G
            free_since = breakpoints[passed - 1] if passed and not ramping else time[j - 1]
            for m in range(poles.size):
                alive = poles[m].real * (time[j] - free_since) > _GONE
                decay[m] = cmath.exp(poles[m] * (time[j] - time[j - 1])) if alive else 0j
            for c in range(states.shape[1]):
                for m in range(poles.size):
                    forced = ramping * work[c, m]
                    states[j, c, m] = (states[j - 1, c, m] + forced) * decay[m] - forced
        while passed < breakpoints.size and breakpoints[passed] <= time[j]:
            if not passed or breakpoints[passed] != breakpoints[passed - 1]:
                for m in range(poles.size):
                    exponent = poles[m] * (time[j] - breakpoints[passed])
                    decay[m] = cmath.exp(exponent) if exponent.real > _GONE else 0j
            c = current[passed]
            for m in range(poles.size):
                forced = slope[passed] * gain_over_pole[port[passed], m]
                work[c, m] += forced
                states[j, c, m] += forced * (decay[m] - 1)
            passed += 1
