"""`pdn.export`: a board and a window of its workload, as a deck that stock ngspice runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from pdn.analysis.common.inputs import open_design, open_supply
from pdn.analysis.common.options import TOLERANCE
from pdn.analysis.export.response import RECORDED_CLOCK, responding_loads
from pdn.analysis.export.supply import ExportedSupply, export_supply
from pdn.analysis.export.windows import (
    TOO_LONG,
    Window,
    fits,
    past_peaks,
    window_between,
    windows_around_peaks,
)
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.solution import Solution
from pdn.base.arrays import Floats
from pdn.base.display import Displayed, Section, noted
from pdn.base.errors import InputError
from pdn.base.files import DECK, replacing
from pdn.base.progress import progress, stage
from pdn.base.units import format_quantity, to_si
from pdn.base.version import __version__
from pdn.formats.spice.writer import SUPPLY, TAPS_NOTE, CardWriter, analysis_cards, comment
from pdn.hardware.board import Board
from pdn.hardware.control import Control
from pdn.hardware.network import Network
from pdn.transient.responding_engine import RespondingEngine


@dataclass(frozen=True, repr=False)
class Exported(Displayed):
    """A deck that was written, and what a simulator should find in it.

    Attributes
    ----------
    path
        The deck.
    windows
        Seconds: the start and stop of each in the workload.
    droop, overshoot
        Volts, pdn's own answer over the windows.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> pdn.export("zhang-2014", step, "deck.cir", stop="1.5 ns").windows
    ((0.0, 1.5e-09),)
    """

    path: Path
    windows: tuple[tuple[float, float], ...]  # s, the start and stop of each in the workload
    droop: float  # V, pdn's own answer over the windows
    overshoot: float
    step: float  # s, the longest that the deck allows
    elements: int
    notes: tuple[str, ...]

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints.

        Returns
        -------
        dict
            Figures in SI units, by name.
        """
        return vars(self) | {"path": str(self.path)}

    def __repr__(self) -> str:
        return f"Exported({str(self.path)!r}, {self.elements:,} elements)"

    def sections(self) -> list[Section]:
        droop, overshoot = (format_quantity(v, "V", 5) for v in (self.droop, self.overshoot))
        lines = [
            f"Wrote {self.path}: {self.elements:,} elements, steps of {_seconds(self.step, 3)}",
            *(f"  {_describe(*window)}" for window in self.windows),
            f"`ngspice -b {self.path}` should print droop {droop} and overshoot {overshoot}",
        ]
        return [lines, noted(self.notes)]


@overload
def export(
    board: Board | str | Path,
    workload: Any,
    output: str | Path,
    *,
    rail: str | None = None,
    settings: Mapping[str, Any] | None = None,
    start: float | str | None = None,
    stop: float | str | None = None,
) -> Exported: ...


@overload
def export(
    board: Board | str | Path,
    workload: None,
    output: str | Path,
    *,
    subckt: Literal[True],
    rail: str | None = None,
    settings: Mapping[str, Any] | None = None,
    tiles: int | None = None,
) -> ExportedSupply: ...


@stage("Exporting")
def export(
    board: Board | str | Path,
    workload: Any,
    output: str | Path,
    *,
    rail: str | None = None,
    settings: Mapping[str, Any] | None = None,
    start: float | str | None = None,
    stop: float | str | None = None,
    subckt: bool = False,
    tiles: int | None = None,
) -> Exported | ExportedSupply:
    """Write a deck for which `ngspice -b` prints the droop and overshoot, or the supply alone.

    Parameters
    ----------
    board, workload, settings
        As for `signoff`.
    output
        The deck to write.
    rail
        The one whose droop the deck prints, on a board that has several.
    start, stop
        Seconds. The deck starts from the state that the whole run has reached by then. With
        neither, it covers the worst droop and the worst overshoot. If those are far apart, it
        holds a copy of the board for each.
    subckt
        Write the board without its dies, as a `.subckt`. `workload` must then be None.
    tiles
        That subcircuit's ports a side beneath each die. By default it has one, or a chip model's.

    Returns
    -------
    Exported or ExportedSupply
        The deck's path and windows, and the volts that a simulator should find; or, with
        `subckt`, the subcircuit's name and pins.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> pdn.export("zhang-2014", step, "deck.cir").path.name
    'deck.cir'
    """
    if subckt:
        if not (workload is None and start is None and stop is None):
            raise InputError("subckt: has no load; leave out the workload, start and stop")
        return export_supply(open_supply(board, settings), Path(output), tiles)
    if workload is None or tiles is not None:
        raise InputError("name a workload for a deck, or give subckt for the supply and its tiles")
    design = open_design(board, workload, settings, several_rails=True).on_rail(rail)
    path = Path(output)
    design.check_outputs((path, DECK))
    problem = Problem.of(design.network, design.waveform.load)
    span = None if start is None and stop is None else _checked_span(problem, start, stop)
    with progress("Solving", problem.drive.duration) as advance:
        solution = Solution.of(problem, TOLERANCE / 2, advance=advance)
    found = solution.envelope if span is None else solution.engine.envelope(np.array(span))
    extremes = solution.from_rail(found.by_bin).max(axis=(0, 2))
    loads = past_peaks(problem.drive, solution, found)
    if span is None:
        windows = windows_around_peaks(solution, loads)
    else:
        windows = [window_between(solution, loads, span[0], span[1] + loads.hold)]
    title = f"{design.board.name} under {design.workload.name}"
    cards = list(_deck(replace(problem, drive=loads), solution, windows, title, extremes))
    with replacing(path) as scratch:
        scratch.write_text("\n".join(cards) + "\n", encoding="utf-8")
    elements = sum(card[0].isupper() for card in cards)
    spans = tuple((window.start, window.stop) for window in windows)
    droop, overshoot = extremes.tolist()
    notes = (
        *design.notes,
        *solution.problem.notes,
        *([RECORDED_CLOCK] if design.board.clock else []),
    )
    return Exported(path, spans, droop, overshoot, windows[0].step, elements, notes)


