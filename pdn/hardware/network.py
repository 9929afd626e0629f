"""A board as built: the circuit, where its dies are, and the limits that it must meet."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Floats, Ints, Sparse
from pdn.base.errors import InputError, UnstableError, suggest
from pdn.circuit.branches import Circuit
from pdn.circuit.labels import Label
from pdn.hardware.control import Control
from pdn.hardware.misfit import Misfit
from pdn.load.response import ChipResponse

EVERY_KIND = "all"  # the kind of a block that takes its share of every kind's current


class Lumped(NamedTuple):
    """A whole part as one series branch."""

    resistance: float  # Ohm
    inductance: float  # H
    capacitance: float = 0.0  # F; zero for none


@dataclass(frozen=True, eq=False)
class PartRecord:
    """What one part put into the circuit.

    Attributes
    ----------
    label : Label
        Its name, kind, level and spec key. Every branch that it added carries this label.
    terminals : tuple of str
        The nets that it joins, from the load's side to the supply's.
    branches : ndarray
        (n,): the branches that carry its terminals' current, one for each place. Inner ones, as of
        a capacitor's model, are left out. A load's current is positive in them.
    positions : ndarray or None
        (n, 2): each branch's x and y, in metres from the lower left corner of `label.level`.
    count : ndarray or None
        (n,): how many capacitors, phases, supply bumps or supply vias each branch stands for. It
        need not be whole.
    lumped : Lumped or None
        The part as one branch, where its branches in parallel would not give that.
    max_current : float or None
        The electromigration limit of one bump or via, in amperes.
    takes_every_site : bool
        Whether `count` is that of an array that states no `share`.
    leakage : float
        Amperes that it draws at the rail voltage, which the circuit does not.
    """

    label: Label
    terminals: tuple[str, ...]
    branches: Ints
    positions: Floats | None = None
    count: Floats | None = None
    lumped: Lumped | None = None
    max_current: float | None = None
    takes_every_site: bool = False
    leakage: float = 0.0


@dataclass(frozen=True)
class PlacedBlock:
    """A floorplan block, in metres from the lower left corner of its die."""

    name: str
    kind: str  # one of `pdn.load.program.KINDS`, or "" for a block that is only loaded by name
    cluster: str  # blocks of one cluster share a skew and a variation; "" for none
    x: float
    y: float
    width: float
    height: float
    weight: float  # its share of a current spread over several blocks, relative to the others

    def covers(self, x: float, y: float) -> bool:
        return 0 <= x - self.x <= self.width and 0 <= y - self.y <= self.height


@dataclass(frozen=True, eq=False)
class DieGrid:
    """One die's nodes. A ladder's load is a die of one node and no size."""

    name: str
    width: float  # m
    height: float
    x: Floats  # m, (nx,)
    y: Floats  # m, (ny,)
    nodes: Ints  # (ny, nx), indices of the circuit's unknowns
    blocks: tuple[PlacedBlock, ...]

    def cell(self, x: float, y: float) -> tuple[int, int]:
        """Return the row and column of the node nearest a point."""
        return int(abs(self.y - y).argmin()), int(abs(self.x - x).argmin())

    def block_at(self, x: float, y: float) -> str:
        """Name the smallest block that covers a point, or return "" if none does."""
        covering = [
            (block.width * block.height, block.name) for block in self.blocks if block.covers(x, y)
        ]
        return min(covering, default=(0.0, ""))[1]


@dataclass(frozen=True, eq=False)
class Network:
    """A circuit in which the supply is ground, loads inject, and node voltages are droops.

    A die node sits at `voltage + offset - droop` volts. On a board with several rails, this is one
    rail's view: `circuit`, `parts` and `notes` are the whole board's, and the rest are the rail's.
    """

    name: str
    circuit: Circuit
    dies: tuple[DieGrid, ...]
    block_maps: Sparse  # csc (unknowns, blocks of every die in order); each column sums to 1
    uniform_map: Floats  # (unknowns,), one ampere spread evenly over every die
    voltage: float  # V, the rail voltage, from which droop and overshoot count
    max_droop: float  # V
    max_overshoot: float  # V
    offset: float = 0.0  # V, the set point less the rail voltage
    limit_load_line: float = 0.0  # Ohm; the limits count from `voltage` less this times the load
    regulator: Control | None = None  # None for a passive board
    notes: tuple[str, ...] = ()  # how well files were fitted, to show beside any result
    misfit: Misfit | None = None  # what extracted networks leave in doubt
    parts: tuple[PartRecord, ...] = ()  # in the order of stamping
    # Channels that are no block, as a chip model's leakage is: an ampere of each, (unknowns, 1).
    patterns: Mapping[str, Sparse] = field(default_factory=dict)
    probes: tuple[DieGrid, ...] = ()  # the levels and lumped nodes beneath the dies
    response: ChipResponse | None = None  # None for an ideal load
    rail: str = "core"
    rails: tuple["Network", ...] = ()  # every rail of a board with several; see `every_rail`
    even_share: float = 1.0  # this rail's, of a load that is spread evenly over all the dies
    kinds: tuple[str, ...] = ()  # of load that this rail carries where no block is of that kind

    def every_rail(self) -> tuple["Network", ...]:
        """Return the view of each rail, in the board's order."""
        return tuple(self.for_rail(own.rail) for own in self.rails) or (self,)

    def for_rail(self, name: str) -> "Network":
        """Return the view of the named rail."""
        if name == self.rail:
            return self
        for own in self.rails:
            if own.rail == name:
                return replace(own, rails=self.rails)
        fix = suggest(name, self.rail_names)
        raise InputError(f"{self.name}: no rail is named {name!r}; {fix}")

    @property
    def load_voltage(self) -> float:
        """The volts at which a workload's power becomes its current: those of the first rail."""
        return self.rails[0].voltage if self.rails else self.voltage

    @property
    def rail_label(self) -> str:
        """This rail's name, or nothing if the board has no other to tell it from."""
        return self.rail if self.rails else ""

    @property
    def rail_names(self) -> list[str]:
        return [own.rail for own in self.rails] or [self.rail]

    @property
    def blocks(self) -> tuple[PlacedBlock, ...]:
        return tuple(block for die in self.dies for block in die.blocks)

    @property
    def die_nodes(self) -> Ints:
        """Every die's nodes in one row: die by die, then y, then x."""
        return np.concatenate([die.nodes.ravel() for die in self.dies])


@contextmanager
def naming_rail(rail: str) -> Iterator[None]:
    """Say whose regulator it is that fails, unless `rail` is empty."""
    try:
        yield
    except UnstableError as error:
        if not rail:
            raise
        raise UnstableError(f"rail {rail}: {error}") from error
