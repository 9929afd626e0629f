"""From a netlist's elements to a `Circuit`, kept symmetric wherever the netlist allows.

A steady voltage source costs no unknown. At DC it ties its two nodes into one, a fixed voltage
apart. For changes from the operating point it is a short.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pdn.base.arrays import Bools, Floats, Ints, Sparse
from pdn.circuit.branches import GROUND, Circuit, CircuitBuilder, Taps
from pdn.circuit.coupling import InductorModes, coupled_modes
from pdn.circuit.elements import Elements
from pdn.circuit.simplify import merge_series, substituted, substitution
from pdn.circuit.topology import floating_nodes, groups, potentials, refuse_loops

NONE = np.empty(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Assembly:
    """A circuit, and where a netlist's nodes and sources are in it."""

    circuit: Circuit
    inputs: Sparse  # csr (unknowns, elements): the current injected per unit of a source's value
    voltage: Ints  # the unknown of each node, then of ground; right only for nodes that were kept
    current: Ints  # the unknown of the current through each metered element
    state: Floats  # the circuit's state that the elements' initial conditions give, if asked for
    floating: Ints  # nodes of unloaded islands, each of which is tied to ground at one node

    def mapped(self, circuit: Circuit, unknown: Ints) -> "Assembly":
        """Move to a simpler circuit, in which unknown `k` has become `unknown[k]`."""
        moved = np.append(unknown, GROUND)
        return replace(
            self,
            circuit=circuit,
            inputs=sparse.csr_array(substitution(unknown).T @ self.inputs),
            voltage=moved[self.voltage],
            current=moved[self.current],
        )


def assemble_dc(
    elements: Elements, values: Floats, metered: Ints
) -> tuple[Assembly, Floats, Floats]:
    """Return the resistive circuit, its injected currents, and each node's fixed offset in V.

    `values` is each source's value, and `metered` lists the sources whose current is wanted.
    """
    rows, solved = elements.rows, _solved_for(elements, metered)
    wires = _wires(elements) & ~solved
    tied = elements.of_kind("vl") & ~solved & ~wires
    joined = groups(elements.nodes.size, rows["ends"][wires])
    refuse_loops(elements, tied | solved, joined)
    floating, anchors = floating_nodes(elements, dc=True, held=NONE)
    offset = potentials(rows["ends"][tied], values[tied], joined)

    full = _stamped(elements, elements.of_kind("r") & ~wires, solved, metered)
    circuit = full.circuit
    fixed = np.append(offset[:-1], np.zeros(circuit.unknowns - elements.nodes.size))
    drawn = circuit.incidence @ (circuit.incidence.T @ fixed / circuit.resistance)
    injected = full.inputs @ values - drawn - circuit.controlled @ fixed
    unknown = _joined_unknowns(elements, circuit, wires | tied, anchors)
    matrix = substitution(unknown)
    assembly = replace(full.mapped(substituted(circuit, matrix), unknown), floating=floating)
    return assembly, matrix.T @ injected, offset


def assemble(
    elements: Elements,
    driven: Bools,
    keep: Ints | None,
    metered: Ints = NONE,
    held: Ints = NONE,
) -> Assembly:
    """Return the circuit in which only the `driven` sources are not zero.

    Series chains are merged, but for the nodes in `keep`. With None they are not, and the elements'
    initial conditions become the state. Nodes in `held` will be tied down from outside.
    """
    rows = elements.rows
    solved = _solved_for(elements, metered) | (driven & elements.of_kind("v"))
    shorts = _wires(elements) & ~solved
    wires = shorts | (elements.of_kind("v") & ~solved)
    joined = groups(elements.nodes.size, rows["ends"][shorts])
    refuse_loops(elements, solved | (wires & ~shorts), joined)
    floating, anchors = floating_nodes(elements, dc=False, held=held)

    full = _stamped(elements, elements.of_kind("rlc") & (rows["value"] != 0), solved, metered)
    unknown = _joined_unknowns(elements, full.circuit, wires, anchors)
    assembly = full.mapped(substituted(full.circuit, substitution(unknown)), unknown)
    if keep is not None:
        kept = np.append(abs(assembly.inputs) @ driven != 0, True)
        kept[assembly.voltage[keep]] = True
        assembly = replace(
            assembly.mapped(*merge_series(assembly.circuit, kept[:-1])), state=np.empty(0)
        )
    return replace(assembly, floating=floating)


