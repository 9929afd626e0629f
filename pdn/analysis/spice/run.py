"""`pdn.spice`: run a linear netlist on the same core as a board."""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy import sparse

from pdn.analysis.spice.problem import MAX_SAMPLES, TransientProblem
from pdn.analysis.spice.result import SpiceResult, SpiceTable
from pdn.analysis.spice.transient import ENGINES, solve_transient
from pdn.base.arrays import Bools, Floats, Ints, Sparse
from pdn.base.background import second_core
from pdn.base.errors import InputError
from pdn.base.files import HDF5, TABLE, check_outputs
from pdn.base.progress import progress, stage
from pdn.circuit.assembly import Assembly, assemble, assemble_dc
from pdn.circuit.branches import GROUND, Circuit
from pdn.circuit.elements import Elements
from pdn.circuit.simplify import only_parts_with, relative_voltages, substituted
from pdn.circuit.system import OutputGroup, System
from pdn.formats.spice.deck import Deck, Probe, Transient, read_deck
from pdn.formats.spice.statements import folded
from pdn.linalg.solves import operating_point, phasors

_NO_STATES = np.empty(0)  # a printed current has an ammeter, so every output is of the unknowns
_FORMS: dict[str, Callable[..., Floats]] = {
    "m": np.abs,
    "p": np.angle,
    "r": np.real,
    "i": np.imag,
    "db": lambda phasor: 20 * np.log10(np.maximum(np.abs(phasor), 1e-300)),
}
# Beyond this ratio of resistances, the sum of a node's conductances loses the smaller one's digits.
_WIDE_RANGE = 1e8
_REFINED = 1e-10  # of the largest voltage
_MAX_REFINEMENTS = 30
_FLOATS_AT_DC = "no DC path to ground, and start from 0 V"


@stage("Running the netlist")
def spice(
    deck: str | Path,
    *,
    analysis: str | None = None,
    probes: Sequence[str] = (),
    csv: str | Path | None = None,
    output: str | Path | None = None,
    engine: str = "auto",
) -> SpiceResult:
    """Run the `.tran`, `.ac` and `.op` cards of a linear netlist.

    Parameters
    ----------
    deck
        The netlist, which may be compressed.
    analysis
        "tran", "ac" or "op", to run that card alone.
    probes
        What to print in place of the deck's `.print` cards, such as "v(out)" or "i(v1)".
    csv, output
        Files to write: the first analysis as a table (.csv, .tsv or .xlsx), and all as HDF5.
    engine
        For `.tran`: "reduced", "stepper", or "auto" for whichever should finish first.

    Returns
    -------
    SpiceResult
        A table of volts and amperes for each analysis.

    Examples
    --------
    >>> deck = ["A divider", "V1 a 0 1", "R1 a b 1", "R2 b 0 3", ".op"]
    >>> with open("divider.cir", "w") as file:
    ...     for card in deck:
    ...         print(card, file=file)
    >>> pdn.spice("divider.cir")["v(b)"]
    array([0.75])
    """
    if engine not in ENGINES:
        raise InputError(f"engine: unknown {engine!r}; use auto, reduced or stepper")
    netlist = read_deck(deck)
    check_outputs([(csv, TABLE), (output, HDF5)], netlist.elements.lines.paths)
    if analysis not in (None, *netlist.analyses):
        raise InputError(f"{deck}: has no .{analysis} card; choose {' or '.join(netlist.analyses)}")
    chosen = netlist.parse_probes(folded(" ".join([probes] if isinstance(probes, str) else probes)))
    tables = {}
    for name in [analysis] if analysis else netlist.analyses:
        run = _Run(netlist, chosen or netlist.probes.get(name, []), every_node=name == "op")
        try:
            with np.errstate(all="ignore"):  # a table refuses values that are not finite
                tables[name] = run.tran(engine) if name == "tran" else getattr(run, name)()
        except InputError as error:
            named = str(error).startswith(tuple(map(str, netlist.elements.lines.paths)))
            raise error if named else InputError(f"{deck}: .{name}: {error}") from None
    if csv and len(tables) > 1 and not output:
        netlist.warnings.append(f"the CSV holds .{next(iter(tables))}; --analysis chooses another")
    sizes = netlist.elements.rows.size, netlist.elements.nodes.size
    result = SpiceResult(netlist.title, *sizes, tables, tuple(dict.fromkeys(netlist.warnings)))
    if csv:
        result.save_csv(csv)
    if output:
        result.save(output)
    return result


