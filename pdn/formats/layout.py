"""Where a table's data starts, and what its header says."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pdn.errors import InputError
from pdn.units import unit_scale

COMMENT = re.compile(r"\*|//|; |#(?!#+$|N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #N/A
NUMBER = re.compile(r"([-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?)\s*([^\d\s.,+-]{0,8})")
DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?!\d).*|\d{1,2}:\d\d.*")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}(?![\deE]).*")  # decimals, or thousands?
_BRACKETED = re.compile(r"([^(\[]*)[(\[]([^()\[\]]*)[)\]]")
_SUFFIXED = re.compile(r"(.{1,80}?)(?: in | ?/ ?|[_ ])([^\s_/]+)")
_QUANTITY = re.compile("time|current|power|^[tip]$", re.I)
_STATED = re.compile(
    r"(?<![^\W_])(?:times?|currents?|power|[tip])(?: in |: | ?[_/(\[ ] ?)(?=([^\W\d_]+))", re.I
)
_HEAD_LINES = 400  # searched for the header


class Layout(NamedTuple):
    separator: str
    decimal_comma: bool
    above: list[list[str]]  # the rows before the data: titles, settings and header
    names: tuple[str, ...]  # without their units; empty strings if there is no header
    units: tuple[str, ...]  # as written in the header, in a row under it, or in the first cell
    first_line: int  # of data
    first_row: list[str]


def find_layout(path: Path, content: bytes) -> Layout:
    head = list(islice(lines_of(content), _HEAD_LINES))
    separator = _separator(head)
    rows = dict(split_rows(path, head, separator, 1, strict=False))
    data = _data_lines(rows)
    if not data:
        raise InputError(f"{path}: has no rows of numbers; give a header, and numbers under it")
    above = [row for line, row in rows.items() if line < data[0]]
    names, units = zip(*_header(above, _width(rows[data[0]]), separator), strict=True)
    first = (rows[data[0]] + [""] * len(names))[: len(names)]
    # A bare prefix, as in SPICE's 10n, belongs to its own cell and not to the column.
    own = (unit if _is_unit(unit := cell_unit(cell)) else "" for cell in first)
    units = tuple(unit or in_cell for unit, in_cell in zip(units, own, strict=True))
    _check_none_dropped(path, head[: data[0] - 1], units)
    commas = (c for line in data for c in rows[line] if "," in c and NUMBER.fullmatch(c))
    decimal_comma = not all(map(GROUPED.fullmatch, commas))
    return Layout(separator, decimal_comma, above, names, units, data[0], first)


def _check_none_dropped(path: Path, above: list[str], units: tuple[str, ...]) -> None:
    """Nanoseconds that are named in a title or a stray header must not be read as seconds."""
    unstated = [base for base in "sAW" if not any(u and unit_scale(u, base) for u in units)]
    for line, text in enumerate(() if all(units) else above, 1):
        for word in _STATED.findall(unicodedata.normalize("NFKC", text)):
            if any(unit_scale(word, base) not in (None, 1) for base in unstated):
                raise InputError(
                    f"{path}, line {line}: names {word}, but no column has that unit; put a header "
                    "like 'time (ns),current (A)' just above the numbers, with their separator"
                )


def _separator(lines: list[str]) -> str:
    bare = (re.sub(r'"[^"]*"', "0", line).strip() for line in reversed(lines))
    rows = [line for line in bare if re.search(r"\d", line) and not COMMENT.match(line)]
    counts = {mark: sum(mark in row for row in rows[:9]) for mark in "\t;|,"}
    mark = max(counts, key=counts.__getitem__)
    return mark if counts[mark] and 3 * counts[mark] >= len(rows[:9]) else " "


def lines_of(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")


def split_rows(
    path: Path, lines: Iterable[str], separator: str, first: int, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with its line number."""
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; look for an unclosed quote") from error


def _data_lines(lines: dict[int, list[str]]) -> list[int]:
    """Return the lines from the first that has a value where the last rows have their first."""
    numbers = [line for line, row in lines.items() if not COMMENT.match(row[0])]
    values = [[n for n, cell in enumerate(lines[line]) if is_value(cell)] for line in numbers]
    filled = [sum(map(bool, lines[line])) for line in numbers]
    if not (last := [columns[0] for columns in values if columns][-3:]):
        return []
    keyed = [n for n, columns in enumerate(values) if min(last) in columns]
    # A lone date or number above the header is a title.
    start = next((n for n in keyed if filled[n] > 1), keyed[0])

    def is_damaged_data(n: int) -> bool:
        under_header = n > 0 and filled[n - 1] >= filled[n + 1]
        return n in keyed or (under_header and len(values[n]) >= max(filled[n] - 1, 1))

    while start and is_damaged_data(start - 1):
        start -= 1
    return numbers[start:]


def _header(above: list[list[str]], width: int, separator: str) -> list[tuple[str, str]]:
    # numpy.savetxt writes its header as a comment; other comments are never headers.
    rows = [row for row in above if row[0].startswith("#") or not COMMENT.match(row[0])][-2:]
    rows = [[row[0].lstrip("# "), *row[1:]] for row in rows]
    if separator == " ":  # a unit set off by a space is not a column
        rows = [re.findall(r"\S+(?: [(\[]\S*[)\]])?", " ".join(row)) for row in rows]
    # Words with a count unlike the data's are a title, and there is no header.
    count = _width(rows[-1]) if rows else 0
    if count < min(width, 2) or (separator == " " and count != width):
        return [("", "")] * width
    units = [cell.strip("()[]-") for cell in rows[-1] + [""] * width]
    words = (word for word in units if word and not is_value(word))
    in_units = all(_is_unit(word) or word == "Sequence" for word in words)
    if len(rows) == 2 and in_units and _width(rows[0]) >= width:
        named = map(_name_and_unit, rows[0][:width])
        return [(name, unit or own) for (name, own), unit in zip(named, units, strict=False)]
    return [_name_and_unit(cell) for cell in rows[-1][:count]]


def _name_and_unit(cell: str) -> tuple[str, str]:
    """Split `time (ns)`, `time [ns]`, `time/ns` or `time_ns`, but not `I(load)` or `core[3]`."""
    plain = unicodedata.normalize("NFKC", cell)
    if match := _BRACKETED.fullmatch(plain):
        name, unit = match[1].strip(), match[2].strip()
        if _is_unit(unit) or name != match[1] or (len(name) > 1 and _QUANTITY.search(name)):
            return name, unit
    # Blocks are often lettered, as in core_A, so one letter is a unit only after a quantity.
    match = _SUFFIXED.fullmatch(plain)
    if match and _is_unit(match[2]) and (len(match[2]) > 1 or _QUANTITY.search(match[1])):
        return match[1], match[2]
    return cell, ""


def _width(row: list[str]) -> int:
    return max((n + 1 for n, cell in enumerate(row) if cell), default=0)


def is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell))


def _is_unit(word: str) -> bool:
    # Upper case is a second try, so that `TIME (MS)` is refused for its unit and not for its name.
    return bool(word) and any(unit_scale(w, u) for u in "sAVW" for w in (word, word.lower()))


def cell_unit(cell: str) -> str:
    return match[2] if (match := NUMBER.fullmatch(cell)) else ""
