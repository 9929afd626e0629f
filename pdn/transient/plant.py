"""The linear part of a rail whose chip responds: a reduced model with a port for each cell.

The cells of one port draw nearly in proportion, so the model is made for each port's total, and
for the small currents in its patterns (see `cells.py`):

    sum_c w_c i_c = b sum_c i_c + sum_k b phi_k (sqrt(K) sum_c Q_ck i_c)

About a steady load the law is a conductance `G` at each cell. If that is negative anywhere, the
loop `I + Z(s) G` may be unstable, and short of that it magnifies every error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pdn.base.arrays import Complexes, Floats
from pdn.base.errors import InputError, UnstableError
from pdn.base.units import format_quantity
from pdn.circuit.system import OutputGroup, System
from pdn.linalg.solves import CircuitState
from pdn.load.drive import Drive
from pdn.load.response import LEAST_VOLTAGE, ChipResponse
from pdn.reduction.excitation import Excitation, LoadLimits
from pdn.reduction.model import ReducedModel
from pdn.reduction.reduce import Reduction, reduce
from pdn.transient.cells import Cells, cells_of
from pdn.transient.feedback import Feedback
from pdn.transient.saturation import Saturation

MOST_PORTS = 128  # each time step solves a dense system of this size, and more
MODEL_SHARE, CELLS_SHARE = 0.5, 0.2  # of the tolerance
_OFFSET_STEP = 0.05  # of the rail voltage
_MOST_SWING = 0.2  # of the rail voltage, for the range of currents that the model is made for
# The tolerance of a regulator's rows, over the dies': a volt at the switch node moves them less.
_LIMITED_ROWS, _WATCHED_ROWS = 30, 300
_DEEPEST_LIMIT = 30  # set points: at a limit, the demand runs on by the loop's gain times the error
_WATCHING_MARGIN = 2  # of that tolerance, as the time steps too can miss a little of a peak
_NEWTON_STEPS, _NEWTON_TOLERANCE = 50, 1e-12  # the latter in volts
_NO_DYNAMICS = 1e-7  # a mode that keeps less of itself over a step says nothing of stability
_REAL_POLE = 1e-3  # of its size: a smaller imaginary part is rounding
_FREQUENCIES = 200


@dataclass(frozen=True, eq=False)
class Plant:
    """A reduced model, and the cells that drive it.

    Attributes
    ----------
    system, reduction
        As reduced. The ports are the load's, the cells' patterns, and any regulator's correction.
    mix : ndarray
        From the ports of `model` to those.
    model : ReducedModel
        Its ports are the cells, and then any correction. Its outputs are the system's own.
    sensed : ReducedModel
        The same, with the cells' voltages, any regulator's two rows and the sensors as outputs.
    limits : Saturation or None
        The regulator's. If they are only watched, they are narrowed by the error of their rows.
    limited : bool
        Whether they act. If not, the correction moves nothing, and only shows that they were met.
    """

    response: ChipResponse
    cells: Cells
    system: System
    reduction: Reduction
    mix: Floats
    model: ReducedModel
    sensed: ReducedModel
    limits: Saturation | None
    limited: bool

    @classmethod
    def of(
        cls,
        system: System,
        drive: Drive,
        response: ChipResponse,
        regulator: Feedback | None,
        tolerance: float,
        loads: LoadLimits | None = None,
        limited: bool = True,
        reducer: Callable[[System, Excitation, float], Reduction] = reduce,
    ) -> "Plant":
        """Reduce a system for a drive, or for all `loads` on the same ports.

        Unless `limited`, the regulator's limits are only watched, which takes a far smaller model.
        """
        if drive.channel.size > MOST_PORTS:
            raise InputError(
                f"a chip that responds can have {MOST_PORTS} separate currents, and this one has"
                f" {drive.channel.size:,}; group its clusters or channels, or leave out the"
                " workload's skew and variation"
            )
        loads, leakage = loads or LoadLimits.of(drive), leakage_at_ports(system, drive, response)
        largest = np.maximum(loads.high, -loads.low)
        edge_time = (loads.high - loads.low).sum() / loads.slew.sum() if loads.slew.any() else 1e-6
        amperes = largest - leakage, leakage
        steepest = _at_steepest_offset(response)
        cells = cells_of(
            system, steepest, drive.channel, amperes, edge_time, CELLS_SHARE * tolerance
        )
        driven, mix = _with_patterns(system, cells)
        wide = _widened(system, drive, response, loads, cells, edge_time)
        outputs, coarseness = system.outputs, _LIMITED_ROWS if limited else _WATCHED_ROWS
        if regulator:
            driven, mix = _with_regulator_rows(driven, coarseness), np.pad(mix, ((0, 0), (0, 1)))
        if regulator and limited:
            size, driven = _DEEPEST_LIMIT * regulator.size, driven.with_ports(regulator.ports)
            wide = wide.with_ports(size, size * regulator.rate)
            mix = np.vstack([mix, np.eye(mix.shape[1])[-1]])
        reduction = reducer(driven, Excitation.of(*wide), MODEL_SHARE * tolerance)

        whole = replace(reduction.model, gain=reduction.model.gain @ mix)
        whole = replace(whole, static=whole.static @ mix)
        dies = whole.basis[: system.nodes.size]
        rows = [cells.weights.T @ dies, coarseness * whole.basis[outputs:]]
        if response.clock:
            rows.append(response.clock.sensors @ dies)
        model, sensed = (replace(whole, basis=b) for b in (whole.basis[:outputs], np.vstack(rows)))
        limits = None
        if regulator:
            margin = 0.0 if limited else _WATCHING_MARGIN * coarseness * tolerance
            limits = Saturation(regulator.law.low + margin, regulator.law.high - margin)
        parts = driven, reduction, mix, model, sensed, limits
        return cls(response, cells, *parts, limited and regulator is not None)

    def ideal(self) -> Reduction:
        """Return the model of an ideal load: the one that has the load's own ports alone."""
        ports, whole = slice(self.cells.port.max() + 1), self.reduction
        model, sensed, lifted = (
            replace(own, gain=own.gain[:, ports], static=own.static[:, ports])
            for own in (
                replace(whole.model, basis=self.model.basis),
                whole.sensed,
                whole.lifting.model,
            )
        )
        dc = CircuitState(whole.lifting.dc.voltage[:, ports], whole.lifting.dc.state[:, ports])
        return Reduction(model, sensed, replace(whole.lifting, model=lifted, dc=dc))

    def steady(self, switching: Floats, leakage: Floats) -> Floats:
        """Return each cell's amperes at DC, by Newton's method, given its two parts.

        Raises `UnstableError` if the supply's resistance leaves no such point.
        """
        count, law = switching.size, self.response
        resistance, droop = (
            self.sensed.basis[:count] @ self.sensed.static[:, :count],
            np.zeros(count),
        )
        for _ in range(_NEWTON_STEPS):
            amperes = law.current(switching, leakage, droop)
            jacobian = np.eye(count) + resistance * law.conductance(switching, leakage, droop)
            change = np.linalg.solve(jacobian, resistance @ amperes - droop)
            droop = droop + change
            if law.exponent < 0 and law.relative(droop).min() <= LEAST_VOLTAGE:
                break
            if abs(change).max() <= _NEWTON_TOLERANCE:
                return law.current(switching, leakage, droop)
        raise collapse(f"under a steady {(switching + leakage).sum():.4g} A")

    def magnification(self, switching: Floats, leakage: Floats) -> float:
        """Return how much the loop magnifies an error about a steady load; one if it only damps.

        Raises `UnstableError` if that load oscillates.
        """
        if self.response.exponent >= 0:
            return 1.0
        count, sensed = switching.size, self.sensed
        shape, static = sensed.basis[:count] @ sensed.shape, sensed.basis[:count] @ sensed.static
        cells = ReducedModel(
            sensed.poles, sensed.gain[:, :count], shape, static[:, :count], np.eye(count), 0
        )
        droop = cells.static @ self.steady(switching, leakage)
        conductance = self.response.conductance(switching, leakage, droop)
        poles = _closed_loop_poles(cells, conductance)
        if poles.size and (worst := poles[poles.real.argmax()]).real > 0:
            frequency = format_quantity(abs(worst.imag) / (2 * np.pi), "Hz")
            within = format_quantity(1 / worst.real, "s")
            grows = (
                f"oscillates at {frequency} and grows" if worst.imag else f"runs away in {within}"
            )
            raise negative_resistance(grows, (switching + leakage).sum())
        if not poles.size:
            return float(1 / abs(1 + np.linalg.eigvals(cells.static * conductance)).min())
        grid = np.geomspace(abs(poles).min() / 100, abs(poles).max(), _FREQUENCIES)
        s, modes = 1j * np.append(grid, abs(poles.imag))[:, None], cells.paired()
        impedance = cells.static + (modes.shape * (s / (s - modes.poles))[:, None]) @ modes.gain
        return max(float(1 / abs(1 + np.linalg.eigvals(impedance * conductance)).min()), 1.0)


