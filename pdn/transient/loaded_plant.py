"""A plant under one load: the law at its cells, and the tables that its time steps use."""

import numpy as np

from pdn.base.arrays import Floats
from pdn.load.drive import Drive
from pdn.reduction.model import ReducedModel
from pdn.transient._law import BY_CELL_ROWS, LATER, OVER_STEP, SIZES, CellLaw, Steps
from pdn.transient._march import FORGOTTEN
from pdn.transient.feedback import GUARD, total_variation
from pdn.transient.march import split
from pdn.transient.patterns import largest_at_outputs
from pdn.transient.plant import Plant

_SHORTEST_STEP = 1e-13  # s, about
_INSTANT = 1e14  # 1/s: a faster mode stands for the jump across an inductive path
SAME_STATE = 0.25  # of the steps' tolerance, for edges that count as alike
_SAMPLED_OUTPUTS, _FREQUENCIES = 48, 60
_PEAKS = 2  # one resonance travels 4 / pi of its peak gain; the sum over modes is often far looser
_OPEN_LOOP_GAIN = 2.0  # after long at a limit, the dies follow the switch node, and ring past it
_FASTEST_LOOP = 1e7  # rad/s: the phases' inductance passes ever less of what is faster
_MEAN_BEND = 2 / 3  # of a parabola's height
_WATCHED_GAIN = 2e-3  # so that a regulator's rows are followed to about 10 mV near a limit
_LEAST_FELT = 5e-3  # so that the charge and energy of a pruned edge are still about right


class LoadedPlant:
    """A plant, its law and a load: what every playback of them shares.

    Attributes
    ----------
    magnification : float
        How much the loop can magnify an error; one unless the exponent is negative.
    """

    def __init__(self, plant: Plant, drive: Drive, leakage: Floats, tolerance: float) -> None:
        """`leakage` is each port's, in amperes, and `tolerance` the time steps' error, in volts."""
        self.plant, self.drive, self.tolerance = plant, drive, tolerance
        cells, response, load = plant.cells, plant.response, drive.load
        channel, leakage = drive.channel[cells.port], leakage[cells.port] * cells.share
        levels = np.vstack([load.initial, load.current])
        heaviest = levels[(levels @ np.bincount(channel, cells.share, levels.shape[1])).argmax()]
        heaviest = (1 + load.jitter) * heaviest[channel] * cells.share
        self.magnification = plant.magnification(heaviest - leakage, leakage)

        self.steps = _steps(plant, float(np.median(load.ramp)))
        travel, inductance, felt = _port_gains(plant, self.steps.size[:SIZES])
        self._closed_loop_gain = float(travel[-1])
        travel[cells.port.size :] = _OPEN_LOOP_GAIN if plant.limited else _WATCHED_GAIN
        limits = plant.limits
        clock = response.clock.of_ports(drive.cluster)[cells.port] if response.clock else None
        self.law = CellLaw(
            waveform=drive.waveform[cells.port],
            share=cells.share,
            leakage=leakage,
            clock=np.full(cells.port.size, -1) if clock is None else clock,
            exponent=float(response.exponent),
            leakage_exponent=float(response.leakage_exponent),
            voltage=float(response.voltage),
            set_point=float(response.voltage + response.offset),
            low=limits.low if limits else np.empty(0),
            high=limits.high if limits else np.empty(0),
            travel=travel,
            inductance=inductance,
            felt=felt,
            allowed=(1 - SAME_STATE) * tolerance / self.magnification,
            by_cell=np.empty((BY_CELL_ROWS, cells.port.size)),
            matrix=np.empty((cells.port.size, cells.port.size + 2)),
        )

    def gain_at_limit(self, stay: float) -> float:
        """Return how far a bend in the correction moves the dies, over `stay` seconds at a limit.

        With `H` from the correction to the dies and `D` to the limited row, the loop is then open
        with the gain `H / (1 + D)`. That falls as `1 / s` or as `1 / s^2`, and either way its step
        response reaches twice its size at `s = 2 j / stay`.
        """
        limits, sensed, cells = self.plant.limits, self.plant.sensed, self.law.share.size
        assert limits
        omega = np.geomspace(min(2 / stay, _FASTEST_LOOP), _FASTEST_LOOP, _FREQUENCIES)
        s, modes = 1j * omega[:, None], sensed.paired()
        patterns = sensed.static[:, -1] + s / (s - modes.poles) * modes.gain[:, -1] @ modes.shape.T
        H, D, _ = np.split(patterns @ sensed.basis.T, [cells, cells + 2], axis=1)
        open_loop = abs(H).max(axis=1) / abs(1 + D[:, np.isfinite(limits.high)]).min(axis=1)
        gain = self._closed_loop_gain + _MEAN_BEND * 2 * float(open_loop.max())
        return min(gain, _OPEN_LOOP_GAIN)


