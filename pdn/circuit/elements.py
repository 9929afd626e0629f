"""A flat netlist as arrays, with the names and lines that its errors quote."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path

import numpy as np

from pdn.base.arrays import Array, Bools, Floats, Ints
from pdn.base.errors import InputError
from pdn.circuit.branches import GROUND
from pdn.circuit.waveforms import Polyline, Sine, Waveforms

ELEMENT = np.dtype(
    [
        ("kind", "u1"),  # the code of its lower-case letter
        ("ends", "i4", 2),  # nodes; current flows through the element from the first to the second
        ("control", "i4", 2),  # nodes for E and G; elements for K, and (the first) for F and H
        ("line", "i4"),  # see `Lines`
        ("shape", "i4"),  # which waveform a source follows; -1 for none
        ("value", "f8"),  # Ohm, H, F, a coupling or a gain; a source's DC value, or NaN for none
        ("level", "f8"),  # over time, a source gives `level + swing * waveform`
        ("swing", "f8"),
        ("phasor", "c16"),  # a source's AC value
        ("initial", "f8"),  # an inductor's current or a capacitor's voltage; NaN if not given
    ]
)


def blank_elements(*shape: int) -> Array:
    rows = np.zeros(shape, ELEMENT)
    rows["shape"], rows["initial"] = -1, np.nan
    return rows


def is_among(codes: Array, letters: str) -> Bools:
    """Say which of some character codes stand for one of the letters."""
    return np.asarray(reduce(np.logical_or, (codes == letter for letter in letters.encode())))


@dataclass
class Lines:
    """Numbers the lines of several files in one sequence, so that an integer names a place."""

    paths: list[Path] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])

    def add(self, path: Path, count: int) -> int:
        """Take in a file of `count` lines, and return the number of its first."""
        self.paths.append(path)
        self.starts.append(self.starts[-1] + count)
        return self.starts[-2]

    def locate(self, line: int) -> tuple[Path, int]:
        """Return a line's file, and its position there from 0."""
        file = min(bisect_right(self.starts, line), len(self.paths)) - 1
        return self.paths[file], line - self.starts[file]

    def place(self, line: int) -> str:
        path, position = self.locate(line)
        return f"{path}: line {position + 1}"

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.place(line)}: {message}")


@dataclass(frozen=True, eq=False)
class Elements:
    """Every element of a netlist, with its subcircuits expanded."""

    rows: Array  # of ELEMENT
    names: Array  # bytes, (elements,)
    nodes: Array  # bytes, the name of each node but ground
    shapes: tuple[Polyline | Sine, ...]
    lines: Lines

    def of_kind(self, kinds: str) -> Bools:
        return is_among(self._kinds, kinds)

    @cached_property
    def _kinds(self) -> Array:
        """A copy of the column, as a pass over it in `rows` would fetch every other column too."""
        return np.ascontiguousarray(self.rows["kind"])

    def source_values(self, transient: bool) -> Floats:
        """Return each source's value at DC, or at the start of a transient."""
        rows = self.rows
        at_zero = np.append(Waveforms(self.shapes)(np.zeros(1)), 0)[rows["shape"]]
        start = rows["level"] + rows["swing"] * at_zero
        values = start if transient else np.where(np.isnan(rows["value"]), start, rows["value"])
        return np.where(self.of_kind("vi"), values, 0)

    def with_ammeters(self, watched: Ints) -> "Elements":
        """Append a source of zero volts in series with each of some elements."""
        if not watched.size:
            return self
        rows, meters = self.rows.copy(), blank_elements(watched.size)
        between = self.nodes.size + np.arange(watched.size)
        meters["kind"], meters["line"] = ord("v"), rows["line"][watched]
        meters["ends"] = np.column_stack([between, rows["ends"][watched, 1]])
        rows["ends"][watched, 1] = between
        names = np.strings.add(np.strings.add(b"i(", self.names[watched]), b")")
        return replace(
            self,
            rows=np.append(rows, meters),
            names=np.append(self.names, names),
            nodes=np.append(self.nodes, names),
        )

    def error(self, element: int, message: str) -> InputError:
        name = self.names[element].decode()
        return self.lines.error(self.rows["line"][element], f"{name}: {message}")

    def node_list(self, nodes: Ints) -> str:
        return listed(np.where(nodes == GROUND, b"0", self.nodes[nodes]))


def listed(names: Array) -> str:
    """Join names for a message, leaving out repeats and all but the first few."""
    distinct = list(dict.fromkeys(names.tolist()))
    more = f" and {len(distinct) - 8:,} more" if len(distinct) > 8 else ""
    return b", ".join(distinct[:8]).decode() + more
