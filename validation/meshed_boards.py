"""Draws plausible meshed boards and loads, and finds what each does on a far finer model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

import pdn
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.solution import Solution
from pdn.hardware.assembly import assemble
from pdn.load.program import Load

FAMILIES = "patches", "slots", "edge blocks", "coarse meshes", "sparse bumps"
TOLERANCE = 5e-5  # V, of the reference
RAIL = {"voltage": 0.8, "max_droop": 0.7, "max_overshoot": 0.7}  # so that nothing is refined
FINE_PLANE, FINE_DIE = 40, 64  # before grading adds its cells
CELLS_A_CONTACT, CELLS_A_PITCH = 4, 24  # at least, on the coarser of two grids with real bumps


class Case(NamedTuple):
    """A board, and a load of one current for each of its blocks."""

    family: str
    board: pdn.Board
    time: np.ndarray
    amperes: dict[str, np.ndarray]

    @property
    def load(self) -> Load:
        columns = np.column_stack(list(self.amperes.values()))
        return Load.from_points(self.time, columns, tuple(self.amperes))


class Outcome(NamedTuple):
    """How one sign-off compares with its reference."""

    family: str
    used: float  # how far the reference is beyond the droop or overshoot, over the stated errors
    stated: float  # the stated errors over the droop


def draw_cases(seed: int, count: int, mixing: float = 0.0) -> Iterator[Case]:
    """Yield cases of each family in turn. `mixing` is the chance of each other family's feature."""
    for number in range(count):
        random, family = np.random.default_rng([seed, number]), FAMILIES[number % len(FAMILIES)]
        yield _bare_die(random) if family == "sparse bumps" else _stack(random, family, mixing)


def outcome(case: Case) -> Outcome:
    run = pdn.signoff(case.board, case.load)
    stated = run.error + run.mesh_error
    shortfall = (reference(case) - [run.droop, run.overshoot]).max()
    return Outcome(case.family, float(shortfall / stated), stated / run.droop)


def reference(case: Case) -> np.ndarray:
    """Return the droop and the overshoot, in volts, on converged meshes or with real bumps."""
    if case.family == "sparse bumps":
        return np.array([droop_with_real_bumps(case.board, case.amperes), -np.inf])
    return on_converged_meshes(case.board, case.load)


def on_converged_meshes(given: pdn.Board, load: Load) -> np.ndarray:
    """Return the droop and the overshoot with every level meshed finely, and dies graded too."""

    def extremes(factor: float) -> np.ndarray:
        board = given.with_meshes(lambda _: round(factor * FINE_PLANE))
        board = board.with_meshes(lambda _: round(factor * FINE_DIE), only=["die"])
        return Solution.of(Problem.of(assemble(board, graded_dies=True), load), TOLERANCE).extremes

    fine, half = extremes(1), extremes(0.5)
    # Richardson's extrapolation at second order, wherever it makes the reference worse.
    return fine + (fine - half).clip(0) / 3


def droop_with_real_bumps(board: pdn.Board, amperes: dict[str, np.ndarray]) -> float:
    """Return the worst DC droop of a square die on round contacts, extrapolated from two grids."""
    bumps = board.die.bumps
    pitch = bumps.pitch * np.sqrt(2 / bumps.site_share)
    cells = max(round(CELLS_A_CONTACT * pitch / bumps.diameter), CELLS_A_PITCH)
    coarse, fine = (_on_contacts(board, amperes, count) for count in (cells, 2 * cells))
    return fine + (fine - coarse) / 3


