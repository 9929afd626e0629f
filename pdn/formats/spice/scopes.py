"""A netlist's top level and its subcircuit definitions."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pdn.arrays import Ints
from pdn.circuit.elements import Lines
from pdn.errors import suggest
from pdn.formats.spice.cards import Cards
from pdn.formats.spice.expressions import Formula, assignments
from pdn.formats.spice.statements import Source, Statement, folded
from pdn.formats.spice.words import Words, distinct

# Whatever uses a model or a function is refused, so their definitions can do no harm.
_DEFINITIONS = (".model", ".func")
_PRINTING = re.compile(
    "run|print|plot|hardcopy|write|wrdata|let|meas|echo|display|quit|exit|if|end"
)


@dataclass(eq=False)
class Scope:
    """The top level, or one `.subckt`. Its cards are read only if it is used."""

    lines: Lines
    name: str = ""
    line: int = 0
    parent: "Scope | None" = None
    pins: list[str] = field(default_factory=list)
    formulas: dict[str, Formula] = field(default_factory=dict)
    children: dict[str, "Scope"] = field(default_factory=dict)
    runs: list[Statement] = field(default_factory=list)
    commands: list[Statement] = field(default_factory=list)

    @cached_property
    def cards(self) -> Cards:
        for line, command, _ in self.commands[: bool(self.parent)]:
            raise self.lines.error(line, f"{command} is not supported inside a .subckt; remove it")
        return Cards(Words(self.runs, self.lines))

    @cached_property
    def calls(self) -> list[tuple["Scope", Ints]]:
        """Each subcircuit that this scope places, with the X cards that place it."""
        cards = self.cards
        calls = np.flatnonzero(cards.of_kind("x"))
        names = cards.words.text(cards.reference[calls])
        first, which = distinct(names)
        visible = self.visible()
        found = []
        for index, at in enumerate(first):
            if (name := names[at].decode()) not in visible:
                fix = suggest(name, visible) if visible else "define or .include it"
                raise cards.error(calls[at], f"there is no .subckt {name}; {fix}")
            found.append((visible[name], calls[which == index]))
        return found

    def visible(self) -> dict[str, "Scope"]:
        return (self.parent.visible() if self.parent else {}) | self.children

    def enclosing_parameters(self) -> frozenset[str]:
        if self.parent is None or self.parent.parent is None:
            return frozenset()
        return self.parent.enclosing_parameters().union(self.parent.formulas)


def read_scopes(source: Source, deepest: int) -> Scope:
    """Sort statements into scopes that nest at most `deepest` levels, and return the top one."""
    lines = source.lines
    stack = [Scope(lines)]
    statements = iter(source.statements)
    for statement in statements:
        (line, command, text), scope = statement, stack[-1]
        if not command:
            scope.runs.append(statement)
        elif command == ".subckt":
            if len(stack) > deepest:
                raise lines.error(line, f"definitions nest over {deepest} deep; add missing .ends")
            stack.append(_define(scope, line, folded(text)))
        elif command == ".ends":
            if not stack.pop().parent:
                raise lines.error(line, ".ends closes no .subckt; remove it")
        elif command in (".param", ".params"):
            stray, formulas = assignments(folded(text), line)
            if stray.strip() or not formulas:
                raise lines.error(line, "cannot read this .param; write it like .param r=1.5k")
            scope.formulas |= formulas
        elif command == ".control":
            for inside in iter(lambda: next(statements, None), None):
                if inside.command == ".endc":
                    break
                scope.commands += _control_commands(inside, lines)
            else:
                raise lines.error(line, ".control never ends; add .endc")
        elif command == ".end":
            for later in statements:
                if later.command != ".end":
                    problem = "this comes after .end, where simulators differ; move or remove it"
                    raise lines.error(later.line, problem)
        elif command not in _DEFINITIONS:
            scope.commands.append(Statement(line, command, folded(text)))
    if len(stack) > 1:
        raise lines.error(stack[-1].line, f".subckt {stack[-1].name} never ends; add .ends")
    return stack[0]


def _define(parent: Scope, line: int, header: str) -> Scope:
    lead, defaults = assignments(header.replace("params:", " "), line)
    name, *pins = lead.translate(str.maketrans("(),", "   ")).split() or [""]
    if not name or len(set(pins)) < len(pins):
        raise parent.lines.error(line, "write .subckt NAME, and then each of its pins once")
    if name in parent.children:
        other = parent.lines.place(parent.children[name].line)
        raise parent.lines.error(line, f".subckt {name} is also defined at {other}; keep one")
    parent.children[name] = Scope(parent.lines, name, line, parent, pins, defaults)
    return parent.children[name]


def _control_commands(script: Statement, lines: Lines) -> list[Statement]:
    """Take the analyses from a `.control` script, if all the rest only prints."""
    commands = []
    for line, text in enumerate(folded(script.command + script.text).split("\n"), script.line):
        word, *rest = text.split() or ["run"]
        if word in ("op", "tran", "ac", "option", "options", "set"):
            commands.append(Statement(line, "." + word.replace("set", "option"), " ".join(rest)))
        elif not _PRINTING.fullmatch(word):
            problem = f"{word}: a .control script may only run and print; put changes in the deck"
            raise lines.error(line, problem)
    return commands
