"""The one reader of tables, as people and instruments save them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path

import numpy as np

from pdn.base.arrays import Floats, Ints
from pdn.base.errors import InputError
from pdn.base.text import plain_suffix, read_utf8
from pdn.base.units import unit_scale
from pdn.formats.bulk import Columns, bulk_columns
from pdn.formats.dates import DATE, TIME_OF_DAY, DoubtfulDateError, are_day_numbers, elapsed
from pdn.formats.layout import (
    COMMENT,
    GROUPED,
    HEAD_LINES,
    NUMBER,
    Layout,
    NoRowsError,
    cell_unit,
    find_layout,
    is_value,
    lines_of,
    name_and_unit,
    plain_columns,
    scale_of,
    split_rows,
)
from pdn.formats.workbook import OTHER_WORKBOOKS, UNCALCULATED, WORKBOOKS, Workbook

_DECIMAL_COMMAS = "if it has decimal commas, separate the columns with semicolons"
_SUMMARIES = {"total", "totals", "grand total", "subtotal", "sum", "average", "mean"}
_SAVE_AGAIN = "open the workbook in a spreadsheet program, and save it"


class SeveralSheetsError(InputError):
    """More than one sheet of a workbook could be the one that was meant."""


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Columns under a header, converted when they are asked for."""

    path: Path
    content: bytes  # the whole file or sheet, as UTF-8
    layout: Layout
    sheet: str | None = None  # of a workbook
    part_of: "tuple[Table, Ints] | None" = None  # the whole table, and which of its rows these are

    @property
    def names(self) -> tuple[str, ...]:
        """Without their units; empty strings if there is no header."""
        return self.layout.names

    @property
    def units(self) -> tuple[str, ...]:
        return self.layout.units

    def find(self, *names: str) -> int | None:
        """Return the column of the first of `names` that is there, whatever its case or spacing."""
        found = (self._by_plain_name.get(_plain(name)) for name in names)
        return next((column for column in found if column is not None), None)

    @cached_property
    def _by_plain_name(self) -> dict[str, int]:
        """The first column of each name."""
        return {_plain(name): column for column, name in reversed(list(enumerate(self.names)))}

    def column(self, *names: str) -> int:
        """As `find`, but the column must be there."""
        if (found := self.find(*names)) is None:
            known = [name for name in self.names if name]
            fix = f"its columns are {', '.join(known[:24])}" if known else "add a header row"
            raise InputError(f"{self.path}: no column {names[0]!r}; {fix}")
        if self.names.count(self.names[found]) > 1:
            raise InputError(f"{self.path}: two columns are named {names[0]!r}; rename one")
        return found

    def choose(self, key: str) -> int:
        """Return the column that a user means: by its name, or else by its number from 1."""
        if key.isdecimal() and self.find(key) is None:
            if not 1 <= int(key) <= len(self.names):
                raise InputError(
                    f"{self.path}: has no column {key}; give a number from 1 to {len(self.names)}"
                )
            return int(key) - 1
        return self.column(key, name_and_unit(key)[0])

    def only(self, rows: Ints) -> "Table":
        """Return some of the rows. The others' cells are never converted."""
        return replace(self, part_of=(self, rows))

    def has_values(self, column: int) -> bool:
        return is_value(self.layout.first_row[column]) or any(map(is_value, self.text(column)))

    def text(self, column: int) -> list[str]:
        if isinstance(cells := self._columns[column], list):
            return cells
        if self.part_of:
            whole, rows = self.part_of
            every = whole.text(column)
            return [every[row] for row in rows]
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
        return self._scaled(column, unit, scale)

    def counts(self, column: int) -> Floats:
        """Return a column of plain numbers, whatever its header calls their unit."""
        return self._scaled(column, "", 1.0)

    def _scaled(self, column: int, unit: str, scale: float) -> Floats:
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
        return bool(DATE.fullmatch(self.layout.first_row[column]))

    def times(self, column: int, default: float = 1.0) -> Floats:
        """Return a column in seconds. Dates count from the first row."""
        if not self.is_dated(column):
            time = self.numbers(column, "s", default)
            if not self.units[column] and are_day_numbers(time[:HEAD_LINES] / default):
                fix = "format the column as dates, or write (s) after its name"
                raise self.error(0, f"the times look like a spreadsheet's day numbers; {fix}")
            return time
        cells = self.text(column)
        if TIME_OF_DAY.match(cells[0]) and (day := self.find("date")) not in (None, column):
            days = (cell.removesuffix("T00:00:00") for cell in self.text(day or 0))
            cells = [f"{date} {clock}" for date, clock in zip(days, cells, strict=True)]
        try:
            return elapsed(cells)
        except DoubtfulDateError as doubt:
            fix = "write it year first, like 2024-01-31 18:15:46.68"
            problem = f"cannot be sure of the date {cells[doubt.row]!r}"
            raise self.error(doubt.row, f"{problem}; {fix}") from None

    def error(self, row: int, message: str) -> InputError:
        """Return an error that names the line of a row."""
        if self.part_of:
            whole, rows = self.part_of
            return whole.error(int(rows[row]), message)
        line, _ = next(islice(self._rows(), row, None))
        return InputError(f"{self._place(line)}: {message}")

    def _place(self, line: int) -> str:
        within = f"sheet {self.sheet!r}, row" if self.sheet else "line"
        return f"{self.path}, {within} {line}"

    def _label(self, column: int) -> str:
        return repr(self.names[column]) if self.names[column] else str(column + 1)

    def _converted(self, cells: list[str], column: int, unit: str, scale: float) -> Floats:
        # Where commas may be decimals, 2.000 among whole numbers may be two thousand. So may a
        # sheet's text.
        dotted = (
            [c for c in cells if "." in c] if self.sheet or self.layout.separator == ";" else []
        )
        is_odd = bool(dotted and (self.sheet or len(dotted) < len(cells)))
        grouped = is_odd and all(map(GROUPED.fullmatch, dotted))
        marks = "." if self.layout.decimal_comma else ".," if grouped else ","
        if marks == ",":
            try:
                return np.asarray(np.array(cells, dtype=float) * scale)
            except ValueError:
                pass
        in_cells = cell_unit(cells[0]) == self.units[column] != ""
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            match = NUMBER.fullmatch(cell)
            factor = match and (_scale(match[2], unit) if match[2] else scale)
            if match and not match[2] and in_cells and float(match[1].replace(",", ".")):
                raise self.error(row, f"{cell!r} has no unit, unlike the first row; add it")
            if cell == UNCALCULATED:
                problem = f"the formula in column {self._label(column)} has no saved value"
                raise self.error(row, f"{problem}; {_SAVE_AGAIN}")
            if not match or not factor:
                problem = f"cannot read {cell!r} in" if cell else "no value in"
                fix = f"give a number{unit and ' of ' + unit}, or remove the row"
                raise self.error(row, f"{problem} column {self._label(column)}; {fix}")
            if GROUPED.fullmatch(cell) and any(mark in cell for mark in marks):
                fix = "write decimals with a point, and no thousands mark"
                raise self.error(row, f"{cell!r} could have decimals or thousands; {fix}")
            values[row] = float(match[1].replace(",", ".")) * factor
        return values

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self.names)
        body = islice(lines_of(self.content), self.layout.first_line - 1, None)
        header = self.layout.above[-2:] if any(self.names) else []
        for line, row in split_rows(
            self.path, body, self.layout.separator, self.layout.first_line, strict=True
        ):
            if COMMENT.match(row[0]) or row in header:  # loggers repeat their header
                continue
            if row[0].lower() in _SUMMARIES:
                raise InputError(f"{self._place(line)}: {row[0]!r} sums up other rows; remove it")
            if len(row) > width and any(row[width:]):
                if not self.sheet or row[width]:  # on a sheet, remarks stand a column apart
                    raise InputError(
                        f"{self._place(line)}: more than the {width} columns above it; "
                        + ("give each a header" if self.sheet else _DECIMAL_COMMAS)
                    )
                if not any(row[:width]):
                    continue
            yield line, row if len(row) == width else (row + [""] * width)[:width]

    @cached_property
    def _columns(self) -> Columns:
        if self.part_of:
            whole, rows = self.part_of
            return [
                [cells[row] for row in rows] if isinstance(cells, list) else cells[rows]
                for cells in whole._columns
            ]
        if columns := bulk_columns(self.content, self.layout):
            return columns
        cells = list(chain.from_iterable(row for _, row in self._rows()))
        return [cells[column :: len(self.names)] for column in range(len(self.names))]


