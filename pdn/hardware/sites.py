"""Extracted networks on a board: a node for each tie, their branches, and any fit's error."""

from typing import TYPE_CHECKING

import numpy as np

from pdn.base.arrays import Bools, Complexes, Floats, Ints
from pdn.base.errors import InputError
from pdn.base.keys import quoted
from pdn.circuit.branches import GROUND, CircuitBuilder, Taps
from pdn.circuit.embedding import CONTACT
from pdn.circuit.labels import Label, Role
from pdn.hardware.dies import Die
from pdn.hardware.extracted import LOAD, MAIN_BAND, SUPPLY, Tie, live
from pdn.hardware.fitted.chain import Chain
from pdn.hardware.graph import Graph
from pdn.hardware.levels import Region
from pdn.hardware.misfit import Misfit
from pdn.hardware.network import Lumped, Network, PartRecord
from pdn.hardware.parts.bumps import Landing, stamp_bumps
from pdn.hardware.parts.subcircuit import embed_network, stamp_network, steady_leak
from pdn.hardware.spec import BoardSpec

if TYPE_CHECKING:
    from pdn.hardware.fitted.extraction import Extraction

_CONTACT = 1e-4  # of a network's least R and L: what joins a port to a weighted set of nodes


class Sites:
    """The nodes where a board's extracted networks end. They are the circuit's first."""

    def __init__(self, builder: CircuitBuilder, board: BoardSpec) -> None:
        self._builder, self._board = builder, board
        outlines = self._outlines = {placed.name: placed.outline for placed in board.stack}
        self._ties = {name: spec.ties(outlines) for name, spec in board.extracted.items()}
        ties = live([tie for own in self._ties.values() for tie in own])
        self._nodes = dict(zip(ties, builder.add_nodes(len(ties)).tolist(), strict=True))
        self.named = {tie.to: node for tie, node in self._nodes.items() if not tie.box}
        self.carried = {tie.to for tie in ties if tie.box and tie.to != "pcb"}

    def stamp(self, graph: Graph, supply: Taps) -> list[PartRecord]:
        """Add each network's branches, and join its ports to the supply and the levels."""
        stack, contact, records = graph.stack, np.full(2, np.inf), []
        for name, spec in self._board.extracted.items():
            label, ties, leakage = _label(graph, name), self._ties[name], 0.0
            if spec.is_subcircuit:
                embedded = embed_network(spec, spec.every_port(self._outlines), ties)
                nodes = np.array(self._ports(name))
                branches = stamp_network(self._builder, label, embedded, nodes)
                contact = np.minimum(contact, [CONTACT, 0.0])
                leakage = steady_leak(label.key, embedded, graph.voltage, graph.notes)
            else:
                branches, own_contact = self._stamp_fit(name, label)
                contact = np.minimum(contact, own_contact)
            terminals = tuple(tie.to for tie in live(ties))
            records.append(PartRecord(label, terminals, branches, leakage=leakage))
        owners = {tie: name for name, ties in reversed(self._ties.items()) for tie in ties}
        landed = {level for level in self.carried if stack.levels[level].level.bumps}
        for tie, node in self._nodes.items():
            part = _label(graph, owners[tie])
            if tie.box and tie.to not in landed:
                place = (Region(**tie.box._asdict()),)
                spread = stack.feed(tie.to, place, f"{part.key}.ports")
                self._builder.add_branches(part, node, spread, *contact)
            elif tie.to == SUPPLY and node not in supply.nodes:
                self._builder.add_branches(part, node, supply, *contact)
        for level in sorted(landed):
            placed = stack.levels[level]
            own = {tie.box: node for tie, node in self._nodes.items() if tie.to == level}
            boxes = [Region(**box._asdict()).on(placed.outline) for box in own if box]
            ports = (port for spec in self._board.extracted.values() for port in spec.ports)
            smooth = any(port.smooth and port.to == level for port in ports)
            landing = Landing(boxes, np.array(list(own.values())), smooth)
            net = next(name for name, ties in self._ties.items() if level in (t.to for t in ties))
            records += stamp_bumps(graph, placed, net, landing)
        return records

    def _stamp_fit(self, name: str, label: Label) -> tuple[Ints, Floats]:
        """Add a Touchstone file's fit. Return its branches, and the R and L of a contact to it."""
        taps, shapes = self._read(name).branches
        size = np.linalg.norm(taps, axis=1)
        ohms, (inductance, elastance) = 1 / size**2, shapes.T
        capacitance = np.divide(1, ohms * elastance, out=ohms * np.inf, where=elastance > 0)
        ends = Taps(np.tile(self._ports(name), (size.size, 1)), taps / size[:, None])
        values = ohms, ohms * inductance, capacitance
        paths = np.array([ohms, ohms * inductance])[:, elastance == 0]
        branches = self._builder.add_branches(label, ends, GROUND, *values)
        return branches, _CONTACT / (1 / paths).sum(axis=1)

    def judge(self, network: Network) -> tuple[list[str], Misfit]:
        """Return notes on each fit, and `Network.misfit`. Refuse a network in too much doubt."""
        from pdn.hardware.fitted.judging import judge_fit

        judged = [
            judge_fit(name, spec, self._read(name), network, self._ports(name))
            for name, spec in self._board.extracted.items()
            if not spec.is_subcircuit
        ]
        notes = [note for own, _ in judged for note in own]
        return notes, Misfit.total([misfit for _, misfit in judged])

    def loop(self, name: str, level: str) -> Lumped:
        """Return a network's own R and L, from its shorted supply to the ports beneath a level.

        L is that of the main band's top decade, where capacitors within the network have bypassed
        all but its last loop.
        """
        from pdn.hardware.fitted.sampling import port_impedances

        spec, ties, supply = self._board.extracted[name], self._ties[name], self._supply(name)
        hertz = np.append(1.0, np.geomspace(MAIN_BAND / 10, MAIN_BAND, 11))
        if spec.is_subcircuit:
            circuit = embed_network(spec, spec.every_port(self._outlines), ties).circuit
            ports = np.eye(circuit.unknowns, supply.size)
            shunted = port_impedances(circuit, ports, hertz, shunt=1.0)  # keeps Z finite
            admittance = np.linalg.inv(shunted) - np.eye(supply.size)
        else:
            admittance = self._read(name).branches.admittance(hertz)
        beneath = np.array([tie.to == level for tie in live(ties)])[~supply]
        impedance = np.linalg.pinv(admittance[:, ~supply][:, :, ~supply])
        ohms = abs(impedance[:, beneath][:, :, beneath].mean(axis=(1, 2)))
        return Lumped(float(ohms[0]), float(np.median(ohms[1:] / (2 * np.pi * hertz[1:]))))

    def _ports(self, name: str) -> list[int]:
        return [self._nodes[tie] for tie in live(self._ties[name])]

    def _read(self, name: str) -> "Extraction":
        from pdn.hardware.fitted.extraction import read_extraction

        spec = self._board.extracted[name]
        return read_extraction(spec, self._ties[name], self._supply(name), self._load)

    def _load(self, frequency: Floats) -> Complexes:
        """Return the admittance of the capacitors right at the load."""
        board, total = self._board, np.zeros(frequency.size, dtype=complex)
        for placed in board.stack:
            if isinstance(die := placed.level, Die):
                farads = die.decap * die.width * die.height
                farads = placed.layout.capacitance if placed.layout else farads
                total += 1 / Chain(die.decap_esr or 0.0, 0.0, farads).impedance(frequency)
        for bank in (bank for bank in board.bank.values() if LOAD in bank.ports):
            one = bank.model(voltage=board.rail.voltage)
            total += bank.count / len(bank.ports) / one.impedance(frequency)
        return total

    def _supply(self, name: str) -> Bools:
        """Say which of a network's ties lead to the regulator, if need be through another."""
        ties = live(self._ties[name])
        shared: set[Tie] = {t for other, own in self._ties.items() if other != name for t in own}
        for leads in [tie.to in (SUPPLY, "pcb") for tie in ties], [tie in shared for tie in ties]:
            if any(leads) and not all(leads):
                return np.array(leads)
        raise InputError(
            f"extracted.{name}.ports: tie some to the supply's side, and some to the load's"
        )


def _label(graph: Graph, network: str) -> Label:
    return graph.label(network, Role.OTHER, network, f"extracted.{quoted(network)}")
