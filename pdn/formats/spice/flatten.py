"""Expands subcircuits into one flat netlist, taking all instances of a definition at once."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Array, Floats, Ints
from pdn.base.background import side_by_side
from pdn.base.errors import InputError
from pdn.base.memory import require_memory
from pdn.circuit.branches import GROUND
from pdn.circuit.elements import Elements, blank_elements
from pdn.formats.spice.calls import passed_values, pin_nodes
from pdn.formats.spice.cards import MANY_CARDS, Cards, Reader
from pdn.formats.spice.expressions import mentioned
from pdn.formats.spice.models import check_values_stand
from pdn.formats.spice.parameters import Caller, Parameters
from pdn.formats.spice.parasitics import split_parasitics
from pdn.formats.spice.scopes import Scope
from pdn.formats.spice.sources import SourceCollector
from pdn.formats.spice.statements import folded
from pdn.formats.spice.words import MAX_NAME, distinct

MAX_DEPTH = 32
MAX_ELEMENTS = 20_000_000
_ELEMENT_BYTES = 250  # measured, through to an operating point
GROUND_NAMES = ("0", "gnd")
# `m` parallel copies scale each kind's value by this power of `m`.
_POWER = {"r": -1, "l": -1, "c": 1, "i": 1, "g": 1, "f": 1}
_NESTED_M = (
    "an m= multiplies the X cards and the m= values inside its subcircuit, as in HSPICE and "
    "ngspice's manual; ngspice 39 itself drops it there"
)
_UNDER_M = "simulators disagree on how m= scales {}; write out the copies, or scale the values"


class _Instances(NamedTuple):
    """Some placements of one definition."""

    prefix: Array  # bytes such as b"x1.x2.", (instances,)
    pins: Ints  # nodes, (instances, pins)
    copies: Floats  # the product of every `m` above
    given: Floats  # (instances, the definition's parameters); NaN where none is passed


def flatten(top: Scope, root: Scope, warnings: list[str] | None = None) -> Elements:
    """Expand `root`, which is `top` or a definition in it. Its pins become the first nodes."""
    order: dict[Scope, tuple[int, int]] = {}
    _measure(root, (), order)
    require_memory(_ELEMENT_BYTES * order[root][0], "this netlist", "split it, or use m=")
    flat = _Flattener(top)
    names = np.array([pin.encode() for pin in root.pins if pin not in GROUND_NAMES], dtype="S")
    pins = np.full((1, len(root.pins)), GROUND)
    pins[0, [pin not in GROUND_NAMES for pin in root.pins]] = flat.add_nodes(names)
    unset = np.full((1, len(root.formulas)), np.nan)
    flat.waiting[root].append(_Instances(np.array([b""]), pins, np.ones(1), unset))
    if root is not top:
        flat.callers[root].append(Caller(top_parameters(top), np.zeros(1, dtype=np.int64)))
    for scope in reversed(order):
        batches = zip(*flat.waiting.pop(scope), strict=True)
        placed = _Instances(*map(np.concatenate, batches))
        flat.expand(scope, placed)
        nests = scope.calls or scope.cards.field("m").card.size
        if warnings is not None and nests and (placed.copies != 1).any():
            warnings.append(_NESTED_M)
    return flat.elements()


def top_parameters(top: Scope) -> Parameters:
    """Return the parameters of the top level."""
    return Parameters(top.formulas, top.functions, top.lines)


def _measure(scope: Scope, within: tuple[Scope, ...], known: dict[Scope, tuple[int, int]]) -> None:
    """Find each scope's expanded size and depth. `known` ends up with callers after callees."""
    cards = scope.cards
    size, depth = cards.kind.size + cards.node_count[cards.of_kind("x")].sum().item() // 4, 0
    for child, calls in scope.calls:
        if child is scope or child in within:
            raise cards.error(calls[0], f"{child.name} contains itself, in a cycle; remove this")
        if child not in known and len(within) < MAX_DEPTH:
            _measure(child, (*within, scope), known)
        if child not in known or known[child][1] >= MAX_DEPTH:
            problem = f"subcircuits nest over the limit of {MAX_DEPTH} deep; flatten some"
            raise cards.error(calls[0], problem)
        size, depth = size + calls.size * known[child][0], max(depth, known[child][1] + 1)
        if size > MAX_ELEMENTS:
            problem = f"expands past the limit of {MAX_ELEMENTS:,} elements; use m= for copies"
            raise cards.error(calls[0], problem)
    if size > MAX_ELEMENTS:
        raise InputError(f"{scope.lines.paths[0]}: over {MAX_ELEMENTS:,} elements; split the deck")
    known[scope] = size, depth


