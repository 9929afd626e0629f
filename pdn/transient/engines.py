"""Chooses between the two engines, which answer the same questions to the same tolerance.

The choice compares rough costs, in nanoseconds, fitted to the presets and to VoltSpot's example:

    stepping = 20 time_steps (states + 1000)
    reducing = order^2 (0.3 states + 12 order)      Gram-Schmidt, and eigendecomposition
"""

import numpy as np

from pdn.base.errors import InputError
from pdn.circuit.system import System
from pdn.load.drive import Drive
from pdn.reduction.convergence import MAX_ORDER
from pdn.reduction.excitation import excitation
from pdn.reduction.memory import reduction_bytes, usual_order
from pdn.reduction.reduce import Reducer, reduce_for
from pdn.transient.protocol import Engine
from pdn.transient.reduced_engine import ReducedEngine
from pdn.transient.stepping_engine import MAX_TIME_STEPS, SteppingEngine, stepping_bytes

_RING_OUT_STEPS = 2000
_MOST_STEPS_PER_BREAKPOINT = 300  # as steps grow once an edge has rung out
_COMBINED_PORTS = 32
_WORTH_IT = 1e9  # ns that the stepper must save, as a model answers later questions for free


def start_engine(
    system: System,
    drive: Drive,
    tolerance: float,
    name: str = "auto",
    reducer: Reducer = reduce_for,
) -> Engine:
    """Return the named engine, or the one that should finish first.

    Parameters
    ----------
    tolerance
        For the first group of outputs, in its unit. Other groups are held in proportion.
    name
        "auto", "reduced" or "stepper".
    reducer
        Makes the reduced model. A caller can pass one that reuses its models.

    Returns
    -------
    Engine
    """
    if name == "auto":
        name = _quicker(system, drive)
    if name == "stepper":
        return SteppingEngine(system, drive, tolerance)
    if name == "reduced":
        return ReducedEngine(system, drive, tolerance, reducer)
    raise InputError(f"engine: unknown {name!r}; use auto, reduced or stepper")


def engine_bytes(system: System, drive: Drive, name: str = "auto") -> float:
    """Estimate the peak memory of the engine that `start_engine` would return."""
    if (_quicker(system, drive) if name == "auto" else name) == "stepper":
        return stepping_bytes(system)
    return reduction_bytes(system, usual_order(system, excitation(drive)))


def _quicker(system: System, drive: Drive) -> str:
    states, load = system.circuit.states, drive.load
    # Clusters that follow one channel need far fewer states than channels of their own would.
    channels = len(load.channels)
    followers = drive.channel.size - channels
    if drive.spacing > 0:  # a few combinations then stand for any number
        followers = min(followers, _COMBINED_PORTS)
    order = min(150 + 25 * channels + 5 * followers, states)
    step = min(float(np.median(load.ramp)) / 6, 1e-10)
    fewest, most = drive.breakpoints, _MOST_STEPS_PER_BREAKPOINT * drive.breakpoints
    time_steps = _RING_OUT_STEPS + np.clip(drive.duration / step, fewest, most)

    too_large_to_reduce = order > 2 * MAX_ORDER
    if too_large_to_reduce and 2 * time_steps > MAX_TIME_STEPS:
        raise InputError(
            f"{drive.channel.size:,} separate currents are too many for the reduced model, and the"
            " load is too long for the stepper; group the channels, or shorten the workload"
        )
    stepping = 20 * time_steps * (states + 1000)
    reducing = order**2 * (0.3 * states + 12 * order)
    return "stepper" if too_large_to_reduce or stepping + _WORTH_IT < reducing else "reduced"
