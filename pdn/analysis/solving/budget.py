"""The voltage budget: everything that counts against a rail's limits, item by item.

    margin = limit - (workload + pause + set point tolerance + ripple + reserve + bad ends)

on the droop side and on the overshoot side. The first item counts from the limits' reference, and
may be negative. The others only ever add. `bad_ends.py` has the last ones.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pdn.analysis.solving.ripple import rail_ripples
from pdn.base.arrays import Floats
from pdn.base.units import millivolts
from pdn.hardware.board import Board

WORKLOAD, PAUSE, TOLERANCE, RIPPLE = "workload", "pause", "set point tolerance", "ripple"


@dataclass(frozen=True)
class BudgetItem:
    """What one cause takes from each limit, in volts."""

    item: str
    droop: float
    overshoot: float


def supply_items(board: Board, rail: str = "") -> tuple[BudgetItem, ...]:
    """Return the items that hold under any load, on one rail; by default, on the first."""
    return supply_items_by_rail(board)[board.supply(rail).name]


def supply_items_by_rail(board: Board) -> dict[str, tuple[BudgetItem, ...]]:
    """Return each rail's items that hold under any load, leaving out those that it lacks."""
    ripples, found = rail_ripples(board), {}
    for own in board.supplies:
        set_point_error = own.regulator.tolerance * own.set_point if own.regulator else 0.0
        items = (
            BudgetItem(TOLERANCE, set_point_error, set_point_error),
            BudgetItem(RIPPLE, *ripples[own.name]),
            BudgetItem("reserve", own.limits.reserve, own.limits.reserve),
        )
        found[own.name] = tuple(item for item in items if item.droop or item.overshoot)
    return found


def total(items: Iterable[BudgetItem]) -> Floats:
    """Add up the droop column and the overshoot column."""
    return sum((np.array([item.droop, item.overshoot]) for item in items), start=np.zeros(2))


def supply_sentence(items: tuple[BudgetItem, ...]) -> str:
    """Say what `supply_items` took from a result's margins, or nothing if there are none."""
    if not items:
        return ""
    droop, overshoot = (millivolts(volts) for volts in total(items))
    names = ", ".join(item.item for item in items)
    return f"The margins allow {droop} of droop and {overshoot} of overshoot for: {names}."
