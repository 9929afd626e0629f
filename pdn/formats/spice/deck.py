"""A whole deck: its elements, the analyses it asks for, and what it prints."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Floats
from pdn.base.errors import InputError, suggest
from pdn.circuit.branches import GROUND
from pdn.circuit.elements import Elements, is_among, listed
from pdn.formats.spice.expressions import Formula
from pdn.formats.spice.flatten import GROUND_NAMES, MAX_DEPTH, flatten, top_parameters
from pdn.formats.spice.parameters import Parameters
from pdn.formats.spice.parasitics import SERIES
from pdn.formats.spice.scopes import NO_EFFECT, read_scopes
from pdn.formats.spice.statements import Source, folded
from pdn.formats.spice.words import NameIndex

MAX_POINTS = 20_000_000
ANALYSES = ("tran", "ac", "op")
_PRINTED_ROWS = 1000  # where the `.tran` card gives no step, as LTspice allows

_LOST = "line 1 is the title, so this card would be lost; put a title line above it"
_ARGUMENT = re.compile(r"\{[^{}]*+\}|'[^']*+'|[^\s,]++")
_PROBE = re.compile(r"([vi])(m|p|r|i|db|)\s*+\(\s*+([^\s(),]++)[\s,]*+([^\s(),]*+)\s*+\)")
_ELEMENT = re.compile(
    r"[rlcvi]\S*+\s++\S++\s++\S++\s++([-+.\d{']|(dc|ac|pulse|pwl|sin|[rlc] *=)(?![a-z])|\S++\s*+$)"
    r"|[kfhegx]\S*+(\s++\S++){2}"
)


class Transient(NamedTuple):
    """The `.tran` card, in seconds."""

    line: int
    step: float  # between printed rows
    stop: float
    start: float  # of the printed rows
    longest: float  # solver step
    uic: bool  # start from the initial conditions, and not from the operating point


class Probe(NamedTuple):
    """One printed quantity: the voltage between two nodes, or the current through an element."""

    name: str  # such as "v(a,b)" or "vdb(a)"
    form: str  # the part of a phasor to print: "m", "p", "r", "i" or "db"; "" if not said
    nodes: tuple[int, int] = (GROUND, GROUND)
    element: int | None = None


@dataclass(eq=False)
class Deck:
    """A netlist as read. An analysis with no probes prints every node."""

    title: str
    elements: Elements
    op: bool = False
    tran: Transient | None = None
    frequencies: Floats | None = None  # Hz, of the `.ac` card
    probes: dict[str, list[Probe]] = field(default_factory=dict)  # by analysis
    warnings: list[str] = field(default_factory=list)

    @property
    def analyses(self) -> list[str]:
        asked = self.tran is not None, self.frequencies is not None, self.op
        return [name for name, wanted in zip(ANALYSES, asked, strict=True) if wanted]

    @cached_property
    def _node_index(self) -> NameIndex:
        return NameIndex(self.elements.nodes)

    @cached_property
    def _element_index(self) -> NameIndex:
        return NameIndex(self.elements.names)

    def parse_probes(self, text: str) -> list[Probe]:
        """Read a list such as 'v(a) v(a,b) i(v1) vdb(a)'."""
        if stray := _PROBE.sub(" ", text).replace(",", " ").split():
            raise InputError(f"cannot print {stray[0]}; write v(node), v(node,node) or i(element)")
        probes = []
        for kind, form, first, second in _PROBE.findall(text):
            name = f"{kind}{form}({first}{',' * bool(second)}{second})"
            if kind == "v":
                probes.append(Probe(name, form, (self.node(first), self.node(second or "0"))))
                continue
            inner = re.sub(r"^[a-z]\.(?=x)", "", first)  # ngspice calls x1.v1 "v.x1.v1"
            found = self._element_index.find(inner)
            kinds = self.elements.rows["kind"][found]
            if second or found.size != 1 or not is_among(kinds, "rlcveh").all():
                raise InputError(f"cannot print {name}; name one R, L, C, V, E or H element")
            probes.append(Probe(name, form, element=int(found[0])))
        return probes

    def node(self, name: str) -> int:
        if name in GROUND_NAMES:
            return GROUND
        for found in self._node_index.find(name):
            return int(found)
        nodes = self.elements.nodes
        near = nodes[np.strings.startswith(nodes, name[:-2].encode())]
        known = [node.decode() for node in (near if near.size else nodes)[:2000]]
        raise InputError(f"there is no node {name}; {suggest(name, known)}")


def read_deck(path: str | Path) -> Deck:
    """Read a netlist, which may be compressed. Whatever cannot be honoured is refused."""
    source = Source(Path(path), titled=True)
    top = read_scopes(source, MAX_DEPTH)
    title = folded(source.title).strip()
    if title.startswith(".") and not title.startswith(".title"):
        raise source.lines.error(0, _LOST)
    parameters = top_parameters(top)
    for name, formula in top.formulas.items():
        parameters.evaluate(Formula(formula.line, name), name)
    warnings: list[str] = []
    elements = flatten(top, top, warnings)
    if _is_card(title, elements):
        raise source.lines.error(0, _LOST)
    if not elements.nodes.size or not (elements.rows["ends"][~elements.of_kind("k")] < 0).any():
        raise InputError(f"{path}: no element connects a node to ground; name ground 0 or gnd")
    deck = Deck(source.title.strip("* \t"), elements, warnings=warnings)
    commands = [statement for statement in top.commands if statement.command != ".ic"]
    if initial := [statement for statement in top.commands if statement.command == ".ic"]:
        commands.append(initial[0]._replace(text=" ".join(card.text for card in initial)))
    for line, command, text in commands:
        try:
            _obey(deck, command, Formula(line, text), parameters)
        except InputError as error:
            if type(error) is not InputError:  # it has its line already
                raise
            raise source.lines.error(line, f"{command}: {error}") from None
    for line, command, _ in commands:
        if command == ".nodeset" and deck.tran and deck.tran.uic:
            problem = "simulators disagree on whether uic starts from .nodeset; use .ic"
            raise source.lines.error(line, problem)
    if not deck.analyses:
        raise InputError(f"{path}: asks for no analysis; add .op, .tran or .ac")
    return deck


def _is_card(title: str, elements: Elements) -> bool:
    """Whether a title has the form of an element, and names the circuit's own nodes."""
    if not _ELEMENT.match(title):
        return False
    named = [word.encode() for word in title.split()[1:3]]
    known = elements.names if title.startswith("k") else elements.nodes
    found = [word in (b"0", b"gnd") or bool((known == word).any()) for word in named]
    return all(found) or (any(found) and bool(re.match(r"\S*\d|\S+\s+\S+\s+\S+\s+\S*\d", title)))


