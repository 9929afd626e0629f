import copy
import json
import shutil

import numpy as np
import pytest
from scipy import signal

import pdn
from pdn.analysis.impedance.ports import port
from pdn.analysis.solving.problem import Problem
from pdn.base.errors import InputError, UnstableError
from pdn.cli.main import main
from pdn.hardware.board import Board
from validation import ngspice

SHARED = 0.4e-3, 30e-12  # Ohm and H, of the return
LOOPS = {"core": (1e-3, 100e-12), "sram": (2e-3, 200e-12)}
FARADS = {"core": 4e-6, "sram": 1e-6}


def stage(rail):
    series = dict(zip(("resistance", "inductance"), LOOPS[rail], strict=True))
    return {"series": series, "shunt": {"capacitance": FARADS[rail]}}


LADDERS = {
    "rail": {"voltage": 0.8, "max_droop": 0.2, "max_overshoot": 0.2},
    "stage": [stage("core") | {"ground": {"resistance": SHARED[0], "inductance": SHARED[1]}}],
    "rails": {
        "sram": {"voltage": 1.0, "max_droop": 0.1, "max_overshoot": 0.1, "reserve": 0.002}
        | {"feeds": ["sram"], "stage": [stage("sram")]}
    },
}
STEP = pdn.Load.from_points([0, 5e-9, 400e-9], [0, 20, 20], ("tensor",))
BUCK = {"phases": 4, "inductance": 40e-9, "resistance": 2e-3, "input_voltage": 12}
BUCK |= {"bandwidth": 100e3, "switching_frequency": 1e6, "load_line": 1e-3}
TINY = {"pcb.mesh": 4, "package.mesh": 4, "die.mesh": 5}
TINY |= {"chiplet.compute0.mesh": 2, "chiplet.cache.mesh": 2}


def coupled_droops(time, amperes):
    """Integrate M di/dt = v - R i and C dv/dt = load - i, with the return in every entry."""
    own = np.array(list(LOOPS.values())).T
    R, M = (np.diag(loop - shared) + shared for loop, shared in zip(own, SHARED, strict=True))
    inverse, elastance = np.linalg.inv(M), np.diag([1 / farads for farads in FARADS.values()])
    A = np.block([[-inverse @ R, inverse], [-elastance, np.zeros((2, 2))]])
    system = A, np.vstack([np.zeros((2, 2)), elastance]), np.eye(4)[2:], np.zeros((2, 2))
    return signal.lsim(system, amperes, time)[1]


@pytest.fixture(scope="module")
def stepped():
    return pdn.signoff(Board.open(LADDERS, {"rails.sram.max_droop": 0.02}), STEP, tolerance=1e-5)


def test_a_step_on_one_rail_shows_on_the_other(stepped):
    time = np.linspace(0, 400e-9, 8001)
    expected = coupled_droops(time, np.column_stack([np.minimum(time * 4e9, 20), 0 * time]))
    for column, own in zip(expected.T, stepped.rails.values(), strict=True):
        assert own.solver.volts(time)[:, 0] == pytest.approx(column, abs=2e-5)
        assert own.droop == pytest.approx(column.max(), abs=2e-5)
    assert stepped.rails["sram"].static_drop == pytest.approx(20 * SHARED[0])
    assert "rail sram carries none of this load" in stepped.notes


def test_the_verdict_is_the_worst_rails_and_the_figures_are_the_first_rails(stepped):
    found = json.loads(json.dumps(stepped.summary()))
    core, sram = found["rails"]["core"], found["rails"]["sram"]
    assert (found["verdict"], core["verdict"], sram["verdict"]) == ("fail", "pass", "fail")
    assert found["droop"] == core["droop"] and found["droop_margin"] == core["droop_margin"] > 0
    assert [item["item"] for item in sram["budget"]] == ["workload", "reserve"]
    assert sram["droop_margin"] == pytest.approx(0.02 - sram["droop"] - 0.002)
    assert str(stepped).startswith("FAIL") and "Rail sram, 1 V: fail" in str(stepped)


def test_every_rail_comes_back_from_the_file(stepped, tmp_path):
    stepped.save(tmp_path / "run.h5")
    again = pdn.open(tmp_path / "run.h5")
    assert again.summary() == stepped.summary()
    window = again.rails["sram"].surface(0, 400e-9)
    assert window.droop.max() == pytest.approx(stepped.rails["sram"].droop, abs=2e-5)


def test_power_is_divided_at_each_rails_voltage_and_amperes_stay_amperes():
    board = Board.open("stacked-3d", TINY)
    load = pdn.Workload.open("llama3-70b-chat", {"output_tokens": 1}).load(board.rail.voltage)
    rails = board.network().every_rail()
    drawn = np.array([Problem.of(rail, load).drawn_by_channel for rail in rails])
    voltages = np.array([rail.voltage for rail in rails])
    assert voltages @ drawn == pytest.approx(board.rail.voltage)
    assert [rails[n].rail for n in drawn.argmax(axis=0)] == ["core", "core", "sram", "io", "io"]
    assert 1100 < (load.current @ drawn.sum(axis=0)).max() < 1300
    assert [[die.name for die in rail.dies] for rail in rails] == [
        ["compute0", "compute1"],
        ["cache"],
        ["base"],
    ]
    measured = pdn.Load.from_points([0, 1], [[0, 0], [1, 1]], ("sram", "io"))
    drawn = np.array([Problem.of(rail, measured).drawn for rail in rails])
    assert drawn == pytest.approx(np.array([[0, 0], [1, 0], [0, 1]]))


