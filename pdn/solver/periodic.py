"""A reduced model's extremes under a load that repeats for ever, or plays once."""

from dataclasses import replace

import numpy as np

from pdn.arrays import Complexes, Floats
from pdn.load.compose import repeated
from pdn.load.drive import Drive
from pdn.solver.march import March
from pdn.solver.reduce import Model
from pdn.solver.search import Search

_GONE = 30  # time constants over which a state is lost in rounding
_GUESS = 0.02  # of the swing: how much milder than the last a load is expected to be at most


class Periodic:
    """Answers are the largest v and the largest -v, within `tolerance` volts: of any node, or of
    each. Like loads go fastest in a row. Not for sharing between threads.
    """

    def __init__(self, model: Model, tolerance: float, each_node: bool = False) -> None:
        self.model, self.tolerance, self.each_node = model, tolerance, each_node
        self._searches: dict[bytes, _Above] = {}

    def once(self, drive: Drive) -> Floats:
        """Play the load from its DC operating point."""
        return self._between(March(self.model, drive), np.array([0, drive.duration]), None)

    def steady(self, drive: Drive) -> Floats:
        """Repeat the load without end. It must finish at the level that it starts from.

        A mode that gains `f` over a period `T` holds `f / (1 - exp(pole T))` once it has settled.
        """
        march, poles, load = March(self.model, drive), self.model.poles, drive.load
        last = load.runs["first"][-1] + load.runs["count"][-1] - 1
        level = not load.activities[load.activity[last]].burst
        if level and load.length[last] > load.ramp.max() + load.skew + march.memory:
            return self._between(march, np.array([0, drive.duration]), None)  # nothing carries over
        load = load.condensed(march.memory, np.empty(0))
        # Ramps that outlast the period run into the next, so the first moments are not typical.
        period, overhang = load.duration, load.skew + max((load.ramp - load.length).max(), 0)
        lead = 2 * overhang if load.length[last] < overhang + load.ramp[last] else 0.0
        if lead:
            load = repeated(load, int(lead / period) + 2)
        march, window = March(self.model, replace(drive, load=load)), lead + np.array([0, period])
        first, second = march.at(window, np.zeros_like(poles))[0]
        missing = (first - second) / np.expm1(poles * period)
        alive = -poles.real * lead < _GONE
        return self._between(march, window, alive * missing * np.exp(-poles * lead * alive))

    def _between(self, march: March, window: Floats, initial: Complexes | None) -> Floats:
        # Setting a search up costs more than running it, and depends only on how ports are grouped.
        grouping = march.drive.waveform.tobytes() + march.drive.delay.tobytes()
        if grouping not in self._searches:
            self._searches[grouping] = _Above(march, self.tolerance)
        search = self._searches[grouping]
        search.march = march
        if self.each_node:
            return np.asarray(search.envelope(window, initial).by_bin[0])
        while True:  # a guess from the load before is right unless nothing rises above it
            found = search.envelope(window, initial).by_bin[0].max(axis=1)
            if (missed := found <= search.floor).any():
                search.floor = np.where(missed, -np.inf, found - 4 * self.tolerance)
                continue
            search.floor = found - _GUESS * found.sum() - 4 * self.tolerance
            return np.asarray(found)


class _Above(Search):
    """Looks only for what passes a floor on each side, which spares most nodes and instants."""

    floor = np.full(2, -np.inf)  # V

    def _forget(self) -> None:
        super()._forget()
        self._seen.envelope[:] = self.floor[:, None, None]
