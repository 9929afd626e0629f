"""A netlist's text as statements, with comments gone and includes followed."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pdn.base.errors import InputError, suggest
from pdn.base.text import MAX_FILE_BYTES, read_text
from pdn.circuit.elements import Lines

MAX_INCLUDE_DEPTH = 16
MAX_INCLUDES = 10_000
MISSING = "missing"  # stands in for a file that is not there, which matters only if it is used

# Each pattern starts with a fixed character, which lets `re` race through a large deck.
_COMMENTS = {
    ";": re.compile(r";.*"),
    "$": re.compile(r"\$(?<=\s\$).*"),
    "//": re.compile(r"//(?<=\s//).*"),
}
_BLANK_LINES = re.compile(r"(?:[^\S\n]*+\n)++(?=[^\S\n]*+\S)")  # that lead up to a card
_COMMAND = re.compile(r"\n[ \t]*+(\.[^\n]*+(?:\s*+\+[^\n]*+)*+)")
_ARGUMENT = re.compile(r"""  "([^"]*)" | '([^']*)' | (\S+)  """, re.VERBOSE)
_PWL_FILE = re.compile(r"""(?i)\bpwl[ \t(]++file[ \t]*+=[ \t]*+(?:"([^"\n]*+)"|([^\s)]++))""")
_SYMBOLS = {
    "\N{MICRO SIGN}": "u",
    "\N{GREEK SMALL LETTER MU}": "u",
    "\N{GREEK SMALL LETTER OMEGA}": "ohm",
    "\N{MINUS SIGN}": "-",
    "\N{NO-BREAK SPACE}": " ",
}


class Statement(NamedTuple):
    """A dot command, or all the element cards between two commands."""

    line: int
    command: str  # such as ".tran"; "" for element cards
    text: str  # a command's arguments, on one line; or the cards, as they were written


def folded(text: str) -> str:
    """Return text in lower case, with plain spellings of the symbols in quantities."""
    text = text.lower()
    for symbol, spelling in _SYMBOLS.items():
        text = text.replace(symbol, spelling)
    return text


def holds(text: str, mark: str) -> bool:
    """Say `mark in text`, which spares a large deck the far slower search for a pattern.

    The search for one character is quicker again, and often settles it.
    """
    return all(character in text for character in mark) and mark in text


def _first_line(text: str) -> str:
    return text[: text.find("\n")] if "\n" in text else text


def _no_file(path: Path) -> str:
    return f"there is no file {path}; paths count from the file that names them"