def test_a_share_and_a_pattern_move_load_to_another_rail():
    grid = {"sheet_resistance": 0.05, "decap": 0.01, "bumps": {"share": 0.1}}
    rail = {"voltage": 1, "max_droop": 0.1, "max_overshoot": 0.1, "stage": [stage("sram")]}
    changes = {"pcb.mesh": 4, "package.mesh": 4, "die.mesh": 4, "die.rails.aux": grid}
    changes |= {"pcb.rails.aux": {}, "package.rails.aux.bumps.share": 0.1}
    board = Board.open("gpu-700w", changes | {"rails.aux": rail | {"share": 0.25}})
    load = pdn.Load.from_points([0, 1], [[0, 0], [1, 1]], ("tensor", "memory"))
    aux = board.changed({"rails.aux.feeds": ["HBM_w*"]}).network().for_rail("aux")
    assert Problem.of(aux, load).drawn == pytest.approx([0.25, 0.5 + 0.5 * 0.25])


def with_bucks(core, sram):
    table = copy.deepcopy(LADDERS)
    table["regulator"], table["rails"]["sram"]["regulator"] = BUCK | core, BUCK | sram
    for own in table["stage"][0], table["rails"]["sram"]["stage"][0]:
        own["shunt"] = {"capacitance": 2e-3, "esr": 0.2e-3}
    return Board.open(table)


def test_a_regulator_at_its_limit_shows_on_the_other_rail():
    time, amperes = [0, 1e-6, 1.1e-6, 4e-6, 4.1e-6, 40e-6], [0, 0, 100, 100, 0, 0]
    load = pdn.Load.from_points(time, amperes, ("sram",))
    free, held = (pdn.signoff(with_bucks({}, own), load) for own in ({}, {"current_limit": 5}))
    assert free.rails["sram"].crossover == pytest.approx(BUCK["bandwidth"], rel=0.02)
    assert any(note.startswith("rail sram: the regulator is at") for note in held.notes)
    # The return carries what the regulator delivers, which the limit holds to 20 A.
    assert held.droop == pytest.approx(20 * SHARED[0], rel=0.02)
    assert free.droop > 1.2 * held.droop
    with pytest.raises(UnstableError, match="rail sram: the regulator cannot supply the 100 A"):
        steady = pdn.Load.from_points([0, 1e-6], [0, 100], ("sram",))
        pdn.signoff(with_bucks({}, {"current_limit": 5}), steady)
    both = pdn.Load.from_points(time, np.repeat(amperes, 2), ("sram", "tensor"))
    with pytest.raises(InputError, match="rails core and sram both come to their"):
        pdn.signoff(with_bucks({"current_limit": 5}, {"current_limit": 5}), both)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"rails.io.regulator": None}, "rails.io: the rail has no supply; give it a regulator"),
        ({"pcb.rails": {"sram": {}}}, "pcb.rails.io: missing, so that rail has no supply path"),
        ({"chiplet.cache.rail": "srum"}, "chiplet.cache.rail: no rail is named 'srum'"),
        ({"bank.bulk.rail": "srum"}, "bank.bulk.rail: no rail is named 'srum'.*sram"),
        ({"rail.name": "io"}, r"rails.io: \[rail\] has that name"),
        ({"rails.io.feeds": ["vector"]}, "rails.io.feeds: puts load on the compute0.*rails.io"),
        ({"rails.io.feeds": ["hmb*"]}, "rails.io.feeds: no kind or block is 'hmb"),
        ({"rails.io.share": 0.1}, "rails.io.share: puts load on the compute0"),
        ({"package.rails.io.bumps": {}}, "package.rails.io.bumps.share: missing"),
        ({"package.rails.io.bumps.share": 0.4}, "package.bumps.share: .* take 105.0% of the sites"),
        ({"die.rails.core.bumps.keep_outs": []}, "die.bumps.share: .* take 160.0% of the sites"),
        ({"die.ground.sheet_resistance": "20 mOhm"}, "leaves nothing for the supply of rail core"),
        ({"rails.io.regulator.sense.at": "cache"}, "rails.io.regulator.sense.at: no level"),
        (
            {"stage": [{"ground": {"resistance": 1}}]},
            "stage.0.ground: each supply lands on the pcb",
        ),
    ],
)
def test_rails_that_cannot_be_built_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        Board.open("stacked-3d", changes)


