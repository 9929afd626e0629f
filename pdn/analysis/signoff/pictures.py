"""A sign-off's pictures: its timeline, its die maps, and the overview that `--plot` saves."""

from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdn.analysis.signoff.currents import pause_current, stretch_current
from pdn.analysis.signoff.events import landmarks
from pdn.analysis.signoff.margins import Budget
from pdn.analysis.signoff.record import SignoffRecord
from pdn.analysis.signoff.timeline import end_of, supply_range
from pdn.analysis.signoff.windows import SIDES
from pdn.base.units import format_quantity, millivolts
from pdn.load.divisions import divisions
from pdn.plots import style
from pdn.plots.die import draw_judged
from pdn.plots.load import draw_current, phase_strip
from pdn.plots.signoff import draw_range, plot_items, plot_phases, plot_supply, supply_axes

_TOKENS_SHOWN = 5  # after the step from prefill to decode
_LEGEND_PLACE: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 0.99), "borderpad": 0}
_VERDICT_COLOURS = {"pass": "#00715a", "fail": "#b93c00", "inconclusive": "#7a6200"}


def plot_timeline(run: SignoffRecord, ax: Axes | None) -> Axes:
    supply = partial(supply_range, run)
    return plot_supply(supply, 0.0, end_of(run), run.limits, run.load_limits, ax)


def plot_die_map(run: SignoffRecord, side: str, die: str | None, ax: Axes | None) -> Axes:
    """Judge each node against what the rest of the budget allows the workload as played."""
    worst, allowed = getattr(run, f"worst_{side}"), run.allowance[SIDES[side]]
    ax, grid = style.axes(ax), run.die(die or worst.die).grid
    if not grid.width:
        volts = {phase.name: getattr(phase, side) for phase in run.phases}
        return plot_phases(volts, side, allowed if run.limits else None, ax)
    margins = Budget.of(run).margins
    every = {name: allowed - own[SIDES[side]] for name, own in zip(run.dies, margins, strict=True)}
    reach = min(map(np.min, every.values())), max(map(np.max, every.values()))
    label = f"Worst {side}" + (" from the load line" if run.limit_load_line else "")
    draw_judged(ax, grid, every[grid.name], label, reach, allowed)
    if worst.die == grid.name and run.limits:
        look: dict[str, Any] = {"color": "#fefefe", "mec": "#111111", "ms": 8, "clip_on": False}
        ax.plot(worst.x * 1e3, worst.y * 1e3, "X", **look)
    return ax


def leading_side(run: SignoffRecord) -> str:
    """Return the side to show first: "droop", unless the overshoot does most to deny a pass."""
    denies = run.verdict != "pass" and run.overshoot_margin < run.droop_margin
    return "overshoot" if denies else "droop"


def deciding_event(run: SignoffRecord, side: str) -> str:
    """Name the stored event with the worst droop, or overshoot: a pause, or the load as played."""
    name = "pause" if side == "droop" else "pause_overshoot"
    is_worse = name in run.pauses and run.pauses[name].volts > getattr(run, side) + run.error
    return name if is_worse else f"worst_{side}"


def save_overview(run: SignoffRecord, path: str | Path) -> None:
    """Save the load and the supply at three depths, over the die map, the budget and the phases."""
    run = run.tightest_first()
    die_words = f"Rail {run.rail} (tightest)" if run.further else "The die"
    with matplotlib.style.context(["default", style.LOOK]):
        figure = Figure(figsize=(12, 7.6), layout="constrained")
        figure.suptitle(
            style.literal(
                f"{run.verdict.upper()}: {run.workload} on {run.board}. {die_words} sees from"
                f" {millivolts(run.lowest_voltage, 1)} to {millivolts(run.highest_voltage, 1)},"
                f" with edges of {format_quantity(run.edge_time, 's')}."
            ),
            x=0.006,
            ha="left",
            fontsize=13,
            wrap=True,
            fontweight="bold",
            color=_VERDICT_COLOURS[run.verdict],
        )
        rows = figure.add_gridspec(2, height_ratios=(1.25, 1))
        above, below = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
        stretches = _stretches(run)
        panels = above.subplots(2, len(stretches) + 1, sharex="col", sharey="row")
        for (title, ends), column in zip(stretches.items(), panels.T, strict=False):
            _draw_stretch(run, *ends, *column)
            column[0].set_title(title, loc="left")
        side = leading_side(run)
        draw_event(run, side, *panels[:, -1])
        panels[0, 0].set_ylim(bottom=min(0, panels[0, 0].dataLim.ymin))
        for ax in panels[:, 0]:
            if ax.get_legend_handles_labels()[0] and (ax is panels[0, 0] or run.die_nodes > 1):
                ax.legend(frameon=False, ncols=2, fontsize="small", **_LEGEND_PLACE)
        for ax in panels.flat:
            ax.label_outer()

        die, budget, table = below.subplots(
            1, 3, width_ratios=(1.1, 1.1, 1), gridspec_kw={"wspace": 0.08}
        )
        plot_die_map(run, side, None, die)
        items = {item.item: (item.droop, item.overshoot) for item in run.budget_items}
        plot_items(items, (run.max_droop, run.max_overshoot), budget)
        budget.set_title("The budget", loc="left")
        _draw_table(run, table)
        style.save(figure, path)


