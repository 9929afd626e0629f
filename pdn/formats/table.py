"""The one reader of tables, as people and instruments save them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from pdn.arrays import Floats
from pdn.errors import InputError
from pdn.formats.layout import (
    COMMENT,
    DATE,
    GROUPED,
    NUMBER,
    Layout,
    cell_unit,
    find_layout,
    lines_of,
    split_rows,
)
from pdn.text import read_bytes, read_text
from pdn.units import unit_scale

_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})")
_LARGE = 2**20  # bytes; below this, importing Arrow takes longer than it saves


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Columns under a header, converted when they are asked for."""

    path: Path
    content: bytes  # the whole file, as UTF-8
    layout: Layout

    @property
    def names(self) -> tuple[str, ...]:
        """Without their units; empty strings if there is no header."""
        return self.layout.names

    @property
    def units(self) -> tuple[str, ...]:
        return self.layout.units

    def find(self, *names: str) -> int | None:
        """Return the column of the first of `names` that is there, whatever its case or spacing."""
        plain = [_plain(name) for name in self.names]
        return next((plain.index(_plain(name)) for name in names if _plain(name) in plain), None)

    def column(self, *names: str) -> int:
        """As `find`, but the column must be there."""
        if (found := self.find(*names)) is None:
            known = [name for name in self.names if name]
            fix = f"its columns are {', '.join(known[:24])}" if known else "add a header row"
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
        return bool(DATE.fullmatch(self.layout.first_row[column]))

    def times(self, column: int, default: float = 1.0) -> Floats:
        """Return a column in seconds. Dates count from the first row."""
        if not self.is_dated(column):
            return self.numbers(column, "s", default)
        cells = self.text(column)
        # Only intervals matter, so the order of day and month is in doubt only if it changes them.
        orders = [r"\3-\2-\1", r"\3-\1-\2"] if _YEAR_LAST.match(cells[0]) else [""]
        readings = [list(takewhile(bool, (_moment(c, order) for c in cells))) for order in orders]
        whole = [_offsets(moments) for moments in readings if len(moments) == len(cells)]
        if not whole or whole[0] != whole[-1]:
            row = (
                int(np.argmax(np.not_equal(whole[0], whole[-1])))
                if whole
                else max(map(len, readings))
            )
            fix = "write it year first, like 2024-01-31 18:15:46.68"
            raise self.error(row, f"cannot be sure of the date {cells[row]!r}; {fix}")
        return np.array(whole[0])

    def error(self, row: int, message: str) -> InputError:
        """Return an error that names the line of a row."""
        line, _ = next(islice(self._rows(), row, None))
        return InputError(f"{self.path}, line {line}: {message}")

    def _label(self, column: int) -> str:
        return repr(self.names[column]) if self.names[column] else str(column + 1)

    def _converted(self, cells: list[str], column: int, unit: str, scale: float) -> Floats:
        # Where commas may be decimals, 2.000 among whole numbers may be two thousand.
        dotted = [cell for cell in cells if "." in cell] if self.layout.separator == ";" else []
        grouped = 0 < len(dotted) < len(cells) and all(map(GROUPED.fullmatch, dotted))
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
        for line, row in split_rows(
            self.path, body, self.layout.separator, self.layout.first_line, strict=True
        ):
            if COMMENT.match(row[0]):
                continue
            if len(row) > width and any(row[width:]):
                raise InputError(
                    f"{self.path}, line {line}: more than the {width} columns above it; "
                    "if it has decimal commas, separate the columns with semicolons"
                )
            yield line, row if len(row) == width else (row + [""] * width)[:width]

    @cached_property
    def _columns(self) -> Sequence[Floats | list[str]]:
        if len(self.content) > _LARGE and (columns := self._arrow_columns()):
            return columns
        cells = list(chain.from_iterable(row for _, row in self._rows()))
        return [cells[column :: len(self.names)] for column in range(len(self.names))]

    def _arrow_columns(self) -> list[Floats | list[str]] | None:
        """Parse a regular body quickly. Anything irregular is left for `_rows` to explain."""
        import pyarrow
        from pyarrow import csv as arrow

        first, skip = self.layout.first_row, self.layout.first_line - 1
        numeric = [bool(NUMBER.fullmatch(cell)) and not cell_unit(cell) for cell in first]
        kinds = {f"f{n}": "float64" if number else "string" for n, number in enumerate(numeric)}
        try:
            table = arrow.read_csv(
                pyarrow.py_buffer(self.content),
                arrow.ReadOptions(skip_rows=skip, autogenerate_column_names=True, block_size=2**22),
                arrow.ParseOptions(delimiter=self.layout.separator),
                arrow.ConvertOptions(
                    column_types=kinds,
                    null_values=[],
                    decimal_point="," if self.layout.decimal_comma else ".",
                ),
            )
        except pyarrow.ArrowInvalid:
            return None
        spare = table.columns[len(first) :]
        if table.num_columns < len(first) or any(c.unique().to_pylist() != [""] for c in spare):
            return None
        columns: list[Any] = [
            np.concatenate([np.from_dlpack(chunk) for chunk in cells.chunks if len(chunk)])
            if number
            else [cell.strip() for cell in cells.to_pylist()]
            for cells, number in zip(table.columns, numeric, strict=False)
        ]
        texts = (cells for cells in columns if isinstance(cells, list))
        return None if any("\n" in "".join(cells) for cells in texts) else columns  # a stray quote


def read_table(path: Path) -> Table:
    """Read a table with any usual separator, passing over titles, comments and blank rows."""
    content = read_bytes(path)
    if not content.isascii() or b"\0" in content:  # plain ASCII, the usual case, is not copied
        content = read_text(path).encode()
    return Table(path, content, find_layout(path, content))


@lru_cache(maxsize=256)
def _scale(written: str, unit: str) -> float | None:
    return unit_scale(written, unit) or unit_scale(written + unit, unit)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _moment(cell: str, order: str) -> Any:
    """Return a date and time, or None if the cell is not one."""
    if match := _YEAR_LAST.match(cell):
        cell = re.sub(r"\b(\d)\b", r"0\1", match.expand(order)) + cell[match.end() :]
    try:
        moment = datetime.fromisoformat(
            f"2000-01-01 {cell}" if ":" in cell[:3] else cell.replace("/", "-")
        )
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _offsets(moments: list[datetime]) -> list[float]:
    return [(moment - moments[0]).total_seconds() for moment in moments]
