"""Divides each of a load's channels among a board's blocks, and so among its rails.

A channel's current `I` is stated at the first rail's voltage `V_0`. If it stands for power, a block
with the share `w` of the channel, on a rail of `V`, draws

    w I V_0 / V

so that the power adds up. A load that was given in amperes keeps them, and the block draws `w I`.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pdn.base.arrays import Bools, Floats
from pdn.base.errors import InputError, suggest
from pdn.hardware.network import EVERY_KIND, Network, PlacedBlock
from pdn.load.program import KINDS, TOTAL, Basis, Load

_FIELDS = "kind", "name", "cluster"  # by which a channel names blocks; the first that fits wins


class Division(NamedTuple):
    """The amperes drawn for one ampere of a channel. One of the two is all zeros."""

    on_blocks: Floats  # of every rail in turn
    evenly: Floats  # (rails,), spread over each rail's dies


class _Floorplan:
    """Blocks, indexed by what a channel may call them: a load can have thousands of channels."""

    def __init__(self, blocks: Sequence[PlacedBlock]) -> None:
        self.blocks, self._weights = blocks, np.array([block.weight for block in blocks])
        self._named: dict[tuple[str, str], list[int]] = defaultdict(list)
        for number, block in enumerate(blocks):
            for field in _FIELDS:
                self._named[field, getattr(block, field).casefold()].append(number)

    def named_shares(self, wanted: str) -> Floats:
        chosen = np.zeros(len(self.blocks), dtype=bool)
        for field in _FIELDS:
            chosen[self._named.get((field, wanted), [])] = True
            if field == "kind" and wanted in KINDS:
                chosen[self._named.get((field, EVERY_KIND), [])] = True
            if chosen.any():
                return self.by_weight(chosen)
        return self.by_weight(chosen | (wanted == TOTAL))

    def by_weight(self, chosen: Bools) -> Floats:
        weights = self._weights * chosen
        weights = weights if weights.any() else chosen.astype(float)
        return np.asarray(weights / (weights.sum() or 1))


_FLOORPLANS: WeakKeyDictionary[Network, _Floorplan] = WeakKeyDictionary()  # of all the rails


def divide(network: Network, channel: str, basis: Basis) -> Division:
    """Give a channel to the blocks that it names, or else spread it evenly."""
    rails, wanted = network.every_rail(), channel.casefold()
    if network not in _FLOORPLANS:
        _FLOORPLANS[network] = _Floorplan([block for rail in rails for block in rail.blocks])
    floorplan, names = _FLOORPLANS[network], network.rail_names
    rail_of = np.repeat(np.arange(len(rails)), _block_counts(network))
    shares = floorplan.named_shares(wanted)
    feeding = [wanted in rail.kinds for rail in rails]
    if not any(feeding):
        feeding = [wanted == name for name in names] if network.rails else feeding
    if not shares.any() and any(feeding):
        shares = floorplan.by_weight(np.array(feeding)[rail_of] & (wanted not in KINDS))
    elif not shares.any():
        _check_channel(network, channel, floorplan.blocks, names if network.rails else [])
    evenly = np.array(feeding if any(feeding) else [rail.even_share for rail in rails], dtype=float)

    ratio = np.array([rails[0].voltage / rail.voltage for rail in rails])
    # Which part of a mix of watts and amperes is which has been lost, so it takes the larger.
    scale = {"power": ratio, "current": ratio**0, "mixed": np.maximum(ratio, 1)}[basis]
    return Division(shares * scale[rail_of], evenly * scale * (not shares.any()))


def block_amperes(network: Network, channel: str, load: Load) -> Floats:
    """Return what each of one rail's blocks draws for one ampere of a channel."""
    on_blocks = divide(network, channel, load.basis).on_blocks
    by_rail = np.split(on_blocks, np.cumsum(_block_counts(network))[:-1])
    return by_rail[network.rail_names.index(network.rail)]


def block_shares(network: Network, channel: str) -> Floats:
    """Share a channel among one rail's blocks alone; all zero if it has none and spreads evenly."""
    shares = _Floorplan(network.blocks).named_shares(channel.casefold())
    if not shares.any():
        _check_channel(network, channel, network.blocks, [])
    return shares


def _block_counts(network: Network) -> list[int]:
    return [sum(len(die.blocks) for die in rail.dies) for rail in network.every_rail()]


def _check_channel(
    network: Network, channel: str, blocks: Sequence[PlacedBlock], rails: list[str]
) -> None:
    """Refuse a name that means nothing here. One ladder has one load, which takes any name."""
    has_choice = rails or any(die.width for die in network.dies)
    if has_choice and channel.casefold() not in (TOTAL, *KINDS, *network.patterns):
        known = [*(block.name for block in blocks), *KINDS, *rails, TOTAL]
        raise InputError(
            f"{network.name}: the floorplan has no block for the workload's channel"
            f" {channel!r}; {suggest(channel, known)}"
        )
