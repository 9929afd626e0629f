"""Chooses between the two engines, which answer the same questions to the same tolerance."""

from typing import TypeAlias

import numpy as np

from pdn.errors import InputError
from pdn.load.drive import Drive
from pdn.solver.reduce import MAX_ORDER, Reducer, reduce_for
from pdn.solver.reduced_engine import ReducedEngine
from pdn.solver.stepping_engine import MAX_TIME_STEPS, SteppingEngine
from pdn.solver.system import System

Engine: TypeAlias = ReducedEngine | SteppingEngine
_RING_OUT_STEPS = 2000
_WORTH_IT = 1e9  # ns that the stepper must save, as a model answers later questions for free


def start_engine(
    system: System,
    drive: Drive,
    tolerance: float,
    name: str = "auto",
    reducer: Reducer = reduce_for,
) -> Engine:
    """Return the named engine, or the one that should finish first."""
    if name == "auto":
        name = _quicker(system, drive)
    if name == "stepper":
        return SteppingEngine(system, drive, tolerance)
    if name == "reduced":
        return ReducedEngine(system, drive, tolerance, reducer)
    raise InputError(f"engine: unknown {name!r}; use auto, reduced or stepper")


def _quicker(system: System, drive: Drive) -> str:
    """Compare rough costs, in nanoseconds, as measured on the presets and on VoltSpot's example."""
    states, load = system.circuit.states, drive.load
    # Clusters that follow one channel need far fewer states than channels of their own would.
    channels = len(load.channels)
    order = min(150 + 25 * channels + 5 * (drive.channel.size - channels), states)
    step = min(float(np.median(load.ramp)) / 6, 1e-10)
    steps = _RING_OUT_STEPS + np.clip(drive.duration / step, drive.corners, 300 * drive.corners)
    if order > 2 * MAX_ORDER and 2 * steps > MAX_TIME_STEPS:
        raise InputError(
            f"{drive.channel.size:,} separate currents are too many for the reduced model, and the"
            " load is too long for the stepper; group the channels, or shorten the workload"
        )
    stepping, reducing = 20 * steps * (states + 1000), order**2 * (0.3 * states + 12 * order)
    return "stepper" if stepping + _WORTH_IT < reducing or order > 2 * MAX_ORDER else "reduced"