def _port_gains(plant: Plant, sizes: Floats) -> tuple[Floats, Floats, Floats]:
    """Return `CellLaw.travel`, `inductance` and `felt`, from a sample of the outputs."""
    model, cells = plant.model, plant.cells.port.size
    rows = np.linspace(0, len(model.basis) - 1, _SAMPLED_OUTPUTS).astype(np.int64)
    basis = np.vstack([model.basis[np.unique(rows)], plant.sensed.basis[:cells]])
    slow, shape, static = abs(model.poles) < _INSTANT, basis @ model.shape, basis @ model.static
    inductance = abs((shape[:, ~slow] / model.poles[~slow] @ model.gain[~slow]).real).max(axis=0)
    travel, felt = abs(static), np.ones((2, sizes.size))
    # The cells bend together, so what counts is their sum at the one worst output.
    share = np.pad(plant.cells.share, (0, static.shape[1] - cells))
    if slow.any():
        poles, gain, shape = model.poles[slow], model.gain[slow], shape[:, slow]
        dynamic = ReducedModel(poles, gain, shape, static, np.eye(len(static)), 0.0)
        omega = np.geomspace(abs(poles).min() / 100, abs(poles).max(), _FREQUENCIES)
        omega, modes = np.append(omega, poles.imag[poles.imag > -poles.real]), dynamic.paired()
        s = 1j * omega[:, None]
        by_frequency = abs(static + (modes.shape * (s / (s - modes.poles))[:, None]) @ modes.gain)
        travel = np.minimum(total_variation(dynamic), _PEAKS * by_frequency.max(axis=0))
        whole = (travel @ share).max()
        each = abs(shape) * (abs(gain) @ share) * abs(poles) / -poles.real
        felt[LATER] = (each @ np.exp(np.outer(poles.real, sizes))).max(axis=0) / whole
        # The parabolas between steps have harmonics that fall as the square of their order.
        harmonic = np.maximum(np.outer(sizes, omega) / (2 * np.pi), 1)
        felt[OVER_STEP] = (
            _PEAKS * ((by_frequency @ share).max(axis=1) / harmonic**2).max(axis=1) / whole
        )
    return GUARD * travel[(travel @ share).argmax()], inductance, felt.clip(_LEAST_FELT, 1)


def _steps(plant: Plant, ramp: float) -> Steps:
    """Tabulate step sizes that divide the usual ramp."""
    model, sensed = plant.model, plant.sensed
    size = ramp * 2.0 ** (np.arange(SIZES + 1) - np.round(np.log2(ramp / _SHORTEST_STEP)))
    exponent, shape = np.outer(size, model.poles), sensed.basis @ sensed.shape
    phi, static = np.expm1(exponent) / exponent, sensed.basis @ sensed.static
    mode_weight = largest_at_outputs(model.basis, model.shape)
    swing = np.where(model.poles.imag == 0, 1.0, 2.0)
    return Steps(
        pole=np.ascontiguousarray(model.poles),
        inverse_pole=split(1 / model.poles),
        gain=split(model.gain.T),
        sensing=split(shape.conj()),
        static=static,
        mode_weight=mode_weight,
        size=size,
        decay=split(np.exp(exponent) * (exponent.real > -FORGOTTEN)),
        phi=split(phi),
        bend=mode_weight * np.minimum(abs(exponent) ** 2 / 8, swing),
        impedance=np.ascontiguousarray(static + (shape * phi[:, None] @ model.gain).real),
        by_mode=np.empty((3, 2 * model.poles.size)),
    )
