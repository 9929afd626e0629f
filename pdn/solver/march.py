"""Marches a reduced model through a load."""

import numpy as np

from pdn.arrays import Array, Complexes, Floats
from pdn.load.drive import Drive
from pdn.load.edges import Edges
from pdn.solver._march import SLOTS, Modal, Steps, march
from pdn.solver.reduce import Model

_FORGOTTEN = 25  # time constants after which the past leaves no trace (1e-11)


class March:
    """A model tied to the ports of a drive."""

    def __init__(self, model: Model, drive: Drive) -> None:
        self.model, self.drive = model, drive
        self.delays, self._group = np.unique(np.append(0, drive.delay), return_inverse=True)
        self._group = self._group[1:]
        gain = self.by_group(model.gain)
        waited = np.exp(np.outer(self.delays[-1] - self.delays, model.poles))
        width = 2 * model.poles.size
        self.modal = Modal(
            np.ascontiguousarray(model.poles),
            float(model.poles.imag.max(initial=1.0)),
            self.delays,
            split(gain),
            split((gain * waited[:, None]).sum(axis=0)),
            np.full((SLOTS + 1, 2), -1.0),
            np.empty((SLOTS + 1, 2, width)),
            np.empty((4, width)),
        )

    @property
    def memory(self) -> float:
        """How far back, in seconds, the load still matters."""
        return float(_FORGOTTEN / (-self.model.poles.real).min(initial=np.inf))

    def by_group(self, by_port: Array) -> Array:
        """Sum (rows, ports) into (delay groups, waveforms, rows)."""
        shape = self.delays.size, self.drive.waveforms, len(by_port)
        grouped = np.zeros(shape, dtype=by_port.dtype)
        np.add.at(grouped, (self._group, self.drive.waveform), by_port.T)
        return grouped

    def at(self, time: Floats, initial: Complexes | None = None) -> tuple[Complexes, Floats]:
        """Return the mode states and port currents at increasing times, a row for each.

        The load starts at its DC operating point, unless `initial` gives the state at time zero.
        """
        modes = self.model.poles.size
        state = np.zeros(2 * modes) if initial is None else split(initial)
        states = np.empty((time.size, 2 * modes))
        currents = np.empty((time.size, self.delays.size, self.drive.waveforms))
        start, done = max(time[0] - self.memory, 0) if initial is None else 0, 0
        for edges in self.drive.edges(start, time[-1]):
            due = slice(done, max(done, int(np.searchsorted(time, edges.stop, side="right"))))
            entering, steps = state.copy(), as_steps(edges)
            march(self.modal, steps, state, time[due] - edges.start, states[due], currents[due])
            done = due.stop
        if done < time.size:  # the end of the load, give or take rounding
            march(
                self.modal,
                steps,
                entering,
                time[done:] - edges.start,
                states[done:],
                currents[done:],
            )
        amperes = currents[:, self._group, self.drive.waveform]
        return states[:, :modes] + 1j * states[:, modes:], amperes


def split(values: Complexes) -> Floats:
    """Lay complex values out for the kernels, along the last axis."""
    return np.ascontiguousarray(np.concatenate([values.real, values.imag], axis=-1))


def as_steps(edges: Edges) -> Steps:
    level = np.vstack([edges.before, edges.current])
    columns = edges.offset, edges.length, edges.ramp, level, edges.kind, edges.phase, edges.cycles
    return Steps._make(np.require(column, requirements="CW") for column in columns)