def read_table(
    path: Path, fits: Callable[[Table], bool] | None = None, sheet: str | None = None
) -> Table:
    """Read a text table with any usual separator, or a sheet of a workbook.

    Titles, comments and blank rows are passed over.

    Parameters
    ----------
    path
        The file. Its suffix says whether it is a workbook.
    fits
        Says from a table's header whether it is of the kind wanted, to choose among sheets.
    sheet
        A sheet's name, or its number from 1. By default, the one visible sheet that fits.
    """
    if plain_suffix(path) in OTHER_WORKBOOKS:
        raise InputError(f"{path}: cannot read this kind of workbook; save it as .xlsx or as CSV")
    if plain_suffix(path) in WORKBOOKS:
        book = Workbook(path)
        return _sheet_table(book, _named(book, sheet) if sheet else _fitting(book, fits))
    content = plain_columns(read_utf8(path))
    return Table(path, content, find_layout(path, content))


def _sheet_table(book: Workbook, sheet: str, last_row: int | None = None) -> Table:
    content = plain_columns(book.text(sheet, last_row))
    try:
        layout = find_layout(f"{book.path}, sheet {sheet!r}", content, ",")
    except NoRowsError:
        if UNCALCULATED.encode() not in content:
            raise
        raise InputError(
            f"{book.path}, sheet {sheet!r}: its formulas have no saved values; {_SAVE_AGAIN}"
        ) from None
    return Table(book.path, content, layout, sheet)


