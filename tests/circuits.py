"""Seeded random circuits and loads, and a dense reference solver that shares no code with pdn's."""

import numpy as np
from scipy import linalg, sparse

from pdn.circuit.branches import GROUND, CircuitBuilder
from pdn.load.program import RUN, Activity, Load


def spread(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def random_mesh(seed, side=5, ports=3):
    """Return a regulator, a package and an uneven die mesh, with its load maps and die nodes."""
    rng = np.random.default_rng(seed)
    builder = CircuitBuilder()
    board, package = builder.add_nodes(2)
    grid = builder.add_nodes(side * side).reshape(side, side)
    die, cells = grid.ravel(), side * side
    builder.add_branches("regulator", board, GROUND, spread(rng, 2e-4, 1e-3), 3e-10)
    builder.add_branches("bulk", board, GROUND, spread(rng, 2e-4, 2e-3), 2e-11, 3e-4)
    builder.add_branches("balls", package, board, 2e-4, spread(rng, 1e-11, 1e-10))
    builder.add_branches("mlcc", package, GROUND, spread(rng, 2e-4, 2e-3), 5e-12, 2e-5)
    bump = spread(rng, 1e-4, 1e-3) * cells, spread(rng, 2e-12, 2e-11, cells) * cells
    builder.add_branches("bumps", die, package, *bump)
    decap = spread(rng, 1e-7, 1e-6, cells) / cells
    builder.add_branches("decap", die, GROUND, spread(rng, 1e-4, 1e-3) * cells, 0, decap)
    for a, b in ((grid[1:], grid[:-1]), (grid[:, 1:], grid[:, :-1])):
        builder.add_branches("grid", a, b, spread(rng, 5e-3, 5e-2, a.size), 1e-12)
    maps = np.zeros((builder.unknowns, ports))
    maps[die] = rng.random((cells, ports)) ** 6
    return builder.build(), sparse.csc_array(maps / maps.sum(axis=0)), die


def random_program(seed, channels=3, tokens=3, layers=4, ramp=5e-9, burst=None, **options):
    """Return tokens of repeated layers of kernels and gaps, in two phases."""
    rng = np.random.default_rng(seed)
    length = np.tile(spread(rng, 2e-8, 2e-7, 6), tokens) * rng.uniform(0.9, 1.1, 6 * tokens)
    current = np.tile(rng.uniform(0, 8, (6, channels)), (tokens, 1))
    current[1::2] = 1.0
    runs = np.array([(6 * t, 6, layers, min(t, 1), t, 0) for t in range(tokens)], dtype=RUN)
    activities = tuple(
        Activity(f"step {n}", kernel=n % 2 == 0, burst=burst if n == 2 else None) for n in range(6)
    )
    return Load(
        tuple(f"channel {n}" for n in range(channels)),
        np.ones(channels),
        length,
        np.full(length.size, ramp),
        current,
        np.tile(np.arange(6), tokens),
        runs,
        activities,
        ("prefill", "decode"),
        seed=seed,
        **options,
    )


def exact_response(circuit, inputs, probes, corners, amperes, time):
    """Solve by matrix exponentials. No load may sit on a node where only inductors meet."""
    incidence, inputs = circuit.incidence.toarray(), inputs.toarray()
    coils, caps = circuit.inductors, circuit.capacitors
    (nodes, branches), ports = incidence.shape, inputs.shape[1]
    # Unknowns: node voltages, branch currents and inductor voltages, given the state and load.
    pick_coil, pick_cap = np.eye(branches)[:, coils], np.eye(branches)[:, caps]
    size, states = nodes + branches + coils.size, circuit.states
    left, right = np.zeros((size, size)), np.zeros((size, states + ports))
    rows = slice(nodes, nodes + branches)
    left[:nodes, :nodes], left[:nodes, rows] = circuit.controlled.toarray(), incidence
    left[rows] = np.hstack([incidence.T, -np.diag(circuit.resistance), -pick_coil])
    left[rows.stop :, rows] = pick_coil.T
    right[:nodes, states:] = inputs
    right[rows, coils.size : states] = pick_cap
    right[rows.stop :, : coils.size] = np.eye(coils.size)
    # Where only inductors meet, their currents already balance: balance their rates of change too.
    only_coils = ~incidence[:, circuit.inductance == 0].any(axis=1)
    balance = incidence[only_coils][:, coils] / circuit.inductance[coils] * 1e-9
    left[np.flatnonzero(only_coils), rows.stop :] = balance
    solved = np.linalg.solve(left, right)
    rates = np.vstack(
        [
            solved[rows.stop :] / circuit.inductance[coils, None],
            solved[rows][caps] * circuit.elastance[caps, None],
        ]
    )
    system = np.zeros((states + 2 * ports,) * 2)
    system[:states, : states + ports] = rates
    system[states : states + ports, states + ports :] = np.eye(ports)
    state = -np.linalg.solve(rates[:, :states], rates[:, states:] @ amperes[0])
    grid = np.union1d(corners[corners < time[-1]], time)
    load = np.column_stack([np.interp(grid, corners, column) for column in amperes.T])
    volts, flows = [solved[probes] @ np.append(state, load[0])], {}
    for step, before, after in zip(np.diff(grid), load, load[1:], strict=False):
        if (key := f"{step:.8g}") not in flows:
            scaled = system * step
            scaled[:, states + ports :] /= step
            flows[key] = linalg.expm(scaled)[:states]
        state = flows[key] @ np.concatenate([state, before, after - before])
        volts.append(solved[probes] @ np.append(state, after))
    return np.array(volts)[np.searchsorted(grid, time)]
