"""The one reader of tables, as people and instruments save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from pdn.arrays import Floats
from pdn.errors import InputError, suggest
from pdn.text import read_text
from pdn.units import unit_scale

_HEAD_LINES = 400  # searched for the header
_LARGE = 2**20  # characters; below this, importing Arrow takes longer than it saves
_COMMENTS = ("#", "*", "//", "; ")
_NUMBER = re.compile(r"([-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?)\s*([^\d\s.,+-]{0,8})")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?!\d).*|\d{1,2}:\d\d.*")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}(?![\deE]).*")  # decimals, or thousands?
_BRACKETED = re.compile(r"(.*?)\s*[(\[]\s*([^()\[\]]*?)\s*[)\]]")
_UNITS = ("s", "A", "V", "W", "Hz", "Ohm")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns under a header, converted when they are asked for."""

    path: Path
    names: tuple[str, ...]  # without their units; empty strings if there is no header
    units: tuple[str, ...]  # as written in the header, in a row under it, or in the first cell
    above: tuple[tuple[str, ...], ...]  # the rows before the data: titles, settings and header
    _body: str
    _first_line: int
    _separator: str
    _decimal_comma: bool

    def find(self, *names: str) -> int | None:
        """Return the column of the first of `names` that is there, whatever its case or spacing."""
        plain = [_plain(name) for name in self.names]
        return next((plain.index(_plain(name)) for name in names if _plain(name) in plain), None)

    def column(self, *names: str) -> int:
        """As `find`, but the column must be there."""
        if (found := self.find(*names)) is None:
            known = [name for name in self.names if name]
            fix = suggest(names[0], known) if known else "add a header row"
            raise InputError(f"{self.path}: no column {names[0]!r}; {fix}")
        if self.names.count(self.names[found]) > 1:
            raise InputError(f"{self.path}: two columns are named {names[0]!r}; rename one")
        return found

    def text(self, column: int) -> list[str]:
        if isinstance(cells := self._columns[column], list):
            return cells
        return [row[column] for _, row in self._rows()]

    def numbers(self, column: int, unit: str = "", default: float = 1.0) -> Floats:
        """Return a column in `unit`. Where no unit is written, values are times `default`."""
        written = self.units[column]
        scale = _scale(written, unit) if written else default
        if scale is None:
            raise InputError(
                f"{self.path}: column {self._label(column)} is in {written}; "
                + (f"give it in {unit}" if unit else "give plain numbers")
            )
        cells = self._columns[column]
        with np.errstate(over="ignore"):
            if isinstance(cells, list):
                values = self._converted(cells, column, unit, scale)
            else:
                values = cells if scale == 1 else cells * scale
        if not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values)))
            raise self.error(row, f"column {self._label(column)} is not finite; give a number")
        return values

    def is_dated(self, column: int) -> bool:
        """Whether a column holds dates or times of day, and not numbers."""
        return bool(_DATE.fullmatch(next(self._rows())[1][column]))

    def times(self, column: int, default: float = 1.0) -> Floats:
        """Return a column in seconds. Dates count from the first row."""
        if not self.is_dated(column):
            return self.numbers(column, "s", default)
        moments = []
        for row, cell in enumerate(self.text(column)):
            try:
                moments.append(_moment(cell))
            except ValueError:
                fix = "write it year first, like 2024-01-31 18:15:46.68"
                raise self.error(row, f"cannot be sure of the date {cell!r}; {fix}") from None
        return np.array([(moment - moments[0]).total_seconds() for moment in moments])

    def error(self, row: int, message: str) -> InputError:
        """Return an error that names the line of a row."""
        line, _ = next(islice(self._rows(), row, None))
        return InputError(f"{self.path}, line {line}: {message}")

    def _label(self, column: int) -> str:
        return repr(self.names[column]) if self.names[column] else str(column + 1)

    def _converted(self, cells: list[str], column: int, unit: str, scale: float) -> Floats:
        if not self._decimal_comma:
            try:
                return np.array(cells, dtype=float) * scale
            except ValueError:
                pass
        in_cells = _cell_unit(cells[0]) == self.units[column] != ""
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            match = _NUMBER.fullmatch(cell)
            factor = match and (_scale(match[2], unit) if match[2] else scale)
            if match and not match[2] and in_cells and float(match[1].replace(",", ".")):
                raise self.error(row, f"{cell!r} has no unit, unlike the first row; add it")
            if not match or not factor:
                problem = f"cannot read {cell!r} in" if cell else "no value in"
                fix = f"give a number{unit and ' of ' + unit}, or remove the row"
                raise self.error(row, f"{problem} column {self._label(column)}; {fix}")
            if ("." if self._decimal_comma else ",") in cell and _GROUPED.fullmatch(cell):
                fix = "write decimals with a point, and no thousands mark"
                raise self.error(row, f"{cell!r} could have decimals or thousands; {fix}")
            values[row] = float(match[1].replace(",", ".")) * factor
        return values

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self.names)
        for line, row in _split(self.path, self._body, self._separator, self._first_line):
            if row[0].startswith(_COMMENTS):
                continue
            if any(row[width:]):
                raise InputError(
                    f"{self.path}, line {line}: more than the {width} columns above it; "
                    "if it has decimal commas, separate the columns with semicolons"
                )
            yield line, row if len(row) == width else (row + [""] * width)[:width]

    @cached_property
    def _columns(self) -> Sequence[Floats | list[str]]:
        if len(self._body) > _LARGE and (columns := self._arrow_columns()):
            return columns
        return [list(cells) for cells in zip(*(row for _, row in self._rows()), strict=True)]

    def _arrow_columns(self) -> list[Floats | list[str]] | None:
        """Parse a regular body quickly. Anything irregular is left for `_rows` to explain."""
        import pyarrow
        from pyarrow import csv as arrow

        first = next(self._rows())[1]
        numeric = [bool(_NUMBER.fullmatch(cell)) and not _cell_unit(cell) for cell in first]
        kinds = {f"f{n}": "float64" if number else "string" for n, number in enumerate(numeric)}
        try:
            table = arrow.read_csv(
                pyarrow.py_buffer(self._body.encode()),
                arrow.ReadOptions(autogenerate_column_names=True, block_size=2**22),
                arrow.ParseOptions(delimiter=self._separator),
                arrow.ConvertOptions(
                    column_types=kinds,
                    null_values=[],
                    decimal_point="," if self._decimal_comma else ".",
                ),
            )
        except pyarrow.ArrowInvalid:
            return None
        spare = table.columns[len(first) :]
        if table.num_columns < len(first) or any(c.unique().to_pylist() != [""] for c in spare):
            return None
        return [
            np.concatenate([np.from_dlpack(chunk) for chunk in cells.chunks if len(chunk)])
            if number
            else [cell.strip() for cell in cells.to_pylist()]
            for cells, number in zip(table.columns, numeric, strict=False)
        ]


