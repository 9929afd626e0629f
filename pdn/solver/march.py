"""Marches a reduced model through a load."""

import numpy as np

from pdn.arrays import Array, Complexes, Floats
from pdn.load.drive import Drive
from pdn.load.edges import Edges
from pdn.solver._march import FORGOTTEN, SLOTS, Modal, Steps, march
from pdn.solver.reduce import Model


class March:
    """A model tied to the ports of a drive."""

    def __init__(self, model: Model, drive: Drive) -> None:
        self.model, self.drive = model, drive
        self.delays, self._group = np.unique(np.append(0, drive.delay), return_inverse=True)
        self._group = self._group[1:]
        gain = self.by_group(model.gain)
        waited = np.exp(np.outer(self.delays[-1] - self.delays, model.poles))
        width = 2 * model.poles.size
        self._modal = Modal(
            np.ascontiguousarray(model.poles),
            int((model.poles.real * drive.rest >= -FORGOTTEN).sum()),
            float(model.poles.imag.max(initial=1.0)),
            self.delays,
            split(gain),
            np.ascontiguousarray((gain * waited[:, None]).sum(axis=0)).view(float),
            np.full((SLOTS + 1, 3), -1.0),
            np.empty((SLOTS + 1, 2, model.poles.size), dtype=complex),
            np.empty((4, width)),
        )

    @property
    def memory(self) -> float:
        """How far back, in seconds, the load still matters."""
        return float(FORGOTTEN / (-self.model.poles.real).min(initial=np.inf))

    def starting(self, initial: Complexes | None) -> tuple[Modal, Floats]:
        """Return the kernels' model and state for a start at DC, or from `initial`."""
        initial = np.zeros_like(self.model.poles) if initial is None else initial
        lasting = int(max(self._modal.lasting, np.flatnonzero(initial).max(initial=-1) + 1))
        own = {name: getattr(self._modal, name).copy() for name in ("timing", "carry", "scratch")}
        return self._modal._replace(lasting=lasting, **own), split(initial)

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
        modes, (modal, state) = self.model.poles.size, self.starting(initial)
        states = np.empty((time.size, 2 * modes))
        currents = np.empty((time.size, self.delays.size, self.drive.waveforms))
        start, done = max(time[0] - self.memory, 0) if initial is None else 0, 0
        for edges in self.drive.edges(start, time[-1]):
            due = slice(done, max(done, int(np.searchsorted(time, edges.stop, side="right"))))
            entering, steps = state.copy(), as_steps(edges)
            march(modal, steps, state, time[due] - edges.start, states[due], currents[due])
            done = due.stop
        if done < time.size:  # the end of the load, give or take rounding
            march(
                modal,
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
    return Steps._make(np.require(column, requirements=["C", "W"]) for column in columns)
