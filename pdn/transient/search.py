"""Branch-and-bound peak search: a reduced model's envelope over every edge, instant and output.

    found <= max over t of (sign y_row(t)) + negligible        it was reached, at a known time
    found >= max over t of (sign y_row(t)) - tolerance         nothing was missed

Both hold up to rounding. The search prunes at three depths, each with its own inequality: edges
(`_search.py`), time within an edge (`_bisection.py`) and outputs at one instant (`_slack.py`).
"""

import copy

import numpy as np

from pdn.base.arrays import Complexes, Floats
from pdn.load.drive import Drive
from pdn.load.edges import UNLIKE, Edges
from pdn.load.program import KINDS, Load
from pdn.reduction.model import ReducedModel
from pdn.transient._march import SLOTS
from pdn.transient._pieces import BY_MODE_ROWS, BY_PATTERN_ROWS, FINEST, LEVELS, Scan
from pdn.transient._search import FACTS, PHASE, References, search
from pdn.transient._slack import RANK_STEP
from pdn.transient.envelope import Envelope
from pdn.transient.march import March, edge_arrays, split
from pdn.transient.patterns import aligned, envelope_tree, largest_at_outputs, patches
from pdn.transient.protocol import Progress, silent

_NEGLIGIBLE = 0.3  # of the tolerance, for modes and patterns that an instant hardly shows
_MANY_TURNS = 1000  # radians of ringing past which an interval is judged by its amplitude alone
_WORK_PER_CALL = 2**23  # scans, times the size of each, between returns to Python
_TEST_EDGE = 1 / 30  # of the load's range: about as much as like edges differ by
_MANY_TOKENS = 16  # with fewer, searching the last one twice saves nothing
# For each kind of edge. Jitter spreads a kind over two or three dimensions, which many references
# can cover. Variation spreads it over too many for more of them to help.
_REFERENCES, _REFERENCES_UNDER_JITTER = 8, 128


