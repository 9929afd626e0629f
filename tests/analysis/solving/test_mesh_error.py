"""The mesh error covers what a mesh hides, and meshes are refined when it decides the verdict."""

import numpy as np
import pytest

import pdn
from pdn.analysis.solving import refinement
from pdn.analysis.solving.model_cache import ModelCache
from pdn.linalg.solves import operating_point
from pdn.load.program import Load
from validation import meshed_boards


def region(x, y, width, height):
    return {"x": x * 1e-3, "y": y * 1e-3, "width": width * 1e-3, "height": height * 1e-3}


def level(width, height, mesh, **keys):
    return {"width": width * 1e-3, "height": height * 1e-3, "mesh": mesh, "temperature": 20} | keys


BLOCKS = [{"name": "core", **region(0, 0, 15, 9)}, {"name": "cache", **region(0, 9, 15, 3)}]
BALLS = {"pitch": "1 mm", "resistance": "2 mOhm", "inductance": "400 pH", "share": 0.5}
BUMPS = {"pitch": "150 um", "resistance": "10 mOhm", "inductance": "30 pH"}
GRID = {"sheet_resistance": "25 mOhm", "decap": "20 nF/mm2", "decap_esr": "80 uOhm"}
LAND = {"level": "package", "count": 40, "capacitance": "4.7 uF", "esr": "8 mOhm", "esl": "80 pH"}
MLCC = {"level": "pcb", "count": 60, "capacitance": "22 uF", "esr": "3 mOhm", "esl": "600 pH"}
STACK = {
    "rail": {"voltage": "750 mV", "max_droop": "40 mV", "max_overshoot": "40 mV"},
    "regulator": {"load_line": "150 uOhm", "bandwidth": "200 kHz", "tolerance": 0},
    "pcb": level(80, 80, 16, copper="35 um", dielectric="100 um", pairs=2),
    "package": level(35, 35, 16, copper="18 um", dielectric="30 um", pairs=3, bumps=BALLS),
    "die": level(15, 12, 16, **GRID, bumps=BUMPS, block=BLOCKS),
    "bank": {"land": LAND | {"place": "under"}, "mlcc": MLCC | {"place": "under"}},
}
STEP = Load.from_points(
    np.array([0, 50e-9, 5e-6, 5.05e-6]), np.array([[5.0], [37], [37], [5]]), ("total",)
)
PATCH = {"regulator.place": [region(0, 0, 3, 3)]}
WIDE = {"rail.max_droop": 0.5, "rail.max_overshoot": 0.5}


def stack(changes):
    return pdn.Board.open(STACK, changes)


def refined(run):
    return [note.partition("refined: ")[2] for note in run.notes if "were refined" in note]


def test_a_small_supply_patch_fails_as_on_a_fine_mesh():
    run = pdn.signoff(stack(PATCH), STEP)
    assert run.verdict == "fail"
    assert run.droop == pytest.approx(42.0e-3, abs=run.mesh_error)  # on an even pcb mesh of 192
    assert run.mesh_error < 0.05 * run.droop
    sound = pdn.signoff(stack({"regulator.place": [region(0, 0, 20, 20)]}), STEP)
    assert (sound.verdict, refined(sound)) == ("pass", [])


def test_two_slots_leave_a_small_error_that_covers_a_fine_mesh():
    slots = [region(10, 0, 1, 65), region(18, 15, 1, 65)]
    board = stack(WIDE | {"regulator.place": [region(0, 0, 5, 80)], "pcb.cutouts": slots})
    run = pdn.signoff(board, STEP)
    droop, _ = meshed_boards.on_converged_meshes(board, STEP)
    assert run.droop == pytest.approx(droop, abs=run.mesh_error)
    assert run.mesh_error < 0.05 * run.droop


def test_a_supply_on_many_cells_feeds_each_side_of_a_slot_evenly():
    def resistance(mesh):
        slots = [region(8, 26, 0.5, 53), region(65, 17, 0.8, 63)]
        network = stack({"pcb.mesh": mesh, "pcb.cutouts": slots}).network()
        return network.uniform_map @ operating_point(network.circuit, network.uniform_map).voltage

    assert [resistance(mesh) for mesh in (30, 40)] == pytest.approx([resistance(60)] * 2, rel=5e-3)


