"""Chooses between the two engines, which answer the same questions to the same tolerance."""

from typing import TypeAlias

import numpy as np

from pdn.errors import InputError
from pdn.load.drive import Drive
from pdn.solver.krylov import SMALL
from pdn.solver.reduce import Reducer, reduce_for
from pdn.solver.reduced_engine import ReducedEngine
from pdn.solver.stepping_engine import SteppingEngine
from pdn.solver.system import System

Engine: TypeAlias = ReducedEngine | SteppingEngine


def start_engine(
    system: System,
    drive: Drive,
    tolerance: float,
    name: str = "auto",
    reducer: Reducer = reduce_for,
) -> Engine:
    """Return the named engine, or the one that should finish first."""
    if name == "auto":
        # Both costs are in solves of the mesh. Reduction grows as the square of the ports, and
        # stepping as the duration over a step short enough for a die's ringing.
        step = min(float(np.median(drive.load.ramp)) / 2, 0.25e-9)
        stepping, reducing = 8 * drive.duration / step, 20 * drive.channel.size**2
        name = "stepper" if stepping < reducing and system.circuit.states > SMALL else "reduced"
    if name == "stepper":
        return SteppingEngine(system, drive, tolerance)
    if name == "reduced":
        return ReducedEngine(system, drive, tolerance, reducer)
    raise InputError(f"engine: unknown {name!r}; use auto, reduced or stepper")
