"""Where along the supply path the worst droop comes from.

Draw one steady ampere at the worst node, and let `j` be the branch currents. By Tellegen's theorem,
at any instant,

    y[node] = sum over passive branches of j[b] v[b] + sum over terminals of i[n] y[n],

where `y` is a node's droop, `v` a branch's voltage, and `i` the part of that ampere which the
regulator delivers at each of its terminals. The first sum gives each level a share, and the second
is the regulator's. None is found as what the others leave, so their total is a check on them all.

That says where the voltage is dropped. Which ringing drops it is another split, of the reduced
model's modes by their frequency.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pdn.analysis.common.tabulated import Pictured
from pdn.analysis.signoff.record import SignoffRecord
from pdn.base.arrays import Floats
from pdn.base.display import Section
from pdn.base.units import millivolts
from pdn.circuit.labels import Label, Role
from pdn.linalg.solves import CircuitState, branch_currents, operating_point
from pdn.transient.march import March
from pdn.transient.responding_engine import RespondingEngine

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OFF_THE_PATH = 1e-6  # A, of the one ampere
_HALF_A_DIGIT = 5e-6  # V
# Where each band starts, in hertz, and what usually rings in it.
_BANDS = {
    "below 1 MHz (regulator)": 0.0,
    "1 to 20 MHz (package)": 1e6,
    "above 20 MHz (die)": 2e7,
}


class Share(NamedTuple):
    """The voltage across one level."""

    level: str
    static: float  # V, if that instant's current were held
    transient: float  # V, on top of that

    @property
    def is_negligible(self) -> bool:
        """Whether both would print as zero, as for another rail's die on the same return."""
        return max(abs(self.static), abs(self.transient)) < _HALF_A_DIGIT


@dataclass(frozen=True)
class Split(Pictured):
    """The worst droop, level by level from the regulator to the die."""

    shares: tuple[Share, ...]
    bands: dict[str, float]  # V, the transient by frequency; empty unless from the reduced engine

    @property
    def parts(self) -> dict[str, float]:
        """The static drop, then each level's transient, in volts. They add up to the droop."""
        static = sum(share.static for share in self.shares)
        return {"static drop": static} | {share.level: share.transient for share in self.shares}

    def sections(self) -> list[Section]:
        total = Share("total", *np.sum([share[1:] for share in self.shares], axis=0))
        shown = (share for share in self.shares if not share.is_negligible)
        rows = [(level, *map(millivolts, (a, b, a + b))) for level, a, b in (*shown, total)]
        bands = [(name, millivolts(volts)) for name, volts in self.bands.items()]
        return [
            [("across", "static", "transient", "both"), *rows],
            [("ringing", "transient"), *bands] if bands else "",
        ]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the parts as a waterfall."""
        from pdn.plots.signoff import plot_split

        hidden = {share.level for share in self.shares if share.is_negligible}
        return plot_split({k: volts for k, volts in self.parts.items() if k not in hidden}, ax)


def split_droop(run: SignoffRecord, overshoot: bool = False) -> Split:
    """Split the worst droop; or the droop at the worst overshoot, which adds up to minus that."""
    worst = run.worst_overshoot if overshoot else run.worst_droop
    circuit, grid = run.system.circuit, run.die(worst.die).grid
    node = grid.nodes[grid.cell(worst.x, worst.y)]
    time, now, amperes = _at_peak(run, worst.time, -1 if overshoot else 1)
    injected = np.zeros((circuit.unknowns, 2))
    injected[node, 0], injected[:, 1] = 1, run.system.B @ (amperes * run.drive.is_load)
    voltage, state = operating_point(circuit, injected)
    path = branch_currents(circuit, CircuitState(voltage[:, 0], state[:, 0]))
    sides = np.column_stack([voltage[:, 1], now - voltage[:, 1]])
    across = path[:, None] * (circuit.incidence.T @ sides)

    levels = np.array([_level(part, run) for part in circuit.parts])[circuit.part]
    on_path = set(levels[abs(path) > _OFF_THE_PATH].tolist())

    def depth(level: str) -> float:
        touching = abs(circuit.incidence) @ (abs(path) * (levels == level))
        return float(np.average(voltage[:, 0], weights=touching))

    passive = sorted(on_path - {"regulator"}, key=depth)
    shares = [Share(level, *across[levels == level].sum(axis=0).tolist()) for level in passive]
    if "regulator" in on_path:  # its sources are not branches, so it is read at its terminals
        inside = levels == "regulator"
        outer_nodes = (abs(circuit.incidence) @ ~inside) > 0
        outer_nodes[node] = True
        delivered = (circuit.incidence @ (path * inside)) * outer_nodes
        static, transient = (delivered @ sides).tolist()
        shares.insert(0, Share("regulator", static - run.offset, transient))
    return Split(tuple(shares), _bands(run, node, time))


def _bands(run: SignoffRecord, node: int, time: float) -> dict[str, float]:
    engine = run.solver
    if not engine.reduction:
        return {}
    model = engine.reduction.model
    state, amperes = March(model, engine.drive).at(np.array([time]))
    band = np.digitize(abs(model.poles) / (2 * np.pi), list(_BANDS.values())) - 1
    volts = model.volts(state * (band == np.arange(len(_BANDS))[:, None]), 0 * amperes)
    return dict(zip(_BANDS, volts[:, (run.system.nodes == node).argmax()].tolist(), strict=True))


def _at_peak(run: SignoffRecord, time: float, sign: int) -> tuple[float, Floats, Floats]:
    """Return the time of a peak in `sign` times the droop, with all voltages and port currents."""
    engine = run.solver
    ramp = engine.drive.edge_before(time)[1]
    # At a breakpoint of the load the voltage across an inductive path jumps: take the deeper side.
    near = np.clip(time + max(1e-6 * ramp, 8 * np.spacing(time)) * np.array([-1, 0, 1]), 0, None)
    time = near[(sign * engine.volts(near)).max(axis=1).argmax()]
    if isinstance(engine, RespondingEngine):
        return time, engine.solution(time).voltage, engine.drawn(time)
    return time, engine.solution(time).voltage, engine.drive.points(time, time + ramp)[1][0]


def _level(part: Label, run: SignoffRecord) -> str:
    if part.kind in (Role.REGULATOR, Role.CONTROLLER):
        return "regulator"
    if part.level in run.dies:
        return "die"
    return "board" if part.level == "pcb" else part.level
