import csv
import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import xarray
from scipy.stats import binomtest

import pdn
from pdn.analysis.corners import batch
from pdn.analysis.solving import model_cache
from pdn.reduction import reduce as reduction

SMALL = {"board.die.mesh": 16, "board.package.mesh": 12, "board.pcb.mesh": 12}
SMALL |= {"board.rail.max_droop": "0.5 V", "board.rail.max_overshoot": "0.5 V"}  # so no refining
# Slow edges on a resistive ladder: the droop is 1 A through the series resistance.
LADDER = {
    "rail": {"voltage": "1 V", "max_droop": "50 mV", "max_overshoot": "50 mV"},
    "stage": [{"series": {"resistance": "48 mOhm"}, "shunt": {"capacitance": "1 uF"}}],
}
STEP = np.array([0, 1e-6, 2e-6, 1e-4]), np.array([0, 0, 1.0, 1.0])
RESISTANCE = "board.stage.0.series.resistance"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


def droops(result):
    return [case.droop for case in result.cases]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_standard_corners_move_each_part_by_its_tolerance(cache):
    result = pdn.corners(LADDER, STEP)
    assert [case.name for case in result.cases] == ["nominal", "weak", "ringing", "stiff"]
    assert droops(result) == pytest.approx([0.048, 0.0528, 0.0432, 0.0432], abs=1e-4)
    assert (result.verdict, result.worst.name, result.yield_) == ("fail", "weak", None)
    assert not list(cache.rglob("*.json"))


def test_it_runs_without_a_writable_cache(cache):
    cache.write_text("not a folder")
    assert pdn.corners(LADDER, STEP).worst.name == "weak"


def test_a_stated_tolerance_counts_once():
    shunt = "board.stage.0.shunt"
    result = pdn.corners(LADDER, STEP, settings={f"{shunt}.derating.tolerance": "5%"})
    weak = result.cases[1].settings
    assert (weak[f"{shunt}.derating.tolerance"], weak[f"{shunt}.capacitance_scale"]) == (0, 0.95)


def test_each_case_is_the_signoff_of_its_settings():
    vary = {"board.bank.bulk.count": [20, 40]}
    for case in pdn.corners("gpu-700w", "plain", settings=SMALL, vary=vary, jobs=1).cases:
        run = pdn.signoff("gpu-700w", "plain", settings=SMALL | case.settings)
        assert case.verdict == run.verdict
        for name in ("droop", "overshoot", "droop_margin", "error", "mesh_error"):
            assert getattr(case, name) == pytest.approx(getattr(run, name), abs=1e-6)


def test_a_corner_does_not_retune_the_regulator():
    board = pdn.Board.open("gpu-700w", {key[6:]: value for key, value in SMALL.items()})
    aged = {"board.bank.board_mlcc.capacitance_scale": 0.5}
    (case,) = pdn.corners(board, "plain", corners={"aged": aged}).cases
    held, retuned = (pdn.signoff(b, "plain", settings=aged) for b in (board.compensated(), board))
    assert case.droop == pytest.approx(held.droop, abs=1e-6)
    assert abs(case.droop - retuned.droop) > 3e-4


def test_cases_on_one_board_share_its_models(monkeypatch):
    built, converge = [], reduction.converge
    monkeypatch.setattr(reduction, "converge", lambda *job: built.append(job) or converge(*job))
    vary = {"workload.edge_time": ["400 ns", "100 ns"], "workload.plain.plateau": [500, 700]}
    result = pdn.corners("gpu-700w", "plain", settings=SMALL, vary=vary, jobs=1)
    circuits = [id(krylov.circuit) for krylov, *_ in built]
    assert len(circuits) == len(set(circuits)) > 1  # once for the mesh, and for each of the others
    for case in result.cases:
        run = pdn.signoff("gpu-700w", "plain", settings=SMALL | case.settings)
        assert case.droop == pytest.approx(run.droop, abs=case.error + run.error)


