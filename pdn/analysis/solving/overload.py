"""Loads that a buck's current limit cannot carry, so that the rail has no steady state.

While the load `i` is over the limit `I`, the capacitors supply the rest. Their voltage falls by at
least the largest shortfall of charge over the board's whole capacitance:

    max over a < b of  integral from a to b of (i - I) dt / C

A load that ends over the limit is held there, so its shortfall has no bound. A sinking current is
the same with the signs reversed.

A buck that states no limit is solved without one. It cannot pass a load that would feel the least
limit that such phases have.
"""

import numpy as np

from pdn.analysis.solving.problem import Problem
from pdn.base.arrays import Floats
from pdn.base.errors import UnstableError
from pdn.base.units import format_quantity
from pdn.circuit.labels import Role
from pdn.hardware.network import Network
from pdn.linalg.solves import operating_point
from pdn.load.compose import scaled
from pdn.load.drive import Drive
from pdn.load.outline import total
from pdn.load.program import Load

_ROUNDING = 1e-9  # a load of exactly the limit is not over it
_LEAST_PHASE_LIMIT = 30.0  # A; an estimate, as core regulators run at 30 to 50 A a phase
_UNFELT = 1e-4  # V, the solver's usual tolerance
_FIX = "add phases, raise regulator.current_limit, or lower the load"


def check_overload(problem: Problem) -> None:
    """Raise `UnstableError` if a load starts, ends or stays for long beyond the current limit.

    Long means that the shortfall takes the rail across all of its allowed range, so that no solve
    could pass it. A briefer one is left to the solver.
    """
    network, drive, drawn = problem.network, problem.drive, problem.drawn
    low, high, _ = drive.limits
    largest = max(high @ drawn, -low @ drawn)
    if not (loop := network.regulator) or largest <= loop.current_limit:
        return
    _check_held_current(network, float(drive.load.initial[drive.channel] @ drawn), "starts at")
    _check_held_current(network, float(final_currents(drive) @ drawn), "ends at")

    allowed = network.max_droop + network.max_overshoot
    allowed += network.limit_load_line * float((high - low) @ drawn)
    charge = allowed * _capacitance(network)
    on_rail = scaled(drive.load, problem.drawn_by_channel)
    if (time := _exhausted_at(on_rail, loop.current_limit, charge)) is not None:
        raise UnstableError(
            f"the load stays beyond the regulator's limit of {loop.current_limit:.5g} A for longer"
            f" than the capacitors can carry: by {format_quantity(time, 's')} the rail has moved"
            f" more than {format_quantity(allowed, 'V')}; {_FIX}"
        )


def unstated_limit(network: Network, load: Load) -> str:
    """Say why a buck with no `current_limit` may not carry this load; nothing if any would."""
    if not (loop := network.regulator) or np.isfinite(loop.current_limit):
        return ""
    problem = Problem.of(network, load)
    drive, drawn = problem.drive, problem.drawn
    limit = loop.switching.phases * _LEAST_PHASE_LIMIT * (1 + _ROUNDING)
    low, high, _ = drive.limits
    if max(high @ drawn, -low @ drawn) <= limit:
        return ""
    held = np.array([drive.load.initial[drive.channel], final_currents(drive)]) @ drawn
    on_rail, charge = scaled(load, problem.drawn_by_channel), _UNFELT * _capacitance(network)
    if abs(held).max() <= limit and _exhausted_at(on_rail, limit, charge) is None:
        return ""
    whose = f" of rail {network.rail}" if network.rails else ""
    return (
        f"the regulator{whose} states no current_limit, and the load needs more than the"
        f" {limit:.5g} A that its phases surely give, at an estimated {_LEAST_PHASE_LIMIT:g} A"
        " each; it cannot pass until you state the limit of one phase"
    )


def _check_held_current(network: Network, amperes: float, verb: str) -> None:
    """Raise `UnstableError` if a buck cannot supply, or sink, a total current for ever.

    Parameters
    ----------
    network
        A board as built. One with no current limit can hold anything.
    amperes
        The whole load; negative if the regulator must sink it.
    verb
        What the load does with that current, for the message.
    """
    loop = network.regulator
    if loop and abs(amperes) > loop.current_limit * (1 + _ROUNDING):
        action, side = ("supply", "droop") if amperes > 0 else ("sink", "overshoot")
        raise UnstableError(
            f"the regulator cannot {action} the {abs(amperes):.5g} A that the load {verb}: its"
            f" limit is {loop.current_limit:.5g} A, so the {side} grows without bound; {_FIX}"
        )


def final_currents(drive: Drive) -> Floats:
    """Return the amperes that each port goes on drawing once the load is over."""
    held = drive.held(0.0)
    *_, last = held.edges(held.duration, held.duration)
    return np.asarray(last.current[-1, held.waveform])


def _capacitance(network: Network) -> float:
    """Return the farads that the board stores as a whole, whatever its parts' inner wiring."""
    loop, circuit = network.regulator, network.circuit
    assert loop
    # A steady correction moves the set point, and so every node of the board alike.
    steady = operating_point(circuit, loop.correction_port(circuit.unknowns))
    across = steady.state[circuit.inductors.size :] / steady.voltage[network.die_nodes[0]]
    on_board = ~circuit.of_kind(Role.CONTROLLER)[circuit.capacitors]
    return float((across**2 / circuit.elastance[circuit.capacitors])[on_board].sum())


def _exhausted_at(load: Load, limit: float, charge: float) -> float | None:
    """Return when the first step ends by which the shortfall, either way, is over `charge` (C)."""
    shortfall = np.zeros((2, 1))  # sourcing, then sinking
    for chunk in Drive.direct(total(load)).edges():
        for part in chunk.unrolled():
            level = part.current[:, 0]
            change = np.diff(level, prepend=part.before)
            drawn = level * part.length - change * part.ramp / 2
            excess = np.array([drawn, -drawn]) - limit * part.length
            # Lindley's recursion: the regulator repays a shortfall, but cannot pay in advance.
            running = shortfall[:, -1:] + np.cumsum(excess, axis=1)
            shortfall = running - np.minimum.accumulate(np.minimum(running, 0), axis=1)
            if (over := (shortfall > charge).any(axis=0)).any():
                return float(part.start + part.offset[over.argmax() + 1])
    return None
