"""Expands subcircuits into one flat netlist, taking all instances of a definition at once."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pdn.arrays import Array, Floats, Ints
from pdn.circuit.branches import GROUND
from pdn.circuit.elements import Elements, blank_elements
from pdn.errors import InputError, suggest
from pdn.formats.spice.cards import Cards
from pdn.formats.spice.expressions import Parameters
from pdn.formats.spice.scopes import Scope
from pdn.formats.spice.sources import Sources
from pdn.formats.spice.words import MAX_NAME, distinct

MAX_DEPTH = 32
MAX_ELEMENTS = 20_000_000
GROUND_NAMES = ("0", "gnd")
# `m` parallel copies scale each kind's value by this power of `m`. An enclosing instance has
# already scaled the current that controls an F or an H.
_OWN_POWER = {"r": -1, "l": -1, "c": 1, "i": 1, "g": 1, "f": 1}
_INHERITED_POWER = _OWN_POWER | {"f": 0, "h": -1}


class _Instances(NamedTuple):
    """Some placements of one definition."""

    prefix: Array  # bytes such as b"x1.x2.", (instances,)
    pins: Ints  # nodes, (instances, pins)
    copies: Floats  # the product of every `m` above
    given: Floats  # (instances, the definition's parameters); NaN where none is passed


def flatten(top: Scope, root: Scope) -> Elements:
    """Expand `root`, which is `top` or a definition in it. Its pins become the first nodes."""
    order: dict[Scope, tuple[int, int]] = {}
    _measure(root, (), order)
    flat = _Flattener(top)
    names = np.array([pin.encode() for pin in root.pins if pin not in GROUND_NAMES], dtype="S")
    pins = np.full((1, len(root.pins)), GROUND)
    pins[0, [pin not in GROUND_NAMES for pin in root.pins]] = flat.add_nodes(names)
    unset = np.full((1, len(root.formulas)), np.nan)
    flat.waiting[root].append(_Instances(np.array([b""]), pins, np.ones(1), unset))
    for scope in reversed(order):
        batches = zip(*flat.waiting.pop(scope), strict=True)
        flat.expand(scope, _Instances(*map(np.concatenate, batches)))
    return flat.elements()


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
        self._top, self._sources = top, Sources()
        self._globals = Parameters(top.formulas, top.lines)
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
        local = Parameters(
            scope.formulas, scope.lines, self._globals, given, scope.enclosing_parameters()
        )
        read = cards.values(self._globals if scope is self._top else local, count)
        nodes = self._place_nodes(scope, placed)
        _refuse_repeats(cards)
        copies = np.ones((count, cards.kind.size))
        copies[:, cards.field("m").card] = read(cards.field("m").first)
        for child, calls in scope.calls:
            if "m" in child.formulas:  # then it is an ordinary parameter
                copies[:, calls] = 1
            pins = nodes[:, _pins(cards, child, calls)].reshape(count * calls.size, -1)
            for card in calls[_lifts_ground(child, pins).reshape(count, -1).any(axis=0)][:1]:
                problem = f"a pin of {child.name} is named as ground, but is not grounded here"
                raise cards.error(card, f"{problem}; rename the pin")
            names = np.strings.add(placed.prefix[:, None], np.strings.add(cards.names[calls], b"."))
            if (longest := np.strings.str_len(names).max()) > MAX_NAME:
                raise cards.error(calls[0], f"its path is over {MAX_NAME} characters; shorten it")
            total = (placed.copies[:, None] * copies[:, calls]).ravel()
            passed = _passed(cards, child, calls, read, count)
            batch = _Instances(names.ravel().astype(f"S{longest}"), pins, total, passed)
            self.waiting[child].append(batch)
        cards.refuse(copies.min(axis=0) <= 0, "needs an m above zero")
        self._add_elements(cards, placed, nodes, copies, read)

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

    def _add_elements(
        self,
        cards: Cards,
        placed: _Instances,
        nodes: Ints,
        copies: Floats,
        read: Callable[[Ints], Floats],
    ) -> None:
        rows = blank_elements(*copies.shape)
        rows["kind"], rows["line"], rows["value"] = cards.kind, cards.words.line, np.nan
        for column, label in (("value", ""), ("initial", "ic")):
            rows[column][:, cards.field(label).card] = read(cards.field(label).first)
        self._sources.fill(rows, cards, read)
        rows["ends"] = GROUND
        for column, kinds, skip in (("ends", "rlcviefgh", 0), ("control", "eg", 2)):
            chosen = np.flatnonzero(cards.of_kind(kinds))
            words = cards.node_first[chosen, None] + [skip, skip + 1]
            rows[column][:, chosen] = nodes[:, cards.node[words]]
        real = ~cards.of_kind("x")
        before = sum(block.size for block in self._rows)
        index = before + np.cumsum(real) - 1 + real.sum() * np.arange(len(rows))[:, None]
        for kinds, target, count in (("k", "l", 2), ("fh", "v", 1)):
            chosen = np.flatnonzero(cards.of_kind(kinds))
            for k in range(count * bool(chosen.size)):
                rows["control"][:, chosen, k] = index[:, _referred(cards, chosen, k, target)]
        if (copies != 1).any() or (placed.copies != 1).any():
            _multiply(rows, copies, placed.copies[:, None])
        self._rows.append((rows if real.all() else rows[:, real]).ravel())
        self._names.append(np.strings.add(placed.prefix[:, None], cards.names[real]).ravel())


def _multiply(rows: Array, own: Floats, inherited: Floats) -> None:
    scale = np.ones(rows.shape)
    for copies, powers in ((own, _OWN_POWER), (inherited, _INHERITED_POWER)):
        scale *= copies ** np.array([powers.get(chr(code), 0) for code in range(128)])[rows["kind"]]
    for column in ("value", "level", "swing", "phasor"):
        rows[column] *= scale
    rows["initial"] /= np.where(rows["kind"] == ord("l"), scale, 1)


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


def _pins(cards: Cards, child: Scope, calls: Ints) -> Ints:
    for card in calls[cards.node_count[calls] != len(child.pins)][:1]:
        counts = f"{cards.node_count[card]} nodes, but {child.name} has {len(child.pins)} pins"
        raise cards.error(card, f"has {counts}; give one for each of {' '.join(child.pins[:12])}")
    return np.asarray(cards.node[cards.node_first[calls, None] + np.arange(len(child.pins))])


def _lifts_ground(child: Scope, pins: Ints) -> Array:
    return np.asarray((pins[:, [pin in GROUND_NAMES for pin in child.pins]] != GROUND).any(axis=1))


def _passed(
    cards: Cards, child: Scope, calls: Ints, read: Callable[[Ints], Floats], count: int
) -> Floats:
    """Return the parameter values that X cards pass, with a row for each instance of each card."""
    names = list(child.formulas)
    passed = np.full((count, calls.size, len(names)), np.nan)
    for label, field in cards.fields.items():
        ours = np.isin(field.card, calls)
        if ours.any() and label in names:
            at = np.searchsorted(calls, field.card[ours])
            passed[:, at, names.index(label)] = read(field.first[ours])
        elif ours.any() and label != "m":
            problem = f"{child.name} has no parameter {label}; {suggest(label, [*names, 'm'])}"
            raise cards.error(field.card[ours][0], problem)
    return passed.reshape(count * calls.size, len(names))
