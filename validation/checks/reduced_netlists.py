"""Reduced netlists against the stepper and ngspice.

Seeded decks of five families run with `--engine reduced`: meshes, meshes behind a board and a
package, ringing lines, stiff ladders and small circuits. Among them are supplies that move, loops
of inductors, coupled inductors, loads that meet only inductors, and currents as outputs. Every
other one prints just seven rows. A deck that the engine declines is not counted.

The stepper runs each with 4,200 rows. Each family's row gives the largest share of the stated error
that any output uses, at a printed time or in an extreme that the stepper passed, after allowing
for the stepper's own. ngspice takes
20,000 steps or more, and its row is in shares of each output's swing.
"""

import tempfile
from pathlib import Path

import numpy as np

import pdn
from pdn.analysis.spice.grids import nearest
from validation import ngspice
from validation.decks import FAMILIES, random_deck
from validation.evidence import Row

PROGRAM = ngspice.PROGRAM
SLOW = True
SEEDS, NGSPICE_SEEDS = range(100, 120), range(100, 104)
FINE_ROWS = 4200  # a multiple of both counts of rows


def solved(deck: str, stop: float, rows: int, engine: str):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "deck.cir"
        path.write_text(f"{deck}\n.tran {stop / rows!r} {stop!r}\n")
        return pdn.spice(path, engine=engine).first


def share_of_stated_error(family: str, seed: int) -> float:
    deck, stop = random_deck(family, seed)
    rows = 7 if seed % 2 else 100
    ours, theirs = solved(deck, stop, rows, "reduced"), solved(deck, stop, FINE_ROWS, "stepper")
    time = np.linspace(0, stop, rows + 1)
    at_rows = ours.values[nearest(ours.axis, time)] - theirs.values[nearest(theirs.axis, time)]
    beyond = [ours.extremes[0] - theirs.extremes[0], theirs.extremes[1] - ours.extremes[1]]
    return float(((np.vstack([abs(at_rows), *beyond]) - theirs.error) / ours.error).max(initial=0))


def share_of_swing(family: str, seed: int) -> float:
    deck, stop = random_deck(family, seed)
    ours = solved(deck, stop, 100, "reduced")
    cards = deck.rpartition("\n")[0] + f"\n.tran {stop / 100} {stop} 0 {stop / 20_000}"
    steps, *theirs = ngspice.vectors(cards + "\n.options method=gear reltol=1e-6", *ours.names)
    time = np.linspace(0, stop, 101)
    theirs = np.column_stack([np.interp(time, steps, column) for column in theirs])
    difference = ours.values[nearest(ours.axis, time)] - theirs
    return float((abs(difference) / np.ptp(ours.extremes, axis=0)).max())


def shares(measure, families, seeds) -> list[float]:
    found = []
    for family in families:
        for seed in seeds:
            try:
                found.append(measure(family, seed))
            except pdn.InputError as error:
                if "no reduced model" not in str(error):
                    raise
    return found


def run():
    for family in FAMILIES:
        found = shares(share_of_stated_error, [family], SEEDS)
        what = f"{family.capitalize()}, {len(found)} of {len(SEEDS)} decks: of the stated error"
        yield Row(what, 0, max(found), "%", 1)
    found = shares(share_of_swing, ["mesh", "stack", "lumped"], NGSPICE_SEEDS)
    yield Row(f"{len(found)} decks against ngspice: of the swing", 0, max(found), "%", 2e-4)