def _named(book: Workbook, sheet: str) -> str:
    keys = {str(number): name for number, name in enumerate(book.names, 1)}
    keys |= {name.strip().casefold(): name for name in book.names}
    if (name := keys.get(sheet.strip().casefold())) is None:
        raise InputError(f"{book.path}: no sheet {sheet!r}; its sheets are {', '.join(book.names)}")
    return name


def _fitting(book: Workbook, fits: Callable[[Table], bool] | None) -> str:
    """Return the one visible sheet that holds a table of the kind wanted."""
    if len(book.visible) == 1:
        return book.visible[0]
    tables, fitting = [], []
    for name in book.visible:
        try:
            is_fit = (fits or bool)(_sheet_table(book, name, HEAD_LINES))
        except NoRowsError:
            continue
        except InputError:
            is_fit = True  # a faulty table may be the one that was meant
        tables.append(name)
        if is_fit:
            fitting.append(name)
    if len(choices := fitting or tables) == 1:
        return choices[0]
    if not choices:
        raise InputError(f"{book.path}: no sheet has rows of numbers under a header; add them")
    raise SeveralSheetsError(
        f"{book.path}: has tables on the sheets {', '.join(choices)}; hide all but one"
    )


def _scale(written: str, unit: str) -> float | None:
    return scale_of(written, unit) or _prefix_scale(written, unit)


@lru_cache(maxsize=256)
def _prefix_scale(prefix: str, unit: str) -> float | None:
    return unit_scale(prefix + unit, unit)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())
