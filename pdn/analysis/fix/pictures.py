"""The picture of a search for a fix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from pdn.analysis.fix.trials import Trial
from pdn.plots import style
from pdn.plots.margins import short_label


def plot_trials(
    trials: Sequence[Trial], chosen: tuple[float, float] | None, board: str, ax: Axes | None
) -> Axes:
    """Draw every trial, and for each remedy the best margin that a cost has bought.

    `chosen` is the cost of the fix and its margin in volts.
    """
    ax = style.axes(ax)
    remedies = dict.fromkeys(trial.remedy for trial in trials)
    for remedy, colour in zip(remedies, style.COLOURS, strict=False):
        cost, margin = np.array([(t.cost, t.margin) for t in trials if t.remedy == remedy]).T
        ax.scatter(cost, margin, 12, colour, alpha=0.5)
        ax.step(cost, np.maximum.accumulate(margin), where="post", color=colour, label=remedy)
    if chosen:
        ax.plot(*chosen, "k*", markersize=14, label="chosen")
    ax.axhline(0, color=style.LIMIT, linestyle="--", label="limit")
    if set(remedies) - {"capacitors"}:
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set_xlabel("Throughput lost or latency added, whichever is more, plus energy added")
    else:
        ax.set_xlabel("Cost of the added capacitors (the board file's currency)")
    ax.set_title(f"Changes tried on {short_label(board)}", loc="left")
    style.engineering(ax.yaxis, "Margin less errors", "V")
    style.legend_beside(ax)
    return ax