def test_a_rail_with_no_supply_exits_2(tmp_path, capsys):
    (tmp_path / "b.toml").write_text(
        'extends = "gpu-700w"\n[rails.aux]\nvoltage = 1\nmax_droop = 0.1\nmax_overshoot = 0.1\n'
    )
    assert main(["signoff", str(tmp_path / "b.toml"), "llama3-70b-chat"]) == 2
    assert "rails.aux: the rail has no supply" in capsys.readouterr().err


def test_a_job_that_judges_one_rail_asks_which():
    board, square = Board.open(LADDERS), {"high": 1.0, "edge": 1e-9}
    with pytest.raises(InputError, match=r"several rails \(core, sram\).*--rail core"):
        pdn.worst_case(board, **square)
    own = pdn.worst_case(board, rail="SRAM", **square)
    assert own.figures[0].droop == pytest.approx(LOOPS["sram"][0], rel=1e-3)
    assert own.max_droop == 0.1 and "for rail sram alone" in own.notes[0]
    victim = pdn.worst_case(board, STEP, rail="sram")
    assert victim.figures[0].droop == pytest.approx(20 * SHARED[0], rel=1e-3)
    swept = pdn.sweep(board, rail="sram", burst_rate=[1e3], **square)
    time = np.linspace(0, 3e-6, 30001)
    step = coupled_droops(time, np.column_stack([0 * time, np.minimum(time * 1e9, 1)]))
    assert swept.points[0].droop == pytest.approx(step[:, 1].max(), rel=1e-2)


def test_corners_and_fixes_mind_the_rail_that_fails():
    room = {"count": 1, "sites": 40, "cost": 1.0, "capacitance": 1e-6}
    board = Board.open(LADDERS, {"rails.sram.max_droop": 0.03, "rails.sram.stage.0.shunt": room})
    load = pdn.Load.from_points([0, 5e-9, 2e-6], [0, 4, 4], ("sram",))
    cases = pdn.corners(board, load, jobs=1)
    assert (cases.verdict, cases.worst.rail) == ("fail", "sram") and cases.worst.margin < 0
    fixed = pdn.fix(board, load)
    count = fixed.settings["board.rails.sram.stage.0.shunt.count"]
    assert fixed.verdict == "pass" and fixed.before < 0 and fixed.cost == count - 1 < 10
    assert fixed.signoff["rails"]["sram"]["droop_margin"] > 0


def test_slopes_and_totals_are_each_rails_own():
    board = Board.open(LADDERS)
    slopes = {slope.key: slope.droop for slope in pdn.sensitivity(board, STEP, rail="sram").slopes}
    assert slopes["board.stage.0.ground.inductance"] > 1e-3
    core, sram = pdn.board(board).rails
    assert (core.dc_resistance, sram.dc_resistance) == pytest.approx((1e-3, 2e-3))
    assert (core.coupling, sram.coupling) == pytest.approx((SHARED[0], SHARED[0]))


def test_the_report_follows_the_rail_that_fails(stepped, tmp_path):
    page = pdn.report(stepped, output=tmp_path / "r.html")
    text = page.path.read_text("utf-8")
    assert page.verdict == "fail" and "This page follows rail sram" in text
    assert "Rail core: pass" in text and "This rail has no load" in text
    with pytest.raises(InputError, match="--rail core"):
        pdn.compare(stepped, stepped)
    assert pdn.exceedance(stepped, 0.999 * stepped.rails["sram"].droop, rail="sram")[0].events == 1


def test_impedance_has_a_port_for_each_rail():
    found = pdn.impedance(Board.open(LADDERS), frequency=[1e3, 3e6])
    s, own = 2j * np.pi * 3e6, np.array(list(LOOPS.values())).T
    R, M = (np.diag(loop - shared) + shared for loop, shared in zip(own, SHARED, strict=True))
    expected = np.linalg.inv(np.linalg.inv(R + s * M) + s * np.diag(list(FARADS.values())))
    assert found.ports == ("core", "sram")
    assert found.resistance[1] + 1j * found.reactance[1] == pytest.approx(expected, rel=1e-3)


def test_a_port_finds_its_rail():
    network = Board.open("stacked-3d", TINY).network()
    for name, rail in ("memory", "io"), ("cache:1mm,1mm", "sram"), ("CORE/compute1", "core"):
        assert port(network, name)[network.for_rail(rail).die_nodes].sum() == pytest.approx(1)
    assert port(network, "io/package") @ port(network, "package") == 0


@pytest.mark.skipif(not shutil.which(ngspice.PROGRAM), reason="needs ngspice")
def test_an_exported_deck_holds_the_other_rails_regulator_to_its_limit(tmp_path):
    time, amperes = [0, 1e-6, 1.1e-6, 4e-6, 4.1e-6, 10e-6], [0, 0, 100, 100, 0, 0]
    load = pdn.Load.from_points(time, amperes, ("sram",))
    board = with_bucks({}, {"current_limit": 5})
    deck = pdn.export(board, load, tmp_path / "deck.cir", rail="core", start=0, stop=10e-6)
    assert ngspice.run(deck.path.read_text("utf-8"))["droop"] == pytest.approx(deck.droop, abs=1e-4)
