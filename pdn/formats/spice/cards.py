"""The element cards of one scope, sorted into names, nodes and labelled fields."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pdn.arrays import Array, Bools, Floats, Ints, spans
from pdn.circuit.elements import letters
from pdn.formats.spice.expressions import Formula, Parameters
from pdn.formats.spice.words import Words, distinct, plain_numbers

_ANY = 2**62
_SOURCE = {"": (0, 1), "ac": (0, 2), "pulse": (0, _ANY), "pwl": (0, _ANY), "sin": (3, 6)}
_SOURCE |= {"td": (1, 1), "r": (1, 1), "m": (1, 1)}
_GAIN = {"": (1, 1), "m": (1, 1)}
_STORE = _GAIN | {"ic": (1, 1)}


class _Syntax(NamedTuple):
    nodes: int
    references: int  # names of other elements, after the nodes
    fields: dict[str, tuple[int, int]]  # the fewest and most values under each label
    example: str


_SYNTAX = {
    "r": _Syntax(2, 0, _GAIN, "R1 a b 1.5k"),
    "l": _Syntax(2, 0, _STORE, "L1 a b 1.5n"),
    "c": _Syntax(2, 0, _STORE, "C1 a b 1.5u"),
    "k": _Syntax(0, 2, {"": (1, 1)}, "K1 L1 L2 0.5"),
    "v": _Syntax(2, 0, _SOURCE, "V1 a 0 DC 1.5, with AC, PULSE, PWL or SIN after it if needed"),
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
    **dict.fromkeys("sw", "a switch, which is nonlinear,"),
    **dict.fromkeys("optuy", "a transmission line"),
}
_BEHAVIOURAL = [b"value", b"vol", b"cur", b"poly", b"table", b"laplace", b"freq", b"chebyshev"]
_KEYWORDS = [b"dc", b"ac", b"pulse", b"pwl", b"sin", b"sine", b"exp", b"sffm", b"am", b"trnoise"]


class Field(NamedTuple):
    """Where a label stands on the cards that have it. `first` counts among the arguments."""

    card: Ints
    first: Ints
    length: Ints  # how many values follow it


class Cards:
    """Checks each card's form, and reads its numbers."""

    def __init__(self, words: Words) -> None:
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
        self._read_nodes(spans(first + 1, self.node_count))
        self._arguments = spans(first + lead, length - lead)
        self._read_arguments(self._arguments, length - lead)

    def of_kind(self, kinds: str) -> Bools:
        return np.asarray(letters(kinds)[self.kind])

    def field(self, label: str) -> Field:
        return self.fields.get(label, Field(*np.empty((3, 0), dtype=np.int64)))

    def values(self, parameters: Parameters, instances: int) -> Callable[[Ints], Floats]:
        """Return a function from arguments to their values, with a leading axis of instances."""
        table = np.empty((instances, len(self._formulas)))
        for column, (formula, name) in enumerate(self._formulas):
            table[:, column] = parameters.evaluate(formula, name)

        def read(arguments: Ints) -> Floats:
            values = np.repeat(self._number[arguments][None], instances, axis=0)
            formula = self._formula[arguments]
            values[:, formula >= 0] = table[:, formula[formula >= 0]]
            return values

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

    def _read_arguments(self, words: Ints, count: Ints) -> None:
        """Cut the words after the nodes into fields, which each start at a label."""
        card = np.repeat(np.arange(count.size), count)
        text = self.words.text(words)
        first, which = distinct(text)
        vocabulary = text[first]
        keyword = np.isin(vocabulary, _KEYWORDS)[which] & self.of_kind("vi")[card]
        is_label = self.words.keyed[words] | keyword
        heads = np.flatnonzero(is_label | (np.diff(card, prepend=-1) > 0))
        labelled = is_label[heads]
        fields = Field(card[heads], heads + labelled, np.diff(heads, append=card.size) - labelled)
        self._sort_fields(fields, np.where(labelled, which[heads], -1), vocabulary)

        number = plain_numbers(vocabulary)
        self._number = number[which]
        unread = np.flatnonzero(np.isnan(self._number) & ~is_label)
        sample, formula = distinct(which[unread])
        self._formula = np.full(words.size, -1)
        self._formula[unread] = formula
        self._formulas = [
            (
                Formula(self.words.line[card[at]], self.words.written(words[at])),
                self.names[card[at]].decode(),
            )
            for at in unread[sample]
        ]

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
