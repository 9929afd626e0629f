"""A board's totals, read back from the circuit that was built and not from its file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pdn.analysis.common.inputs import open_supply
from pdn.analysis.common.tabulated import Tabulated
from pdn.analysis.signoff.describe import loop_sentence
from pdn.analysis.solving.regulation import loop_margins
from pdn.analysis.solving.ripple import rail_ripples
from pdn.base.display import Section, noted
from pdn.base.progress import stage
from pdn.base.units import format_quantity
from pdn.hardware.board import Board
from pdn.hardware.network import Network, naming_rail
from pdn.linalg.solves import CircuitState, branch_currents, operating_point

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROUNDING = 1e-9  # A, of the one that is drawn: a branch with less carries none


@dataclass(frozen=True)
class PartTotal:
    """One part as a single branch: as an even load sees it at DC, or a bank at low frequency."""

    name: str
    resistance: float  # Ohm
    inductance: float  # H
    capacitance: float  # F


@dataclass(frozen=True)
class RailTotal:
    """One rail's own figures, as `BoardTotals` has them for the first."""

    name: str
    voltage: float  # V
    dc_resistance: float  # Ohm
    coupling: float  # Ohm: the most that any other rail droops for each ampere of this one's
    crossover: float | None  # Hz
    phase_margin: float | None  # degrees
    ripple_droop: float  # V
    ripple_overshoot: float


