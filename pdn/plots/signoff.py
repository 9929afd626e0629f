"""The parts of a sign-off's pictures, drawn from arrays."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from pdn.base.arrays import Array, Floats
from pdn.base.units import format_quantity, millivolts
from pdn.plots import style
from pdn.plots.margins import draw_limit
from pdn.plots.peaks import on_zoom

SIDES = {"droop": style.DROOP, "overshoot": style.OVERSHOOT}
# The workload, then the lesser items of a budget.
_ITEM_COLOURS = (style.DROOP, style.COLOURS[3], "0.45", "0.7", style.COLOURS[2], style.COLOURS[1])


def plot_supply(
    supply: Callable[[float, float], tuple[Floats, ...]],
    start: float,
    stop: float,
    limits: tuple[float, ...],
    allowed: tuple[float, ...],
    ax: Axes | None,
) -> Axes:
    """`supply(start, stop)` gives times, and the lowest and highest supply at each."""
    ax = style.axes(ax, figsize=(9, 3.2))
    drawn = draw_range(ax, *supply(start, stop))

    def redraw(start: float, stop: float) -> None:
        for artist in drawn:
            artist.remove()
        drawn[:] = draw_range(ax, *supply(start, stop))

    ax.margins(y=0.1)
    supply_axes(ax, "Time", limits, allowed)
    ax.set(xlim=style.time_span(start, stop), ylim=ax.get_ylim())
    on_zoom(ax, start, stop, redraw)
    return ax


def plot_surface(
    time: Floats,
    droop: Array,
    limits: tuple[float, ...],
    allowed: tuple[float, ...],
    ax: Axes | None,
) -> Axes:
    """`droop` is (times, ny, nx)."""
    ax, since = style.axes(ax), time - time[0]
    draw_range(ax, since, -droop.max(axis=(1, 2)), -droop.min(axis=(1, 2)))
    if droop[0].size > 1:
        style.legend_above(ax)
    ax.set_xlim(0, since[-1])
    supply_axes(ax, f"Time from {format_quantity(time[0], 's', 4)}", limits, allowed)
    return ax


def plot_items(
    items: Mapping[str, tuple[float, float]], limits: tuple[float, float], ax: Axes
) -> None:
    """Stack a budget's items, each a droop and an overshoot, against the two limits."""
    reached = np.zeros(2)
    for number, (name, volts) in enumerate(items.items()):
        colour = _ITEM_COLOURS[number % len(_ITEM_COLOURS)]
        ax.barh(range(2), volts, 0.5, reached, color=colour, label=style.literal(name))
        reached = reached + volts
    ax.vlines(limits, [-0.36, 0.64], [0.36, 1.36], style.LIMIT, "--", linewidth=1.5, label="limit")
    for row, (side, limit) in enumerate(zip(SIDES, limits, strict=True)):
        words = f"{side}: {millivolts(limit - reached[row], 1)} of margin"
        ax.text(0.01, row - 0.3, words, transform=ax.get_yaxis_transform(), va="bottom")
    ax.set(ylim=(1.45, -0.6), yticks=[], xlim=(None, 1.04 * max(*reached, *limits)))
    ax.spines["left"].set_visible(False)
    ax.locator_params("x", nbins=6)
    style.engineering(ax.xaxis, "", "V")
    ax.legend(frameon=False, ncols=3, loc="upper left", bbox_to_anchor=(0, -0.12), borderaxespad=0)


def plot_phases(volts: Mapping[str, float], side: str, limit: float | None, ax: Axes) -> Axes:
    """Draw each phase's worst on one side as a bar."""
    ax.bar([*map(style.literal, volts)], [*volts.values()], 0.5, color=SIDES[side])
    if limit is not None:
        ax.axhline(limit, color=style.LIMIT, linestyle="--")
    ax.set_xlim(-1, len(volts))
    style.engineering(ax.yaxis, f"Worst {side}", "V")
    return ax


def plot_split(parts: dict[str, float], ax: Axes | None) -> Axes:
    ax, volts = style.axes(ax), np.array(list(parts.values()))
    lengths, starts = np.append(volts, volts.sum()), np.append(volts.cumsum() - volts, 0)
    colours = ["0.6", *[style.DROOP] * (volts.size - 1), "0.25"]
    ax.barh(range(lengths.size), lengths, 0.6, starts, color=colours)
    for row, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        end = max(start, start + length), row
        ax.annotate(millivolts(length), end, (4, 0), textcoords="offset points", va="center")
    ax.set_yticks(range(lengths.size), [*map(style.literal, parts), "worst droop"])
    ends = np.append(starts, starts + lengths)
    ax.set(
        xlim=(ends.min(), ends.max() + 0.25 * (np.ptp(ends) or 1e-3)),
        ylim=(len(lengths) - 0.5, -0.5),
    )
    ax.locator_params("x", nbins=4)
    style.engineering(ax.xaxis, "Droop", "V")
    return ax


def plot_budget(margins: Floats, area: Floats, ax: Axes | None) -> Axes:
    """`margins` is (2, nodes), and `area` each node's share of the whole."""
    ax, shares = style.axes(ax), np.linspace(0, 1, 401)
    for own, (side, colour) in zip(margins, SIDES.items(), strict=True):
        order = own.argsort()
        ax.plot(np.interp(shares, area[order].cumsum(), own[order]), shares, colour, label=side)
    ax.axvline(0, color=style.LIMIT, linestyle="--", label="limit")
    style.legend_above(ax)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(ylabel="Area with less margin", ylim=(0, 1))
    ax.locator_params("x", nbins=6)
    style.engineering(ax.xaxis, "Margin", "V")
    return ax


def draw_range(ax: Axes, time: Floats, low: Floats, high: Floats) -> list[Artist]:
    line = partial(ax.plot, time, linewidth=1.3, scalex=False)
    return [
        ax.fill_between(time, low, high, color=style.DROOP, alpha=0.15, linewidth=0),
        *line(high, color=style.OVERSHOOT, label="highest node", visible=bool((high > low).any())),
        *line(low, color=style.DROOP, label="lowest node"),
    ]


def supply_axes(
    ax: Axes, time: str, limits: tuple[float, ...], allowed: tuple[float, ...] = ()
) -> None:
    """Label a supply against time, and draw the `limits` unless they would flatten it.

    `allowed` is the droop and the overshoot that the supply's own budget items leave for the load.
    """
    inner = (-allowed[0], allowed[1]) if allowed else limits
    reach = abs(ax.dataLim.intervaly).max()
    for limit, left in zip(limits, inner, strict=False):
        draw_limit(ax, limit, left, reach, style.LIMIT)
    ax.locator_params("x", nbins=5)
    style.engineering(ax.xaxis, time, "s")
    style.engineering(ax.yaxis, "Supply less rail", "V")
