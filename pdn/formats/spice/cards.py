"""The element cards of one scope, sorted into names, nodes and labelled fields."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from pdn.base.arrays import Array, Bools, Floats, Ints, spans
from pdn.base.background import side_by_side
from pdn.circuit.elements import is_among
from pdn.formats.spice.expressions import Formula, Value
from pdn.formats.spice.parameters import Parameters
from pdn.formats.spice.words import Words, distinct, plain_numbers

Reader: TypeAlias = Callable[[Ints], Floats]  # from arguments to their values in each instance


def _single(labels: str) -> dict[str, tuple[int, int]]:
    return dict.fromkeys(labels.split(), (1, 1))


MANY_CARDS = 50_000  # in one scope, from which both cores read them
_ANY = 2**62
_SOURCE = {"": (0, 1), "ac": (0, 2), "pulse": (0, _ANY), "pwl": (0, _ANY), "sin": (3, 6)}
_SOURCE |= {"r": (0, 1)} | _single("td m")
_VOLTAGE = _SOURCE | _single("rser cpar")
_GAIN = {"": (1, 1), "m": (1, 1)}
_PASSIVE = _GAIN | {"tc": (1, 2)} | _single("tc1 tc2")
# `tol`, `pwr`, `ipk`, `v` and `irms` are LTspice's ratings, which change nothing.
_RESISTOR = _PASSIVE | _single("tol pwr")
_INDUCTOR = _PASSIVE | _single("ic rser rpar cpar ipk")
_CAPACITOR = _PASSIVE | _single("ic rser lser rlshunt rpar cpar v irms")


class _Syntax(NamedTuple):
    nodes: int
    references: int  # names of other elements, after the nodes
    fields: dict[str, tuple[int, int]]  # the fewest and most values under each label
    example: str


_SYNTAX = {
    "r": _Syntax(2, 0, _RESISTOR, "R1 a b 1.5k"),
    "l": _Syntax(2, 0, _INDUCTOR, "L1 a b 1.5n"),
    "c": _Syntax(2, 0, _CAPACITOR, "C1 a b 1.5u"),
    "k": _Syntax(0, 2, {"": (1, 1)}, "K1 L1 L2 0.5"),
    "v": _Syntax(2, 0, _VOLTAGE, "V1 a 0 DC 1.5, with AC, PULSE, PWL or SIN after it if needed"),
    "i": _Syntax(2, 0, _SOURCE, "I1 a 0 DC 1.5, with AC, PULSE, PWL or SIN after it if needed"),
    "e": _Syntax(4, 0, _GAIN, "E1 a b c d 2"),
    "g": _Syntax(4, 0, _GAIN, "G1 a b c d 2"),
    "f": _Syntax(2, 1, _GAIN, "F1 a b V1 2"),
    "h": _Syntax(2, 1, _GAIN, "H1 a b V1 2"),
    "x": _Syntax(0, 1, {}, "X1 a b name r=2"),
}
_REFUSED = {
    "b": "a behavioural source, which may be nonlinear,",
    "d": "a diode, which is nonlinear,",
    **dict.fromkeys("jmqz", "a transistor, which is nonlinear,"),
    "s": "a switch, which is nonlinear,",
    "w": "a switch or a transmission line",
    **dict.fromkeys("optuy", "a transmission line"),
}
_BEHAVIOURAL = [b"value", b"vol", b"cur", b"poly", b"table", b"laplace", b"freq", b"chebyshev"]
_KEYWORDS = [b"dc", b"ac", b"pulse", b"pwl", b"sin", b"sine", b"exp", b"sffm", b"am", b"trnoise"]
# A word with an operator in it. Outside braces, ngspice reads `2-1` as -1 and `1d-3` as -3.
_ARITHMETIC = re.compile(r"(?![{']).*?(?:[*/^<>?]|(?<=.)(?<![\d.]e)[-+])")


class Field(NamedTuple):
    """Where a label stands on the cards that have it. `first` counts among the arguments."""

    card: Ints
    first: Ints
    length: Ints  # how many values follow it


class Cards:
    """Checks each card's form, and reads its numbers."""

    def __init__(self, words: Words, models: Collection[str]) -> None:
        self.words, self.error, self.kind = words, words.error, words.initial[words.first[:-1]]
        first, length = words.first[:-1], np.diff(words.first)
        self.names = words.text(first)
        self._refuse_devices(length)
        self.node_count, references = np.zeros((2, first.size), dtype=np.int64)
        for letter, syntax in _SYNTAX.items():
            chosen = self.kind == ord(letter)
            self.node_count[chosen], references[chosen] = syntax.nodes, syntax.references
        calls = np.flatnonzero(self.of_kind("x"))
        if calls.size:  # an instance's nodes run up to the name before its first parameter
            keys = np.append(np.flatnonzero(words.keyed), words.first[-1])
            end = np.minimum(keys[np.searchsorted(keys, first[calls])], words.first[calls + 1])
            marked = words.text(end - 1) == b"params:"
            self.node_count[calls] = np.maximum(end - marked - first[calls] - 2, 0)
            references[calls] += marked
        lead = 1 + self.node_count + references
        self.refuse(length < lead, "has too few nodes or values")
        self.node_first = np.cumsum(self.node_count) - self.node_count
        self.reference = first + 1 + self.node_count  # the word that names another element
        self.models: dict[tuple[str, str], int] = {}  # a card for each model's name and card letter

        def read_arguments() -> None:
            self._arguments, card = self._without_models(
                spans(first + lead, length - lead),
                np.repeat(np.arange(lead.size), length - lead),
                models,
            )
            self._read_arguments(self._arguments, card)

        def read_nodes() -> None:
            self._read_nodes(spans(first + 1, self.node_count))

        side_by_side(read_nodes, read_arguments, first.size > MANY_CARDS)

    def of_kind(self, kinds: str) -> Bools:
        return is_among(self.kind, kinds)

    def field(self, label: str) -> Field:
        return self.fields.get(label, Field(*np.empty((3, 0), dtype=np.int64)))

    def formula(self, argument: int) -> Formula:
        """Return an argument as it was written."""
        word = self._arguments[argument]
        return Formula(self.words.line[self.words.card_of(word)], self.words.written(word))

    def by_formula(self, arguments: Ints) -> Iterator[tuple[Formula, Ints]]:
        """Yield each expression among some arguments, with its positions. -1 is no argument."""
        formula = np.where(arguments >= 0, self._formula[arguments], -1)
        order = np.flatnonzero(formula >= 0)
        order = order[np.argsort(formula[order], kind="stable")]
        starts = np.flatnonzero(np.diff(formula[order], prepend=-1))
        for start, stop in pairwise([*starts.tolist(), order.size]):
            yield self.formula(arguments[order[start]]), order[start:stop]

    def has_plus(self, arguments: Ints) -> Bools:
        return np.asarray(self.words.initial[self._arguments[arguments]] == ord("+"))

    def values(self, parameters: Parameters, instances: int) -> Reader:
        """Return a function from arguments to their values, with a leading axis of instances."""
        known: dict[str, Value] = {}

        def read(arguments: Ints) -> Floats:
            flat = arguments.ravel()
            values = np.repeat(self._number[flat][None], instances, axis=0)
            for formula, chosen in self.by_formula(flat):
                if formula.text not in known:
                    card = self.words.card_of(self._arguments[flat[chosen[0]]])
                    known[formula.text] = parameters.evaluate(formula, self.names[card].decode())
                values[:, chosen] = np.asarray(known[formula.text])[..., None]
            return values.reshape(instances, *arguments.shape)

        return read

    def refuse(self, faulty: Array, problem: str) -> None:
        """Refuse the first of some cards, given by a mask or by index, and show the right form."""
        for card in (np.flatnonzero(faulty) if faulty.dtype == bool else faulty)[:1]:
            example = _SYNTAX[chr(self.kind[card])].example
            raise self.error(card, f"{problem}; write it like {example}")

    def refuse_decimal_commas(self, field: Field) -> None:
        """Refuse '0 1,5 1n': among values that spaces separate, that comma may mark decimals."""
        gaps = np.maximum(field.length - 1, 0)
        owner = np.repeat(np.arange(gaps.size), gaps)
        bare, spaced = self.words.separators(self._arguments[spans(field.first, gaps)])
        # Pairs written as '0,0 1n,5' have a comma in every second gap, and are plain enough.
        mixed = np.bincount(owner, spaced, gaps.size) > gaps / 2
        for card in field.card[mixed & (np.bincount(owner, bare, gaps.size) > 0)][:1]:
            raise self.error(card, "a comma between digits may be a decimal comma; use a point")

    def _refuse_devices(self, length: Ints) -> None:
        for card in np.flatnonzero(~self.of_kind("".join(_SYNTAX)))[:1]:
            written = self.words.text(np.arange(*self.words.first[card : card + 2]))
            if self.kind[card] == ord("s") and b"mname" in written:
                raise self.error(
                    card,
                    "an S-parameter element is not supported in a netlist; "
                    "name its Touchstone file in a board, under [extracted.NAME]",
                )
            what = _REFUSED.get(chr(self.kind[card]), "this line")
            raise self.error(
                card,
                f"{what} is not supported; use the linear elements R, L, C, K, V, I, E, F, G, H "
                "and X, and start a comment with *",
            )
        sources = np.flatnonzero(self.of_kind("efgh") & (length > 3))
        form = self.words.text(self.words.first[sources] + 3)
        # A node may have one of these names, but then the card has the plain form's six words.
        plain = (length[sources] == 6) & ~self.words.keyed[self.words.first[sources] + 3]
        plain &= self.of_kind("eg")[sources] & np.isin(form, [b"vol", b"cur", b"freq"])
        for card in sources[np.isin(form, _BEHAVIOURAL) & ~plain][:1]:
            what = self.words.written(self.words.first[card] + 3).upper()
            raise self.error(
                card,
                f"a {what} source is behavioural and may be nonlinear, so is not supported; "
                "use a linear model with constant gains",
            )

    def _read_nodes(self, words: Ints) -> None:
        for word in words[self.words.keyed[words] | (self.words.initial[words] == ord("{"))][:1]:
            self.refuse(np.array([self.words.card_of(word)]), "has too few nodes")
        names = self.words.text(words)
        first, self.node = distinct(names)
        self.node_names = names[first]

    def _without_models(self, words: Ints, card: Ints, names: Collection[str]) -> tuple[Ints, Ints]:
        """Take the names of models out of the arguments of R, L and C cards."""
        if not names:
            return words, card
        bare = ~self.words.keyed[words] & ~self.words.keyed[words - 1] & self.of_kind("rlc")[card]
        text = self.words.text(words)
        named = bare & np.isin(text, [name.encode() for name in names])
        uses = np.flatnonzero(named)
        kinds = self.kind[card[uses]]
        for at in uses[distinct(np.strings.add(kinds.view("S1"), text[uses]))[0]]:
            self.models[text[at].decode(), chr(self.kind[card[at]])] = card[at]
        return words[~named], card[~named]

    def _read_arguments(self, words: Ints, card: Ints) -> None:
        """Cut the words after the nodes into fields, which each start at a label."""
        text = self.words.text(words)
        first, which = distinct(text)
        vocabulary = text[first]
        keyword = np.isin(vocabulary, _KEYWORDS)[which] & self.of_kind("vi")[card]
        is_label = self.words.keyed[words] | keyword
        if b"r" in vocabulary and b"pwl" in vocabulary:
            # HSPICE's `R` needs no "=". It stands where the PWL's next time would.
            bare = np.flatnonzero((text == b"r") & ~is_label)
            labels = np.append(-1, np.flatnonzero(is_label))
            head = labels[np.searchsorted(labels, bare) - 1]
            in_pwl = (text[head] == b"pwl") & (card[head] == card[bare])
            is_label[bare[in_pwl & ((bare - head) % 2 == 1)]] = True
        heads = np.flatnonzero(is_label | (np.diff(card, prepend=-1) > 0))
        labelled = is_label[heads]
        fields = Field(card[heads], heads + labelled, np.diff(heads, append=card.size) - labelled)
        self._sort_fields(fields, np.where(labelled, which[heads], -1), vocabulary)

        number = plain_numbers(vocabulary)
        self._number = number[which]
        unread = np.flatnonzero(np.isnan(self._number) & ~is_label)
        self._formula = np.full(words.size, -1)
        self._formula[unread] = which[unread]
        bare = unread[~self.words.keyed[words[unread] - 1]]
        for at in bare[distinct(which[bare])[0]]:
            if _ARITHMETIC.match(word := text[at].decode()):
                problem = f"simulators disagree on {word}; write a number like 1e-3"
                raise self.error(card[at], f"{problem}, and put an expression in braces")

    def _sort_fields(self, fields: Field, label: Ints, vocabulary: Array) -> None:
        found: dict[str, list[Ints]] = {}
        form = (label + 1) * 256 + self.kind[fields.card]
        order = np.argsort(form, kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(form[order])) + 1)[: order.size]:
            cards, count, word = fields.card[chosen], fields.length[chosen], label[chosen[0]]
            letter, name = chr(self.kind[cards[0]]), vocabulary[word].decode() if word >= 0 else ""
            if letter != "x":
                own = "dc" if letter in "vi" else letter
                name = {own: "", "sine": "sin"}.get(name, name)
            limits = (1, 1) if letter == "x" and name else _SYNTAX[letter].fields.get(name)
            if limits is None and (letter, name) in (("c", "q"), ("l", "flux")):
                self.refuse(cards, f"its {name}= law may be nonlinear, so is not supported")
                return
            if limits is None:
                self.refuse(cards, f"{name or 'a further word'} is not supported here")
                return
            what = f" after {name}" if name else " (a comma separates values)"
            self.refuse(cards[count > limits[1]], f"has too many values{what}")
            self.refuse(cards[count < limits[0]], f"has too few values after {name}")
            found.setdefault(name, []).append(chosen if name else chosen[count > 0])
        self.fields = {
            name: Field(*(column[np.concatenate(chosen)] for column in fields))
            for name, chosen in found.items()
        }
        for name, field in self.fields.items():
            self.refuse(np.bincount(field.card) > 1, f"gives {name or 'its value'} twice")
        valued = self.of_kind("vix")
        valued[self.field("").card] = True
        self.refuse(~valued, "has no value")