def read_table(path: Path) -> Table:
    """Read a table with any usual separator, passing over titles, comments and blank rows."""
    text = read_text(path)
    head = [match[1] for match in islice(re.finditer(r"(.*)\n?", text), _HEAD_LINES)]
    separator = _separator(head)
    lines = dict(_split(path, "\n".join(head), separator, 1))
    data = _data_lines(lines)
    if not data:
        raise InputError(f"{path}: has no rows of numbers; give a table such as time,current")
    above = [row for line, row in lines.items() if line < data[0]]
    width = _width(lines[data[0]])
    names, units = _header(above, width, separator)
    cells = (lines[data[0]] + [""] * len(names))[: len(names)]
    # A bare prefix, as in SPICE's 10n, belongs to its own cell.
    written = [unit if _is_unit(unit := _cell_unit(cell)) else "" for cell in cells]
    commas = [c for line in data for c in lines[line] if "," in c and _NUMBER.fullmatch(c)]
    return Table(
        path,
        tuple(names),
        tuple(unit or own for unit, own in zip(units, written, strict=True)),
        tuple(map(tuple, above)),
        text[sum(len(line) + 1 for line in head[: data[0] - 1]) :],
        data[0],
        separator,
        not all(map(_GROUPED.fullmatch, commas)),
    )