def _obey(deck: Deck, command: str, arguments: Formula, parameters: Parameters) -> None:
    line, text = arguments
    words = _ARGUMENT.findall(text)

    def value(word: str) -> float:
        return float(parameters.evaluate(Formula(line, word), command))

    if command[1:] in deck.analyses and command != ".op":
        raise InputError("is given twice; keep one")
    if command == ".op":
        deck.op = True
    elif command == ".tran":
        for word in {"startup", "steady", "nodiscard"}.intersection(words):
            raise InputError(f"LTspice's {word} is not supported; remove it")
        times = [value(word) for word in words if word != "uic"]
        deck.tran = _transient(line, times, uic="uic" in words)
    elif command == ".ac":
        deck.frequencies = _frequencies("".join(words[:1]), [value(word) for word in words[1:]])
    elif command == ".print":
        named = text.startswith((*ANALYSES, "dc"))
        probes = deck.parse_probes(text.removeprefix(words[0]) if named else text)
        for analysis in [words[0].replace("dc", "op")] if named else ANALYSES:
            deck.probes.setdefault(analysis, []).extend(probes)
    elif command == ".ic":
        _set_initial_voltages(deck, line, text, parameters)
    elif command in (".meas", ".measure"):
        note = ".meas cards are not evaluated"
        if note not in deck.warnings:
            deck.warnings.append(note)
    elif ".options".startswith(command) and len(command) > 3:
        if changes := re.search(r"\b(rshunt|cshunt|gshunt|rseries)\b", text):
            raise InputError(f"{changes[0]} adds elements, which is not supported; write them out")
    elif command == ".backanno":
        _note_ideal_inductors(deck)
    elif command not in (".nodeset", ".temp", ".global") and not NO_EFFECT.fullmatch(command):
        raise InputError("is not supported; the analyses are .op, .tran and .ac")


