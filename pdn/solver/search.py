"""The envelope of a reduced model over a whole load: every edge, every node, every instant."""

import copy
from collections.abc import Callable

import numpy as np

from pdn.arrays import Complexes, Floats
from pdn.load.edges import UNLIKE, Edges
from pdn.load.program import Load
from pdn.solver._extremes import RANK_STEP
from pdn.solver._march import SLOTS
from pdn.solver._search import FACTS, KEPT, PHASE, References, search
from pdn.solver._walk import FINEST, LEVELS, Walk
from pdn.solver.march import March, as_steps, split
from pdn.solver.patterns import aligned, empty_extremes, patches
from pdn.solver.reduce import Model
from pdn.solver.system import Envelope

_LEFT_OUT = 0.3  # of the tolerance, for patterns that this load hardly shows
_MANY_TURNS = 1000  # radians of ringing past which a stretch is judged by its amplitude alone
_WALKS = 2**23  # walks, times the size of each, between returns to Python


class Search:
    """Finds each node's extremes to within `tolerance` volts.

    `march` may be replaced by another of the same model and ports, to search another load.
    """

    def __init__(self, march: March, tolerance: float) -> None:
        self.march, model = march, aligned(march.model, march.drive)
        self._nodes = patches(model.basis)
        self._seen = empty_extremes(model.basis[self._nodes], len(march.drive.load.phases))
        self._walk = _walk(model, march)
        follows = np.eye(march.drive.waveforms)[march.drive.waveform]
        static_reach = (abs(model.basis @ model.static) @ follows).max(axis=0)
        waveforms, modes = static_reach.size, model.poles.size
        self._known = References(
            np.tile(np.arange(KEPT), (SLOTS, 1)),
            np.zeros((SLOTS, KEPT, FACTS)),
            np.empty((SLOTS, KEPT, 2 * modes)),
            np.empty((SLOTS, KEPT, 3, waveforms)),
            static_reach,
            abs(march.by_group(model.gain)).sum(axis=0) * self._walk.reach,
            0.0,
            np.empty(waveforms),
            np.zeros(1, dtype=np.int64),
        )
        self._set_tolerance(tolerance)
        if march.drive.load.jitter or march.drive.load.variation:
            self._measure_usual_edge()

    def loosened(self, tolerance: float) -> "Search":
        """Return a search of the same load to another tolerance, which can run alongside."""
        other = copy.deepcopy(self, {id(item): item for item in (self.march, self._seen.basis)})
        other._set_tolerance(tolerance)
        return other

    @property
    def walked(self) -> int:
        """How many edges have been followed through time; the others were vouched for."""
        return int(self._known.walked[0])

    def envelope(
        self,
        bins: Floats,
        initial: Complexes | None = None,
        advance: Callable[[float], object] = lambda seconds: None,
    ) -> Envelope:
        """Search between the bin boundaries `bins`, in seconds.

        The load starts at its DC operating point, unless `initial` gives the state at time zero.
        `advance` is told of each further stretch done.
        """
        march, seen, whole = self.march, self._seen, self.march.drive.load
        nodes, phases = len(march.model.basis), len(seen.peak)
        found = Envelope.empty(phases, bins.size - 1, nodes, march.model.error + self.tolerance)
        drive = march.drive.condensed(march.memory, bins)
        short = drive.load
        bins, (modal, state) = _moved(bins, whole, short), march.starting(initial)
        start = max(bins[0] - march.memory, 0) if initial is None else 0
        size = march.delays.size * (nodes + self._walk.shape.size)
        budget, current = _WALKS // size + 1, 0
        self._forget()
        seen.peak[..., 0] = -np.inf
        for edges in drive.edges(start, bins[-1]):
            steps, row = as_steps(edges), 0
            while row < edges.length.size and current < bins.size - 1:
                window = bins[current] - edges.start, bins[current + 1] - edges.start
                arrays = modal, self._walk, seen, self._known, steps
                row, full = search(*arrays, row, state, edges.start, window, budget)
                advance(0.0)
                if full:
                    self._collect(found, current)
                    current += 1
            advance((edges.stop - edges.start) * whole.duration / short.duration)
        if current < bins.size - 1:
            self._collect(found, current)
        found.peak_node[:] = self._nodes.ravel()[seen.peak_node]
        found.peak_time[:] = _moved(seen.peak[..., 1], short, whole)
        return found

    def _set_tolerance(self, tolerance: float) -> None:
        self.tolerance, left_out = tolerance, _LEFT_OUT * tolerance
        self._walk = self._walk._replace(tolerance=tolerance - left_out, left_out=left_out)
        self._walk.rank[0] = RANK_STEP
        self._seen.anchor[:] = self._seen.group_anchor[:] = 0

    def _collect(self, found: Envelope, number: int) -> None:
        reached = np.empty_like(found.by_phase)
        reached[..., self._nodes] = self._seen.envelope
        found.by_bin[number] = reached.max(axis=0)
        np.maximum(found.by_phase, reached, out=found.by_phase)
        self._forget()

    def _forget(self) -> None:
        for array in (self._seen.envelope, self._seen.margin, self._seen.group_margin):
            array.fill(-np.inf)
        self._known.facts[..., PHASE] = -1

    def _measure_usual_edge(self) -> None:
        """Find each waveform's true peak response, so that edges of unequal height compare well."""
        drive, known = self.march.drive, self._known
        ramp = float(np.median(drive.load.ramp))
        length = np.array([drive.load.length.max() * (1 + drive.load.jitter)])
        height = float(np.max(drive.limits[1] - drive.limits[0])) / 30 or 1.0
        for waveform, step in enumerate(height * np.eye(drive.waveforms)):
            labels = np.array([[UNLIKE], [0], [1]])
            edge = Edges(0.0, 0 * step, length, np.array([ramp]), step[None], *labels)
            self._forget()
            modal, state = self.march.starting(None)
            arrays = modal, self._walk, self._seen, known, as_steps(edge)
            search(*arrays, 0, state, 0.0, (0.0, np.inf), 1)
            known.usual_reach[waveform] = (self._seen.envelope[0].max() + self.tolerance) / height
        self._known = known._replace(usual_ramp=ramp)
        self._set_tolerance(self.tolerance)


