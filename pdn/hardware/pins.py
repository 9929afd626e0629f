"""How a subcircuit's pins find their places, and pair up into ports."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from pdn.base.arrays import Floats, Ints
from pdn.base.errors import InputError, suggest
from pdn.base.spec import FilePath, Fraction, Spec, needs_unit, reads, writes
from pdn.base.text import read_once
from pdn.formats.pads import Pad, Side, read_header, read_pad_table
from pdn.hardware.geometry import SLACK

Offset = Annotated[float, Field(ge=-1, le=1), reads("m"), writes("m"), needs_unit(1, "m", "mm")]
Patterns = tuple[str, ...]


class PadFrame(Spec):
    """Takes a file's positions to a level's: mirrored, then shrunk, and then moved."""

    mirror: Literal["x", "y", "xy"] | None = None  # the coordinates that change sign
    shrink: Annotated[float, Field(gt=0), reads("")] = 1.0
    offset: tuple[Offset, Offset] = (0.0, 0.0)

    def place(self, pads: Sequence[Pad], size: tuple[float, float], key: str) -> Floats:
        """Return the pads' positions, (pads, 2), from the corner of a level of `size` metres."""
        signs = [-1 if axis in (self.mirror or "") else 1 for axis in "xy"]
        shrunk = np.array([(pad.x, pad.y) for pad in pads]) * signs * self.shrink
        for row in np.flatnonzero(np.isnan(shrunk).any(axis=1))[:1]:
            raise InputError(
                f"{key}: pin {pads[row].pin} has no position; give pads a table of pin, x and y"
            )
        placed, slack = shrunk + self.offset, SLACK * max(size)
        off = np.flatnonzero(((placed < -slack) | (placed > np.add(size, slack))).any(axis=1))
        if not off.size:
            return np.asarray(placed.clip(0, size))
        span = np.ptp(shrunk, axis=0)
        if (span > np.add(size, slack)).any():
            fix = "the pads span {:g} x {:g} mm, so check their unit and shrink".format(*1e3 * span)
        else:
            centred = (size - span) / 2 - shrunk.min(axis=0)
            fix = 'offset = ["{:.6g} mm", "{:.6g} mm"] centres them'.format(*1e3 * centred)
        x, y = 1e3 * placed[off[0]]
        raise InputError(
            f"{key}.offset: a pad of pin {pads[off[0]].pin} is at x = {x:g} mm, y = {y:g} mm, off"
            f" the {1e3 * size[0]:g} x {1e3 * size[1]:g} mm level; {fix}"
        )


class PinnedModel(Spec):
    """A SPICE subcircuit in a file, and which of its pins are on the rail."""

    file: FilePath
    subcircuit: str | None = None
    pads: FilePath | None = None  # a table, in place of the file's own header
    # Patterns of pins or nets, for those that the file does not put on the right side.
    supply_pins: Patterns = ()
    return_pins: Patterns = ()
    open_pins: Patterns = ()
    # How much more resistance its metal has in service than in the file; estimated unless given.
    resistance_rise: Fraction | None = None

    def read_pads(
        self,
        key: str,
        pins: Sequence[str],
        known: Mapping[str, Side] = {},
        elsewhere: Collection[str] = (),
    ) -> list[Pad]:
        """Return every pad with its side, and its pin in lower case. Refuse a pin with no pad.

        `pins` are the subcircuit's, `known` has the sides of some, and those in `elsewhere`
        need no pad.
        """
        source: Path = self.pads or self.file
        read = read_once(read_pad_table if self.pads else read_header, source)
        pads = [pad._replace(pin=pad.pin.lower()) for pad in read]
        for pin in sorted({pad.pin for pad in pads} - {"0", *pins})[:1]:
            raise InputError(
                f"{key}: {source.name} places {pin}, which is no pin of the subcircuit;"
                f" {suggest(pin, pins)}"
            )
        placed = {pad.pin for pad in pads}.union(elsewhere)
        unplaced = [Pad(pin, np.nan, np.nan) for pin in pins if pin not in placed]
        stated = self._stated_sides(key, [*pads, *unplaced])
        for pin in (pad.pin for pad in unplaced if pad.pin not in ("0", "gnd")):
            if stated.get(pin) != "open":
                raise InputError(
                    f"{key}.pads: pin {pin} of {self.file.name} has no place; give pads a table"
                    " with its pin, x and y, or list it in open_pins"
                )
        pads = [p._replace(side=stated.get(p.pin) or p.side or known.get(p.pin)) for p in pads]
        self._check_sides(key, pads, stated)
        return [*pads, *(pad._replace(side="open") for pad in unplaced if pad.pin in stated)]

    def _stated_sides(self, key: str, pads: Sequence[Pad]) -> dict[str, Side]:
        names = {(pad.pin, name.lower()) for pad in pads for name in (pad.pin, pad.net) if name}
        stated: dict[str, Side] = {}
        sides: tuple[Side, ...] = "supply", "return", "open"
        for side in sides:
            for pattern in map(str.lower, getattr(self, f"{side}_pins")):
                pins = [pin for pin, name in names if name == pattern or fnmatchcase(name, pattern)]
                if not pins:
                    fix = suggest(pattern, sorted({name for _, name in names}))
                    raise InputError(f"{key}.{side}_pins: no pin or net is {pattern!r}; {fix}")
                stated |= dict.fromkeys(pins, side)
        return stated

    def _check_sides(self, key: str, pads: Sequence[Pad], stated: Mapping[str, Side]) -> None:
        sides: dict[str, Side | None] = {}
        for pad in pads:
            if not pad.side or sides.setdefault(pad.pin, pad.side) != pad.side:
                raise InputError(
                    f"{key}: cannot tell whether pin {pad.pin} is a supply or a return; list it,"
                    " or its net, in supply_pins or return_pins"
                )
        supplies = [pad for pad in pads if pad.side == "supply"]
        if not supplies:
            raise InputError(f"{key}.supply_pins: no pin is a supply; list the rail's pins or net")
        nets = sorted({pad.net.lower() for pad in supplies if pad.net})
        if len(nets) > 1 and any(pad.pin not in stated for pad in supplies):
            raise InputError(
                f"{key}: has the supply nets {', '.join(nets[:8])}; list those of this rail in"
                " supply_pins, and the others in open_pins"
            )


