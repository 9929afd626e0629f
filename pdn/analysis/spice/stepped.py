"""A netlist's transient on the full mesh, with steps halved until two runs agree."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pdn.analysis.spice.grids import Grid, first_grids, nearest, print_times
from pdn.analysis.spice.problem import MAX_SAMPLES, Attempt, TransientProblem, printed
from pdn.base.arrays import Floats
from pdn.base.memory import require_memory
from pdn.base.progress import progress
from pdn.formats.spice.deck import MAX_POINTS
from pdn.linalg.solves import CircuitState
from pdn.transient.step_doubling import doublings
from pdn.transient.stepper import Stepper, solution_after

_SAMPLE_BYTES = 24  # the value, and the differences that judge it
_SOLVE_SECONDS = 1e-8  # for each unknown; 5e-9 on a sparse grid, and 3e-8 on a large, dense one
_LEAST_GRADED_SOLVES = 48  # for each breakpoint: eight steps of two stages, and again at half size


def stepped(problem: TransientProblem) -> list[Attempt]:
    """Return an attempt on a plain grid, and one on a graded grid if that is within the limits."""
    sources, unknowns = (problem.breakpoints, problem.edge), problem.system.circuit.unknowns
    plain, make_graded = first_grids(problem.elements, problem.card, *sources, unknowns)
    if problem.breakpoints.size >= MAX_POINTS / 100:
        return [_refined(problem, plain)]
    return [_refined(problem, plain), _graded(problem, make_graded)]


def _graded(problem: TransientProblem, make_grid: Callable[[], Grid]) -> Attempt:
    """Put off making the grid, which for a long PWL can take as long as a reduced model's run."""
    yield _LEAST_GRADED_SOLVES * problem.breakpoints.size * _solve_seconds(problem)
    yield from _refined(problem, make_grid())


def _solve_seconds(problem: TransientProblem) -> float:
    return _SOLVE_SECONDS * (problem.system.circuit.unknowns + 20)


def _refined(problem: TransientProblem, grid: Grid) -> Attempt:
    """Try finer and finer versions of a grid, until one meets the tolerance or a limit."""
    system = problem.system
    unknowns, most = system.circuit.unknowns, min(2 * MAX_POINTS, MAX_SAMPLES / system.outputs)
    solve = _solve_seconds(problem)
    yield 3 * grid.effort(unknowns) * solve
    if (cheap := grid.worthwhile(unknowns)).time.size < most / 8:
        grid = cheap
    for runs in doublings(grid.time, partial(_outputs, problem, grid.damped), most):
        grid, fine, correction = grid.halved(), runs.fine, runs.richardson
        error = np.abs(correction[grid.settled[::2]]).max(axis=0)
        allowed = problem.allowed_error(fine[grid.settled])
        if (error <= allowed).all():
            fine[::2] += correction
            rows, seen = nearest(grid.time, print_times(problem.card)), np.flatnonzero(grid.settled)
            yield printed(grid.time, fine, rows, seen[seen >= rows[0]], error, allowed)
            return
        halvings = np.ceil(np.log2((error / allowed).max()) / 2)  # at second order
        yield 2 * (2**halvings - 1) * grid.effort(unknowns) * solve


def _outputs(problem: TransientProblem, damped: bool, times: Floats) -> Floats:
    size = _SAMPLE_BYTES * times.size * problem.system.outputs
    require_memory(size, "stepping this netlist", "name fewer nodes in .print, or stop sooner")
    outputs, done = np.zeros((times.size, problem.system.outputs)), 0
    if not problem.system.circuit.unknowns:
        return outputs
    stepper = Stepper(problem.system, _start(problem, times[1]), damped)
    with progress(f"{times.size - 1:,} steps", times.size - 1) as advance:
        for time, samples in stepper.run(times, problem.port_values):
            if not (np.abs(samples) < 1e100).all():
                raise problem.refusal(
                    "the response grows without limit; check negative values and feedback"
                )
            outputs[done : done + time.size] = samples
            done += time.size - 1
            advance(time.size - 1)
    return outputs


def _start(problem: TransientProblem, step: float) -> CircuitState:
    circuit = problem.system.circuit
    if not problem.card.uic:
        return CircuitState(np.zeros(circuit.unknowns), np.zeros(circuit.states))
    # Initial conditions may conflict with each other, and give no node voltages. A few steps
    # that take almost no time share out the charge and flux, and find the voltages.
    instant = np.linspace(0, 3e-5 * step, 4)
    return solution_after(problem.system, problem.state, instant, problem.port_values)
