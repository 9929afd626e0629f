"""A load that follows its voltage, as the linear analyses see it: about one steady current.

Let a node draw `a0` of the workload and droop by `y0` at that point. To first order,

    i = a f(y0) - G (y - y0)            f = x^exponent,  G = di/dV = about exponent a0 / V

So the ports are scaled by `f`, and each node gains a conductance `G`, which damps its ringing. What
is left is a constant current. That moves every node nearly alike, and so counts as a change of the
set point; its spread over the nodes counts as an error.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from pdn.analysis.solving.problem import Problem
from pdn.base.arrays import Floats, Ints
from pdn.base.units import format_quantity, millivolts
from pdn.circuit.branches import Circuit
from pdn.circuit.labels import Label
from pdn.circuit.system import System
from pdn.hardware.network import Network
from pdn.linalg.solves import operating_point
from pdn.load.response import LEAST_VOLTAGE, ChipResponse
from pdn.reduction.model import ReducedModel
from pdn.transient.plant import collapse

LOAD = Label("the load", key="load")
_NEWTON_STEPS, _NEWTON_TOLERANCE = 20, 1e-7  # the latter in volts


def damped(problem: Problem, amperes: Floats) -> Problem:
    """Return the linear problem about a steady load, with a note that states it.

    Parameters
    ----------
    amperes
        The workload's current at each port.

    Returns
    -------
    Problem
        The same one, if the load does not follow its voltage.

    Raises
    ------
    UnstableError
        If the supply cannot hold that load at all.
    """
    network, system = problem.network, problem.system
    if not ((response := network.response) and response.follows_voltage):
        return problem
    nodes, total = system.nodes, float(amperes @ problem.drawn)
    circuit, droop, conductance = steady_state(system, response, amperes)

    factor = np.ones(circuit.unknowns)
    factor[nodes] = response.relative(droop) ** response.exponent
    ports = sparse.csc_array(sparse.diags_array(factor) @ system.B)
    constant = droop - operating_point(circuit, ports @ amperes).voltage[nodes]
    middle = float(constant.max() + constant.min()) / 2
    network = replace(network, circuit=circuit, offset=network.offset - middle)
    note = (
        f"the load's damping is taken at a steady {format_quantity(total, 'A')}, where it is"
        f" a conductance of {conductance:,.4g} S"
    )
    return replace(
        problem,
        network=network,
        system=Problem.outputs_of(network, ports),
        notes=(*problem.notes, note),
        error=problem.error + float(np.ptp(constant)) / 2,
    )


def sensor_model(network: Network, model: ReducedModel) -> ReducedModel | None:
    """Return the model of a clock's sensors, from that of the die nodes; None with no clock."""
    if not (network.response and network.response.clock):
        return None
    return replace(model, basis=network.response.clock.sensors @ model.basis)


def trips(network: Network, deepest: float) -> bool:
    """Say whether a clock trips if a sensor reaches so many volts below the set point."""
    assert network.response and network.response.clock
    return deepest - network.offset > network.response.clock.threshold


def clock_note(network: Network) -> tuple[str, ...]:
    """Say past which droop a linear figure is no longer exact, if the board has a clock."""
    if not (network.response and (clock := network.response.clock)):
        return ()
    return (
        f"the adaptive clock trips at a droop of {millivolts(clock.threshold)}; these figures leave"
        " it out, and are no longer exact under a load that droops further",
    )


def steady_state(
    system: System, response: ChipResponse, amperes: Floats
) -> tuple[Circuit, Floats, float]:
    """Solve for a steady current at each port, by Newton's method.

    Returns
    -------
    tuple
        The circuit with the load's conductances, the nodes' droops in volts, and the siemens added.
    """
    circuit, nodes, total = system.circuit, system.nodes, float(amperes @ system.drawn)
    asked = (system.B @ amperes)[nodes]
    leakage = asked * min(response.leakage / total, 1) if total > 0 else 0 * asked
    switching = asked - leakage
    droop, injected = np.zeros(nodes.size), np.zeros(circuit.unknowns)
    for _ in range(_NEWTON_STEPS):
        conductance = response.conductance(switching, leakage, droop)
        loaded = _with_conductances(circuit, nodes, conductance)
        injected[nodes] = response.current(switching, leakage, droop) + conductance * droop
        before, droop = droop, operating_point(loaded, injected).voltage[nodes]
        if response.exponent < 0 and response.relative(droop).min() <= LEAST_VOLTAGE:
            break
        if abs(droop - before).max() <= _NEWTON_TOLERANCE:
            return loaded, droop, float(conductance.sum())
    raise collapse(f"under a steady {asked.sum():.4g} A")


def _with_conductances(circuit: Circuit, nodes: Ints, conductance: Floats) -> Circuit:
    """Add a resistor at each node, of so many siemens."""
    conductance, controlled = conductance.copy(), circuit.controlled
    if conductance[least := conductance.argmin()] < 0:
        # A circuit with no controlled source is taken to be passive, and so to be stable.
        entry = [conductance[least]], ([nodes[least]], [nodes[least]])
        controlled = sparse.csr_array(controlled + sparse.coo_array(entry, controlled.shape))
        conductance[least] = 0
    nodes, conductance = nodes[conductance != 0], conductance[conductance != 0]
    ends = np.ones(nodes.size), (nodes, np.arange(nodes.size))
    added = sparse.csc_array(ends, shape=(circuit.unknowns, nodes.size))
    return Circuit(
        sparse.hstack([circuit.incidence, added], format="csc"),
        np.append(circuit.resistance, 1 / conductance),
        np.pad(circuit.inductance, (0, nodes.size)),
        np.pad(circuit.elastance, (0, nodes.size)),
        controlled,
        np.pad(circuit.part, (0, nodes.size), constant_values=len(circuit.parts)),
        (*circuit.parts, LOAD),
    )