@dataclass(frozen=True, repr=False)
class BoardTotals(Tabulated):
    """What a board adds up to. Values are for the loop, in SI units.

    Attributes
    ----------
    parts
        The resistance (Ohm), inductance (H) and capacitance (F) of each.
    dc_resistance
        Ohms at the worst die node, under an even load.
    crossover, phase_margin
        Hertz and degrees; None without an active regulator.
    rails
        Each rail's figures, with its coupling through the return. The above are the first's.

    Examples
    --------
    >>> pdn.board("zhang-2014").crossover is None
    True
    """

    kind: ClassVar[str] = "board"
    axis: ClassVar[str] = "part"
    units: ClassVar[Mapping[str, str]] = {
        "name": "text",
        "resistance": "Ohm",
        "inductance": "H",
        "capacitance": "F",
    }

    spec: Board = field(compare=False)
    parts: tuple[PartTotal, ...]
    dc_resistance: float  # at the worst die node, under an even load
    nodes: int
    blocks: int
    clusters: int
    crossover: float | None
    phase_margin: float | None  # degrees
    switching_frequency: float | None  # Hz; like the rest of these, None without a buck
    delay: float | None  # s, the modulator's
    ripple_droop: float | None  # V, at its bad end
    ripple_overshoot: float | None
    notes: tuple[str, ...]
    rails: tuple[RailTotal, ...] = ()

    @property
    def cost(self) -> float:
        """Of the capacitors that have one."""
        stages = (stage for own in self.spec.supplies for stage in own.stages)
        banks = [*self.spec.bank.values(), *(stage.shunt for stage in stages if stage.shunt)]
        return sum(bank.count * (bank.cost or 0.0) for bank in banks)

    def rows(self) -> tuple[PartTotal, ...]:
        return self.parts

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints.

        Returns
        -------
        dict
            Figures in SI units, by name.
        """
        names = ["dc_resistance", "nodes", "blocks", "clusters", "crossover", "phase_margin"]
        names += ["switching_frequency", "delay", "ripple_droop", "ripple_overshoot", "cost"]
        figures = {name: getattr(self, name) for name in names}
        parts = [asdict(part) for part in self.parts]
        rails = {rail.name: asdict(rail) for rail in self.rails}
        whole = {"parts": parts, "rails": rails, "notes": self.notes}
        return {"board": self.spec.name, **figures, **whole}

    def sections(self) -> list[Section]:
        spec, rail, show = self.spec, self.spec.rail, format_quantity
        levels = [
            (
                name,
                f"{1e3 * level.width:g} x {1e3 * level.height:g} mm",
                "a model" if getattr(level, "model", None) else str(level.mesh),
                show(level.temperature, "degC"),
            )
            for name, level in ((placed.name, placed.level) for placed in spec.stack)
        ]
        parts = [
            (
                part.name,
                *(
                    show(v, u) if (v := getattr(part, k)) else ""
                    for k, u in [*self.units.items()][1:]
                ),
            )
            for part in self.parts
        ]
        sections: list[Section] = [
            ": ".join(filter(None, (spec.name, spec.description))),
            f"The {show(rail.voltage, 'V')} rail may droop {show(rail.max_droop, 'V')} and"
            f" overshoot {show(rail.max_overshoot, 'V')}.",
            [("level", "size", "mesh", "metal"), *levels] if levels else "",
            [("part", "resistance", "inductance", "capacitance"), *parts],
            [
                ("total", ""),
                ("DC droop per ampere", show(self.dc_resistance, "Ohm")),
                ("capacitance", show(sum(part.capacitance for part in self.parts), "F")),
                ("cost of capacitors", f"{self.cost:g}"),
                ("blocks, clusters", f"{self.blocks:,}, {self.clusters:,}"),
                ("nodes", f"{self.nodes:,}"),
            ],
        ]
        if spec.rails:
            sections += [self._rail_rows(), f"Figures that name no rail are for {rail.name}."]
        if self.crossover and self.phase_margin:
            sections.append(loop_sentence(self.crossover, self.phase_margin))
        if self.switching_frequency:
            sections.append(self._switching_rows(self.switching_frequency))
        return [section for section in (*sections, noted(self.notes)) if section]

    def _rail_rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [
            ("rail", "voltage", "DC droop per ampere", "on other rails", "ripple", "crossover")
        ]
        for rail in self.rails:
            values = rail.voltage, rail.dc_resistance, rail.coupling, rail.ripple_droop
            cells = map(format_quantity, values, ("V", "Ohm", "Ohm", "V"))
            loop = format_quantity(rail.crossover, "Hz") if rail.crossover else ""
            rows.append((rail.name, *cells, loop))
        return rows

    def _switching_rows(self, frequency: float) -> list[tuple[str, str]]:
        stated = self.spec.regulator and self.spec.regulator.switching_frequency
        return [
            ("switching", ""),
            ("frequency", format_quantity(frequency, "Hz") + ("" if stated else ", an estimate")),
            ("modulator delay", format_quantity(self.delay or 0.0, "s")),
            ("ripple adds to droop", format_quantity(self.ripple_droop or 0.0, "V")),
            ("ripple adds to overshoot", format_quantity(self.ripple_overshoot or 0.0, "V")),
        ]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the stack from the side, above a plan of each meshed level.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return self.spec.plot(ax)

    def __repr__(self) -> str:
        return (
            f"BoardTotals({self.spec.name!r}, {format_quantity(self.dc_resistance, 'Ohm')} at DC)"
        )


@stage("Adding up the board")
def board(
    board: Board | str | Path,
    *,
    settings: Mapping[str, Any] | None = None,
    plot: str | Path | None = None,
) -> BoardTotals:
    """Build a board and add up its parts.

    Parameters
    ----------
    board
        A preset, a TOML file or a `Board`.
    settings
        Keys to change, as in `{"board.die.mesh": 32}`.
    plot
        Where to write the picture of the stack.

    Returns
    -------
    BoardTotals
        Each part's ohms, henries and farads, and the regulator's loop.

    Raises
    ------
    UnstableError
        If the regulator oscillates, or is too fast for its switching frequency.

    Examples
    --------
    >>> totals = pdn.board("zhang-2014")
    >>> round(totals.dc_resistance, 6)
    0.02
    """
    supply = open_supply(board, settings, several_rails=True)
    supply.check_outputs(plot=plot)
    spec, network = supply.board, supply.network
    if plot:
        from pdn.hardware.picture import save_stack

        save_stack(spec, plot)
    views, ripples = network.every_rail(), rail_ripples(supply.built)
    steady = {view.rail: operating_point(view.circuit, view.uniform_map) for view in views}
    rails = [_rail(supply.built, view, steady[view.rail], ripples[view.rail]) for view in views]
    blocks = {block.name: block.cluster for view in views for block in view.blocks}
    loop, first = network.regulator, rails[0]
    return BoardTotals(
        spec,
        _parts(network, steady),
        first.dc_resistance,
        network.circuit.unknowns,
        len(blocks),
        len(set(blocks.values()) - {""}),
        first.crossover,
        first.phase_margin,
        loop.switching.frequency if loop else None,
        loop.switching.delay if loop else None,
        first.ripple_droop if loop else None,
        first.ripple_overshoot if loop else None,
        supply.notes,
        tuple(rails),
    )


def _rail(
    board: Board, rail: Network, steady: CircuitState, ripple: tuple[float, float]
) -> RailTotal:
    with naming_rail(rail.rail_label):
        margins = loop_margins(board, rail.rail)
    ohms = {own.rail: float(steady.voltage[own.die_nodes].max()) for own in rail.every_rail()}
    own = ohms.pop(rail.rail)
    crossover, phase_margin = margins or (None, None)
    coupling = max(ohms.values(), default=0.0)
    return RailTotal(rail.rail, rail.voltage, own, coupling, crossover, phase_margin, *ripple)


def _parts(network: Network, steady: dict[str, CircuitState]) -> tuple[PartTotal, ...]:
    """Total each part under its rail's even load, and the return under its level's first rail's."""
    circuit = network.circuit
    currents = {rail: branch_currents(circuit, state) for rail, state in steady.items()}
    first_on = {p.level: p.rail for p in reversed(circuit.parts) if p.rail in steady}
    capacitance = np.divide(
        1, circuit.elastance, np.zeros_like(circuit.elastance), where=circuit.elastance > 0
    )
    capacitance *= circuit.incidence.sum(axis=0) ** 2  # as seen with every node at one voltage
    totals = []
    for part in network.parts:
        if part.lumped:
            totals.append(PartTotal(part.label.name, *part.lumped))
            continue
        own = circuit.part == circuit.parts.index(part.label)
        rail = part.label.rail if part.label.rail in steady else first_on.get(part.label.level)
        current = currents[rail or network.rail][own]
        current[abs(current) <= _ROUNDING] = 0.0
        farads = capacitance[own].sum()
        share = capacitance[own] / farads if capacitance[own].all() else current
        values = circuit.resistance[own] @ share**2, circuit.inductance[own] @ share**2, farads
        totals.append(PartTotal(part.label.name, *map(float, values)))
    return tuple(totals)
