"""Saves a board's meshed planes as a Touchstone file, with a board file that reads it back."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tomli_w

from pdn.arrays import Complexes
from pdn.circuit.branches import GROUND, CircuitBuilder, Taps
from pdn.errors import InputError
from pdn.files import check_output, replacing
from pdn.formats.touchstone import write_touchstone
from pdn.hardware.assembly import add_banks
from pdn.hardware.extracted import SUPPLY, Port, Tie
from pdn.hardware.fitted.extraction import SWEEP
from pdn.hardware.fitted.sampling import port_impedances
from pdn.hardware.levels import Region
from pdn.hardware.spec import Board
from pdn.hardware.stack import Stack
from pdn.spec import split_settings
from pdn.text import files_read, printable

REFERENCE = 0.01  # Ohm; near a rail's own impedance, so that other tools keep their precision
_SENSE = "sense"
_REGIONS = {"pcb": 3, "package": 5}  # the voltage varies far more beneath a die


@dataclass(frozen=True)
class Saved:
    """The files that `extract` wrote."""

    board: Path
    touchstone: Path
    ports: tuple[str, ...]

    def summary(self) -> dict[str, Any]:
        return {"board": str(self.board), "touchstone": str(self.touchstone), "ports": self.ports}

    def __str__(self) -> str:
        return printable(f"Wrote {self.touchstone}, and {self.board}, a board that uses it")

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def extract(
    board: Board | str | Path,
    output: str | Path,
    *,
    up_to: Literal["pcb", "package"] | None = None,
    regions: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Saved:
    """Save the lower levels of a board, with their banks, as S-parameters up to 1 GHz.

    Parameters
    ----------
    output
        The board file to write. The Touchstone file goes beside it, as `.sNp`.
    up_to
        The highest level to save: by default the lowest that there is.
    regions
        How many ports there are along each side of whatever that level carries: by default 3
        on a pcb and 5 on a package.
    """
    with files_read() as inputs:
        whole = Board.open(board, *split_settings(settings, "board"))
    top = up_to or ("pcb" if whole.pcb else "package")
    names = [placed.name for placed in whole.stack]
    if top not in names or whole.extracted:
        raise InputError(f"{board}: give a board with a meshed [{top}] and nothing extracted yet")
    regions = _REGIONS[top] if regions is None else regions
    if not 1 <= regions <= 6:
        raise InputError(f"regions: is {regions}; give from 1 to 6")
    if (path := Path(output)).suffix.lower() != ".toml":
        raise InputError(f"{path}: name the board file to write, ending in .toml")
    check_output(path, inputs := [*inputs, *whole.files()])
    whole, saved = whole.compensated(), names[: names.index(top) + 1]
    table = _without(whole, saved, regions)
    outlines = {placed.name: placed.outline for placed in whole.stack}
    network = table["extracted"][top]
    ties = [tie for port in network["ports"] for tie in Port(**port).ties(outlines)]
    touchstone = check_output(path.with_suffix(f".s{len(ties)}p"), inputs)
    network["file"] = touchstone.name
    Board.open(table)
    labels = tuple(
        f"{to} {box.x * 1e3:g} mm, {box.y * 1e3:g} mm" if box else to for to, box in ties
    )
    write_touchstone(touchstone, SWEEP, _scattering(whole, saved, ties), "S", REFERENCE, labels)
    with replacing(path) as scratch:
        scratch.write_text(tomli_w.dumps(table), "utf-8")
    return Saved(path, touchstone, labels)


def _without(board: Board, saved: list[str], regions: int) -> dict[str, Any]:
    """Return a board's table, with ports in place of the `saved` levels and their banks."""
    table = board.model_dump(mode="json", exclude_none=True, exclude=set(saved))
    table["bank"] = {k: bank for k, bank in table["bank"].items() if bank["level"] not in saved}
    ports: list[dict[str, Any]] = [{"to": SUPPLY}]
    if regulator := table.get("regulator"):
        del regulator["place"]
        if regulator.get("sense", {}).get("at") in saved:
            regulator["sense"] = {"at": _SENSE}
            ports.append({"to": _SENSE})
    carried = [placed.name for placed in board.stack if placed.on == saved[-1]]
    ports += [{"to": name, "columns": regions, "rows": regions} for name in carried]
    return table | {"extracted": {saved[-1]: {"ports": ports}}}


def _scattering(board: Board, saved: list[str], ties: list[Tie]) -> Complexes:
    # The other levels only say where the saved ones are meshed finely, and where ports go.
    builder, others = CircuitBuilder(), [p.name for p in board.stack if p.name not in saved]
    stack = Stack(builder, board.stack, apart=others)
    add_banks(builder, {k: b for k, b in board.bank.items() if b.level in saved}, stack, {}, [])
    taps = [_taps(board, stack, builder, tie) for tie in ties]
    circuit = builder.build()
    ports = np.zeros((circuit.unknowns + 1, len(taps)))
    for column, (nodes, weights) in zip(ports.T, taps, strict=True):
        np.add.at(column, nodes, weights)
    kept = np.ones(circuit.unknowns, dtype=bool)
    for name in others:
        kept[stack.meshes[name].nodes] = False
    own = abs(circuit.incidence).T @ kept > 0
    circuit = replace(
        circuit,
        incidence=circuit.incidence[kept][:, own],
        controlled=circuit.controlled[kept][:, kept],
        **{key: getattr(circuit, key)[own] for key in ("resistance", "inductance", "elastance")},
    )
    impedance = port_impedances(circuit, ports[:GROUND][kept], SWEEP, 1 / REFERENCE)
    return 2 * impedance / REFERENCE - np.eye(len(taps))


def _taps(board: Board, stack: Stack, builder: CircuitBuilder, tie: Tie) -> Taps:
    """Return where a port's current enters the saved levels."""
    regulator, lowest = board.regulator, board.stack[0]
    if tie.box:
        placed = stack.levels[tie.to]
        assert placed.on
        base, (x, y, width, height) = stack.levels[placed.on].outline, tie.box
        x, y = (max(placed.outline[a] - base[a], 0) + at for a, at in enumerate((x, y)))
        nodes, shares = stack.spread(
            placed.on, (Region(x=x, y=y, width=width, height=height),), "regions"
        )
        return Taps(nodes, shares)
    if tie.to == _SENSE:
        assert regulator and regulator.sense
        return stack.point(
            regulator.sense.at, regulator.sense.x, regulator.sense.y, "regulator.sense"
        )
    if not lowest.level.bumps:
        return stack.feed(
            lowest.name, regulator.place if regulator else "around", "regulator.place"
        )
    taps = Taps(builder.add_nodes(1)[None], np.ones((1, 1)))
    stack.add_bumps(lowest, taps)
    return taps