def negative_resistance(grows: str, amperes: float) -> UnstableError:
    """Return the error for a rail that its load makes unstable."""
    return UnstableError(
        f"the rail {grows} at {amperes:.4g} A, as a load with a negative load.voltage_exponent is a"
        " negative resistance; add damping, or capacitance with no inductance at the load, or"
        " lower the load"
    )


def collapse(when: str) -> UnstableError:
    """Return the error for a load that draws ever more as its voltage falls."""
    return UnstableError(
        f"the rail collapses {when}: with a negative load.voltage_exponent the load draws more as"
        " the voltage falls; lower the supply's impedance, or the load"
    )


def leakage_at_ports(system: System, drive: Drive, response: ChipResponse) -> Floats:
    """Share the leakage out as the load's lowest currents are. Returns amperes at each port."""
    load = drive.load
    if not response.leakage:
        return np.zeros(drive.channel.size)
    lowest = np.minimum(load.initial, load.current.min(axis=0)).clip(0)[drive.channel]
    if (least := float(lowest @ system.drawn)) < response.leakage * (1 - 1e-9):
        raise InputError(
            f"load.leakage: {response.leakage:.4g} A is more than the {least:.4g} A that the"
            " workload falls to; leakage is a part of the workload's current, so lower it, or add"
            " it to the workload"
        )
    return np.asarray(lowest * response.leakage / least)


