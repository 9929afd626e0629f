"""Many clusters in lockstep stand in for those that run apart, and on the safe side."""

import numpy as np
import pytest

import pdn
from pdn.analysis.sensitivity.edges import in_lockstep
from pdn.analysis.signoff import run as signoff_run
from pdn.analysis.solving import refinement

DESIGN = "gpu-700w", "llama3-70b-chat"
SMALL = {"board.die.mesh": 16, "board.package.mesh": 12, "board.pcb.mesh": 12}
SHORT = SMALL | {"workload.output_tokens": 2}
SKEWED = SHORT | {"workload.skew": "30 ns"}


@pytest.fixture
def eight_are_many(monkeypatch):
    return lambda: monkeypatch.setattr("pdn.analysis.solving.problem.MANY_CLUSTERS", 4)


def test_a_varied_load_near_its_limit_is_solved_once_on_the_meshes_that_it_needs(monkeypatch):
    varied = SHORT | {"workload.variation": 0.03}
    loose = pdn.signoff(*DESIGN, settings=varied)
    limit = loose.max_droop - loose.droop_margin + loose.mesh_error * 0.8
    settings = varied | {"board.rail.max_droop": limit}
    twice = pdn.signoff(*DESIGN, settings=settings)
    assert "refined" in twice.notes[-1]

    solve, solved = signoff_run._solve_rails, []
    monkeypatch.setattr(refinement, "_LONG_LOAD", 0)
    monkeypatch.setattr(signoff_run, "_solve_rails", lambda *a: solved.append(a) or solve(*a))
    once = pdn.signoff(*DESIGN, settings=settings)
    assert (len(solved), once.verdict, once.notes) == (1, twice.verdict, twice.notes)
    assert once.droop_margin == pytest.approx(twice.droop_margin, abs=once.error)


def test_a_token_sweep_in_lockstep_is_no_milder_than_with_skew(eight_are_many):
    options = {"token_rate": [30, 300, 3000], "settings": SKEWED}
    skewed = pdn.sweep(*DESIGN, **options)
    eight_are_many()
    together = pdn.sweep(*DESIGN, **options)
    assert ["lockstep" in " ".join(own.notes) for own in (skewed, together)] == [False, True]
    margins = (
        np.array([point.margin for point in own.points if point.rate in options["token_rate"]])
        for own in (together, skewed)
    )
    assert np.subtract(*margins).max() <= skewed.error


def test_a_sweep_of_bursts_on_very_many_skewed_clusters_is_refused_at_once():
    with pytest.raises(pdn.InputError, match="132 skewed clusters are over the limit of 32"):
        pdn.sweep("gpu-700w-132", DESIGN[1], burst_rate="1MHz:1GHz", settings=SKEWED)


def test_the_fastest_edge_in_lockstep_passes_with_skew_and_variation(eight_are_many):
    eight_are_many()
    settings = SKEWED | {"workload.variation": 0.03}
    found = pdn.sensitivity(*DESIGN, settings=settings)
    assert "lockstep" in found.notes[-1] and found.fastest_edge < 100e-9
    at_fastest = settings | {"workload.edge_time": found.fastest_edge}
    assert pdn.signoff(*DESIGN, settings=at_fastest).verdict == "pass"


@pytest.mark.parametrize(("skew", "has_stand_in"), [(0, True), ("30 ns", False)])
def test_skewed_bursts_have_no_stand_in_for_the_scan_of_edges(skew, has_stand_in):
    workload = pdn.Workload.open("llama3-8b-sram-tiled", {"skew": skew, "variation": 0.03})
    assert (in_lockstep(workload, workload.load(0.8)) is not None) == has_stand_in
