"""The page's sections on a sign-off, in their order.

A section is a function from the `Evidence` to a `Panel`, or to None where it does not apply, and a
line in `SECTIONS`. The page's links and its print layout follow from that list. A result that has
`sections()`, and perhaps `draw(figure)`, needs no template of its own: see `_over_budget`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse

from pdn.analysis.impedance.result import Impedance
from pdn.analysis.impedance.run import measure
from pdn.analysis.signoff import describe
from pdn.analysis.signoff.heat import MAPS
from pdn.analysis.signoff.pictures import draw_event
from pdn.analysis.signoff.result import Signoff
from pdn.analysis.signoff.split import Split
from pdn.analysis.signoff.windows import SIDES
from pdn.analysis.solving.damping import steady_state
from pdn.base.errors import InputError
from pdn.base.units import format_quantity, millivolts
from pdn.circuit.system import System
from pdn.load.outline import total
from pdn.plots import style
from pdn.review import decision
from pdn.review.chapters import Chapter
from pdn.review.explorer import explorer_data
from pdn.review.figures import HALF, WIDTH

_DIES_SHOWN = 6
_COUNTS_DRAWN = 4  # the others have their words and tables
_ARRAYS_SHOWN = 5
_HERTZ = np.geomspace(1e2, 2e9, 500)


class Panel(NamedTuple):
    """One section of the page."""

    anchor: str
    title: str
    template: str  # in assets/sections; it sees `values` as `own`, and the sign-off as `run`
    values: dict[str, Any]
    of_one_rail: bool = True  # on a board of several, its heading then names the rail


@dataclass(eq=False)
class Evidence:
    """A sign-off, with what more than one part of the page needs of it."""

    run: Signoff
    chapters: list[Chapter]

    @cached_property
    def conditions(self) -> list[decision.Condition]:
        return decision.conditions(self.run)

    @cached_property
    def split(self) -> Split:
        return self.run.split()

    @cached_property
    def swing(self) -> float:
        """Amperes from the load's lowest total to its highest."""
        load = total(self.run.rail_load)
        return float(np.ptp(np.append(load.initial, load.current)))

    @cached_property
    def impedance(self) -> Impedance | str:
        """Z for a current that spreads as the load's swing does, or why there is none."""
        run, swing = self.run, self.swing
        low, high, _ = run.drive.limits
        shares = ((high - low) if swing else np.ones_like(low)) * (run.system.drawn > 0)
        if not shares.any():
            return f"rail {run.rail} carries none of this load"
        port = run.system.B @ (shares / (shares @ run.system.drawn))
        circuit, notes = run.system.circuit, list[str]()
        if run.response and run.response.follows_voltage:
            middle = (low + high) / 2 * (run.system.drawn > 0)
            circuit = steady_state(run.system, run.response, middle)[0]
            amperes = format_quantity(float(middle @ run.system.drawn), "A")
            notes.append(f"the load's damping is taken halfway through its swing, at {amperes}")
        system = System.at_nodes(circuit, sparse.csc_array(port[:, None]), run.system.nodes)
        ohms = swing and run.limit_load_line + run.max_droop / swing
        dies, target = (maps.grid for maps in run.dies.values()), ((1.0, ohms),) if ohms else ()
        try:
            about: dict[str, Any] = {"board": run.board, "target": target, "notes": tuple(notes)}
            return measure(system, ("the load",), dies, _HERTZ, inputs={}, **about)
        except InputError as error:
            return str(error)

    def opening(self) -> dict[str, Any]:
        """Return what decision.html shows on the first screen."""
        run, impedance = self.run, None if isinstance(self.impedance, str) else self.impedance
        return {
            "outcome": decision.outcome(run, self.conditions),
            "details": decision.details(run),
            "cause": decision.cause(run, self.split, impedance),
            "places": {side: describe.place(getattr(run, f"worst_{side}"), run) for side in SIDES},
        }

    def panels(self) -> list[Panel]:
        return [panel for section in SECTIONS if (panel := section(self))]


def _explorer(evidence: Evidence) -> Panel:
    return Panel("timeline", "Timeline", "explorer.html", explorer_data(evidence.run))


def _rails(evidence: Evidence) -> Panel | None:
    if not (run := evidence.run).further:
        return None
    others = [
        {
            "rail": own,
            "words": [*describe.one_rail(own), describe.remarks(own)],
            "side": (side := decision.tighter_side(own)),
            "edge": partial(_draw_edge, own, side),
            "map": _on_axes(own.plot, overshoot=side == "overshoot"),
        }
        for own in run.further
    ]
    values = {"table": describe.rail_table(run), "others": others}
    return Panel("rails", "Rails", "rails.html", values, of_one_rail=False)


def _budget(evidence: Evidence) -> Panel:
    run = evidence.run
    heading, *rows = describe.phase_table(run)
    margins = [map(millivolts, condition.margins) for condition in evidence.conditions]
    phases = [(*row, *own) for row, own in zip(rows, margins, strict=False)]
    values = {
        "table": describe.budget_table(run),
        "sentences": [describe.voltage_sentence(run), *describe.pause_sentences(run)],
        "phases": [(*heading, "droop margin", "overshoot margin"), *phases],
        "edges": {side: partial(_draw_edge, run, side) for side in SIDES},
    }
    return Panel("budget", "Budget", "budget.html", values)