def _stretches(run: SignoffRecord) -> dict[str, tuple[float, float]]:
    """Choose the whole run, and if it has one, the step into decode with the first few tokens."""
    load = run.drive.load
    found = {"The whole run": (0.0, end_of(run))}
    if step := landmarks(load).get("transition"):
        first = divisions(load, step * (1 + 1e-9), step * (1 + 2e-9), 2).get("token", [])
        after = _TOKENS_SHOWN * (first[-1].stop - step) if first else step
        ends = max(step - after / 2, 0.0), min(step + after, run.duration)
        found["From prefill into the first tokens"] = ends
    return found


def _draw_stretch(run: SignoffRecord, start: float, stop: float, above: Axes, below: Axes) -> None:
    load = run.rail_load
    draw_current(above, *stretch_current(load, start, stop))
    if len(run.phases) > 1:
        phase_strip(above, load.spans, (start, stop))
    draw_range(below, *supply_range(run, start, stop))
    supply_axes(below, "Time", run.limits, run.load_limits)
    below.set_xlim(style.time_span(start, stop))


def draw_event(run: SignoffRecord, side: str, above: Axes, below: Axes) -> None:
    """Draw the load over the supply, in the event that decides one side."""
    surface = run.stored_event(name := deciding_event(run, side))
    start, stop = surface.time[[0, -1]]
    origin = 0.0 if name in run.pauses else start
    if name in run.pauses:
        current = pause_current(run.pauses[name], start, stop)
    else:
        current = stretch_current(run.rail_load, start, stop)
    draw_current(above, current.time - origin, current.line)
    low, high = -surface.droop.max(axis=(1, 2)), -surface.droop.min(axis=(1, 2))
    draw_range(below, surface.time - origin, low, high)
    since = "the start of the pause" if name in run.pauses else format_quantity(start, "s", 4)
    supply_axes(below, f"Time from {since}", run.limits, run.load_limits)
    below.set_xlim(start - origin, stop - origin)
    above.set_title(
        f"The worst {side}" + (", in a pause" if name in run.pauses else ""), loc="left"
    )


def _draw_table(run: SignoffRecord, ax: Axes) -> None:
    rows = [("", "droop", "overshoot")]
    for phase in run.phases:
        volts = millivolts(phase.droop, 1), millivolts(phase.overshoot, 1)
        rows.append((style.literal(phase.name), *volts))
    if run.pauses:
        droop, overshoot = (millivolts(pause.volts, 1) for pause in run.pauses.values())
        rows.append(("worst pause", droop, overshoot))
    if run.load_limits[0] < run.max_droop:
        kept = np.subtract((run.max_droop, run.max_overshoot), run.load_limits)
        rows.append(("rest of budget", millivolts(kept[0], 1), millivolts(kept[1], 1)))
    rows.append(("limit", millivolts(run.max_droop, 1), millivolts(run.max_overshoot, 1)))
    rows.append(("margin", millivolts(run.droop_margin, 1), millivolts(run.overshoot_margin, 1)))
    ax.set_title("Each phase's worst", loc="left")
    ax.set_axis_off()
    line = min(0.14, 1 / len(rows))
    for number, (name, *cells) in enumerate(rows):
        y, weight = 1 - line * (number + 0.7), "bold" if number == len(rows) - 1 else "normal"
        ax.text(0, y, name, fontweight=weight)
        for x, cell in zip((0.64, 0.98), cells, strict=True):
            ax.text(x, y, cell, ha="right", fontweight=weight)
        ax.axhline(y - 0.3 * line, color="0.85", linewidth=0.8)
    ax.set(xlim=(0, 1), ylim=(0, 1))