def _wires(elements: Elements) -> Bools:
    """Mark the elements that are shorts in every analysis."""
    rows = elements.rows
    silent = (rows["level"] == 0) & (rows["swing"] == 0) & (rows["phasor"] == 0)
    return np.asarray(elements.of_kind("rlv") & (np.nan_to_num(rows["value"]) == 0) & silent)


def _solved_for(elements: Elements, metered: Ints) -> Bools:
    """Mark the elements whose current has to be an unknown."""
    solved = elements.of_kind("eh")
    solved[metered] = True
    solved[elements.rows["control"][elements.of_kind("fh"), 0]] = True
    return solved


def _joined_unknowns(elements: Elements, circuit: Circuit, shorts: Bools, anchors: Ints) -> Ints:
    ties = np.column_stack([anchors, np.full_like(anchors, GROUND)])
    return groups(circuit.unknowns, np.vstack([elements.rows["ends"][shorts], ties]))[:-1]


def _stamped(elements: Elements, passive: Bools, solved: Bools, metered: Ints) -> Assembly:
    """Build the circuit with one unknown for each node and for each `solved` current."""
    rows, builder = elements.rows, CircuitBuilder()
    nodes = builder.add_nodes(elements.nodes.size)
    current = np.full(rows.size, GROUND)
    current[solved] = builder.add_nodes(int(solved.sum()))
    initial = np.nan_to_num(rows["initial"])
    coils, caps = passive & elements.of_kind("l"), passive & elements.of_kind("c")
    coupled = [modes for modes in coupled_modes(elements) if coils[modes.inductors].all()]
    for modes in coupled:
        _add_modes(builder, modes)
        coils[modes.inductors] = False
    for part, chosen in (
        ("resistance", passive & elements.of_kind("r")),
        ("inductance", coils),
        ("capacitance", caps),
    ):
        builder.add_branches(part, *rows["ends"][chosen].T, **{part: rows["value"][chosen]})
    modal = (modes.initial[modes.inductance > 0] for modes in coupled)
    state = np.concatenate([*modal, initial[coils], initial[caps]])
    _add_sources(builder, elements, current)

    # A current source draws from its first node. A voltage source sets its own equation.
    loads, supplies = (np.flatnonzero(elements.of_kind(kind)) for kind in "iv")
    row = np.concatenate([*rows["ends"][loads].T, current[supplies]])
    column = np.concatenate([loads, loads, supplies])
    sign = np.repeat([-1.0, 1.0], [loads.size, loads.size + supplies.size])
    live, shape = row != GROUND, (builder.unknowns, rows.size)
    inputs = sparse.csr_array((sign[live], (row[live], column[live])), shape=shape)
    voltage = np.append(nodes, GROUND)
    return Assembly(builder.build(), inputs, voltage, current[metered], state, floating=NONE)


def _add_sources(builder: CircuitBuilder, elements: Elements, current: Ints) -> None:
    sign = np.array([1.0, -1.0])
    solved = current != GROUND
    _add_constraints(builder, current[solved], elements.rows["ends"][solved], sign)
    for kind in "efgh":
        chosen = elements.of_kind(kind)
        rows = elements.rows[chosen]
        source = (rows["control"], sign) if kind in "eg" else (current[rows["control"][:, :1]], 1.0)
        target = (rows["ends"], sign) if kind in "fg" else (current[chosen, None], -np.ones(1))
        gain = rows["value"][:, None, None] * target[1][:, None] * source[1]
        builder.add_controlled(target[0][:, :, None], source[0][:, None, :], gain)


def _add_constraints(builder: CircuitBuilder, current: Ints, nodes: Ints, weights: Floats) -> None:
    """Hold weighted sums of node voltages at zero, by means of one unknown current for each."""
    builder.add_controlled(nodes, current[:, None], weights)
    builder.add_controlled(current[:, None], nodes, weights)


def _add_modes(builder: CircuitBuilder, modes: InductorModes) -> None:
    stores = modes.inductance > 0
    nodes = np.broadcast_to(modes.nodes, modes.weights.shape)
    taps = Taps(nodes[stores], modes.weights[stores])
    builder.add_branches("inductance", taps, GROUND, inductance=modes.inductance[stores])
    ideal = builder.add_nodes(int((~stores).sum()))
    _add_constraints(builder, ideal, nodes[~stores], modes.weights[~stores])