def _draw_edge(run: Signoff, side: str, figure: Figure) -> None:
    above, below = figure.subplots(2, sharex=True, height_ratios=(1, 2))
    draw_event(run, side, above, below)
    above.label_outer()
    if run.die_nodes > 1:
        style.legend_above(below)


def _die_maps(evidence: Evidence) -> Panel | None:
    run = evidence.run
    meshed = [name for name, maps in run.dies.items() if maps.grid.width]
    worst = sorted(meshed, key=lambda name: -run.dies[name].droop.max())[:_DIES_SHOWN]
    maps = []
    for grid in (run.dies[name].grid for name in meshed if name in worst):
        inches = float(np.clip(0.9 + 0.64 * HALF * WIDTH * grid.height / grid.width, 2.2, 3.6))
        for side in SIDES:
            draw = _on_axes(run.plot, die=grid.name, overshoot=side == "overshoot")
            maps.append((draw, side, inches))
    values = {"maps": maps, "dies": len(worst)}
    return Panel("die-map", "Die map", "maps.html", values) if maps else None


def _on_axes(plot: Callable[..., Any], **options: Any) -> Callable[[Figure], Any]:
    """Make what draws on axes fill a figure."""
    return lambda figure: plot(figure.subplots(), **options)


def _over_budget(evidence: Evidence) -> Panel | None:
    if not evidence.run.die().grid.width:
        return None
    return Panel("area", "Area over budget", "result.html", {"result": evidence.run.budget()})


def _clock(evidence: Evidence) -> Panel | None:
    run = evidence.run
    if not (run.response and (clock := run.response.clock)):
        return None
    seconds = partial(format_quantity, unit="s")
    lost = run.time_lost, run.least_time_lost, run.most_time_lost
    events = run.clock_events, run.least_clock_events, run.most_clock_events
    rows = [
        ("as played", "found", "least", "most"),
        ("events", *(f"{count:,}" for count in events)),
        ("time lost", *map(seconds, lost)),
        ("slowdown", *(f"{100 * time / (run.duration + time):.3g}%" for time in lost)),
    ]
    if run.tokens_per_second:
        tokens = run.tokens_per_second * (run.duration + run.time_lost)
        speeds = (tokens / (run.duration + lost[k]) for k in (0, 2, 1))
        rows.append(("tokens a second", *(f"{speed:,.6g}" for speed in speeds)))
    setting = (
        f"The clock slows by {100 * clock.stretch:.3g}%, {seconds(clock.latency)} after a sensor"
        f" droops past {millivolts(clock.threshold)}, and until {seconds(clock.hold)} after it"
        " recovers. The least and the most are with that threshold moved by the errors."
    )
    return Panel("clock", "Adaptive clock", "clock.html", {"setting": setting, "table": rows})


def _exceedance(evidence: Evidence) -> Panel | None:
    run = evidence.run
    counts = sorted(run.counts, key=lambda count: not count.is_limit)
    sentences = describe.pause_only_sentences(run)
    pictures = [
        {
            "Events against the threshold": _on_axes(count.plot),
            "Time against the threshold": _on_axes(count.plot, time=True),
        }
        | ({"Where it is passed": _on_axes(count.plot_map)} if count.has_map else {})
        for count in counts[:_COUNTS_DRAWN]
    ]
    values = {"counts": counts, "sentences": sentences, "pictures": pictures}
    return (
        Panel("exceedance", "How often", "exceedance.html", values) if counts or sentences else None
    )


def _currents(evidence: Evidence) -> Panel | None:
    if not (currents := evidence.run.currents):
        return None
    ranked = sorted(currents.mapped, key=lambda array: (-array.risk, -array.mean_current))
    busiest = {array.level: array for array in reversed(ranked)}.values()
    shown = [array.part for array in ranked if array.limit or array in busiest][:_ARRAYS_SHOWN]
    values = {
        "words": currents.sections(),
        "arrays": [
            {
                f"{name} in the {part}": _on_axes(currents.plot, array=part, current=kind)
                for kind, name in MAPS.items()
            }
            for part in shown
        ],
        "unjudged": any(not array.limit for array in currents.bumps),
        "every_array": len(currents.mapped),
        "losses": _on_axes(currents.plot_losses),
    }
    return Panel("currents", "Currents and heat", "currents.html", values, of_one_rail=False)


def _split(evidence: Evidence) -> Panel:
    return Panel("split", "Where the droop comes from", "split.html", {"split": evidence.split})


def _impedance(evidence: Evidence) -> Panel | None:
    """An impedance result that has a target, and is of this board, takes its place."""
    results = (chapter.result for chapter in evidence.chapters if not chapter.mismatch)
    if any(result.kind == "impedance" and result.target for result in results):
        return None
    found = evidence.impedance

    def draw(figure: Figure) -> None:
        assert isinstance(found, Impedance)
        found.plot(figure.subplots()).set_title("", loc="left")

    values = {"impedance": found, "swing": evidence.swing, "draw": draw}
    return Panel("impedance", "Impedance against target", "impedance.html", values)


def _assumptions(evidence: Evidence) -> Panel:
    values = {"remarks": describe.remarks(evidence.run)}
    return Panel("assumptions", "Assumptions and errors", "assumptions.html", values)


SECTIONS: tuple[Callable[[Evidence], Panel | None], ...] = (
    _explorer,
    _budget,
    _die_maps,
    _over_budget,
    _exceedance,
    _clock,
    _split,
    _impedance,
    _rails,
    _currents,
    _assumptions,
)
