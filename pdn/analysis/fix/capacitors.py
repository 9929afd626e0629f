"""The hardware remedy: more capacitors, within each bank's sites."""

from dataclasses import dataclass

import numpy as np

from pdn.analysis.common.keys import numbers
from pdn.analysis.fix.planes import Point
from pdn.analysis.fix.search import CountSearch
from pdn.analysis.fix.trials import Change, Margins, Slopes, bank_counts, widest_limit
from pdn.base.arrays import Floats
from pdn.base.errors import InputError
from pdn.hardware.board import Board

MAX_BANKS = 48
_FEW, _FEW_THAT_PAUSE = 500, 40  # trials of a ladder that take a few seconds
_GROWTH = 10  # times its count: the room that a bank is taken to have if it states none


@dataclass(frozen=True)
class GrowableBank:
    """A bank, or a ladder's shunt, that can grow."""

    key: str  # such as "board.bank.bulk"
    count: int
    sites: int
    price: float


class MoreCapacitors:
    name = "capacitors"

    def __init__(self, board: Board, may_pause: bool) -> None:
        self.banks_with_room, self.notes = _banks_with_room(board)
        if len(self.banks_with_room) > MAX_BANKS:
            raise InputError(f"{board.name}: over the limit of {MAX_BANKS} banks with spare sites")
        self._limit = max(widest_limit(board), 1e-3)
        count, sites, price = (
            np.array([getattr(bank, name) for bank in self.banks_with_room])
            for name in ("count", "sites", "price")
        )
        self._meshed = bool(board.stack)
        few = 0 if self._meshed else _FEW_THAT_PAUSE if may_pause else _FEW
        self._search = (
            CountSearch(count, sites - count, price, few) if self.banks_with_room else None
        )

    def cost(self, change: Change) -> float:
        """The price of the added parts."""
        prices = (bank.price * (count - bank.count) for bank, count in self.grown(change))
        return float(f"{sum(prices):.12g}")

    def grown(self, change: Change) -> list[tuple[GrowableBank, int]]:
        """Return each bank that a change adds to, with its new count."""
        counts = dict(change)
        return [
            (o, counts[f"{o.key}.count"])
            for o in self.banks_with_room
            if f"{o.key}.count" in counts
        ]

    @property
    def most(self) -> Change:
        """Every site filled."""
        return tuple((f"{bank.key}.count", bank.sites) for bank in self.banks_with_room)

    def cheapest(self, margins: Margins, slopes: Slopes | None = None) -> Change:
        """A ladder's trials are quick, so it gets the wider search, which needs no slopes."""
        if not self._search:
            return ()

        def scaled(added: Point) -> Floats:
            return margins(self._change(added)) / self._limit

        def scaled_slopes(added: Point, margin: int) -> Floats:
            assert slopes
            return slopes(self._change(added), margin, [key for key, _ in self.most]) / self._limit

        sloped = scaled_slopes if slopes and self._meshed else None
        return self._change(self._search.cheapest(scaled, sloped))

    def _change(self, added: Point) -> Change:
        pairs = zip(self.banks_with_room, added, strict=True)
        return tuple((f"{bank.key}.count", bank.count + more) for bank, more in pairs if more)


def _banks_with_room(board: Board) -> tuple[list[GrowableBank], list[str]]:
    """Return the banks with room, and whatever had to be assumed about them.

    A board that states no sites, or no costs, gets a default for them. One that states some has
    left the other banks out on purpose.
    """
    values = numbers(board, "board.")
    banks = [key.removesuffix(".count") for key in bank_counts(board)]
    sites, prices = (
        {bank: values[f"{bank}.{key}"] for bank in banks if f"{bank}.{key}" in values}
        for key in ("sites", "cost")
    )
    notes = []
    if banks and not sites:
        sites = {bank: _GROWTH * max(values[f"{bank}.count"], 1) for bank in prices or banks}
        notes.append(f"the board states no sites, so a bank may grow to {_GROWTH} times its count")
    if banks and not prices:
        prices = dict.fromkeys(banks, 1.0)
        notes.append("the board states no costs, so every capacitor costs 1")
    notes += [
        f"{bank} is left as it is; give it both cost and sites to let it grow"
        for bank in banks
        if bank not in sites or bank not in prices
    ]
    stated = [
        GrowableBank(bank, int(values[f"{bank}.count"]), int(sites[bank]), prices[bank])
        for bank in banks
        if bank in sites and bank in prices
    ]
    return [bank for bank in stated if bank.sites > bank.count], notes