def test_with_many_ports_each_skew_gets_a_model_that_holds_for_it(monkeypatch):
    monkeypatch.setattr(model_cache, "_FEW_PORTS", 1)
    vary = {"workload.skew": ["20 ns", "2 us"]}
    for case in pdn.corners("gpu-700w", "plain", settings=SMALL, vary=vary, jobs=1).cases:
        run = pdn.signoff("gpu-700w", "plain", settings=SMALL | case.settings)
        assert (case.droop, case.error) == pytest.approx((run.droop, run.error), abs=1e-6)


def test_monte_carlo_is_seeded_and_brackets_the_true_yield():
    result = pdn.corners(LADDER, STEP, samples=120, spread={RESISTANCE: "10%"}, jobs=1)
    drawn = [case.settings[RESISTANCE] for case in result.cases]
    assert droops(result) == pytest.approx(drawn, abs=1e-4)
    share, interval = result.yield_, binomtest(result.count("pass"), 120).proportion_ci()
    assert (share.low, share.high) == pytest.approx(interval)
    assert share.low < (50 - 43.2) / 9.6 < share.high
    for seed in (0, 1):
        again = pdn.corners(LADDER, STEP, samples=3, spread={RESISTANCE: 0.1}, seed=seed)
        assert (droops(again) == droops(result)[:3]) == (seed == 0)


def test_a_board_yields_only_if_it_passes_every_workload():
    light = STEP[0], STEP[1] / 2
    both = pdn.corners(LADDER, [light, STEP], samples=12)
    assert both.yield_ == pdn.corners(LADDER, STEP, samples=12).yield_
    assert 0 < both.yield_.passed < 12


def test_a_case_that_errors_is_reported_and_tried_again(monkeypatch):
    outcome, vary = batch.outcome_of, {RESISTANCE: [0.01, 0.02, 0.03]}

    def faulty(assessment):
        if assessment.solution.problem.network.circuit.resistance.max() == 0.02:
            raise MemoryError("no room")
        return outcome(assessment)

    with monkeypatch.context() as patch:
        patch.setattr(batch, "outcome_of", faulty)
        result = pdn.corners(LADDER, STEP, vary=vary)
    assert [case.verdict for case in result.cases] == ["pass", "error", "pass"]
    assert result.verdict == "inconclusive" and "ran out of memory" in str(result)
    again = pdn.corners(LADDER, STEP, vary=vary)
    assert (again.verdict, again.resumed) == ("pass", 2)


def test_an_unstable_case_fails():
    loop = {"gain": 30, "zeros": ["5 MHz"], "poles": ["10 kHz"]}
    corners = {"wild": {"board.regulator.compensator": loop}}
    result = pdn.corners("gpu-700w", "plain", settings=SMALL, corners=corners)
    assert result.verdict == "fail" and "unstable" in result.worst.problem


def test_a_changed_file_or_a_damaged_case_is_solved_again(tmp_path):
    def run(amperes):
        (tmp_path / "load.csv").write_text(f"time,current\n0,0\n1e-6,{amperes}\n1e-4,{amperes}\n")
        return pdn.corners(LADDER, "load.csv", keep="kept")

    first = run(0.5)
    assert run(0.5) == replace(first, resumed=4)
    next((tmp_path / "kept").iterdir()).write_text('{"verdict": "pa')
    assert run(0.5) == replace(first, resumed=3)
    changed = run(2.0)
    assert (first.verdict, changed.verdict, changed.resumed) == ("pass", "fail", 0)


