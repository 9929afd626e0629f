"""Stamps a subcircuit as it is: every branch and controlled source, between its ports' nodes."""

import numpy as np

from pdn.base.arrays import Bools, Floats, Ints
from pdn.base.errors import InputError, suggest
from pdn.base.units import format_quantity
from pdn.circuit.branches import GROUND, Circuit, CircuitBuilder, Taps
from pdn.circuit.embedding import Embedded, embed
from pdn.circuit.labels import Label, Role
from pdn.formats.spice.subcircuit import read_subcircuit
from pdn.hardware.extracted import OPEN, RETURN, Extracted, Port, Tie, check_port_count, live

_SMALL_LEAK = 1e-3  # A; insulation leaks less


def copy_controlled(builder: CircuitBuilder, circuit: Circuit, nodes: Ints) -> None:
    """Add the controlled sources of a circuit whose unknowns are `nodes`."""
    controlled = circuit.controlled.tocoo()
    builder.add_controlled(nodes[controlled.row], nodes[controlled.col], controlled.data)


def copy_branches(
    builder: CircuitBuilder, label: Label, circuit: Circuit, nodes: Ints, chosen: Bools
) -> Ints:
    """Add the `chosen` branches of a circuit whose unknowns are `nodes`; return their indices."""
    incidence, added = circuit.incidence, [np.empty(0, dtype=np.int64)]
    taps = np.diff(incidence.indptr)
    negative = (circuit.inductance < 0) | (circuit.elastance < 0)
    for count in np.unique(taps[chosen & (taps > 0)]):
        for is_negative in False, True:
            own = np.flatnonzero(chosen & (taps == count) & (negative == is_negative))
            if not own.size:
                continue
            entries = incidence.indptr[own, None] + np.arange(count)
            ends = Taps(nodes[incidence.indices[entries]], incidence.data[entries])
            with np.errstate(divide="ignore"):
                farads = 1 / circuit.elastance[own]
            values = np.array([circuit.resistance[own], circuit.inductance[own], farads])
            if is_negative:
                _add_negative(builder, label, ends, -values)
            else:
                added.append(builder.add_branches(label, ends, GROUND, *values))
    return np.concatenate(added)


def _add_negative(builder: CircuitBuilder, label: Label, ends: Taps, values: Floats) -> None:
    """Add the negatives of some branches, as a fitted model has, behind impedance converters.

    The solvers need every state to store energy. So a copy of the branch's voltage drives the
    positive branch, and the ends draw its current backwards.
    """
    copy, current = (builder.add_nodes(len(ends.nodes)) for _ in range(2))
    signals = label._replace(kind=Role.CONTROLLER)
    builder.add_branches(signals, copy, GROUND, values[0], abs(values[1]), abs(values[2]))
    builder.add_controlled(copy, current, -1.0)
    builder.add_controlled(current, copy, -1.0)
    builder.add_controlled(current[:, None], ends.nodes, ends.weights)
    builder.add_controlled(ends.nodes, current[:, None], -ends.weights)


def embed_network(spec: Extracted, ports: list[Port], ties: list[Tie]) -> Embedded:
    """Read an extracted subcircuit, and rewrite it in the voltages at its distinct live `ties`."""
    model = read_subcircuit(spec.file, spec.subcircuit)
    named = [port.pins for port in ports if port.pins]
    if len(named) not in (0, len(ties)) or ties.count(Tie(RETURN)) > (not named):
        raise InputError(
            f'{spec.file}: either list the pins in order, with at most one "{RETURN}", or give '
            'every port its own pair, as in pins = ["vdd", "vss"]'
        )
    for pin in (pin for pair in named for pin in pair if model.terminal(pin) is None):
        raise InputError(f"{spec.file}: has no pin {pin.lower()}; {suggest(pin, model.pins)}")
    if named:
        pairs = np.array([[model.terminal(pin) for pin in pair] for pair in named])
    else:
        check_port_count(spec, len(model.pins), f"pins ({' '.join(model.pins)})", ties)
        common = model.terminals[ties.index(Tie(RETURN))] if Tie(RETURN) in ties else GROUND
        pairs = np.column_stack([model.terminals, np.full(len(ties), common)])
    number = {tie: position for position, tie in enumerate(live(ties))}
    used = [position for position, tie in enumerate(ties) if tie in number]
    if (pairs[used, 0] == pairs[used, 1]).any():
        raise InputError(
            f'{spec.file}: a port is shorted to its return; correct its pins, or mark it "{OPEN}"'
        )
    port = np.array([number[ties[position]] for position in used])
    return embed(model.circuit, model.islands, pairs[used], port)


def stamp_network(builder: CircuitBuilder, label: Label, embedded: Embedded, ties: Ints) -> Ints:
    """Add a whole subcircuit, whose ports are the nodes `ties`; return its branches."""
    circuit = embedded.circuit
    nodes = np.append(ties, builder.add_nodes(circuit.unknowns - embedded.ports))
    copy_controlled(builder, circuit, nodes)
    return copy_branches(builder, label, circuit, nodes, np.ones(circuit.part.size, dtype=bool))


def steady_leak(key: str, embedded: Embedded, voltage: float, notes: list[str]) -> float:
    """Return the amperes in resistors across the rail, and note that they are in no load."""
    amperes = voltage * float(embedded.leakage().sum()) if embedded.conducts else 0.0
    if abs(amperes) < _SMALL_LEAK:
        return 0.0
    notes.append(
        f"{key}: resistors across the rail would draw {format_quantity(amperes, 'A')}, which only"
        " a sign-off's budget counts"
    )
    return max(amperes, 0.0)
