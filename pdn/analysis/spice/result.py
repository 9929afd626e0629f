"""What a netlist run gives back."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pdn.base.arrays import Floats
from pdn.base.display import Displayed, Section
from pdn.base.errors import InputError, suggest
from pdn.base.units import format_quantity
from pdn.formats.table_writer import write_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AXES = {"tran": ("time", "s"), "ac": ("frequency", "Hz"), "op": ("point", "")}
_SHOWN = 24


def unit_of(name: str) -> str:
    """Return the unit of a column such as 'v(a)' or 'ip(v1)'."""
    return {"p": "rad", "d": "dB"}.get(name[1]) or ("A" if name[0] == "i" else "V")


@dataclass(frozen=True, eq=False)
class SpiceTable(Displayed):
    """One analysis, in SI units. An operating point has one row."""

    analysis: str  # "tran", "ac" or "op"
    axis: Floats  # s or Hz, (rows,)
    names: tuple[str, ...]  # such as "v(out)"
    values: Floats  # (rows, names)
    bounds: tuple[Floats, Floats] | None = None  # a transient's extremes, between its rows too
    error: Floats | None = None  # a transient's estimated error in each column
    engine: str | None = None  # that solved a transient: "reduced" or "stepper"

    def __post_init__(self) -> None:
        if not np.isfinite(self.values).all():
            raise InputError("the solution is not finite; look for values that are far too large")

    def __getitem__(self, name: str) -> Floats:
        """Return a column, or the axis by the name "time" or "frequency"."""
        if name == self.axis_name:
            return self.axis
        if name.lower() not in self._columns:
            raise KeyError(f"no column {name}; {suggest(name.lower(), self.names[:2000])}")
        return self.values[:, self._columns[name.lower()]]

    @property
    def axis_name(self) -> str:
        return _AXES[self.analysis][0]

    @cached_property
    def extremes(self) -> tuple[Floats, Floats]:
        return self.bounds or (self.values.min(axis=0), self.values.max(axis=0))

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    def summary(self) -> dict[str, Any]:
        if self.analysis == "op":
            return dict(zip(self.names, self.values[0].tolist(), strict=True))
        figures = dict(zip(("min", "max"), self.extremes, strict=True))
        figures |= {} if self.error is None else {"error": self.error}
        return {
            name: {key: float(values[column]) for key, values in figures.items()}
            for column, name in enumerate(self.names)
        }

    def sections(self) -> list[Section]:
        if self.analysis == "op":
            heading, figures = [".op", ""], [(self.values[0], 7)]
        else:
            span = (format_quantity(end, _AXES[self.analysis][1]) for end in self.axis[[0, -1]])
            heading = [f".{self.analysis}, {' to '.join(span)}", "lowest", "highest"]
            figures = [(extreme, 6) for extreme in self.extremes]
        if self.error is not None:
            heading.append("error")
            figures.append((self.error, 1))
        rows = [heading]
        for k, name in enumerate(self.names[:_SHOWN]):
            cells = (_quantity(values[k], unit_of(name), digits) for values, digits in figures)
            rows.append([f"  {name}", *cells])
        more = len(self.names) - _SHOWN
        return [rows, f"and {more:,} more, which --csv and -o write" if more > 0 else ""]


@dataclass(frozen=True, eq=False, repr=False)
class SpiceResult(Displayed):
    """The analyses of one deck. `result["v(out)"]` is a column of the first.

    Attributes
    ----------
    tables
        By "tran", "ac" or "op". Each has an `axis` in seconds or hertz, and columns by name, in
        volts, amperes, radians or decibels.
    warnings
        What the reader had to assume.

    Examples
    --------
    >>> deck = ["A divider", "V1 a 0 1", "R1 a b 1", "R2 b 0 3", ".op"]
    >>> with open("divider.cir", "w") as file:
    ...     for card in deck:
    ...         print(card, file=file)
    >>> list(pdn.spice("divider.cir").tables)
    ['op']
    """

    title: str
    elements: int
    nodes: int
    tables: dict[str, SpiceTable]  # in the order "tran", "ac", "op"
    warnings: tuple[str, ...]

    @property
    def first(self) -> SpiceTable:
        return next(iter(self.tables.values()))

    def __getitem__(self, name: str) -> Floats:
        return self.first[name]

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints.

        Returns
        -------
        dict
            Figures in SI units, by name.
        """
        sizes = {"title": self.title, "elements": self.elements, "nodes": self.nodes}
        tables = {name: table.summary() for name, table in self.tables.items()}
        engine = {"engine": self.first.engine} if self.first.engine else {}
        return sizes | engine | tables | {"warnings": list(self.warnings)}

    def __repr__(self) -> str:
        return f"SpiceResult({', '.join(self.tables)}; {self.elements:,} elements)"

    def sections(self) -> list[Section]:
        size = f"{self.title or 'Netlist'}: {self.elements:,} elements, {self.nodes:,} nodes"
        return [size, *(section for table in self.tables.values() for section in table.sections())]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the first few columns of the first analysis.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pdn.analysis.spice.pictures import plot_columns

        table = self.first
        unit = unit_of(table.names[0])
        names = [name for name in table.names if unit_of(name) == unit]
        # Magnitudes say more than real and imaginary parts, such as "vr(out)".
        names = [name for name in names if name[1] not in "ri"] or names
        columns = ((name, table[name]) for name in names)
        return plot_columns(table.analysis, table.axis, columns, unit, ax)

    def save_csv(self, path: str | Path) -> None:
        """Write the first analysis: a column for each output, or for `.op` a row for each node."""
        table = self.first
        if table.analysis == "op":
            values = (float(f"{value:.12g}") for value in table.values[0].tolist())
            nodes = list(zip(map(_node_cell, table.names), values, strict=True))
            write_table(path, ["node", "voltage"], nodes)
        else:
            rows, digits = (
                np.column_stack([table.axis, table.values]),
                [15] + [10] * len(table.names),
            )
            write_table(path, [table.axis_name, *table.names], rows, digits)

    def save(self, path: str | Path) -> None:
        """Write every analysis as a group of an HDF5 file."""
        from pdn.formats import hdf5

        with hdf5.creating(path, "spice") as file:
            hdf5.set_attributes(file, title=self.title)
            for name, table in self.tables.items():
                group, (axis, unit) = file.create_group(name), _AXES[name]
                hdf5.put(group, axis, table.axis, axis, unit)
                units = [*map(unit_of, table.names)]
                hdf5.put_table(group, "output", {"output": table.names, "unit": units})
                hdf5.put(group, "values", table.values, f"{axis} output")


def _quantity(value: float, unit: str, digits: int) -> str:
    plain = unit in ("rad", "dB") or 0 < abs(value) < 1e-15
    return f"{value:.{digits}g} {unit}" if plain else format_quantity(value, unit, digits)


def _node_cell(name: str) -> str:
    """Name a row by its node, unless that is ambiguous or a spreadsheet would take it for a sum."""
    bare = name.startswith("v(") and "," not in name and name[2] not in "=+-@"
    return name[2:-1] if bare else name
