"""A netlist's transient as both engines take it: its ports, its tolerance and its printed rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from pdn.analysis.spice.grids import source_breakpoints
from pdn.base.arrays import Floats, Ints
from pdn.base.errors import InputError
from pdn.circuit.elements import Elements
from pdn.circuit.system import System
from pdn.circuit.waveforms import Waveforms
from pdn.formats.spice.deck import Transient

TOLERANCE = 1e-4  # of each waveform's swing
MAX_SAMPLES = 200_000_000
_QUIET = 1e-2  # of the largest swing of its unit: an output that moves less is held to that much
_HIDDEN = 5e-3  # a peak that stands this share of the swing above the printed rows gets its own row


class Response(NamedTuple):
    """Changes from the operating point, or with `uic` whole values."""

    time: Floats  # s, (rows,)
    values: Floats  # (rows, outputs)
    lowest: Floats  # (outputs,), between the rows too
    highest: Floats
    error: Floats  # (outputs,), an estimate


# Between stretches of work, an attempt yields about how many more seconds it needs. Its last
# yield is the answer, unless it gives up.
Attempt: TypeAlias = Iterator[float | Response]


class TransientProblem:
    """One assembled netlist and its `.tran` card.

    Attributes
    ----------
    system : System
        It has a port for each shape, and a last one for the steady values that `uic` switches on.
    state : ndarray
        The initial conditions.
    breakpoints : ndarray
        Zero, and every later time at which a source bends, in seconds.
    edge : float
        The shortest time over which a source moves in a straight line.
    """

    def __init__(self, elements: Elements, card: Transient, system: System, state: Floats) -> None:
        """The given system has a port for each element."""
        self.elements, self.card, self.state = elements, card, state
        rows, count = elements.rows, len(elements.shapes)
        shaped = np.flatnonzero(rows["shape"] >= 0)
        entries = rows["swing"][shaped], (shaped, rows["shape"][shaped])
        steady = elements.source_values(transient=True)[:, None] if card.uic else (rows.size, 1)
        ports = [sparse.coo_array(entries, shape=(rows.size, count)), sparse.coo_array(steady)]
        self.system = replace(system, B=system.B @ sparse.hstack(ports))
        self.breakpoints, self.edge = source_breakpoints(elements, card)
        self._waveforms = Waveforms(elements.shapes)
        self._rest = self._waveforms(np.zeros(1))

    def port_values(self, time: Floats) -> Floats:
        """Return (times, ports)."""
        return np.column_stack([self._waveforms(time) - self._rest, np.ones(time.size)])

    def allowed_error(self, values: Floats) -> Floats:
        """Return each output's tolerance, given samples of them all, (times, outputs)."""
        groups = self.system.groups
        is_current = np.repeat([g.unit == "A" for g in groups], [g.rows for g in groups])
        low, high = values.min(axis=0), values.max(axis=0)
        swing, size = high - low, np.maximum(high, -low).max(initial=0)
        largest = np.where(
            is_current, *(swing[kind].max(initial=0) for kind in (is_current, ~is_current))
        )
        return np.asarray(TOLERANCE * np.maximum(swing, _QUIET * largest) + 1e-9 * size + 1e-12)

    def refusal(self, problem: str) -> InputError:
        return self.elements.lines.error(self.card.line, f".tran: {problem}")


def printed(
    time: Floats, values: Floats, rows: Ints, seen: Ints, error: Floats, allowed: Floats
) -> Response:
    """Keep the `rows` that the card asks for, and any peak among those `seen` that they hide."""
    candidates, shown = values[seen], values[rows]
    lowest, highest = candidates.min(axis=0), candidates.max(axis=0)
    margin = np.maximum(_HIDDEN * (highest - lowest), allowed)
    troughs = candidates[:, shown.min(axis=0) - lowest > margin].argmin(axis=0)
    crests = candidates[:, highest - shown.max(axis=0) > margin].argmax(axis=0)
    rows = np.flatnonzero(np.bincount(np.concatenate([rows, seen[troughs], seen[crests]])))
    rows = rows[np.argsort(time[rows], kind="stable")]
    return Response(time[rows], values[rows], lowest, highest, error)