class _Flattener:
    def __init__(self, top: Scope) -> None:
        self.waiting: dict[Scope, list[_Instances]] = defaultdict(list)
        self.callers: dict[Scope, list[Caller]] = defaultdict(list)  # one for each batch waiting
        self._top, self._sources = top, SourceCollector()
        shared = (c.text.split() for c in top.commands if c.command == ".global")
        self._shared = [name.encode() for names in shared for name in names]
        self._rows: list[Array] = []
        self._names: list[Array] = []
        self._nodes: list[Array] = []

    def add_nodes(self, names: Array) -> Ints:
        first = sum(block.size for block in self._nodes)
        self._nodes.append(names.ravel())
        return np.arange(first, first + names.size).reshape(names.shape)

    def expand(self, scope: Scope, placed: _Instances) -> None:
        cards, count = scope.cards, placed.prefix.size
        given = dict(zip(scope.formulas, placed.given.T, strict=True))
        callers = self.callers.pop(scope, [])
        local = Parameters(scope.formulas, scope.visible_functions, scope.lines, callers, given)
        read = cards.values(local, count)
        nodes, _ = side_by_side(
            partial(self._place_nodes, scope, placed),
            partial(_refuse_repeats, cards),
            cards.kind.size > MANY_CARDS,
        )
        check_values_stand(scope, local, read)
        for child, calls in scope.calls:
            pins = nodes[:, pin_nodes(cards, child, calls)]
            self._check_special_pins(cards, child, calls, pins)
            passed = passed_values(scope, child, calls, Caller(local, np.arange(count)), read)
            multiplies = "m" in passed and not _takes_m(cards, child, calls)
            copies = np.ones((count, calls.size))
            if multiplies:
                copies = np.nan_to_num(passed["m"], nan=1)
            cards.refuse(calls[copies.min(axis=0) <= 0], "needs an m above zero")
            unset = np.full(copies.shape, np.nan)
            values = np.array([passed.get(name, unset).ravel() for name in child.formulas])
            batch = _Instances(
                _prefixes(cards, calls, placed.prefix),
                pins.reshape(copies.size, len(child.pins)),
                (placed.copies[:, None] * copies).ravel(),
                values.reshape(len(child.formulas), copies.size).T,
            )
            self.waiting[child].append(batch)
            self.callers[child].append(
                Caller(local, np.arange(count).repeat(calls.size), multiplies)
            )
        self._add_elements(cards, placed, nodes, read)

    def elements(self) -> Elements:
        rows, names, nodes = (
            blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
            for blocks in (self._rows, self._names, self._nodes)
        )
        elements = Elements(rows, names, nodes, tuple(self._sources.shapes), self._top.lines)
        if len(self._rows) == 1:
            return elements
        # Global nodes, and inner nodes that the top level names in full, are joined by name.
        first, which = distinct(nodes)
        which, sensing = np.append(which, GROUND), elements.of_kind("eg")
        rows["ends"] = which[rows["ends"]]
        rows["control"][sensing] = which[rows["control"][sensing]]
        return Elements(rows, names, nodes[first], elements.shapes, elements.lines)

    def _place_nodes(self, scope: Scope, placed: _Instances) -> Ints:
        """Return the flat node of each of a scope's node names, (instances, names)."""
        names = scope.cards.node_names
        nodes = np.full((placed.prefix.size, names.size), GROUND)
        pin = _positions(np.array([pin.encode() for pin in scope.pins], dtype="S"), names)
        nodes[:, pin >= 0] = placed.pins[:, pin[pin >= 0]]
        own = (pin < 0) & ~np.isin(names, np.array(GROUND_NAMES, dtype="S"))
        prefix = np.where(
            np.isin(names[own], np.array(self._shared, "S")), b"", placed.prefix[:, None]
        )
        nodes[:, own] = self.add_nodes(np.strings.add(prefix, names[own]))
        return nodes

    def _check_special_pins(self, cards: Cards, child: Scope, calls: Ints, pins: Ints) -> None:
        """Refuse a pin that is named as ground or as a global node, but is wired elsewhere."""
        for index, pin in enumerate(child.pins):
            wired = pins[..., index]
            if pin in GROUND_NAMES:
                astray, problem = wired != GROUND, "is named as ground, but is not grounded here"
            elif pin.encode() in self._shared:
                astray = np.concatenate([*self._nodes, [b"0"]])[wired] != pin.encode()
                problem = "is also a .global node, and simulators disagree on which is meant"
            else:
                continue
            for card in calls[astray.any(axis=0)][:1]:
                raise cards.error(card, f"pin {pin} of {child.name} {problem}; rename the pin")

    def _add_elements(self, cards: Cards, placed: _Instances, nodes: Ints, read: Reader) -> None:
        rows = blank_elements(placed.prefix.size, cards.kind.size)
        real = ~cards.of_kind("x")
        rows["kind"], rows["line"], rows["value"] = cards.kind, cards.words.line, np.nan
        for column, label in (("value", ""), ("initial", "ic")):
            field = cards.field(label)
            rows[column][:, field.card[real[field.card]]] = read(field.first[real[field.card]])
        self._sources.fill(rows, cards, read)
        rows["ends"] = GROUND
        for column, kinds, skip in (("ends", "rlcviefgh", 0), ("control", "eg", 2)):
            chosen = np.flatnonzero(cards.of_kind(kinds))
            words = cards.node_first[chosen, None] + [skip, skip + 1]
            rows[column][:, chosen] = nodes[:, cards.node[words]]
        copies = _copies(cards, placed.copies, read)
        before = sum(block.size for block in self._rows)
        index = before + np.cumsum(real) - 1 + real.sum() * np.arange(len(rows))[:, None]
        for kinds, target, count in (("k", "l", 2), ("fh", "v", 1)):
            chosen = np.flatnonzero(cards.of_kind(kinds))
            for k in range(count * bool(chosen.size)):
                referred = _referred(cards, chosen, k, target)
                rows["control"][:, chosen, k] = index[:, referred]
                for card in chosen[(copies[:, referred] != 1).any(axis=0)][:1]:
                    raise cards.error(
                        card, _UNDER_M.format(f"{chr(cards.kind[card]).upper()} cards")
                    )
        parasitics = list(
            split_parasitics(cards, rows, placed.prefix, copies, read, self.add_nodes)
        )
        charged = (np.nan_to_num(rows["initial"]) != 0) & cards.of_kind("l")
        for card in np.flatnonzero((charged & (copies != 1)).any(axis=0))[:1]:
            raise cards.error(card, _UNDER_M.format("an inductor's ic="))
        _multiply(rows, copies)
        self._rows.append((rows if real.all() else rows[:, real]).ravel())
        self._names.append(np.strings.add(placed.prefix[:, None], cards.names[real]).ravel())
        for added in parasitics:
            _multiply(added.rows, added.copies)
            self._rows.append(added.rows)
            self._names.append(added.names)