def _note_ideal_inductors(deck: Deck) -> None:
    """Warn of a hidden default, in a deck that LTspice wrote."""
    names = deck.elements.names
    inductors = names[deck.elements.of_kind("l") & ~np.strings.endswith(names, b"#lser")]
    if (ideal := inductors[~np.isin(np.strings.add(inductors, b"#rser"), names)]).size:
        note = "inductors with no Rser= are ideal here, where LTspice may give each 1 mOhm"
        deck.warnings.append(f"{note}: {listed(ideal)}")


def _transient(line: int, times: list[float], uic: bool) -> Transient:
    if len(times) == 1:
        times = [0.0, *times]
    if not 2 <= len(times) <= 4:
        raise InputError("write .tran STEP STOP [START [LONGEST_STEP]] [uic], as in .tran 1n 1u")
    step, stop, start, longest = (*times, 0.0, 0.0)[:4]
    step = step or (stop - start) / _PRINTED_ROWS
    if not (step > 0 and 0 <= start < stop and longest >= 0):
        raise InputError("needs a step above zero, and a stop after the start; correct the times")
    if stop > MAX_POINTS * min(step, longest or step):
        raise InputError(f"is over the limit of {MAX_POINTS:,} steps; lengthen the step")
    return Transient(line, step, stop, start, longest or np.inf, uic)


def _frequencies(spacing: str, values: list[float]) -> Floats:
    if spacing not in ("dec", "oct", "lin") or len(values) != 3:
        raise InputError("write .ac dec|oct|lin POINTS START STOP, as in .ac dec 20 1k 1g")
    points, start, stop = values
    if not (points >= 1 and points % 1 == 0 and 0 < start <= stop):
        raise InputError("needs a whole count and rising frequencies above zero (1meg, not 1MHz)")
    base = {"dec": 10.0, "oct": 2.0}.get(spacing)
    count = (np.log(stop) - np.log(start)) / np.log(base) * points + 1 + 1e-9 if base else points
    if count > MAX_POINTS / 20:
        raise InputError(f"is over the limit of {MAX_POINTS // 20:,} frequencies; ask for fewer")
    if base is None:
        return np.linspace(start, stop, int(count))
    # As in ngspice, a sweep by decades stretches to end on `stop`, and one by octaves does not.
    last = stop if spacing == "dec" else start * base ** ((int(count) - 1) / points)
    return np.geomspace(start, last, int(count))


def _set_initial_voltages(deck: Deck, line: int, text: str, parameters: Parameters) -> None:
    """Take in the `.ic` cards: a capacitor with no `ic=` starts from its nodes' voltages."""
    stray, *parts = re.split(r"v\s*+\(\s*+([^\s(),]++)\s*+\)\s*+=", text)
    if stray.strip() or not (deck.tran and deck.tran.uic):
        raise InputError("write .ic v(node)=1.5, and put uic on the .tran card")
    volts = np.zeros(deck.elements.nodes.size + 1)
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        volts[deck.node(name)] = parameters.evaluate(Formula(line, value.strip(" \t,")), ".ic")
    rows = deck.elements.rows
    for label in SERIES:  # the nodes inside an element start at the voltage of its first
        series = np.strings.endswith(deck.elements.names, f"#{label}".encode())
        outer, inner = rows["ends"][series].T
        volts[inner] = volts[outer]
    unset = deck.elements.of_kind("c") & np.isnan(rows["initial"])
    rows["initial"][unset] = np.append(volts[:-1], 0)[rows["ends"][unset]] @ [1, -1]