def _moved(time: Floats, source: Load, target: Load) -> Floats:
    """Return the times as far into the same runs of another load, or as far past its end."""
    run = np.searchsorted(source.run_start[1:], time, side="right")
    return time if source is target else time - source.run_start[run] + target.run_start[run]


def _walk(model: Model, march: March) -> Walk:
    width, pieces = 2 * model.poles.size, 2 * march.delays.size
    lag = -(model.shape / model.poles @ model.gain).real
    turned = np.outer(2.0 ** (FINEST + np.arange(LEVELS)), model.poles)
    bow, stray = abs(turned) ** 2 / 8, np.where(model.poles.imag == 0, 1.0, 2.0)
    shape, reach = split(model.shape.conj()), np.zeros(model.poles.size)
    for part in np.array_split(model.basis, len(model.basis) // 1024 + 1):
        reach = np.maximum(reach, np.add(*np.split((part @ shape) ** 2, 2, axis=1)).max(axis=0))
    return Walk(
        tolerance=0.0,
        ramping=march.by_group(np.vstack([model.static, lag])),
        static=march.by_group(model.static).sum(axis=0),
        shape=np.ascontiguousarray(shape.T),
        inverse_pole=split(1 / model.poles),
        reach=np.sqrt(reach),
        rank=np.array([RANK_STEP]),
        pattern_reach=abs(model.basis).max(axis=0),
        left_out=0.0,
        decay=split(np.exp(turned)),
        bow=np.where(bow < stray, bow, 0),
        stray=np.where(bow < stray, 0, stray),
        rings_on=((turned.imag > _MANY_TURNS) & (turned.real > -1)).sum(axis=1) > 0,
        free=np.empty((LEVELS + 2, width)),
        mark=np.empty((LEVELS + 2, 2)),
        span=np.zeros(pieces),
        span_decay=np.empty((pieces, width)),
        modal=np.empty((9, width)),
        spatial=np.empty((3, len(model.static))),
        slope=np.empty(2 * len(model.static)),
    )