@pytest.fixture(scope="module")
def lean_on_fine_meshes():
    board = pdn.Board.open("gpu-700w-lean", WIDE | {"die.mesh": 16}).compensated()
    pulse = [0, 2e-7, 1e-5, 1.02e-5], [100, 600, 600, 100]
    return board, pulse, pdn.signoff(board.remeshed(2), pulse)


@pytest.mark.parametrize(("key", "mesh"), [("package", 2), ("package", 4), ("pcb", 3), ("die", 2)])
def test_a_very_coarse_mesh_states_its_error(lean_on_fine_meshes, key, mesh):
    board, pulse, fine = lean_on_fine_meshes
    run = pdn.signoff(board.changed({f"{key}.mesh": mesh}), pulse)
    figures = run.droop, run.overshoot
    assert figures == pytest.approx((fine.droop, fine.overshoot), abs=run.error + run.mesh_error)


def with_edge_block(limit):
    """Return a 3 x 3 mm corner of a die with a small block at its edge, and that block's pulse."""
    blocks = [{"name": "core", **region(0, 0, 3, 3)}, {"name": "hot", **region(0, 1.4, 0.2, 0.5)}]
    board = {
        "rail": {"voltage": 0.75, "max_droop": limit, "max_overshoot": limit},
        "stage": [{"series": {"resistance": "1 mOhm"}}],
        "die": level(3, 3, 3, **GRID, bumps=BUMPS, block=blocks),
    }
    amperes = np.array([[2, 0], [2, 2.46], [2, 2.46], [2, 0]])
    load = Load.from_points(np.array([0, 0.5, 30, 30.5]) * 1e-9, amperes, ("core", "hot"))
    return pdn.Board.open(board), load


@pytest.fixture(scope="module")
def edge_block_droop():
    board, load = with_edge_block(0.5)
    return pdn.signoff(board.changed({"die.mesh": 120}), load).droop  # cells of 25 um


@pytest.mark.parametrize("mesh", [2, 3, 4, 16])
def test_a_block_at_the_edge_of_a_die_shows_in_the_error(edge_block_droop, mesh):
    board, load = with_edge_block(0.5)
    run = pdn.signoff(board.changed({"die.mesh": mesh}), load)
    assert run.droop < edge_block_droop < run.droop + run.mesh_error < 1.4 * edge_block_droop


@pytest.mark.parametrize(("share", "verdict"), [(0.8, "fail"), (1.2, "pass")])
def test_refining_settles_a_block_at_the_edge(edge_block_droop, share, verdict):
    assert pdn.signoff(*with_edge_block(share * edge_block_droop)).verdict == verdict


def test_an_omitted_sheet_inductance_is_not_an_ideal_grid():
    board, load = with_edge_block(0.5)
    omitted, typical, ideal = (
        pdn.signoff(board.changed({"die.mesh": 30} | stated), load)
        for stated in ({}, {"die.sheet_inductance": "2 pH"}, {"die.sheet_inductance": 0})
    )
    assert omitted.droop == typical.droop > ideal.droop + ideal.error + omitted.error


@pytest.mark.parametrize(("share", "verdict"), [(0.3, "fail"), (0.6, "pass")])
def test_the_drop_between_sparse_bumps_is_in_the_figure(share, verdict):
    bumps = BUMPS | {"pitch": "400 um", "share": share, "diameter": "80 um"}
    board = {
        "rail": {"voltage": 0.75, "max_droop": "35 mV", "max_overshoot": "35 mV"},
        "stage": [{"series": {"resistance": "50 uOhm"}}],
        "die": level(12, 12, 16, **GRID, bumps=bumps),
    }
    run = pdn.signoff(board, ([0, 5e-6], [10, 144]))
    side = 400e-6 * np.sqrt(2 / share)  # of the square that one supply bump serves
    block = {"name": "all", "x": 0, "y": 0, "width": side, "height": side}
    tile = pdn.Board.open(board, {"die.width": side, "die.height": side, "die.block": [block]})
    amperes = 1e6 * side**2
    on_die = meshed_boards.droop_with_real_bumps(tile, {"all": np.array([amperes])})
    assert run.droop == pytest.approx(on_die + (144 - amperes) * 50e-6, abs=1e-4)
    assert run.verdict == verdict