def _separator(lines: list[str]) -> str:
    bare = (re.sub(r'"[^"]*"', "0", line).strip() for line in reversed(lines))
    rows = [line for line in bare if re.search(r"\d", line) and not line.startswith(_COMMENTS)]
    counts = {mark: sum(mark in row for row in rows[:9]) for mark in "\t;|,"}
    mark = max(counts, key=counts.__getitem__)
    return mark if counts[mark] and 3 * counts[mark] >= len(rows[:9]) else " "


def _split(path: Path, text: str, separator: str, first: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with its line number."""
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield first + reader.line_num - 1, cells
    except csv.Error as error:
        line = first + reader.line_num - 1
        raise InputError(f"{path}, line {line}: {error}; look for an unclosed quote") from error


def _data_lines(lines: dict[int, list[str]]) -> list[int]:
    """Return the lines from the first that has a value where the last rows have their first."""
    rows = {line: row for line, row in lines.items() if not row[0].startswith(_COMMENTS)}
    keys = [next((n for n, c in enumerate(row) if _is_value(c)), None) for row in rows.values()]
    if not (last := [key for key in keys if key is not None][-3:]):
        return []
    key, numbers = min(last), list(rows)
    keyed = [key < len(row) and _is_value(row[key]) for row in rows.values()]
    # A lone date or number above the header is a title.
    wide = [
        is_key and sum(map(bool, row)) > 1 for is_key, row in zip(keyed, rows.values(), strict=True)
    ]
    start = wide.index(True) if any(wide) else keyed.index(True)
    while start and keyed[start - 1]:
        start -= 1
    return numbers[start:]


def _header(above: list[list[str]], width: int, separator: str) -> tuple[list[str], list[str]]:
    rows = [[row[0].lstrip("#*/ "), *row[1:]] for row in above[-2:]]
    if separator == " ":  # a unit set off by a space is not a column
        rows = [re.findall(r"\S+(?: [(\[]\S*[)\]])?", " ".join(row)) for row in rows]
    # Words with a count unlike the data's are a title or a comment, and there is no header.
    if (
        not rows
        or _width(rows[-1]) < min(width, 2)
        or (separator == " " and len(rows[-1]) != width)
    ):
        return [""] * width, [""] * width
    words = [cell.strip("()[]") for cell in rows[-1] if cell and not _is_value(cell)]
    in_units = words and all(_is_unit(word) or word == "Sequence" for word in words)
    if len(rows) == 2 and in_units and _width(rows[0]) >= width:
        names = rows[0][:width]
        return names, [cell.strip("()[]") for cell in (rows[1] + [""] * width)[:width]]
    named = [_name_and_unit(cell) for cell in rows[-1][: _width(rows[-1])]]
    return [name for name, _ in named], [unit for _, unit in named]


def _name_and_unit(cell: str) -> tuple[str, str]:
    """Split `time (ns)`, `time [ns]`, `time/ns` or `time_ns`, but not `I(load)`."""
    if (match := _BRACKETED.fullmatch(cell)) and (_is_unit(match[2]) or " " in cell):
        return match[1], match[2]
    for name, unit in re.findall(r"^(.+?)(?:\s+in\s+|\s*/\s*|[_ ])([^\s_/]+)$", cell):
        # Blocks are often lettered, as in core_A, so one letter is a unit only after a quantity.
        if _is_unit(unit) and (
            len(unit) > 1 or re.search("time|current|power|^[tip]$", name, re.I)
        ):
            return name, unit
    return cell, ""


def _width(row: list[str]) -> int:
    return max((n + 1 for n, cell in enumerate(row) if cell), default=0)


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _DATE.fullmatch(cell))


def _is_unit(word: str) -> bool:
    # Upper case is a second try, so that `TIME (MS)` is refused for its unit and not for its name.
    return bool(word) and any(unit_scale(w, u) for u in _UNITS for w in (word, word.lower()))


def _cell_unit(cell: str) -> str:
    return match[2] if (match := _NUMBER.fullmatch(cell)) else ""


@lru_cache(maxsize=256)
def _scale(written: str, unit: str) -> float | None:
    return unit_scale(written, unit) or unit_scale(written + unit, unit)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _moment(cell: str) -> datetime:
    dated = cell if ":" not in cell[:3] else f"2000-01-01 {cell}"
    moment = datetime.fromisoformat(dated.replace("/", "-"))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