def _at_steepest_offset(response: ChipResponse) -> ChipResponse:
    """Round the set point the way that steepens the law, so that near ones have the same cells."""
    step, rounded = _OFFSET_STEP * response.voltage, np.ceil if response.exponent > 1 else np.floor
    return replace(response, offset=step * float(rounded(response.offset / step)))


def _with_patterns(system: System, cells: Cells) -> tuple[System, Floats]:
    """Add a port for each pattern. Return also the matrix from cell currents to all the ports."""
    drawn, count = system.drawn, system.nodes.size
    entries = np.ones(count), (system.nodes, np.arange(count))
    to_unknowns = sparse.csc_array(entries, shape=(system.circuit.unknowns, count))
    totals = (np.arange(drawn.size)[:, None] == cells.port) / drawn[:, None]
    driven = system.with_ports(to_unknowns @ cells.patterns).normalised()[0]
    return driven, np.vstack([totals, cells.rotation])


def _widened(
    system: System,
    drive: Drive,
    response: ChipResponse,
    loads: LoadLimits,
    cells: Cells,
    edge: float,
) -> LoadLimits:
    """Return the limits of what the ports, and then the patterns, draw under the law."""
    allowed = max(*system.groups[0].limits, abs(response.offset))
    swing = min(allowed / response.voltage, _MOST_SWING)
    largest = np.maximum(loads.high, -loads.low)
    leaking = response.leakage / max(largest.sum(), 1e-300)
    factor = (1 + swing) ** (abs(response.exponent) + leaking * response.leakage_exponent)
    low, high = np.minimum(loads.low * factor, loads.low / factor), loads.high * factor
    slew, spacing = loads.slew * factor + (factor - 1) * largest / edge, loads.spacing
    if clock := response.clock:
        stretch = clock.stretch * (clock.of_ports(drive.cluster) >= 0)
        low = np.minimum(low, low * (1 - stretch))
        slew = slew + stretch * factor * largest / clock.edge_time
        spacing = min(spacing, clock.hold + clock.edge_time)
    return LoadLimits(low, high, slew, loads.duration, spacing).with_ports(
        cells.size, cells.size / edge
    )


def _with_regulator_rows(system: System, coarseness: float) -> System:
    """Hold the rows that a regulator's limits read to so many times the dies' tolerance."""
    rows, tolerance = system.C[system.sensed_rows], coarseness * system.groups[0].tolerance
    group = OutputGroup("regulator", "V", rows.shape[0], tolerance=tolerance)
    return system.with_group(group, rows).normalised()[0]


def _closed_loop_poles(cells: ReducedModel, conductance: Floats) -> Complexes:
    """Return the poles with `i = -G v`, from the eigenvalues of one backward Euler step."""
    modes, count = cells.paired(), conductance.size
    if not modes.poles.size:
        return modes.poles
    rate = float(np.median(abs(modes.poles)))
    decay = 1 / (1 - modes.poles / rate)
    # From (z0, i0):  z1 = decay (z0 + gain (i1 - i0)),  i1 = -G (static i1 + shape z1).
    free = np.hstack([np.diag(decay), -decay[:, None] * modes.gain])
    loop = np.eye(count) + conductance[:, None] * (cells.static + modes.shape * decay @ modes.gain)
    drawn = np.linalg.solve(loop, -conductance[:, None] * (modes.shape @ free))
    mu = np.linalg.eigvals(np.vstack([free + decay[:, None] * modes.gain @ drawn, drawn]))
    poles = rate * (1 - 1 / mu[abs(mu) > _NO_DYNAMICS])
    return np.asarray(
        np.where(abs(poles.imag) < _REAL_POLE * abs(poles), poles.real, poles), complex
    )