def _checked_span(
    problem: Problem, start: float | str | None, stop: float | str | None
) -> tuple[float, float]:
    duration = problem.drive.duration
    first, last = to_si(start or 0.0, "s"), duration if stop is None else to_si(stop, "s")
    if not (0 <= first < min(last, duration) and last <= duration * (1 + 1e-9)):
        raise InputError(f"start, stop: give rising times from 0 to {_seconds(duration, 9)}")
    if not fits(problem.drive, last - first):
        raise InputError(TOO_LONG)
    return first, min(last, duration)


def _deck(
    problem: Problem, solution: Solution, windows: list[Window], title: str, extremes: Floats
) -> Iterator[str]:
    """Yield the cards. `problem` has the loads alone, as the deck applies its own limits."""
    network, system, drive = problem.network, problem.system, problem.drive
    labels, supply = _labels(network), network.voltage + network.offset
    yield f"pdn {__version__} export"
    yield comment(title)
    yield comment("pdn finds droop {:.6g} V and overshoot {:.6g} V".format(*extremes))
    yield comment("Values are for the loop, supply and return. Die nodes are die<n>_<x>_<y>.")
    if network.rails:
        yield comment(
            f"Those are rail {network.rail}'s. Every other rail's nodes, and the return's,"
        )
        yield comment("count from this rail's set point too: v(supply) less a node is its drop.")
    yield from map(comment, TAPS_NOTE)
    yield f"Vsupply {SUPPLY} 0 {supply:.15g}"
    watched = []
    for number, (start, stop, _) in enumerate(windows, 1):
        tag = f"_w{number}" if len(windows) > 1 else ""
        cards = CardWriter(system.circuit, supply, labels, tag)
        yield from ("*", comment(_describe(start, stop)))
        yield from cards.branches(solution.engine.solution(start).state)
        yield from cards.controlled()
        for own in network.every_rail():
            if own.regulator:
                yield from _limiter(cards, own.regulator, own.rail_label)
        time, amperes = drive.points(start, stop)
        if isinstance(solution.engine, RespondingEngine):
            yield from responding_loads(cards, solution.engine, start, stop, time, amperes)
        for port, channel in enumerate(() if network.response else drive.channel):
            yield comment(f"load {port}: {drive.load.channels[channel]}, in amperes")
            yield from cards.load(port, system.B[:, [port]], time, amperes[:, port])
        watched += [f"v({cards.node(node)})" for node in system.nodes.tolist()]
    start, stop, step = windows[0]
    yield from analysis_cards(watched, network.voltage, step, stop - start)


def _labels(network: Network) -> dict[int, str]:
    labels = {
        int(node): f"die{number}_{x}_{y}"
        for number, die in enumerate(network.dies, 1)
        for (y, x), node in np.ndenumerate(die.nodes)
    }
    if loop := network.regulator:
        labels |= {
            getattr(loop, name): name for name in ("command", "demand", "current", "heading")
        }
    return labels


def _limiter(cards: CardWriter, loop: Control, rail: str) -> Iterator[str]:
    """Yield the volts added to the switch node to hold the current, then the duty, in range."""
    demand, heading = (f"v({SUPPLY},{cards.node(node)})" for node in (loop.demand, loop.heading))
    wanted, name = "0", f"correction{rail}{cards.tag}"
    if np.isfinite(limit := loop.heading_limit):
        least, most = (f"{bound:.15g} - {heading}" for bound in (-limit, limit))
        wanted = f"min(max(0, {least}), {most})"
    least, most = (f"{bound:.15g} - {demand}" for bound in loop.demand_range)
    yield comment(f"regulator limits; each controller signal is v({SUPPLY}) less its node")
    yield f"B{name} {name} 0 V = min(max({wanted}, {least}), {most})"
    for node, weight in loop.correction.items():
        yield f"G{name}_{node} {cards.node(node)} 0 {name} 0 {weight:.15g}"


def _describe(start: float, stop: float) -> str:
    return f"window of {_seconds(stop - start, 4)} from {_seconds(start, 12)} into the workload"


def _seconds(time: float, digits: int) -> str:
    return format_quantity(time, "s", digits)