class Search:
    """Finds each output's extremes to within `tolerance` volts.

    Attributes
    ----------
    march : March
        May be replaced by another of the same model and ports, to search another load.
    floor : ndarray
        (2,), in volts. Only values past it are looked for on each side, which spares most outputs
        and instants. Where there are none, a bin holds the floor.
    scan, tree, references
        The model as the kernels need it, at each of the three depths.
    """

    def __init__(self, march: March, tolerance: float) -> None:
        self.march, self.floor = march, np.full(2, -np.inf)
        model = aligned(march.model, march.drive)
        rows = patches(model.basis)
        self._place = np.empty(len(model.basis), dtype=np.int64)  # of each output in the tree
        self._place[rows.ravel()] = np.arange(rows.size)
        self.tree = envelope_tree(model.basis, rows, len(march.drive.load.phases))
        self.scan = _scan_arrays(model, march)
        self.references = _no_references(model, march, self.scan.mode_weight)
        self._set_tolerance(tolerance)
        load = march.drive.load
        self._many_tokens = last_token_start(load) is not None
        if load.jitter or load.variation or self._many_tokens:
            self._measure_usual_edge()

    def loosened(self, tolerance: float) -> "Search":
        """Return a search of the same load to another tolerance, which can run alongside."""
        shared = {id(item): item for item in (self.march, self.tree.basis)}
        other = copy.deepcopy(self, shared)
        other._set_tolerance(tolerance)
        return other

    @property
    def scanned(self) -> int:
        """How many edges have been followed through time. The others were pruned."""
        return int(self.references.scanned[0])

    def envelope(
        self, bins: Floats, initial: Complexes | None = None, advance: Progress = silent
    ) -> Envelope:
        """Search between the bin boundaries `bins`, in seconds.

        The load starts at its DC operating point, unless `initial` gives the state at time zero.
        `advance` is told of each further stretch done.

        Returns
        -------
        Envelope
            Its error is the model's plus the tolerance.
        """
        march, tree, whole = self.march, self.tree, self.march.drive.load
        drive = march.drive.condensed(march.memory, bins)
        bins = moved(bins, whole, drive.load)
        arrays, state = march.starting(initial)
        start = max(bins[0] - march.memory, 0) if initial is None else 0
        work_per_scan = march.delays.size * (self._place.size + self.scan.shape.size)
        budget = _WORK_PER_CALL // work_per_scan + 1

        by_bin, done = np.full((bins.size - 1, 2, self._place.size), -np.inf), 0
        tree.record.fill(-np.inf)
        self._start_bin()
        if self._many_tokens and len(by_bin) == 1 and initial is None:
            self._search_last_token(drive, bins, budget)
        for chunk in drive.edges(start, bins[-1]):
            fixed = arrays, self.scan, tree, self.references, edge_arrays(chunk)
            row = 0
            while row < chunk.length.size and done < len(by_bin):
                window = bins[done] - chunk.start, bins[done + 1] - chunk.start
                row, bin_is_over = search(*fixed, row, state, chunk.start, window, budget)
                advance(0.0)
                if bin_is_over:
                    by_bin[done] = self._by_output(tree.envelope.max(axis=0))
                    done += 1
                    self._start_bin()
            advance((chunk.stop - chunk.start) * whole.duration / drive.load.duration)
        if done < len(by_bin):
            by_bin[done] = self._by_output(tree.envelope.max(axis=0))

        time = moved(self._by_output(tree.record_time), drive.load, whole)
        error = march.model.error + self.tolerance
        return Envelope(self._by_output(tree.record), by_bin, time, error)

    def outputs(self, patterns: Floats) -> Floats:
        """Return (instants, outputs) from the amplitudes of its own patterns, (instants, rank)."""
        return self._by_output(np.tensordot(patterns, self.tree.basis, (1, 1)))

    def _search_last_token(self, drive: Drive, window: Floats, budget: int) -> None:
        """Search the last token of a window ahead of the rest, which affects only the speed.

        Attention grows from token to token. Taken in order, each token would set a record, and so
        leave no slack with which to prune the next.
        """
        load = drive.load
        opens = last_token_start(load) or 0.0
        if not window[0] < opens - self.march.memory < opens < load.duration <= window[1]:
            return
        arrays, state = self.march.starting(None)
        for chunk in drive.edges(opens - self.march.memory, load.duration):
            fixed = arrays, self.scan, self.tree, self.references, edge_arrays(chunk)
            row, within = 0, (opens - chunk.start, np.inf)
            while row < chunk.length.size:
                row, _ = search(*fixed, row, state, chunk.start, within, budget)

    def _by_output(self, by_patch: Floats) -> Floats:
        """Turn (..., patches, rows in a patch) into (..., outputs)."""
        return by_patch.reshape(*by_patch.shape[:-2], -1).take(self._place, axis=-1)

    def _set_tolerance(self, tolerance: float) -> None:
        self.tolerance, negligible = tolerance, _NEGLIGIBLE * tolerance
        self.scan = self.scan._replace(tolerance=tolerance - negligible, negligible=negligible)
        self.scan.rank_used[0] = RANK_STEP
        self.tree.patch_anchor.fill(0)
        self.tree.block_anchor.fill(0)

    def _start_bin(self) -> None:
        """Empty the envelope, and drop all that was proved against it."""
        self.tree.envelope[:] = self.floor[:, None, None]
        self.tree.patch_slack.fill(-np.inf)
        self.tree.block_slack.fill(-np.inf)
        self.references.facts[..., PHASE] = -1

    def _measure_usual_edge(self) -> None:
        """Find each waveform's true peak response, so that edges of unequal height compare well."""
        drive, references = self.march.drive, self.references
        low, high, _ = drive.limits
        ramp = float(np.median(drive.load.ramp))
        height = _TEST_EDGE * float(np.max(high - low)) or 1.0
        for waveform, change in enumerate(height * np.eye(drive.waveforms)):
            edge = Edges(
                start=0.0,
                before=np.zeros_like(change),
                length=np.array([drive.load.length.max() * (1 + drive.load.jitter)]),
                ramp=np.array([ramp]),
                current=change[None],
                kind=np.array([UNLIKE]),
                phase=np.array([0]),
                cycles=np.array([1]),
            )
            self._start_bin()
            arrays, state = self.march.starting(None)
            fixed = arrays, self.scan, self.tree, references, edge_arrays(edge)
            search(*fixed, 0, state, 0.0, (0.0, np.inf), 1)
            peak = self.tree.envelope[0].max() + self.tolerance
            references.usual_weight[waveform] = peak / height
        self.references = references._replace(usual_ramp=ramp)
        self._set_tolerance(self.tolerance)


