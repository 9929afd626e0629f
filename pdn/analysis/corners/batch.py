"""Cases that share a board: the unit of work, and the folder that keeps their outcomes."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter
from threadpoolctl import threadpool_limits

from pdn.analysis.corners.cases import Outcome
from pdn.analysis.corners.result import VOLTS
from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.model_cache import ModelCache
from pdn.base.errors import InputError, UnstableError
from pdn.base.files import check_output, replacing
from pdn.base.memory import OUT_OF_MEMORY
from pdn.base.version import __version__
from pdn.load.program import Load

Outcomes = list[tuple[str, Outcome]]  # each with the hash of its case's content
_OUTCOME = TypeAdapter(Outcome)


class CaseCache(NamedTuple):
    """Finished cases, a JSON file each, named by a hash of all that decides the outcome."""

    folder: Path

    @classmethod
    def at(cls, folder: str | Path) -> "CaseCache":
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            check_output(Path(folder) / "case.json")
        except (OSError, InputError) as error:
            raise InputError(
                f"{folder}: cannot keep cases there; --keep a writable folder"
            ) from error
        return cls(Path(folder).absolute())

    def get(self, key: str) -> Outcome | None:
        with suppress(OSError, ValueError):  # a missing or damaged case is solved again
            return _OUTCOME.validate_json(self._path(key).read_bytes())
        return None

    def put(self, key: str, outcome: Outcome) -> None:
        if outcome.verdict != "error":
            with replacing(self._path(key)) as scratch:
                scratch.write_bytes(_OUTCOME.dump_json(outcome))

    def remove(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json"


@dataclass(frozen=True, eq=False)
class Batch:
    cache: ModelCache
    loads: dict[str, Load]  # by the hash of the case
    version: str = __version__

    def solve(self, finished: CaseCache | None = None) -> Outcomes:
        """Solve every case, putting each in `finished` as soon as it is done."""
        if self.version != __version__:
            return self.failed(
                InputError(f"a worker has pdn {__version__}; install {self.version}")
            )
        outcomes = []
        with threadpool_limits(1, "blas"):
            for key, outcome in self._outcomes():
                outcomes.append((key, outcome))
                if finished:
                    finished.put(key, outcome)
        return outcomes

    def failed(self, error: BaseException) -> Outcomes:
        return [(key, failure(error)) for key in self.loads]

    def _outcomes(self) -> Iterator[tuple[str, Outcome]]:
        cache = self.cache.without_models()
        for key, load in self.loads.items():
            try:
                # A worker has no terminal, so what a library warns of goes with the case.
                with warnings.catch_warnings(record=True) as caught:
                    outcome = outcome_of(cache.judge(load, replay=True))
            except Exception as error:  # one bad case must not cost the others
                outcome = failure(error)
            warned = (f"a library reports: {warning.message}" for warning in caught)
            yield key, replace(outcome, notes=(*outcome.notes, *warned))


def failure(error: BaseException) -> Outcome:
    if isinstance(error, UnstableError):
        return Outcome(verdict="fail", problem=f"unstable: {error}")
    if isinstance(error, MemoryError):
        return Outcome(verdict="error", problem=OUT_OF_MEMORY)
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return Outcome(verdict="error", problem=f"{kind}{error}")


def outcome_of(assessment: Assessment) -> Outcome:
    """Keep the whole board's verdict, and the figures of its tightest rail."""
    rail = assessment.tightest
    solution = rail.solution
    figures = np.r_[solution.extremes, rail.margins, rail.error, rail.mesh_error]
    if not np.isfinite(figures).all():
        raise ArithmeticError("the solution is not finite")
    volts = dict(zip(VOLTS, figures.tolist(), strict=True))
    notes = *solution.problem.network.notes, *assessment.notes
    return Outcome(
        verdict=assessment.verdict,
        problem="",
        notes=notes,
        budget=rail.budget,
        rail=rail.rail if assessment.further else "",
        bumps=tuple(assessment.current_limits),
        needs_finer_mesh=assessment.needs_finer_mesh,
        **volts,
    )