def test_the_command_reads_corners_and_writes_its_files(cli, tmp_path):
    (tmp_path / "corners.toml").write_text(
        '[typical]\n["=<b>$x^$"]\n"board.*.resistance" = "+50%"\nworkload.edge_time = "1 us"\n'
    )
    job = "corners", "accelerator-ladder", "plain", "--corners", "corners.toml"
    job += "--vary", "workload.plain.plateau=550A,650A"
    code, out, _ = cli(*job, "--json", "-o", "c.h5", "--plot", "c.png")
    found = json.loads(out)
    assert (code, found["verdict"], len(found["cases"])) == (1, "fail", 4)
    assert found["worst"]["droop"] == pytest.approx(650 * 185e-6 * 1.5, rel=0.01)
    stored = pdn.open("c.h5")
    assert stored.summary() == found and "<b>" not in stored._repr_html_()
    with xarray.open_dataset("c.h5", engine="h5netcdf") as table:
        assert table["droop"].values.tolist() == droops(stored)
    cli(*job, "-o", "c.csv")
    rows = list(csv.DictReader((tmp_path / "c.csv").read_text().splitlines()))
    assert [float(row["droop (V)"]) for row in rows] == droops(stored)
    assert rows[1]["corner"].startswith("'=")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vary board.rail.voltge=1V,2V", "did you mean voltage"),
        ("--vary workload.edge_time=20,200ns", "every value its unit"),
        ("--vary workload.jitter=+5%", "is zero"),
        ("--vary board.bank.*.esr=-5%", "names no number"),
        ("--vary edge_time=1ns", "start it with"),
        ("--vary workload.batch", "give each key once"),
        ("--spread board.*.esr=5%", "add a number of samples"),
        ("--samples 2 --spread board.*.esr=20", "under 100%"),
        ("--samples 2 --spread board.*.eqr=20%", "names no number"),
        ("--samples 1000000", "100,000"),
        ("--corners missing.toml", "cannot read"),
        ("--jobs 0", "1 or more"),
        ("-o nowhere/c.h5", "cannot write"),
    ],
)
def test_a_bad_request_is_refused(cli, options, message):
    code, _, error = cli("corners", "accelerator-ladder", "plain", *options.split())
    assert code == 2 and message in error


def test_a_missing_extra_names_its_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    code, _, error = cli("corners", "zhang-2014", "plain", "--scheduler", "tcp://127.0.0.1:1")
    assert code == 2 and "pip install '.[cluster]'" in error


@pytest.fixture
def start():
    """Start Python processes that end with the test."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", *map(str, arguments)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
        return started[-1]

    yield start
    for process in reversed(started):
        process.kill()
        process.communicate()


SAMPLES = 80
JOB = "pdn", "corners", "accelerator-ladder", "plain", "--samples", SAMPLES, "--keep=kept", "--json"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    keep = tmp_path_factory.mktemp("local")
    return pdn.corners("accelerator-ladder", "plain", samples=SAMPLES, jobs=1, keep=keep).summary()


def test_a_killed_run_resumes_without_redoing_finished_cases(start, cli, tmp_path, local):
    def kept():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("kept/*.json")}

    run = start(*JOB, "--jobs=2")
    wait_for(lambda: len(kept()) >= 5)
    run.kill()
    run.communicate(timeout=20)  # returns once the workers, which hold its output, have gone too
    finished = kept()
    found = json.loads(cli(*JOB[1:], "--jobs=1")[1])
    assert 5 <= found["resumed"] == len(finished) < SAMPLES
    assert finished.items() <= kept().items() and found["cases"] == local["cases"]


def test_a_cluster_agrees_with_a_local_run_though_a_worker_is_killed(start, tmp_path, local):
    distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
    private = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
    start("dask", "scheduler", *private, "--port=0", "--scheduler-file=scheduler.json")
    with distributed.Client(scheduler_file="scheduler.json", timeout=120) as client:
        address = client.scheduler.address
        workers = {
            name: start(
                "dask", "worker", address, *private, "--no-nanny", "--nthreads=1", "--name", name
            )
            for name in ("one", "two")
        }
        client.wait_for_workers(2, 120)
        # The workers have none of the user's files.
        pdn.init("accelerator-ladder", "private.toml")
        client.run(os.chdir, "/")
        run = start(*JOB[:2], "private.toml", *JOB[3:], "--scheduler", address)
        doomed = next(
            a for a, w in client.scheduler_info()["workers"].items() if w["name"] == "one"
        )
        wait_for(
            lambda: len(list(tmp_path.glob("kept/*.json"))) >= 5 and client.processing()[doomed]
        )
        workers["one"].kill()
        assert len(list(tmp_path.glob("kept/*.json"))) < SAMPLES
        found = json.loads(run.communicate(timeout=120)[0])
    assert (found["cases"], found["yield"]) == (local["cases"], local["yield"])
