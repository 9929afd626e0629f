"""The first screen: what fails, why, what to change, and which results speak for this design."""

import html
import re
import tomllib

import numpy as np
import pytest

import pdn
from pdn.base.units import parse_quantity
from pdn.review import document
from pdn.review.decision import conditions
from pdn.review.designs import is_remeshed, mismatch
from pdn.review.sections import Evidence

STEP = [0, 1e-8, 1.1e-8], [0, 0, 8.0]


@pytest.fixture
def words(tmp_path, monkeypatch):
    """Write a report with no pictures, and return a function from an element's id to its text."""
    monkeypatch.setattr(document, "picture", lambda *arguments: "")

    def of(*results):
        page = pdn.report(*results, output=tmp_path / "page.html").path.read_text()

        def text(name):
            tag, rest = re.search(rf'<(\w+)[^>]* id="{name}"[^>]*>(.*)', page, re.S).groups()
            inner = re.sub("<.*?>", " ", rest.partition(f"</{tag}>")[0], flags=re.S)
            return " ".join(html.unescape(inner).split())

        return text

    return of


def test_a_failure_names_its_phases_its_resonance_and_its_fix(failing, words):
    rail, steps, fix = failing
    run = pdn.signoff(rail, steps)
    text = words(run, fix)
    for phase in run.phases:
        over = phase.droop - run.load_limits[0]
        assert (f"in {phase.name} by {over * 1e3:.1f} mV" in text("outcome")) == (over > 0)
    # 1.25 nH, with the capacitors' own, rings with 45 uF at 671 kHz.
    hertz = re.search(r"resonance at (.*?Hz) .* of board shunt .* of board series", text("cause"))
    assert parse_quantity(hertz[1], "Hz") == pytest.approx(671e3, rel=0.1)
    count = fix.settings["board.stage.board.shunt.count"]
    assert f"Add {count - 2} to stage board, 2 to {count}" in text("remedy")
    assert "at a cost of" not in text("findings")


def test_a_fix_names_its_rail_and_stage_as_the_page_does_and_says_that_it_is_nominal(words):
    shunt = {"count": 1, "sites": 40, "cost": 1.0, "capacitance": 1e-6, "esr": 5e-3}
    stage = [{"series": {"resistance": 1e-3, "inductance": 1e-10}, "shunt": shunt}]
    rail = {"voltage": 1, "max_droop": 0.05, "max_overshoot": 0.05}
    rails = {"sram": rail | {"feeds": ["sram"], "stage": stage}}
    board = pdn.Board.open({"rail": rail, "stage": stage, "rails": rails})
    load = pdn.Load.from_points(*STEP, ("sram",))
    text = words(pdn.signoff(board, load), pdn.fix(board, load, corners="nominal"))
    assert text("outcome").startswith("What fails Droop on rail sram is over its limit")
    assert "to stage 1 of rail sram" in text("remedy") and "with nominal parts" in text("remedy")
    assert text("budget").startswith("Budget: rail sram") and "Rail core" in text("rails")


def test_a_passing_board_is_traced_on_the_side_that_comes_nearest(ladder, words):
    text = words(pdn.signoff(ladder, (STEP[0], [3, 3, 0.0])))
    assert "The overshoot comes nearest" in text("outcome") and "worst overshoot" in text("cause")


def test_the_impedance_of_a_chip_that_responds_has_its_damping(ladder):
    board = ladder.changed({"load.voltage_exponent": 1.3})
    (peak,) = Evidence(pdn.signoff(board, STEP), []).impedance.peaks
    (damped,), (bare,) = (pdn.impedance(board, current=amperes).peaks for amperes in (4, 0))
    assert peak.impedance == pytest.approx(damped.impedance, rel=1e-3)
    assert peak.impedance < 0.95 * bare.impedance


def test_a_failing_overshoot_is_traced_in_place_of_the_droop(ladder, words):
    run = pdn.signoff(ladder.changed({"rail.max_overshoot": "10 mV"}), (STEP[0], [9, 9, 1.0]))
    cause = words(run)("cause")
    found = re.search(r"worst overshoot is (.*?) of transient, less (.*?) of IR drop", cause)
    transient, held = (parse_quantity(volts, "V") for volts in found.groups())
    assert held == pytest.approx(1 * 5e-3, abs=1e-4)
    assert transient - held == pytest.approx(run.overshoot, abs=2e-4)
    hertz = parse_quantity(re.search(r"resonance at (.*?Hz)", cause)[1], "Hz")
    assert hertz == pytest.approx(1 / (2 * np.pi * np.sqrt(100e-12 * 1e-6)), rel=0.05)