def last_token_start(load: Load) -> float | None:
    """Return when the last token starts, in seconds, if there are enough to search it first."""
    token = load.runs["token"]
    return float(load.run_start[token.argmax()]) if np.unique(token).size > _MANY_TOKENS else None


def moved(time: Floats, source: Load, target: Load) -> Floats:
    """Return the times as far into the same runs of another load, or as far past its end."""
    if source is target:
        return time
    run = np.searchsorted(source.run_start[1:], time, side="right")
    return time - source.run_start[run] + target.run_start[run]


def _no_references(model: ReducedModel, march: March, mode_weight: Floats) -> References:
    waveforms = march.drive.waveforms
    jitter_alone = march.drive.load.jitter and waveforms <= len(KINDS)
    kept = _REFERENCES_UNDER_JITTER if jitter_alone else _REFERENCES
    follows = np.eye(waveforms)[march.drive.waveform]  # (ports, waveforms)
    return References(
        order=np.tile(np.arange(kept), (SLOTS, 1)),
        facts=np.zeros((SLOTS, kept, FACTS)),
        state=np.empty((SLOTS, kept, 2 * model.poles.size)),
        by_waveform=np.empty((SLOTS, kept, 3, waveforms)),
        static_weight=(abs(model.basis @ model.static) @ follows).max(axis=0),
        step_weight=abs(march.by_delay(model.gain)).sum(axis=0) * mode_weight,
        usual_ramp=0.0,
        usual_weight=np.empty(waveforms),
        scanned=np.zeros(1, dtype=np.int64),
    )


def _scan_arrays(model: ReducedModel, march: March) -> Scan:
    width, rank, pieces = 2 * model.poles.size, len(model.static), 2 * march.delays.size
    shape = split(model.shape.conj())  # so that a real product gives Re(shape z)
    ramp_offset = -(model.shape / model.poles @ model.gain).real
    exponent = np.outer(2.0 ** (FINEST + np.arange(LEVELS)), model.poles)  # p h
    bow, swing = abs(exponent) ** 2 / 8, np.where(model.poles.imag == 0, 1.0, 2.0)
    return Scan(
        tolerance=0.0,
        negligible=0.0,
        ramp_gain=march.by_delay(np.vstack([model.static, ramp_offset])),
        static=march.by_delay(model.static).sum(axis=0),
        shape=np.ascontiguousarray(shape.T),
        inverse_pole=split(1 / model.poles),
        mode_weight=largest_at_outputs(model.basis, model.shape),
        pattern_weight=np.maximum(model.basis.max(axis=0), -model.basis.min(axis=0)),
        rank_used=np.array([RANK_STEP]),
        decay=split(np.exp(exponent)),
        bow=np.where(bow < swing, bow, 0),
        swing=np.where(bow < swing, 0, swing),
        rings_on=np.any((exponent.imag > _MANY_TURNS) & (exponent.real > -1), axis=1),
        stack=np.empty((LEVELS + 2, 2)),
        free=np.empty((LEVELS + 2, width)),
        piece_length=np.zeros(pieces),
        piece_decay=np.empty((pieces, width)),
        line=np.empty(2 * rank),
        by_mode=np.empty((BY_MODE_ROWS, width)),
        by_pattern=np.empty((BY_PATTERN_ROWS, rank)),
    )