def _prefixes(cards: Cards, calls: Ints, outer: Array) -> Array:
    """Return the paths of the instances that some X cards place."""
    names = np.strings.add(outer[:, None], np.strings.add(cards.names[calls], b"."))
    if (longest := np.strings.str_len(names).max()) > MAX_NAME:
        raise cards.error(calls[0], f"its path is over {MAX_NAME} characters; shorten it")
    return np.asarray(names.ravel().astype(f"S{longest}"))


def _takes_m(cards: Cards, child: Scope, calls: Ints) -> bool:
    """Whether `m=` is an ordinary parameter of a subcircuit, and not a count of copies."""
    if "m" not in child.formulas:
        return False
    texts = [folded(run.text) for run in child.runs] + [f.text for f in child.formulas.values()]
    if "m" not in mentioned(" ".join(texts), child.visible_functions):
        problem = f"{child.name} declares m and never uses it, so simulators disagree on m="
        raise cards.error(calls[0], f"{problem}; remove it from the .subckt card")
    return True


def _copies(cards: Cards, inherited: Floats, read: Reader) -> Floats:
    """Return how many parallel copies each element stands for, (instances, cards)."""
    field = cards.field("m")
    ours = ~cards.of_kind("x")[field.card]
    own = read(field.first[ours])
    cards.refuse(field.card[ours][(own <= 0).any(axis=0)], "needs an m above zero")
    copies = np.repeat(inherited[:, None], cards.kind.size, axis=1)
    copies[:, field.card[ours]] *= own
    return copies


def _multiply(rows: Array, copies: Floats) -> None:
    if (copies != 1).any():
        scale = copies ** np.array([_POWER.get(chr(code), 0) for code in range(128)])[rows["kind"]]
        for column in ("value", "level", "swing", "phasor"):
            rows[column] *= scale


def _positions(among: Array, names: Array) -> Ints:
    """Return where each name first stands in `among`, or -1."""
    if not among.size:
        return np.full(names.size, -1)
    first, which = distinct(np.append(among, names))
    position = first[which[among.size :]]
    return np.where(position < among.size, position, -1)


def _referred(cards: Cards, chosen: Ints, offset: int, kind: str) -> Ints:
    """Return the cards that the `chosen` ones name."""
    names = cards.words.text(cards.reference[chosen] + offset)
    candidates = np.flatnonzero(cards.of_kind(kind))
    found = _positions(cards.names[candidates], names)
    last = candidates.size - 1 - _positions(cards.names[candidates[::-1]], names)
    for at in np.flatnonzero(found != last)[:1]:
        what = "inductor" if kind == "l" else "voltage source"
        problem = f"needs exactly one {what} named {names[at].decode()} in the same subcircuit"
        raise cards.error(chosen[at], f"{problem}; check the name")
    return np.asarray(candidates[found])


def _refuse_repeats(cards: Cards) -> None:
    """Refuse a name used twice between the same nodes, as a file included twice would give.

    Extracted grids do reuse names elsewhere, and there the meaning is plain.
    """
    first, name = distinct(cards.names)
    if first.size == name.size:
        return
    wired = ~cards.of_kind("xk")
    ends = np.zeros((name.size, 2), dtype=np.int64)
    ends[wired] = np.sort(cards.node[cards.node_first[wired, None] + [0, 1]])
    first, which = distinct(np.column_stack([name, ends]))
    for card in np.flatnonzero(first[which] != np.arange(name.size))[:1]:
        raise cards.error(card, "this name is already in use; rename or remove the duplicate")