def test_a_fix_for_another_workload_does_not_speak_for_this_run(failing, words):
    rail, steps, fix = failing
    text = words(pdn.signoff(rail, steps, settings={"workload.plain.plateau": "20 A"}), fix)
    assert "No fix has been solved" in text("remedy")
    for where in "findings", "analysis-1":
        assert "another workload (workload.plain.plateau is 12 A there, and 20 A here)" in text(
            where
        )
        assert "is fixed" not in text(where)


def test_a_fix_is_known_on_the_board_that_it_made_and_under_another_name(failing, words):
    rail, steps, fix = failing
    text = words(pdn.signoff(rail, steps, settings=fix.settings | {"board.name": "new"}), fix)
    assert "already has the change" in text("remedy") and "Nothing." in text("outcome")


def test_every_kind_of_result_gives_a_finding_or_is_marked_as_another_loads(
    ladder, words, tmp_path
):
    (step := tmp_path / "step.csv").write_text("time,current\n0,0\n1e-8,0\n1.1e-8,8\n")
    results = (
        pdn.sensitivity(ladder, step),
        pdn.worst_case(ladder, step),
        pdn.corners(ladder, step, jobs=1),
        pdn.impedance(ladder, target="5 mOhm"),
    )
    found = words(pdn.signoff(ladder, step), *results)("findings")
    assert "What moves the droop most: 10% more board.stage.1.shunt" in found
    assert (
        re.search(r"highest peak is .* at 1[56]\.?\d? MHz", found) and "times its target" in found
    )
    assert "least margin is -" in found and "0 of " in found and "another" not in found
    step.write_text("time,current\n0,0\n1e-8,0\n1.1e-8,3\n")
    found = words(pdn.signoff(ladder, step), *results)("findings")
    assert found.count("another workload") == 3 and "highest peak" in found


def test_a_load_counts_by_its_contents_and_not_by_its_path_or_name(ladder, words, tmp_path):
    for name in "a.csv", "copy.csv":
        (tmp_path / name).write_text("time,current\n0,0\n1e-8,0\n1.1e-8,8\n")
    bound = pdn.worst_case(ladder, tmp_path / "a.csv")
    assert "another" not in words(pdn.signoff(ladder, tmp_path / "copy.csv"), bound)("findings")
    bound, lighter = pdn.worst_case(ladder, STEP), (STEP[0], [0, 0, 3.0])
    assert "another" not in words(pdn.signoff(ladder, STEP), bound)("findings")
    assert "its current differs" in words(pdn.signoff(ladder, lighter), bound)("findings")


def test_an_inconclusive_verdict_gives_its_reason(ladder, words):
    first = pdn.signoff(ladder, STEP)
    close = pdn.signoff(ladder.changed({"rail.max_droop": first.droop}), STEP)
    text = words(close)
    assert close.verdict == "inconclusive" and "within the errors" in text("outcome")
    assert "Nothing is known to fail" in text("remedy")


def test_the_phases_margins_count_from_a_load_line(small):
    settings = small | {"board.rail.limits_from": "load_line", "board.regulator.load_line": 45e-6}
    run = pdn.signoff("gpu-700w", "plain", settings=settings)
    least = np.min([condition.margins for condition in conditions(run)], axis=0)
    assert least == pytest.approx([run.droop_margin, run.overshoot_margin], abs=2 * run.error)


def test_another_mesh_is_no_other_design(stored):
    inputs = pdn.open(stored).inputs
    board = pdn.Board.open(tomllib.loads(inputs["board"]))
    finer = inputs | {"board": board.changed({"die.mesh": 40}).to_toml()}
    assert is_remeshed(finer, inputs) and not mismatch(finer, inputs)
    stricter = inputs | {"board": board.changed({"rail.max_droop": "9 mV"}).to_toml()}
    assert mismatch(stricter, inputs).startswith(
        "another board (board.rail.max_droop is 9 mV there"
    )