class PadPort(NamedTuple):
    """A supply pin and a return pin, whose currents are equal and opposite."""

    supply: str
    back: str  # the return pin; "0" in a model that has none, and so holds loop values
    pads: Ints  # the supply pin's, as positions in the list of pads
    share: float  # of those pads; under 1 if the supply pin is in several ports
    returns: float  # how many of the return pin's pads are this port's


def pair_pins(pads: Sequence[Pad], positions: Floats) -> list[PadPort]:
    """Pair each supply pin with the return pin that most of its pads are nearest to.

    A return pin that none chooses makes a further port with the supply pin nearest to it.
    """
    members: dict[str, list[int]] = {}
    for number, pad in enumerate(pads):
        members.setdefault(pad.pin, []).append(number)
    supplies, returns = (
        [pin for pin, own in members.items() if pads[own[0]].side == side]
        for side in ("supply", "return")
    )
    if not returns:
        return [PadPort(pin, "0", np.array(members[pin]), 1, len(members[pin])) for pin in supplies]

    def nearest(seekers: list[str], others: list[str]) -> list[str]:
        from scipy.spatial import KDTree

        owner = np.repeat(np.arange(len(others)), [len(members[pin]) for pin in others])
        tree = KDTree(positions[np.concatenate([members[pin] for pin in others])])
        votes = (owner[tree.query(positions[members[pin]])[1]] for pin in seekers)
        return [others[np.bincount(own).argmax()] for own in votes]

    pairs = list(zip(supplies, nearest(supplies, returns), strict=True))
    chosen = {back for _, back in pairs}
    left = [pin for pin in returns if pin not in chosen]
    pairs += zip(nearest(left, supplies), left, strict=True)

    # A return pin's pads go to its ports by their supply pads, and then the reverse.
    served = dict.fromkeys(returns, 0)
    for supply, back in pairs:
        served[back] += len(members[supply])
    counts = [len(members[back]) * len(members[supply]) / served[back] for supply, back in pairs]
    total = dict.fromkeys(supplies, 0.0)
    for (supply, _), count in zip(pairs, counts, strict=True):
        total[supply] += count
    return [
        PadPort(supply, back, np.array(members[supply]), count / total[supply], count)
        for (supply, back), count in zip(pairs, counts, strict=True)
    ]


def pad_spacing(positions: Floats, size: tuple[float, float]) -> float:
    """Return the side, in metres, of the square that each of some pads serves on a level."""
    from scipy.spatial import KDTree

    distinct = np.unique(positions, axis=0)
    to_next = KDTree(distinct).query(distinct, k=2)[0][:, 1]  # infinite for a lone pad
    return float(min(np.median(to_next), np.sqrt(size[0] * size[1] / len(distinct))))
