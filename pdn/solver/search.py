"""The envelope of a reduced model over a whole load: every edge, every node, every instant."""

from collections.abc import Callable

import numpy as np

from pdn.arrays import Complexes, Floats, Ints
from pdn.load.edges import UNLIKE, Edges
from pdn.load.program import Load
from pdn.solver._extremes import Extremes
from pdn.solver._march import SLOTS
from pdn.solver._search import FACTS, KEPT, PHASE, References, search
from pdn.solver._walk import FINEST, LEVELS, Walk
from pdn.solver.march import March, as_steps, split
from pdn.solver.system import Envelope

_FAN = 64  # nodes in a patch, and patches in a group
_WALKS = 2**21  # nodes times walks between returns to Python


class Search:
    """Finds each node's extremes, low by `tolerance` volts at most."""

    def __init__(self, march: March, tolerance: float) -> None:
        self.march, self.tolerance = march, tolerance
        model = march.model
        self._nodes = _patches(model.basis)
        self._seen = _extremes(model.basis[self._nodes], len(march.drive.load.phases))
        self._walk = _walk(march, tolerance)
        static_reach = sum(abs(model.basis @ group.T) for group in self._walk.static).max(axis=0)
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
        if march.drive.load.jitter or march.drive.load.variation:
            self._measure_usual_edge()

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
        march, seen = self.march, self._seen
        nodes, phases = len(march.model.basis), len(seen.peak)
        found = Envelope.empty(phases, bins.size - 1, nodes, march.model.error + self.tolerance)
        drive = march.drive.condensed(march.memory, bins)
        whole, short = march.drive.load, drive.load
        bins = np.where(bins < whole.duration, _moved(bins, whole, short), short.duration)
        state = np.zeros(2 * march.model.poles.size) if initial is None else split(initial)
        start = max(bins[0] - march.memory, 0) if initial is None else 0
        budget, current = max(_WALKS // nodes, 8), 0
        self._forget()
        seen.peak[..., 0] = -np.inf
        for edges in drive.edges(start, bins[-1]):
            steps, row = as_steps(edges), 0
            while row < edges.length.size and current < bins.size - 1:
                window = bins[current] - edges.start, bins[current + 1] - edges.start
                arrays = march.modal, self._walk, seen, self._known, steps
                row, full = search(*arrays, row, state, edges.start, window, budget)
                if full:
                    self._collect(found, current)
                    current += 1
            advance((edges.stop - edges.start) * whole.duration / short.duration)
        if current < bins.size - 1:
            self._collect(found, current)
        found.peak_node[:] = self._nodes.ravel()[seen.peak_node]
        found.peak_time[:] = _moved(seen.peak[..., 1], short, whole)
        return found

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
        height = float(np.max(drive.limits[1] - drive.limits[0])) / 10 or 1.0
        for waveform, step in enumerate(height * np.eye(drive.waveforms)):
            labels = np.array([[UNLIKE], [0], [1]])
            edge = Edges(0.0, 0 * step, length, np.array([ramp]), step[None], *labels)
            self._forget()
            state = np.zeros(2 * self.march.model.poles.size)
            arrays = self.march.modal, self._walk, self._seen, known, as_steps(edge)
            search(*arrays, 0, state, 0.0, (0.0, np.inf), 1)
            known.usual_reach[waveform] = (self._seen.envelope[0].max() + self.tolerance) / height
        self._known = known._replace(usual_ramp=ramp)


def _moved(time: Floats, source: Load, target: Load) -> Floats:
    """Return the times as far into the same runs of another load."""
    run = source.run_at(time)
    return time if source is target else time - source.run_start[run] + target.run_start[run]


def _patches(basis: Floats) -> Ints:
    """Return (patches, nodes in a patch), halving the nodes along their widest pattern."""
    splits = max(int(np.ceil(np.log2(len(basis) / _FAN))), 0)
    size = -(-len(basis) // 2**splits)
    nodes = np.resize(np.arange(len(basis)), (1, size * 2**splits))
    for _ in range(splits):
        rows = basis[nodes, :8]
        widest = np.ptp(rows, axis=1).argmax(axis=1)
        order = np.take_along_axis(rows, widest[:, None, None], axis=2)[..., 0].argsort(axis=1)
        nodes = np.take_along_axis(nodes, order, axis=1).reshape(2 * len(nodes), -1)
    return nodes


def _extremes(rows: Floats, phases: int) -> Extremes:
    patches, size, rank = rows.shape
    fan = min(patches, _FAN)
    groups, each = patches // fan, (phases, 2)
    basis = np.ascontiguousarray(rows.transpose(0, 2, 1))
    low, high = (
        np.ascontiguousarray(ends.reshape(groups, fan, rank).transpose(0, 2, 1))
        for ends in (basis.min(axis=2), basis.max(axis=2))
    )
    return Extremes(
        basis,
        (high + low) / 2,
        (high - low) / 2,
        (high.max(axis=2) + low.min(axis=2)) / 2,
        (high.max(axis=2) - low.min(axis=2)) / 2,
        np.empty((*each, patches, size)),
        np.zeros((*each, groups, rank, fan)),
        np.empty((*each, groups, fan)),
        np.zeros((*each, groups, rank)),
        np.empty((*each, groups)),
        np.zeros((*each, 2)),
        np.zeros(each, dtype=np.int64),
        np.empty((3, _FAN)),
    )


def _walk(march: March, tolerance: float) -> Walk:
    model, pieces = march.model, 2 * march.delays.size
    width, static = 2 * model.poles.size, march.by_group(model.static)
    turned = np.outer(2.0 ** (FINEST + np.arange(LEVELS)), model.poles)
    bow, stray = abs(turned) ** 2 / 8, np.where(model.poles.imag == 0, 1.0, 2.0)
    parts = np.array_split(model.basis, len(model.basis) // 4096 + 1)
    return Walk(
        tolerance,
        static,
        static.sum(axis=0),
        split(model.shape.conj()),
        split(1 / model.poles),
        np.max([abs(part @ model.shape).max(axis=0) for part in parts], axis=0),
        split(np.exp(turned)),
        np.where(bow < stray, bow, 0),
        np.where(bow < stray, 0, stray),
        np.empty((LEVELS + 2, width)),
        np.empty((LEVELS + 2, 2)),
        np.zeros(pieces),
        np.empty((pieces, width)),
        np.empty((7, width)),
        np.empty((4, len(model.static))),
    )