def _dc_voltages(circuit: Circuit, injected: Floats) -> Floats:
    """Solve at DC, with iterative refinement where tiny resistors stand in for shorts.

    The residual is summed from branch currents, so it keeps what the nodal matrix has lost.
    """
    voltage, ohms = operating_point(circuit, injected).voltage, circuit.resistance
    if not ohms.size or abs(ohms).max() < _WIDE_RANGE * abs(ohms).min():
        return voltage
    for _ in range(_MAX_REFINEMENTS):
        drawn = circuit.incidence @ (circuit.incidence.T @ voltage / ohms)
        correction = operating_point(
            circuit, injected - drawn - circuit.controlled @ voltage
        ).voltage
        voltage = voltage + correction
        if not abs(correction).max() > _REFINED * abs(voltage).max():
            return voltage
    raise InputError("its resistances span too wide a range to solve; write each short as 0 ohms")


class _Run:
    """The analyses of one deck, for one list of outputs."""

    def __init__(self, deck: Deck, probes: list[Probe], every_node: bool) -> None:
        self._deck, names = deck, deck.elements.nodes
        nodes = np.arange(names.size if every_node or not probes else 0)
        self._names = [f"v({name.decode()})" for name in names[nodes].tolist()]
        listed = set(self._names) if probes else set()
        probes = [probe for probe in dict.fromkeys(probes) if probe.name not in listed]
        self._names += [probe.name for probe in probes]
        self._forms = [""] * nodes.size + [probe.form for probe in probes]
        pairs = np.array([probe.nodes for probe in probes], dtype=np.int64).reshape(-1, 2)
        self._ends: Ints = np.vstack([np.column_stack([nodes, nodes * 0 + GROUND]), pairs])
        currents = [probe.element is not None for probe in probes]
        self._is_current: Bools = np.append(nodes < 0, np.array(currents, dtype=bool))
        watched = np.array([p.element for p in probes if p.element is not None], dtype=np.int64)
        passive = deck.elements.of_kind("rlc")[watched]
        self._elements: Elements = deck.elements.with_ammeters(watched[passive])
        self._metered = np.where(passive, deck.elements.rows.size + np.cumsum(passive) - 1, watched)

    def op(self) -> SpiceTable:
        assembly, injected, offset = self._assembled_dc(transient=False)
        self._note_floating(assembly, _FLOATS_AT_DC)
        values = self._bias(assembly, injected, offset)
        return SpiceTable("op", np.zeros(1), tuple(self._names), values[None])

    def tran(self, engine: str) -> SpiceTable:
        card = self._deck.tran
        assert isinstance(card, Transient)
        self._check_size(2 * card.stop / card.step)
        if any(self._forms):
            raise InputError("a transient has no magnitude or phase; print v(node) or i(element)")
        if card.uic:
            response, engine = solve_transient(self._problem(card), engine, floats=False)
            bias = np.zeros(1)
        else:
            with second_core() as background:
                assembling = background.start(self._assembled_dc, True)
                biasing = background.start(lambda: self._bias(*assembling.result()))
                problem = self._problem(card)
                floats = self._note_floating(assembling.result()[0], _FLOATS_AT_DC)
                response, engine = solve_transient(problem, engine, floats)
                bias = biasing.result()
        time, values, lowest, highest, error = response
        bounds = lowest + bias, highest + bias
        return SpiceTable("tran", time, tuple(self._names), values + bias, bounds, error, engine)

    def ac(self) -> SpiceTable:
        frequencies, drive = self._deck.frequencies, self._elements.rows["phasor"]
        assert frequencies is not None
        self._check_size(4 * frequencies.size)
        if not drive.any():
            raise InputError("no source has an AC value; add one, as in I1 0 a AC 1")
        system, _ = self._assembled(drive != 0, self._ends.ravel(), short_times=False)
        injected = system.B @ drive
        values = np.zeros((frequencies.size, len(self._names)), dtype=complex)
        with progress("Frequencies", frequencies.size, even=True) as advance:
            for row, frequency in enumerate(frequencies if injected.size else []):
                values[row] = system.read(phasors(system.circuit, frequency, injected), _NO_STATES)
                advance(1)
        columns = {
            name if form else name[0] + part + name[1:]: _FORMS[part](phasor)
            for name, form, phasor in zip(self._names, self._forms, values.T, strict=True)
            for part in ([form] if form else "mpri")
        }
        return SpiceTable(
            "ac", frequencies, tuple(columns), np.column_stack(list(columns.values()))
        )

    def _problem(self, card: Transient) -> TransientProblem:
        rows = self._elements.rows
        driven = (rows["shape"] >= 0) | (card.uic & (rows["level"] != 0))
        keep = None if card.uic else self._ends.ravel()
        system, state = self._assembled(driven, keep, short_times=True)
        return TransientProblem(self._elements, card, system, state)

    @np.errstate(all="ignore")  # on whichever thread it runs
    def _assembled_dc(self, transient: bool) -> tuple[Assembly, Floats, Floats]:
        values = self._elements.source_values(transient)
        return assemble_dc(self._elements, values, self._metered)

    @np.errstate(all="ignore")
    def _bias(self, assembly: Assembly, injected: Floats, offset: Floats) -> Floats:
        """Return the outputs at the operating point."""
        weights = self._weights(assembly)
        circuit, unknown = only_parts_with(assembly.circuit, weights.indices)
        solved, kept = np.zeros(injected.size), unknown != GROUND
        if kept.any():
            solved[kept] = _dc_voltages(circuit, injected[kept])
        return np.asarray(weights @ solved + offset[self._ends] @ [1, -1])

    def _assembled(
        self, driven: Bools, keep: Ints | None, short_times: bool
    ) -> tuple[System, Floats]:
        """Return the system for changes from the operating point, and its initial conditions."""
        assembly = assemble(self._elements, driven, keep, self._metered)
        self._note_floating(assembly, "no path to ground, and count from 0 V at one of them")
        if keep is not None:
            read = self._weights(assembly).indices
            assembly = assembly.mapped(*only_parts_with(assembly.circuit, read))
        matrix = relative_voltages(assembly.circuit, short_times)
        circuit, inputs = substituted(assembly.circuit, matrix), matrix.T @ assembly.inputs
        kinds = [("current", "A") if current else ("voltage", "V") for current in self._is_current]
        groups = tuple(OutputGroup(*kind, len(list(rows))) for kind, rows in groupby(kinds))
        system = System.of_unknowns(circuit, inputs, self._weights(assembly) @ matrix, groups)
        return system, assembly.state

    def _weights(self, assembly: Assembly) -> Sparse:
        """Return the matrix from an assembly's unknowns to the outputs."""
        unknown = assembly.voltage[self._ends]
        unknown[self._is_current, 0] = assembly.current
        output, side = np.nonzero(unknown != GROUND)
        shape = len(unknown), assembly.circuit.unknowns
        return sparse.csr_array((1.0 - 2 * side, (output, unknown[output, side])), shape=shape)

    def _note_floating(self, assembly: Assembly, consequence: str) -> bool:
        """Warn of nodes that float, and say whether there are any."""
        if assembly.floating.size:
            nodes = self._elements.node_list(assembly.floating)
            self._deck.warnings.append(f"unloaded nodes have {consequence}: {nodes}")
        return bool(assembly.floating.size)

    def _check_size(self, rows: float) -> None:
        if rows * len(self._names) > MAX_SAMPLES:
            problem = f"{len(self._names):,} outputs go over the limit of {MAX_SAMPLES:,} samples"
            raise InputError(f"{problem}; name the nodes you need in .print")
