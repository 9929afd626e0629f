"""SPICE numbers, and the expressions of `.param` and `{...}`."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pdn.arrays import Floats
from pdn.circuit.elements import Lines
from pdn.errors import InputError, suggest

Value: TypeAlias = float | Floats  # an array holds one value for each instance of a subcircuit

_PREFIXES = {"meg": 1e6, "mil": 25.4e-6, "t": 1e12, "g": 1e9, "k": 1e3, "m": 1e-3, "u": 1e-6}
_PREFIXES |= {"n": 1e-9, "p": 1e-12, "f": 1e-15}
_NUMBER = re.compile(r"([-+]?(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?)([a-z]*+)")
_TOKEN = re.compile(r"[\d.]++(?:e[-+]\d)?[\w.]*+|[a-z_][\w.]*+|\*\*|\S")
_ASSIGNMENT = re.compile(r"(?<![\w.])([a-z_][\w.]*+)\s*+=")
_BINARY: dict[str, tuple[int, Callable[..., Any]]] = {
    "+": (1, np.add),
    "-": (1, np.subtract),
    "*": (2, np.multiply),
    "/": (2, np.divide),
    "^": (3, np.power),
    "**": (3, np.power),
}
_AS_IN_NUMPY = "abs sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh floor ceil pow"
_FUNCTIONS: dict[str, np.ufunc] = {name: getattr(np, name) for name in _AS_IN_NUMPY.split()}
_FUNCTIONS |= {"ln": np.log, "int": np.trunc, "min": np.minimum, "max": np.maximum}


def suffix_scale(letters: str) -> float:
    """Return the factor that the letters after a number give, or NaN if simulators disagree."""
    if letters.startswith(("a", "x")):
        return np.nan
    return next((scale for prefix, scale in _PREFIXES.items() if letters.startswith(prefix)), 1.0)


def number(word: str) -> float:
    match = _NUMBER.fullmatch(word)
    if match is None:
        raise InputError(f"cannot read {word} as a number; write it like 1.5k, 4.7 or 2e-9")
    if np.isnan(scale := suffix_scale(match[2])):
        raise InputError(
            f"simulators disagree on {word}: some take '{match[2][0]}' as a scale (atto or mega) "
            f"and others as a unit; write {match[1]}, with an exponent if it needs one"
        )
    return float(match[1]) * scale


class Formula(NamedTuple):
    line: int
    text: str


def assignments(text: str, line: int) -> tuple[str, dict[str, Formula]]:
    """Split 'words a=1 b = 2*a' into the leading words and a formula for each name."""
    lead, *parts = _ASSIGNMENT.split(text)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return lead, {name: Formula(line, value.strip(" \t,")) for name, value in pairs}


class _Located(InputError):
    """An error that already names its line."""


class Parameters:
    """The parameters of one scope, worked out when first used."""

    def __init__(
        self,
        formulas: Mapping[str, Formula],
        lines: Lines,
        outer: "Parameters | None" = None,
        given: Mapping[str, Floats] | None = None,
        hidden: frozenset[str] = frozenset(),
    ) -> None:
        """`given` holds the values that instances pass in, with NaN where one passes none.

        `hidden` names the parameters of enclosing subcircuits.
        """
        self._formulas, self._lines, self._outer = formulas, lines, outer
        self._given, self._hidden = given or {}, hidden
        self._known: dict[str, Value] = {}
        self._pending: list[str] = []

    def evaluate(self, formula: Formula, subject: str) -> Value:
        """Return a formula's value. An error names its line and `subject`."""
        try:
            text = formula.text
            with np.errstate(all="ignore"):
                bare = _NUMBER.fullmatch(text)
                value = number(text) if bare else _Parser(text, self._lookup).whole()
            if not np.isfinite(value).all():
                raise InputError(f"{text} has no finite value; check for a division by zero")
        except _Located:
            raise
        except (InputError, RecursionError) as error:
            deep = isinstance(error, RecursionError)
            problem = "its expression nests too deeply; simplify it" if deep else error
            raise _Located(f"{self._lines.place(formula.line)}: {subject}: {problem}") from None
        return value

    def _lookup(self, name: str) -> Value:
        if name in self._known:
            return self._known[name]
        # A default may refer to the global parameter of its own name.
        shadows = self._outer and self._pending[-1:] == [name] and name in self._outer._formulas
        if name not in self._formulas or shadows:
            return self._from_outside(name)
        if name in self._pending:
            cycle = " -> ".join([*self._pending[self._pending.index(name) :], name])
            raise InputError(f"parameters depend on each other in a cycle, {cycle}; break it")
        value: Value = self._given.get(name, np.nan)
        if np.isnan(value).any():
            self._pending.append(name)
            default = self.evaluate(self._formulas[name], name)
            self._pending.pop()
            value = np.where(np.isnan(value), default, value) if name in self._given else default
        self._known[name] = value
        return value

    def _from_outside(self, name: str) -> Value:
        if name in self._hidden:
            raise InputError(f"{name} belongs to an enclosing subcircuit; pass it on the X card")
        if self._outer and name in self._outer._formulas:
            return self._outer._lookup(name)
        if name == "pi":
            return np.pi
        known = [*self._formulas, *(self._outer._formulas if self._outer else ())]
        fix = suggest(name, known) if known else "define it with .param"
        raise InputError(f"{name} is no number or parameter, and .model names are not read; {fix}")


class _Parser:
    """Evaluates an expression by precedence climbing. Every operator groups from the left."""

    def __init__(self, text: str, lookup: Callable[[str], Value]) -> None:
        self._text, self._lookup = text, lookup
        grouped = re.sub(r"'([^']*)'", r"(\1)", text).replace("{", "(").replace("}", ")")
        self._tokens = ["", *reversed(_TOKEN.findall(grouped))]

    def whole(self) -> Value:
        value = self._expression(0)
        self._expect("")
        return value

    def _expression(self, above: int) -> Value:
        value = self._operand(above)
        while self._tokens[-1] in _BINARY and _BINARY[self._tokens[-1]][0] > above:
            rank, operator = _BINARY[self._tokens.pop()]
            value = operator(value, self._expression(rank))
        return value

    def _operand(self, above: int) -> Value:
        token = self._tokens.pop()
        if token in ("+", "-"):
            return float(f"{token}1") * self._expression(max(above, 2))
        if token == "(":
            value = self._expression(0)
            self._expect(")")
            return value
        if re.match(r"[\d.]", token):
            if "mil" in token:
                raise InputError(f"simulators disagree on {token} in an expression; use 25.4u")
            return number(token)
        if not re.match(r"[a-z_]", token):
            raise self._unexpected(token)
        return self._call(token) if self._tokens[-1] == "(" else self._lookup(token)

    def _call(self, name: str) -> Value:
        if name in ("v", "i"):
            raise InputError("depends on a voltage or current, so is nonlinear; use a linear model")
        if name not in _FUNCTIONS:
            raise InputError(f"{name}() is not supported; {suggest(name, _FUNCTIONS)}")
        arguments = []
        for opener in "(" + "," * (_FUNCTIONS[name].nin - 1):
            self._expect(opener)
            arguments.append(self._expression(0))
        self._expect(")")
        value: Value = _FUNCTIONS[name](*arguments)
        return value

    def _expect(self, wanted: str) -> None:
        if (token := self._tokens.pop()) != wanted:
            raise self._unexpected(token)

    def _unexpected(self, token: str) -> InputError:
        found = f"'{token}'" if token else "its end"
        return InputError(f"cannot read {self._text[:80]} at {found}; write it like {{2*r + 1.5k}}")
