"""Runs a matrix of cases, skipping those that an earlier run finished."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import lru_cache
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import joblib
from platformdirs import user_cache_path

from pdn.analysis.common.inputs import Settings
from pdn.analysis.common.options import TOLERANCE, checked_tolerance
from pdn.analysis.common.provenance import provenance
from pdn.analysis.corners.batch import Batch, CaseCache, failure, outcome_of
from pdn.analysis.corners.cases import Case, Outcome
from pdn.analysis.corners.plan import Plan
from pdn.analysis.corners.result import Corners
from pdn.analysis.corners.workers import Cores, Workers, cluster
from pdn.analysis.solving.model_cache import ModelCache
from pdn.analysis.solving.refinement import judge_refining, refinement_notes
from pdn.base.errors import InputError
from pdn.base.files import HDF5, PICTURE, TABLE, check_outputs
from pdn.base.progress import progress, stage
from pdn.base.spec import split_settings
from pdn.base.text import files_read
from pdn.base.version import __version__
from pdn.hardware.board import Board
from pdn.inference.spec import Workload
from pdn.inference.waveform import Waveform

_BATCH = 16  # cases sent to a worker together, at most
# In all, a matrix below both is done before other processes could start.
_FEW_STATES, _FEW_STEPS = 5_000, 5_000_000
_WAVEFORMS_KEPT = 64  # built loads; more than most matrices have, and a bound on memory
_LOST = Outcome(verdict="error", problem="its worker or scheduler was lost; run again to resume")


@stage("Signing off corners")
def corners(
    board: Board | str | Path,
    workload: Any,
    *,
    settings: Settings | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    corners: Mapping[str, Settings] | str | Path | None = None,
    samples: int = 0,
    spread: Mapping[str, float | str] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    keep: str | Path | None = None,
    tolerance: float | str = TOLERANCE,
    output: str | Path | None = None,
    plot: str | Path | None = None,
) -> Corners:
    """Sign off every workload, at every varied value, corner and sample, and give one verdict.

    Parameters
    ----------
    board, workload, settings, tolerance
        As for `signoff`. `workload` may also be a list.
    vary
        The values of each key to cross, as in `{"workload.edge_time": ["20 ns", "200 ns"]}`.
    corners
        Settings by name, a TOML file of them, or "standard", which is the default if there is
        nothing else to cross. Here and in `vary`, a key may hold `*` and a value be "-20%".
    samples, spread, seed
        How many Monte Carlo boards to draw, and how far each key strays either way, as in
        `{"board.bank.*.esr_scale": "30%"}`. By default every part strays by its tolerance.
    jobs, scheduler
        How many local processes to use (by default one for each core), or a Dask address.
    keep
        A folder to keep finished cases in. By default they are kept until the run is complete.
    output, plot
        Where to write the result (.h5), or its table (.csv or .xlsx), and its picture.

    Returns
    -------
    Corners
        Every case's figures in volts, and the worst of their verdicts.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> [case.corner for case in pdn.corners("zhang-2014", step).cases]
    ['nominal', 'weak', 'ringing', 'stiff']
    """
    tolerance = checked_tolerance(tolerance)
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs: is {jobs}; give 1 or more processes")
    board_changes, workload_changes = split_settings(settings, "board", "workload")
    with files_read() as read:
        sources = workload if isinstance(workload, list) else [workload]
        workloads = [Workload.open(source, workload_changes) for source in sources]
        spec = Board.open(board, board_changes)
        plan = Plan.of(spec, workloads, vary or {}, corners, samples, spread or {}, seed)
        matrix = _Matrix(plan, tolerance)
        read += matrix.checked_files()
        small = matrix.is_small()
    check_outputs([(output, HDF5 + TABLE), (plot, PICTURE)], read)

    with ExitStack() as stack:
        finished = CaseCache.at(keep) if keep else _usual_cache(stack)
        count = min(jobs or (1 if small else joblib.cpu_count()), len(matrix.cells))
        workers = stack.enter_context(cluster(scheduler)) if scheduler else Cores(count)
        advance = stack.enter_context(progress("Solving cases", len(matrix.cells)))
        cases = matrix.solve(workers, finished, advance)
    inputs = provenance(read, board=spec) | {"workloads": [w.to_toml() for w in workloads]}
    result = Corners(spec.name, cases, matrix.resumed, inputs | {"seed": seed})
    result.write(output, plot)
    if not keep and not result.count("error"):
        for key in matrix.keys.values():
            finished.remove(key)
    return result


def _usual_cache(stack: ExitStack) -> CaseCache:
    """With no writable cache, as in a container, the run goes ahead but cannot be resumed."""
    try:
        return CaseCache.at(user_cache_path("pdn") / "cases")
    except InputError:
        return CaseCache.at(stack.enter_context(TemporaryDirectory()))


class _BuiltLoad(NamedTuple):
    waveform: Waveform
    changes: dict[str, Any]
    digest: str


class _Matrix:
    """Builds each case's circuit and load only when a worker is about to need it."""

    def __init__(self, plan: Plan, tolerance: float) -> None:
        self.plan, self.tolerance, self.cells = plan, tolerance, plan.cells()
        self.keys: dict[int, str] = {}  # by cell, the hash of its content
        self.outcomes: dict[str, Outcome] = {}
        self.labels: dict[int, dict[str, Any]] = defaultdict(dict)
        self.resumed = 0
        self._first: dict[str, int] = {}
        self._waveform = lru_cache(_WAVEFORMS_KEPT)(self._build_waveform)

    def checked_files(self) -> list[Path]:
        """Refuse a wrong key or value before any work, and return the files that cases name."""
        files, seen = list[Path](), set()
        for cell in self.cells:
            for root, spec_of in ("board", self.plan.board_of), ("workload", self.plan.workload_of):
                if (cell.sample or 1) > 1 or (identity := self.plan.identity(cell, root)) in seen:
                    continue
                seen.add(identity)
                try:
                    files += spec_of(cell)[0].files()
                except InputError as error:
                    raise InputError(f"case {self.plan.name(cell)}: {error}") from error
        return files

    def is_small(self) -> bool:
        """Judge by the first case of each workload, which also shows that their files read."""
        count, board = len(self.cells), self.plan.board_of(self.cells[0])[0]
        firsts = range(0, count, count // len(self.plan.workloads))
        steps = max(self._built(first, board).waveform.load.steps for first in firsts)
        return count * board.network().circuit.states < _FEW_STATES and count * steps < _FEW_STEPS

    def solve(
        self, workers: Workers, finished: CaseCache, advance: Callable[[float], object]
    ) -> tuple[Case, ...]:
        size = min(ceil(len(self.cells) / workers.count), _BATCH)
        for outcomes in workers.solve(self._batches(size, finished, advance), finished):
            self.outcomes.update(outcomes)
            advance(len(outcomes))
        self._refine(finished)
        cases = []
        for number, cell in enumerate(self.cells):
            key = self.keys.get(number, "")
            outcome = self.outcomes.get(key) or finished.get(key) or _LOST
            labels = self.labels[number]
            cases.append(
                Case(
                    **vars(outcome) | labels | {"notes": labels.get("notes", ()) + outcome.notes},
                    name=self.plan.name(cell),
                    workload=self.plan.workloads[cell.workload].name,
                    corner=cell.corner,
                    sample=cell.sample,
                )
            )
        return tuple(cases)

    def _refine(self, finished: CaseCache) -> None:
        """Solve open cases on finer meshes, worst first, until one of them fails the matrix."""
        cells = {key: number for number, key in self.keys.items()}
        keys = [key for key, outcome in self.outcomes.items() if outcome.needs_finer_mesh]
        for key in sorted(keys, key=lambda key: self.outcomes[key].margin or 0.0):
            if any(outcome.verdict == "fail" for outcome in self.outcomes.values()):
                return
            board = self.plan.board_of(self.cells[cells[key]])[0].compensated()
            load = self._built(cells[key], board).waveform.load
            cache = ModelCache.of(board, self.tolerance)
            meshed, _, assessment = judge_refining(board, cache, load, two_cores=True)
            outcome = outcome_of(assessment)
            notes = *outcome.notes, *refinement_notes(board, meshed)
            self.outcomes[key] = replace(outcome, notes=notes, needs_finer_mesh=False)
            finished.put(key, self.outcomes[key])

    def _batches(
        self, size: int, finished: CaseCache, advance: Callable[[float], object]
    ) -> Iterator[Batch]:
        groups = defaultdict(list)
        for number, cell in enumerate(self.cells):
            groups[self.plan.identity(cell, "board")].append(number)
        for group in groups.values():
            try:
                board, changes = self.plan.board_of(self.cells[group[0]])
                cache = ModelCache.of(board, self.tolerance)
            except Exception as error:
                self._give_up(group, error)
                continue
            digest = joblib.hash((__version__, cache), "sha1")
            # The model covers the whole group, so no figure depends on how the work was split.
            pending = {}
            for number in group:
                try:
                    built = self._built(number, board)
                except Exception as error:
                    self._give_up([number], error)
                    continue
                cache.expect([built.waveform.load])
                self._label(number, changes, built)
                key = self.keys[number] = joblib.hash((digest, built.digest), "sha1")
                if kept := finished.get(key):
                    self.outcomes[key] = kept
                    self.resumed += 1
                    advance(1)
                else:
                    pending[key] = number
            waiting = list(pending.items())
            for first in range(0, len(waiting), size):
                chosen = waiting[first : first + size]
                yield Batch(cache, {key: self._built(n, board).waveform.load for key, n in chosen})

    def _label(self, number: int, board_changes: Settings, built: _BuiltLoad) -> None:
        changes = {"board": board_changes, "workload": built.changes}
        self.labels[number] = {
            "settings": {f"{root}.{k}": v for root, own in changes.items() for k, v in own.items()},
            "edge_time": built.waveform.edge_time or built.waveform.load.fastest_edge,
            "notes": built.waveform.notes,
        }

    def _give_up(self, numbers: list[int], error: Exception) -> None:
        for number in numbers:
            self.labels[number] = vars(failure(error))

    def _built(self, number: int, board: Board) -> _BuiltLoad:
        first = self._first.setdefault(self.plan.identity(self.cells[number], "workload"), number)
        return self._waveform(first, board.rail.voltage)

    def _build_waveform(self, number: int, voltage: float) -> _BuiltLoad:
        workload, changes = self.plan.workload_of(self.cells[number])
        waveform = workload.waveform(voltage)
        waveform.check_edges()
        content = [getattr(waveform.load, field.name) for field in fields(waveform.load)]
        return _BuiltLoad(waveform, changes, joblib.hash(content, "sha1"))
