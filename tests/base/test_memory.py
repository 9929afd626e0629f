import tracemalloc
from types import SimpleNamespace

import proclimits
import psutil
import pytest

from pdn.analysis.common.inputs import open_design
from pdn.analysis.signoff import run
from pdn.analysis.solving.problem import Problem
from pdn.base import memory
from pdn.base.memory import free_memory
from pdn.linalg.factor import Factor
from pdn.reduction.memory import reduction_bytes
from pdn.reduction.reduce import reduce_for


def test_a_containers_limit_counts(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=1234))
    assert free_memory() == 1234


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux caps the address space")
def test_a_cap_on_address_space_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**29, before[1]))
    try:
        assert 0 < free_memory() < 1.1 * 2**29
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


@pytest.mark.parametrize("option", ["--set=board.die.mesh=200", "--bins=8000"])
def test_a_signoff_that_cannot_fit_is_refused_before_any_solve(cli, monkeypatch, option):
    monkeypatch.setattr(memory, "free_memory", lambda: 400e6)
    monkeypatch.setattr(run, "_solve_rails", None)
    code, out, err = cli("signoff", "gpu-700w", "llama3-70b-chat", option)
    assert (code, out) == (2, "")
    assert "0.40 GB is free" in err and "coarser mesh" in err and "fewer bins" in err


@pytest.mark.parametrize(("error", "free"), [(MemoryError, 1e10), (RuntimeError, 1e6)])
def test_running_out_anyway_is_no_bug_and_no_verdict(cli, monkeypatch, error, free):
    def fail(*_):
        raise error

    monkeypatch.setattr(memory, "free_memory", lambda: free)
    monkeypatch.setattr(Factor, "of", fail)
    code, out, err = cli("impedance", "zhang-2014", "--json")
    assert (code, out) == (2, "")
    assert "ran out of memory" in err and "bug" not in err and "Traceback" not in err


def test_the_estimate_of_a_reduction_is_near_its_measured_peak():
    design = open_design("gpu-700w", "llama3-70b-chat", {"workload.output_tokens": 2})
    problem = Problem.of(design.network, design.waveform.load)
    reduce_for(problem.system, problem.drive, 1.0)  # loads the kernels
    tracemalloc.start()
    try:
        order = len(reduce_for(problem.system, problem.drive, 1e-4).lifting.basis)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 1 / 1.5 < reduction_bytes(problem.system, order) / peak < 1.5
