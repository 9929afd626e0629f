"""The peak search of a chip that responds, which the kernel of its playback drives."""

from dataclasses import replace
from typing import Any

import numpy as np

from pdn.base.arrays import Floats
from pdn.load.drive import Drive
from pdn.reduction.model import ReducedModel
from pdn.transient._march import EdgeArrays
from pdn.transient._watch import SENSORS, Watch
from pdn.transient.loaded_plant import LoadedPlant
from pdn.transient.march import March, split
from pdn.transient.patterns import largest_at_outputs
from pdn.transient.search import Search

_PRUNING_GUARD = 1.25  # on the distance between two edges, as the law is not linear


class Watcher(Search):
    """A peak search whose scans and pruning are called by the playback's kernel."""

    def __init__(
        self, model: ReducedModel, ideal: ReducedModel, loop: LoadedPlant, tolerance: float
    ) -> None:
        """`model` has the plant's ports, and `ideal` the load's."""
        load, drive, law = loop.drive.load, loop.drive, loop.law
        channel, extra = drive.channel[loop.plant.cells.port], model.gain.shape[1] - law.share.size
        at_cells = replace(
            load.nominal(),
            runs=load.runs[:1],  # its levels only turn the patterns; it is never played
            channels=tuple(map(str, range(model.gain.shape[1]))),
            initial=np.pad(load.initial[channel] * law.share, (0, extra)),
            current=np.pad(load.current[:, channel] * law.share, ((0, 0), (0, extra))),
        )
        super().__init__(March(model, Drive.direct(at_cells)), tolerance)
        self.references = Search(March(ideal, drive), tolerance).references
        self._guard = _PRUNING_GUARD * loop.magnification
        self._epoch = np.zeros(1, dtype=np.int64)
        self._highest = np.full(len(load.phases), -np.inf)
        mean = model.basis.mean(axis=0)
        self._common = np.append(split((mean @ model.shape).conj()), mean @ model.static)
        self._spread = largest_at_outputs(model.basis - mean, np.c_[model.shape, model.static])

    @property
    def output_count(self) -> int:
        return self._place.size

    def started(self, tolerance: float, floor: Floats | float) -> "Watcher":
        """Return a copy with an empty envelope, which looks only past `floor`, (2,) volts."""
        other = self.loosened(tolerance)
        assert isinstance(other, Watcher)
        other.floor[:] = floor
        other.tree.record[:] = other.floor[:, None, None]
        other._start_bin()
        return other

    def end_bin(self) -> Floats:
        """Return each output's extremes since the last call, (2, outputs), and start afresh."""
        found = self._by_output(self.tree.envelope.max(axis=0))
        self._start_bin()
        self._epoch += 1
        return found

    def records(self) -> tuple[Floats, Floats]:
        """Return each output's extremes and their times, both (phases, 2, outputs)."""
        return self._by_output(self.tree.record), self._by_output(self.tree.record_time)

    def arrays(self, wanted: int, levels: Floats | None = None) -> Watch:
        ports, integer = self.march.model.gain.shape[1], np.zeros(1, dtype=np.int64)
        times = np.zeros(2), np.ones(1), np.ones(1)
        step = EdgeArrays(*times, np.zeros((2, ports)), integer, integer.copy(), integer + 1)
        march = self.march.starting(None)[0]._replace(lasting=self.march.model.poles.size)
        levels = np.empty(0) if levels is None else np.ascontiguousarray(levels, dtype=float)
        return Watch(
            wanted=wanted,
            epoch=self._epoch,
            guard=self._guard,
            highest=self._highest,
            levels=levels,
            tolerance=self.tolerance,
            common=self._common,
            spread=self._spread,
            march=march,
            scan=self.scan,
            tree=self.tree,
            step=step,
            references=self.references,
        )


class Watchers:
    """Gives each pass over a load a watcher of its own. Those of the same outputs are copies."""

    def __init__(self, loop: LoadedPlant, first_group: int, tolerance: float) -> None:
        """`first_group` counts the rows that a feedthrough is added to."""
        self._loop, self._first_group, self.tolerance = loop, slice(first_group), tolerance
        self._unused: dict[Any, Watcher] = {}

    def blind(self) -> Watch:
        """Return a watch of no output, which still prunes the edges that trip no clock."""
        return self.of(None, slice(1)).arrays(SENSORS)

    def of(
        self,
        feedthrough: Floats | None,
        rows: slice = slice(None),
        tolerance: float | None = None,
        floor: Floats | float = -np.inf,
        sign: float = 1.0,
    ) -> Watcher:
        plant = self._loop.plant
        line = None if feedthrough is None else feedthrough.tobytes()
        if (key := (line, rows.indices(len(plant.model.basis)), sign)) not in self._unused:
            model, ideal = plant.model, plant.ideal().model
            if feedthrough is not None:
                at_cells = feedthrough @ plant.mix[: feedthrough.size]
                model = model.plus_feedthrough(at_cells, self._first_group)
                ideal = ideal.plus_feedthrough(feedthrough, self._first_group)
            model, ideal = (replace(own, basis=sign * own.basis[rows]) for own in (model, ideal))
            self._unused[key] = Watcher(model, ideal, self._loop, self.tolerance)
        return self._unused[key].started(tolerance or self.tolerance, floor)