def _on_contacts(board: pdn.Board, amperes: dict[str, np.ndarray], cells_a_pitch: int) -> float:
    """Solve by finite differences, with each link that meets a contact shortened to its rim."""
    die = board.die
    heating = 1 + 3.93e-3 * (die.temperature - 20)
    pitch, side = die.bumps.pitch * np.sqrt(2 / die.bumps.site_share), die.width
    across = round(side / pitch)
    lines = np.linspace(0, side, across * cells_a_pitch + 1)
    own, offset = np.divmod((lines[1:] + lines[:-1]) / 2, pitch)
    to_rim = np.hypot(*np.meshgrid(offset - pitch / 2, offset - pitch / 2)) - die.bumps.diameter / 2
    bump = (own[:, None] * across + own).astype(int)
    # The cells of each contact are one node, and those nodes come first.
    free = to_rim > 0
    node = np.where(free, across**2 + free.cumsum().reshape(free.shape) - 1, bump)
    start, end = (np.r_[node[part].ravel(), node.T[part].ravel()] for part in _ENDS)
    first, last = (np.r_[to_rim[part].ravel(), to_rim.T[part].ravel()] for part in _ENDS)
    outer, inner = np.maximum(first, last), np.minimum(first, last)
    squares = np.divide(outer, outer - inner, np.ones(outer.size), where=(outer > 0) & (inner <= 0))
    identity = sparse.eye_array(node.max() + 1, format="csr")
    links, contacts = identity[start] - identity[end], identity[: across**2]
    conductance = links.T @ sparse.diags_array(1 / (die.sheet_resistance * squares)) @ links
    conductance += contacts.T @ contacts / (2 * die.bumps.resistance)

    drawn = np.zeros(free.shape)
    for block in die.blocks:
        x = np.diff(lines.clip(block.x, block.x + block.width)) / block.width
        y = np.diff(lines.clip(block.y, block.y + block.height)) / block.height
        drawn += amperes[block.name].max() * np.outer(y, x)
    volts = spsolve(conductance.tocsc(), np.bincount(node.ravel(), drawn.ravel()))
    return heating * volts.max() + drawn.sum() * board.stage[0].series.resistance


_ENDS = np.s_[:-1], np.s_[1:]


def _between(random: np.random.Generator, low: float, high: float) -> float:
    """Draw evenly on a logarithmic scale."""
    return float(low * (high / low) ** random.random())


def _region(x: float, y: float, width: float, height: float) -> dict[str, float]:
    return {"x": float(x), "y": float(y), "width": float(width), "height": float(height)}


def _spot(random: np.random.Generator, level: dict[str, Any], low: float, high: float, edge: bool):
    """Draw a region on a level. With `edge`, it touches one side or two."""
    size = np.array([_between(random, low, high), _between(random, low, high)])
    along = random.random(2)
    if edge:
        touching = random.permutation([True, random.random() < 0.3])
        along = np.where(touching, along.round(), along)
    return _region(*along * ([level["width"], level["height"]] - size), *size)


def _slots(random: np.random.Generator, pcb: dict[str, Any], package: float) -> list[dict]:
    """Draw a slot to one side of the package, and perhaps another to the other side."""
    slots, room = [], (pcb["width"] - package) / 2
    for start in (0, room + package)[: random.integers(1, 3)]:
        length, width = random.uniform(0.3, 0.9) * pcb["height"], _between(random, 2e-4, 2e-3)
        y = random.choice([0, 1, random.random()]) * (pcb["height"] - length)
        slots.append(_region(start + random.uniform(0.2, 0.8) * room, y, width, length))
    return slots