class Source:
    """Reads a netlist and the files that it names."""

    def __init__(self, path: Path, titled: bool) -> None:
        """Line 1 is a title only in a main deck, for which `titled` is true."""
        self.lines, self.titled = Lines(), titled
        self._includes = self._size = 0
        text = read_text(path)
        self.title = _first_line(text) if titled else ""
        self._resolved = cache(Path.resolve)
        self._files = {self._resolved(path): self._split(path, text, titled)}
        self.statements = list(self._follow(path, "", ()))

    def _split(self, path: Path, text: str, titled: bool = False) -> list[Statement]:
        """Cards are cut out just once, as each copy of a large deck takes time."""
        line = self.lines.add(path, text.count("\n") + 1) - (not titled)
        text = re.sub(r"\n[ \t]*+\*.*", "\n", text if titled else "\n" + text)
        for mark, comment in _COMMENTS.items():
            text = comment.sub("", text) if holds(text, mark) else text
        statements, start = [], len(_first_line(text))
        for found in [*_COMMAND.finditer(text), None]:
            stop = found.start() if found else len(text)
            if blank := _BLANK_LINES.match(text, start, stop):
                first = line + blank[0].count("\n")
                statements.append(Statement(first, "", text[blank.end() : stop]))
            if found:
                line += text.count("\n", start, stop) + 1
                command, *rest = re.sub(r"\n\s*+\+", " ", found[1]).split(maxsplit=1)
                statements.append(Statement(line, command.lower(), "".join(rest).strip()))
                line, start = line + found[1].count("\n"), found.end()
        return statements

    def _follow(
        self, path: Path, section: str, within: tuple[tuple[Path, str], ...]
    ) -> Iterator[Statement]:
        """Yield a file's statements outside any `.lib` section, or those of one section."""
        statements = self._files[self._resolved(path)]
        within = (*within, (self._resolved(path), section))
        sectioned = any(statement.command == ".endl" for statement in statements)
        inside, sections = "", []
        for statement in statements:
            includes = statement.command in (".include", ".inc", ".incl", ".lib")
            words = ["".join(w) for w in _ARGUMENT.findall(statement.text)] if includes else []
            if statement.command == ".lib" and sectioned and len(words) == 1 and not inside:
                inside = words[0].lower()
                sections.append(inside)
            elif statement.command == ".endl":
                inside = ""
            elif inside != section:
                continue
            elif includes:
                yield from self._include(statement, words, path.parent, within)
            elif statement.command != ".end" or (self.titled and len(within) == 1):
                self._size += len(statement.text) + 1024 * (len(within) > 1)
                text = statement.text
                names_file = "=" in text and (holds(text, "ile") or holds(text, "ILE"))
                yield self._with_pwl_files(statement, path.parent) if names_file else statement
        if inside:
            raise InputError(f"{path}: the .lib section {inside} never ends; add .endl")
        if section and section not in sections:
            fix = suggest(section, sections) if sections else "use .include for a whole file"
            raise InputError(f"{path}: has no .lib section {section}; {fix}")

    def _with_pwl_files(self, cards: Statement, folder: Path) -> Statement:
        """Put the points of each LTspice `PWL file=` on its card."""

        def points(match: re.Match[str]) -> str:
            path = folder / (match[1] or match[2] or "").replace("\\", "/")
            line = cards.line + cards.text.count("\n", 0, match.start())
            if not os.path.isfile(path):  # noqa: PTH113 (a path that is too long must not raise)
                raise self.lines.error(line, _no_file(path))
            text = read_text(path)
            self._size += len(text)
            if self._size > MAX_FILE_BYTES:
                raise self.lines.error(line, "PWL files go over the limit of 1 GiB; shorten them")
            self.lines.add(path, 1)
            return "pwl " + " ".join(re.sub(r"(?m)^[ \t]*+(?:[*#;].*|\+\s)", " ", text).split())

        return cards._replace(text=_PWL_FILE.sub(points, cards.text))

    def _include(
        self,
        statement: Statement,
        words: list[str],
        folder: Path,
        within: tuple[tuple[Path, str], ...],
    ) -> Iterator[Statement]:
        def refusal(problem: str) -> InputError:
            return self.lines.error(statement.line, f"{statement.command}: {problem}")

        if not 1 <= len(words) <= 1 + (statement.command == ".lib"):
            raise refusal("write .include FILE or .lib FILE SECTION, and quote a path with spaces")
        path, section = folder / words[0].replace("\\", "/"), "".join(words[1:]).lower()
        if not os.path.isfile(path):  # noqa: PTH113 (a path that is too long must not raise)
            yield Statement(statement.line, MISSING, f"{statement.command}: {_no_file(path)}")
            return
        self._includes += 1
        if (self._resolved(path), section) in within:
            raise refusal(f"{words[0]} includes itself, in a cycle; remove one include")
        if len(within) > MAX_INCLUDE_DEPTH:
            raise refusal(f"includes nest over the limit of {MAX_INCLUDE_DEPTH} deep; flatten them")
        if self._includes > MAX_INCLUDES or self._size > MAX_FILE_BYTES:
            raise refusal(f"over the limit of {MAX_INCLUDES:,} includes or 1 GiB; use .subckt")
        if self._resolved(path) not in self._files:
            self._files[self._resolved(path)] = self._split(path, read_text(path))
        before = self._size
        yield from self._follow(path, section, within)
        held = self._files[self._resolved(path)]
        if self._size == before and not section and any(s.command == ".endl" for s in held):
            raise refusal(f"{words[0]} holds only sections; write .lib FILE SECTION")