def test_a_block_midway_between_bumps_is_within_the_error():
    side = 3 * 400e-6 * np.sqrt(2 / 0.3)
    bumps = BUMPS | {"pitch": "400 um", "share": 0.3, "diameter": "80 um", "resistance": "2 mOhm"}
    blocks = [{"name": "hot", **region(0, 0, 0.3, 0.3)}]
    die = level(1e3 * side, 1e3 * side, 72, **GRID, bumps=bumps, block=blocks)
    stages = [{"series": {"resistance": "1 uOhm"}}]
    board = pdn.Board.open({"rail": STACK["rail"], "stage": stages, "die": die})
    run = pdn.signoff(board, ([0, 5e-6], [0, 0.5]))
    real = meshed_boards.droop_with_real_bumps(board, {"hot": np.array([0.5])})
    assert 1.03 * run.droop < real < run.droop + run.mesh_error


@pytest.fixture(scope="module")
def open_patch():
    """The patch, with a limit that only the pcb's mesh error keeps it from passing."""
    run = pdn.signoff(stack(PATCH | WIDE), STEP)
    budget = run.max_droop - run.droop_margin
    return stack(PATCH | {"rail.max_droop": budget + run.mesh_error / 2})


def test_only_the_level_that_carries_the_error_is_refined(open_patch):
    run = pdn.signoff(open_patch, STEP)
    assert (run.verdict, refined(run)) == ("pass", ["pcb 16 to 32"])


def test_refining_stops_at_the_limit_on_nodes(open_patch, monkeypatch):
    monkeypatch.setattr(refinement, "MAX_ADDED_NODES", 100)
    run = pdn.signoff(open_patch, STEP)
    assert (run.verdict, refined(run)) == ("inconclusive", [])


def test_a_margin_within_the_doubt_of_a_fit_is_not_refined(open_patch, monkeypatch):
    assessment = ModelCache.of(open_patch).judge(STEP)
    assert refinement.finer(open_patch, open_patch, assessment)
    monkeypatch.setattr(refinement, "fit_error", lambda _: 0.9 * assessment.mesh_error)
    assert refinement.finer(open_patch, open_patch, assessment) is None


def test_a_board_whose_regulator_meets_a_limit_is_refined():
    buck = {"phases": 2, "inductance": "200 nH", "resistance": "1 mOhm", "input_voltage": "12 V"}
    changes = PATCH | {f"regulator.{key}": value for key, value in buck.items()}
    changes |= {"regulator.bandwidth": "100 kHz", "bank.mlcc.count": 100}
    changes |= {"regulator.current_limit": 100}
    load = [0, 1e-7, 2e-5], [120, 5, 5]
    loose = pdn.signoff(stack(changes | WIDE), load)
    assert any("duty or current limit" in note for note in loose.notes)
    limits = WIDE | {"rail.max_droop": 0.5 - loose.droop_margin + 0.8 * loose.mesh_error}
    run = pdn.signoff(stack(changes | limits), load)
    assert run.verdict == "pass" and refined(run)


def test_a_change_on_a_finer_mesh_counts_in_the_error(monkeypatch):
    monkeypatch.setattr("pdn.analysis.solving.model_cache.mesh_error", lambda *_, **__: 0.0)
    run = pdn.signoff(stack(PATCH), STEP, refine=True)
    assert run.mesh_error > run.refined_change > run.error


def test_random_boards_are_within_their_stated_errors():
    outcomes = [meshed_boards.outcome(case) for case in meshed_boards.draw_cases(seed=1, count=5)]
    assert {own.family for own in outcomes if own.used <= 1} == set(meshed_boards.FAMILIES)