def _stack(random: np.random.Generator, family: str, mixing: float) -> Case:
    """Draw a die on a package on a pcb, under a pulse."""
    patches, slots, edge_blocks, coarse = (
        family == feature or random.random() < mixing for feature in FAMILIES[:4]
    )
    width, height = random.uniform(8e-3, 20e-3, 2).tolist()
    package_side, pcb_side = random.uniform(28e-3, 45e-3), random.uniform(70e-3, 100e-3)
    meshes = [random.integers(12, 21), random.integers(12, 21), random.integers(16, 41)]
    if coarse:
        chosen = random.permutation([True, *(random.random(2) < 0.4)])
        meshes = np.where(chosen, random.integers(2, 9, 3), meshes)
    pcb = {
        **{"width": pcb_side, "height": pcb_side, "mesh": int(meshes[0])},
        "copper": float(random.choice([35e-6, 70e-6])),
        "dielectric": _between(random, 60e-6, 200e-6),
        "pairs": int(random.integers(1, 5)),
    }
    package = {
        **{"width": package_side, "height": package_side, "mesh": int(meshes[1])},
        **{"copper": 18e-6, "dielectric": 30e-6, "pairs": int(random.integers(2, 6))},
        "bumps": {"pitch": 1e-3, "resistance": 2e-3, "inductance": 400e-12, "share": 0.5},
    }
    split = random.uniform(0.4, 0.8) * height
    die = {
        **{"width": width, "height": height, "mesh": int(meshes[2])},
        "sheet_resistance": _between(random, 10e-3, 50e-3),
        "sheet_inductance": _between(random, 0.5e-12, 5e-12),
        "decap": _between(random, 10e-3, 40e-3),
        "decap_esr": _between(random, 40e-6, 200e-6),
        "bumps": {
            "pitch": _between(random, 130e-6, 300e-6),
            **{"resistance": 10e-3, "inductance": 30e-12, "share": random.uniform(0.4, 1)},
        },
        "block": [
            {"name": "core", **_region(0, 0, width, split)},
            {"name": "cache", **_region(0, split, width, height - split)},
        ],
    }
    regulator = {"load_line": _between(random, 100e-6, 300e-6), "bandwidth": 200e3}
    land = {"level": "package", "place": "under", "count": int(random.integers(20, 80))}
    mlcc = {"level": "pcb", "place": "under", "count": int(random.integers(40, 160))}
    if patches:
        count = random.integers(1, 4)
        regulator["place"] = [_spot(random, pcb, 2e-3, 10e-3, edge=True) for _ in range(count)]
        if random.random() < 0.5:
            land["place"] = [_spot(random, package, 2e-3, 8e-3, edge=False)]
        if random.random() < 0.3:
            die["bumps"]["keep_outs"] = [_spot(random, die, 0.5e-3, 2e-3, random.random() < 0.5)]
    if slots:
        pcb["cutouts"] = _slots(random, pcb, package_side)

    core = _between(random, 0.15e6, 0.4e6) * width * split
    peaks = {"core": core, "cache": random.uniform(0.05, 0.3) * core}
    for number in range(random.integers(1, 3) if edge_blocks else 0):
        spot = _spot(random, die, 0.15e-3, 1.5e-3, edge=not number or random.random() < 0.5)
        die["block"].append({"name": f"hot{number}", **spot})
        peaks[f"hot{number}"] = min(_between(random, 2e6, 20e6) * spot["width"] * spot["height"], 3)
    edge, held = _between(random, 1e-9, 200e-9), _between(random, 0.3e-6, 5e-6)
    # The faster the edge, the less of a large block switches within it.
    swing = min(0.8, 0.15 * (edge / 1e-9) ** 0.4)
    amperes = {
        name: peak * np.where([0, 1, 1, 0], 1, 0 if name.startswith("hot") else 1 - swing)
        for name, peak in peaks.items()
    }
    banks = {
        # A patch may be smaller than real parts could be, to test the mesh the harder.
        "land": land | {"capacitance": 4.7e-6, "esr": 8e-3, "esl": 80e-12, "footprint": 0},
        "mlcc": mlcc | {"capacitance": 22e-6, "esr": 3e-3, "esl": 600e-12, "footprint": 0},
    }
    levels = {"pcb": pcb, "package": package, "die": die}
    board = pdn.Board.open({"rail": RAIL, "regulator": regulator, "bank": banks, **levels})
    return Case(family, board, np.array([0, edge, edge + held, 2 * edge + held]), amperes)


def _bare_die(random: np.random.Generator) -> Case:
    """Draw a tile of a die, a few supply bumps wide, under a slow ramp."""
    pitch, share = _between(random, 150e-6, 450e-6), random.uniform(0.25, 0.8)
    side = random.integers(3, 5) * pitch * np.sqrt(2 / share)
    die = {
        **{"width": side, "height": side, "mesh": int(random.integers(8, 41)), "decap": 20e-3},
        "sheet_resistance": _between(random, 10e-3, 50e-3),
        "bumps": {
            **{"pitch": pitch, "share": share, "diameter": random.uniform(60e-6, 110e-6)},
            **{"resistance": _between(random, 3e-3, 15e-3), "inductance": 30e-12},
        },
        "block": [{"name": "core", **_region(0, 0, side, side)}],
    }
    peaks = {"core": _between(random, 0.3e6, 1e6) * side**2}
    if random.random() < 0.6:
        spot = _spot(random, die, 0.04 * side, 0.4 * side, edge=random.random() < 0.5)
        die["block"].append({"name": "hot", **spot})
        peaks["hot"] = _between(random, 1e6, 8e6) * spot["width"] * spot["height"]
    stage = {"series": {"resistance": 50e-6}}
    board = pdn.Board.open({"rail": RAIL, "stage": [stage], "die": die})
    amperes = {name: peak * np.array([0.1, 1]) for name, peak in peaks.items()}
    return Case("sparse bumps", board, np.array([0, 5e-6]), amperes)
